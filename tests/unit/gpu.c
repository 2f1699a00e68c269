/* The lowering that the GPU back ends share. It needs no device. */
#include "gpu/cuda/kernel_rules.h"
#include "gpu/vulkan/kernel_rules.h"
#include "graph/passes/passes.h"
#include "support/graphs.h"
#include <stdlib.h>
#include <string.h>

static tern_gpu_binding reads(int64_t offset, int64_t size) {
    return (tern_gpu_binding){TERN_SPACE_ARENA, offset, size, .written = false};
}
static tern_gpu_binding writes(int64_t offset, int64_t size) {
    return (tern_gpu_binding){TERN_SPACE_ARENA, offset, size, .written = true};
}

/* One binding for each launch. Gives a digit for each launch's wave. */
static void expect_waves(const char *expected, const tern_gpu_binding *bindings) {
    tern_gpu_launch launches[8] = {0};
    char pattern[32] = "";
    int count = (int)strlen(expected);
    for (int i = 0; i < count; i++) {
        launches[i].bindings[i % TERN_GPU_SLOTS] = bindings[i];
    }
    tern_gpu_find_hazards(launches, count);
    for (int i = 0; i < count; i++) {
        tern_append(pattern, sizeof pattern, "%d", launches[i].wave);
    }
    cr_expect_str_eq(pattern, expected, "got %s, not %s", pattern, expected);
}

#define WAVES(expected, ...) expect_waves(expected, (tern_gpu_binding[]){__VA_ARGS__})

Test(hazards, read_after_write) {
    WAVES("01", writes(0, 256), reads(255, 16));
}
Test(hazards, write_after_read) {
    WAVES("01", reads(0, 256), writes(128, 16));
}
Test(hazards, write_after_write) {
    WAVES("01", writes(128, 16), writes(0, 256));
}
Test(hazards, reach_past_unrelated_launches) {
    WAVES("0001", writes(0, 16), writes(256, 16), reads(512, 16), reads(0, 16));
}
Test(hazards, end_at_a_barrier) {
    WAVES("0011", writes(0, 16), writes(256, 16), reads(0, 16), reads(256, 16));
}

Test(hazards, let_a_later_branch_start_early) {
    WAVES("010", writes(0, 16), reads(0, 16), writes(256, 16));
}

Test(hazards, order_every_pair_that_races) {
    enum { COUNT = 200, PLACES = 40 };
    static tern_gpu_launch launches[COUNT];
    static bool follows[COUNT][COUNT];
    unsigned short seed[3] = {1, 2, 3};
    for (int i = 0; i < COUNT; i++) {
        launches[i].bindings[0] = reads(nrand48(seed) % PLACES, 1);
        launches[i].bindings[1] = writes(nrand48(seed) % PLACES, 1);
    }
    tern_gpu_find_hazards(launches, COUNT);
    for (int i = 0; i < COUNT; i++) {
        for (int j = 0; j < i; j++) {
            if (i - j > 64 || !(launches[i].waits_for >> (i - 1 - j) & 1)) {
                continue;
            }
            follows[i][j] = true;
            for (int k = 0; k < j; k++) {
                follows[i][k] |= follows[j][k];
            }
        }
        for (int j = 0; j < i; j++) {
            const tern_gpu_binding *a = launches[i].bindings;
            const tern_gpu_binding *b = launches[j].bindings;
            bool races = a[1].offset == b[1].offset || a[1].offset == b[0].offset || a[0].offset == b[1].offset;
            cr_assert(!races || (follows[i][j] && launches[i].wave > launches[j].wave), "%d and %d", j, i);
        }
    }
}

Test(hazards, are_not_imagined) {
    WAVES("00", reads(0, 256), reads(0, 256));
    WAVES("00", writes(0, 256), writes(256, 256));
    WAVES("00", writes(0, 256), (tern_gpu_binding){TERN_SPACE_OUTPUTS, 0, 256, .written = true});
    WAVES("00", writes(0, 256), reads(16, 0));
}

static const tern_plan *plan;

static const tern_gpu_program *lowered(tern_graph *g, tern_value *output, const tern_gpu_limits *limits) {
    tern_graph_output(g, "y", output);
    tern_graph_finish(g);
    tern_optimize(g);
    tern_target target = tern_gpu_target((tern_device){TERN_DEVICE_VULKAN, 0}, limits);
    tern_plan *made = tern_plan_steps(g, &target);
    tern_plan_memory(g->job, made);
    plan = made;
    return tern_gpu_lower(g->job, tern_verify(g->job, made), NULL);
}

static void expect_kernels(const tern_gpu_program *program, const char *expected) {
    char names[512] = "";
    for (int i = 0; i < program->launch_count; i++) {
        if (i > 0) {
            bool starts_wave = program->launches[i].wave > program->launches[i - 1].wave;
            tern_append(names, sizeof names, "%s", starts_wave ? " | " : " ");
        }
        tern_append(names, sizeof names, "%s", tern_gpu_kernel_name(program->launches[i].kernel));
    }
    cr_assert_str_eq(names, expected, "the launches are: %s", names);
}

GRAPH_TEST(lowering, branches_run_side_by_side) {
    tern_value *x = real_input(g, S(1, 3, 64, 64));
    tern_value *left = convolve(g, x, 8, 3);
    tern_value *right = convolve(g, x, 8, 1);
    expect_kernels(lowered(g, tern_mul(g, left, right), tern_vulkan_small_limits), "gemm_direct gemm_direct | map");
}

GRAPH_TEST(lowering, a_split_sum_needs_no_second_launch) {
    tern_value *y = tern_matmul(g, real_input(g, S(1, 2048)), counting(g, S(2048, 10)));
    const tern_gpu_program *program = lowered(g, y, tern_vulkan_small_limits);
    expect_kernels(program, "gemm_direct");
    cr_assert_gt(((const tern_gemm_parameters *)program->launches->parameters)->tile.channel_lane_bits, 0);
}

GRAPH_TEST(lowering, nor_does_one_on_tensor_cores) {
    tern_gpu_limits orin = {.rules = &tern_cuda_kernel_rules,
                            .range = INT32_MAX,
                            .slots = TERN_GPU_SLOTS,
                            .half = true,
                            .multiprocessors = 8,
                            .best_math = TERN_MATH_MMA};
    lowered(g, convolve(g, convolve(g, real_input(g, S(1, 3, 7, 7)), 512, 1), 64, 3), &orin);
    const tern_needs *needs = &plan->steps[1].needs;
    cr_assert(strstr(needs->kernel, "mma") && needs->scratch_bytes && needs->dispatches == 1);
}

static int64_t packed_bytes(const tern_gpu_program *program) {
    int64_t bytes = 0;
    for (int i = 0; i < program->pack_count; i++) {
        bytes += program->packs[i].bytes;
    }
    return bytes;
}

/* The same, but with equal packs counted once. */
static int64_t stored_bytes(const tern_graph *g, const tern_gpu_program *program) {
    const tern_pack *packs = tern_gpu_store_packs(&(tern_digester){.job = g->job}, program);
    tern_store *store = tern_store_create();
    tern_store_join(store);
    size_t bytes = tern_store_missing_bytes(g->job, store, packs, program->pack_count);
    tern_store_leave(store);
    return (int64_t)bytes;
}

GRAPH_TEST(lowering, shared_weights_are_uploaded_once) {
    tern_value *weights = counting(g, S(16, 16));
    tern_value *x = real_input(g, S(1, 16));
    for (int step = 0; step < 10; step++) {
        x = tern_matmul(g, x, weights);
    }
    cr_assert_eq(stored_bytes(g, lowered(g, x, tern_vulkan_small_limits)), 16L * 16 * 4);
}

GRAPH_TEST(lowering, half_precision_ends_at_the_last_convolution) {
    tern_value *y = TERN_EMIT(g, TERN_OP_POOL, (&(tern_params){.pool = {.window = {{1, 1}, {2, 2}, {1, 1}, {0}, {0}}}}),
                              convolve(g, real_input(g, S(1, 3, 8, 8)), 8, 3));
    lowered(g, tern_unary(g, TERN_FN_EXP, convolve(g, y, 8, 1)), &tern_vulkan_small_limits[TERN_PRECISION_FP16]);
    for (int i = 0; i < plan->step_count; i++) {
        cr_expect_eq(plan->steps[i].outputs[0].type, i < 2 ? TERN_FLOAT16 : TERN_FLOAT32, "step %d", i);
    }
}

GRAPH_TEST(lowering, a_residual_is_as_precise_as_its_sum) {
    tern_value *x = real_input(g, S(1, 3, 8, 8));
    tern_value *anchors = tern_unary(g, TERN_FN_EXP, x);
    lowered(g, tern_add(g, anchors, convolve(g, x, 3, 1)), &tern_vulkan_small_limits[TERN_PRECISION_FP16]);
    cr_assert_eq(plan->steps[1].inputs[TERN_RESIDUAL].type, TERN_FLOAT32);
}

GRAPH_TEST(lowering, a_huge_layer_is_cut_to_the_least_range) {
    tern_value *weights = tern_broadcast(g, tern_real(g, 1), S(25088, 4096));
    const tern_gpu_program *program =
        lowered(g, tern_matmul(g, real_input(g, S(1, 25088)), weights), tern_vulkan_small_limits);
    cr_assert_eq(packed_bytes(program), 25088L * 4096 * 4);
    for (int i = 0; i < program->launch_count; i++) {
        cr_assert_leq(program->launches[i].bindings[1].size, 128 << 20);
    }
}

FAILING_GRAPH_TEST(lowering, what_cannot_be_cut_is_refused, TERN_BACKEND_UNAVAILABLE, "limit of 134217728 bytes") {
    lowered(g, tern_reduce(g, real_input(g, S(1 << 26)), TERN_REDUCE_MAX, 0), tern_vulkan_small_limits);
}
