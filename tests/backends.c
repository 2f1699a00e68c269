/* Every case of tools/selftest on every back end, against the reference. */
#include "selftest/cases.h"
#include "support/configurations.h"

#define BACKEND_TEST(name, primitive, seeds, quick_seeds)                                          \
    ParameterizedTestParameters(backend, name) { return configurations_for(TERN_OP_##primitive); } \
    ParameterizedTest(const int *configuration, backend, name) {                                   \
        run_trials(*configuration, case_##name, TERN_OP_##primitive, seeds);                       \
    }

TRIAL_CASES(BACKEND_TEST)
