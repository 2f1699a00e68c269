#include "support/cuda_engine.h"

#include "engine/engine.h"
#include <math.h>
#include <string.h>

tern_error error;
tern_engine *engine;
simulator_state *simulator;
tern_cuda_api cu;

static void four_layers(tern_graph *g, const void *source, const tern_engine_options *options) {
    (void)source, (void)options;
    tern_value *x = tern_unary(g, TERN_FN_ABS, real_input(g, S(1, 8, 4, 4)));
    x = tern_concat(g, (tern_value *[]){convolve(g, convolve(g, x, 8, 3), 8, 3), x}, 2, 1);
    x = convolve(g, tern_clip(g, convolve(g, x, 8, 1), 0, INFINITY), 8, 1);
    tern_graph_output(g, "y", x);
    tern_graph_finish(g);
}

void destroy_engine(void) {
    tern_engine_destroy(engine);
    engine = NULL;
}

tern_status create(tern_engine_options options) {
    destroy_engine();
    return tern_engine_create_from(four_layers, &error, &options, &engine, &error);
}

void fill_input(float *x, int seed) {
    for (int i = 0; i < ELEMENTS; i++) {
        x[i] = (float)((i + seed) % 7);
    }
}

static tern_status run_on(tern_engine *e, int seed, float *y, tern_error *problem) {
    float x[ELEMENTS];
    fill_input(x, seed);
    TERN_TRY(tern_engine_write(e, 0, x, BYTES, problem));
    TERN_TRY(tern_engine_run(e, problem));
    return tern_engine_read(e, 0, y, BYTES, problem);
}

void expect_output(const float *y, int seed) {
    float expected[ELEMENTS];
    tern_engine *cpu;
    OK(tern_engine_create_from(four_layers, &error, &(tern_engine_options){.backend = "cpu", .threads = 1}, &cpu,
                               &error));
    OK(run_on(cpu, seed, expected, &error));
    tern_engine_destroy(cpu);
    for (int i = 0; i < ELEMENTS; i++) {
        if (!(fabsf(y[i] - expected[i]) <= 1e-5F * expected[i])) {
            cr_assert_fail("y[%d] is %g, not %g", i, y[i], expected[i]);
        }
    }
}

tern_status try_run(int seed) {
    float y[ELEMENTS];
    TERN_TRY(run_on(engine, seed, y, &error));
    expect_output(y, seed);
    return TERN_OK;
}

void expect_details(const char *text) {
    const char *details = tern_engine_describe(engine)->details;
    cr_assert(strstr(details, text), "'%s' is not in: %s", text, details);
}

void expect_passed_over(const char *reason) {
    expect_error(create(ON_CUDA()), &error, TERN_BACKEND_UNAVAILABLE, reason);
    OK(create((tern_engine_options){.board_text = "[board]\nbackends = cuda, cpu"}));
    cr_assert_str_eq(tern_engine_describe(engine)->backend, "cpu");
    cr_assert(strstr(tern_engine_describe(engine)->reason, reason));
    OK(try_run(0));
    expect_all_released();
}

void expect_all_released(void) {
    destroy_engine();
    cr_assert_eq(simulator->objects, 0, "%d are left after %s failed", simulator->objects,
                 simulator->failed ? simulator->failed : "nothing");
    cr_assert_eq(simulator->context_depth, 0);
}
