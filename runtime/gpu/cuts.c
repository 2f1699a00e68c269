/* Halves a step whose operands are too large for the device's bindings.
 *
 * A cut divides one axis of the output in two. Each half is the same primitive on slices of the operands, so the work
 * here is to find which slice of each input a slice of the output reads. program.c tries every axis, takes the best
 * cut, and goes on halving until each piece fits. */
#include "gpu/lowering.h"

/* The axes of an image, [N, C, H, W]. */
enum { BATCH_AXIS, CHANNEL_AXIS, ROW_AXIS, COLUMN_AXIS };

/* The indices that a half keeps along one axis. */
typedef struct range {
    int64_t start;
    int64_t length;
} range;

static void slice_tensor(gpu_tensor *tensor, int axis, range kept) {
    if (!gpu_present(tensor)) {
        return;
    }
    tensor->view = tern_view_slice(&tensor->view, axis, kept.start, kept.length);
    if (tensor->contents.data && tensor->contents.view.shape.dims[axis] >= kept.start + kept.length) {
        tensor->contents = tern_array_slice(&tensor->contents, axis, kept.start, kept.length, 1);
    }
}

static void slice_first_inputs(gpu_piece *piece, int count, int axis, range kept) {
    for (int i = 0; i < count; i++) {
        slice_tensor(&piece->in[i], axis, kept);
    }
}

/* Slices the input to the receptive field of some output rows. The window's padding is adjusted so that each output
 * still reads the same pixels, and it may become negative. */
static void slice_window_rows(gpu_piece *piece, tern_window *window, range output_rows) {
    int64_t last_input_row = gpu_dims(&piece->in[0])[ROW_AXIS] - 1;
    int64_t stride = window->stride[0];
    int64_t pad = window->pad_begin[0];
    int64_t extent = tern_window_extent(window, 0);
    int64_t start = output_rows.start;
    int64_t end = start + output_rows.length;
    int64_t first; /* The first input row that is read, and the last. */
    int64_t last;
    if (piece->op == TERN_OP_CONV_TRANSPOSE) {
        first = tern_clamp((start + pad - extent) / stride, 0, last_input_row);
        last = tern_clamp((end + pad) / stride, first, last_input_row);
        window->pad_begin[0] = (int)(pad + start - first * stride);
    } else {
        first = tern_clamp(start * stride - pad, 0, last_input_row);
        last = tern_clamp((end - 1) * stride - pad + extent - 1, first, last_input_row);
        window->pad_begin[0] = (int)(pad + first - start * stride);
    }
    window->pad_end[0] += (int)(last_input_row - last);
    slice_tensor(&piece->in[0], ROW_AXIS, (range){first, last + 1 - first});
}

/* Slices a resize's tables to some output rows, and its input to the rows that those tables name. The tables go on
 * counting from the top of the whole input, so the piece remembers where its own input starts. */
static void slice_resize_rows(gpu_piece *piece, range output_rows) {
    slice_tensor(&piece->in[TERN_RESIZE_ROWS], 0, output_rows);
    slice_tensor(&piece->in[TERN_RESIZE_ROW_WEIGHTS], 0, output_rows);
    const tern_array *table = &piece->in[TERN_RESIZE_ROWS].contents;
    int64_t first = INT64_MAX;
    int64_t last = 0;
    TERN_EACH_INDEX (index, &table->view.shape) {
        first = tern_min(first, tern_array_integer(table, index.at));
        last = tern_max(last, tern_array_integer(table, index.at));
    }
    slice_tensor(&piece->in[0], ROW_AXIS, (range){first - piece->first_row, last + 1 - first});
    piece->first_row = first;
}

/* ---- The inputs of each primitive ----
 * Each function slices them to what `kept` of the output reads. It returns false if the axis cannot be cut. */

static bool slice_conv_images(gpu_piece *piece, range kept) {
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        bool is_taps = i == TERN_TAPS && piece->op == TERN_OP_SEPARABLE_CONV;
        bool is_shared_by_images = i == TERN_WEIGHTS || i == TERN_BIAS || is_taps;
        if (!is_shared_by_images) {
            slice_tensor(&piece->in[i], BATCH_AXIS, kept);
        }
    }
    return true;
}

static bool slice_conv_filters(gpu_piece *piece, range kept) {
    if (piece->params.dense.groups > 1) {
        return false;
    }
    slice_tensor(&piece->in[TERN_WEIGHTS], 0, kept);
    slice_tensor(&piece->in[TERN_BIAS], 0, kept);
    slice_tensor(&piece->in[TERN_RESIDUAL], CHANNEL_AXIS, kept);
    return true;
}

static bool slice_conv_rows(gpu_piece *piece, range kept) {
    if (piece->op == TERN_OP_DEFORM_CONV) {
        return false; /* Its offsets may lead to any row of the input. */
    }
    /* One row of an upsampled residual serves several rows of the output, and a cut must not separate those. */
    int shift = piece->params.dense.residual_shift;
    int upsampling = 1 << shift;
    if (kept.start % upsampling != 0 || kept.length % upsampling != 0) {
        return false;
    }
    slice_window_rows(piece, &piece->params.dense.window, kept);
    slice_tensor(&piece->in[TERN_RESIDUAL], ROW_AXIS, (range){kept.start >> shift, kept.length >> shift});
    return true;
}

static bool slice_conv(gpu_piece *piece, int axis, range kept) {
    switch (axis) {
    case BATCH_AXIS:
        return slice_conv_images(piece, kept);
    case CHANNEL_AXIS:
        return slice_conv_filters(piece, kept);
    case ROW_AXIS:
        return slice_conv_rows(piece, kept);
    default:
        return false;
    }
}

static bool slice_matmul(gpu_piece *piece, int axis, range kept) {
    const tern_shape *shape = &piece->out[0].view.shape;
    gpu_tensor *in = piece->in;
    int right_rank = in[TERN_WEIGHTS].view.shape.rank;
    bool cuts_columns = axis == shape->rank - 1;
    if (cuts_columns) {
        slice_tensor(&in[TERN_WEIGHTS], piece->op == TERN_OP_BLOCK_MATMUL ? 0 : right_rank - 1, kept);
        slice_tensor(&in[TERN_BLOCK_SCALES], 0, kept);
        slice_tensor(&in[TERN_BLOCK_ZEROS], 0, kept);
        slice_tensor(&in[TERN_BIAS], 0, kept);
    } else {
        if (tern_shape_product(shape, 0, axis) > 1) {
            return false; /* The GEMM needs evenly spaced rows, which only a cut of the outermost axis leaves. */
        }
        slice_tensor(&in[TERN_IN], axis, kept);
        bool is_batch_axis_of_right = axis < right_rank - 2;
        if (is_batch_axis_of_right) {
            slice_tensor(&in[TERN_WEIGHTS], axis, kept);
        }
    }
    slice_tensor(&in[TERN_RESIDUAL], axis, kept);
    return true;
}

/* The heads of queries must be cut between groups, or else all be of one group. */
static bool slice_key_heads(gpu_piece *piece, range kept) {
    enum { HEAD_AXIS = 1 };
    int64_t groups = gpu_dims(&piece->in[TERN_KEYS])[HEAD_AXIS];
    int64_t sharers = gpu_dims(&piece->in[TERN_QUERIES])[HEAD_AXIS] / groups;
    if (groups == 1) {
        return true;
    }
    if (kept.start % sharers != 0 || kept.length % sharers != 0) {
        return false;
    }
    range kept_groups = {kept.start / sharers, kept.length / sharers};
    slice_tensor(&piece->in[TERN_KEYS], HEAD_AXIS, kept_groups);
    slice_tensor(&piece->in[TERN_VALUES], HEAD_AXIS, kept_groups);
    return true;
}

static bool slice_attention(gpu_piece *piece, int axis, range kept) {
    enum { HEAD_AXIS = 1, QUERY_AXIS, VALUE_AXIS }; /* Of the output. */
    if (axis == VALUE_AXIS || (axis == HEAD_AXIS && !slice_key_heads(piece, kept))) {
        return false;
    }
    slice_tensor(&piece->in[TERN_QUERIES], axis, kept);
    slice_tensor(&piece->in[TERN_SCORE_MASK], axis, kept);
    if (axis == BATCH_AXIS) {
        slice_tensor(&piece->in[TERN_KEYS], axis, kept);
        slice_tensor(&piece->in[TERN_VALUES], axis, kept);
    }
    if (axis != HEAD_AXIS) {
        slice_tensor(&piece->in[TERN_KEY_ENDS], axis == BATCH_AXIS ? 0 : 1, kept);
    }
    return true;
}

static bool slice_pool_or_resize(gpu_piece *piece, int axis, range kept) {
    bool is_pool = piece->op == TERN_OP_POOL;
    bool is_chain_of_pools = is_pool && piece->params.pool.repeats;
    if (axis == COLUMN_AXIS || (is_chain_of_pools && axis != BATCH_AXIS)) {
        return false;
    }
    if (axis != ROW_AXIS) {
        slice_tensor(&piece->in[0], axis, kept);
    } else if (is_pool) {
        slice_window_rows(piece, &piece->params.pool.window, kept);
    } else {
        slice_resize_rows(piece, kept);
    }
    return true;
}

static bool slice_gather(gpu_piece *piece, int axis, range kept) {
    enum { DATA, INDICES };
    if (axis != piece->params.gather.axis) { /* Along that axis, an index may name any of the data. */
        slice_tensor(&piece->in[DATA], axis, kept);
    }
    slice_tensor(&piece->in[INDICES], axis, kept);
    return true;
}

static bool slice_scatter(gpu_piece *piece, int axis, range kept) {
    enum { DATA, INDICES, UPDATES, INPUT_COUNT };
    bool indices_span_axis = gpu_dims(&piece->in[INDICES])[axis] == gpu_dims(&piece->in[DATA])[axis];
    if (axis == piece->params.scatter.axis || !indices_span_axis) {
        return false;
    }
    slice_first_inputs(piece, INPUT_COUNT, axis, kept);
    return true;
}

/* For RoI pooling, whose output has a row for each box. A box may be in any image, so the images stay whole. */
static bool slice_regions(gpu_piece *piece, int axis, range kept) {
    enum { IMAGES, BOXES, BOX_DETAILS }; /* The last is each box's image for roi_align, and its shifts for PSRoI. */
    enum { BOX_AXIS };
    if (axis != BOX_AXIS) {
        return false;
    }
    slice_tensor(&piece->in[BOXES], axis, kept);
    slice_tensor(&piece->in[BOX_DETAILS], axis, kept);
    return true;
}

static bool slice_inputs(gpu_piece *piece, int axis, range kept) {
    enum { CLASS_AXIS = 1 };
    const tern_params *params = &piece->params;

    /* The simpler primitives only slice their first few inputs just as the output is sliced. */
    bool can_cut = true;
    int input_count = 1;
    switch (piece->op) {
    case TERN_OP_CONV:
    case TERN_OP_CONV_TRANSPOSE:
    case TERN_OP_SEPARABLE_CONV:
    case TERN_OP_DEFORM_CONV:
        return slice_conv(piece, axis, kept);
    case TERN_OP_MATMUL:
    case TERN_OP_BLOCK_MATMUL:
        return slice_matmul(piece, axis, kept);
    case TERN_OP_ATTENTION:
        return slice_attention(piece, axis, kept);
    case TERN_OP_POOL:
    case TERN_OP_RESIZE:
        return slice_pool_or_resize(piece, axis, kept);
    case TERN_OP_GATHER:
        return slice_gather(piece, axis, kept);
    case TERN_OP_SCATTER:
        return slice_scatter(piece, axis, kept);
    case TERN_OP_ROI_ALIGN:
    case TERN_OP_DEFORM_PSROI_POOL:
        return slice_regions(piece, axis, kept);
    case TERN_OP_RECUR:
    case TERN_OP_COMPACT:
    case TERN_OP_IMAGE:
    case TERN_OP_VIEW:
    case TERN_OP_RESHAPE:
    case TERN_OP_CONCAT:
        return false;
    case TERN_OP_LOOKUP:
    case TERN_OP_DECODE_BOXES:
        can_cut = axis == BATCH_AXIS;
        break;
    case TERN_OP_PAD:
        can_cut = params->pad.before[axis] == 0 && params->pad.after[axis] == 0;
        break;
    case TERN_OP_GRID_SAMPLE:
        can_cut = axis == BATCH_AXIS;
        input_count = 2; /* The image and the grid. */
        break;
    case TERN_OP_NMS: /* Boxes suppress each other only within one image and one class. */
        can_cut = axis == BATCH_AXIS || axis == CLASS_AXIS;
        input_count = 2; /* The boxes and the scores. */
        break;
    case TERN_OP_MAP:
        input_count = TERN_MAP_INPUTS;
        break;
    case TERN_OP_ROTATE:
        can_cut = axis != params->rotate.axis;
        input_count = 1 + TERN_SINES;
        break;
    case TERN_OP_UPDATE:
        can_cut = axis != params->update.axis;
        input_count = TERN_UPDATE_OPERANDS;
        break;
    case TERN_OP_COPY:
        break;
    case TERN_OP_REDUCE:
    case TERN_OP_SOFTMAX:
    case TERN_OP_NORMALIZE:
    case TERN_OP_SCAN:
    case TERN_OP_TOPK:
        can_cut = axis != tern_op_axis(piece->op, params);
        break;
    }
    if (can_cut) {
        slice_first_inputs(piece, input_count, axis, kept);
    }
    return can_cut;
}

bool tern_gpu_cut(const gpu_piece *piece, int axis, gpu_piece *halves) {
    const tern_shape *shape = &piece->out[0].view.shape;
    if (axis >= shape->rank || shape->dims[axis] < 2) {
        return false;
    }
    /* Kernels work on quads of four elements, so the cut falls between quads if there are at least two. */
    int64_t size = shape->dims[axis];
    int64_t middle = size < 8 ? size / 2 : size / 8 * 4;
    const range kept[2] = {{0, middle}, {middle, size - middle}};
    for (int half = 0; half < 2; half++) {
        halves[half] = *piece;
        halves[half].is_part = true;
        if (!slice_inputs(&halves[half], axis, kept[half])) {
            return false;
        }
        for (int i = 0; i < TERN_MAX_OUTPUTS; i++) {
            slice_tensor(&halves[half].out[i], axis, kept[half]);
        }
    }
    return true;
}
