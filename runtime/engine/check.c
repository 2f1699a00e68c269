/* Runs an engine on the stored inputs of ONNX test data sets, and compares its outputs with the stored ones. */
#include "engine/engine.h"
#include "onnx/file/data_set.h"
#include <math.h>

typedef struct checking {
    tern_engine *engine;
    const char *folder;
    double tolerance;
    int set;
    bool finished;
} checking;

/* The engine's inputs, and then its states, for which files are optional. */
static const tern_array *read_inputs(tern_job *job, const char *folder, const tern_engine *engine) {
    int count = engine->plan->input_count + engine->state_count;
    const tern_tensor_info **tensors = TERN_NEW(job, const tern_tensor_info *, count);
    for (int i = 0; i < count; i++) {
        tensors[i] = i < engine->plan->input_count ? &engine->plan->ports[i].info
                                                   : &engine->states[i - engine->plan->input_count];
    }
    return tern_data_set_read(job, folder, "input", tensors, engine->plan->input_count, count);
}

static const tern_array *read_outputs(tern_job *job, const char *folder, const tern_engine *engine) {
    const tern_tensor_info **tensors = TERN_NEW(job, const tern_tensor_info *, engine->plan->output_count);
    for (int i = 0; i < engine->plan->output_count; i++) {
        tensors[i] = tern_engine_output(engine, i);
    }
    return tern_data_set_read(job, folder, "output", tensors, engine->plan->output_count, engine->plan->output_count);
}

static bool is_all_zero(const tern_array *array) {
    TERN_EACH_INDEX (index, &array->view.shape) {
        if (tern_array_real(array, index.at) != 0) {
            return false;
        }
    }
    return true;
}

/* State never leaves the device, so a set can only start from zeros or go on from the set before. */
static void settle_state(tern_job *job, const checking *c, const tern_array *files) {
    tern_engine *engine = c->engine;
    bool starts_episode = true;
    for (int i = 0; i < engine->state_count; i++) {
        bool has_file = files[i].type != TERN_TYPE_UNKNOWN;
        bool is_zero = has_file && is_all_zero(&files[i]);
        if (c->set == 0 && has_file && !is_zero) {
            tern_stop(job, TERN_INVALID_ARGUMENT,
                      "the first set gives state '%s' a value, but this engine's state starts at zero; use "
                      "tern_model_check()",
                      engine->states[i].name);
        }
        starts_episode = starts_episode && is_zero;
    }
    if (c->set == 0 || starts_episode) {
        engine->carries_state = false;
    }
}

/* An error is relative to the expected value, or to this floor if that is more: the largest finite value, up to 1. */
static double least_scale(const tern_array *expected) {
    double largest = 0;
    for (int64_t i = 0, count = tern_shape_elements(&expected->view.shape); i < count; i++) {
        double size = fabs(tern_load_real(expected->type, expected->data, i));
        if (isfinite(size)) {
            largest = fmax(largest, size);
        }
    }
    return fmin(largest, 1);
}

static void compare(tern_job *job, const checking *c, int output, const tern_array *expected) {
    const tern_tensor_info *info = tern_engine_output(c->engine, output);
    void *actual = tern_allocate(job, (int64_t)info->bytes, 1);
    tern_shape shape;
    tern_error error;
    tern_require(job, tern_engine_output_shape(c->engine, output, &shape, &error), &error);
    if (!tern_shape_equal(&shape, &expected->view.shape)) {
        tern_stop(job, TERN_WRONG_RESULT, "output '%s' is %s, but %s was expected", info->name,
                  tern_shape_text(&shape).text, tern_shape_text(&expected->view.shape).text);
    }
    tern_require(job, tern_engine_read(c->engine, output, actual, info->bytes, &error), &error);
    double scale_floor = least_scale(expected);
    double tolerance = tern_type_is_real(info->type) ? c->tolerance : 0;
    for (int64_t i = 0, count = tern_shape_elements(&shape); i < count; i++) {
        double got = tern_load_real(info->type, actual, i);
        double want = tern_load_real(info->type, expected->data, i);
        double allowed_error = tolerance * fmax(fabs(want), scale_floor);
        bool is_close = isfinite(want) && fabs(got - want) <= allowed_error;
        bool is_same = got == want || (isnan(got) && isnan(want));
        if (!is_close && !is_same) {
            tern_stop(job, TERN_WRONG_RESULT, "output '%s' has %.9g at element %lld, but %.9g was expected, within %g",
                      info->name, got, (long long)i, want, allowed_error);
        }
    }
}

static void check_set(tern_job *job, void *context) {
    checking *c = context;
    tern_engine *engine = c->engine;
    const char *folder = tern_data_set_folder(job, c->folder, c->set);
    c->finished = !folder;
    if (c->finished) {
        return;
    }
    const tern_array *inputs = read_inputs(job, folder, engine);
    const tern_array *outputs = read_outputs(job, folder, engine);
    job->subject = folder;
    tern_error error;
    for (int i = 0; i < engine->plan->input_count; i++) {
        const tern_tensor_info *info = &engine->plan->ports[i].info;
        if (!tern_shape_equal(&info->shape, &inputs[i].view.shape)) {
            tern_stop(job, TERN_INVALID_ARGUMENT, "input '%s' is %s in its file, but %s in the engine", info->name,
                      tern_shape_text(&inputs[i].view.shape).text, tern_shape_text(&info->shape).text);
        }
        tern_require(job, tern_engine_write(engine, i, inputs[i].data, info->bytes, &error), &error);
    }
    settle_state(job, c, inputs + engine->plan->input_count);
    engine->random_state = engine->seed;
    tern_require(job, tern_engine_run(engine, &error), &error);
    for (int i = 0; i < engine->plan->output_count; i++) {
        compare(job, c, i, &outputs[i]);
    }
}

tern_status tern_engine_check(tern_engine *engine, const char *folder, double tolerance, tern_error *error) {
    TERN_TRY(tern_engine_require_idle(engine, error));
    if (!folder || !(tolerance >= 0 && tolerance < 1)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "the folder must not be NULL, and the tolerance must be below 1 and not negative");
    }
    if (engine->plan->camera_count > 0) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "this engine takes frames, not the tensors of a data set; use tern_model_check()");
    }
    const uint64_t random_state = engine->random_state;
    if (tolerance == 0) {
        tolerance = engine->info.precision == TERN_PRECISION_FP16 ? 5e-2 : 1e-3;
    }
    tern_status status = TERN_OK;
    for (checking c = {engine, folder, tolerance, 0, false}; !c.finished && status == TERN_OK; c.set++) {
        tern_pool pool = {0};
        status = tern_attempt(&pool, check_set, &c, error);
        tern_pool_free(&pool);
    }
    engine->random_state = random_state;
    engine->carries_state = false;
    return status;
}

tern_status tern_model_check(const tern_model *model, const tern_engine_options *options, const char *folder,
                             double tolerance, tern_error *error) {
    tern_engine_options plain = options ? *options : (tern_engine_options){0};
    plain.vision = NULL;
    plain.state_count = 0;
    plain.more_plan_count = 0;
    tern_engine *engine;
    TERN_TRY(tern_engine_create(model, &plain, &engine, error));
    tern_status status = tern_engine_check(engine, folder, tolerance, error);
    tern_engine_destroy(engine);
    return status;
}
