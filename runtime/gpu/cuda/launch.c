#include "gpu/cuda/launch.h"

#include "gpu/lowering.h"

/* The kernel reads each list of sixteen as one. */
_Static_assert(offsetof(tern_cuda_arguments, THIRD_HIGH) - offsetof(tern_cuda_arguments, CODE_LOW) == sizeof(int[56]),
               "a map's parameters must lie side by side");

/* By a parameter's number over 8. */
static const struct field {
    short offset, count, fallback;
} fields[] = {
#define FIELD(name, count, value) [P_##name / 8] = {offsetof(tern_cuda_arguments, name), count, value},
#define PARAMETER(name, value) FIELD(name, 1, value)
#define PARAMETER_2(name, value) FIELD(name, 2, value)
#define PARAMETER_4(name, value) FIELD(name, 4, value)
#define PARAMETER_8(name, value) FIELD(name, 8, value)
#include "parameters.inc"
};

static int *words_of(tern_cuda_arguments *arguments, const struct field *field) {
    return (int *)((char *)arguments + field->offset);
}

static tern_cuda_divisor divisor(int by) {
    uint64_t d = (uint64_t)tern_max(by, 1);
    unsigned shift = 0;
    while (1ULL << shift < d) shift++;
    return (tern_cuda_divisor){(unsigned)((((1ULL << shift) - d) << 32) / d + 1), shift};
}

static void set_parameters(tern_cuda_arguments *a, const tern_gpu_launch *launch) {
    for (const struct field *field = fields; field < fields + TERN_COUNT(fields); field++)
        for (int i = 0; i < field->count; i++) words_of(a, field)[i] = field->fallback;
    for (const tern_gpu_parameter *p = launch->parameters; p < launch->parameters + launch->parameter_count; p++) {
        words_of(a, &fields[p->id / 8])[p->id % 8] = p->value;
        if (p->id / 8 == P_SIZES / 8) a->rank = (int)tern_max(a->rank, p->id % 8 + 1);
    }
    for (int k = 0; k < TERN_COUNT(a->SIZES); k++) a->by_sizes[k] = divisor(a->SIZES[k]);
    a->by_channels = divisor(a->CHANNELS);
    a->by_kernel_width = divisor(a->KERNEL[1]);
}

/* Products with fewer rows wait for memory, not arithmetic, so they have no half2 version. */
static tern_cuda_kernel gemm_for(const tern_cuda_gpu *gpu, const tern_cuda_arguments *a, bool rough_sums) {
    bool half2 = rough_sums && (gpu->sm == 53 || gpu->sm == 62) && (a->HALVES & a->QUADS & 3) == 3;
    if (a->THREAD_ROWS <= 2) return a->THREAD_ROWS == 1 ? TERN_CUDA_gemm_1 : TERN_CUDA_gemm_2;
    if (a->THREAD_ROWS == 4) return half2 ? TERN_CUDA_gemm_4_half2 : TERN_CUDA_gemm_4;
    if (a->COLUMN_THREADS == 8) return half2 ? TERN_CUDA_gemm_8_half2 : TERN_CUDA_gemm_8;
    return half2 ? TERN_CUDA_gemm_8_wide_half2 : TERN_CUDA_gemm_8_wide;
}

/* A kernel that the lowering gains and CUDA lacks does not compile. gemm_matrix needs limits that CUDA never gives. */
static tern_cuda_kernel namesake(tern_gpu_kernel kernel) {
    enum { TERN_CUDA_gemm = TERN_CUDA_KERNEL_COUNT, TERN_CUDA_gemm_matrix = TERN_CUDA_gemm };
#define NAMESAKE(name) TERN_CUDA_##name,
    static const unsigned char namesakes[] = {TERN_GPU_KERNELS(NAMESAKE)};
    return (tern_cuda_kernel)namesakes[kernel];
}

tern_cuda_launch tern_cuda_translate(const tern_cuda_gpu *gpu, const tern_cuda_memory *memory,
                                     const tern_gpu_program *program, const tern_gpu_launch *launch, bool rough_sums) {
    tern_cuda_launch result = {.step = launch->step,
                               .arguments = {.groups = launch->arguments.groups, .first = launch->arguments.first}};
    tern_cuda_arguments *a = &result.arguments;
    set_parameters(a, launch);
    for (int slot = 0; slot < TERN_GPU_SLOTS; slot++)
        if (launch->bindings[slot].size)
            a->slots[slot] = tern_cuda_slot_of(memory, program, &launch->bindings[slot],
                                               launch->arguments.bases[slot] * (a->HALVES >> slot & 1 ? 2L : 4L));
    result.kernel = launch->kernel == TERN_KERNEL_gemm ? gemm_for(gpu, a, rough_sums) : namesake(launch->kernel);
    return result;
}

CUresult tern_cuda_start(const tern_cuda_device *device, const tern_cuda_module *module,
                         const tern_cuda_launch *launch) {
    if (!launch->arguments.groups) return CUDA_SUCCESS;
    return device->cu.cuLaunchKernel(module->functions[launch->kernel], (unsigned)launch->arguments.groups, 1, 1,
                                     TERN_GPU_THREADS, 1, 1, 0, device->stream, (void *[]){(void *)&launch->arguments},
                                     NULL);
}
