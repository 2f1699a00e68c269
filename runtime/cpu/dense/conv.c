/* Chooses the method for a convolution. XNNPACK keeps the layers on which none of tern's own is faster. */
#include "cpu/dense/dense.h"
#include "cpu/dense/gemm.h"
#include "cpu/dense/im2col.h"
#include "cpu/dense/winograd_tiling.h"

const float *tern_cpu_stage(const tern_cpu_task *task, int input, tern_order order, float **staging) {
    if (!task->step.inputs[input].constant) {
        return NULL;
    }
    tern_array from = tern_array_permute(task->step.inputs[input].constant, order);
    tern_array to = tern_array_dense(TERN_FLOAT32, *staging, &from.view.shape);
    tern_array_copy(&to, &from);
    *staging += tern_shape_elements(&from.view.shape);
    return to.data;
}

static bool suits_panels(const tern_step *step) {
    enum { LEAST_GROUP_FILTERS = 4 }; /* A panel of fewer filters would be mostly padding. */
    tern_cpu_layer layer = tern_cpu_layer_of(step);
    bool fills_panels = layer.groups == 1 || layer.filters >= LEAST_GROUP_FILTERS;
    return step->op == TERN_OP_CONV && fills_panels && tern_cpu_suits_im2col(step);
}

static const tern_cpu_primitive *choose(const tern_step *step, bool xnnpack_only) {
    if (step->method == TERN_CPU_BY_XNNPACK) {
        return &tern_cpu_xnnpack;
    }
    if (!xnnpack_only && tern_cpu_suits_blocks(step)) {
        return &tern_cpu_blocks;
    }
    if (!xnnpack_only && tern_cpu_suits_planes(step)) {
        return &tern_cpu_planes;
    }
    if (tern_cpu_prefers_depthwise(step)) {
        return &tern_cpu_depthwise;
    }
    if (xnnpack_only || !suits_panels(step)) {
        return &tern_cpu_xnnpack;
    }
    if (tern_cpu_is_first_layer(step)) {
        return &tern_cpu_first_layer;
    }
    if (step->method == TERN_CPU_GEMM_BY_CHANNEL) {
        return &tern_cpu_gemm_by_channel;
    }
    return tern_cpu_prefers_winograd(step) ? &tern_cpu_winograd : &tern_cpu_gemm;
}

const tern_cpu_primitive tern_cpu_conv = {.choose = choose};
const tern_cpu_primitive tern_cpu_conv_transpose = {.choose = choose};
