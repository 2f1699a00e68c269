/* Several plans and batches in one engine, and engines that share weights, on each back end. The judge is always an
 * engine that was made for one shape alone. The model's numbers are small and whole, so results are equal exactly. */
#include "support/configurations.h"
#include "support/libraries.h"
#include "support/models.h"
#include "support/vulkan_spy.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_VALUES = 4 * 3 * 20 * 20 };

static tern_error error;
static message file;
static tern_model *model;
static tern_engine *engine;
static tern_engine_options on_backend;
static simulator_state *simulator;

#define OK(call) cr_assert_eq(call, TERN_OK, "%s", error.message)
#define REFUSED(call, status, text) expect_error(call, &error, status, text)

static void load_model(void) {
    file = open_network();
    OK(tern_model_load_memory(file.bytes, file.size, &model, &error));
}

static void destroy_all(void) {
    tern_engine_destroy(engine);
    tern_model_destroy(model);
    cr_expect(!spy.instances && (!simulator || !simulator->objects), "something is left on the device");
    cr_expect_eq(spy.messages, 0, "the validation layer complained");
}

TestSuite(plans, .init = load_model, .fini = destroy_all);

static void use_cpu(void) {
    on_backend = (tern_engine_options){.backend = "cpu", .threads = 2};
}

/* As a discrete GPU, which is timed, and whose inputs and outputs are copied. */
static void use_vulkan(void) {
    spy.discrete = true;
    on_backend = (tern_engine_options){.backend = "vulkan"};
}

static void use_cuda(void) {
    simulator = simulate("tx2", NULL);
    on_backend = (tern_engine_options){.backend = "cuda", .cudnn = TERN_CUDNN_OFF};
}

static void use_cudnn(void) {
    simulator = simulate("orin", NULL);
    on_backend = (tern_engine_options){.backend = "cuda", .cudnn = TERN_CUDNN_FORCE, .memory_limit = 4 << 20};
}

#define ON_EACH_BACKEND(name)    \
    static void name(void);      \
    Test(plans, name##_cpu) {    \
        use_cpu();               \
        name();                  \
    }                            \
    Test(plans, name##_vulkan) { \
        use_vulkan();            \
        name();                  \
    }                            \
    Test(plans, name##_cuda) {   \
        use_cuda();              \
        name();                  \
    }                            \
    Test(plans, name##_cudnn) {  \
        use_cudnn();             \
        name();                  \
    }                            \
    static void name(void)

#define SHAPE_OF_X(rows, side) (&(tern_input_shape){"x", S(rows, 3, side, side)})

/* Each run adds to its results the number of runs before it. */
static tern_engine_options options_for(const tern_input_shape *shape) {
    static const tern_state counting_runs = {"count", "next"};
    tern_engine_options options = on_backend;
    options.shapes = shape;
    options.shape_count = shape ? 1 : 0;
    options.states = &counting_runs;
    options.state_count = 1;
    return options;
}

static tern_status create(tern_engine_options options, tern_engine **made) {
    return tern_engine_create(model, &options, made, &error);
}

static tern_status add_plan(tern_engine_options options, int *plan) {
    return tern_engine_add_plan(engine, model, &options, plan, &error);
}

typedef struct results {
    float values[MOST_VALUES];
    size_t count;
} results;

static tern_status read_results(const tern_engine *from, results *got, tern_error *problem) {
    got->count = tern_engine_output(from, 0)->bytes / sizeof(float);
    return tern_engine_read(from, 0, got->values, sizeof got->values, problem);
}

static tern_status write_and_run(tern_engine *on, results *got, tern_error *problem) {
    TERN_TRY(write_pattern(on, 3, problem));
    TERN_TRY(tern_engine_run(on, problem));
    return read_results(on, got, problem);
}

/* What the first run of a CPU engine for this one shape gives. */
static results alone(int rows, int side) {
    tern_engine_options options = options_for(SHAPE_OF_X(rows, side));
    options.backend = "cpu";
    tern_engine *judge;
    results expected;
    OK(tern_engine_create(model, &options, &judge, &error));
    OK(write_and_run(judge, &expected, &error));
    tern_engine_destroy(judge);
    return expected;
}

static bool agrees(const results *got, const results *expected, int runs_before) {
    bool is_same = got->count == expected->count;
    for (size_t i = 0; i < got->count && is_same; i++) {
        is_same = got->values[i] == expected->values[i] + (float)runs_before;
    }
    return is_same;
}

static void expect_run(tern_engine *on, int rows, int side, int runs_before) {
    results got;
    results expected = alone(rows, side);
    OK(write_and_run(on, &got, &error));
    cr_assert(agrees(&got, &expected, runs_before), "wrong for %d rows of side %d, after %d runs", rows, side,
              runs_before);
}

static tern_engine_info sizes_alone(int rows, int side) {
    tern_engine *lone;
    OK(create(options_for(SHAPE_OF_X(rows, side)), &lone));
    tern_engine_info info = *tern_engine_describe(lone);
    tern_engine_destroy(lone);
    return info;
}

ON_EACH_BACKEND(listed_plans_share_weights_arena_and_state) {
    const int sides[] = {9, 20, 12};
    tern_plan_shapes more[] = {{.shapes = SHAPE_OF_X(1, sides[1]), 1}, {.shapes = SHAPE_OF_X(1, sides[2]), 1}};
    tern_engine_options options = options_for(SHAPE_OF_X(1, sides[0]));
    options.more_plans = more;
    options.more_plan_count = 2;
    OK(create(options, &engine));
    const tern_engine_info *info = tern_engine_describe(engine);
    cr_assert(info->plan == 0 && info->plan_count == 3);
    for (int run = 0; run < 6; run++) {
        OK(tern_engine_use_plan(engine, run % 3, &error));
        cr_assert_eq(tern_engine_input(engine, 0)->shape.dims[3], sides[run % 3]);
        expect_run(engine, 1, sides[run % 3], run);
    }
    tern_engine_info largest = sizes_alone(1, 20);
    cr_assert_eq(info->weight_bytes, largest.weight_bytes);
    cr_assert_eq(info->arena_bytes, largest.arena_bytes);
    cr_assert_gt(info->io_bytes, largest.io_bytes);

    results stale;
    OK(tern_engine_use_plan(engine, 1, &error));
    REFUSED(read_results(engine, &stale, &error), TERN_INVALID_ARGUMENT, "run the engine first");
    OK(tern_engine_run(engine, &error)); /* Its input is still there. */
}

ON_EACH_BACKEND(a_larger_plan_is_added_and_removed) {
    OK(create(options_for(SHAPE_OF_X(1, 9)), &engine));
    const tern_engine_info *info = tern_engine_describe(engine);
    const tern_engine_info before = *info;
    expect_run(engine, 1, 9, 0);

    int plan;
    OK(add_plan(options_for(SHAPE_OF_X(2, 20)), &plan));
    cr_assert(plan == 1 && info->plan == 0 && info->arena_bytes > before.arena_bytes);
    results kept;
    results expected = alone(1, 9);
    OK(read_results(engine, &kept, &error));
    cr_assert(agrees(&kept, &expected, 0), "the last run's output was lost");
    expect_run(engine, 1, 9, 1);
    OK(tern_engine_use_plan(engine, plan, &error));
    expect_run(engine, 2, 20, 2);

    REFUSED(tern_engine_remove_plan(engine, plan, &error), TERN_INVALID_ARGUMENT, "is in use");
    OK(tern_engine_use_plan(engine, 0, &error));
    OK(tern_engine_remove_plan(engine, plan, &error));
    REFUSED(tern_engine_use_plan(engine, plan, &error), TERN_INVALID_ARGUMENT, "no plan 1");
    cr_assert_eq(info->total_bytes, before.total_bytes);
    expect_run(engine, 1, 9, 3);

    /* The weights outlast the plan that packed them. */
    OK(add_plan(options_for(SHAPE_OF_X(1, 10)), &plan));
    OK(tern_engine_use_plan(engine, plan, &error));
    OK(tern_engine_remove_plan(engine, 0, &error));
    expect_run(engine, 1, 10, 4);
}

static tern_engine_options with_batch(const tern_input_shape *shape, int most) {
    tern_engine_options options = options_for(shape);
    options.most_batch = most;
    return options;
}

ON_EACH_BACKEND(each_run_chooses_its_batch) {
    OK(create(with_batch(SHAPE_OF_X(TERN_OPEN, 10), 4), &engine));
    const tern_engine_info *info = tern_engine_describe(engine);
    cr_assert(info->batch == 4 && info->most_batch == 4 && info->plan_count == 1);
    const int batches[] = {4, 1, 3, 2, 4};
    for (int run = 0; run < TERN_COUNT(batches); run++) {
        OK(tern_engine_set_batch(engine, batches[run], &error));
        REFUSED(tern_engine_run(engine, &error), TERN_INVALID_ARGUMENT, "has no value");
        expect_run(engine, batches[run], 10, run);
    }
    tern_engine_info largest = sizes_alone(4, 10);
    cr_assert(info->weight_bytes == largest.weight_bytes && info->io_bytes == largest.io_bytes);
    REFUSED(tern_engine_set_batch(engine, 5, &error), TERN_INVALID_ARGUMENT, "from 1 to 4");
    REFUSED(tern_engine_set_batch(engine, 0, &error), TERN_INVALID_ARGUMENT, "from 1 to 4");
}

Test(plans, a_bound_buffer_serves_every_batch) {
    static float input[4 * 3 * 10 * 10];
    use_cpu();
    OK(create(with_batch(SHAPE_OF_X(TERN_OPEN, 10), 4), &engine));
    OK(tern_engine_set_batch(engine, 1, &error));
    tern_buffer one_row = {.address = input, .size = sizeof input / 4};
    REFUSED(tern_engine_bind_input(engine, 0, &one_row, &error), TERN_INVALID_ARGUMENT, "4x3x10x10 takes");

    results got = {0};
    results expected = alone(3, 10);
    OK(tern_engine_bind_output(engine, 0, &(tern_buffer){.address = got.values, .size = sizeof got.values}, &error));
    OK(tern_engine_set_batch(engine, 3, &error));
    OK(write_pattern(engine, 3, &error));
    OK(tern_engine_run(engine, &error));
    got.count = expected.count;
    cr_assert(agrees(&got, &expected, 0) && got.values[got.count] == 0);
}

/* The count is of tern's own calls, and not of a driver's. */
ON_EACH_BACKEND(choosing_allocates_nothing) {
    tern_engine_options options = options_for(SHAPE_OF_X(1, 9));
    options.more_plans = &(tern_plan_shapes){SHAPE_OF_X(TERN_OPEN, 10), 1, .most_batch = 2};
    options.more_plan_count = 1;
    OK(create(options, &engine));
    int on_device = simulator ? simulator->objects : spy.allocations;
    results got;
    system_fault.calls = 0;
    bool failed = tern_engine_use_plan(engine, 1, NULL) || write_and_run(engine, &got, NULL) ||
                  tern_engine_set_batch(engine, 1, NULL) || write_and_run(engine, &got, NULL) ||
                  tern_engine_use_plan(engine, 0, NULL) || write_and_run(engine, &got, NULL);
    int calls = system_fault.calls;
    cr_assert(!failed && calls == 0, "%d allocations", calls);
    cr_assert_eq(simulator ? simulator->objects : spy.allocations, on_device);
}

/* ---- Failures ---- */

/* Fails each call in turn while a plan is added that needs a larger arena, and weights of its own. */
static void fail_each_call(int *calls, int *failing_call, int stride) {
    /* A change in one weight, which is 1 in the file, makes another model. */
    message other_file = open_network();
    uint8_t *one = memmem(other_file.bytes, other_file.size, &(float){1}, sizeof(float));
    memcpy(one, &(float){3}, sizeof(float));
    tern_model *other;
    OK(tern_model_load_memory(other_file.bytes, other_file.size, &other, &error));
    const tern_engine_options added = with_batch(SHAPE_OF_X(TERN_OPEN, 10), 2);
    const results expected = alone(1, 9);

    int refusals = 0;
    int runs = 0;
    for (int call = 1;; call += stride) {
        if (!engine) {
            OK(create(options_for(SHAPE_OF_X(1, 9)), &engine));
            runs = 0;
        }
        const tern_engine_info before = *tern_engine_describe(engine);
        int plan = -1;
        *calls = 0;
        *failing_call = call;
        tern_status status = tern_engine_add_plan(engine, other, &added, &plan, &error);
        *failing_call = 0;
        bool has_failed_one = *calls >= call;
        if (status == TERN_OK) {
            OK(tern_engine_remove_plan(engine, plan, &error));
        } else {
            cr_assert(has_failed_one && plan == -1 && error.message[0], "%s", error.message);
            refusals++;
        }
        results got;
        if (status == TERN_RECREATE_ENGINE) {
            cr_assert_eq(write_and_run(engine, &got, &error), TERN_RECREATE_ENGINE);
            tern_engine_destroy(engine);
            engine = NULL;
            continue;
        }
        const tern_engine_info *after = tern_engine_describe(engine);
        cr_assert(after->plan_count == 1 && after->total_bytes == before.total_bytes, "after call %d", call);
        OK(write_and_run(engine, &got, &error));
        cr_assert(agrees(&got, &expected, runs), "wrong after call %d failed", call);
        runs++;
        if (!has_failed_one) {
            break;
        }
    }
    cr_assert_gt(refusals, 3);
    tern_model_destroy(other);
}

/* A software driver compiles every kernel again for each attempt, and the simulator runs them. */
static int stride_for_gpus(void) {
    return test_sampling() | 1;
}

ON_EACH_BACKEND(a_failed_allocation_leaves_the_engine_as_it_was) {
    bool is_cpu = strcmp(on_backend.backend, "cpu") == 0;
    spy.hasty = true;
    on_backend.tuning = TERN_TUNING_RULES;
    fail_each_call(&system_fault.calls, &system_fault.failing_call, is_cpu ? 1 : 4 * stride_for_gpus() + 1);
}

Test(plans, so_does_a_failed_call_of_cuda) {
    use_cudnn();
    on_backend.tuning = TERN_TUNING_RULES;
    fail_each_call(&simulator->calls, &simulator->failing_call, stride_for_gpus());
}

Test(plans, and_a_failed_call_of_vulkan) {
    use_vulkan();
    spy.hasty = true;
    on_backend.tuning = TERN_TUNING_RULES;
    fail_each_call(&spy.fault.calls, &spy.fault.failing_call, stride_for_gpus());
}

Test(plans, the_limit_counts_every_plan) {
    use_cpu();
    tern_engine_options options = options_for(SHAPE_OF_X(1, 9));
    options.more_plans = &(tern_plan_shapes){.shapes = SHAPE_OF_X(1, 20), 1};
    options.more_plan_count = 1;
    options.plan_only = true;
    OK(create(options, &engine));
    size_t planned = tern_engine_describe(engine)->total_bytes;
    tern_engine_destroy(engine);

    options.plan_only = false;
    options.memory_limit = planned - 1;
    REFUSED(create(options, &engine), TERN_OUT_OF_MEMORY, "in plan 1, the model needs");
    options.memory_limit = planned;
    OK(create(options, &engine));
    cr_assert_eq(tern_engine_describe(engine)->total_bytes, planned);
    int plan;
    REFUSED(add_plan(options_for(SHAPE_OF_X(1, 10)), &plan), TERN_OUT_OF_MEMORY, "more than the limit");
}

Test(plans, mistakes_are_named) {
    int plan;
    use_cpu();
    REFUSED(create(with_batch(SHAPE_OF_X(2, 9), 4), &engine), TERN_INVALID_ARGUMENT, "no input has an open axis");
    REFUSED(create(with_batch(SHAPE_OF_X(TERN_OPEN, 9), 257), &engine), TERN_INVALID_ARGUMENT, "most_batch");
    OK(create(options_for(SHAPE_OF_X(1, 9)), &engine));
    REFUSED(tern_engine_set_batch(engine, 1, &error), TERN_INVALID_ARGUMENT, "create it with most_batch");
    tern_engine_options stateless = options_for(SHAPE_OF_X(1, 9));
    stateless.state_count = 0;
    REFUSED(add_plan(stateless, &plan), TERN_INVALID_ARGUMENT, "share the same 1");
    for (int i = 1; i < TERN_MAX_PLANS; i++) {
        OK(add_plan(options_for(SHAPE_OF_X(1, 9)), &plan));
    }
    REFUSED(add_plan(options_for(SHAPE_OF_X(1, 9)), &plan), TERN_INVALID_ARGUMENT, "only 64 plans");
    OK(write_pattern(engine, 0, &error));
    OK(tern_engine_submit(engine, &error));
    REFUSED(tern_engine_use_plan(engine, 1, &error), TERN_STILL_RUNNING, "in progress");
    REFUSED(tern_engine_remove_plan(engine, 1, &error), TERN_STILL_RUNNING, "in progress");

    tern_engine *second;
    tern_engine_options sharing = options_for(SHAPE_OF_X(1, 9));
    sharing.share_weights_with = engine;
    sharing.precision = TERN_PRECISION_FP16;
    REFUSED(create(sharing, &second), TERN_INVALID_ARGUMENT, "another precision");
    sharing.backend = "vulkan";
    REFUSED(create(sharing, &second), TERN_INVALID_ARGUMENT, "another back end");
}

/* ---- Sharing ---- */

typedef struct runner {
    tern_engine *engine;
    results expected;
} runner;

static void *run_a_few_times(void *context) {
    const runner *r = context;
    for (int run = 0; run < 4; run++) {
        results got;
        if (write_and_run(r->engine, &got, NULL) != TERN_OK || !agrees(&got, &r->expected, run)) {
            return NULL;
        }
    }
    return context;
}

static void share_and_destroy(bool first_goes_first) {
    tern_engine *first;
    tern_engine *second;
    OK(create(options_for(SHAPE_OF_X(1, 9)), &first));
    tern_engine_options options = options_for(SHAPE_OF_X(1, 12));
    options.share_weights_with = first;
    options.backend = NULL;
    OK(create(options, &second));
    const tern_engine_info *info = tern_engine_describe(second);
    cr_assert_str_eq(info->backend, on_backend.backend);
    cr_assert_eq(info->weight_bytes + info->shared_weight_bytes, tern_engine_describe(first)->weight_bytes);
    cr_assert_leq(info->weight_bytes, 256, "more than its state");

    runner runners[] = {{first, alone(1, 9)}, {second, alone(1, 12)}};
    pthread_t thread;
    void *succeeded;
    cr_assert_eq(pthread_create(&thread, NULL, run_a_few_times, &runners[0]), 0);
    cr_assert(run_a_few_times(&runners[1]));
    cr_assert(pthread_join(thread, &succeeded) == 0 && succeeded);

    tern_engine_destroy(first_goes_first ? first : second);
    expect_run(first_goes_first ? second : first, 1, first_goes_first ? 12 : 9, 4);
    tern_engine_destroy(first_goes_first ? second : first);
}

ON_EACH_BACKEND(engines_share_weights_and_go_in_any_order) {
    share_and_destroy(true);
    share_and_destroy(false);
}

/* Each step has a copy of its own, as some exporters write them. None reads the model's input, since a layer that does
 * may have another kernel, with another packing. */
static void unrolled(tern_graph *g, const void *steps, const tern_engine_options *options) {
    (void)options;
    tern_value *x = tern_unary(g, TERN_FN_TANH, real_input(g, S(16, 16)));
    for (int step = 0; step < *(const int *)steps; step++) {
        x = tern_unary(g, TERN_FN_TANH, tern_matmul(g, x, counting(g, S(16, 16))));
    }
    tern_graph_output(g, "y", x);
    tern_graph_finish(g);
}

ON_EACH_BACKEND(a_layer_that_is_used_many_times_is_packed_once) {
    on_backend.plan_only = true;
    OK(tern_engine_create_from(unrolled, &(int){1}, &on_backend, &engine, &error));
    size_t once = tern_engine_describe(engine)->weight_bytes;
    tern_engine_destroy(engine);
    on_backend.plan_only = false;
    OK(tern_engine_create_from(unrolled, &(int){10}, &on_backend, &engine, &error));
    cr_assert(once >= sizeof(float[16][16]) && tern_engine_describe(engine)->weight_bytes == once);
}

/* ---- Frames ---- */

enum { INPUT_SIDE = 8 };

/* A frame of one grey level gives a result that differs from that of any other level. */
static float result_for(int row) {
    results got;
    OK(tern_engine_reset_state(engine, &error));
    OK(tern_engine_run(engine, &error));
    OK(read_results(engine, &got, &error));
    return got.values[got.count / (size_t)tern_engine_output(engine, 0)->shape.dims[0] * (size_t)row];
}

static void fill_frame(int row, int level) {
    size_t size;
    void *frame = tern_engine_frame_buffer(engine, 0, row, 0, &size);
    memset(frame, level, size);
}

static tern_frame_input camera(const tern_frame_layout *layout) {
    static const tern_preparation plain_levels = {.shrinking = TERN_SHRINK_BILINEAR};
    return (tern_frame_input){.layouts = layout,
                              .preparation = &plain_levels,
                              .import_count = 1,
                              .model_width = INPUT_SIDE,
                              .model_height = INPUT_SIDE};
}

ON_EACH_BACKEND(plans_have_frames_of_their_own_and_batches_share_them) {
    tern_frame_input small = camera(&(tern_frame_layout){.width = 16, .height = 16});
    tern_frame_input large = camera(&(tern_frame_layout){.width = 32, .height = 16});
    tern_engine_options options = options_for(NULL);
    options.vision = &(tern_vision){.frames = &small, 1};
    options.more_plans = &(tern_plan_shapes){.frames = &large, .most_batch = 3};
    options.more_plan_count = 1;
    OK(create(options, &engine));
    fill_frame(0, 1);
    const float unit = result_for(0);
    cr_assert_neq(unit, 0);

    OK(tern_engine_use_plan(engine, 1, &error));
    for (int row = 0; row < 3; row++) {
        fill_frame(row, 2 + row);
    }
    cr_assert_eq(result_for(2), 4 * unit);
    OK(tern_engine_set_batch(engine, 2, &error));
    cr_assert_eq(tern_engine_output(engine, 0)->shape.dims[0], 2);
    cr_assert_eq(result_for(1), 3 * unit);
    OK(tern_engine_use_plan(engine, 0, &error));
    cr_assert_eq(result_for(0), unit);
}

static void an_imported_frame_is_released(void) {
    enum { PAGE = 4096 };
    tern_frame_input input = camera(&(tern_frame_layout){.width = 16, .height = 16});
    tern_engine_options options = options_for(NULL);
    options.vision = &(tern_vision){.frames = &input, 1};
    OK(create(options, &engine));
    fill_frame(0, 1);
    const float unit = result_for(0);
    for (int level = 2; level < 5; level++) {
        int buffer;
        tern_buffer memory = {.address = memset(aligned_alloc(PAGE, PAGE), level, PAGE), .size = PAGE};
        OK(tern_engine_import_frame(engine, 0, 0, &memory, &buffer, &error));
        REFUSED(tern_engine_import_frame(engine, 0, 0, &memory, &buffer, &error), TERN_INVALID_ARGUMENT, "release one");
        OK(tern_engine_use_frame(engine, 0, 0, buffer, &error));
        cr_assert_eq(result_for(0), (float)level * unit);
        OK(tern_engine_release_frame(engine, 0, 0, buffer, &error));
        free(memory.address);
        REFUSED(tern_engine_run(engine, &error), TERN_INVALID_ARGUMENT, "was released");
        REFUSED(tern_engine_use_frame(engine, 0, 0, buffer, &error), TERN_INVALID_ARGUMENT, "no buffer");
        REFUSED(tern_engine_release_frame(engine, 0, 0, buffer, &error), TERN_INVALID_ARGUMENT, "imported no buffer");
    }
    OK(tern_engine_use_frame(engine, 0, 0, 0, &error));
    cr_assert_eq(result_for(0), unit);
}

Test(plans, an_imported_frame_is_released_cpu) {
    use_cpu();
    an_imported_frame_is_released();
}

Test(plans, an_imported_frame_is_released_vulkan) {
    on_backend = (tern_engine_options){.backend = "vulkan"};
    an_imported_frame_is_released();
}
