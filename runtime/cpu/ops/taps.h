/* The weights of a depthwise layer, as the kernels for blocks take them. */
#ifndef TERN_CPU_OPS_TAPS_H
#define TERN_CPU_OPS_TAPS_H

#include "cpu/task.h"

/* What a layer or a pool computes in: FP32, FP16 or levels. */
tern_type tern_cpu_tap_type(const tern_step *step, const tern_cpu_options *options);

/* The packed form has the kernel's rows of channels, and then two lists for the epilogue. */
size_t tern_cpu_tap_bytes(const tern_step *step);
tern_status tern_cpu_pack_taps(tern_cpu_task *task, float *staging, tern_error *error);

enum { TERN_CPU_TAP_SCALES, TERN_CPU_TAP_BIAS, TERN_CPU_TAP_LISTS };

float *tern_cpu_tap_list(const tern_cpu_task *task, int list);

/* The channels, padded to whole panels. */
static inline int64_t tern_cpu_tap_pitch(const tern_step *step) {
    return tern_round_up(step->outputs->view.shape.dims[1], TERN_PANEL);
}

#endif
