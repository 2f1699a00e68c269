/* The cases that the test suites and tern-selftest run on every back end. */
#ifndef TERN_SELFTEST_CASES_H
#define TERN_SELFTEST_CASES_H

#include "trial.h"

/* X(name, the primitive that it tests, how many seeds it has, how many of those a quick self-test runs) */
#define TRIAL_CASES(X)                                        \
    X(conv, CONV, 80, 2)                                      \
    X(conv_chain, CONV, 16, 2)                                \
    X(inner_layer, CONV, 24, 2)                               \
    X(wide_conv, CONV, 24, 3)                                 \
    X(grouped_conv, CONV, 18, 2)                              \
    X(conv_transpose, CONV_TRANSPOSE, 60, 2)                  \
    X(deform_conv, DEFORM_CONV, 40, 2)                        \
    X(deform_conv_in_several_bands, DEFORM_CONV, 2, 0)        \
    X(matmul, MATMUL, 80, 2)                                  \
    X(weights_shared_between_steps, MATMUL, 4, 0)             \
    X(deep_product, MATMUL, 1, 0)                             \
    X(depthwise_strips, CONV, 32, 2)                          \
    X(first_layer, CONV, 16, 2)                               \
    X(split_sums, CONV, 12, 2)                                \
    X(separable_conv, SEPARABLE_CONV, 48, 3)                  \
    X(attention, ATTENTION, 36, 3)                            \
    X(decoder_attention, ATTENTION, 24, 2)                    \
    X(gated_unit, MATMUL, 8, 1)                               \
    X(rotate, ROTATE, 18, 2)                                  \
    X(block_matmul, BLOCK_MATMUL, 32, 3)                      \
    X(lookup, LOOKUP, 12, 2)                                  \
    X(update, UPDATE, 18, 2)                                  \
    X(decode_boxes, DECODE_BOXES, 12, 2)                      \
    X(recur, RECUR, 24, 3)                                    \
    X(long_recurrence, RECUR, 1, 0)                           \
    X(pyramid, CONV, 12, 2)                                   \
    X(quantized_conv, CONV, 48, 3)                            \
    X(quantized_block, CONV, 16, 1)                           \
    X(quantized_depthwise, CONV, 24, 2)                       \
    X(quantized_matmul, MATMUL, 16, 2)                        \
    X(pool, POOL, 60, 2)                                      \
    X(resize, RESIZE, 30, 2)                                  \
    X(grid_sample, GRID_SAMPLE, 54, 2)                        \
    X(roi_align, ROI_ALIGN, 40, 2)                            \
    X(deform_psroi_pool, DEFORM_PSROI_POOL, 40, 2)            \
    X(random_networks, CONV, 100, 0)                          \
    X(large_windows, POOL, 3, 0)                              \
    X(functions_on_reals, MAP, 3 * TERN_FUNCTION_COUNT, 2)    \
    X(functions_on_integers, MAP, 3 * TERN_FUNCTION_COUNT, 2) \
    X(functions_near_zero, MAP, 4, 0)                         \
    X(functions_at_their_ends, MAP, 4, 0)                     \
    X(integers_wrap_and_never_trap, MAP, 6, 0)                \
    X(conversion_to_integers_saturates, MAP, 2, 0)            \
    X(fused_programs, MAP, 30, 2)                             \
    X(reduce, REDUCE, 84, 2)                                  \
    X(scan, SCAN, 30, 2)                                      \
    X(softmax, SOFTMAX, 40, 2)                                \
    X(normalize, NORMALIZE, 40, 2)                            \
    X(topk, TOPK, 40, 2)                                      \
    X(copy, COPY, 80, 2)                                      \
    X(pad, PAD, 48, 2)                                        \
    X(gather, GATHER, 40, 2)                                  \
    X(scatter, SCATTER, 40, 2)                                \
    X(compact, COMPACT, 24, 2)                                \
    X(nms, NMS, 30, 2)                                        \
    X(long_lines, REDUCE, 2, 0)                               \
    X(image, IMAGE, 72, 2)                                    \
    X(detector, NMS, 2, 1)                                    \
    X(classifier, CONV, 2, 1)                                 \
    X(dcn_block, DEFORM_CONV, 2, 1)

/* A random activation, and a random place for the residual. */
tern_epilogue draw_epilogue(trial *t);

/* A 1x1 convolution with random weights. Cases put the layer under test between two of these, since only such an
 * inner tensor may be stored in FP16. */
tern_value *pointwise_layer(trial *t, tern_value *x, int64_t filters);

#define DECLARE_CASE(name, primitive, seeds, quick_seeds) void case_##name(trial *t);
TRIAL_CASES(DECLARE_CASE)

#endif
