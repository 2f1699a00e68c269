/* Kernel images and launches. An image is checked as a driver would, and then the kernel's source is what runs. */
#include "driver.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct CUfunc_st {
    const host_kernel *kernel;
};

struct CUmod_st {
    char *image;
    size_t size;
    struct CUfunc_st functions[64];
};

struct CUlinkState_st {
    char *cubin;
};

static const char compiled_here[] = "compiled here\n";

static int number_after(const char *text, const char *label) {
    const char *found = strstr(text, label);
    return found ? (int)strtol(found + strlen(label), NULL, 10) : 0;
}

static CUresult compile(const char *ptx) {
    const char *version = strstr(ptx, "\n.version ");
    if (simulator.no_compiler) return CUDA_ERROR_JIT_COMPILER_NOT_FOUND;
    if (!version || number_after(ptx, "\n.target sm_") > SETTING(sm)) return CUDA_ERROR_INVALID_PTX;
    if (number_after(version, ".version ") * 10 + number_after(version + 3, ".") > SETTING(newest_ptx))
        return SETTING(driver) < 11010 ? CUDA_ERROR_INVALID_PTX : CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    simulator.compilations++;
    return CUDA_SUCCESS;
}

/* CUDA 13 raised the ELF ABI to 8, and moved the GPU's number up a byte. */
static CUresult check_elf(const Elf64_Ehdr *elf, size_t *size) {
    bool is_new = elf->e_ident[EI_ABIVERSION] >= 8;
    *size = (size_t)tern_max((int64_t)elf->e_shoff, (int64_t)elf->e_phoff);
    if ((int)(elf->e_flags >> (is_new ? 8 : 0) & 0xff) != SETTING(sm)) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    return simulator.rejects_cubins || (is_new && SETTING(driver) < 13000) ? CUDA_ERROR_INVALID_IMAGE : CUDA_SUCCESS;
}

static CUresult check_image(const char *image, size_t *size) {
    if (memcmp(image, ELFMAG, SELFMAG) == 0) return check_elf((const Elf64_Ehdr *)image, size);
    *size = strlen(image);
    int sm;
    if (sscanf(image, SIMULATED_CUBIN, &sm) != 1) return compile(image);
    if (sm != SETTING(sm)) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    return simulator.rejects_cubins && !strstr(image, compiled_here) ? CUDA_ERROR_INVALID_IMAGE : CUDA_SUCCESS;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values) {
    CALL(NOT_CAPTURING);
    size_t size;
    CUresult result = check_image(image, &size);
    RULE(count == 2 && options[0] == CU_JIT_ERROR_LOG_BUFFER && options[1] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
         "those options are not simulated");
    if (result == CUDA_ERROR_INVALID_PTX) snprintf(values[0], (size_t)values[1], "Unsupported .version");
    if (result) return result;
    *module = new_object(sizeof **module);
    (*module)->image = memcpy(malloc(size), image, size);
    (*module)->size = size;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    RELEASING_CALL(NOT_CAPTURING);
    finish_all_streams();
    free(module->image);
    free_object(module);
    return failure;
}

CUresult cuLinkCreate_v2(unsigned count, CUjit_option *options, void **values, CUlinkState *link) {
    CALL(NOT_CAPTURING);
    RULE(!count && !options && !values, "options are not simulated");
    if (simulator.no_compiler) return CUDA_ERROR_JIT_COMPILER_NOT_FOUND;
    *link = new_object(sizeof **link);
    return CUDA_SUCCESS;
}

CUresult cuLinkAddData_v2(CUlinkState link, CUjitInputType type, void *data, size_t size, const char *name,
                          unsigned count, CUjit_option *options, void **values) {
    CALL(NOT_CAPTURING);
    RULE(type == CU_JIT_INPUT_PTX && name && !count && !options && !values && size == strlen(data) + 1,
         "the linker takes PTX with its closing zero");
    CUresult result = compile(data);
    RULE(result || asprintf(&link->cubin, SIMULATED_CUBIN "%s%s", SETTING(sm), compiled_here, (char *)data) > 0,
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

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    CALL(IN_CONTEXT);
    char symbol[64];
    int length = snprintf(symbol, sizeof symbol, "%s%c", name, module->image[0] == ELFMAG0 ? '\0' : '('), i = 0;
    while (host_kernels[i].name && strcmp(host_kernels[i].name, name) != 0) i++;
    if (!host_kernels[i].name || !memmem(module->image, module->size, symbol, (size_t)length))
        return CUDA_ERROR_NOT_FOUND;
    *function = &module->functions[i];
    (*function)->kernel = &host_kernels[i];
    return CUDA_SUCCESS;
}

static int registers(void) { return simulator.registers ? simulator.registers : 128; }

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    CALL(IN_CONTEXT);
    RULE(function->kernel, "that is not a function");
    *value = attribute == CU_FUNC_ATTRIBUTE_NUM_REGS ? registers()
             : attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
                 ? 16384
                 : (int)tern_min(BLOCK_THREADS, board.registers / registers());
    return CUDA_SUCCESS;
}

typedef struct kernel_launch {
    const host_kernel *kernel;
    int blocks;
    tern_cuda_arguments arguments;
} kernel_launch;

/* The host could read its ordinary memory, but a Jetson's GPU cannot. */
static void run_kernel(const void *data) {
    const kernel_launch *l = data;
    for (const tern_cuda_slot *slot = l->arguments.slots; slot < l->arguments.slots + 4; slot++) {
        if (slot->port && !is_device_memory(slot->port, sizeof(CUdeviceptr)))
            simulator.dead = CUDA_ERROR_ILLEGAL_ADDRESS;
        CUdeviceptr address =
            slot->address + (slot->port && !simulator.dead ? *(CUdeviceptr *)pointer_to(slot->port) : 0);
        if (address && !is_device_memory(address, 1) && !is_pinned_memory(address))
            simulator.dead = CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    if (!simulator.dead) run_grid(l->kernel, &l->arguments, l->blocks);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **parameters,
                        void **extra) {
    CALL(IN_CONTEXT);
    RULE(grid_x >= 1 && grid_x <= INT32_MAX, "a grid of %u blocks", grid_x);
    RULE(grid_y == 1 && grid_z == 1 && block_x == BLOCK_THREADS && block_y == 1 && block_z == 1 && !shared_bytes &&
             !extra,
         "%s was launched in a shape that it is not written for", function->kernel->name);
    if (registers() * BLOCK_THREADS > board.registers) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    kernel_launch launch = {function->kernel, (int)grid_x, *(const tern_cuda_arguments *)parameters[0]};
    simulator.launches++;
    enqueue(stream, run_kernel, &launch, sizeof launch, strstr(launch.kernel->name, "gemm") ? 20 : 1);
    return CUDA_SUCCESS;
}
