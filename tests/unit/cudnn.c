/* When convolutions go to cuDNN, on the simulator. */
#include "engine/engine.h"
#include "selftest/cases.h"
#include "support/configurations.h"
#include "support/cuda_engine.h"
#include <stdlib.h>
#include <string.h>

TestSuite(cudnn, .fini = destroy_engine);

#define TRYING() ON_CUDA(.cudnn = TERN_CUDNN_AUTO)

static void expect_layers(tern_engine_options options, int expected, const char *details) {
    OK(create(options));
    int count = 0;
    int before = simulator->convolutions;
    for (int i = 0; tern_engine_step(engine, i); i++) {
        count += strcmp(tern_engine_step(engine, i)->kernel, "cudnn") == 0;
    }
    cr_assert_eq(count, expected, "%s", tern_engine_describe(engine)->details);
    expect_details(details);
    for (int run = 0; run < 2; run++) {
        OK(try_run(run));
    }
    cr_assert_eq(simulator->convolutions - before, simulator->no_graphs ? 2 * expected : 0);
}

Test(cudnn, is_kept_where_it_is_faster) {
    use_board("tx2");
    expect_layers(ON_CUDA(), 0, "cuDNN is off");
    expect_layers(TRYING(), 1, "cuDNN 8.2.1 runs 1 of the 3 layers that suit it; one graph");
    simulator->no_graphs = true;
    expect_layers(TRYING(), 1, "plain launches");
    simulator->cudnn_slow = true;
    expect_layers(TRYING(), 0, "runs 0 of the 3");
    expect_all_released();
}

Test(cudnn, an_option_or_the_profile_turns_it_off_or_forces_it) {
    use_board("orin");
    const char *off = "[board]\nbackends = cuda\n[cuda]\ncudnn = OFF";
    const char *force = "[board]\nbackends = cuda\n[cuda]\ncudnn = force";
    expect_layers(ON_CUDA(.board_text = off), 0, "cuDNN is off");
    expect_layers(ON_CUDA(.board_text = force, .cudnn = TERN_CUDNN_OFF), 0, "cuDNN is off");
    cr_assert_eq(simulator->cudnn_starts, 0);
    expect_layers(ON_CUDA(.board_text = force), 3, "cuDNN 9.3.0 runs 3 of the 3");
    expect_layers(ON_CUDA(.board_text = off, .cudnn = TERN_CUDNN_FORCE), 3, "one graph");
}

Test(cudnn, wrong_numbers_are_caught_even_if_it_is_forced) {
    use_board("xavier");
    for (simulator->cudnn_wrong = 1; simulator->cudnn_wrong <= 3; simulator->cudnn_wrong++) {
        expect_layers(ON_CUDA(), 0, simulator->cudnn_wrong < 3 ? "wrong numbers for 3" : "wrong numbers");
        expect_layers(ON_CUDA(.cudnn = TERN_CUDNN_FORCE), 0, "wrong numbers");
    }
}

struct absence {
    char board[8], library[24], reason[32];
};

/* The simulator aborts, as cuDNN does, if it is called without one of these. */
ParameterizedTestParameters(cudnn, may_be_missing_in_whole_or_part) {
    static struct absence absences[] = {
        {"tx2", "libcudnn", "there is no libcudnn.so"},   {"tx2", "_cnn_infer", "cuDNN 8 is not whole"},
        {"xavier", "_ops_infer", "cuDNN 8 is not whole"}, {"orin", "_graph", "cuDNN 9 is not whole"},
        {"orin", "_precompiled", "cuDNN 9 is not whole"}, {"orin", "cublas", "cuDNN 9 needs cuBLAS"}};
    return cr_make_param_array(struct absence, absences, TERN_COUNT(absences));
}

ParameterizedTest(const struct absence *absence, cudnn, may_be_missing_in_whole_or_part) {
    use_board(absence->board);
    missing_library = absence->library;
    expect_layers(TRYING(), 0, absence->reason);
    expect_error(create(ON_CUDA(.cudnn = TERN_CUDNN_FORCE)), &error, TERN_BACKEND_UNAVAILABLE, absence->reason);
    expect_all_released();
}

/* Its sums are tiny beside its bias. */
static void faint_layer(trial *t) {
    tern_graph *g = t->graph;
    tern_params params = {.dense = {.window = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, .groups = 1}};
    tern_value *weights = tern_with(g, TERN_FN_MUL, trial_weights(t, S(8, 8, 3, 3)), 1e-4);
    tern_value *x = tern_unary(g, TERN_FN_ABS, real_input(g, S(1, 8, 4, 4)));
    tern_graph_output(g, "y", TERN_EMIT(g, TERN_OP_CONV, &params, x, weights, counting(g, S(8))));
}

static void build_faint_layer(tern_graph *g, const void *source, const tern_engine_options *options) {
    (void)source, (void)options;
    faint_layer(&(trial){.graph = g});
    tern_graph_finish(g);
}

Test(cudnn, a_bias_does_not_hide_wrong_numbers) {
    use_board("orin");
    simulator->cudnn_wrong = 1;
    OK(tern_engine_create_from(build_faint_layer, &error, &ON_CUDA(), &engine, &error));
    expect_details("gave wrong numbers for 1");
}

static void build_wide_layer(tern_graph *g, const void *source, const tern_engine_options *options) {
    (void)source, (void)options;
    tern_params params = {.dense = {.window = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, .groups = 1}};
    tern_value *weights = trial_weights(&(trial){.graph = g}, S(32, 32, 3, 3));
    tern_value *x = convolve(g, real_input(g, S(1, 8, 6, 6)), 32, 1);
    tern_graph_output(g, "y", convolve(g, TERN_EMIT(g, TERN_OP_CONV, &params, x, weights, counting(g, S(32))), 8, 1));
    tern_graph_finish(g);
}

Test(cudnn, its_bias_does_not_spoil_the_kernel_that_it_is_timed_against) {
    use_board("orin");
    OK(tern_engine_create_from(build_wide_layer, &error, &TRYING(), &engine, &error));
    expect_details("runs 1 of the 3");
}

Test(cudnn, one_for_a_newer_driver_is_passed_over) {
    use_board("orin");
    simulator->driver = 11040;
    expect_layers(ON_CUDA(), 0, "is for CUDA 12, which is newer than the driver");
}

Test(cudnn, the_cache_remembers_the_choices_and_spares_loading_it) {
    use_board("orin");
    for (int loser = 0; loser < 3; loser++) {
        size_t size;
        simulator->cudnn_slow = loser == 1;
        simulator->cudnn_declines = loser == 2;
        OK(create(ON_CUDA(.cache_data = "")));
        const void *contents = tern_engine_cache(engine, &size);
        char *cache = memcpy(malloc(size), contents, size);
        simulator_state before = *simulator;
        simulator->cudnn_slow = !loser;
        simulator->cudnn_declines = false;
        expect_layers(ON_CUDA(.cache_data = cache, .cache_size = size), !loser,
                      loser ? "cuDNN is not loaded" : "runs 1");
        cr_assert_eq(simulator->convolutions - before.convolutions, loser ? 0 : 2); /* To load it, and to record it. */
        cr_assert_eq(simulator->cudnn_loads > before.cudnn_loads, !loser);
        cr_assert_eq(simulator->timings, before.timings);
        free(cache);
    }
}

Test(cudnn, numbers_that_go_wrong_only_in_a_graph_are_caught) {
    use_board("orin");
    simulator->cudnn_wrong = 4;
    expect_layers(ON_CUDA(.cudnn = TERN_CUDNN_FORCE), 0, "wrong numbers for 3");
}

Test(cudnn, its_workspace_counts_against_the_memory_limit) {
    use_board("orin");
    OK(create(ON_CUDA(.cudnn = TERN_CUDNN_OFF)));
    size_t planned = tern_engine_describe(engine)->total_bytes;
    expect_layers(ON_CUDA(.cudnn = TERN_CUDNN_FORCE), 3, "");
    cr_assert_gt(tern_engine_describe(engine)->total_bytes, planned);
    expect_layers(ON_CUDA(.cudnn = TERN_CUDNN_FORCE, .memory_limit = planned), 0, "");
    cr_assert_eq(tern_engine_describe(engine)->total_bytes, planned);
}

Test(cudnn, takes_layers_of_many_shapes_in_fp32) {
    cr_assert_geq(run_trials(TX2_CUDNN, case_conv_chain, TERN_OP_CONV, 6).cudnn_steps, 6);
}

Test(cudnn, takes_layers_of_many_shapes_in_fp16) {
    cr_assert_geq(run_trials(ORIN_CUDNN_FP16, case_conv_chain, TERN_OP_CONV, 6).cudnn_steps, 6);
}
