/* Turns repeated --shape options into plans, and finds the plan and the batch that the input files are for. */
#include "shapes.h"

#include "output.h"
#include <string.h>

static int times_named(const tern_engine_options *given, const char *name) {
    int count = 0;
    for (int i = 0; i < given->shape_count; i++) {
        count += strcmp(given->shapes[i].name, name) == 0 ? 1 : 0;
    }
    return count;
}

static int count_plans(const tern_engine_options *given) {
    int count = 1;
    for (int i = 0; i < given->shape_count; i++) {
        count = (int)tern_max(count, times_named(given, given->shapes[i].name));
    }
    for (int i = 0; i < given->shape_count; i++) {
        int times = times_named(given, given->shapes[i].name);
        if (times != 1 && times != count) {
            quit(EXIT_BAD_USAGE, "--shape gives '%s' %d shapes, but another input %d; give it one, or as many",
                 given->shapes[i].name, times, count);
        }
    }
    if (count > TERN_MAX_PLANS) {
        quit(EXIT_BAD_USAGE, "--shape makes %d plans, but the limit is %d", count, TERN_MAX_PLANS);
    }
    return count;
}

/* Whether the shape at `index` belongs to a plan: it is that input's only one, or so many of its come before it. */
static bool is_in_plan(const tern_engine_options *given, int index, int plan) {
    const char *name = given->shapes[index].name;
    tern_engine_options earlier = {.shapes = given->shapes, .shape_count = index};
    return times_named(given, name) == 1 || times_named(&earlier, name) == plan;
}

/* The shape of an input that --shape does not name. Returns false if too much of it is open. */
static bool find_own_shape(const tern_tensor_info *input, const tern_array *file, int most_batch, tern_shape *shape) {
    bool has_open_batch = input->shape.rank > 0 && input->shape.dims[0] == TERN_OPEN;
    *shape = file->data ? file->view.shape : input->shape;
    if (shape->rank > 1 && shape->dims[0] == TERN_OPEN) {
        shape->dims[0] = 1;
    }
    if (!tern_shape_fits(shape)) {
        return false;
    }
    if (most_batch && has_open_batch) {
        shape->dims[0] = TERN_OPEN;
    }
    return true;
}

static tern_plan_shapes shapes_for(const tern_engine_options *given, const tern_model *model, const tern_array *files,
                                   int plan) {
    tern_input_shape *shapes =
        allocate((size_t)given->shape_count + (size_t)tern_model_input_count(model), sizeof *shapes);
    int count = 0;
    for (int i = 0; i < given->shape_count; i++) {
        if (is_in_plan(given, i, plan)) {
            shapes[count++] = given->shapes[i];
        }
    }
    for (int i = 0; i < tern_model_input_count(model); i++) {
        const tern_tensor_info *input = tern_model_input(model, i);
        tern_shape shape;
        if (times_named(given, input->name) == 0 && find_own_shape(input, &files[i], given->most_batch, &shape)) {
            shapes[count++] = (tern_input_shape){input->name, shape};
        }
    }
    return (tern_plan_shapes){.shapes = shapes, .shape_count = count, .most_batch = given->most_batch};
}

/* With one plan, a file that does not fit it is found before the model is loaded. */
static void check_files(const tern_plan_shapes *plan, const tern_model *model, const tern_array *files) {
    for (int i = 0; i < tern_model_input_count(model); i++) {
        const char *name = tern_model_input(model, i)->name;
        for (int j = 0; j < plan->shape_count && files[i].data; j++) {
            const tern_shape *shape = &plan->shapes[j].shape;
            if (strcmp(plan->shapes[j].name, name) == 0 && !tern_shape_equal(shape, &files[i].view.shape)) {
                quit(EXIT_BAD_USAGE, "--shape makes '%s' %s, but its file is %s", name, tern_shape_text(shape).text,
                     tern_shape_text(&files[i].view.shape).text);
            }
        }
    }
}

void list_plans(tern_engine_options *options, const tern_model *model, const tern_array *files) {
    int count = count_plans(options);
    tern_plan_shapes *plans = allocate((size_t)count, sizeof *plans);
    for (int plan = 0; plan < count; plan++) {
        plans[plan] = shapes_for(options, model, files, plan);
    }
    if (count == 1 && !options->most_batch) {
        check_files(plans, model, files);
    }
    options->shapes = plans[0].shapes;
    options->shape_count = plans[0].shape_count;
    options->more_plans = plans + 1;
    options->more_plan_count = count - 1;
}

/* The first of the model's inputs whose file does not fit the plan in use; or -1. */
static int find_misfit(const tern_engine *engine, const tern_model *model, const tern_array *files) {
    for (int i = 0; i < tern_model_input_count(model); i++) {
        int input = tern_engine_find_input(engine, tern_model_input(model, i)->name);
        if (files[i].data && input >= 0 &&
            !tern_shape_equal(&tern_engine_input(engine, input)->shape, &files[i].view.shape)) {
            return i;
        }
    }
    return -1;
}

void choose_plan(tern_engine *engine, const tern_model *model, const tern_array *files, int batch) {
    const tern_engine_info *info = tern_engine_describe(engine);
    tern_error error;
    if (batch > info->most_batch) {
        quit(EXIT_BAD_USAGE, "--batch %d needs a --most-batch of at least as many", batch);
    }
    int misfit = -1;
    for (int plan = 0; plan < info->plan_count; plan++) {
        check(tern_engine_use_plan(engine, plan, &error), &error);
        int fewest = batch ? batch : (int)tern_min(info->most_batch, 1);
        for (int rows = batch ? batch : info->most_batch; rows >= fewest; rows--) {
            if (rows > 0) {
                check(tern_engine_set_batch(engine, rows, &error), &error);
            }
            misfit = find_misfit(engine, model, files);
            if (misfit < 0) {
                return;
            }
        }
    }
    quit(EXIT_BAD_USAGE, "the file for '%s' is %s, which fits none of the plans that --shape and --most-batch make",
         tern_model_input(model, misfit)->name, tern_shape_text(&files[misfit].view.shape).text);
}
