/* Decodes a TensorProto, whose data is raw bytes, a typed list or part of another file. Raw and external data stay
 * in place. 4-bit tensors are widened to 8 bits, and sparse ones, in coordinate (COO) form, are made dense. */
#include "onnx/file/model.h"

#include "onnx/file/wire.h"
#include <string.h>

/* The field numbers of TensorProto. */
enum { DIMS = 1, TYPE, FLOATS = 4, INT32S, INT64S = 7, NAME, RAW, DOUBLES, UINT64S, LOCATION = 14 };
/* ONNX's numbers for the 4-bit types. */
enum { UINT4 = 21, INT4 };

/* Reads the typed list that ONNX uses for `type`, as dense elements of that type. */
static tern_bytes listed_data(tern_job *job, tern_bytes message, tern_type type) {
    if (type == TERN_FLOAT32 || type == TERN_FLOAT64) {
        return tern_wire_fixed(job, message, type == TERN_FLOAT32 ? FLOATS : DOUBLES);
    }
    uint32_t field = INT32S;
    if (type == TERN_INT64) {
        field = INT64S;
    } else if (type == TERN_UINT32 || type == TERN_UINT64) {
        field = UINT64S;
    }
    int count;
    int64_t *numbers = tern_wire_integers(job, message, field, &count);
    /* The list is packed down to the type's size in place. Half-precision numbers are listed as their bits. */
    for (int i = 0; i < count; i++) {
        tern_store_integer(type, numbers, i, numbers[i]);
    }
    return (tern_bytes){(const uint8_t *)numbers, (size_t)count * tern_type_size(type)};
}

/* Calls listed_data() with the job's memory limit raised by what `elements` need. So weights do not count towards
 * the limit, but a list that is far longer than its shape does. */
static tern_bytes listed_weights(tern_job *job, tern_bytes message, tern_type type, int64_t elements) {
    int64_t room = job->room;
    job->room += 4 * elements * (int64_t)sizeof(int64_t); /* The most that a growing list takes. */
    tern_bytes data = listed_data(job, message, type);
    job->room = tern_min(room, job->room);
    return data;
}

/* Unpacks 4-bit elements to a byte each:
 *
 *     bit     7 6 5 4     3 2 1 0
 *     byte i  [ 2i + 1 ]  [  2i  ] */
static tern_bytes widen_nibbles(tern_job *job, tern_bytes packed, bool are_signed) {
    job->room += 2 * (int64_t)packed.size;
    uint8_t *widened = TERN_NEW(job, uint8_t, 2 * (int64_t)packed.size);
    for (size_t i = 0; i < 2 * packed.size; i++) {
        size_t shift = i % 2 * 4;
        int nibble = (packed.data[i / 2] >> shift) & 0xf;
        widened[i] = (uint8_t)(are_signed && nibble >= 8 ? nibble - 16 : nibble);
    }
    return (tern_bytes){widened, 2 * packed.size};
}

onnx_tensor *tern_onnx_decode_tensor(tern_job *job, tern_model *model, tern_bytes message) {
    onnx_tensor *tensor = TERN_NEW(job, onnx_tensor, 1);
    tensor->name = tern_wire_text(job, message, NAME);
    tensor->type = (tern_type)tern_wire_integer(job, message, TYPE, 0);
    tensor->has_nibbles = (int)tensor->type == UINT4 || (int)tensor->type == INT4;
    if (tensor->has_nibbles) {
        tensor->type = (int)tensor->type == INT4 ? TERN_INT8 : TERN_UINT8;
    }
    tern_shape shape = {0};
    int64_t *dims = tern_wire_integers(job, message, DIMS, &shape.rank);
    for (int axis = 0; axis < shape.rank && axis < TERN_MAX_RANK; axis++) {
        shape.dims[axis] = dims[axis];
    }
    if (!tern_type_size(tensor->type)) {
        tensor->problem = tern_format(
            job, "has ONNX type %d, which tern does not read; export it in FP32, FP16 or 8 bits", (int)tensor->type);
    } else if (!tern_shape_fits(&shape)) {
        tensor->problem =
            tern_format(job, "is past the limits of %d axes and %d elements", TERN_MAX_RANK, TERN_MAX_ELEMENTS);
    }
    if (tensor->problem) {
        return tensor;
    }

    size_t size = (size_t)tern_shape_elements(&shape) * tern_type_size(tensor->type);
    if (tensor->has_nibbles) {
        size = (size + 1) / 2;
    }
    tern_bytes data = tern_wire_bytes(job, message, RAW);
    bool is_external = tern_wire_integer(job, message, LOCATION, 0) != 0;
    bool is_listed = !is_external && !data.size;
    if (is_external) {
        data = tern_onnx_external_data(job, model, message, tensor->name, size);
    }
    if (is_listed) {
        data = listed_weights(job, message, tensor->type, tern_shape_elements(&shape));
    }
    if (!is_external) {
        model->weight_bytes += (int64_t)data.size;
    }
    if (data.size != size) {
        tensor->problem = tern_format(job, "holds %zu bytes, but %s %s takes %zu; the file is damaged", data.size,
                                      tern_type_name(tensor->type), tern_shape_text(&shape).text, size);
    }
    if (tensor->has_nibbles && !tensor->problem) {
        data = widen_nibbles(job, data, tensor->type == TERN_INT8);
    }
    tensor->has_nibbles = tensor->has_nibbles && !tensor->problem;
    tensor->array = tern_array_dense(tensor->type, data.size ? data.data : (const uint8_t *)"", &shape);
    bool is_in_mapped_file = model->path && !model->has_copies && !is_listed && !tensor->has_nibbles;
    if (is_in_mapped_file) {
        tensor->array.mapped = data;
    }
    return tensor;
}

/* The row-major position of a sparse tensor's value number `which`, or -1 if that is out of range. Its index is
 * either that position already, or a row of coordinates. */
static int64_t sparse_position(const tern_array *indices, int64_t which, const tern_shape *shape) {
    int64_t position = 0;
    bool is_flat = indices->view.shape.rank == 1;
    for (int axis = 0; axis < (is_flat ? 1 : shape->rank); axis++) {
        int64_t size = is_flat ? tern_shape_elements(shape) : shape->dims[axis];
        int64_t index = tern_array_integer(indices, (int64_t[]){which, axis});
        if (index < 0 || index >= size) {
            return -1;
        }
        position = position * size + index;
    }
    return position;
}

onnx_tensor *tern_onnx_decode_sparse_tensor(tern_job *job, tern_model *model, tern_bytes message) {
    enum { VALUES = 1, INDICES, SIZES }; /* The fields of SparseTensorProto. */
    onnx_tensor *tensor = tern_onnx_decode_tensor(job, model, tern_wire_bytes(job, message, VALUES));
    const onnx_tensor *indices = tern_onnx_decode_tensor(job, model, tern_wire_bytes(job, message, INDICES));
    tern_shape shape = {0};
    int64_t *dims = tern_wire_integers(job, message, SIZES, &shape.rank);
    for (int axis = 0; axis < shape.rank && axis < TERN_MAX_RANK; axis++) {
        shape.dims[axis] = dims[axis];
    }
    if (tensor->problem) {
        return tensor;
    }

    const tern_array values = tensor->array;
    int64_t count = tern_shape_elements(&values.view.shape);
    const tern_shape *index_shape = &indices->array.view.shape;
    /* Every early return below leaves this problem in place. */
    tensor->problem = "is sparse, and its indices do not fit its values and its shape; the file is damaged";
    if (indices->problem || indices->type != TERN_INT64 || !tern_shape_fits(&shape)) {
        return tensor;
    }
    bool has_positions = tern_shape_equal(index_shape, &TERN_SHAPE(count));
    bool has_coordinates = tern_shape_equal(index_shape, &TERN_SHAPE(count, shape.rank));
    if (!has_positions && !has_coordinates) {
        return tensor;
    }
    size_t size = tern_type_size(tensor->type);
    char *dense = tern_allocate(job, tern_shape_elements(&shape), size);
    for (int64_t i = 0; i < count; i++) {
        int64_t position = sparse_position(&indices->array, i, &shape);
        if (position < 0) {
            return tensor;
        }
        memcpy(dense + (size_t)position * size, (const char *)values.data + (size_t)i * size, size);
    }
    tensor->array = tern_array_dense(tensor->type, dense, &shape);
    tensor->problem = NULL;
    return tensor;
}
