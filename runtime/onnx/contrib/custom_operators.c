/* The table of operators from outside the standard, which are known by name in any domain. This file lowers deformable
 * convolution (DCN) under its exporters' many names, deformable position-sensitive RoI pooling, and ONNX's withdrawn
 * ImageScaler. The other plugins have files of their own. */
#include "onnx/file/json.h"

/* The variants of deformable convolution, by their inputs. */
enum {
    SEPARATE_MASK, /* X, offsets, mask, W, [B] */
    MERGED_MASK,   /* X, offsets and then the mask's logits in one tensor, W, [B] */
    NO_MASK,       /* X, offsets, W, [B] */
};

/* One exporter keeps its attributes in `info`, as a flat JSON object of integers and lists of integers. */
static onnx_list json_list(const onnx_call *c, const char *name) {
    const char *info = tern_onnx_node_text(c->node, "info", NULL);
    return info ? tern_onnx_json_integers(c->job, info, name) : (onnx_list){0};
}

/* Reads an attribute that has several names, from the first that the node has. `names` ends with NULL. */
static onnx_list any_of(const onnx_call *c, const char *const *names) {
    onnx_list list = {0};
    for (; *names && !list.count; names++) {
        list = tern_onnx_list(c, *names, -1);
        if (!list.count) {
            list = json_list(c, *names);
        }
    }
    return list;
}

#define ANY_OF(c, ...) any_of(c, (const char *[]){__VA_ARGS__, NULL})

/* Reads a size attribute for axis 0 (height) or 1 (width). One value serves both axes, two are height and width, and
 * four are pads in the order h, h, w, w. */
static int for_axis(const onnx_call *c, onnx_list list, int axis, int absent) {
    if (list.count == 3 || list.count > 4) {
        tern_refuse(c->job, "a size attribute has %d values", list.count);
    }
    if (list.count == 4 && (list.at[0] != list.at[1] || list.at[2] != list.at[3])) {
        tern_refuse(
            c->job,
            "four pads are ambiguous unless they are h, h, w, w; export the layer as ONNX's DeformConv (opset 19)");
    }
    return list.count ? tern_onnx_to_int32(c, list.at[axis * list.count / 2], "a size attribute") : absent;
}

static tern_value *deformable(onnx_call *c) {
    tern_graph *g = c->graph;
    int weights_at = c->variant == SEPARATE_MASK ? 3 : 2;
    tern_value *weights = c->in[weights_at];
    tern_value *offsets = c->in[1];
    tern_value *mask = c->variant == SEPARATE_MASK ? c->in[2] : NULL;
    if (tern_rank(offsets) != 4 || tern_rank(weights) != 4) {
        tern_refuse(c->job, "the offsets and weights must have 4 axes");
    }
    if (c->variant == MERGED_MASK) {
        int64_t taps = tern_dim(offsets, 1) / 3;
        mask = tern_unary(g, TERN_FN_SIGMOID, tern_slice(g, offsets, 1, 2 * taps, tern_dim(offsets, 1) - 2 * taps, 1));
        offsets = tern_slice(g, offsets, 1, 0, 2 * taps, 1);
    }
    tern_params params = {.dense = {.groups = for_axis(c, ANY_OF(c, "groups", "group"), 0, 1),
                                    .offset_groups = for_axis(
                                        c, ANY_OF(c, "deform_groups", "deformable_groups", "deformable_group"), 0, 1)}};
    tern_window *window = &params.dense.window;
    for (int axis = 0; axis < 2; axis++) {
        window->kernel[axis] = (int)tern_dim(weights, 2 + axis);
        window->stride[axis] = for_axis(c, ANY_OF(c, "stride", "strides"), axis, 1);
        window->dilation[axis] = for_axis(c, ANY_OF(c, "dilation", "dilations"), axis, 1);
        window->pad_begin[axis] = for_axis(c, ANY_OF(c, "padding", "pads"), axis, 0);
        window->pad_end[axis] = window->pad_begin[axis];
    }
    tern_value *result = TERN_EMIT(g, TERN_OP_DEFORM_CONV, &params, c->in[0], weights, NULL, NULL, offsets, mask);
    return tern_onnx_add_bias(c, result, c->in[weights_at + 1]);
}

static tern_value *psroi_pool(onnx_call *c) {
    if (!tern_onnx_attribute(c->node, "spatial_scale")) {
        tern_refuse(c->job, "attribute 'spatial_scale' is missing");
    }
    int size = tern_onnx_int(c, "pooled_size", 0);
    tern_params params = {.psroi = {.size = size,
                                    .channels = tern_onnx_int(c, "output_dim", 0),
                                    .groups = tern_onnx_int(c, "group_size", 1),
                                    .parts = tern_onnx_int(c, "part_size", size),
                                    .samples = tern_onnx_int(c, "sample_per_part", 4),
                                    .scale = tern_onnx_real(c, "spatial_scale", 1),
                                    .shift_scale = tern_onnx_real(c, "trans_std", 0)}};
    bool shifted = c->in[2] && tern_elements(c->in[2]) && !tern_onnx_int(c, "no_trans", 0);
    return TERN_EMIT(c->graph, TERN_OP_DEFORM_PSROI_POOL, &params, c->in[0], c->in[1], shifted ? c->in[2] : NULL);
}

static tern_value *scale_image(onnx_call *c) {
    const onnx_attribute *bias = tern_onnx_attribute(c->node, "bias");
    tern_value *scaled = tern_with(c->graph, TERN_FN_MUL, c->in[0], tern_onnx_real(c, "scale", 1));
    tern_onnx_check_axis(c, 1, tern_rank(scaled));
    if (!bias || !bias->real_count) {
        return scaled;
    }
    tern_array list = tern_array_dense(TERN_FLOAT32, bias->reals, &TERN_SHAPE(bias->real_count));
    return tern_onnx_add_bias(c, scaled, tern_graph_constant(c->graph, TERN_FLOAT32, list));
}

static tern_value *instance_norm(onnx_call *c) {
    return tern_onnx_run_as(c, "InstanceNormalization", c->in, 3);
}

const onnx_operator tern_onnx_custom[] = {
    {"BatchedNMS_TRT", 2, tern_onnx_batched_nms, 0, NULL},
    {"BatchedNMSDynamic_TRT", 2, tern_onnx_batched_nms, 0, NULL},
    {"DCN", 4, deformable, SEPARATE_MASK, NULL},
    {"DCNv2", 4, deformable, SEPARATE_MASK, NULL},
    {"DCNv2_2", 4, deformable, SEPARATE_MASK, NULL},
    {"DCNv2_TRT", 3, deformable, MERGED_MASK, NULL},
    {"DCNv2Plugin", 4, deformable, SEPARATE_MASK, NULL},
    {"dcn_v2", 4, deformable, SEPARATE_MASK, NULL},
    {"DeformableConv2D", 3, deformable, NO_MASK, NULL},
    {"DeformPSRoIPool", 2, psroi_pool, 0, NULL},
    {"EfficientNMS_TRT", 2, tern_onnx_efficient_nms, 0, NULL},
    {"GatherTopk", 2, tern_onnx_gather_topk, 0, NULL},
    {"ImageScaler", 1, scale_image, 0, NULL},
    {"MMCVDeformConv2d", 3, deformable, NO_MASK, NULL},
    {"MMCVModulatedDeformConv2d", 4, deformable, SEPARATE_MASK, NULL},
    {"MMCVMultiScaleDeformableAttention", 5, tern_onnx_deformable_attention, 0, NULL},
    {"ModulatedDeformConv2d", 4, deformable, SEPARATE_MASK, NULL},
    {"MultiscaleDeformableAttnPlugin_TRT", 5, tern_onnx_deformable_attention, 0, NULL},
    {"PillarScatterPlugin", 3, tern_onnx_scatter_pillars, 0, NULL},
    {"Plugin", 3, deformable, MERGED_MASK, NULL},
    {"PPScatterPlugin", 3, tern_onnx_scatter_pillars, 0, NULL},
    {"TRTBatchedNMS", 2, tern_onnx_batched_nms, 0, NULL},
    {"TRTInstanceNormalization", 3, instance_norm, 0, NULL},
    {0},
};
