/* Every case of tools/selftest on every back end, against the reference. */
#include "selftest/cases.h"
#include "support/configurations.h"

#define BACKEND_TEST(name, primitive, seeds, quick_seeds)                    \
    ParameterizedTestParameters(backend, name) {                             \
        return configurations_for(TERN_OP_##primitive);                      \
    }                                                                        \
    ParameterizedTest(const int *configuration, backend, name) {             \
        run_trials(*configuration, case_##name, TERN_OP_##primitive, seeds); \
    }

TRIAL_CASES(BACKEND_TEST)

/* A GPU packs every other tap for each phase, and each must keep its own scale. */
static void scaled_taps(trial *t) {
    tern_graph *g = t->graph;
    tern_value *zeros = t->seed ? INTEGERS(S(3), 1, 0, -1) : NULL;
    tern_value *weights = tern_scale_constant(g, counting(g, S(2, 2, 1, 3)), REALS(S(3), 0.1, 0.2, 0.4), zeros, 3);
    tern_params params = {.dense = {.window = {{1, 3}, {1, 2}, {1, 1}, {0, 0}, {0, 0}}, .groups = 1}};
    trial_output(t, TERN_EMIT(g, TERN_OP_CONV_TRANSPOSE, &params, trial_input(t, TERN_FLOAT32, S(1, 2, 2, 4), ordinary),
                              weights));
}

Test(backend, transposed_weights_with_a_scale_for_each_tap) {
    run_trials(TX2, scaled_taps, TERN_OP_CONV_TRANSPOSE, 2);
}
