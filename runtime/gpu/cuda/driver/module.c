/* Loads the embedded kernel images. For each kind it tries the cubins, and then has the driver JIT-compile the PTX,
 * which the cache keeps for the next time. */
#include "gpu/cuda/driver/module.h"

#include "base/table.h"
#include "gpu/cuda/images.h"
#include "gpu/cuda/kernels/patch_parameters.h"
#include <string.h>

#define KERNEL(name) TERN_KERNEL_##name,
#define TILED(name, ...) TERN_KERNEL_##name,
static const tern_gpu_kernel base_kernels[] = {TERN_BASE_KERNELS(KERNEL, TILED)};
static const tern_gpu_kernel half2_kernels[] = {TERN_HALF2_KERNELS(KERNEL, TILED)};
static const tern_gpu_kernel volta_kernels[] = {TERN_MMA_KERNELS(KERNEL, TILED) TERN_VOLTA_TILES(TILED, mma)};
static const tern_gpu_kernel ampere_kernels[] = {TERN_AMPERE_KERNELS(KERNEL, TILED)};
#define INT8_KERNELS TERN_INT8_CAPABLE_KERNELS(KERNEL) TERN_INT8_KERNELS(KERNEL, TILED)
static const tern_gpu_kernel volta_int8_kernels[] = {INT8_KERNELS TERN_VOLTA_TILES(TILED, int8)};
static const tern_gpu_kernel ampere_int8_kernels[] = {INT8_KERNELS};

static const tern_gpu_kernel fp16_patch_kernels[] = {TERN_PATCH_KERNELS(TILED, TILED, mma)};
static const tern_gpu_kernel fp32_patch_kernels[] = {TERN_PATCH_KERNELS(TILED, TILED, split)};
static const tern_gpu_kernel int8_patch_kernels[] = {TERN_PATCH_KERNELS(TILED, TILED, int8)};

typedef struct kernel_list {
    const tern_gpu_kernel *kernels;
    int count;
} kernel_list;

#define LIST(kernels) {kernels, TERN_COUNT(kernels)}
static const struct contents {
    kernel_list with_static_shared, with_dynamic_shared;
} contents[] = {[TERN_IMAGE_BASE] = {.with_static_shared = LIST(base_kernels)},
                [TERN_IMAGE_HALF2] = {.with_static_shared = LIST(half2_kernels)},
                [TERN_IMAGE_VOLTA] = {.with_static_shared = LIST(volta_kernels)},
                [TERN_IMAGE_AMPERE] = {LIST(ampere_kernels), LIST(fp16_patch_kernels)},
                [TERN_IMAGE_AMPERE_FP32] = {.with_dynamic_shared = LIST(fp32_patch_kernels)},
                [TERN_IMAGE_VOLTA_INT8] = {.with_static_shared = LIST(volta_int8_kernels)},
                [TERN_IMAGE_AMPERE_INT8] = {LIST(ampere_int8_kernels), LIST(int8_patch_kernels)}};

/* The state of loading one kind of image into one module. */
typedef struct loading {
    tern_job *job;
    const tern_cuda_device *device;
    const tern_settings *settings;
    tern_cuda_image_kind kind;
    tern_cuda_kernels *kernels;
    tern_cuda_module *module;
} loading;

/* Of the GPUs before Xavier, only three have fast FP16. */
tern_gpu_math tern_cuda_best_math(int sm, tern_precision precision) {
    if (precision != TERN_PRECISION_FP16) {
        return tern_cuda_has_patch_kernels(sm) ? TERN_MATH_SPLIT : TERN_MATH_FP32;
    }
    if (sm >= 72) {
        return TERN_MATH_MMA;
    }
    return sm == 53 || sm == 60 || sm == 62 ? TERN_MATH_HALF2 : TERN_MATH_FP32;
}

static void unload(const tern_cuda_device *device, tern_cuda_module *module) {
    if (module->handle) {
        device->cu.cuModuleUnload(module->handle);
    }
    module->handle = NULL;
}

void tern_cuda_unload_kernels(const tern_cuda_device *device, tern_cuda_kernels *kernels) {
    unload(device, &kernels->base);
    unload(device, &kernels->gemms);
    unload(device, &kernels->split);
    unload(device, &kernels->int8);
}

/* Each of these functions returns what is wrong, with the remedy; or NULL. */

static const char *explain(const loading *l, CUresult result) {
    switch (result) {
    case CUDA_SUCCESS:
        return NULL;
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_INVALID_IMAGE:
        return "the driver rejects it";
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
        return "the driver's compiler rejects it, perhaps as too new; update the driver";
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
        return "the driver has no compiler; install libnvidia-ptxjitcompiler.so.1";
    case CUDA_ERROR_JIT_COMPILATION_DISABLED:
        return "compiling is switched off; unset CUDA_DISABLE_PTX_JIT";
    default:
        if (tern_cuda_is_fatal(result)) {
            tern_cuda_require(l->job, &l->device->cu, result, "loading the kernels");
        }
        return tern_cuda_result_text(&l->device->cu, result);
    }
}

/* Looks a kernel up in the module, and checks that it is within the GPU's limits. */
static const char *resolve(const loading *l, tern_gpu_kernel kernel, bool has_dynamic_shared) {
    const tern_cuda_api *cu = &l->device->cu;
    const tern_cuda_gpu *gpu = &l->device->gpu;
    const char *symbol = tern_format(l->job, "tern_%s", tern_gpu_kernel_name(kernel));
    CUfunction *function = &l->kernels->functions[kernel];
    int threads = 0;
    int registers = 0;
    int shared_bytes = 0;
    CUresult result = cu->cuModuleGetFunction(function, l->module->handle, symbol);
    if (!result) {
        result = cu->cuFuncGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, *function);
    }
    if (!result) {
        result = cu->cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, *function);
    }
    if (!result) {
        result = cu->cuFuncGetAttribute(&shared_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, *function);
    }
    if (!result && has_dynamic_shared) {
        result = cu->cuFuncSetAttribute(*function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                        TERN_MOST_DYNAMIC_SHARED_BYTES);
    }
    if (result) {
        return tern_format(l->job, "kernel %s: %s", symbol, explain(l, result));
    }
    if (threads >= TERN_GPU_THREADS && registers * TERN_GPU_THREADS <= gpu->most_registers &&
        shared_bytes <= gpu->most_shared_bytes) {
        return NULL;
    }
    return tern_format(l->job,
                       "kernel %s needs %d threads, %d registers and %d bytes of shared memory, but may have %d, %d "
                       "and %d",
                       symbol, TERN_GPU_THREADS, registers * TERN_GPU_THREADS, shared_bytes, threads,
                       gpu->most_registers, gpu->most_shared_bytes);
}

static const char *try_image(const loading *l, const void *image) {
    CUmodule handle;
    char log[300] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)(sizeof log - 1)}; /* NOLINT(performance-no-int-to-ptr) */
    const char *problem =
        explain(l, l->device->cu.cuModuleLoadDataEx(&handle, image, TERN_COUNT(options), options, values));
    if (problem && *log) {
        return tern_format(l->job, "%s (it says: %s)", problem, log);
    }
    if (!problem) {
        l->module->handle = handle;
    }
    const struct contents *own = &contents[l->kind];
    for (int i = 0; i < own->with_static_shared.count && !problem; i++) {
        problem = resolve(l, own->with_static_shared.kernels[i], false);
    }
    for (int i = 0; i < own->with_dynamic_shared.count && !problem; i++) {
        problem = resolve(l, own->with_dynamic_shared.kernels[i], true);
    }
    if (problem) {
        unload(l->device, l->module);
    }
    return problem;
}

static const char *try_cubin(const loading *l, const tern_cuda_image *image) {
    /* Desktop cards run some cubins of their relatives, but Jetsons do not. */
    if (image->sm != l->device->gpu.sm) {
        return "it is for another GPU";
    }
    if (image->version / 1000 > l->device->gpu.driver / 1000) {
        return "it is too new for the driver";
    }
    return try_image(l, tern_unpack(l->job, &image->contents).data);
}

/* Only the linker hands out what it compiles. If it fails, loading the PTX itself will say why. */
static void compile_into_cache(const loading *l, tern_bytes ptx, tern_cache *cache) {
    const tern_cuda_api *cu = &l->device->cu;
    CUlinkState link;
    void *cubin;
    size_t size;
    if (cu->cuLinkCreate_v2(0, NULL, NULL, &link)) {
        return;
    }
    if (!cu->cuLinkAddData_v2(link, CU_JIT_INPUT_PTX, (void *)ptx.data, ptx.size + 1, "tern", 0, NULL, NULL) &&
        !cu->cuLinkComplete(link, &cubin, &size)) {
        tern_cache_store(cache, l->kernels->key, (tern_bytes){cubin, size});
    }
    cu->cuLinkDestroy(link);
}

static bool loads_from_cache(const loading *l, const tern_cache *cache) {
    tern_bytes cubin = cache ? tern_cache_find(cache, l->kernels->key) : (tern_bytes){0};
    if (cubin.size == 0) {
        return false;
    }
    const char *aligned_copy = tern_copy_text(l->job, (const char *)cubin.data, cubin.size);
    return try_image(l, aligned_copy) == NULL;
}

/* Progress counts images: the base one, and those for the precision, for FP32 matmuls and for int8 if they are wanted.
 */
static void report_compiling(const loading *l) {
    int done = 0;
    if (l->kernels->base.handle) {
        done++;
    }
    if (l->kernels->gemms.handle) {
        done++;
    }
    if (l->kernels->split.handle) {
        done++;
    }
    int total = tern_cuda_wants_split(l->settings, l->device->gpu.sm) ? 2 : 1;
    if (tern_cuda_best_math(l->device->gpu.sm, l->settings->precision) != TERN_MATH_FP32) {
        total++;
    }
    if (l->settings->has_int8) {
        total++;
    }
    tern_report_progress(l->settings, "compiling kernels", done, total);
}

static const char *try_ptx(const loading *l, const tern_cuda_image *image) {
    tern_cache *cache = l->settings->cache;
    if (l->device->gpu.sm < image->sm) {
        return "the GPU is too old for it";
    }
    if (loads_from_cache(l, cache)) {
        return NULL;
    }
    report_compiling(l);
    tern_bytes ptx = tern_cuda_unpack_ptx(l->job, image);
    if (cache) {
        compile_into_cache(l, ptx, cache);
    }
    return loads_from_cache(l, cache) ? NULL : try_image(l, ptx.data);
}

/* Loads the first image that works, and returns NULL; or says what is wrong with each. */
static const char *try_images(const loading *l) {
    const tern_cuda_image *first = tern_cuda_images(l->kind);
    if (!first) {
        return "this build has only the kernels of another board's GPU";
    }
    const tern_cuda_image *ptx = first;
    while (!ptx->is_ptx) {
        ptx++;
    }
    l->kernels->key = tern_hash_packed(l->kernels->key, &ptx->contents);
    l->kernels->key = tern_hash(l->kernels->key, &ptx->place, sizeof ptx->place); /* Images may share their contents. */
    char problems[1200] = "";
    char *origin = l->module->origin;
    for (const tern_cuda_image *image = first; image <= ptx; image++) {
        origin[0] = '\0';
        if (image->is_ptx) {
            tern_append(origin, sizeof l->module->origin, "PTX %d.%d for sm_%d", image->version / 10,
                        image->version % 10, image->sm);
        } else {
            tern_append(origin, sizeof l->module->origin, "cubin for sm_%d from CUDA %d.%d", image->sm,
                        image->version / 1000, image->version % 1000 / 10);
        }
        const char *problem = image->is_ptx ? try_ptx(l, image) : try_cubin(l, image);
        if (!problem) {
            return NULL;
        }
        tern_append(problems, sizeof problems, "%sThe %s: %s", image > first ? ". " : "", origin, problem);
    }
    return tern_format(l->job, "%s", problems);
}

void tern_cuda_load_base(tern_job *job, const tern_cuda_device *device, const tern_settings *settings,
                         tern_cuda_kernels *kernels) {
    const tern_cuda_gpu *gpu = &device->gpu;
    kernels->key = tern_hash(TERN_HASH_START, gpu, sizeof *gpu);
    const char *problems = try_images(&(loading){job, device, settings, TERN_IMAGE_BASE, kernels, &kernels->base});
    if (problems) {
        tern_stop(
            job, TERN_BACKEND_UNAVAILABLE,
            "no embedded kernel image runs on %s (sm_%d, driver of CUDA %d.%d). %s. Or, for sm_53 and later, build "
            "tern with a CUDA Toolkit no newer than the driver and -DTERN_CUDA_ARCHITECTURES=%d",
            gpu->name, gpu->sm, gpu->driver / 1000, gpu->driver % 1000 / 10, problems, gpu->sm);
    }
}

/* Ampere would only emulate Volta's instruction, slowly. */
const char *tern_cuda_load_gemms(tern_job *job, const tern_cuda_device *device, const tern_settings *settings,
                                 tern_cuda_kernels *kernels) {
    tern_cuda_image_kind kind = TERN_IMAGE_HALF2;
    tern_gpu_math math = tern_cuda_best_math(device->gpu.sm, settings->precision);
    if (math == TERN_MATH_SPLIT) {
        kind = TERN_IMAGE_AMPERE_FP32;
    } else if (math == TERN_MATH_MMA) {
        kind = device->gpu.sm >= 80 ? TERN_IMAGE_AMPERE : TERN_IMAGE_VOLTA;
    }
    return try_images(&(loading){job, device, settings, kind, kernels, &kernels->gemms});
}

const char *tern_cuda_load_split(tern_job *job, const tern_cuda_device *device, const tern_settings *settings,
                                 tern_cuda_kernels *kernels) {
    return try_images(&(loading){job, device, settings, TERN_IMAGE_AMPERE_FP32, kernels, &kernels->split});
}

const char *tern_cuda_load_int8(tern_job *job, const tern_cuda_device *device, const tern_settings *settings,
                                tern_cuda_kernels *kernels) {
    tern_cuda_image_kind kind = device->gpu.sm >= 80 ? TERN_IMAGE_AMPERE_INT8 : TERN_IMAGE_VOLTA_INT8;
    tern_cuda_kernels before = *kernels;
    const char *problems = try_images(&(loading){job, device, settings, kind, kernels, &kernels->int8});
    if (problems) {
        *kernels = before;
    }
    return problems;
}
