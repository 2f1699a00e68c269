/* Shape inference: each op's rule checks its operands and creates its outputs. Whatever passes here is safe for the
 * reference and for every back end. */
#include "graph/rules.h"

#include "base/model_limits.h"
#include "graph/blocks.h"

#define REQUIRE(condition, ...) ((condition) ? (void)0 : tern_refuse(graph->job, __VA_ARGS__))

/* The kinds of element that an operand may be required to have. */
static const bool REALS = true;
static const bool INTEGERS = false;

static void add_output(tern_graph *graph, tern_node *node, tern_type type, tern_shape shape) {
    node->outputs[node->output_count++] = tern_graph_value(graph, type, &shape);
}

static void require_kind(tern_graph *graph, const tern_value *value, bool real, const char *role) {
    REQUIRE(tern_is_real(value) == real, "the %s must be %s, not %s", role, real ? "floating-point" : "integer",
            tern_type_name(value->type));
}

static void require_reals(tern_graph *graph, const tern_value *value, int rank, const char *role) {
    require_kind(graph, value, REALS, role);
    REQUIRE(tern_rank(value) == rank, "the %s must have %d axes, but the shape is %s", role, rank,
            TERN_SHAPE_OF(value));
}

/* Requires an operand to have this kind of element and this shape, unless it is absent. */
static void require(tern_graph *graph, const tern_value *value, bool real, tern_shape shape, const char *role) {
    if (!value) {
        return;
    }
    require_kind(graph, value, real, role);
    REQUIRE(tern_shape_equal(&value->shape, &shape), "the shape of the %s must be %s, not %s", role,
            tern_shape_text(&shape).text, TERN_SHAPE_OF(value));
}

/* Checks a window, and returns the output's height (axis 0) or width (axis 1). */
static int64_t window_outputs(tern_graph *graph, const tern_node *node, const tern_window *window, int axis) {
    bool transposed = node->op == TERN_OP_CONV_TRANSPOSE;
    int64_t size = tern_dim(node->inputs[0], 2 + axis);
    int64_t stride = window->stride[axis];
    int64_t before = window->pad_begin[axis];
    int64_t after = window->pad_end[axis];
    REQUIRE(window->kernel[axis] > 0 && stride > 0 && window->dilation[axis] > 0,
            "kernel sizes, strides and dilations must be positive");
    REQUIRE(before >= 0 && after > (transposed ? -stride : -1), "pads must not be negative");
    int64_t extent = tern_window_extent(window, axis);
    int64_t travel = size + before + after - extent; /* How far the window can slide. */
    int64_t span = transposed ? size * stride + extent : size + before + after + stride;
    REQUIRE(span <= TERN_MAX_ELEMENTS, "with its pads and strides, the window spans %lld positions; the limit is %d",
            (long long)span, TERN_MAX_ELEMENTS);
    int64_t phases = (int64_t)window->stride[0] * window->stride[1];
    REQUIRE(!transposed || phases <= TERN_MAX_PHASES, "the product of the strides is %lld; the limit is %d",
            (long long)phases, TERN_MAX_PHASES);
    if (transposed) {
        return (size - 1) * stride + extent - before - after;
    }

    bool ceil_mode = node->op == TERN_OP_POOL && node->params.pool.ceil_mode;
    REQUIRE(travel > (ceil_mode ? -stride : -1),
            "a window of %lld does not fit the padded input (%s); use a larger input", (long long)extent,
            TERN_SHAPE_OF(node->inputs[0]));
    int64_t last_window = ceil_mode ? tern_divide_up(travel, stride) : travel / stride;
    bool starts_past_input = ceil_mode && last_window * stride >= size + before;
    return starts_past_input ? last_window : last_window + 1;
}

/* Checks a dense layer's bias and residual against its output's shape, and adds that output. */
static void add_dense_output(tern_graph *graph, tern_node *node, tern_shape shape, int channel_axis) {
    const tern_value *bias = node->inputs[TERN_BIAS];
    REQUIRE(!bias || bias->constant, "the bias must be a constant");
    require(graph, bias, REALS, TERN_SHAPE(shape.dims[channel_axis]), "bias");
    tern_shape residual = shape;
    for (int axis = 2; axis < shape.rank; axis++) {
        residual.dims[axis] >>= node->params.dense.residual_shift;
    }
    require(graph, node->inputs[TERN_RESIDUAL], REALS, residual, "residual");
    add_output(graph, node, node->inputs[TERN_IN]->type, shape);
}

static void infer_conv(tern_graph *graph, tern_node *node) {
    const tern_dense_params *params = &node->params.dense;
    const tern_value *x = node->inputs[TERN_IN];
    const tern_value *weights = node->inputs[TERN_WEIGHTS];
    require_reals(graph, x, 4, "input");
    require_reals(graph, weights, 4, "weights");
    REQUIRE(weights->constant, "the weights must be a constant; export them as an initializer");
    int64_t batch = tern_dim(x, 0);
    int64_t channels = tern_dim(x, 1);
    int64_t filters = tern_dim(weights, 0);
    REQUIRE(params->groups > 0 && filters % params->groups == 0 && tern_dim(weights, 1) * params->groups == channels,
            "weights %s in %d group(s) do not fit an input of %lld channels", TERN_SHAPE_OF(weights), params->groups,
            (long long)channels);
    REQUIRE(tern_dim(weights, 2) == params->window.kernel[0] && tern_dim(weights, 3) == params->window.kernel[1],
            "kernel_shape disagrees with the weights (%s)", TERN_SHAPE_OF(weights));
    int64_t height = window_outputs(graph, node, &params->window, 0);
    int64_t width = window_outputs(graph, node, &params->window, 1);
    add_dense_output(graph, node, TERN_SHAPE(batch, filters, height, width), 1);
    if (node->op != TERN_OP_DEFORM_CONV) {
        return;
    }

    REQUIRE(params->offset_groups > 0 && channels % params->offset_groups == 0,
            "%d offset groups do not divide %lld channels", params->offset_groups, (long long)channels);
    int64_t taps = params->offset_groups * tern_dim(weights, 2) * tern_dim(weights, 3);
    require(graph, node->inputs[TERN_OFFSETS], REALS, TERN_SHAPE(batch, 2 * taps, height, width), "offsets");
    require(graph, node->inputs[TERN_MASK], REALS, TERN_SHAPE(batch, taps, height, width), "mask");
}

static void infer_matmul(tern_graph *graph, tern_node *node) {
    const tern_value *a = node->inputs[TERN_IN];
    const tern_value *b = node->inputs[TERN_WEIGHTS];
    require_kind(graph, a, REALS, "first operand");
    require_kind(graph, b, REALS, "second operand");
    int rank = tern_rank(a);
    bool fits = rank >= 2 && (tern_rank(b) == 2 || tern_rank(b) == rank) &&
                tern_dim(a, rank - 1) == tern_dim(b, tern_rank(b) - 2);
    for (int axis = 0; axis < tern_rank(b) - 2; axis++) {
        fits = fits && tern_dim(a, axis) == tern_dim(b, axis);
    }
    REQUIRE(fits, "matrices %s and %s cannot be multiplied", TERN_SHAPE_OF(a), TERN_SHAPE_OF(b));
    tern_shape shape = a->shape;
    shape.dims[rank - 1] = tern_dim(b, tern_rank(b) - 1);
    add_dense_output(graph, node, shape, rank - 1);
}

static void infer_separable_conv(tern_graph *graph, tern_node *node) {
    const tern_window *window = &node->params.dense.window;
    const tern_value *x = node->inputs[TERN_IN];
    const tern_value *weights = node->inputs[TERN_WEIGHTS];
    require_reals(graph, x, 4, "input");
    int64_t channels = tern_dim(x, 1);
    int64_t taps = (int64_t)window->kernel[0] * window->kernel[1];
    bool has_bias = tern_dim(node->inputs[TERN_TAPS], 0) > taps;
    REQUIRE(weights->constant && channels % 4 == 0, "the weights must be a constant, and the channels come in fours");
    REQUIRE(!has_bias || node->inputs[TERN_TAPS]->constant, "taps with a bias must be a constant");
    require(graph, weights, REALS, TERN_SHAPE(tern_dim(weights, 0), channels, 1, 1), "weights");
    require(graph, node->inputs[TERN_TAPS], REALS, TERN_SHAPE(has_bias ? taps + 1 : taps, channels), "taps");
    int64_t height = window_outputs(graph, node, window, 0);
    int64_t width = window_outputs(graph, node, window, 1);
    add_dense_output(graph, node, TERN_SHAPE(tern_dim(x, 0), tern_dim(weights, 0), height, width), 1);
}

static void infer_attention(tern_graph *graph, tern_node *node) {
    tern_value *const *in = node->inputs;
    require_reals(graph, in[TERN_QUERIES], 4, "queries");
    require_reals(graph, in[TERN_VALUES], 4, "values");
    int64_t batch = tern_dim(in[TERN_QUERIES], 0);
    int64_t heads = tern_dim(in[TERN_QUERIES], 1);
    int64_t queries = tern_dim(in[TERN_QUERIES], 2);
    int64_t key_size = tern_dim(in[TERN_QUERIES], 3);
    int64_t keys = tern_dim(in[TERN_VALUES], 2);
    int64_t value_size = tern_dim(in[TERN_VALUES], 3);
    int64_t key_heads = tern_dim(in[TERN_VALUES], 1);
    REQUIRE(key_heads == heads || (key_heads > 0 && heads % key_heads == 0),
            "%lld heads of queries cannot share %lld heads of keys", (long long)heads, (long long)key_heads);
    REQUIRE(in[TERN_KEY_ENDS] || node->params.attention.window == 0, "a window needs the ends of the keys");
    require(graph, in[TERN_KEYS], REALS, TERN_SHAPE(batch, key_heads, keys, key_size), "keys");
    require(graph, in[TERN_VALUES], REALS, TERN_SHAPE(batch, key_heads, keys, value_size), "values");
    require(graph, in[TERN_KEY_ENDS], INTEGERS, TERN_SHAPE(batch, queries), "ends of the keys");
    require(graph, in[TERN_SCORE_MASK], REALS, TERN_SHAPE(batch, heads, queries, keys), "mask");
    add_output(graph, node, in[TERN_VALUES]->type, TERN_SHAPE(batch, heads, queries, value_size));
}

static void infer_decode_boxes(tern_graph *graph, tern_node *node) {
    const tern_value *logits = node->inputs[TERN_BOX_LOGITS];
    require_reals(graph, logits, 4, "logits");
    int64_t bins = tern_dim(logits, 2);
    int64_t anchors = tern_dim(logits, 3);
    REQUIRE(tern_dim(logits, 1) == TERN_BOX_SIDES && bins <= TERN_MOST_BINS, "logits of %s are not those of boxes",
            TERN_SHAPE_OF(logits));
    require(graph, node->inputs[TERN_BIN_VALUES], REALS, TERN_SHAPE(bins), "bins");
    require(graph, node->inputs[TERN_BOX_TABLE], REALS, TERN_SHAPE(TERN_BOX_SIDES, TERN_BOX_TERMS, anchors), "table");
    add_output(graph, node, logits->type, TERN_SHAPE(tern_dim(logits, 0), TERN_BOX_SIDES, anchors));
}

static void infer_recur(tern_graph *graph, tern_node *node) {
    tern_value *const *in = node->inputs;
    require_reals(graph, in[TERN_IN], 4, "input");
    int64_t time_steps = tern_dim(in[TERN_IN], 0);
    int64_t directions = tern_dim(in[TERN_IN], 1);
    int64_t batch = tern_dim(in[TERN_IN], 2);
    int64_t gate_units = tern_dim(in[TERN_IN], 3);
    tern_cell cell = node->params.recur.cell;
    int64_t gates = cell; /* See tern_cell. */
    int64_t units = gate_units / gates;
    int64_t states = cell == TERN_CELL_LSTM ? 2 : 1;
    REQUIRE(units * gates == gate_units && units <= TERN_MOST_UNITS && directions <= 2,
            "%s are not the gates of a cell", TERN_SHAPE_OF(in[TERN_IN]));
    REQUIRE(in[TERN_WEIGHTS]->constant && in[TERN_BIAS]->constant, "the weights and the bias must be constants");
    require(graph, in[TERN_WEIGHTS], REALS, TERN_SHAPE(directions, gates, units, units), "weights");
    require(graph, in[TERN_BIAS], REALS, TERN_SHAPE(directions, gates, units), "bias");
    require(graph, in[TERN_FIRST_STATE], REALS, TERN_SHAPE(states, directions, batch, units), "first state");
    add_output(graph, node, in[TERN_IN]->type, TERN_SHAPE(time_steps + states - 1, directions, batch, units));
}

static void infer_map(tern_graph *graph, tern_node *node) {
    tern_shape shape = node->inputs[0]->shape;
    for (int i = 1; i < node->input_count; i++) {
        const tern_value *input = node->inputs[i];
        bool fits = tern_rank(input) == shape.rank;
        for (int axis = 0; axis < shape.rank && fits; axis++) {
            fits = shape.dims[axis] == 1 || tern_dim(input, axis) == 1 || tern_dim(input, axis) == shape.dims[axis];
        }
        REQUIRE(fits, "shapes %s and %s do not broadcast", tern_shape_text(&shape).text, TERN_SHAPE_OF(input));
        for (int axis = 0; axis < shape.rank; axis++) {
            if (shape.dims[axis] == 1) {
                shape.dims[axis] = tern_dim(input, axis);
            }
        }
    }
    const tern_program *program = &node->params.map;
    bool gives_integers = tern_instruction_gives_integer(&program->code[program->length - 1]);
    add_output(graph, node, gives_integers ? TERN_INT64 : TERN_FLOAT32, shape);
}

static void infer_pool(tern_graph *graph, tern_node *node) {
    const tern_value *x = node->inputs[0];
    require_reals(graph, x, 4, "input");
    const int *kernel = node->params.pool.window.kernel;
    REQUIRE((int64_t)kernel[0] * kernel[1] <= TERN_MAX_ELEMENTS, "a window of %dx%d is past the limit of %d elements",
            kernel[0], kernel[1], TERN_MAX_ELEMENTS);
    tern_shape shape = x->shape;
    for (int axis = 0; axis < 2; axis++) {
        shape.dims[2 + axis] = window_outputs(graph, node, &node->params.pool.window, axis);
    }
    shape.dims[1] *= 1 + node->params.pool.repeats;
    add_output(graph, node, x->type, shape);
}

static void infer_reduce(tern_graph *graph, tern_node *node) {
    const tern_value *x = node->inputs[0];
    tern_reduction kind = node->params.reduce.kind;
    if (kind == TERN_REDUCE_MEAN) {
        require_kind(graph, x, REALS, "input");
    }
    tern_shape shape = x->shape;
    shape.dims[node->params.reduce.axis] = 1;
    add_output(graph, node, kind == TERN_REDUCE_ARG_MAX || kind == TERN_REDUCE_ARG_MIN ? TERN_INT64 : x->type, shape);
}

static void infer_pad(tern_graph *graph, tern_node *node) {
    const tern_pad_params *pad = &node->params.pad;
    const tern_value *x = node->inputs[0];
    if (pad->mode == TERN_PAD_CONSTANT) {
        require(graph, node->inputs[1], tern_is_real(x), TERN_SHAPE(1), "pad value");
    }
    tern_shape shape = x->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] += (int64_t)pad->before[axis] + pad->after[axis];
    }
    add_output(graph, node, x->type, shape);
    REQUIRE(pad->mode == TERN_PAD_CONSTANT || tern_elements(x) || !tern_elements(node->outputs[0]),
            "an empty tensor can only be padded with a constant");
}

/* The rule for gather and scatter. */
static void infer_indexed(tern_graph *graph, tern_node *node) {
    const tern_value *data = node->inputs[0];
    const tern_value *indices = node->inputs[1];
    int along = tern_op_axis(node->op, &node->params);
    require_kind(graph, indices, INTEGERS, "indices");
    bool fits = tern_rank(indices) == tern_rank(data) && (tern_dim(data, along) || !tern_elements(indices));
    for (int axis = 0; axis < tern_rank(data) && fits; axis++) {
        fits = axis == along || tern_dim(indices, axis) <= tern_dim(data, axis);
    }
    REQUIRE(fits, "indices %s do not fit data %s on axis %d", TERN_SHAPE_OF(indices), TERN_SHAPE_OF(data), along);
    if (node->op == TERN_OP_SCATTER) {
        require(graph, node->inputs[2], tern_is_real(data), indices->shape, "updates");
    }
    add_output(graph, node, data->type, node->op == TERN_OP_SCATTER ? data->shape : indices->shape);
}

static void infer_rotate(tern_graph *graph, tern_node *node) {
    const tern_value *x = node->inputs[0];
    require_kind(graph, x, REALS, "input");
    REQUIRE(tern_dim(x, node->params.rotate.axis) == 2, "%s has no pairs to rotate", TERN_SHAPE_OF(x));
    for (int i = TERN_COSINES; i <= TERN_SINES; i++) {
        const tern_value *table = node->inputs[i];
        require_reals(graph, table, tern_rank(x), "table of a rotation");
        for (int axis = 0; axis < tern_rank(x); axis++) {
            REQUIRE(tern_dim(table, axis) == 1 || tern_dim(table, axis) == tern_dim(x, axis),
                    "%s does not broadcast to %s", TERN_SHAPE_OF(table), TERN_SHAPE_OF(x));
        }
    }
    add_output(graph, node, x->type, x->shape);
}

/* Checks the 4-bit weights of a block_matmul or a lookup, and returns their depth. */
static int64_t check_blocks(tern_graph *graph, const tern_node *node) {
    const tern_value *levels = node->inputs[TERN_WEIGHTS];
    const tern_value *scales = node->inputs[TERN_BLOCK_SCALES];
    const tern_value *zeros = node->inputs[TERN_BLOCK_ZEROS];
    const int block_size = node->params.dense.block_size;
    REQUIRE(tern_rank(levels) == 2 && tern_can_keep_blocks(2 * tern_dim(levels, 1), block_size),
            "%s are not whole chunks of 4-bit weights, in blocks of %d", TERN_SHAPE_OF(levels), block_size);
    REQUIRE(levels->constant && levels->constant->type == TERN_UINT8 && levels->constant->view.strides[1] == 1 &&
                scales->constant && (!zeros || zeros->constant),
            "4-bit weights must be constant rows of bytes, with constant scales and zero points");
    int64_t depth = 2 * tern_dim(levels, 1);
    tern_shape blocks = TERN_SHAPE(tern_dim(levels, 0), tern_divide_up(depth, block_size));
    require(graph, scales, REALS, blocks, "scales");
    require(graph, zeros, INTEGERS, blocks, "zero points");
    return depth;
}

static void infer_block_matmul(tern_graph *graph, tern_node *node) {
    const tern_value *x = node->inputs[TERN_IN];
    const int last = tern_rank(x) - 1;
    const int64_t depth = check_blocks(graph, node);
    require_kind(graph, x, REALS, "input");
    REQUIRE(last >= 1 && tern_dim(x, last) == depth, "%s cannot be multiplied by weights of depth %lld",
            TERN_SHAPE_OF(x), (long long)depth);
    tern_shape shape = x->shape;
    shape.dims[last] = tern_dim(node->inputs[TERN_WEIGHTS], 0);
    add_dense_output(graph, node, shape, last);
}

static void infer_lookup(tern_graph *graph, tern_node *node) {
    const tern_value *indices = node->inputs[TERN_IN];
    const tern_value *table = node->inputs[TERN_WEIGHTS];
    const bool has_blocks = node->params.dense.block_size != 0;
    require(graph, indices, INTEGERS, TERN_SHAPE(tern_elements(indices)), "indices");
    if (!has_blocks) {
        require_reals(graph, table, 2, "table");
    }
    REQUIRE(table->constant && tern_elements(table) > 0, "the table must be a constant, and not be empty");
    int64_t depth = has_blocks ? check_blocks(graph, node) : tern_dim(table, 0);
    tern_type type = has_blocks ? node->inputs[TERN_BLOCK_SCALES]->type : table->type;
    add_output(graph, node, type, TERN_SHAPE(tern_elements(indices), depth));
}

static void infer_update(tern_graph *graph, tern_node *node) {
    tern_value *const *in = node->inputs;
    const tern_value *target = in[TERN_TARGET];
    const int axis = node->params.update.axis;
    tern_shape rows = target->shape;
    rows.dims[axis] = tern_rank(in[TERN_NEW_ROWS]) == rows.rank ? tern_dim(in[TERN_NEW_ROWS], axis) : 0;
    require(graph, in[TERN_NEW_ROWS], tern_is_real(target), rows, "new rows");
    require(graph, in[TERN_POSITIONS], INTEGERS, rows, "positions");
    add_output(graph, node, target->type, target->shape);
    if (in[TERN_SECOND_TARGET]) {
        require(graph, in[TERN_SECOND_TARGET], tern_is_real(target), target->shape, "second target");
        require(graph, in[TERN_SECOND_ROWS], tern_is_real(target), rows, "second new rows");
        add_output(graph, node, in[TERN_SECOND_TARGET]->type, target->shape);
    }
}

/* Adds an output [batch, channels, height, width] that is sampled from the image in the first input. */
static void add_sampled_output(tern_graph *graph, tern_node *node, tern_shape shape) {
    const tern_value *x = node->inputs[0];
    require_reals(graph, x, 4, "input");
    add_output(graph, node, x->type, shape);
    REQUIRE(tern_elements(x) || !tern_elements(node->outputs[0]), "an empty image (%s) cannot be sampled",
            TERN_SHAPE_OF(x));
}

static void infer_grid_sample(tern_graph *graph, tern_node *node) {
    const tern_value *x = node->inputs[0];
    const tern_value *grid = node->inputs[1];
    add_sampled_output(graph, node, TERN_SHAPE(tern_dim(x, 0), tern_dim(x, 1), tern_dim(grid, 1), tern_dim(grid, 2)));
    require(graph, grid, REALS, TERN_SHAPE(tern_dim(x, 0), tern_dim(grid, 1), tern_dim(grid, 2), 2), "grid");
}

static void infer_roi_align(tern_graph *graph, tern_node *node) {
    const tern_roi_align_params *params = &node->params.roi_align;
    int64_t boxes = tern_dim(node->inputs[1], 0);
    REQUIRE(params->samples >= 0 && params->samples <= TERN_MAX_BIN_SAMPLES, "sampling_ratio must be from 0 to %d",
            TERN_MAX_BIN_SAMPLES);
    require(graph, node->inputs[1], REALS, TERN_SHAPE(boxes, 4), "boxes");
    require(graph, node->inputs[2], INTEGERS, TERN_SHAPE(boxes), "batch indices");
    add_sampled_output(graph, node, TERN_SHAPE(boxes, tern_dim(node->inputs[0], 1), params->height, params->width));
}

static void infer_psroi(tern_graph *graph, tern_node *node) {
    const tern_psroi_params *params = &node->params.psroi;
    const tern_value *x = node->inputs[0];
    const tern_value *shifts = node->inputs[2];
    int64_t boxes = tern_dim(node->inputs[1], 0);
    int64_t cells = (int64_t)params->groups * params->groups;
    REQUIRE(params->size > 0 && params->channels > 0 && params->groups > 0 && params->parts > 0 &&
                params->samples > 0 && params->samples <= TERN_MAX_BIN_SAMPLES,
            "pooled_size, output_dim, group_size and part_size must be positive, and sample_per_part from 1 to %d",
            TERN_MAX_BIN_SAMPLES);
    require(graph, node->inputs[1], REALS, TERN_SHAPE(boxes, 5), "boxes");
    add_sampled_output(graph, node, TERN_SHAPE(boxes, params->channels, params->size, params->size));
    REQUIRE(tern_dim(x, 1) % cells == 0 && tern_dim(x, 1) / cells == params->channels,
            "the input (%s) must have output_dim * group_size^2 = %d * %d^2 channels", TERN_SHAPE_OF(x),
            params->channels, params->groups);
    if (!shifts) {
        return;
    }
    int64_t classes = tern_max(tern_dim(shifts, 1) / 2, 1);
    require(graph, shifts, REALS, TERN_SHAPE(boxes, 2 * classes, params->parts, params->parts), "offsets");
    REQUIRE(params->channels % classes == 0, "the offsets have %lld classes, which do not divide output_dim = %d",
            (long long)classes, params->channels);
}

static void infer_topk(tern_graph *graph, tern_node *node) {
    const tern_topk_params *params = &node->params.topk;
    tern_shape shape = node->inputs[0]->shape;
    REQUIRE(params->k >= 0 && params->k <= shape.dims[params->axis], "k is %d, but axis %d of %s is shorter", params->k,
            params->axis, tern_shape_text(&shape).text);
    shape.dims[params->axis] = params->k;
    add_output(graph, node, node->inputs[0]->type, shape);
    add_output(graph, node, TERN_INT64, shape);
}

static void infer_nms(tern_graph *graph, tern_node *node) {
    const tern_value *scores = node->inputs[TERN_NMS_SCORES];
    require_reals(graph, scores, 3, "scores");
    int64_t images = tern_dim(scores, 0);
    int64_t classes = tern_dim(scores, 1);
    require(graph, node->inputs[TERN_NMS_BOXES], REALS, TERN_SHAPE(images, classes, tern_dim(scores, 2), 4), "boxes");
    require(graph, node->inputs[TERN_NMS_OVERLAP], REALS, TERN_SHAPE(1), "overlap threshold");
    require(graph, node->inputs[TERN_NMS_FLOOR], REALS, TERN_SHAPE(1), "score threshold");
    add_output(graph, node, TERN_INT64, TERN_SHAPE(images, classes, node->params.nms.limit));
    add_output(graph, node, scores->type, TERN_SHAPE(images, classes, node->params.nms.limit));
}

static void infer_image(tern_graph *graph, tern_node *node) {
    const tern_image_params *params = &node->params.image;
    int64_t words = tern_elements(node->inputs[0]);
    require(graph, node->inputs[0], INTEGERS, TERN_SHAPE(words), "frames");
    int64_t given = tern_elements(node->inputs[1]);
    int64_t controls = given > 1 ? tern_clamp(given, 1 + TERN_WINDOW_WORDS, 1 + TERN_IS_WANTED_WORD) : 1;
    require(graph, node->inputs[1], INTEGERS, TERN_SHAPE(controls), "start of the frame");
    REQUIRE(params->bytes <= 4 * words, "a frame of %d bytes does not fit %lld words", params->bytes, (long long)words);
    add_output(graph, node, TERN_FLOAT32,
               TERN_SHAPE(1, params->channels, params->result_size[0], params->result_size[1]));
}

static void infer_concat(tern_graph *graph, tern_node *node) {
    const tern_value *first = node->inputs[0];
    int axis = node->params.concat.axis;
    tern_shape shape = first->shape;
    int64_t total = 0;
    for (int i = 0; i < node->input_count; i++) {
        shape.dims[axis] = tern_dim(node->inputs[i], axis);
        require(graph, node->inputs[i], tern_is_real(first), shape, "next tensor to join");
        total += shape.dims[axis];
    }
    shape.dims[axis] = total;
    add_output(graph, node, first->type, shape);
}

void tern_infer_outputs(tern_graph *graph, tern_node *node) {
    const tern_value *x = node->inputs[0];
    switch (node->op) {
    case TERN_OP_CONV:
    case TERN_OP_CONV_TRANSPOSE:
    case TERN_OP_DEFORM_CONV:
        infer_conv(graph, node);
        break;
    case TERN_OP_MATMUL:
        infer_matmul(graph, node);
        break;
    case TERN_OP_SEPARABLE_CONV:
        infer_separable_conv(graph, node);
        break;
    case TERN_OP_ATTENTION:
        infer_attention(graph, node);
        break;
    case TERN_OP_DECODE_BOXES:
        infer_decode_boxes(graph, node);
        break;
    case TERN_OP_RECUR:
        infer_recur(graph, node);
        break;
    case TERN_OP_ROTATE:
        infer_rotate(graph, node);
        break;
    case TERN_OP_BLOCK_MATMUL:
        infer_block_matmul(graph, node);
        break;
    case TERN_OP_LOOKUP:
        infer_lookup(graph, node);
        break;
    case TERN_OP_UPDATE:
        infer_update(graph, node);
        break;
    case TERN_OP_MAP:
        infer_map(graph, node);
        break;
    case TERN_OP_POOL:
        infer_pool(graph, node);
        break;
    case TERN_OP_REDUCE:
        infer_reduce(graph, node);
        break;
    case TERN_OP_SOFTMAX:
    case TERN_OP_NORMALIZE:
        require_kind(graph, x, REALS, "input");
        for (int i = 1; i < node->input_count; i++) {
            require(graph, node->inputs[i], REALS, TERN_SHAPE(tern_dim(x, node->params.normalize.axis)),
                    "scale or shift");
        }
        add_output(graph, node, x->type, x->shape);
        break;
    case TERN_OP_SCAN:
    case TERN_OP_COPY:
        add_output(graph, node, x->type, x->shape);
        break;
    case TERN_OP_PAD:
        infer_pad(graph, node);
        break;
    case TERN_OP_GATHER:
    case TERN_OP_SCATTER:
        infer_indexed(graph, node);
        break;
    case TERN_OP_RESIZE:
        add_sampled_output(graph, node,
                           TERN_SHAPE(tern_dim(x, 0), tern_dim(x, 1), tern_dim(node->inputs[TERN_RESIZE_ROWS], 0),
                                      tern_dim(node->inputs[TERN_RESIZE_COLUMNS], 0)));
        break;
    case TERN_OP_GRID_SAMPLE:
        infer_grid_sample(graph, node);
        break;
    case TERN_OP_ROI_ALIGN:
        infer_roi_align(graph, node);
        break;
    case TERN_OP_DEFORM_PSROI_POOL:
        infer_psroi(graph, node);
        break;
    case TERN_OP_TOPK:
        infer_topk(graph, node);
        break;
    case TERN_OP_IMAGE:
        infer_image(graph, node);
        break;
    case TERN_OP_NMS:
        infer_nms(graph, node);
        break;
    case TERN_OP_COMPACT:
        require(graph, x, INTEGERS, TERN_SHAPE(tern_elements(x)), "condition");
        add_output(graph, node, TERN_INT64, TERN_SHAPE(node->params.compact.limit));
        add_output(graph, node, TERN_INT64, TERN_SHAPE(1));
        add_output(graph, node, TERN_INT64, TERN_SHAPE(1));
        break;
    case TERN_OP_VIEW:
        add_output(graph, node, x->type, node->params.view.shape);
        break;
    case TERN_OP_RESHAPE:
        add_output(graph, node, x->type, node->params.reshape);
        REQUIRE(tern_elements(node->outputs[0]) == tern_elements(x), "%s cannot be reshaped to %s", TERN_SHAPE_OF(x),
                TERN_SHAPE_OF(node->outputs[0]));
        break;
    case TERN_OP_CONCAT:
        infer_concat(graph, node);
        break;
    }
}
