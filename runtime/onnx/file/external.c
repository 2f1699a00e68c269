/* ONNX external data: weights that are kept in other files. A model may come from anywhere, so to prevent path
 * traversal those files must be within the model's folder, even after symbolic links are followed. */
#include "onnx/file/model.h"

#include "onnx/file/wire.h"
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* Field numbers: TensorProto's external_data, which is a list of keys and values. */
enum { TENSOR_ENTRIES = 13, ENTRY_KEY = 1, ENTRY_VALUE };

/* The value for a key of external_data, or "". */
static const char *external_setting(tern_job *job, tern_bytes message, const char *key) {
    int count;
    tern_bytes *entries = tern_wire_messages(job, message, TENSOR_ENTRIES, &count);
    for (int i = 0; i < count; i++) {
        if (strcmp(tern_wire_text(job, entries[i], ENTRY_KEY), key) == 0) {
            return tern_wire_text(job, entries[i], ENTRY_VALUE);
        }
    }
    return "";
}

static size_t size_setting(tern_job *job, tern_bytes message, const char *name, const char *key, size_t absent) {
    const char *text = external_setting(job, message, key);
    if (text[strspn(text, "0123456789")]) {
        tern_refuse(job, "the %s of tensor '%s' is '%s', not a number of bytes; save the model again", key, name, text);
    }
    return *text ? strtoull(text, NULL, 10) : absent;
}

/* Whether a location is absolute, or has ".." as a component. */
static bool may_escape_folder(const char *location) {
    for (const char *dots = strstr(location, ".."); dots; dots = strstr(dots + 1, "..")) {
        bool starts_component = dots == location || dots[-1] == '/';
        bool ends_component = dots[2] == '/' || !dots[2];
        if (starts_component && ends_component) {
            return true;
        }
    }
    return *location == '/';
}

/* The length of a path up to and including its last '/'. */
static size_t folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash + 1 - path) : 0;
}

/* Finds the real path of `name`, taken from the model's folder, following links. Fails with errno set. */
static bool resolve_in_folder(const tern_model *model, const char *name, char *resolved) {
    char path[PATH_MAX];
    size_t length = folder_length(model->path);
    errno = ENAMETOOLONG;
    if (length + strlen(name) >= sizeof path) {
        return false;
    }
    stpcpy(mempcpy(path, model->path, length), name);
    return realpath(path, resolved);
}

/* Download caches keep a model and its weights as links into one other folder, so the folder that the model's own
 * link leads to is allowed too. */
static bool is_in_model_folder(const tern_model *model, const char *resolved) {
    char folder[PATH_MAX];
    if (realpath(model->path, folder) && strncmp(resolved, folder, folder_length(folder)) == 0) {
        return true;
    }
    if (!resolve_in_folder(model, ".", folder) || strncmp(resolved, folder, strlen(folder)) != 0) {
        return false;
    }
    bool folder_is_root = !folder[1];
    return resolved[strlen(folder)] == '/' || folder_is_root;
}

static tern_bytes map_external_file(tern_job *job, tern_model *model, const char *name, const char *location) {
    char path[PATH_MAX];
    bool escapes = may_escape_folder(location);
    if (!escapes && !resolve_in_folder(model, location, path)) {
        tern_refuse(job, "its weights are in another file, which must be copied along with it: cannot read '%s': %s",
                    location, strerror(errno));
    }
    if (escapes || !is_in_model_folder(model, path)) {
        tern_refuse(job,
                    "tensor '%s' is kept in '%s', which leads outside the model's folder; put the file itself there",
                    name, location);
    }
    tern_bytes file;
    tern_error error;
    int mappings_before = model->mapping_count;
    if (tern_onnx_map(job, model, path, &file, &error) != TERN_OK) {
        tern_refuse(job, "its weights are in another file, which must be copied along with it: %s", error.message);
    }
    if (model->mapping_count > mappings_before) { /* Many tensors may share a file, which counts once. */
        model->weight_bytes += (int64_t)file.size;
        model->external_bytes += (int64_t)file.size;
    }
    return file;
}

tern_bytes tern_onnx_external_data(tern_job *job, tern_model *model, tern_bytes message, const char *name,
                                   size_t size) {
    const char *location = external_setting(job, message, "location");
    if (!model->path) {
        tern_refuse(job, "tensor '%s' is kept in the file '%s'; load the model from a path, or save it as one file",
                    name, location);
    }
    tern_bytes file = map_external_file(job, model, name, location);
    size_t offset = size_setting(job, message, name, "offset", 0);
    size = size_setting(job, message, name, "length", size);
    if (offset > file.size || size > file.size - offset) {
        tern_refuse(
            job,
            "'%s' is truncated or is a Git LFS pointer: tensor '%s' needs %zu bytes from byte %zu, and the file "
            "has %zu; copy or download it again",
            location, name, size, offset, file.size);
    }
    return (tern_bytes){file.data + offset, size};
}
