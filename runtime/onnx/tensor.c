/* Finding a tensor's data: raw bytes, a typed list, or another file. */
#include "onnx/model.h"

#include "onnx/wire.h"
#include <stdlib.h>
#include <string.h>

enum { DIMS = 1, TYPE, FLOATS = 4, INT32S, INT64S = 7, NAME, RAW, DOUBLES, UINT64S, EXTERNAL = 13, LOCATION };
enum { ENTRY_KEY = 1, ENTRY_VALUE };

tern_status tern_onnx_map(tern_job *job, tern_model *model, const char *path, tern_bytes *file, tern_error *error) {
    const tern_bytes *known = tern_table_get(&model->mapped_paths, path, strlen(path));
    if (!known) {
        tern_bytes *slot =
            &TERN_PUSH(job, model->mappings, model->mapping_count); /* First, so that no mapping leaks. */
        TERN_TRY(tern_file_map(path, slot, error));
        known = tern_table_add(job, &model->mapped_paths, tern_copy_text(job, path, strlen(path)), strlen(path), slot);
    }
    *file = *known;
    return TERN_OK;
}

static const char *external_entry(tern_job *job, tern_bytes message, const char *key) {
    int count;
    tern_bytes *entries = tern_wire_messages(job, message, EXTERNAL, &count);
    for (int i = 0; i < count; i++)
        if (strcmp(tern_wire_text(job, entries[i], ENTRY_KEY), key) == 0)
            return tern_wire_text(job, entries[i], ENTRY_VALUE);
    return "";
}

static bool leaves_folder(const char *location) {
    for (const char *dots = location; (dots = strstr(dots, "..")); dots++)
        if ((dots == location || dots[-1] == '/') && (dots[2] == '/' || !dots[2])) return true;
    return *location == '/';
}

static tern_bytes external_data(tern_job *job, tern_model *model, tern_bytes message, const char *name, size_t size) {
    const char *location = external_entry(job, message, "location"), *length = external_entry(job, message, "length");
    if (!model->folder)
        tern_refuse(job, "tensor '%s' is kept in the file '%s'; load the model from a path, or save it as one file",
                    name, location);
    if (leaves_folder(location))
        tern_refuse(job, "tensor '%s' is kept in '%s', outside the model's folder; save the model again", name,
                    location);
    tern_bytes file;
    tern_error error;
    if (tern_onnx_map(job, model, tern_format(job, "%s%s", model->folder, location), &file, &error) != TERN_OK)
        tern_refuse(job, "its weights are in another file, which must be copied along with it: %s", error.message);
    uint64_t offset = strtoull(external_entry(job, message, "offset"), NULL, 10);
    if (*length) size = strtoull(length, NULL, 10);
    if (offset > file.size || size > file.size - offset)
        tern_refuse(
            job,
            "'%s' is truncated or is a Git LFS pointer: tensor '%s' needs %zu bytes from byte %llu, and the file "
            "has %zu; copy or download it again",
            location, name, size, (unsigned long long)offset, file.size);
    return (tern_bytes){file.data + offset, size};
}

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
    if (external) data = external_data(job, model, message, tensor->name, size);
    if (listed) data = listed_data(job, message, tensor->type);
    if (data.size != size)
        tensor->problem = tern_format(job, "holds %zu bytes, but %s %s takes %zu; the file is damaged", data.size,
                                      tern_type_name(tensor->type), tern_shape_text(&shape).text, size);
    tensor->array = tern_array_dense(tensor->type, data.size ? data.data : (const uint8_t *)"", &shape);
    if (model->folder && !listed) tensor->array.mapped = data;
    return tensor;
}
