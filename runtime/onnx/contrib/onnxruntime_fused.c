/* What ONNX Runtime's optimiser writes. Each is spelled out again, and tern's own passes then fuse it as suits them. */
#include "onnx/import/operator.h"

#include <math.h>

static tern_value *plus(tern_graph *g, tern_value *x, tern_value *addend) {
    return addend ? tern_add(g, x, addend) : x;
}

static float activation_parameter(const onnx_call *c, int position, float absent) {
    const onnx_attribute *list = tern_onnx_attribute(c->node, "activation_params");
    if (list && position < list->real_count) {
        return list->reals[position];
    }
    return tern_onnx_real(c, position ? "activation_beta" : "activation_alpha", absent);
}

/* alpha * (exp(x) - 1) below 0, and x above. */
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
    return activate(c, plus(c->graph, tern_onnx_conv(c), c->in[3]));
}
static tern_value *fused_gemm(onnx_call *c) {
    return activate(c, tern_onnx_run_as(c, "Gemm", c->in, 3));
}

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
    return tern_unary(c->graph, TERN_FN_GELU, plus(c->graph, c->in[0], c->in[1]));
}

static tern_value *gated_by_sigmoid(tern_graph *g, tern_value *x, tern_value *gate, double steepness) {
    return tern_mul(g, x,
                    tern_unary(g, TERN_FN_SIGMOID, steepness == 1 ? gate : tern_with(g, TERN_FN_MUL, gate, steepness)));
}

static tern_value *fast_gelu(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = plus(g, c->in[0], c->in[1]);
    tern_value *cubic =
        tern_mul(g, x, tern_with(g, TERN_FN_ADD, tern_with(g, TERN_FN_MUL, tern_mul(g, x, x), 0.044715), 1));
    return gated_by_sigmoid(g, x, cubic, 2 * sqrt(2 / M_PI));
}

static tern_value *quick_gelu(onnx_call *c) {
    return gated_by_sigmoid(c->graph, c->in[0], c->in[0], tern_onnx_real(c, "alpha", 1.702F));
}
static tern_value *bias_add(onnx_call *c) {
    return tern_add(c->graph, tern_add(c->graph, c->in[0], c->in[1]), c->in[2]);
}
static tern_value *rms_norm(onnx_call *c) {
    return tern_onnx_run_as(c, "RMSNormalization", c->in, 2);
}

/* The variant says whether it is centred, and so has a shift. */
static tern_value *skip_norm(onnx_call *c) {
    enum { INPUT, SKIP, SCALE, SHIFT, SUM = 3 };
    tern_graph *g = c->graph;
    tern_value *bias = c->in[c->variant ? SHIFT + 1 : SHIFT]; /* It follows the shift, if there is one. */
    tern_value *sum = c->out[SUM] = tern_add(g, plus(g, c->in[INPUT], bias), c->in[SKIP]);
    tern_params params = {
        .normalize = {tern_onnx_check_axis(c, -1, tern_rank(sum)), c->variant, tern_onnx_real(c, "epsilon", 1e-12F)}};
    return plus(g, tern_mul(g, TERN_EMIT(g, TERN_OP_NORMALIZE, &params, sum), c->in[SCALE]),
                c->variant ? c->in[SHIFT] : NULL);
}

/* ---- Attention ---- */

/* [batch, heads, tokens, size], from that or from [batch, tokens, heads * size]. */
static tern_value *split_heads(const onnx_call *c, tern_value *x) {
    int heads = tern_onnx_int(c, "num_heads", 0);
    if (tern_rank(x) == 4) {
        return x;
    }
    if (tern_rank(x) != 3 || heads < 1 || tern_dim(x, 2) % heads) {
        tern_refuse(c->job,
                    "an input (%s) must have 3 axes, with a last one that num_heads (%d) divides; export it without "
                    "packed inputs",
                    TERN_SHAPE_OF(x), heads);
    }
    return tern_swap_axes(c->graph, tern_split_axis(c->graph, x, 2, TERN_SHAPE(heads, tern_dim(x, 2) / heads)), 1, 2);
}

/* A mask is a length for each row of the batch, or else is 0 at the keys to hide. */
static tern_value *hide_keys(const onnx_call *c, tern_value *scores, tern_value *mask) {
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
    tern_value *latest = tern_with(g, TERN_FN_ADD, tern_iota(g, queries, 2, 4), (double)(keys - queries));
    return tern_add(g, scores, tern_where(g, tern_less(g, latest, key), tern_real(g, -INFINITY), tern_real(g, 0)));
}

/* `heads` are the queries, keys and values. */
static tern_value *attend(const onnx_call *c, tern_value *const *heads, tern_value *mask, tern_value *bias) {
    tern_graph *g = c->graph;
    float scale = tern_onnx_real(c, "scale", 0);
    tern_onnx_refuse_counts(c);
    tern_value *scores = tern_matmul(g, heads[0], tern_swap_axes(g, heads[1], 2, 3));
    scores = tern_with(g, TERN_FN_MUL, scores, scale != 0 ? scale : 1 / sqrt((double)tern_dim(heads[0], 3)));
    scores = hide_keys(c, plus(g, scores, bias), mask);
    tern_value *y =
        tern_matmul(g, TERN_EMIT(g, TERN_OP_SOFTMAX, &(tern_params){.softmax = {.axis = 3}}, scores), heads[2]);
    return tern_merge_axes(g, tern_swap_axes(g, y, 1, 2), 2, 4);
}

static tern_value *multi_head_attention(onnx_call *c) {
    enum { BIAS = 3, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH };
    tern_graph *g = c->graph;
    tern_value *heads[3];
    if (c->in[PAST_LENGTH]) {
        tern_refuse(
            c->job,
            "a cache that is updated in place is not supported; export the past and the present as separate tensors");
    }
    for (int64_t i = 0, start = 0; i < 3; i++) {
        tern_value *x = c->in[i];
        tern_value *past = i ? c->in[PAST_KEY + i - 1] : NULL;
        heads[i] = split_heads(c, x);
        int64_t width = tern_dim(heads[i], 1) * tern_dim(heads[i], 3);
        if (c->in[BIAS] && tern_rank(x) == 3) {
            heads[i] =
                split_heads(c, tern_add(g, x, tern_slice(g, tern_along(g, c->in[BIAS], 0, 1), 0, start, width, 1)));
        }
        if (past) {
            heads[i] = tern_concat(g, (tern_value *[]){past, heads[i]}, 2, 2);
        }
        c->out[i] = heads[i];
        start += width;
    }
    return attend(c, heads, c->in[MASK], c->in[SCORE_BIAS]);
}

static tern_value *packed_attention(onnx_call *c) {
    enum { INPUT, WEIGHTS, BIAS, MASK, PAST, SCORE_BIAS };
    tern_graph *g = c->graph;
    onnx_list widths = tern_onnx_list(c, "qkv_hidden_sizes", -1);
    if (c->in[PAST] || tern_onnx_int(c, "do_rotary", 0) || tern_rank(c->in[INPUT]) != 3 ||
        tern_rank(c->in[WEIGHTS]) != 2 || (widths.count && widths.count != 3)) {
        tern_refuse(c->job,
                    "it must take tokens and a matrix, with no past and no rotation; export it as MultiHeadAttention");
    }
    tern_value *all = plus(g, tern_matmul(g, c->in[INPUT], c->in[WEIGHTS]), c->in[BIAS]);
    tern_value *heads[3];
    for (int64_t i = 0, start = 0; i < 3; i++) {
        int64_t width = widths.count ? tern_onnx_narrow(c, widths.at[i], "a width") : tern_dim(all, 2) / 3;
        heads[i] = split_heads(c, tern_slice(g, all, 2, start, width, 1));
        start += width;
    }
    return attend(c, heads, c->in[MASK], c->in[SCORE_BIAS]);
}

/* ---- Weights of a few bits ---- */

/* [rows, columns] of levels, from rows of bytes whose first levels are in the low bits. */
static tern_array unpack(const onnx_call *c, int input, int bits, int64_t rows, int64_t columns, int64_t row_bytes) {
    const tern_value *packed = tern_onnx_fixed(c, input);
    if (packed->type != TERN_UINT8 || tern_elements(packed) != rows * row_bytes) {
        tern_refuse(c->job, "input '%s' (%s) must be %lld bytes", c->node->inputs[input], TERN_SHAPE_OF(packed),
                    (long long)(rows * row_bytes));
    }
    const tern_array *bytes = tern_reshape(c->graph, (tern_value *)packed, TERN_SHAPE(rows, row_bytes))->constant;
    tern_spend(c->graph, (double)(rows * columns));
    uint8_t *levels = TERN_NEW(c->job, uint8_t, rows *columns);
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t i = 0; i < columns; i++) {
            levels[row * columns + i] =
                (uint8_t)(tern_array_integer(bytes, (int64_t[]){row, i * bits / 8}) >> i * bits % 8 &
                          ((1 << bits) - 1));
        }
    }
    return tern_array_dense(TERN_UINT8, levels, &TERN_SHAPE(rows, columns));
}

static tern_value *matmul_of_few_bits(onnx_call *c) {
    enum { INPUT, WEIGHTS, SCALES, ZEROS, GROUPS, BIAS };
    tern_graph *g = c->graph;
    int bits = tern_onnx_int(c, "bits", 4);
    int64_t depth = tern_onnx_int(c, "K", 0);
    int64_t filters = tern_onnx_int(c, "N", 0);
    int64_t size = tern_onnx_int(c, "block_size", 0);
    if ((bits != 2 && bits != 4 && bits != 8) || depth < 1 || filters < 1 || size < 8 || size % 8 || c->in[GROUPS]) {
        tern_refuse(c->job, "it must have 2, 4 or 8 bits, in blocks of a multiple of 8, and no g_idx");
    }
    tern_shape blocks = TERN_SHAPE(filters, tern_divide_up(depth, size));
    tern_array levels = unpack(c, WEIGHTS, bits, filters, depth, blocks.dims[1] * size * bits / 8);
    tern_array zeros;
    if (c->in[ZEROS] && !tern_is_real(c->in[ZEROS])) {
        zeros = unpack(c, ZEROS, bits, filters, blocks.dims[1], tern_divide_up(blocks.dims[1] * bits, 8));
    } else {
        zeros = *(c->in[ZEROS] ? tern_reshape(g, tern_onnx_fixed(c, ZEROS), blocks)
                               : tern_broadcast(g, tern_real(g, 1 << (bits - 1)), blocks))
                     ->constant;
    }
    tern_value *weights = tern_onnx_decode_blocks(
        c, &levels, tern_reshape(g, tern_onnx_fixed(c, SCALES), blocks)->constant, &zeros, 1, size);
    return plus(g, tern_matmul(g, c->in[INPUT], tern_swap_axes(g, weights, 0, 1)), c->in[BIAS]);
}

const onnx_operator tern_onnx_fused[] = {
    {"Attention", 2, packed_attention, 0, "As com.microsoft's: no past, and no rotation"},
    {"BiasAdd", 3, bias_add, 0, NULL},
    {"BiasGelu", 2, bias_gelu, 0, NULL},
    {"FastGelu", 1, fast_gelu, 0, NULL},
    {"FusedConv", 2, fused_conv, 0, NULL},
    {"FusedGemm", 2, fused_gemm, 0, NULL},
    {"FusedMatMul", 2, fused_matmul, 0, NULL},
    {"Gelu", 1, bias_gelu, 0, NULL},
    {"Inverse", 1, tern_onnx_inverse, 0, "Matrices of at most 16x16"},
    {"MatMulNBits", 3, matmul_of_few_bits, 0, "The weights are widened at load. No g_idx"},
    {"MultiHeadAttention", 3, multi_head_attention, 0, "No packed inputs, and no cache that is updated in place"},
    {"QuickGelu", 1, quick_gelu, 0, NULL},
    {"SimplifiedLayerNormalization", 2, rms_norm, 0, NULL},
    {"SkipLayerNormalization", 3, skip_norm, true, NULL},
    {"SkipSimplifiedLayerNormalization", 3, skip_norm, false, NULL},
    {0},
};
