/* Choosing among CUDA's tuned kernels, on the simulator. */
#include "base/table.h"
#include "engine/engine.h"
#include "gpu/program.h"
#include "graph/quantization.h"
#include "selftest/cases.h"
#include "support/configurations.h"
#include "support/cuda_engine.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

TestSuite(tuning, .fini = destroy_engine);

#define OWN_KERNELS(...) ON_CUDA(.cudnn = TERN_CUDNN_OFF, __VA_ARGS__)
#define IN_FP16(...) OWN_KERNELS(.precision = TERN_PRECISION_FP16, __VA_ARGS__)

typedef struct layer {
    int side, channels, filters, kernel, stride;
    bool is_separable, is_quantized;
    int gap; /* Its dilation, less 1. */
} layer;

static double any_int8(trial *t) {
    return draw(t, INT8_MIN, INT8_MAX);
}

static tern_value *weights_for(trial *t, const layer *l) {
    int kernel = l->is_separable ? 1 : l->kernel;
    tern_shape shape = S(l->filters, l->channels, kernel, kernel);
    if (!l->is_quantized) {
        return trial_weights(t, shape);
    }
    return tern_scale_constant(t->graph, trial_constant(t, TERN_INT8, shape, any_int8), tern_real(t->graph, 0x1p-9),
                               NULL, 0);
}

/* The layer is between two thin ones, so that it may be from FP16 to FP16. Two steps share its weights. */
static void build_layer(tern_graph *g, const void *source, const tern_engine_options *options) {
    const layer *l = source;
    trial t = {.graph = g};
    int dilation = 1 + l->gap;
    int pad = l->kernel / 2 * dilation;
    (void)options;
    tern_params thin = {.dense = {.window = {{1, 1}, {1, 1}, {1, 1}, {0}, {0}}, .groups = 1}};
    tern_params params = {
        .dense = {
            .epilogue = {.activation = TERN_FN_SILU},
            .window = {{l->kernel, l->kernel}, {l->stride, l->stride}, {dilation, dilation}, {pad, pad}, {pad, pad}},
            .groups = 1}};
    tern_value *x = real_input(g, S(1, 1, l->side, l->side));
    tern_value *weights = weights_for(&t, l);
    tern_value *taps = l->is_separable ? trial_weights(&t, S((int64_t)l->kernel * l->kernel, l->channels)) : NULL;
    tern_value *results[2];
    for (int i = 0; i < 2; i++) {
        tern_value *own = tern_with(g, TERN_FN_ADD, x, i); /* Or the two thin layers would become one. */
        tern_value *wide = TERN_EMIT(g, TERN_OP_CONV, &thin, own, trial_weights(&t, S(l->channels, 1, 1, 1)));
        if (l->is_quantized) {
            wide = tern_quantize(g, wide, (tern_encoding){0x1p-5F, 100});
        }
        results[i] =
            TERN_EMIT(g, taps ? TERN_OP_SEPARABLE_CONV : TERN_OP_CONV, &params, wide, weights, NULL, NULL, taps);
    }
    tern_value *larger = tern_binary(g, TERN_FN_MAX, results[0], results[1]);
    tern_graph_output(g, "y", TERN_EMIT(g, TERN_OP_CONV, &thin, larger, trial_weights(&t, S(1, l->filters, 1, 1))));
    tern_graph_finish(g);
}

/* The layer is the second dense step. */
static const char *kernel_of_layer(void) {
    int index = 0;
    for (int dense = 0; dense < 2; index++) {
        dense += tern_engine_step(engine, index)->flops > 0;
    }
    return tern_engine_step(engine, index - 1)->kernel;
}

enum { MOST_PIXELS = 56 * 56 };

typedef struct outcome {
    const char *kernel; /* Of the layer. */
    float y[MOST_PIXELS];
} outcome;

static outcome run_layer(layer l, tern_engine_options options) {
    float x[MOST_PIXELS];
    for (int i = 0; i < MOST_PIXELS; i++) {
        x[i] = sinf((float)i) * 2;
    }
    destroy_engine();
    OK(tern_engine_create_from(build_layer, &l, &options, &engine, &error));
    outcome o = {kernel_of_layer(), {0}};
    OK(tern_engine_write(engine, 0, x, tern_engine_input(engine, 0)->bytes, &error));
    OK(tern_engine_run(engine, &error));
    OK(tern_engine_read(engine, 0, o.y, sizeof o.y, &error));
    return o;
}

static void expect_as_on_the_cpu(layer l, const outcome *got, float tolerance) {
    outcome want = run_layer(l, (tern_engine_options){.backend = "cpu", .threads = 1});
    float largest = 0;
    float worst = 0;
    for (int i = 0; i < MOST_PIXELS; i++) {
        largest = fmaxf(largest, fabsf(want.y[i]));
        if (!(fabsf(got->y[i] - want.y[i]) <= worst)) {
            worst = fabsf(got->y[i] - want.y[i]);
        }
    }
    cr_assert(largest > 0 && worst <= tolerance * largest, "%s is off by %g of %g", got->kernel, worst, largest);
}

static uint64_t hash_of(const outcome *o) {
    return tern_hash(TERN_HASH_START, o->y, sizeof o->y);
}

#define LAYER(...) {__VA_ARGS__, false, false, 0}
#define SEPARABLE(...) {__VA_ARGS__, true, false, 0}
#define DILATED(...) {__VA_ARGS__, false, false, 4}

static const layer wide = LAYER(23, 16, 120, 1, 1);

/* Timing that favours the fewest instructions, timing that favours the most, and the rules reach every tile between
 * them. All three must give the same bits. */
static void try_every_tile(const char *board, tern_precision precision, const tern_gpu_kernel *kernels, int count) {
    static const layer layers[] = {
        LAYER(47, 16, 126, 1, 1),    LAYER(47, 16, 13, 3, 2),      LAYER(47, 16, 13, 1, 1),
        LAYER(30, 16, 30, 3, 2),     LAYER(9, 80, 60, 3, 2),       LAYER(21, 16, 60, 1, 1),
        LAYER(47, 5, 13, 3, 1),      LAYER(21, 12, 30, 3, 1),      LAYER(7, 12, 60, 3, 1),
        LAYER(7, 5, 60, 3, 1),       LAYER(9, 24, 40, 3, 1),       SEPARABLE(15, 16, 24, 3, 1),
        SEPARABLE(31, 16, 64, 3, 1), SEPARABLE(21, 16, 128, 3, 1), DILATED(30, 16, 30, 3, 1),
        DILATED(21, 16, 60, 3, 1),   DILATED(47, 16, 60, 3, 2),    LAYER(14, 32, 128, 1, 1),
        LAYER(7, 64, 256, 1, 1),     LAYER(56, 16, 64, 1, 1),      LAYER(20, 64, 96, 3, 1),
        LAYER(50, 16, 32, 3, 1),     LAYER(20, 3, 12, 3, 1),       LAYER(20, 3, 40, 5, 2)};
    bool used[TERN_GPU_KERNEL_COUNT] = {0};
    use_board(board);
    for (int i = 0; i < TERN_COUNT(layers); i++) {
        layer l = layers[i];
        l.is_quantized = strstr(tern_gpu_kernel_name(kernels[0]), "int8") != NULL;
        outcome outcomes[3];
        for (int way = 0; way < 3; way++) {
            simulator->odd_timing = way == 1;
            outcomes[way] = run_layer(
                l, OWN_KERNELS(.precision = precision, .tuning = way == 2 ? TERN_TUNING_RULES : TERN_TUNING_TIMED));
            cr_assert_eq(tern_engine_describe(engine)->fallback_count, 0);
            cr_assert_eq(hash_of(&outcomes[way]), hash_of(outcomes), "%s differs from %s", outcomes[way].kernel,
                         outcomes->kernel);
            for (int k = 0; k < TERN_GPU_KERNEL_COUNT; k++) {
                used[k] |= strcmp(tern_gpu_kernel_name(k), outcomes[way].kernel) == 0;
            }
        }
        expect_as_on_the_cpu(l, outcomes, precision == TERN_PRECISION_FP16 ? 1e-2F : 5e-5F);
    }
    for (int i = 0; i < count; i++) {
        cr_expect(used[kernels[i]], "no layer ran on %s", tern_gpu_kernel_name(kernels[i]));
    }
}

#define KERNEL(name, ...) TERN_KERNEL_##name,
#define EVERY_TILE(name, board, precision, ...)                                          \
    Test(tuning, every_##name##_tile) {                                                  \
        static const tern_gpu_kernel kernels[] = {__VA_ARGS__};                          \
        try_every_tile(board, TERN_PRECISION_##precision, kernels, TERN_COUNT(kernels)); \
    }

EVERY_TILE(fp32, "tx2", FP32, TERN_FP32_TILES(KERNEL))
EVERY_TILE(half2, "tx2", FP16, TERN_HALF2_TILES(KERNEL) TERN_KERNEL_winograd_half2)
EVERY_TILE(volta, "xavier", FP16, TERN_MMA_TILES(KERNEL) TERN_VOLTA_TILES(KERNEL, mma))
EVERY_TILE(volta_int8, "xavier", FP32, TERN_INT8_TILES(KERNEL) TERN_VOLTA_TILES(KERNEL, int8))
EVERY_TILE(ampere, "orin", FP16, TERN_MMA_TILES(KERNEL) TERN_PATCH_KERNELS(KERNEL, KERNEL, mma))
EVERY_TILE(ampere_fp32, "orin", FP32, TERN_PATCH_KERNELS(KERNEL, KERNEL, split))
EVERY_TILE(ampere_int8, "orin", FP32, TERN_INT8_TILES(KERNEL) TERN_PATCH_KERNELS(KERNEL, KERNEL, int8))

Test(tuning, timing_chooses_and_a_cold_clock_does_not_mislead_it) {
    use_board("orin");
    const char *fastest = run_layer(wide, IN_FP16()).kernel;
    for (int cold = 1; cold < 24; cold += 2) {
        simulator->cold_launches = cold;
        cr_assert_str_eq(run_layer(wide, IN_FP16()).kernel, fastest);
    }
    simulator->odd_timing = true;
    cr_assert_str_neq(run_layer(wide, IN_FP16()).kernel, fastest);
}

Test(tuning, the_rules_time_nothing_and_choose_as_a_plan_for_the_board_does) {
    use_board("orin");
    const char *planned;
    OK(tern_engine_create_from(build_layer, &wide, &IN_FP16(.board = "jetson-orin-nano", .plan_only = true), &engine,
                               &error));
    planned = kernel_of_layer();
    cr_assert(strstr(planned, "mma") && simulator->calls == 0);
    cr_assert_str_eq(run_layer(wide, IN_FP16(.tuning = TERN_TUNING_RULES)).kernel, planned);
    cr_assert_eq(simulator->timings, 0);
}

Test(tuning, plain_kernels_may_be_asked_for) {
    use_board("tx2");
    outcome plain = run_layer(wide, IN_FP16(.tuning = TERN_TUNING_PLAIN));
    cr_assert(strcmp(plain.kernel, "gemm") == 0 && simulator->compilations == 1);
    expect_as_on_the_cpu(wide, &plain, 1e-2F);
    expect_error(create(ON_CUDA(.tuning = (tern_tuning)3)), &error, TERN_INVALID_ARGUMENT, "tuning");
}

static tern_bytes copy_of_cache(void) {
    size_t size;
    const void *contents = tern_engine_cache(engine, &size);
    return (tern_bytes){memcpy(malloc(size), contents, size), size};
}

Test(tuning, a_kernel_that_disagrees_gives_way_to_the_plain_one_and_the_cache_remembers) {
    use_board("xavier");
    simulator->faulty_mma = true;
    outcome first = run_layer(wide, IN_FP16(.tuning = TERN_TUNING_RULES, .cache_data = ""));
    cr_assert_str_eq(first.kernel, "gemm");
    expect_details("tuned kernels failed their check in 5 of 5 layers, which run on the plain kernel");
    cr_assert_eq(tern_engine_describe(engine)->fallback_count, 5);
    tern_bytes cache = copy_of_cache();
    simulator->faulty_mma = false;
    run_layer(wide, IN_FP16(.tuning = TERN_TUNING_RULES, .cache_data = cache.data, .cache_size = cache.size));
    expect_details("failed their check in 5 of 5");
    expect_as_on_the_cpu(wide, &first, 1e-2F);
    free((void *)cache.data);
}

static void note_task(const tern_progress *progress, void *log) {
    cr_assert(progress->done >= 0 && progress->done < progress->total);
    if (!strstr(log, progress->task)) {
        tern_append(log, 100, "%s;", progress->task);
    }
}

Test(tuning, a_first_load_reports_progress_and_one_with_a_cache_does_no_trials) {
    use_board("orin");
    char first[100] = "";
    char second[100] = "";
    simulator->odd_timing = true;
    OK(create(
        ON_CUDA(.precision = TERN_PRECISION_FP16, .cache_data = "", .progress = note_task, .progress_context = first)));
    cr_assert_str_eq(first, "compiling kernels;tuning kernels;trying cuDNN;");

    const char *chosen = run_layer(wide, IN_FP16(.cache_data = "")).kernel;
    tern_bytes cache = copy_of_cache();
    simulator->odd_timing = false;
    simulator_state before = *simulator;
    outcome again = run_layer(wide, IN_FP16(.cache_data = cache.data, .cache_size = cache.size, .progress = note_task,
                                            .progress_context = second));
    cr_assert_str_eq(again.kernel, chosen);
    cr_assert_str_empty(second);
    cr_assert(simulator->timings == before.timings && simulator->graph_launches == before.graph_launches + 1 &&
              simulator->compilations == before.compilations);
    free((void *)cache.data);
}

Test(tuning, fp16_layers_of_every_kind_use_fp16_kernels) {
    cr_assert_geq(run_trials(ORIN_FP16, case_inner_layer, TERN_OP_CONV, 6).half_steps, 12);
    cr_assert_geq(run_trials(ORIN_FP16, case_dcn_block, TERN_OP_DEFORM_CONV, 1).half_steps, 1);
}

Test(tuning, quantized_layers_keep_their_levels_where_there_are_tensor_cores) {
    cr_assert_geq(run_trials(ORIN, case_quantized_block, TERN_OP_CONV, 2).int8_steps, 8);
}

Test(tuning, faulty_tensor_cores_give_way_to_dot_products) {
    layer l = wide;
    l.is_quantized = true;
    use_board("orin");
    simulator->faulty_mma = true;
    outcome got = run_layer(l, OWN_KERNELS());
    cr_assert_str_eq(got.kernel, "gemm_dot4");
    expect_as_on_the_cpu(l, &got, 5e-5F);
}
