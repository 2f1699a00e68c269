/* The public functions that load, query and destroy a model, and the table of files that a model has mapped or
 * copied. decode.c does the parsing. */
#include "onnx/file/model.h"

#include <stdlib.h>
#include <string.h>

/* What to load, and the model to load it into. */
typedef struct source {
    tern_model *model;
    const char *path; /* Or NULL, for `bytes`. */
    tern_bytes bytes;
    bool copies_files; /* Whether to read files into memory rather than map them. */
} source;

tern_status tern_onnx_map(tern_job *job, tern_model *model, const char *path, tern_bytes *file, tern_error *error) {
    const onnx_mapping *known = tern_table_get(&model->mapped_paths, path, strlen(path));
    if (!known) {
        /* Allocating can stop the job, so the slot is made before the mapping, which would otherwise leak. */
        onnx_mapping *slot = &TERN_PUSH(job, model->mappings, model->mapping_count);
        slot->path = tern_copy_text(job, path, strlen(path));
        if (model->has_copies) {
            TERN_TRY(tern_file_copy(path, &slot->bytes, error));
        } else {
            TERN_TRY(tern_file_map(path, &slot->bytes, error));
        }
        known = tern_table_add(job, &model->mapped_paths, slot->path, strlen(path), slot);
    }
    *file = known->bytes;
    return TERN_OK;
}

static void load(tern_job *job, void *context) {
    source *from = context;
    if (from->path) {
        from->model->path = tern_copy_text(job, from->path, strlen(from->path));
        tern_error error;
        tern_require(job, tern_onnx_map(job, from->model, from->path, &from->bytes, &error), &error);
        job->subject = from->path;
    }
    tern_onnx_decode(job, from->model, from->bytes);
}

static tern_status load_from(source from, tern_model **model, tern_error *error) {
    if (model) {
        *model = NULL;
    }
    if (!model || (!from.path && !from.bytes.data)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "the model's source and the place for the result must not be NULL");
    }
    from.model = calloc(1, sizeof *from.model);
    if (!from.model) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate a model");
    }
    from.model->has_copies = from.copies_files;
    tern_status status = tern_attempt(&from.model->pool, load, &from, error);
    if (status == TERN_OK) {
        *model = from.model;
    } else {
        tern_model_destroy(from.model);
    }
    return status;
}

tern_status tern_model_load_file(const char *path, tern_model **model, tern_error *error) {
    return load_from((source){.path = path}, model, error);
}

tern_status tern_model_read_file(const char *path, tern_model **model, tern_error *error) {
    return load_from((source){.path = path, .copies_files = true}, model, error);
}

tern_status tern_model_load_memory(const void *data, size_t size, tern_model **model, tern_error *error) {
    return load_from((source){.bytes = {data, size}}, model, error);
}

void tern_model_destroy(tern_model *model) {
    if (!model) {
        return;
    }
    for (int i = 0; i < model->mapping_count; i++) {
        if (model->has_copies) {
            free((void *)model->mappings[i].bytes.data);
        } else {
            tern_file_unmap(model->mappings[i].bytes);
        }
    }
    tern_pool_free(&model->pool);
    free(model);
}

int tern_model_input_count(const tern_model *model) {
    return model ? model->input_count : 0;
}

const tern_tensor_info *tern_model_input(const tern_model *model, int index) {
    return index >= 0 && index < tern_model_input_count(model) ? &model->inputs[index] : NULL;
}

int tern_model_output_count(const tern_model *model) {
    return model ? model->output_count : 0;
}

const tern_tensor_info *tern_model_output(const tern_model *model, int index) {
    return index >= 0 && index < tern_model_output_count(model) ? &model->declared_outputs[index] : NULL;
}

const char *tern_model_axis_name(const tern_model *model, const tern_tensor_info *tensor, int axis) {
    if (!model || !tensor || axis < 0 || axis >= tensor->shape.rank) {
        return NULL;
    }
    for (int i = 0; i < model->input_count; i++) {
        if (tensor == &model->inputs[i]) {
            return model->input_axes[i].names[axis];
        }
    }
    for (int i = 0; i < model->output_count; i++) {
        if (tensor == &model->declared_outputs[i]) {
            return model->output_axes[i].names[axis];
        }
    }
    return NULL;
}

const tern_model_info *tern_model_describe(const tern_model *model) {
    return model ? &model->info : NULL;
}

const char *tern_model_metadata(const tern_model *model, const char *key) {
    return model && key ? tern_table_get(&model->metadata, key, strlen(key)) : NULL;
}
