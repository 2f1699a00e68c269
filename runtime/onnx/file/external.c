/* Weights in other files, which must be in the model's folder. */
#include "onnx/file/model.h"

#include "onnx/file/wire.h"
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { TENSOR_ENTRIES = 13, ENTRY_KEY = 1, ENTRY_VALUE };

static const char *entry(tern_job *job, tern_bytes message, const char *key) {
    int count;
    tern_bytes *entries = tern_wire_messages(job, message, TENSOR_ENTRIES, &count);
    for (int i = 0; i < count; i++) {
        if (strcmp(tern_wire_text(job, entries[i], ENTRY_KEY), key) == 0) {
            return tern_wire_text(job, entries[i], ENTRY_VALUE);
        }
    }
    return "";
}

static size_t size_entry(tern_job *job, tern_bytes message, const char *name, const char *key, size_t absent) {
    const char *text = entry(job, message, key);
    if (text[strspn(text, "0123456789")]) {
        tern_refuse(job, "the %s of tensor '%s' is '%s', not a number of bytes; save the model again", key, name, text);
    }
    return *text ? strtoull(text, NULL, 10) : absent;
}

static bool climbs_out(const char *location) {
    for (const char *dots = location; (dots = strstr(dots, "..")); dots++) {
        if ((dots == location || dots[-1] == '/') && (dots[2] == '/' || !dots[2])) {
            return true;
        }
    }
    return *location == '/';
}

/* With its last '/'. */
static size_t folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash + 1 - path) : 0;
}

/* Follows links to a name in the model's folder. Fails with errno set. */
static bool resolve(const tern_model *model, const char *name, char *resolved) {
    char path[PATH_MAX];
    size_t length = folder_length(model->path);
    errno = ENAMETOOLONG;
    if (length + strlen(name) >= sizeof path) {
        return false;
    }
    stpcpy(mempcpy(path, model->path, length), name);
    return realpath(path, resolved);
}

/* Download caches keep a model and its weights as links into one other folder, so that one counts too. */
static bool is_beside(const tern_model *model, const char *resolved) {
    char folder[PATH_MAX];
    if (realpath(model->path, folder) && strncmp(resolved, folder, folder_length(folder)) == 0) {
        return true;
    }
    return resolve(model, ".", folder) && strncmp(resolved, folder, strlen(folder)) == 0 &&
           (resolved[strlen(folder)] == '/' || !folder[1]);
}

static tern_bytes map_beside(tern_job *job, tern_model *model, const char *name, const char *location) {
    char path[PATH_MAX];
    bool climbs = climbs_out(location);
    if (!climbs && !resolve(model, location, path)) {
        tern_refuse(job, "its weights are in another file, which must be copied along with it: cannot read '%s': %s",
                    location, strerror(errno));
    }
    if (climbs || !is_beside(model, path)) {
        tern_refuse(job,
                    "tensor '%s' is kept in '%s', which leads outside the model's folder; put the file itself there",
                    name, location);
    }
    tern_bytes file;
    tern_error error;
    int mapped = model->mapping_count;
    if (tern_onnx_map(job, model, path, &file, &error) != TERN_OK) {
        tern_refuse(job, "its weights are in another file, which must be copied along with it: %s", error.message);
    }
    if (model->mapping_count > mapped) {
        model->weight_bytes += (int64_t)file.size;
    }
    return file;
}

tern_bytes tern_onnx_external_data(tern_job *job, tern_model *model, tern_bytes message, const char *name,
                                   size_t size) {
    const char *location = entry(job, message, "location");
    if (!model->path) {
        tern_refuse(job, "tensor '%s' is kept in the file '%s'; load the model from a path, or save it as one file",
                    name, location);
    }
    tern_bytes file = map_beside(job, model, name, location);
    size_t offset = size_entry(job, message, name, "offset", 0);
    size = size_entry(job, message, name, "length", size);
    if (offset > file.size || size > file.size - offset) {
        tern_refuse(
            job,
            "'%s' is truncated or is a Git LFS pointer: tensor '%s' needs %zu bytes from byte %zu, and the file "
            "has %zu; copy or download it again",
            location, name, size, offset, file.size);
    }
    return (tern_bytes){file.data + offset, size};
}
