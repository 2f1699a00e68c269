/* Operators that move elements by a fixed pattern: transposes, slices, concats, tiles and pads. A tensor may have a
 * count, which is its true number of rows at run time, as after NMS. Slice and Pad follow the arithmetic on such counts
 * symbolically, as linear forms, to find sizes that are fixed after all. */
#include "onnx/import/operator.h"

#include <math.h>
#include <stdlib.h>

static tern_value *transpose(onnx_call *c) {
    int rank = tern_rank(c->in[0]);
    onnx_list list = tern_onnx_list(c, "perm", -1);
    if (list.count && (list.count != rank || tern_onnx_axis_set(c, list, rank) != (1U << rank) - 1)) {
        tern_refuse(c->job, "perm must list each axis of %s once", TERN_SHAPE_OF(c->in[0]));
    }
    tern_order order = TERN_ROW_MAJOR;
    for (int axis = 0; axis < rank; axis++) {
        order.axes[axis] = list.count ? tern_onnx_check_axis(c, list.at[axis], rank) : rank - 1 - axis;
    }
    return tern_transpose(c->graph, c->in[0], order);
}

static tern_value *concat(onnx_call *c) {
    int rank = 0; /* Old exporters join an empty list to tensors of any rank. */
    for (int i = 0; i < c->node->input_count; i++) {
        rank = (int)tern_max(rank, tern_rank(c->in[i]));
    }
    return tern_join_rows(c->graph, c->in, c->node->input_count,
                          tern_onnx_check_axis(c, tern_onnx_int(c, "axis", 1), rank));
}

static tern_value *split(onnx_call *c) {
    int axis = tern_onnx_axis(c, 0);
    int parts = c->node->output_count;
    onnx_list sizes = tern_onnx_list(c, "split", 1);
    if (sizes.count && sizes.count != parts) {
        tern_refuse(c->job, "there are %d sizes for %d outputs", sizes.count, parts);
    }
    int64_t total = tern_dim(c->in[0], axis);
    int64_t start = 0;
    for (int i = 0; i < parts; i++) {
        int64_t length = sizes.count ? sizes.at[i] : tern_min(tern_divide_up(total, parts), total - start);
        if (length < 0 || length > total - start || (i == parts - 1 && length != total - start)) {
            tern_refuse(c->job, "the sizes do not add up to axis %d of %s", axis, TERN_SHAPE_OF(c->in[0]));
        }
        c->out[i] = tern_slice(c->graph, c->in[0], axis, start, length, 1);
        start += length;
    }
    return c->out[0];
}

/* Slices one axis by ONNX's rules: negative bounds count from the end, and all are clamped. A count on that axis is
 * updated to match. */
static tern_value *slice_axis(const onnx_call *c, tern_value *x, int axis, int64_t start, int64_t end, int64_t stride) {
    tern_graph *g = c->graph;
    int64_t size = tern_dim(x, axis);
    tern_value *count = x->count && x->count_axis == axis ? x->count : NULL;
    if (count && (start < 0 || end < 0 || stride < 0)) {
        tern_refuse(c->job,
                    "axis %d has a size that depends on the data, so it can only be sliced forwards from its start; "
                    "end the model before this node, and do the rest in your program",
                    axis);
    }
    if (stride == 0) {
        tern_refuse(c->job, "a step is 0");
    }
    stride = tern_clamp(stride, -tern_max(size, 1), tern_max(size, 1));
    bool forwards = stride > 0;
    int64_t highest = forwards ? size : size - 1;
    start = tern_clamp(start < 0 ? start + size : start, 0, highest);
    end = tern_clamp(end < 0 ? end + size : end, forwards ? 0 : -1, highest);
    int64_t distance = forwards ? end - start : start - end;
    int64_t length = size ? tern_divide_up(tern_max(distance, 0), llabs(stride)) : 0;
    if (!count || length == size) {
        return tern_slice(g, x, axis, start, length, stride);
    }

    /* The new count is (count - start) / stride, rounded up. */
    count = tern_with(g, TERN_FN_DIV, tern_with(g, TERN_FN_ADD, count, (double)(stride - 1 - start)), (double)stride);
    x = tern_slice(g, tern_recount(g, x, NULL, 0), axis, start, length, stride);
    return tern_recount(g, x, tern_clip(g, count, 0, (double)length), axis);
}

/* An integer as `scale * unknown + offset`. A constant has no unknown. */
typedef struct linear_form {
    const tern_value *unknown;
    double scale;
    double offset;
} linear_form;

/* Follows an element of a list back through sums, differences and products with constants. */
static linear_form trace_linear(const tern_value *list, int64_t position) {
    enum { MOST_NODES_TRACED = 32 };
    tern_index index = tern_index_at(&list->shape, position);
    linear_form form = {tern_trace_element(list, &index), 1, 0};
    for (int budget = MOST_NODES_TRACED; !form.unknown->constant; budget--) {
        const tern_node *node = form.unknown->producer;
        bool is_binary_map = node && node->op == TERN_OP_MAP && node->input_count == 2;
        if (!budget || !is_binary_map || tern_elements(form.unknown) != 1) {
            return form;
        }
        tern_function function = node->params.map.code[0].function;
        double number;
        bool constant_is_first = tern_is_scalar(node->inputs[0], &number);
        if (!constant_is_first && !tern_is_scalar(node->inputs[1], &number)) {
            return form;
        }
        if (function == TERN_FN_MUL) {
            form.scale *= number;
        } else if (function == TERN_FN_ADD || function == TERN_FN_SUB) {
            bool subtracts_constant = function == TERN_FN_SUB && !constant_is_first;
            bool subtracts_unknown = function == TERN_FN_SUB && constant_is_first;
            form.offset += form.scale * (subtracts_constant ? -number : number);
            if (subtracts_unknown) {
                form.scale = -form.scale;
            }
        } else {
            return form;
        }
        index = (tern_index){0};
        form.unknown = tern_trace_element(node->inputs[constant_is_first ? 1 : 0], &index);
    }
    return (linear_form){.offset = form.offset + form.scale * tern_array_real(form.unknown->constant, index.at)};
}

/* Slice's inputs after the data. */
enum { STARTS = 1, ENDS, AXES, STRIDES };

/* Slices one axis up to an end that is computed from counts. The end becomes the axis's count, unless it is provably
 * the axis's length already. */
static tern_value *slice_to_count(const onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    tern_value *end = tern_reshape(g, c->in[ENDS], TERN_SHAPE(1));
    int axis = tern_onnx_check_axis(c, c->in[AXES] ? tern_onnx_fixed_integer(c, AXES) : 0, tern_rank(x));
    int64_t start = tern_onnx_fixed_integer(c, STARTS);
    int64_t stride = c->in[STRIDES] ? tern_onnx_fixed_integer(c, STRIDES) : 1;
    if (x->count && x->count_axis != axis) {
        tern_onnx_refuse_counts(c);
    }
    tern_value *length = tern_length(g, x, axis);
    linear_form length_form = trace_linear(length, 0);
    linear_form end_form = trace_linear(end, 0);
    if (length_form.unknown != end_form.unknown || length_form.scale != end_form.scale ||
        length_form.offset != end_form.offset) {
        end = tern_where(g, tern_with(g, TERN_FN_LESS, end, 0), tern_add(g, end, length), end);
        tern_value *count = tern_apply(g, TERN_FN_CLAMP, end, tern_integer(g, 0), length);
        x = tern_recount(g, x, count, axis);
    }
    return slice_axis(c, x, axis, start, INT64_MAX, stride);
}

static tern_value *slice(onnx_call *c) {
    tern_value *x = c->in[0];
    if (c->in[ENDS] && !c->in[ENDS]->constant && tern_upper_bound(c->in[ENDS]) != TERN_UNBOUNDED) {
        return slice_to_count(c);
    }
    onnx_list starts = tern_onnx_list(c, "starts", STARTS);
    onnx_list ends = tern_onnx_list(c, "ends", ENDS);
    onnx_list axes = tern_onnx_list(c, "axes", AXES);
    onnx_list strides = tern_onnx_list(c, NULL, STRIDES);
    if (ends.count != starts.count || (axes.count && axes.count != starts.count) ||
        (strides.count && strides.count != starts.count)) {
        tern_refuse(c->job, "starts, ends, axes and steps must be equally long");
    }
    for (int i = 0; i < starts.count; i++) {
        int axis = tern_onnx_check_axis(c, axes.count ? axes.at[i] : i, tern_rank(x));
        x = slice_axis(c, x, axis, starts.at[i], ends.at[i], strides.count ? strides.at[i] : 1);
    }
    return x;
}

static tern_value *tile(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    tern_shape repeats = tern_onnx_shape(c, tern_onnx_list(c, NULL, 1));
    if (repeats.rank != tern_rank(x)) {
        tern_refuse(c->job, "there are %d repeats for %s", repeats.rank, TERN_SHAPE_OF(x));
    }
    for (int axis = 0; axis < repeats.rank; axis++) {
        if (repeats.dims[axis] == 1) {
            continue;
        }
        x = tern_unsqueeze(g, x, axis);
        tern_shape shape = x->shape;
        shape.dims[axis] = repeats.dims[axis];
        x = tern_merge_axes(g, tern_broadcast(g, x, shape), axis, axis + 2);
    }
    return x;
}

static tern_value *emit_pad(const onnx_call *c, tern_value *value, tern_pad_params pad, tern_value *filler) {
    bool grows = false;
    for (int axis = 0; axis < tern_rank(value); axis++) {
        grows = grows || pad.before[axis] || pad.after[axis];
    }
    if (!grows) {
        return value;
    }
    filler = pad.mode == TERN_PAD_CONSTANT ? tern_reshape(c->graph, filler, TERN_SHAPE(1)) : NULL;
    return TERN_EMIT(c->graph, TERN_OP_PAD, &(tern_params){.pad = pad}, value, filler);
}

tern_value *tern_onnx_pad_with(const onnx_call *c, tern_value *value, tern_pad_params pad, double filler) {
    return emit_pad(c, value, pad, tern_scalar(c->graph, value->type, filler));
}

/* Detectors pad their counted rows by `size - count`. That amount is known only at run time, but the result has a fixed
 * size, so this returns the constant pads that take the rows' capacity to that size. */
static onnx_list pads_to_fixed_size(const onnx_call *c) {
    const tern_value *x = c->in[0];
    const tern_value *list = c->in[1];
    int count = 2 * tern_rank(x);
    int end = tern_rank(x) + x->count_axis;
    linear_form rows = trace_linear(x->count, 0);
    int64_t *amounts = TERN_NEW(c->job, int64_t, count);
    bool fixed = !list->count && !tern_is_real(list) && tern_elements(list) == count;
    for (int i = 0; i < count && fixed; i++) {
        linear_form form = trace_linear(list, i);
        double amount;
        if (i == end) { /* The pad after the counted rows must cancel their unknown. */
            amount = form.offset + rows.offset - (double)tern_dim(x, x->count_axis);
            fixed = form.unknown == rows.unknown && form.scale == -rows.scale;
        } else {
            amount = form.offset;
            fixed = !form.unknown;
        }
        fixed = fixed && fabs(amount) <= TERN_MAX_ELEMENTS;
        if (fixed) {
            amounts[i] = (int64_t)amount;
        }
    }
    if (!fixed) {
        tern_refuse(c->job, "the padded size depends on the data; pad the rows up to a fixed number, or end the model "
                            "before this node");
    }
    return (onnx_list){count, amounts};
}

static tern_value *pad(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    tern_value *filler = c->in[2];
    if (!filler || tern_elements(filler) == 0) {
        filler = tern_scalar(g, x->type, tern_is_real(x) ? tern_onnx_real(c, "value", 0) : 0);
    }
    tern_pad_params params = {.mode = tern_onnx_choice(c, "mode", "constant edge reflect wrap")};
    double number;
    bool has_computed_pads = x->count && c->in[1] && !c->in[1]->constant && !c->in[3];
    bool pads_counted_rows = has_computed_pads && params.mode == TERN_PAD_CONSTANT && tern_is_scalar(filler, &number);
    onnx_list amounts = pads_counted_rows ? pads_to_fixed_size(c) : tern_onnx_list(c, "pads", 1);
    onnx_list axes = tern_onnx_list(c, NULL, 3);
    if (pads_counted_rows) {
        x = tern_fill_unused_rows(g, x, number);
    }
    int count = axes.count ? axes.count : tern_rank(x);
    if (amounts.count != 2 * count) {
        tern_refuse(c->job, "pads must have %d values, not %d", 2 * count, amounts.count);
    }
    for (int i = 0; i < count; i++) {
        int axis = tern_onnx_check_axis(c, axes.count ? axes.at[i] : i, tern_rank(x));
        int before = tern_onnx_to_int32(c, amounts.at[i], "a pad");
        int after = tern_onnx_to_int32(c, amounts.at[count + i], "a pad");
        /* A negative pad crops. */
        int64_t kept = tern_dim(x, axis) + tern_min(before, 0) + tern_min(after, 0);
        x = tern_slice(g, x, axis, -tern_min(before, 0), kept, 1);
        params.before[axis] = (int)tern_max(before, 0);
        params.after[axis] = (int)tern_max(after, 0);
    }
    return emit_pad(c, x, params, filler);
}

static tern_value *centre_crop_pad(onnx_call *c) {
    tern_value *x = c->in[0];
    tern_onnx_refuse_counts(c);
    onnx_list axes = tern_onnx_list(c, "axes", -1);
    tern_shape sizes = tern_onnx_shape(c, tern_onnx_list(c, NULL, 1));
    if (sizes.rank != (axes.count ? axes.count : tern_rank(x)) || !tern_shape_fits(&sizes)) {
        tern_refuse(c->job, "%s is not a size for each chosen axis of %s", tern_shape_text(&sizes).text,
                    TERN_SHAPE_OF(x));
    }
    tern_pad_params params = {0};
    for (int i = 0; i < sizes.rank; i++) {
        int axis = tern_onnx_check_axis(c, axes.count ? axes.at[i] : i, tern_rank(x));
        int64_t kept = tern_min(sizes.dims[i], tern_dim(x, axis));
        int64_t added = sizes.dims[i] - kept;
        x = tern_slice(c->graph, x, axis, (tern_dim(x, axis) - kept) / 2, kept, 1);
        params.before[axis] = (int)(added / 2);
        params.after[axis] = (int)(added - added / 2);
    }
    return tern_onnx_pad_with(c, x, params, 0);
}

static int64_t block_size(const onnx_call *c) {
    int64_t size = tern_onnx_int(c, "blocksize", 0);
    if (tern_rank(c->in[0]) != 4 || size < 1 || size > 1 << 15) {
        tern_refuse(c->job, "blocksize %lld does not suit %s", (long long)size, TERN_SHAPE_OF(c->in[0]));
    }
    return size;
}

/* Transposes `blocks` by `order`, reshapes it to the NHWC shape `pixels`, and returns that as NCHW. It goes by way of
 * channels-last because that is how neighbouring convolutions store an image. */
static tern_value *regroup(tern_graph *g, tern_value *blocks, tern_order order, tern_shape pixels) {
    return tern_transpose(g, tern_reshape(g, tern_transpose(g, blocks, order), pixels), (tern_order){{0, 3, 1, 2}});
}

static tern_value *depth_to_space(onnx_call *c) {
    const int64_t *dims = c->in[0]->shape.dims;
    const int64_t block = block_size(c);
    const int64_t channels = dims[1] / (block * block);
    bool is_dcr = tern_onnx_choice(c, "mode", "DCR CRD") == 0;
    tern_shape channel_axes = is_dcr ? TERN_SHAPE(block, block, channels) : TERN_SHAPE(channels, block, block);
    tern_value *blocks = tern_split_axis(c->graph, c->in[0], 1, channel_axes);
    /* Either order gives [N, H, row in the block, W, column in the block, channels]. */
    tern_order order = is_dcr ? (tern_order){{0, 4, 1, 5, 2, 3}} : (tern_order){{0, 4, 2, 5, 3, 1}};
    return regroup(c->graph, blocks, order, TERN_SHAPE(dims[0], dims[2] * block, dims[3] * block, channels));
}

static tern_value *space_to_depth(onnx_call *c) {
    const int64_t *dims = c->in[0]->shape.dims;
    const int64_t block = block_size(c);
    const int64_t height = dims[2] / block;
    const int64_t width = dims[3] / block;
    tern_value *blocks = tern_reshape(c->graph, c->in[0], TERN_SHAPE(dims[0], dims[1], height, block, width, block));
    return regroup(c->graph, blocks, (tern_order){{0, 2, 4, 3, 5, 1}},
                   TERN_SHAPE(dims[0], height, width, block * block * dims[1]));
}

/* Trilu: keeps the elements on one side of diagonal k, and on it. An element's diagonal is its column minus its row. */
static tern_value *triangle(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    int row_axis = tern_onnx_check_axis(c, -2, tern_rank(x));
    tern_value *diagonal =
        tern_sub(g, tern_iota(g, tern_dim(x, row_axis + 1), 1, 2), tern_iota(g, tern_dim(x, row_axis), 0, 2));
    tern_value *k = c->in[1] ? c->in[1] : tern_integer(g, 0);
    bool upper = tern_onnx_int(c, "upper", 1);
    return tern_where(g, tern_binary(g, TERN_FN_LESS_EQUAL, upper ? k : diagonal, upper ? diagonal : k), x,
                      tern_scalar(g, x->type, 0));
}

const onnx_operator tern_onnx_movement[] = {
    {"CenterCropPad", 2, centre_crop_pad, 0, NULL},
    {"Concat", ONNX_ALL_INPUTS, concat, 0, NULL},
    {"DepthToSpace", 1, depth_to_space, 0, NULL},
    {"Pad", 1, pad, 0, NULL},
    {"Slice", 1, slice, 0, NULL},
    {"SpaceToDepth", 1, space_to_depth, 0, NULL},
    {"Split", 1, split, 0, NULL},
    {"Tile", 2, tile, 0, NULL},
    {"Transpose", 1, transpose, 0, NULL},
    {"Trilu", 1, triangle, 0, NULL},
    {0},
};
