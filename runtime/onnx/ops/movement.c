/* Operators that move elements by a fixed pattern. */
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

static tern_value *slice_axis(const onnx_call *c, tern_value *x, int axis, int64_t start, int64_t end, int64_t step) {
    tern_graph *g = c->graph;
    int64_t size = tern_dim(x, axis);
    tern_value *count = x->count && x->count_axis == axis ? x->count : NULL;
    if (count && (start < 0 || end < 0 || step < 0)) {
        tern_refuse(c->job,
                    "axis %d has a size that depends on the data, so it can only be sliced forwards from its start; "
                    "end the model before this node, and do the rest in your program",
                    axis);
    }
    if (step == 0) {
        tern_refuse(c->job, "a step is 0");
    }
    step = tern_clamp(step, -tern_max(size, 1), tern_max(size, 1));
    start = tern_clamp(start < 0 ? start + size : start, 0, step > 0 ? size : size - 1);
    end = tern_clamp(end < 0 ? end + size : end, step > 0 ? 0 : -1, step > 0 ? size : size - 1);
    int64_t length = size ? tern_divide_up(tern_max(step > 0 ? end - start : start - end, 0), llabs(step)) : 0;
    if (!count || length == size) {
        return tern_slice(g, x, axis, start, length, step);
    }

    count = tern_with(g, TERN_FN_DIV, tern_with(g, TERN_FN_ADD, count, (double)(step - 1 - start)), (double)step);
    x = tern_slice(g, tern_recount(g, x, NULL, 0), axis, start, length, step);
    return tern_recount(g, x, tern_clip(g, count, 0, (double)length), axis);
}

/* An integer as `scale * unknown + offset`. A constant has no unknown. */
typedef struct linear_form {
    const tern_value *unknown;
    double scale, offset;
} linear_form;

/* Follows an element of a list back through sums, differences and products with constants. */
static linear_form trace_linear(const tern_value *list, int64_t position) {
    enum { LONGEST_SUM = 32 };
    tern_index index = tern_index_at(&list->shape, position);
    linear_form form = {tern_trace_element(list, &index), 1, 0};
    for (int budget = LONGEST_SUM; !form.unknown->constant; budget--) {
        const tern_node *node = form.unknown->producer;
        if (!budget || !node || node->op != TERN_OP_MAP || node->input_count != 2 || tern_elements(form.unknown) != 1) {
            return form;
        }
        tern_function function = node->params.map.code[0].function;
        double number;
        int other = tern_is_scalar(node->inputs[0], &number);
        if (!other && !tern_is_scalar(node->inputs[1], &number)) {
            return form;
        }
        if (function == TERN_FN_MUL) {
            form.scale *= number;
        } else if (function == TERN_FN_ADD || function == TERN_FN_SUB) {
            form.offset += form.scale * (function == TERN_FN_SUB && !other ? -number : number);
            if (function == TERN_FN_SUB && other) {
                form.scale = -form.scale;
            }
        } else {
            return form;
        }
        index = (tern_index){0};
        form.unknown = tern_trace_element(node->inputs[other], &index);
    }
    return (linear_form){.offset = form.offset + form.scale * tern_array_real(form.unknown->constant, index.at)};
}

/* One axis up to an end that follows from counts. */
static tern_value *slice_to_count(const onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    tern_value *end = tern_reshape(g, c->in[2], TERN_SHAPE(1));
    int axis = tern_onnx_check_axis(c, c->in[3] ? tern_onnx_fixed_integer(c, 3) : 0, tern_rank(x));
    int64_t start = tern_onnx_fixed_integer(c, 1);
    int64_t step = c->in[4] ? tern_onnx_fixed_integer(c, 4) : 1;
    if (x->count && x->count_axis != axis) {
        tern_onnx_refuse_counts(c);
    }
    tern_value *length = tern_length(g, x, axis);
    linear_form own = trace_linear(length, 0);
    linear_form given = trace_linear(end, 0);
    if (own.unknown != given.unknown || own.scale != given.scale || own.offset != given.offset) {
        end = tern_where(g, tern_with(g, TERN_FN_LESS, end, 0), tern_add(g, end, length), end);
        tern_value *count = tern_apply(g, TERN_FN_CLAMP, end, tern_integer(g, 0), length);
        x = tern_recount(g, x, count, axis);
    }
    return slice_axis(c, x, axis, start, INT64_MAX, step);
}

static tern_value *slice(onnx_call *c) {
    tern_value *x = c->in[0];
    if (c->in[2] && !c->in[2]->constant && tern_upper_bound(c->in[2]) != TERN_UNBOUNDED) {
        return slice_to_count(c);
    }
    onnx_list starts = tern_onnx_list(c, "starts", 1);
    onnx_list ends = tern_onnx_list(c, "ends", 2);
    onnx_list axes = tern_onnx_list(c, "axes", 3);
    onnx_list steps = tern_onnx_list(c, NULL, 4);
    if (ends.count != starts.count || (axes.count && axes.count != starts.count) ||
        (steps.count && steps.count != starts.count)) {
        tern_refuse(c->job, "starts, ends, axes and steps must be equally long");
    }
    for (int i = 0; i < starts.count; i++) {
        x = slice_axis(c, x, tern_onnx_check_axis(c, axes.count ? axes.at[i] : i, tern_rank(x)), starts.at[i],
                       ends.at[i], steps.count ? steps.at[i] : 1);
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

/* Detectors pad their rows by `size - count`. That is known only at run time, but the result has a fixed size, so this
 * gives the amounts that take the capacity to it. */
static onnx_list amounts_to_fixed_size(const onnx_call *c) {
    const tern_value *x = c->in[0];
    const tern_value *list = c->in[1];
    int count = 2 * tern_rank(x);
    int end = tern_rank(x) + x->count_axis;
    linear_form rows = trace_linear(x->count, 0);
    int64_t *amounts = TERN_NEW(c->job, int64_t, count);
    bool fixed = !list->count && !tern_is_real(list) && tern_elements(list) == count;
    for (int i = 0; i < count && fixed; i++) {
        linear_form form = trace_linear(list, i);
        double amount = i == end ? form.offset + rows.offset - (double)tern_dim(x, x->count_axis) : form.offset;
        fixed = i == end ? form.unknown == rows.unknown && form.scale == -rows.scale : !form.unknown;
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
    tern_value *filler = c->in[2] && tern_elements(c->in[2])
                             ? c->in[2]
                             : tern_scalar(g, x->type, tern_is_real(x) ? tern_onnx_real(c, "value", 0) : 0);
    tern_pad_params params = {.mode = tern_onnx_choice(c, "mode", "constant edge reflect wrap")};
    double number;
    bool fills = x->count && c->in[1] && !c->in[1]->constant && !c->in[3] && params.mode == TERN_PAD_CONSTANT &&
                 tern_is_scalar(filler, &number);
    onnx_list amounts = fills ? amounts_to_fixed_size(c) : tern_onnx_list(c, "pads", 1);
    onnx_list axes = tern_onnx_list(c, NULL, 3);
    if (fills) {
        x = tern_fill_unused_rows(g, x, number);
    }
    int count = axes.count ? axes.count : tern_rank(x);
    if (amounts.count != 2 * count) {
        tern_refuse(c->job, "pads must have %d values, not %d", 2 * count, amounts.count);
    }
    for (int i = 0; i < count; i++) {
        int axis = tern_onnx_check_axis(c, axes.count ? axes.at[i] : i, tern_rank(x));
        int before = tern_onnx_narrow(c, amounts.at[i], "a pad");
        int after = tern_onnx_narrow(c, amounts.at[count + i], "a pad");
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

/* Reshapes an image whose axes come in `order`, by way of channels-last, which is how its neighbours hold it. */
static tern_value *regroup(tern_graph *g, tern_value *parts, tern_order order, tern_shape pixels) {
    return tern_transpose(g, tern_reshape(g, tern_transpose(g, parts, order), pixels), (tern_order){{0, 3, 1, 2}});
}

static tern_value *depth_to_space(onnx_call *c) {
    const int64_t *dims = c->in[0]->shape.dims;
    const int64_t block = block_size(c);
    const int64_t channels = dims[1] / (block * block);
    bool depth_first = tern_onnx_choice(c, "mode", "DCR CRD") == 0;
    tern_value *parts = tern_split_axis(
        c->graph, c->in[0], 1, depth_first ? TERN_SHAPE(block, block, channels) : TERN_SHAPE(channels, block, block));
    return regroup(c->graph, parts, depth_first ? (tern_order){{0, 4, 1, 5, 2, 3}} : (tern_order){{0, 4, 2, 5, 3, 1}},
                   TERN_SHAPE(dims[0], dims[2] * block, dims[3] * block, channels));
}

static tern_value *space_to_depth(onnx_call *c) {
    const int64_t *dims = c->in[0]->shape.dims;
    const int64_t block = block_size(c);
    const int64_t height = dims[2] / block;
    const int64_t width = dims[3] / block;
    tern_value *parts = tern_reshape(c->graph, c->in[0], TERN_SHAPE(dims[0], dims[1], height, block, width, block));
    return regroup(c->graph, parts, (tern_order){{0, 2, 4, 3, 5, 1}},
                   TERN_SHAPE(dims[0], height, width, block * block * dims[1]));
}

static tern_value *triangle(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    int rows = tern_onnx_check_axis(c, -2, tern_rank(x));
    tern_value *diagonal =
        tern_sub(g, tern_iota(g, tern_dim(x, rows + 1), 1, 2), tern_iota(g, tern_dim(x, rows), 0, 2));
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
