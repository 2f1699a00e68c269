/* A step as the CPU runs it, and the table that every primitive must have a row in. */
#ifndef TERN_CPU_TASK_H
#define TERN_CPU_TASK_H

#include "arch/kernels.h"
#include "cpu/threads/thread_pool.h"
#include "plan/plan.h"

/* The kernels that this processor runs, and whether the profile turns tern's own convolutions off. */
typedef struct tern_cpu_options {
    const tern_kernels *kernels;
    const tern_low_precision_kernels *low_precision_kernels;
    bool xnnpack_only;
    bool is_in_order;
    struct tern_cpu_timing *timing; /* Only while planning, and only if convolutions are to be timed. */
} tern_cpu_options;

static inline const tern_cpu_options *tern_cpu_options_of(const tern_target *target) {
    return target->details;
}

typedef struct tern_cpu_task {
    tern_step step; /* Its views start at 0, since the pointers below include their offsets. */
    const tern_kernels *kernels;
    const tern_cpu_options *options;
    tern_thread_pool *pool; /* NULL with one thread. */
    int threads;

    /* Set before each run, and NULL where absent. Integer operands are read through tern_cpu_integers(), and FP16 or
     * int8 ones through tern_cpu_rows(). */
    float *in[TERN_MAX_INPUTS];
    float *out[TERN_MAX_OUTPUTS];
    void *scratch;

    /* Where each operand starts in its buffer, in bytes. */
    int64_t in_offsets[TERN_MAX_INPUTS];
    int64_t out_offsets[TERN_MAX_OUTPUTS];

    const struct tern_cpu_primitive *method;

    /* Its weights, which are in the store. Only `prepare` may write them, and it finds `packed_bytes` of zeros. */
    float *packed;
    /* Instead, for a layer that XNNPACK runs. */
    struct tern_xnnpack_layer *layer;
    tern_store_entry *xnnpack_weights;
} tern_cpu_task;

/* One method of computing a primitive. */
typedef struct tern_cpu_primitive {
    tern_needs (*needs)(const tern_step *step, const tern_target *target);
    /* Packs the weights, and is NULL if there are none. `staging` has room for the step's weights and bias if XNNPACK
     * packs them, and otherwise for two panels. */
    tern_status (*prepare)(tern_cpu_task *task, float *staging, tern_error *error);
    void (*run)(const tern_cpu_task *task);
    /* Picks the method for a step. A primitive with several methods has only this member. */
    const struct tern_cpu_primitive *(*choose)(const tern_step *step, bool xnnpack_only);
    bool xnnpack; /* Whether XNNPACK packs the weights, in memory of its own. */
} tern_cpu_primitive;

/* NULL is allowed. */
void tern_cpu_free_xnnpack_layer(struct tern_xnnpack_layer *layer);

#define TERN_DECLARE(NAME, name) extern const tern_cpu_primitive tern_cpu_##name;
TERN_PRIMITIVES(TERN_DECLARE)
#undef TERN_DECLARE

static inline const tern_view *in_view(const tern_cpu_task *task, int i) {
    return &task->step.inputs[i].view;
}
static inline const tern_view *out_view(const tern_cpu_task *task, int i) {
    return &task->step.outputs[i].view;
}
static inline const int64_t *in_dims(const tern_cpu_task *task, int i) {
    return in_view(task, i)->shape.dims;
}
static inline const int64_t *out_dims(const tern_cpu_task *task) {
    return out_view(task, 0)->shape.dims;
}
static inline int32_t *tern_cpu_integers(const float *operand) {
    return (int32_t *)operand;
}

/* The elements between the rows of a matmul's operand, or between the pixels of a convolution's. */
static inline int64_t tern_cpu_row_stride(const tern_cpu_task *task, const tern_view *view) {
    return tern_op_is_matmul(task->step.op) ? tern_view_row_stride(view) : tern_view_pixel_stride(view);
}

static inline tern_storage tern_cpu_storage(const tern_operand *operand) {
    return (tern_storage){operand->type, operand->encoding.scale, tern_stored_zero(operand)};
}

/* An operand of a dense layer or a pool, with a row for each pixel. */
static inline tern_rows tern_cpu_rows(const tern_cpu_task *task, const tern_operand *operand, float *data) {
    int64_t stride = data ? tern_cpu_row_stride(task, &operand->view) * (int64_t)tern_type_size(operand->type) : 0;
    return (tern_rows){(char *)data, stride, tern_cpu_storage(operand)};
}

/* Below this many elements of work, waking another thread costs more than it saves. */
enum { TERN_CPU_SMALL_WORK = 16384 };

/* Does items `begin` to `end - 1`. `thread` is below the task's `threads`, for sharing out scratch memory. */
typedef void tern_cpu_work(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread);

/* Shares `count` items, each touching about `cost` elements, among the threads. */
void tern_cpu_parallel(const tern_cpu_task *task, tern_cpu_work *work, const void *context, int64_t count,
                       int64_t cost);

/* Strided memory, for building one primitive out of another. */
typedef struct tern_cpu_tensor {
    float *data;
    tern_view view;
    const tern_operand *operand; /* Gives the type and encoding. It may be NULL for FP32 and integers. */
} tern_cpu_tensor;

/* All tensors have one shape. The first is the result. Only a map takes FP16 or int8. */
void tern_cpu_run_copy(const tern_cpu_task *task, tern_cpu_tensor to, tern_cpu_tensor from);
void tern_cpu_run_map(const tern_cpu_task *task, const tern_program *program, const tern_cpu_tensor *tensors,
                      int count);

#endif
