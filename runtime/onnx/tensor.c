/* Finding a tensor's data: raw bytes, a typed list, or another file. */
#include "onnx/model.h"

#include "onnx/wire.h"

enum { DIMS = 1, TYPE, FLOATS = 4, INT32S, INT64S = 7, NAME, RAW, DOUBLES, UINT64S, LOCATION = 14 };

static tern_bytes listed_data(tern_job *job, tern_bytes message, tern_type type) {
    if (type == TERN_FLOAT32 || type == TERN_FLOAT64)
        return tern_wire_fixed(job, message, type == TERN_FLOAT32 ? FLOATS : DOUBLES);
    int count;
    bool is_unsigned = type == TERN_UINT32 || type == TERN_UINT64;
    int64_t *numbers = tern_wire_integers(job, message,
                                          type == TERN_INT64 ? INT64S
                                          : is_unsigned      ? UINT64S
                                                             : INT32S,
                                          &count);
    /* Narrowed in place. Half-precision numbers are listed as their bits. */
    for (int i = 0; i < count; i++) tern_store_integer(type, numbers, i, numbers[i]);
    return (tern_bytes){(const uint8_t *)numbers, (size_t)count * tern_type_size(type)};
}

/* Weights do not count towards the job's limit, but more of them than the shape holds do. */
static tern_bytes listed_weights(tern_job *job, tern_bytes message, tern_type type, int64_t elements) {
    int64_t room = job->room;
    job->room += 4 * elements * (int64_t)sizeof(int64_t); /* The most that a growing list takes. */
    tern_bytes data = listed_data(job, message, type);
    job->room = tern_min(room, job->room);
    return data;
}

onnx_tensor *tern_onnx_decode_tensor(tern_job *job, tern_model *model, tern_bytes message) {
    onnx_tensor *tensor = TERN_NEW(job, onnx_tensor, 1);
    tensor->name = tern_wire_text(job, message, NAME);
    tensor->type = (tern_type)tern_wire_integer(job, message, TYPE, 0);
    tern_shape shape = {0};
    int64_t *dims = tern_wire_integers(job, message, DIMS, &shape.rank);
    for (int axis = 0; axis < shape.rank && axis < TERN_MAX_RANK; axis++) shape.dims[axis] = dims[axis];
    if (!tern_type_size(tensor->type))
        tensor->problem = tern_format(
            job, "has ONNX type %d, which tern does not read; export it in FP32, FP16 or 8 bits", (int)tensor->type);
    else if (!tern_shape_fits(&shape))
        tensor->problem =
            tern_format(job, "is past the limits of %d axes and %d elements", TERN_MAX_RANK, TERN_MAX_ELEMENTS);
    if (tensor->problem) return tensor;

    size_t size = (size_t)tern_shape_elements(&shape) * tern_type_size(tensor->type);
    tern_bytes data = tern_wire_bytes(job, message, RAW);
    bool external = tern_wire_integer(job, message, LOCATION, 0), listed = !external && !data.size;
    if (external) data = tern_onnx_external_data(job, model, message, tensor->name, size);
    if (listed) data = listed_weights(job, message, tensor->type, tern_shape_elements(&shape));
    if (!external) model->weight_bytes += (int64_t)data.size;
    if (data.size != size)
        tensor->problem = tern_format(job, "holds %zu bytes, but %s %s takes %zu; the file is damaged", data.size,
                                      tern_type_name(tensor->type), tern_shape_text(&shape).text, size);
    tensor->array = tern_array_dense(tensor->type, data.size ? data.data : (const uint8_t *)"", &shape);
    if (model->path && !listed) tensor->array.mapped = data;
    return tensor;
}
