/* Layouts, the arena and the verifier, with the needs of XNNPACK, which reads past its input and has no scratch. */
#include "cpu/backend.h"
#include "graph/passes/passes.h"
#include "support/graphs.h"

static tern_plan *plan_for(tern_graph *g, tern_value *output) {
    tern_graph_output(g, "y", output);
    tern_graph_finish(g);
    tern_optimize(g);
    tern_target target = tern_cpu_backend.target(g->job, &(tern_settings){.threads = 1, .xnnpack_only = true}, NULL);
    tern_plan *plan = tern_plan_steps(g, &target);
    tern_plan_memory(g->job, plan);
    tern_error unexpected = {0};
    tern_error *error = g->job->error;
    g->job->error = &unexpected; /* So that a test of a planted fault cannot pass on a fault that was already there. */
    tern_verify(g->job, plan);
    g->job->error = error;
    return plan;
}

static void expect_steps(const tern_plan *plan, const char *expected) {
    char names[256] = "";
    for (int i = 0; i < plan->step_count; i++) {
        tern_append(names, sizeof names, "%s%s", i ? " " : "", tern_op_name(plan->steps[i].op));
    }
    cr_assert_str_eq(names, expected, "the steps are: %s", names);
}

static tern_value *image(tern_graph *g) {
    return real_input(g, S(2, 3, 8, 8));
}

GRAPH_TEST(layout, stays_channels_last_between_convolutions) {
    tern_value *y = tern_unary(g, TERN_FN_EXP, convolve(g, image(g), 5, 3));
    y = TERN_EMIT(g, TERN_OP_SOFTMAX, (&(tern_params){.softmax = {1, 0}}), y);
    expect_steps(plan_for(g, convolve(g, y, 4, 1)), "copy conv map softmax conv copy");
}

GRAPH_TEST(layout, cancels_transposes) {
    tern_value *pixels = tern_transpose(g, convolve(g, image(g), 5, 3), TERN_CHANNELS_LAST);
    tern_value *planes = tern_transpose(g, tern_unary(g, TERN_FN_EXP, pixels), (tern_order){{0, 3, 1, 2}});
    tern_value *result = tern_transpose(g, convolve(g, planes, 4, 1), TERN_CHANNELS_LAST);
    expect_steps(plan_for(g, tern_merge_axes(g, result, 1, 3)), "copy conv map conv");
}

GRAPH_TEST(layout, splits_and_concats_need_no_copies) {
    tern_value *y = convolve(g, image(g), 6, 1);
    tern_value *half = tern_slice(g, y, 1, 3, 3, 1);
    tern_value *inner =
        tern_concat(g, (tern_value *[]){convolve(g, half, 2, 3), tern_unary(g, TERN_FN_EXP, half)}, 2, 1);
    expect_steps(plan_for(g, convolve(g, tern_concat(g, (tern_value *[]){y, inner}, 2, 1), 2, 1)),
                 "copy conv conv map conv copy");
}

GRAPH_TEST(layout, copies_a_tensor_that_is_joined_twice) {
    tern_value *y = tern_unary(g, TERN_FN_EXP, image(g));
    expect_steps(plan_for(g, tern_concat(g, (tern_value *[]){y, y}, 2, 1)), "map copy");
}

FAILING_GRAPH_TEST(layout, refuses_a_constant_past_32_bits, TERN_MODEL_REFUSED, "4294967296") {
    tern_value *x = tern_graph_input(g, "x", TERN_INT64, &S(2));
    tern_graph_output(g, "y", tern_add(g, x, tern_integer(g, 1LL << 32)));
    tern_target target = tern_cpu_backend.target(g->job, &(tern_settings){.threads = 1, .xnnpack_only = true}, NULL);
    tern_plan_steps(g, &target);
}

GRAPH_TEST(arena, holds_only_what_is_live) {
    tern_value *y = convolve(g, image(g), 32, 1);
    for (int block = 0; block < 10; block++) {
        y = tern_add(g, y, convolve(g, convolve(g, y, 16, 1), 32, 3));
    }
    const tern_plan *plan = plan_for(g, y);
    size_t live = sizeof(float) * 2 * 8 * 8 * (32 + 16 + 32);
    cr_assert_eq(plan->peak_live_bytes, live);
    cr_assert_leq(plan->arena_bytes, live + 3 * plan->target.alignment);
}

GRAPH_TEST(arena, works_in_place) {
    tern_value *y = tern_unary(g, TERN_FN_EXP, real_input(g, S(64, 64)));
    for (int axis = 0; axis < 4; axis++) {
        y = TERN_EMIT(g, TERN_OP_SOFTMAX, (&(tern_params){.softmax = {axis % 2, 0}}), y);
    }
    cr_assert_eq(plan_for(g, tern_reduce(g, y, TERN_REDUCE_MAX, 0))->arena_bytes, sizeof(float) * 65 * 64);
}

/* Step 0 copies the input, 1 and 2 write the halves of a concat, 3 reads it, 4 has scratch memory, and 5 copies out. */
static tern_plan *sound_plan(tern_graph *g) {
    tern_value *first = convolve(g, image(g), 4, 1);
    tern_value *second = convolve(g, first, 4, 3);
    tern_value *y = convolve(g, tern_concat(g, (tern_value *[]){first, second}, 2, 1), 8, 1);
    tern_plan *plan = plan_for(g, TERN_EMIT(g, TERN_OP_TOPK, (&(tern_params){.topk = {1, 2, 1}}), y));
    expect_steps(plan, "copy conv conv conv topk copy");
    return plan;
}

#define PLANTED(name, text, fault)                                  \
    FAILING_GRAPH_TEST(verifier, name, TERN_INTERNAL_ERROR, text) { \
        tern_plan *plan = sound_plan(g);                            \
        tern_step *steps = plan->steps;                             \
        (void)steps;                                                \
        fault;                                                      \
        tern_verify(g->job, plan);                                  \
    }

#define WRITTEN_BY(step) plan->buffers[steps[step].outputs[0].buffer]

static void swap(tern_step *a, tern_step *b) {
    tern_step kept = *a;
    *a = *b;
    *b = kept;
}

PLANTED(wrong_device, "is on cuda:0, but the engine is on cpu:0", WRITTEN_BY(3).device.kind = TERN_DEVICE_CUDA)
PLANTED(input_on_wrong_device, "is on cpu:1", plan->buffers[0].device.index = 1)
PLANTED(overlap, "overlap while both are live", WRITTEN_BY(3).offset = WRITTEN_BY(1).offset)
PLANTED(scratch_overlap, "overlap while both are live", plan->buffers[steps[4].scratch].offset = WRITTEN_BY(3).offset)
PLANTED(operand_overrun, "overruns buffer", steps[3].outputs[0].view.offset++)
PLANTED(operand_underrun, "overruns buffer", steps[3].inputs[0].view.offset--)
PLANTED(arena_overrun, "overruns its region", plan->arena_bytes -= 128)
PLANTED(missing_padding, "overruns buffer", WRITTEN_BY(1).padding = 0)
PLANTED(scratch_overrun, "overrun its scratch", plan->buffers[steps[4].scratch].bytes--)
PLANTED(misalignment, "misaligned", WRITTEN_BY(0).offset += 4)
PLANTED(read_before_write, "read before it is written", swap(&steps[0], &steps[1]))
PLANTED(read_of_unwritten_piece, "read before it is written", swap(&steps[2], &steps[3]))
PLANTED(piece_written_twice, "written twice", steps[2].outputs[0].view.offset--)
PLANTED(write_to_input, "read-only", steps[5].outputs[0].buffer = 0)
PLANTED(unwritten_output, "not written whole", plan->step_count--)
PLANTED(wrong_layout, "not laid out", steps[3].inputs[0].view = tern_view_dense(&steps[3].inputs[0].view.shape))
PLANTED(weights_not_constant, "not a constant", steps[1].inputs[TERN_WEIGHTS].constant = NULL)
