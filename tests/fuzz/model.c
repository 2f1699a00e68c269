/* Loads a model and plans it for the CPU and a GPU. One that is small enough is then run on the CPU. */
#include "engine/assemble.h"
#include "engine/engine.h"
#include "fuzz.h"
#include <stdlib.h>

enum { MOST_OPEN_INPUTS = 8, OPEN_SIZE = 3, RUNNABLE_BYTES = 1 << 18, RUNNABLE_FLOPS = 1 << 22 };

static int close_shapes(const tern_model *model, tern_input_shape *shapes) {
    int count = (int)tern_min(tern_model_input_count(model), MOST_OPEN_INPUTS);
    for (int i = 0; i < count; i++) {
        const tern_tensor_info *input = tern_model_input(model, i);
        shapes[i] = (tern_input_shape){input->name, input->shape};
        if (input->shape.rank == TERN_OPEN) {
            shapes[i].shape = TERN_SHAPE(OPEN_SIZE);
        }
        for (int axis = 0; axis < input->shape.rank; axis++) {
            if (input->shape.dims[axis] == TERN_OPEN) {
                shapes[i].shape.dims[axis] = OPEN_SIZE;
            }
        }
    }
    return count;
}

/* A lower limit on folding keeps runs short, so that any work which escapes the limit stands out. */
static void assemble_briefly(tern_graph *graph, const void *model, const tern_engine_options *options) {
    graph->folding_steps = 1 << 17;
    tern_assemble(graph, model, options);
}

/* NULL if it is refused. */
static tern_engine *create(const tern_model *model, const tern_engine_options *options) {
    tern_engine *engine;
    tern_error error = {0};
    return succeeded(tern_engine_create_from(assemble_briefly, model, options, &engine, &error), &error) ? engine
                                                                                                         : NULL;
}

static bool is_small(const tern_engine *engine) {
    const tern_engine_info *info = tern_engine_describe(engine);
    double flops = 0;
    for (int i = 0; i < info->step_count; i++) {
        flops += (double)tern_engine_step(engine, i)->flops;
    }
    return info->total_bytes <= RUNNABLE_BYTES && flops <= RUNNABLE_FLOPS;
}

/* The file's own bytes serve as input, so indices and coordinates are wild. */
static void run(tern_engine *engine, const uint8_t *data, size_t size) {
    tern_error error;
    for (int i = 0; i < tern_engine_input_count(engine); i++) {
        const tern_tensor_info *input = tern_engine_input(engine, i);
        bool is_wide = input->type == TERN_INT64 || input->type == TERN_UINT64 || input->type == TERN_UINT32;
        uint8_t *bytes = calloc(input->bytes + 1, 1);
        for (size_t j = 0; j < input->bytes; j++) {
            if (!is_wide || j % tern_type_size(input->type) < 3) {
                bytes[j] = data[(j + (size_t)i) % size];
            }
        }
        if (tern_engine_write(engine, i, bytes, input->bytes, &error) != TERN_OK) {
            report_finding(error.message);
        }
        free(bytes);
    }
    tern_status status = tern_engine_run(engine, &error);
    if (status == TERN_OUT_OF_RANGE) {
        return; /* Wild integers may well be, and then there are no outputs. */
    }
    if (status != TERN_OK) {
        report_finding(error.message);
    }
    for (int i = 0; i < tern_engine_output_count(engine); i++) {
        size_t room = tern_engine_output(engine, i)->bytes;
        void *bytes = malloc(room + 1);
        if (tern_engine_read(engine, i, bytes, room, &error) != TERN_OK) {
            report_finding(error.message);
        }
        free(bytes);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tern_model *model;
    tern_error error = {0};
    if (!succeeded(tern_model_load_memory(data, size, &model, &error), &error)) {
        return 0;
    }
    tern_input_shape shapes[MOST_OPEN_INPUTS];
    tern_engine_options options = {.backend = size % 2 ? "cuda" : "vulkan",
                                   .board_text = "[board]\nbackends = cpu\nmemory_mib = 64",
                                   .precision = size / 2 % 2 ? TERN_PRECISION_FP16 : TERN_PRECISION_FP32,
                                   .threads = 1,
                                   .shapes = shapes,
                                   .shape_count = close_shapes(model, shapes),
                                   .plan_only = true};
    tern_engine *engine = create(model, &options);
    if (engine) {
        options.backend = "cpu";
        options.plan_only = !is_small(engine);
        tern_engine_destroy(engine);
        engine = create(model, &options);
    }
    tern_model_destroy(model);
    if (engine && !options.plan_only) {
        run(engine, data, size);
    }
    tern_engine_destroy(engine);
    return 0;
}
