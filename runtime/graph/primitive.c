/* Facts about each op: its name, the axis that it works along, and how its parameters compare. */
#include "graph/primitive.h"

#include <string.h>

const char *tern_op_name(tern_op op) {
#define NAME_OF(NAME, name) #name,
    static const char *const names[] = {TERN_PRIMITIVES(NAME_OF) "view", "reshape", "concat"};
#undef NAME_OF
    return names[op];
}

bool tern_op_is_dense(tern_op op) {
    return op == TERN_OP_CONV || op == TERN_OP_CONV_TRANSPOSE || op == TERN_OP_DEFORM_CONV || tern_op_is_matmul(op) ||
           op == TERN_OP_SEPARABLE_CONV;
}

int tern_op_axis(tern_op op, const tern_params *params) {
    switch (op) {
    case TERN_OP_REDUCE:
    case TERN_OP_SCAN:
    case TERN_OP_SCATTER:
        return params->reduce.axis;
    case TERN_OP_GATHER:
    case TERN_OP_ROTATE:
    case TERN_OP_UPDATE:
    case TERN_OP_CONCAT:
        return params->gather.axis;
    case TERN_OP_SOFTMAX:
        return params->softmax.axis;
    case TERN_OP_NORMALIZE:
        return params->normalize.axis;
    case TERN_OP_TOPK:
        return params->topk.axis;
    case TERN_OP_CONV:
    case TERN_OP_CONV_TRANSPOSE:
    case TERN_OP_DEFORM_CONV:
    case TERN_OP_MATMUL:
    case TERN_OP_MAP:
    case TERN_OP_POOL:
    case TERN_OP_COPY:
    case TERN_OP_PAD:
    case TERN_OP_RESIZE:
    case TERN_OP_GRID_SAMPLE:
    case TERN_OP_ROI_ALIGN:
    case TERN_OP_DEFORM_PSROI_POOL:
    case TERN_OP_NMS:
    case TERN_OP_COMPACT:
    case TERN_OP_IMAGE:
    case TERN_OP_SEPARABLE_CONV:
    case TERN_OP_ATTENTION:
    case TERN_OP_DECODE_BOXES:
    case TERN_OP_BLOCK_MATMUL:
    case TERN_OP_LOOKUP:
    case TERN_OP_RECUR:
    case TERN_OP_VIEW:
    case TERN_OP_RESHAPE:
        break;
    }
    return -1;
}

/* How many bytes of the union an op uses. Views and reshapes give 0, since tern_params_key() treats them apart. */
static size_t params_size(tern_op op, const tern_params *params) {
    switch (op) {
    case TERN_OP_CONV:
    case TERN_OP_CONV_TRANSPOSE:
    case TERN_OP_DEFORM_CONV:
    case TERN_OP_SEPARABLE_CONV:
    case TERN_OP_MATMUL:
    case TERN_OP_BLOCK_MATMUL:
    case TERN_OP_LOOKUP:
        return sizeof params->dense;
    case TERN_OP_ATTENTION:
        return sizeof params->attention;
    case TERN_OP_RECUR:
        return sizeof params->recur;
    case TERN_OP_MAP:
        return offsetof(tern_program, code) + (size_t)params->map.length * sizeof(tern_instruction);
    case TERN_OP_POOL:
        return sizeof params->pool;
    case TERN_OP_REDUCE:
    case TERN_OP_SCAN:
    case TERN_OP_SCATTER:
        return sizeof params->reduce;
    case TERN_OP_SOFTMAX:
        return sizeof params->softmax;
    case TERN_OP_NORMALIZE:
        return sizeof params->normalize;
    case TERN_OP_PAD:
        return sizeof params->pad;
    case TERN_OP_GATHER:
    case TERN_OP_ROTATE:
    case TERN_OP_UPDATE:
    case TERN_OP_CONCAT:
        return sizeof params->gather;
    case TERN_OP_GRID_SAMPLE:
        return sizeof params->grid_sample;
    case TERN_OP_ROI_ALIGN:
        return sizeof params->roi_align;
    case TERN_OP_DEFORM_PSROI_POOL:
        return sizeof params->psroi;
    case TERN_OP_IMAGE:
        return sizeof params->image;
    case TERN_OP_TOPK:
        return sizeof params->topk;
    case TERN_OP_NMS:
    case TERN_OP_COMPACT:
        return sizeof params->nms;
    case TERN_OP_COPY:
    case TERN_OP_RESIZE:
    case TERN_OP_DECODE_BOXES:
    case TERN_OP_VIEW:
    case TERN_OP_RESHAPE:
        break;
    }
    return 0;
}

size_t tern_params_key(tern_op op, const tern_params *params, void *key) {
    if (op != TERN_OP_VIEW && op != TERN_OP_RESHAPE) {
        memcpy(key, params, params_size(op, params));
        return params_size(op, params);
    }
    /* Shapes have padding and unused entries, so their fields are listed one by one. */
    const tern_shape *shape = op == TERN_OP_VIEW ? &params->view.shape : &params->reshape;
    int64_t fields[4 * TERN_MAX_RANK];
    size_t count = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        fields[count++] = shape->dims[axis];
    }
    for (int axis = 0; op == TERN_OP_VIEW && axis < TERN_MAX_RANK; axis++) {
        fields[count++] = params->view.start[axis];
        fields[count++] = axis < shape->rank ? params->view.source[axis] : 0;
        fields[count++] = axis < shape->rank ? params->view.step[axis] : 0;
    }
    memcpy(key, fields, count * sizeof *fields);
    return count * sizeof *fields;
}

bool tern_params_equal(tern_op op, const tern_params *a, const tern_params *b) {
    char a_key[sizeof *a];
    char b_key[sizeof *b];
    size_t size = tern_params_key(op, a, a_key);
    return size == tern_params_key(op, b, b_key) && memcmp(a_key, b_key, size) == 0;
}

bool tern_window_is_pointwise(const tern_window *window) {
    bool pointwise = true;
    for (int axis = 0; axis < 2; axis++) {
        pointwise = pointwise && window->kernel[axis] == 1 && window->stride[axis] == 1 && !window->pad_begin[axis] &&
                    !window->pad_end[axis];
    }
    return pointwise;
}
