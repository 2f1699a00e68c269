/* Reads text as a model's description, and as its class names, and plans a detector that has it for both. */
#include "vision/description.h"
#include "fuzz.h"
#include "onnx/file/model.h"
#include <stdlib.h>
#include <string.h>

/* A picture and a size go in, and a table of boxes comes out. seeds.py wrote it. */
static const char model_path[] = "build/fuzz/description.onnx";

typedef struct injection {
    tern_model *model;
    char *text;
} injection;

static void inject(tern_job *job, void *context) {
    const injection *into = context;
    tern_table_add(job, &into->model->metadata, TERN_DESCRIPTION_KEY, strlen(TERN_DESCRIPTION_KEY), into->text);
    tern_table_add(job, &into->model->metadata, "names", strlen("names"), into->text);
}

static void plan_detector(const tern_model *model) {
    const tern_frame_layout layout = {.width = 48, .height = 32};
    const tern_vision vision = {&(tern_frame_input){.layouts = &layout}, 1, .head = {.family = TERN_HEAD_AUTO}};
    const tern_engine_options options = {.backend = "cpu", .plan_only = true, .vision = &vision};
    tern_engine *engine;
    tern_error error = {0};
    succeeded(tern_engine_create(model, &options, &engine, &error), &error);
    tern_engine_destroy(engine);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    injection into = {.text = strndup((const char *)data, size)};
    tern_error error = {0};
    if (tern_model_load_file(model_path, &into.model, &error) != TERN_OK ||
        tern_attempt(&into.model->pool, inject, &into, &error) != TERN_OK) {
        abort();
    }
    tern_labels *labels;
    succeeded(tern_labels_load(into.model, NULL, 0, &labels, &error), &error);
    tern_labels_destroy(labels);
    plan_detector(into.model);
    tern_model_destroy(into.model);
    free(into.text);
    return 0;
}
