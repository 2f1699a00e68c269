/* The Vulkan back end's plumbing. Its kernels are tested with every back end's. */
#include "engine/engine.h"
#include "graph/quantization.h"
#include "support/configurations.h"
#include "support/libraries.h"
#include "support/vulkan_spy.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static tern_error error;
static tern_engine *engine;

#define OK(call) cr_assert_eq(call, TERN_OK, "%s", error.message)
#define OPTIONS(...) ((tern_engine_options){__VA_ARGS__})
#define ON_VULKAN OPTIONS(.backend = "vulkan")

/* The sum of x + w. */
static void two_steps(tern_graph *g, const void *source, const tern_engine_options *options) {
    (void)source, (void)options;
    tern_graph_output(g, "y", tern_reduce(g, tern_add(g, real_input(g, S(4)), counting(g, S(4))), TERN_REDUCE_SUM, 0));
    tern_graph_finish(g);
}

static void destroy_engine(void) {
    tern_engine_destroy(engine);
    engine = NULL;
}

TestSuite(vulkan, .fini = destroy_engine);

static tern_status create(tern_engine_options options) {
    destroy_engine();
    return tern_engine_create_from(two_steps, &spy, &options, &engine, &error);
}

static void write_input(float x) {
    OK(tern_engine_write(engine, 0, (float[]){x, x, x, x}, 4 * sizeof x, &error));
}

static void expect_run(float x) {
    float y;
    write_input(x);
    OK(tern_engine_run(engine, &error));
    OK(tern_engine_read(engine, 0, &y, sizeof y, &error));
    cr_assert_eq(y, 4 * x + 6);
}

Test(vulkan, a_frame_is_one_submission_of_what_was_recorded) {
    for (int variant = 0; variant < 4; variant++) {
        destroy_engine();
        spy = (vulkan_spy){.discrete = variant & 1, .incoherent = variant & 2};
        OK(create(ON_VULKAN));
        vulkan_spy loaded = spy;
        for (int frame = 0; frame < 3; frame++) {
            expect_run((float)frame);
        }
        cr_assert(spy.submissions == loaded.submissions + 3 && spy.allocations == loaded.allocations &&
                  spy.dispatches == loaded.dispatches);
    }
}

Test(vulkan, the_validation_layer_sees_a_missing_barrier) {
    spy.drops_barriers = true;
    OK(create(ON_VULKAN));
    cr_assert_gt(spy.messages, 0);
}

static void expect_passed_over(const char *reason) {
    vulkan_spy before = spy;
    expect_error(create(ON_VULKAN), &error, TERN_BACKEND_UNAVAILABLE, reason);
    spy = before;
    OK(create(OPTIONS(0)));
    cr_assert_str_eq(tern_engine_describe(engine)->backend, "cpu");
    cr_assert(strstr(tern_engine_describe(engine)->reason, reason));
    expect_run(1);
}

Test(vulkan, auto_moves_on) {
    missing_library = "vulkan";
    expect_passed_over("no Vulkan loader");
    missing_library = NULL;
    spy = (vulkan_spy){.no_device = true};
    expect_passed_over("no device has Vulkan 1.1");
    for (int allocation = 1; allocation <= 7; allocation++) {
        spy = (vulkan_spy){.discrete = true, .failing_allocation = allocation};
        expect_passed_over("ran out of memory while reserving");
    }
}

Test(vulkan, auto_takes_a_gpu_but_no_software_driver) {
    OK(create(ON_VULKAN));
    bool is_software = strstr(tern_engine_describe(engine)->device_name, "software");
    OK(create(OPTIONS(0)));
    cr_assert_str_eq(tern_engine_describe(engine)->backend, is_software ? "cpu" : "vulkan");
    destroy_engine();
    spy.discrete = true;
    OK(create(OPTIONS(0)));
    cr_assert_str_eq(tern_engine_describe(engine)->backend, "vulkan");
}

Test(vulkan, a_lost_device_ends_the_engine) {
    float y;
    OK(create(ON_VULKAN));
    expect_run(1);
    spy.lost = true;
    expect_error(tern_engine_run(engine, &error), &error, TERN_RECREATE_ENGINE, "the device was lost");
    spy.lost = false;
    expect_error(tern_engine_run(engine, &error), &error, TERN_RECREATE_ENGINE, "the device was lost");
    expect_error(tern_engine_read(engine, 0, &y, sizeof y, &error), &error, TERN_INVALID_ARGUMENT, "no value");
    OK(create(ON_VULKAN));
    expect_run(2);
}

Test(vulkan, a_slow_run_goes_on_and_a_hung_one_ends_the_engine) {
    OK(create(ON_VULKAN));
    write_input(1);
    OK(tern_engine_submit(engine, &error));
    spy.hung = true;
    expect_error(tern_engine_wait(engine, 1000, &error), &error, TERN_STILL_RUNNING, "not finished");
    spy.hung = false;
    OK(tern_engine_wait(engine, TERN_WAIT_FOREVER, &error));
    spy.hung = true;
    expect_error(tern_engine_run(engine, &error), &error, TERN_RECREATE_ENGINE, "stopped responding");
    destroy_engine();
    spy.hung = false;
    OK(create(ON_VULKAN));
    expect_run(2);
}

Test(vulkan, host_memory_cannot_be_bound) {
    float x[4];
    OK(create(ON_VULKAN));
    expect_error(tern_engine_bind_input(engine, 0, &(tern_buffer){.address = x, .size = sizeof x}, &error), &error,
                 TERN_INVALID_ARGUMENT, "'x0' is on cpu:0, but the engine is on vulkan:");
}

Test(vulkan, profiles_with_timestamps) {
    double step_ms[2] = {-1, -1};
    OK(create(OPTIONS(.backend = "vulkan", .gpu_priority = TERN_PRIORITY_LOW)));
    write_input(1);
    OK(tern_engine_profile(engine, step_ms, 2, &error));
    cr_assert(step_ms[0] >= 0 && step_ms[1] >= 0 && step_ms[0] + step_ms[1] > 0 && step_ms[0] + step_ms[1] < 60000);
    expect_run(3);
}

Test(vulkan, a_cache_is_used_only_if_it_is_sound) {
    char path[] = "/tmp/tern-cache-XXXXXX";
    close(mkstemp(path));
    size_t size;
    OK(create(OPTIONS(.backend = "vulkan", .cache_path = path)));
    const void *contents = tern_engine_cache(engine, &size);
    cr_assert(size > 0 && spy.cache_bytes_given == 0);
    char *bytes = memcpy(malloc(size), contents, size);

    OK(create(OPTIONS(.backend = "vulkan", .cache_path = path)));
    cr_assert_gt(spy.cache_bytes_given, 0);
    cr_assert_eq(truncate(path, (off_t)size - 1), 0);
    for (int load = 0; load < 2; load++) { /* The first rebuilds it. */
        OK(create(OPTIONS(.backend = "vulkan", .cache_path = path)));
        cr_assert_eq(spy.cache_bytes_given > 0, load == 1);
    }
    for (int damaged = 0; damaged < 2; damaged++, bytes[size - 1] ^= 1) {
        OK(create(
            OPTIONS(.backend = "vulkan", .cache_data = bytes, .cache_size = size, .cache_path = "/nonexistent/cache")));
        cr_assert_eq(spy.cache_bytes_given > 0, !damaged);
        expect_run(1);
    }
    free(bytes);
    unlink(path);
}

Test(vulkan, a_priority_that_is_refused_becomes_normal) {
    spy.refuses_priorities = true;
    OK(create(OPTIONS(.backend = "vulkan", .gpu_priority = TERN_PRIORITY_HIGH)));
    cr_assert(strstr(tern_engine_describe(engine)->details, "did not permit"));
    expect_run(1);
}

/* `source` says how many rows it has. */
static void three_products(tern_graph *g, const void *source, const tern_engine_options *options) {
    (void)options;
    tern_value *x = real_input(g, S(*(const int *)source, 48));
    for (int i = 0; i < 3; i++) {
        x = tern_matmul(g, x, tern_with(g, TERN_FN_DIV, counting(g, S(48, 48)), 5e4 + i));
    }
    tern_graph_output(g, "y", x);
    tern_graph_finish(g);
}

static void create_products(int rows, tern_engine_options options) {
    destroy_engine();
    OK(tern_engine_create_from(three_products, &rows, &options, &engine, &error));
}

Test(vulkan, timing_chooses_tiles_once_and_changes_no_bit) {
    static float x[9 * 48];
    static float by_rules[9 * 48];
    static float by_timing[9 * 48];
    char path[] = "/tmp/tern-cache-XXXXXX";
    close(mkstemp(path));
    for (int i = 0; i < TERN_COUNT(x); i++) {
        x[i] = 1.0F / (float)(i + 3);
    }
    for (int load = 0; load < 3; load++) {
        spy = (vulkan_spy){.discrete = true};
        create_products(9, OPTIONS(.backend = "vulkan", .cache_path = path,
                                   .tuning = load ? TERN_TUNING_TIMED : TERN_TUNING_RULES));
        const int checked = load < 2 ? 2 : 0;
        const int timed = load == 1 ? 3 : 0;
        cr_assert_eq(spy.pipelines, timed + checked + 1);
        OK(tern_engine_write(engine, 0, x, sizeof x, &error));
        OK(tern_engine_run(engine, &error));
        OK(tern_engine_read(engine, 0, load ? by_timing : by_rules, sizeof x, &error));
        if (load) {
            cr_assert_arr_eq(by_timing, by_rules, sizeof x);
        }
        destroy_engine();
    }
    unlink(path);
}

/* The first pipeline is the plain kernel's, and the second is the one that is checked against it. */
Test(vulkan, a_tuned_kernel_that_is_wrong_gives_way_to_the_plain_one) {
    static float x[9 * 48];
    static float y[2][9 * 48];
    for (int i = 0; i < TERN_COUNT(x); i++) {
        x[i] = 1.0F / (float)(i + 3);
    }
    for (int load = 0; load < 4; load++) {
        const int is_wrong = load % 2;
        destroy_engine();
        spy = (vulkan_spy){.discrete = true, .incoherent = true, .idle_pipeline = is_wrong ? 2 : 0};
        create_products(9, OPTIONS(.backend = "vulkan", .tuning = TERN_TUNING_RULES,
                                   .precision = load < 2 ? TERN_PRECISION_FP32 : TERN_PRECISION_FP16));
        const tern_engine_info *info = tern_engine_describe(engine);
        cr_assert_eq(info->fallback_count > 0, is_wrong);
        cr_assert_eq(strstr(info->details, "failed their check") != NULL, is_wrong);
        cr_assert_eq(strcmp(tern_engine_step(engine, 0)->kernel, "gemm") == 0, is_wrong);
        OK(tern_engine_write(engine, 0, x, sizeof x, &error));
        OK(tern_engine_run(engine, &error));
        OK(tern_engine_read(engine, 0, y[is_wrong], sizeof x, &error));
        for (int i = 0; i < TERN_COUNT(x) && is_wrong; i++) {
            cr_assert_float_eq(y[1][i], y[0][i], 1e-2 * y[0][i]);
        }
    }
}

/* The work is not really done. */
Test(vulkan, a_heavy_run_is_several_submissions) {
    enum { ROWS = 600000 };
    create_products(ROWS, OPTIONS(.backend = "vulkan", .tuning = TERN_TUNING_RULES));
    void *x = calloc(ROWS, sizeof(float[48]));
    OK(tern_engine_write(engine, 0, x, ROWS * sizeof(float[48]), &error));
    free(x);
    spy.submissions = 0;
    spy.drops_work = true;
    OK(tern_engine_run(engine, &error));
    cr_assert_eq(spy.submissions, 3);
}

/* Large enough for tiles to keep a device busy, and with part of a tile left over on every side. */
static void wide_products(trial *t) {
    tern_graph *g = t->graph;
    trial_output(t, tern_matmul(g, trial_input(t, TERN_FLOAT32, S(1070, 45), ordinary),
                                trial_constant(t, TERN_FLOAT32, S(45, 83), ordinary)));
    tern_params params = {.dense = {.window = {{2, 2}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, .groups = 1}};
    trial_output(t, TERN_EMIT(g, TERN_OP_CONV, &params, trial_input(t, TERN_FLOAT32, S(1, 12, 31, 35), ordinary),
                              trial_constant(t, TERN_FLOAT32, S(83, 12, 2, 2), ordinary)));
}

Test(vulkan, uses_cooperative_matrices_where_offered) {
    run_trials(VULKAN_FP16, wide_products, TERN_OP_MATMUL, 1);
    if (!spy.offers_matrices && !getenv("TERN_EXPECT_MATRICES")) {
        cr_skip_test("this driver or build has no cooperative matrices");
    }
    cr_assert_eq(spy.matrix_pipelines, 2, "%d pipelines used them", spy.matrix_pipelines);
}

/* With a range of 4 KiB, small tensors stand in for those of over 128 MiB. */
static void oversized(trial *t) {
    tern_graph *g = t->graph;
    tern_value *x = trial_input(t, TERN_FLOAT32, S(t->seed % 2 + 1, 4, 31, 12), ordinary);
    tern_value *weights = trial_constant(t, TERN_FLOAT32, S(4, 4, 3, 1), ordinary);
    tern_window window = {{3, 1}, {2, 1}, {1, 1}, {1, 0}, {1, 0}};
    tern_value *rows = tern_with(g, TERN_FN_DIV, tern_iota(g, 40, 0, 2), 2);
    spy.range = 4096;
    switch (t->seed) {
    case 0:
        x = TERN_EMIT(g, TERN_OP_CONV, (&(tern_params){.dense = {.window = window, .groups = 1}}), x, weights);
        break;
    case 1:
        x = TERN_EMIT(g, TERN_OP_POOL,
                      (&(tern_params){.pool = {.kind = TERN_POOL_AVERAGE_WITH_PADS, .window = window, .ceil_mode = 1}}),
                      x);
        break;
    case 2:
        x = TERN_EMIT(g, TERN_OP_CONV_TRANSPOSE, (&(tern_params){.dense = {.window = window, .groups = 1}}),
                      tern_slice(g, x, 2, 0, 13, 1), weights);
        break;
    case 3:
        x = TERN_EMIT(g, TERN_OP_SOFTMAX, (&(tern_params){.softmax = {3, 0}}),
                      tern_unary(g, TERN_FN_EXP, tern_reshape(g, x, S(2, 4, 93, 4))));
        break;
    case 4:
        x = TERN_EMIT(g, TERN_OP_RESIZE, NULL, x, rows, trial_constant(t, TERN_FLOAT32, S(40, 1), ordinary),
                      tern_iota(g, 12, 0, 2), counting(g, S(12, 1)));
        break;
    default:
        x = tern_matmul(g, trial_input(t, TERN_FLOAT32, S(2, 40), ordinary),
                        trial_constant(t, TERN_FLOAT32, S(40, 45), ordinary));
    }
    tern_graph_output(g, "y", x);
}

Test(vulkan, cuts_steps_to_fit_the_range) {
    run_trials(VULKAN_AT_ITS_LEAST, oversized, TERN_OP_COPY, 6);
}

static tern_value *quantized_layer(tern_graph *g, tern_value *x) {
    static int8_t levels[16 * 16];
    for (int i = 0; i < TERN_COUNT(levels); i++) {
        levels[i] = (int8_t)(i * 37);
    }
    tern_value *integers = tern_graph_constant(g, TERN_INT8, tern_array_dense(TERN_INT8, levels, &S(16, 16, 1, 1)));
    tern_value *weights = tern_scale_constant(g, integers, tern_real(g, 0.002), NULL, 0);
    tern_params params = {.dense = {.window = TERN_POINTWISE_WINDOW, .groups = 1}};
    return TERN_EMIT(g, TERN_OP_CONV, &params, tern_quantize(g, x, (tern_encoding){0.05F, 100}), weights);
}

static tern_value *learned_layer(tern_graph *g, tern_value *x, int filters, int side) {
    tern_value *angles = counting(g, S(filters, tern_dim(x, 1), side, side));
    tern_value *weights = tern_with(g, TERN_FN_DIV, tern_unary(g, TERN_FN_SIN, angles), 16);
    tern_params params = {
        .dense = {.window = {.kernel = {side, side}, .stride = {1, 1}, .dilation = {1, 1}}, .groups = 1}};
    return TERN_EMIT(g, TERN_OP_CONV, &params, x, weights);
}

static void one_of_each_tuned_kernel(tern_graph *g, const void *source, const tern_engine_options *options) {
    (void)source, (void)options;
    tern_value *x = quantized_layer(g, real_input(g, S(1, 16, 34, 34)));
    x = learned_layer(g, learned_layer(g, learned_layer(g, x, 64, 1), 64, 3), 32, 1);
    tern_graph_output(g, "y", TERN_EMIT(g, TERN_OP_SOFTMAX, (&(tern_params){.softmax = {1, 0}}), x));
    tern_graph_finish(g);
}

/* A check that is too strict would leave a sound GPU on the plain kernels. A software driver has no checks unless it
 * looks like a card. */
Test(vulkan, sound_kernels_pass_their_checks) {
    spy.discrete = true;
    tern_engine_options options = {.backend = "vulkan", .precision = TERN_PRECISION_FP16, .tuning = TERN_TUNING_RULES};
    OK(tern_engine_create_from(one_of_each_tuned_kernel, &spy, &options, &engine, &error));
    const tern_engine_info *info = tern_engine_describe(engine);
    char kernels[300] = "";
    for (int i = 0; i < info->step_count; i++) {
        tern_append(kernels, sizeof kernels, "%s ", tern_engine_step(engine, i)->kernel);
    }
    cr_assert_eq(info->fallback_count, 0, "%s", kernels);
    const bool has_matrices = strstr(info->details, "cooperative matrices") != NULL;
    cr_assert(!strstr(info->details, "FP16 arithmetic") || strstr(kernels, has_matrices ? "gemm_matrix" : "winograd"));
    cr_assert(!strstr(info->details, "shuffles") || strstr(kernels, "normalize_subgroups"));
    cr_assert_eq(strstr(kernels, "gemm_dot4") != NULL, strstr(info->device_name, "SwiftShader") == NULL);
}

static void strided_depthwise_layers(trial *t) {
    tern_value *x = trial_input(t, TERN_FLOAT32, S(1, 8, 11, 13), ordinary);
    for (int side = 3; side <= 5; side += 2) {
        tern_params params = {.dense = {.window = {{side, side}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}, .groups = 8}};
        tern_value *weights = trial_constant(t, TERN_FLOAT32, S(8, 1, side, side), ordinary);
        trial_output(t, TERN_EMIT(t->graph, TERN_OP_CONV, &params, x, weights));
    }
}

Test(vulkan, a_mobile_gpu_has_shorter_strips) {
    run_trials(VULKAN_AT_ITS_LEAST, strided_depthwise_layers, TERN_OP_CONV, 1);
}
