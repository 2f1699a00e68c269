/* Halving a step whose operands span more than one binding may. Each way cuts one axis of the output. */
#include "gpu/lowering.h"

static void narrow(gpu_tensor *tensor, int axis, int64_t start, int64_t length) {
    if (!gpu_present(tensor)) {
        return;
    }
    tensor->view = tern_view_slice(&tensor->view, axis, start, length);
    if (tensor->contents.data && tensor->contents.view.shape.dims[axis] >= start + length) {
        tensor->contents = tern_array_slice(&tensor->contents, axis, start, length, 1);
    }
}

/* The input rows that some output rows read. Padding takes up the difference, so it may become negative. */
static void narrow_window(gpu_piece *piece, tern_window *window, int64_t start, int64_t length) {
    int64_t rows = gpu_dims(&piece->in[0])[2];
    int64_t stride = window->stride[0];
    int64_t pad = window->pad_begin[0];
    int64_t extent = tern_window_extent(window, 0);
    bool transposed = piece->op == TERN_OP_CONV_TRANSPOSE;
    int64_t first = tern_clamp(transposed ? (start + pad - extent) / stride : start * stride - pad, 0, rows - 1);
    int64_t last =
        tern_clamp(transposed ? (start + length + pad) / stride : (start + length - 1) * stride - pad + extent - 1,
                   first, rows - 1);
    window->pad_begin[0] = (int)(transposed ? pad + start - first * stride : pad + first - start * stride);
    window->pad_end[0] += (int)(rows - 1 - last);
    narrow(&piece->in[0], 2, first, last + 1 - first);
}

static void narrow_resize(gpu_piece *piece, int64_t start, int64_t length) {
    narrow(&piece->in[TERN_RESIZE_ROWS], 0, start, length);
    narrow(&piece->in[TERN_RESIZE_ROW_WEIGHTS], 0, start, length);
    const tern_array *table = &piece->in[TERN_RESIZE_ROWS].contents;
    int64_t first = INT64_MAX;
    int64_t last = 0;
    TERN_EACH_INDEX (index, &table->view.shape) {
        first = tern_min(first, tern_array_integer(table, index.at));
        last = tern_max(last, tern_array_integer(table, index.at));
    }
    narrow(&piece->in[0], 2, first - piece->first_row, last + 1 - first);
    piece->first_row = first;
}

static bool narrow_conv(gpu_piece *piece, int axis, int64_t start, int64_t length) {
    gpu_tensor *in = piece->in;
    if (axis == 0) {
        for (int i = 0; i < TERN_MAX_INPUTS; i++) {
            if (i != TERN_WEIGHTS && i != TERN_BIAS && (i != TERN_TAPS || piece->op != TERN_OP_SEPARABLE_CONV)) {
                narrow(&in[i], 0, start, length);
            }
        }
        return true;
    }
    if (axis == 3 || (axis == 1 && piece->params.dense.groups > 1) || (axis == 2 && piece->op == TERN_OP_DEFORM_CONV)) {
        return false;
    }
    int shift = axis == 2 ? piece->params.dense.residual_shift : 0;
    if ((start | length) % (1 << shift)) {
        return false;
    }
    if (axis == 2) {
        narrow_window(piece, &piece->params.dense.window, start, length);
    }
    for (int i = TERN_WEIGHTS; i <= TERN_BIAS && axis == 1; i++) {
        narrow(&in[i], 0, start, length);
    }
    narrow(&in[TERN_RESIDUAL], axis, start >> shift, length >> shift);
    return true;
}

static bool narrow_matmul(gpu_piece *piece, int axis, int64_t start, int64_t length) {
    const tern_shape *shape = &piece->out[0].view.shape;
    gpu_tensor *in = piece->in;
    int right_rank = in[TERN_WEIGHTS].view.shape.rank;
    if (axis == shape->rank - 1) {
        narrow(&in[TERN_WEIGHTS], right_rank - 1, start, length);
        narrow(&in[TERN_BIAS], 0, start, length);
    } else {
        if (tern_shape_product(shape, 0, axis) > 1) {
            return false; /* Rows must stay evenly spaced. */
        }
        narrow(&in[TERN_IN], axis, start, length);
        if (axis < right_rank - 2) {
            narrow(&in[TERN_WEIGHTS], axis, start, length);
        }
    }
    narrow(&in[TERN_RESIDUAL], axis, start, length);
    return true;
}

static bool narrow_inputs(gpu_piece *piece, int axis, int64_t start, int64_t length) {
    const tern_params *params = &piece->params;
    int begin = 0;
    int end = 1; /* The inputs that have this axis. */
    switch (piece->op) {
    case TERN_OP_CONV:
    case TERN_OP_CONV_TRANSPOSE:
    case TERN_OP_SEPARABLE_CONV:
    case TERN_OP_DEFORM_CONV:
        return narrow_conv(piece, axis, start, length);
    case TERN_OP_MATMUL:
        return narrow_matmul(piece, axis, start, length);
    case TERN_OP_ATTENTION:
        if (axis == 3) {
            return false;
        }
        narrow(&piece->in[TERN_SCORE_MASK], axis, start, length);
        end = axis == 2 ? TERN_KEYS : TERN_SCORE_MASK;
        break;
    case TERN_OP_DECODE_BOXES:
        if (axis > 0) {
            return false;
        }
        break;
    case TERN_OP_POOL:
    case TERN_OP_RESIZE:
        if (axis > 0 && piece->op == TERN_OP_POOL && params->pool.repeats) {
            return false;
        }
        if (axis == 2 && piece->op == TERN_OP_POOL) {
            narrow_window(piece, &piece->params.pool.window, start, length);
        }
        if (axis == 2 && piece->op == TERN_OP_RESIZE) {
            narrow_resize(piece, start, length);
        }
        if (axis >= 2) {
            return axis == 2;
        }
        break;
    case TERN_OP_PAD:
        if (params->pad.before[axis] || params->pad.after[axis]) {
            return false;
        }
        break;
    case TERN_OP_GATHER:
        begin = axis == params->gather.axis ? 1 : 0;
        end = 2;
        break;
    case TERN_OP_SCATTER:
        if (axis == params->scatter.axis || gpu_dims(&piece->in[1])[axis] != gpu_dims(&piece->in[0])[axis]) {
            return false;
        }
        end = 3;
        break;
    case TERN_OP_GRID_SAMPLE:
    case TERN_OP_NMS:
        if (axis > (piece->op == TERN_OP_NMS)) {
            return false;
        }
        end = 2;
        break;
    case TERN_OP_ROI_ALIGN:
    case TERN_OP_DEFORM_PSROI_POOL:
        if (axis > 0) {
            return false;
        }
        begin = 1;
        end = 3;
        break;
    case TERN_OP_RECUR:
    case TERN_OP_COMPACT:
    case TERN_OP_IMAGE:
    case TERN_OP_VIEW:
    case TERN_OP_RESHAPE:
    case TERN_OP_CONCAT:
        return false;
    case TERN_OP_MAP:
    case TERN_OP_COPY:
    case TERN_OP_REDUCE:
    case TERN_OP_SOFTMAX:
    case TERN_OP_NORMALIZE:
    case TERN_OP_SCAN:
    case TERN_OP_TOPK:
        if (axis == tern_op_axis(piece->op, params)) {
            return false;
        }
        if (piece->op == TERN_OP_MAP) {
            end = TERN_MAP_INPUTS;
        }
    }
    for (int i = begin; i < end; i++) {
        narrow(&piece->in[i], axis, start, length);
    }
    return true;
}

bool tern_gpu_cut(const gpu_piece *piece, int way, gpu_piece *halves) {
    const tern_shape *shape = &piece->out[0].view.shape;
    if (way >= shape->rank || shape->dims[way] < 2) {
        return false;
    }
    int64_t size = shape->dims[way];
    int64_t middle = size < 8 ? size / 2 : size / 8 * 4; /* Whole quads, if there are any. */
    for (int half = 0; half < 2; half++) {
        int64_t start = half ? middle : 0;
        int64_t length = half ? size - middle : middle;
        halves[half] = *piece;
        halves[half].is_part = true;
        if (!narrow_inputs(&halves[half], way, start, length)) {
            return false;
        }
        for (int i = 0; i < TERN_MAX_OUTPUTS; i++) {
            narrow(&halves[half].out[i], way, start, length);
        }
    }
    return true;
}
