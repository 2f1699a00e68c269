/* Finds the sets in a folder of ONNX test data, and reads their TensorProto files, matching each to an input or an
 * output. */
#include "onnx/file/data_set.h"

#include "onnx/file/wire.h"
#include <string.h>
#include <unistd.h>

static bool exists(const char *path) {
    return access(path, F_OK) == 0;
}

static const char *join_path(tern_job *job, const char *folder, const char *name) {
    char *path = TERN_NEW(job, char, (int64_t)(strlen(folder) + strlen(name)) + 2);
    char *end = stpcpy(path, folder);
    end = stpcpy(end, "/");
    stpcpy(end, name);
    return path;
}

const char *tern_data_set_folder(tern_job *job, const char *folder, int set) {
    if (exists(join_path(job, folder, "output_0.pb"))) {
        return set == 0 ? folder : NULL;
    }
    const char *path = join_path(job, folder, tern_format(job, "test_data_set_%d", set));
    if (exists(path)) {
        return path;
    }
    if (set == 0) {
        tern_stop(job, TERN_FILE_ERROR,
                  "'%s' has neither test_data_set_0 nor output_0.pb, so there is nothing to check", folder);
    }
    if (exists(join_path(job, folder, tern_format(job, "test_data_set_%d", set + 1)))) {
        tern_stop(job, TERN_FILE_ERROR, "'%s' is missing; number the sets without gaps", path);
    }
    return NULL;
}

typedef struct tensor_file {
    tern_bytes mapped;
    onnx_tensor *tensor;
} tensor_file;

/* A tensor points into its message, so this decodes a copy in the pool, which outlives the mapping. */
static void decode_tensor_file(tern_job *job, void *context) {
    tensor_file *file = context;
    if (!tern_wire_is_whole(file->mapped) || !file->mapped.size) {
        tern_refuse(job, "is not a whole ONNX tensor; write it with onnx.save_tensor()");
    }
    tern_bytes copy = {(uint8_t *)tern_copy_text(job, (const char *)file->mapped.data, file->mapped.size),
                       file->mapped.size};
    file->tensor = tern_onnx_decode_tensor(job, &(tern_model){0}, copy);
    if (file->tensor->problem) {
        tern_refuse(job, "%s", file->tensor->problem);
    }
}

/* Decoding is a job of its own, so that the file is unmapped even if it fails. */
static const onnx_tensor *read_tensor(tern_job *job, const char *path) {
    tensor_file file;
    tern_error error;
    tern_require(job, tern_file_map(path, &file.mapped, &error), &error);
    tern_status status = tern_attempt(job->pool, decode_tensor_file, &file, &error);
    tern_file_unmap(file.mapped);
    if (status != TERN_OK) {
        tern_stop(job, status == TERN_MODEL_REFUSED ? TERN_FILE_ERROR : status, "'%s' %s", path, error.message);
    }
    return file.tensor;
}

static void require_all(tern_job *job, const char *set_folder, const char *kind, const tern_tensor_info *const *tensors,
                        const tern_array *arrays, int count) {
    for (int i = 0; i < count; i++) {
        if (arrays[i].type == TERN_TYPE_UNKNOWN) {
            tern_stop(job, TERN_FILE_ERROR, "'%s' has no file for %s '%s'", set_folder, kind, tensors[i]->name);
        }
    }
}

tern_array *tern_data_set_read(tern_job *job, const char *set_folder, const char *kind,
                               const tern_tensor_info *const *tensors, int required, int count) {
    tern_array *arrays = TERN_NEW(job, tern_array, count);
    for (int number = 0;; number++) {
        const char *path = join_path(job, set_folder, tern_format(job, "%s_%d.pb", kind, number));
        if (number >= required && !exists(path)) {
            require_all(job, set_folder, kind, tensors, arrays, required);
            return arrays;
        }
        if (number == count) {
            tern_stop(job, TERN_FILE_ERROR, "there is a '%s', but the model has no such %s", path, kind);
        }
        const onnx_tensor *tensor = read_tensor(job, path);
        bool has_name = *tensor->name != '\0';
        int index = has_name ? 0 : number; /* A name is searched for. Without one, the file's number is the index. */
        if (index >= required && !has_name) {
            tern_stop(job, TERN_FILE_ERROR, "'%s' has no tensor name, which an engine with state needs", path);
        }
        while (has_name && index < count && strcmp(tensors[index]->name, tensor->name) != 0) {
            index++;
        }
        if (index == count || arrays[index].data) {
            tern_stop(job, TERN_FILE_ERROR, "'%s' is for '%s', but the model has no %s %s", path, tensor->name,
                      index == count ? "such" : "second such", kind);
        }
        if (tensor->type != tensors[index]->type) {
            tern_stop(job, TERN_FILE_ERROR, "'%s' holds %s, but %s '%s' is %s", path, tern_type_name(tensor->type),
                      kind, tensors[index]->name, tern_type_name(tensors[index]->type));
        }
        arrays[index] = tensor->array;
    }
}
