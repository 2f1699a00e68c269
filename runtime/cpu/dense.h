/* What the convolutions and the matrix product share. */
#ifndef TERN_CPU_DENSE_H
#define TERN_CPU_DENSE_H

#include "cpu/task.h"
#include <xnnpack.h>

/* For a layer that XNNPACK packs, with `filters` of `depth` weights in each of `groups`. */
tern_needs tern_cpu_packed_needs(const char *kernel, tern_layout layout, int64_t groups, int64_t filters,
                                 int64_t depth);

/* Writes a constant operand, with its axes in `order`, at `*staging`, and moves that past it. NULL if it is absent. */
const float *tern_cpu_stage(const tern_cpu_task *task, int input, tern_order order, float **staging);

/* The bounds that XNNPACK should clamp to. They are infinite unless that is the activation. */
typedef struct tern_cpu_bounds {
    float low, high;
} tern_cpu_bounds;
tern_cpu_bounds tern_cpu_fused_clamp(const tern_step *step);

/* Applies what is left of the epilogue to the output: all of it, or with `clamped`, all but the fused clamp. */
void tern_cpu_finish(const tern_cpu_task *task, bool clamped);

tern_status tern_cpu_check(const tern_cpu_task *task, enum xnn_status status, tern_error *error);

/* The pool, or NULL if the layer is too small to share. */
pthreadpool_t tern_cpu_layer_pool(const tern_cpu_task *task);

/* tern's own depthwise kernel, for the layers on which XNNPACK would fall back to a GEMM for each channel. */
bool tern_cpu_prefers_depthwise(const tern_step *step);
extern const tern_cpu_primitive tern_cpu_depthwise;

#endif
