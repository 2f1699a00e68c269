#include "support/configurations.h"

#include "arch/kernels.h"
#include "support/libraries.h"
#include "support/vulkan_spy.h"
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
extern const tern_kernels tern_kernels_avx2;
#endif

#define FP16 .precision = TERN_PRECISION_FP16
#define CUDA(board, use, ...) {.backend = "cuda", .cudnn = TERN_CUDNN_##use, __VA_ARGS__}, .simulated = board

/* A Vulkan driver compiles kernels for every new shape, and in FP32 the simulated boards all run the same kernels, so
 * those rows take a share of the seeds. */
static const struct configuration {
    const char *name;
    tern_engine_options options;
    const char *simulated;
    const tern_kernels *kernels; /* In place of the best, and then with no products of narrow types. */
    vulkan_spy vulkan;
    int seed_divisor;
} configurations[CONFIGURATION_COUNT] = {
    [CPU] = {"cpu", {.backend = "cpu", .threads = 1}, .seed_divisor = 1},
    [CPU_THREADED] = {"cpu, two threads", {.backend = "cpu", .threads = 2}, .seed_divisor = 1},
    [CPU_BASELINE] = {"cpu, baseline kernels",
                      {.backend = "cpu", .threads = 1},
                      .kernels = &tern_kernels_baseline,
                      .seed_divisor = 1},
#ifdef __x86_64__
    [CPU_AVX2] = {"cpu, AVX2", {.backend = "cpu", .threads = 1}, .kernels = &tern_kernels_avx2, .seed_divisor = 1},
#else
    [CPU_FP16] = {"cpu, fp16", {.backend = "cpu", .threads = 1, FP16}, .seed_divisor = 1},
#endif
    [VULKAN] = {"vulkan", {.backend = "vulkan"}, .seed_divisor = 3},
    [VULKAN_AT_ITS_LEAST] =
        {"vulkan, at its least",
         {.backend = "vulkan", .tuning = TERN_TUNING_RULES},
         .vulkan = {.least_limits = true, .group_count = 3, .discrete = true, .mobile = true, .incoherent = true},
         .seed_divisor = 16},
    [VULKAN_FP16] = {"vulkan, fp16", {.backend = "vulkan", FP16}, .seed_divisor = 10},
    [TX2] = {"simulated TX2", CUDA("tx2", OFF, ), .seed_divisor = 1},
    [TX2_CUDNN] = {"simulated TX2, cuDNN", CUDA("tx2", FORCE, ), .seed_divisor = 8},
    [TX2_FP16] = {"simulated TX2, fp16", CUDA("tx2", OFF, FP16), .seed_divisor = 2},
    [XAVIER] = {"simulated Xavier", CUDA("xavier", OFF, ), .seed_divisor = 8},
    [XAVIER_CUDNN] = {"simulated Xavier, cuDNN", CUDA("xavier", AUTO, ), .seed_divisor = 8},
    [XAVIER_FP16] = {"simulated Xavier, fp16", CUDA("xavier", OFF, FP16), .seed_divisor = 2},
    [ORIN_FP16] = {"simulated Orin, fp16", CUDA("orin", OFF, FP16), .seed_divisor = 2},
    [ORIN] = {"simulated Orin", CUDA("orin", OFF, ), .seed_divisor = 8},
    [ORIN_CUDNN] = {"simulated Orin, cuDNN", CUDA("orin", FORCE, ), .seed_divisor = 8},
    [ORIN_CUDNN_FP16] = {"simulated Orin, cuDNN, fp16", CUDA("orin", FORCE, FP16), .seed_divisor = 4},
};

int test_sampling(void) {
    const char *share = getenv("TERN_TEST_SHARE");
    return share ? (int)strtol(share, NULL, 10) : 1;
}

/* Only tensors that feed a dense layer or attention are ever FP16. Elsewhere the simulated boards all run the same
 * kernels, so in a sample the TX2 stands for them. */
static bool adds_something(int configuration, tern_op primitive) {
    const struct configuration *c = &configurations[configuration];
    if (tern_op_is_dense(primitive) || primitive == TERN_OP_ATTENTION) {
        return true;
    }
    if (c->options.precision == TERN_PRECISION_FP16) {
        return false;
    }
    return !c->simulated || configuration == TX2 || test_sampling() == 1;
}

struct criterion_test_params configurations_for(tern_op primitive) {
    static int indices[CONFIGURATION_COUNT];
    const char *only = getenv("TERN_TEST_BACKEND");
    size_t count = 0;
    for (int i = 0; i < CONFIGURATION_COUNT; i++) {
        if ((!only || strcmp(only, configurations[i].options.backend) == 0) && adds_something(i, primitive)) {
            indices[count++] = i;
        }
    }
    return cr_make_param_array(int, indices, count);
}

static const tern_kernels *chosen_kernels;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
const tern_kernels *__real_tern_best_kernels(void), *__wrap_tern_best_kernels(void);
const tern_kernels *__wrap_tern_best_kernels(void) {
    const tern_kernels *best = __real_tern_best_kernels();
    return chosen_kernels && chosen_kernels->lanes <= best->lanes ? chosen_kernels : best;
}

const tern_low_precision_kernels *__real_tern_best_low_precision_kernels(void),
    *__wrap_tern_best_low_precision_kernels(void);
const tern_low_precision_kernels *__wrap_tern_best_low_precision_kernels(void) {
    static const tern_low_precision_kernels none = {.name = ""};
    return chosen_kernels ? &none : __real_tern_best_low_precision_kernels();
}
/* NOLINTEND(bugprone-reserved-identifier) */

trial_totals run_trials(int configuration, void (*build)(trial *t), tern_op primitive, int seeds) {
    enum { FEW_SEEDS = 6 }; /* Each of so few is a case of its own. */
    const struct configuration *c = &configurations[configuration];
    const simulator_state *simulator = c->simulated ? simulate(c->simulated, NULL) : NULL;
    chosen_kernels = c->kernels;
    spy = c->vulkan;

    int sampling = test_sampling();
    bool is_minor_row = c->seed_divisor > 3;
    bool is_slow_row = is_minor_row && strcmp(c->options.backend, "vulkan") == 0;
    int divisor = seeds > FEW_SEEDS || (is_slow_row && sampling > 1) ? c->seed_divisor * sampling : 1;
    int share = (int)tern_divide_up(seeds, divisor);
    int first = is_minor_row ? seeds - share : 0;              /* Minor rows add their seeds to the others'. */
    int step_budget = divisor > 1 ? 540 / divisor : INT32_MAX; /* For tests of whole networks. */

    /* A seed may draw empty tensors, which leave nothing to run. Then the one before stands in. */
    bool is_decomposed = primitive == TERN_OP_ATTENTION && c->vulkan.least_limits; /* It takes five bindings. */
    trial_totals totals = {0};
    int trials = 0;
    while ((trials < share && totals.steps < step_budget) ||
           (!totals.wanted_steps && !is_decomposed && trials < seeds)) {
        int seed = trials < share || first == 0 ? first + trials : seeds - 1 - trials;
        tern_error error;
        cr_assert_eq(run_trial(&(trial_case){c->name, build, primitive}, seed, &c->options, &totals, NULL, &error),
                     TERN_OK, "%s, %s", c->name, error.message);
        trials++;
    }
    cr_assert(is_decomposed || totals.wanted_steps >= tern_max(trials / 2, 1), "only %d steps were %s",
              totals.wanted_steps, tern_op_name(primitive));
    cr_assert(!simulator || (simulator->objects == 0 && simulator->context_depth == 0));
    expect_no_leaks();
    return totals;
}
