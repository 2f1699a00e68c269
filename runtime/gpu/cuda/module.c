#include "gpu/cuda/module.h"

#include "base/table.h"
#include "gpu/cuda/images.h"
#include "gpu/program.h"
#include <string.h>

typedef struct loading {
    tern_job *job;
    const tern_cuda_device *device;
    tern_cuda_module *module;
} loading;

#define SYMBOL(name) "tern_" #name,
static const char *const symbols[] = {TERN_CUDA_KERNELS(SYMBOL)};

const char *tern_cuda_kernel_name(tern_cuda_kernel kernel) { return symbols[kernel] + strlen("tern_"); }

void tern_cuda_unload_module(const tern_cuda_device *device, tern_cuda_module *module) {
    if (module->handle) device->cu.cuModuleUnload(module->handle);
    module->handle = NULL;
}

/* Each of these functions returns what is wrong, with the remedy; or NULL. */

static const char *explain(const loading *l, CUresult result) {
    switch (result) {
    case CUDA_SUCCESS: return NULL;
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_INVALID_IMAGE: return "the driver rejects it";
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
        return "the driver's compiler rejects it, perhaps as too new; update the driver";
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND: return "the driver has no compiler; install libnvidia-ptxjitcompiler.so.1";
    case CUDA_ERROR_JIT_COMPILATION_DISABLED: return "compiling is switched off; unset CUDA_DISABLE_PTX_JIT";
    default:
        if (tern_cuda_is_fatal(result)) tern_cuda_require(l->job, &l->device->cu, result, "loading the kernels");
        return tern_cuda_result_text(&l->device->cu, result);
    }
}

static const char *resolve(const loading *l, tern_cuda_kernel kernel) {
    const tern_cuda_api *cu = &l->device->cu;
    const tern_cuda_gpu *gpu = &l->device->gpu;
    CUfunction *function = &l->module->functions[kernel];
    int threads = 0, registers = 0, shared_bytes = 0;
    CUresult result = cu->cuModuleGetFunction(function, l->module->handle, symbols[kernel]);
    if (!result) result = cu->cuFuncGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, *function);
    if (!result) result = cu->cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, *function);
    if (!result) result = cu->cuFuncGetAttribute(&shared_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, *function);
    if (result) return tern_format(l->job, "kernel %s: %s", symbols[kernel], explain(l, result));
    if (threads >= TERN_GPU_THREADS && registers * TERN_GPU_THREADS <= gpu->most_registers &&
        shared_bytes <= gpu->most_shared_bytes)
        return NULL;
    return tern_format(l->job,
                       "kernel %s needs %d threads, %d registers and %d bytes of shared memory, but may have %d, %d "
                       "and %d",
                       symbols[kernel], TERN_GPU_THREADS, registers * TERN_GPU_THREADS, shared_bytes, threads,
                       gpu->most_registers, gpu->most_shared_bytes);
}

static const char *try_image(const loading *l, const void *image) {
    CUmodule handle;
    char log[300] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)(sizeof log - 1)}; /* NOLINT(performance-no-int-to-ptr) */
    const char *problem =
        explain(l, l->device->cu.cuModuleLoadDataEx(&handle, image, TERN_COUNT(options), options, values));
    if (problem && *log) return tern_format(l->job, "%s (it says: %s)", problem, log);
    if (!problem) l->module->handle = handle;
    for (int kernel = 0; kernel < TERN_CUDA_KERNEL_COUNT && !problem; kernel++)
        problem = resolve(l, (tern_cuda_kernel)kernel);
    if (problem) tern_cuda_unload_module(l->device, l->module);
    return problem;
}

static const char *try_cubin(const loading *l, const tern_cuda_image *image) {
    /* Desktop cards run some cubins of their relatives, but Jetsons do not. */
    if (image->sm != l->device->gpu.sm) return "it is for another GPU";
    if (image->version / 1000 > l->device->gpu.driver / 1000) return "it is too new for the driver";
    return try_image(l, tern_unpack(l->job, &image->contents).data);
}

/* Only the linker hands out what it compiles. If it fails, loading the PTX itself will say why. */
static void compile_into_cache(const loading *l, tern_bytes ptx, tern_cache *cache) {
    const tern_cuda_api *cu = &l->device->cu;
    CUlinkState link;
    void *cubin;
    size_t size;
    if (cu->cuLinkCreate_v2(0, NULL, NULL, &link)) return;
    if (!cu->cuLinkAddData_v2(link, CU_JIT_INPUT_PTX, (void *)ptx.data, ptx.size + 1, "tern", 0, NULL, NULL) &&
        !cu->cuLinkComplete(link, &cubin, &size))
        tern_cache_store(cache, l->module->key, (tern_bytes){cubin, size});
    cu->cuLinkDestroy(link);
}

static bool loads_from_cache(const loading *l, const tern_cache *cache) {
    tern_bytes cubin = cache ? tern_cache_find(cache, l->module->key) : (tern_bytes){0};
    return cubin.size && !try_image(l, tern_copy_text(l->job, (const char *)cubin.data, cubin.size)); /* To align it. */
}

static const char *try_ptx(const loading *l, const tern_cuda_image *image, tern_cache *cache) {
    if (l->device->gpu.sm < image->sm) return "the GPU is too old for it";
    if (loads_from_cache(l, cache)) return NULL;
    tern_bytes ptx = tern_unpack(l->job, &image->contents);
    if (cache) compile_into_cache(l, ptx, cache);
    return loads_from_cache(l, cache) ? NULL : try_image(l, ptx.data);
}

static uint64_t cache_key(const tern_cuda_gpu *gpu) {
    const tern_cuda_image *ptx = tern_cuda_images();
    while (!ptx->is_ptx) ptx++;
    return tern_hash_packed(tern_hash(TERN_HASH_START, gpu, sizeof *gpu), &ptx->contents);
}

void tern_cuda_load_module(tern_job *job, const tern_cuda_device *device, tern_cache *cache, tern_cuda_module *module) {
    const tern_cuda_gpu *gpu = &device->gpu;
    loading l = {job, device, module};
    char problems[1200] = "";
    if (cache) module->key = cache_key(gpu);
    for (const tern_cuda_image *image = tern_cuda_images();; image++) {
        module->origin[0] = '\0';
        if (image->is_ptx)
            tern_append(module->origin, sizeof module->origin, "PTX %d.%d for sm_%d", image->version / 10,
                        image->version % 10, image->sm);
        else
            tern_append(module->origin, sizeof module->origin, "cubin for sm_%d from CUDA %d.%d", image->sm,
                        image->version / 1000, image->version % 1000 / 10);
        const char *problem = image->is_ptx ? try_ptx(&l, image, cache) : try_cubin(&l, image);
        if (!problem) return;
        tern_append(problems, sizeof problems, " The %s: %s.", module->origin, problem);
        if (image->is_ptx) break;
    }
    tern_stop(job, TERN_BACKEND_UNAVAILABLE,
              "no embedded kernel image runs on %s (sm_%d, driver of CUDA %d.%d).%s Or, for sm_53 and later, build "
              "tern with a CUDA Toolkit no newer than the driver and -DTERN_CUDA_ARCHITECTURES=%d",
              gpu->name, gpu->sm, gpu->driver / 1000, gpu->driver % 1000 / 10, problems, gpu->sm);
}
