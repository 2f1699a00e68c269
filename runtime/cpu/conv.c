/* Which method computes a convolution. XNNPACK keeps the layers on which none of tern's own is faster. */
#include "cpu/dense.h"

const float *tern_cpu_stage(const tern_cpu_task *task, int input, tern_order order, float **staging) {
    if (!task->step.inputs[input].constant) return NULL;
    tern_array from = tern_array_permute(task->step.inputs[input].constant, order);
    tern_array to = tern_array_dense(TERN_FLOAT32, *staging, &from.view.shape);
    tern_array_copy(&to, &from);
    *staging += tern_shape_elements(&from.view.shape);
    return to.data;
}

static const tern_cpu_primitive *choose(const tern_step *step, bool xnnpack_only) {
    if (tern_cpu_prefers_depthwise(step)) return &tern_cpu_depthwise;
    if (!xnnpack_only && tern_cpu_prefers_depthwise_3x3(step)) return &tern_cpu_depthwise_3x3;
    if (step->op == TERN_OP_CONV_TRANSPOSE || step->params.dense.groups > 1 || xnnpack_only) return &tern_cpu_xnnpack;
    if (tern_cpu_prefers_winograd(step)) return &tern_cpu_winograd;
    return tern_window_is_pointwise(&step->params.dense.window) ? &tern_cpu_product : &tern_cpu_unfolded;
}

const tern_cpu_primitive tern_cpu_conv = {.choose = choose}, tern_cpu_conv_transpose = {.choose = choose};
