/* Kernel images. One is checked as a driver would, and a kernel's PTX is decoded when it is first launched. */
#include "driver.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Images and their functions are kept after their modules have gone, since tests load the same ones many times. */
typedef struct image {
    struct image *next;
    char *contents;
    size_t size;
    CUfunction functions;
} image;

struct CUfunc_st {
    CUfunction next;
    const image *owner;
    char *name;
    ptx_kernel *kernel;
    int most_dynamic_shared_bytes; /* What was last asked for. */
};

struct CUmod_st {
    image *loaded;
};

struct CUlinkState_st {
    char *cubin;
};

static const char compiled_here[] = "compiled here\n";

static CUresult compile(const char *ptx) {
    if (simulator.no_compiler) {
        return CUDA_ERROR_JIT_COMPILER_NOT_FOUND;
    }
    if (!ptx_version(ptx) || ptx_target(ptx) > SETTING(sm)) {
        return CUDA_ERROR_INVALID_PTX;
    }
    if (ptx_version(ptx) > SETTING(newest_ptx)) {
        return SETTING(driver) < 11010 ? CUDA_ERROR_INVALID_PTX : CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    }
    simulator.compilations++;
    return CUDA_SUCCESS;
}

/* CUDA 13 raised the ELF ABI to 8, and moved the GPU's number up a byte. */
static CUresult check_elf(const Elf64_Ehdr *elf, size_t *size) {
    bool is_new = elf->e_ident[EI_ABIVERSION] >= 8;
    *size = (size_t)tern_max((int64_t)elf->e_shoff, (int64_t)elf->e_phoff);
    if ((int)(elf->e_flags >> (is_new ? 8 : 0) & 0xff) != SETTING(sm)) {
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    }
    return !simulator.takes_real_cubins || (is_new && SETTING(driver) < 13000) ? CUDA_ERROR_INVALID_IMAGE
                                                                               : CUDA_SUCCESS;
}

static CUresult check_image(const char *contents, size_t *size) {
    if (memcmp(contents, ELFMAG, SELFMAG) == 0) {
        return check_elf((const Elf64_Ehdr *)contents, size);
    }
    *size = strlen(contents) + 1;
    if (strncmp(contents, SIMULATED_CUBIN, strlen(SIMULATED_CUBIN)) != 0) {
        return compile(contents);
    }
    if (strtol(contents + strlen(SIMULATED_CUBIN), NULL, 10) != SETTING(sm)) {
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    }
    return simulator.rejects_cubins && !strstr(contents, compiled_here) ? CUDA_ERROR_INVALID_IMAGE : CUDA_SUCCESS;
}

static image *keep_image(const char *contents, size_t size) {
    static image *images;
    for (image *known = images; known; known = known->next) {
        if (known->size == size && memcmp(known->contents, contents, size) == 0) {
            return known;
        }
    }
    image *added = malloc(sizeof *added);
    *added = (image){images, memcpy(malloc(size), contents, size), size, NULL};
    return images = added;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *contents, unsigned count, CUjit_option *options,
                            void **values) {
    CALL(NOT_CAPTURING);
    size_t size;
    CUresult result = check_image(contents, &size);
    RULE(count == 2 && options[0] == CU_JIT_ERROR_LOG_BUFFER && options[1] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
         "those options are not simulated");
    if (result == CUDA_ERROR_INVALID_PTX) {
        snprintf(values[0], (size_t)values[1], "Unsupported .version");
    }
    if (result) {
        return result;
    }
    *module = new_object(sizeof **module);
    (*module)->loaded = keep_image(contents, size);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    RELEASING_CALL(NOT_CAPTURING);
    finish_all_streams();
    free_object(module);
    return failure;
}

CUresult cuLinkCreate_v2(unsigned count, CUjit_option *options, void **values, CUlinkState *link) {
    CALL(NOT_CAPTURING);
    RULE(!count && !options && !values, "options are not simulated");
    if (simulator.no_compiler) {
        return CUDA_ERROR_JIT_COMPILER_NOT_FOUND;
    }
    *link = new_object(sizeof **link);
    return CUDA_SUCCESS;
}

CUresult cuLinkAddData_v2(CUlinkState link, CUjitInputType type, void *data, size_t size, const char *name,
                          unsigned count, CUjit_option *options, void **values) {
    CALL(NOT_CAPTURING);
    RULE(type == CU_JIT_INPUT_PTX && name && !count && !options && !values && size == strlen(data) + 1,
         "the linker takes PTX with its closing zero");
    CUresult result = compile(data);
    RULE(result || asprintf(&link->cubin, SIMULATED_CUBIN "%d %s%s", SETTING(sm), compiled_here, (char *)data) > 0,
         "the host has no memory");
    return result;
}

CUresult cuLinkComplete(CUlinkState link, void **cubin, size_t *size) {
    CALL(NOT_CAPTURING);
    RULE(link->cubin, "there is nothing to link");
    *cubin = link->cubin;
    *size = strlen(link->cubin) + 1;
    return CUDA_SUCCESS;
}

CUresult cuLinkDestroy(CUlinkState link) {
    RELEASING_CALL(IN_CONTEXT);
    free(link->cubin);
    free_object(link);
    return failure;
}

static bool is_machine_code(const image *loaded) {
    return loaded->contents[0] == ELFMAG0;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    CALL(IN_CONTEXT);
    image *loaded = module->loaded;
    for (*function = loaded->functions; *function; *function = (*function)->next) {
        if (strcmp((*function)->name, name) == 0) {
            return CUDA_SUCCESS;
        }
    }
    char symbol[128];
    int length = snprintf(symbol, sizeof symbol, is_machine_code(loaded) ? "%s" : ".entry %s(", name);
    if (!memmem(loaded->contents, loaded->size, symbol, (size_t)length)) {
        return CUDA_ERROR_NOT_FOUND;
    }
    *function = malloc(sizeof **function);
    **function = (struct CUfunc_st){loaded->functions, loaded, strdup(name), NULL, 0};
    loaded->functions = *function;
    return CUDA_SUCCESS;
}

static int registers(void) {
    return simulator.registers ? simulator.registers : 128;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    CALL(IN_CONTEXT);
    RULE(function->name, "that is not a function");
    if (attribute == CU_FUNC_ATTRIBUTE_NUM_REGS) {
        *value = registers();
    } else if (attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES) {
        *value = 16384;
    } else {
        *value = (int)tern_min(PTX_BLOCK_THREADS, board.registers / registers());
    }
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    CALL(IN_CONTEXT);
    RULE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, "attribute %u cannot be set", attribute);
    if (value > board.shared_kib << 10) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    function->most_dynamic_shared_bytes = value;
    return CUDA_SUCCESS;
}

typedef struct kernel_launch {
    ptx_kernel *kernel;
    int blocks;
    int dynamic_shared_bytes;
    _Alignas(16) char parameters[PTX_PARAMETER_BYTES];
} kernel_launch;

static void run_launch(const void *data) {
    const kernel_launch *launch = data;
    RULE(launch->kernel, "that kernel is machine code, and only PTX is simulated");
    run_kernel(launch->kernel, launch->blocks, launch->dynamic_shared_bytes, launch->parameters);
}

static CUresult describe_launch(const tern_cuda_kernel_node *call, kernel_launch *launch, size_t *size) {
    CUfunction function = call->function;
    RULE(call->grid[0] >= 1 && call->grid[0] <= INT32_MAX, "a grid of %u blocks", call->grid[0]);
    RULE(call->grid[1] == 1 && call->grid[2] == 1 && call->block[0] == PTX_BLOCK_THREADS && call->block[1] == 1 &&
             call->block[2] == 1 && !call->extra,
         "%s was launched in a shape that it is not written for", function->name);
    enum { SHARED_BYTES_UNASKED = 48 << 10 };
    RULE(call->shared_bytes <= tern_max(SHARED_BYTES_UNASKED, function->most_dynamic_shared_bytes),
         "%s was launched with more shared memory than was asked for it", function->name);
    if (registers() * PTX_BLOCK_THREADS > board.registers) {
        return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    }
    if (is_machine_code(function->owner)) { /* It can be recorded, so that an engine loads, but not run. */
        launch->kernel = NULL;
        *size = offsetof(kernel_launch, parameters);
        return CUDA_SUCCESS;
    }
    if (!function->kernel) {
        function->kernel = ptx_decode(function->owner->contents, function->name);
    }

    const ptx_signature *signature = ptx_signature_of(function->kernel);
    *launch = (kernel_launch){
        .kernel = function->kernel, .blocks = (int)call->grid[0], .dynamic_shared_bytes = (int)call->shared_bytes};
    for (int i = 0; i < signature->parameter_count; i++) {
        memcpy(launch->parameters + signature->parameters[i].offset, call->parameters[i],
               (size_t)signature->parameters[i].size);
    }
    *size = offsetof(kernel_launch, parameters) + (size_t)signature->parameter_bytes;
    simulator.launches++;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **parameters,
                        void **extra) {
    CALL(IN_CONTEXT);
    tern_cuda_kernel_node call = {
        function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, parameters, extra};
    kernel_launch launch;
    size_t size;
    CUresult result = describe_launch(&call, &launch, &size);
    if (!result) {
        enqueue(stream, run_launch, &launch, size, 0);
    }
    return result;
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                              const tern_cuda_kernel_node *call) {
    CALL(IN_CONTEXT);
    kernel_launch launch;
    size_t size;
    CUresult result = describe_launch(call, &launch, &size);
    if (!result) {
        *node = add_node(graph, dependencies, count, run_launch, &launch, size);
    }
    return result;
}
