/* The weights of a depthwise layer, packed for the kernels of dense/depthwise_blocks.c.
 *
 * In FP32 and FP16 there is a row of channels for each tap, and then one for the bias:
 *
 *     tap0[c0 c1 ...]  tap1[c0 c1 ...]  ...  bias[c0 c1 ...]
 *
 * In int8 the window is 3x3, and a row has a 32-bit word for each channel. A block's two output lines read four input
 * lines, so one dot product takes a column of four inputs, and each output line has weights that skip one of them.
 * With wYX for the weight in row Y and column X of the window:
 *
 *     rows 0 to 2, for the upper line   [w00 w10 w20  0 ]   [w01 w11 w21  0 ]   [w02 w12 w22  0 ]
 *     rows 3 to 5, for the lower line   [ 0  w00 w10 w20]   [ 0  w01 w11 w21]   [ 0  w02 w12 w22]
 *     row 6                             the int32 that the sum starts from
 *
 * After room for the FP32 form come two lists for the epilogue, the scales and the bias. Only int8 fills them. */
#ifndef TERN_CPU_OPS_TAPS_H
#define TERN_CPU_OPS_TAPS_H

#include "cpu/task.h"

/* The type that a layer or a pool computes in: FP32, FP16 or int8. */
tern_type tern_cpu_tap_type(const tern_step *step, const tern_cpu_options *options);

size_t tern_cpu_tap_bytes(const tern_step *step);
tern_status tern_cpu_pack_taps(tern_cpu_task *task, float *staging, tern_error *error);

enum { TERN_CPU_TAP_SCALES, TERN_CPU_TAP_BIAS, TERN_CPU_TAP_LISTS };

float *tern_cpu_tap_list(const tern_cpu_task *task, int list);

/* The channels, padded to whole panels. */
static inline int64_t tern_cpu_tap_pitch(const tern_step *step) {
    return tern_round_up(step->outputs->view.shape.dims[1], TERN_PANEL);
}

#endif
