/* The fused operators that ONNX Runtime's optimiser writes. Each is decomposed
 * again, and tern's own passes then fuse it as suits them. */
#include "onnx/ops/attention.h"

#include <math.h>

static tern_value *add_optional(tern_graph *g, tern_value *x, tern_value *addend) {
    return addend ? tern_add(g, x, addend) : x;
}

/* FusedConv lists its parameters in activation_params. FusedGemm names them activation_alpha and activation_beta. */
static float activation_parameter(const onnx_call *c, int position, float absent) {
    const onnx_attribute *list = tern_onnx_attribute(c->node, "activation_params");
    if (list && position < list->real_count) {
        return list->reals[position];
    }
    return tern_onnx_real(c, position ? "activation_beta" : "activation_alpha", absent);
}

/* Returns alpha * (exp(x) - 1) below 0, and x elsewhere. */
static tern_value *exponential_unit(tern_graph *g, tern_value *x, float alpha) {
    tern_value *curve = tern_with(g, TERN_FN_SUB, tern_unary(g, TERN_FN_EXP, x), 1);
    return tern_where(g, tern_with(g, TERN_FN_LESS, x, 0), tern_with(g, TERN_FN_MUL, curve, alpha), x);
}

static tern_value *activate(const onnx_call *c, tern_value *x) {
    enum { NONE, RELU, TANH, SIGMOID, LEAKY_RELU, CLIP, HARD_SIGMOID, ELU, SELU, SOFTPLUS, SOFTSIGN, THRESHOLDED_RELU };
    const char *names =
        "Identity Relu Tanh Sigmoid LeakyRelu Clip HardSigmoid Elu Selu Softplus Softsign ThresholdedRelu";
    tern_graph *g = c->graph;
    switch (tern_onnx_choice(c, "activation", names)) {
    case RELU:
        return tern_clip(g, x, 0, INFINITY);
    case TANH:
        return tern_unary(g, TERN_FN_TANH, x);
    case SIGMOID:
        return tern_unary(g, TERN_FN_SIGMOID, x);
    case LEAKY_RELU:
        return tern_with(g, TERN_FN_LEAKY_RELU, x, activation_parameter(c, 0, 0.01F));
    case CLIP:
        return tern_clip(g, x, activation_parameter(c, 0, -INFINITY), activation_parameter(c, 1, INFINITY));
    case HARD_SIGMOID:
        x = tern_with(g, TERN_FN_MUL, x, activation_parameter(c, 0, 0.2F));
        return tern_clip(g, tern_with(g, TERN_FN_ADD, x, activation_parameter(c, 1, 0.5F)), 0, 1);
    case ELU:
        return exponential_unit(g, x, activation_parameter(c, 0, 1));
    case SELU:
        x = exponential_unit(g, x, activation_parameter(c, 0, 1.6732632F));
        return tern_with(g, TERN_FN_MUL, x, tern_onnx_real(c, "activation_gamma", 1.050701F));
    case SOFTPLUS:
        return tern_unary(g, TERN_FN_SOFTPLUS, x);
    case SOFTSIGN:
        return tern_div(g, x, tern_with(g, TERN_FN_ADD, tern_unary(g, TERN_FN_ABS, x), 1));
    case THRESHOLDED_RELU:
        return tern_where(g, tern_less(g, tern_real(g, activation_parameter(c, 0, 1)), x), x, tern_real(g, 0));
    default:
        return x;
    }
}

static tern_value *fused_conv(onnx_call *c) {
    return activate(c, add_optional(c->graph, tern_onnx_conv(c), c->in[3]));
}

static tern_value *fused_gemm(onnx_call *c) {
    return activate(c, tern_onnx_run_as(c, "Gemm", c->in, 3));
}

/* For each operand, transBatch moves the first axis to just before the last, and trans then swaps the last two. */
static tern_value *fused_matmul(onnx_call *c) {
    tern_graph *g = c->graph;
    for (int i = 0; i < 2; i++) {
        int last = tern_rank(c->in[i]) - 1;
        for (int axis = 1; axis < last && tern_onnx_int(c, i ? "transBatchB" : "transBatchA", 0); axis++) {
            c->in[i] = tern_swap_axes(g, c->in[i], axis - 1, axis);
        }
        if (last > 0 && tern_onnx_int(c, i ? "transB" : "transA", 0)) {
            c->in[i] = tern_swap_axes(g, c->in[i], last - 1, last);
        }
    }
    return tern_with(g, TERN_FN_MUL, tern_matmul(g, c->in[0], c->in[1]), tern_onnx_real(c, "alpha", 1));
}

static tern_value *bias_gelu(onnx_call *c) {
    return tern_unary(c->graph, TERN_FN_GELU, add_optional(c->graph, c->in[0], c->in[1]));
}

static tern_value *fast_gelu(onnx_call *c) {
    return tern_unary(c->graph, TERN_FN_GELU_TANH, add_optional(c->graph, c->in[0], c->in[1]));
}

static tern_value *quick_gelu(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    float alpha = tern_onnx_real(c, "alpha", 1.702F);
    return tern_mul(g, x, tern_unary(g, TERN_FN_SIGMOID, alpha == 1 ? x : tern_with(g, TERN_FN_MUL, x, alpha)));
}

static tern_value *bias_add(onnx_call *c) {
    return tern_add(c->graph, tern_add(c->graph, c->in[0], c->in[1]), c->in[2]);
}

static tern_value *rms_norm(onnx_call *c) {
    return tern_onnx_run_as(c, "RMSNormalization", c->in, 2);
}

/* A residual addition and then a layer norm, or an RMS norm, which has no shift. The variant is true for the first. */
static tern_value *skip_norm(onnx_call *c) {
    enum { INPUT, SKIP, SCALE, SHIFT };
    enum { SUM_OUTPUT = 3 };
    tern_graph *g = c->graph;
    bool is_centred = c->variant;
    tern_value *shift = is_centred ? c->in[SHIFT] : NULL;
    tern_value *bias = c->in[is_centred ? SHIFT + 1 : SHIFT]; /* It follows the shift, if there is one. */
    tern_value *sum = tern_add(g, add_optional(g, c->in[INPUT], bias), c->in[SKIP]);
    c->out[SUM_OUTPUT] = sum;
    tern_params params = {
        .normalize = {tern_onnx_check_axis(c, -1, tern_rank(sum)), is_centred, tern_onnx_real(c, "epsilon", 1e-12F)}};
    tern_value *normalised = TERN_EMIT(g, TERN_OP_NORMALIZE, &params, sum);
    return add_optional(g, tern_mul(g, normalised, c->in[SCALE]), shift);
}

/* ---- Attention ---- */

enum { QUERY, KEY, VALUE, QKV_COUNT };

/* Applies the padding mask, which may be NULL, and the causal mask if `unidirectional` is set. A padding mask is a
 * length for each row of the batch, or else is 0 at the keys to hide. */
static tern_value *mask_scores(const onnx_call *c, tern_value *scores, tern_value *mask) {
    tern_graph *g = c->graph;
    int64_t queries = tern_dim(scores, 2);
    int64_t keys = tern_dim(scores, 3);
    tern_value *key = tern_iota(g, keys, 3, 4);
    tern_value *penalty = tern_real(g, tern_onnx_real(c, "mask_filter_value", -10000));
    if (mask && (tern_rank(mask) < 1 || tern_rank(mask) > 3 ||
                 (tern_dim(mask, 0) != tern_dim(scores, 0) && tern_rank(mask) == 1))) {
        tern_refuse(
            c->job,
            "a mask (%s) must be a length or a row of keys for each row of the batch, or have a row for each query",
            TERN_SHAPE_OF(mask));
    }
    if (mask && tern_rank(mask) == 1) {
        mask = tern_less(g, key, tern_along(g, mask, 0, 4));
    }
    while (mask && tern_rank(mask) < 4) {
        mask = tern_unsqueeze(g, mask, 1);
    }
    if (mask) {
        scores =
            tern_add(g, scores, tern_where(g, tern_with(g, TERN_FN_LESS_EQUAL, mask, 0), penalty, tern_real(g, 0)));
    }
    if (!tern_onnx_int(c, "unidirectional", 0)) {
        return scores;
    }
    tern_value *last_visible_key = tern_with(g, TERN_FN_ADD, tern_iota(g, queries, 2, 4), (double)(keys - queries));
    return tern_add(g, scores,
                    tern_where(g, tern_less(g, last_visible_key, key), tern_real(g, -INFINITY), tern_real(g, 0)));
}

/* Scaled dot-product attention. `qkv` holds the queries, keys and values, each split into heads. */
static tern_value *attend(const onnx_call *c, tern_value *const *qkv, tern_value *mask, tern_value *bias) {
    tern_graph *g = c->graph;
    float scale = tern_onnx_real(c, "scale", 0);
    tern_onnx_refuse_counts(c);
    tern_value *scores = tern_matmul(g, qkv[QUERY], tern_swap_axes(g, qkv[KEY], 2, 3));
    scores = tern_with(g, TERN_FN_MUL, scores, scale != 0 ? scale : 1 / sqrt((double)tern_dim(qkv[QUERY], 3)));
    scores = mask_scores(c, add_optional(g, scores, bias), mask);
    tern_value *weights = TERN_EMIT(g, TERN_OP_SOFTMAX, &(tern_params){.softmax = {.axis = 3}}, scores);
    return tern_onnx_join_heads(g, tern_matmul(g, weights, qkv[VALUE]));
}

static tern_value *multi_head_attention(onnx_call *c) {
    enum { BIAS = 3, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH };
    tern_graph *g = c->graph;
    tern_value *qkv[QKV_COUNT];
    if (c->in[PAST_LENGTH]) {
        tern_refuse(
            c->job,
            "a cache that is updated in place is not supported; export the past and the present as separate tensors");
    }
    int64_t start = 0; /* Within the bias, which holds those of the queries, keys and values in turn. */
    for (int64_t i = 0; i < QKV_COUNT; i++) {
        tern_value *x = c->in[i];
        tern_value *past = i == QUERY ? NULL : c->in[PAST_KEY + i - KEY];
        qkv[i] = tern_onnx_in_heads(c, x, "num_heads");
        int64_t width = tern_dim(qkv[i], 1) * tern_dim(qkv[i], 3);
        if (c->in[BIAS] && tern_rank(x) == 3) {
            tern_value *bias = tern_slice(g, tern_along(g, c->in[BIAS], 0, 1), 0, start, width, 1);
            qkv[i] = tern_onnx_in_heads(c, tern_add(g, x, bias), "num_heads");
        }
        if (past) {
            qkv[i] = tern_concat(g, (tern_value *[]){past, qkv[i]}, 2, 2);
        }
        c->out[i] = qkv[i];
        start += width;
    }
    return attend(c, qkv, c->in[MASK], c->in[SCORE_BIAS]);
}

/* com.microsoft's Attention, in which one GEMM projects the input to queries, keys and values, side by side. */
static tern_value *packed_attention(onnx_call *c) {
    enum { INPUT, WEIGHTS, BIAS, MASK, PAST, SCORE_BIAS };
    tern_graph *g = c->graph;
    onnx_list widths = tern_onnx_list(c, "qkv_hidden_sizes", -1);
    if (c->in[PAST] || tern_onnx_int(c, "do_rotary", 0) || tern_rank(c->in[INPUT]) != 3 ||
        tern_rank(c->in[WEIGHTS]) != 2 || (widths.count && widths.count != 3)) {
        tern_refuse(c->job,
                    "it must take tokens and a matrix, with no past and no rotation; export it as MultiHeadAttention");
    }
    tern_value *projected = add_optional(g, tern_matmul(g, c->in[INPUT], c->in[WEIGHTS]), c->in[BIAS]);
    tern_value *qkv[QKV_COUNT];
    int64_t start = 0;
    for (int64_t i = 0; i < QKV_COUNT; i++) {
        int64_t width = widths.count ? tern_onnx_to_int32(c, widths.at[i], "a width") : tern_dim(projected, 2) / 3;
        qkv[i] = tern_onnx_in_heads(c, tern_slice(g, projected, 2, start, width, 1), "num_heads");
        start += width;
    }
    return attend(c, qkv, c->in[MASK], c->in[SCORE_BIAS]);
}

const onnx_operator tern_onnx_fused[] = {
    {"Attention", 2, packed_attention, 0, "As com.microsoft's: no past, and no rotation"},
    {"BiasAdd", 3, bias_add, 0, NULL},
    {"BiasGelu", 2, bias_gelu, 0, NULL},
    {"FastGelu", 1, fast_gelu, 0, NULL},
    {"FusedConv", 2, fused_conv, 0, NULL},
    {"FusedGemm", 2, fused_gemm, 0, NULL},
    {"FusedMatMul", 2, fused_matmul, 0, NULL},
    {"GatherBlockQuantized", 3, tern_onnx_gather_blocks, 0,
     "Rows of whole blocks, packed in uint8. The table is kept as MatMulNBits keeps its weights"},
    {"Gelu", 1, bias_gelu, 0, NULL},
    {"GroupQueryAttention", 1, tern_onnx_group_query_attention, 0,
     "No position_ids, bias, sinks or quantised cache. Outside a decoder, each run copies the whole cache"},
    {"Inverse", 1, tern_onnx_inverse, 0, "Matrices of at most 16x16"},
    {"MatMulNBits", 3, tern_onnx_matmul_n_bits, 0,
     "No g_idx. 4-bit weights stay so if K is a multiple of 32, blocks are of 32, 64 and so on, and zero points are "
     "integers. Others are widened at load"},
    {"MultiHeadAttention", 3, multi_head_attention, 0, "No packed inputs, and no cache that is updated in place"},
    {"QuickGelu", 1, quick_gelu, 0, NULL},
    {"RotaryEmbedding", 4, tern_onnx_microsoft_rotary, 0, "As com.microsoft's: no packed batch"},
    {"SimplifiedLayerNormalization", 2, rms_norm, 0, NULL},
    {"SkipLayerNormalization", 3, skip_norm, true, NULL},
    {"SkipSimplifiedLayerNormalization", 3, skip_norm, false, NULL},
    {0},
};
