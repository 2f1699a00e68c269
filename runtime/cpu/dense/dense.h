/* The methods for convolutions and matmuls, and what they share. */
#ifndef TERN_CPU_DENSE_DENSE_H
#define TERN_CPU_DENSE_DENSE_H

#include "cpu/task.h"

extern const tern_cpu_primitive tern_cpu_xnnpack;

/* On packed panels: a plain GEMM, and Winograd's method. */
extern const tern_cpu_primitive tern_cpu_gemm, tern_cpu_gemm_by_channel, tern_cpu_winograd;
bool tern_cpu_prefers_winograd(const tern_step *step);

/* From an FP32 picture to FP16. */
extern const tern_cpu_primitive tern_cpu_first_layer;
bool tern_cpu_is_first_layer(const tern_step *step);

/* For the depthwise layers on which XNNPACK would fall back to a GEMM for each channel. */
extern const tern_cpu_primitive tern_cpu_depthwise;
bool tern_cpu_prefers_depthwise(const tern_step *step);

/* For the common depthwise layers and max-pools. */
extern const tern_cpu_primitive tern_cpu_blocks;
bool tern_cpu_suits_blocks(const tern_step *step);

/* For pools and filters on very few channels. */
extern const tern_cpu_primitive tern_cpu_planes;
bool tern_cpu_suits_planes(const tern_step *step);

/* Writes a constant operand, with its axes in `order`, at `*staging`, and moves that past it. NULL if it is absent. */
const float *tern_cpu_stage(const tern_cpu_task *task, int input, tern_order order, float **staging);

/* The bounds that XNNPACK should clamp to. They are infinite unless that is the activation. */
typedef struct tern_cpu_bounds {
    float low;
    float high;
} tern_cpu_bounds;
tern_cpu_bounds tern_cpu_fused_clamp(const tern_step *step);

/* Applies the epilogue to the output, as a pass of its own. With `clamped`, it omits the clamp that XNNPACK fused. */
void tern_cpu_finish(const tern_cpu_task *task, bool clamped);

#endif
