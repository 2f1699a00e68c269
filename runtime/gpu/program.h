/* A verified plan as a list of kernel launches. Every GPU back end runs such a list, with kernels of the same names. */
#ifndef TERN_GPU_PROGRAM_H
#define TERN_GPU_PROGRAM_H

#include "plan/verify.h"

/* Each is a file in shaders/, whose first comment says what its slots hold. */
/* clang-format off */
#define TERN_GPU_KERNELS(X) \
    X(compact) X(copy) X(deform_sample) X(depthwise) X(gather) X(gemm) X(gemm_finish) X(gemm_matrix) X(grid_sample) \
    X(map) X(merge) X(nms) X(normalize) X(pad) X(pick) X(pool) X(psroi_pool) X(reduce) X(resize) X(roi_align) \
    X(scan) X(scatter) X(sort) X(frame)
/* clang-format on */

typedef enum tern_gpu_kernel {
#define TERN_ENUMERATE(name) TERN_KERNEL_##name,
    TERN_GPU_KERNELS(TERN_ENUMERATE)
#undef TERN_ENUMERATE
        TERN_GPU_KERNEL_COUNT
} tern_gpu_kernel;

/* These suit the least that Vulkan guarantees, as does the 16 KiB of shared memory that any kernel but gemm_matrix
 * uses. */
enum { TERN_GPU_THREADS = 128, TERN_GPU_SLOTS = 4, TERN_GPU_ALIGNMENT = 256 };

typedef struct tern_gpu_limits {
    int64_t range;   /* The most bytes in one binding. */
    int busy_groups; /* About how many groups keep the device busy. */
    bool half;       /* Whether tensors and weights may be FP16. */
    struct {
        int rows, columns, depth; /* Of the matrix units' FP16 product; 0 if it is not to be used. */
        int subgroups;            /* In a group. */
    } matrix;
} tern_gpu_limits;

/* For planning without a device. */
extern const tern_gpu_limits tern_gpu_least_limits[2]; /* By precision. */

typedef enum tern_gpu_space {
    TERN_SPACE_WEIGHTS,
    TERN_SPACE_ARENA,
    TERN_SPACE_INPUTS,
    TERN_SPACE_OUTPUTS,
    TERN_SPACE_COUNT
} tern_gpu_space;

typedef struct tern_gpu_binding {
    tern_gpu_space space;
    int64_t offset, size; /* In bytes. The size is 0 if the slot is not used. */
    bool written;
} tern_gpu_binding;

typedef struct tern_gpu_parameter {
    int32_t id, value; /* See shaders/parameters.inc. */
} tern_gpu_parameter;

/* Laid out as the kernels take it. */
typedef struct tern_gpu_arguments {
    int32_t bases[TERN_GPU_SLOTS]; /* The element of each binding that offsets count from. */
    int32_t groups, first;
} tern_gpu_arguments;

typedef struct tern_gpu_launch {
    tern_gpu_kernel kernel;
    int step;
    tern_gpu_parameter *parameters; /* With the kernel, these decide the compiled code. */
    int parameter_count;
    tern_gpu_arguments arguments;
    tern_gpu_binding bindings[TERN_GPU_SLOTS];
    bool after_barrier; /* Whether everything before it must finish first. */
} tern_gpu_launch;

/* A constant, and how it lies in the weights. Whatever the view skips is zero. */
typedef struct tern_gpu_upload {
    int64_t offset, size;
    tern_array source;
    tern_type type;
    tern_view view;
} tern_gpu_upload;

typedef struct tern_gpu_program {
    tern_gpu_launch *launches;
    tern_gpu_upload *uploads; /* By offset. */
    int launch_count, upload_count;
    int64_t sizes[TERN_SPACE_COUNT];
    int64_t *port_offsets; /* Within the inputs or the outputs. */
} tern_gpu_program;

/* `limits` must outlive the plan. */
tern_target tern_gpu_target(tern_device device, const tern_gpu_limits *limits);

/* The result lives in the job's pool, and points into the plan. Work that cannot be cut to fit the limits stops the
 * job with TERN_BACKEND_UNAVAILABLE. */
const tern_gpu_program *tern_gpu_lower(tern_job *job, const tern_verified_plan *verified);

/* Sets `after_barrier` wherever a launch would otherwise race with an earlier one. */
void tern_gpu_place_barriers(tern_gpu_launch *launches, int count);

/* Fills `upload->size` bytes. */
void tern_gpu_write_upload(const tern_gpu_upload *upload, void *memory);

const char *tern_gpu_kernel_name(tern_gpu_kernel kernel);

#endif
