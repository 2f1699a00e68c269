/* Scaled dot-product attention, with grouped-query heads and a key-value cache, and rotary position embedding (RoPE).
 * Attention is one primitive, unless its scores are capped or are themselves an output. */
#include "onnx/ops/attention.h"

#include <math.h>

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_LENGTHS };
/* The stages of the scores, one of which qk_matmul_output_mode chooses as the fourth output. */
enum { SCALED, CAPPED, MASKED, WEIGHTS, STAGES };
enum { SCORES_OUTPUT = 3 };

tern_value *tern_onnx_split_heads(const onnx_call *c, tern_value *x, int64_t heads) {
    if (tern_rank(x) != 3 || heads < 1 || tern_dim(x, 2) % heads) {
        tern_refuse(c->job, "an input (%s) must have 3 axes, with a last one that its %lld heads divide",
                    TERN_SHAPE_OF(x), (long long)heads);
    }
    return tern_swap_axes(c->graph, tern_split_axis(c->graph, x, 2, TERN_SHAPE(heads, tern_dim(x, 2) / heads)), 1, 2);
}

tern_value *tern_onnx_join_heads(tern_graph *g, tern_value *x) {
    return tern_merge_axes(g, tern_swap_axes(g, x, 1, 2), 2, 4);
}

tern_value *tern_onnx_in_heads(const onnx_call *c, tern_value *x, const char *attribute) {
    return tern_rank(x) == 4 ? x : tern_onnx_split_heads(c, x, tern_onnx_int(c, attribute, 0));
}

/* Gives a result the form of the first input. */
static tern_value *like_first_input(const onnx_call *c, tern_value *x) {
    return tern_rank(c->in[0]) == 4 ? x : tern_onnx_join_heads(c->graph, x);
}

/* Splits the keys or the values into heads, and appends them to their cache, if there is one. */
static tern_value *with_past(const onnx_call *c, int input, int past) {
    tern_value *x = tern_onnx_in_heads(c, c->in[input], "kv_num_heads");
    if (!c->in[past]) {
        return x;
    }
    if (tern_rank(c->in[past]) != 4) {
        tern_refuse(c->job, "a cache must have 4 axes, not be %s", TERN_SHAPE_OF(c->in[past]));
    }
    return tern_concat(c->graph, (tern_value *[]){c->in[past], x}, 2, 2);
}

/* Returns `bias` where `allowed` is true, and -inf elsewhere. A NULL bias stands for zeros. */
static tern_value *allow_only(tern_graph *g, tern_value *allowed, tern_value *bias) {
    return tern_where(g, allowed, bias ? bias : tern_real(g, 0), tern_real(g, -INFINITY));
}

/* The mask as an addend for the scores, with 4 axes; or NULL if the node has none. */
static tern_value *mask_as_addend(const onnx_call *c, int64_t keys) {
    tern_graph *g = c->graph;
    if (!c->in[MASK]) {
        return NULL;
    }
    tern_value *mask = tern_raise_rank(g, c->in[MASK], 4);
    if (tern_dim(mask, 3) == 1 && keys > 1) {
        tern_refuse(c->job, "a mask with one column may be broadcast or padded; expand it to the %lld keys",
                    (long long)keys);
    }
    mask = mask->type == TERN_BOOL ? allow_only(g, mask, NULL) : tern_cast(g, mask, TERN_FLOAT32);
    tern_pad_params missing = {.after = {[3] = (int)tern_max(keys - tern_dim(mask, 3), 0)}};
    return tern_onnx_pad_with(c, mask, missing, -INFINITY);
}

/* Where each query's keys end, as [batch or 1, queries or 1]; or NULL if it sees them all. */
static tern_value *key_ends(const onnx_call *c, int64_t queries) {
    tern_graph *g = c->graph;
    if (!tern_onnx_int(c, "is_causal", 0)) {
        return c->in[KEY_LENGTHS] ? tern_along(g, c->in[KEY_LENGTHS], 0, 2) : NULL;
    }
    if (c->in[KEY_LENGTHS]) {
        tern_refuse(c->job, "ONNX and ONNX Runtime align is_causal differently when nonpad_kv_seqlen is given; "
                            "pass the mask itself instead");
    }
    int64_t past = c->in[PAST_KEY] ? tern_dim(c->in[PAST_KEY], 2) : 0;
    return tern_add(g, tern_iota(g, queries, 1, 2), tern_integer(g, past + 1));
}

/* A query that may see no key gives zeros, where softmax alone would give NaN. */
static tern_value *zero_fully_masked_rows(tern_graph *g, tern_value *x, tern_value *bias) {
    tern_value *is_fully_masked = tern_with(g, TERN_FN_EQUAL, tern_reduce(g, bias, TERN_REDUCE_MAX, 3), -INFINITY);
    return tern_where(g, is_fully_masked, tern_scalar(g, x->type, 0), x);
}

/* Works the scores out stage by stage, so that any stage can be the fourth output. `in` is as for the primitive, but
 * the mask and the ends are not broadcast. */
static tern_value *attend_in_stages(onnx_call *c, const tern_attention_params *params, tern_value *const *in) {
    tern_graph *g = c->graph;
    int output_stage = tern_onnx_int(c, "qk_matmul_output_mode", SCALED);
    if (output_stage < 0 || output_stage >= STAGES) {
        tern_refuse(c->job, "qk_matmul_output_mode must be from 0 to 3, not %d", output_stage);
    }
    tern_value *bias = in[TERN_SCORE_MASK];
    if (in[TERN_KEY_ENDS]) {
        tern_value *ends = tern_unsqueeze(g, tern_unsqueeze(g, in[TERN_KEY_ENDS], 1), 3);
        bias = allow_only(g, tern_less(g, tern_iota(g, tern_dim(in[TERN_KEYS], 2), 3, 4), ends), bias);
    }
    tern_value *scores[STAGES];
    tern_value *queries = tern_mul(g, in[TERN_QUERIES], tern_real(g, params->scale));
    scores[SCALED] = tern_grouped_matmul(g, queries, tern_swap_axes(g, in[TERN_KEYS], 2, 3));
    tern_value *x = tern_cap_scores(g, scores[SCALED], tern_onnx_real(c, "softcap", 0));
    scores[CAPPED] = x;
    scores[MASKED] = bias ? tern_add(g, x, tern_broadcast(g, bias, x->shape)) : x;
    scores[WEIGHTS] = TERN_EMIT(g, TERN_OP_SOFTMAX, &(tern_params){.softmax = {.axis = 3}}, scores[MASKED]);
    if (params->zeroes_blind) {
        scores[WEIGHTS] = zero_fully_masked_rows(g, scores[WEIGHTS], bias);
    }
    c->out[SCORES_OUTPUT] = scores[output_stage];
    return tern_grouped_matmul(g, scores[WEIGHTS], in[TERN_VALUES]);
}

tern_value *tern_onnx_attend(const onnx_call *c, const tern_attention_params *params, tern_value *const *in) {
    tern_graph *g = c->graph;
    const int64_t *dims = in[TERN_QUERIES]->shape.dims;
    tern_value *operands[TERN_ATTENTION_OPERANDS] = {in[TERN_QUERIES], in[TERN_KEYS], in[TERN_VALUES]};
    if (in[TERN_SCORE_MASK]) {
        tern_shape scores = TERN_SHAPE(dims[0], dims[1], dims[2], tern_dim(in[TERN_KEYS], 2));
        operands[TERN_SCORE_MASK] = tern_broadcast(g, in[TERN_SCORE_MASK], scores);
    }
    if (in[TERN_KEY_ENDS]) {
        operands[TERN_KEY_ENDS] = tern_broadcast(g, in[TERN_KEY_ENDS], TERN_SHAPE(dims[0], dims[2]));
    }
    float cap = tern_onnx_real(c, "softcap", 0);
    if (cap > 0) {
        return tern_attention_in_parts(g, params, operands, cap);
    }
    return tern_graph_add(g, TERN_OP_ATTENTION, &(tern_params){.attention = *params}, operands, TERN_COUNT(operands))
        ->outputs[0];
}

static tern_value *attention(onnx_call *c) {
    tern_onnx_refuse_counts(c);
    tern_value *in[TERN_ATTENTION_OPERANDS];
    in[TERN_QUERIES] = tern_onnx_in_heads(c, c->in[QUERY], "q_num_heads");
    in[TERN_KEYS] = with_past(c, KEY, PAST_KEY);
    in[TERN_VALUES] = with_past(c, VALUE, PAST_VALUE);
    in[TERN_SCORE_MASK] = mask_as_addend(c, tern_dim(in[TERN_KEYS], 2));
    in[TERN_KEY_ENDS] = key_ends(c, tern_dim(in[TERN_QUERIES], 2));
    c->out[KEY] = in[TERN_KEYS];
    c->out[VALUE] = in[TERN_VALUES];
    float usual_scale = 1 / sqrtf((float)tern_dim(in[TERN_QUERIES], 3));
    tern_attention_params params = {.scale = tern_onnx_real(c, "scale", usual_scale),
                                    .zeroes_blind = c->in[MASK] || c->in[KEY_LENGTHS]};
    bool needs_stages = tern_onnx_wants(c, SCORES_OUTPUT) || tern_elements(in[TERN_KEYS]) == 0;
    return like_first_input(c, needs_stages ? attend_in_stages(c, &params, in) : tern_onnx_attend(c, &params, in));
}

tern_value *tern_onnx_rotate(tern_graph *g, tern_value *x, tern_value *cosines, tern_value *sines, bool interleaved) {
    /* A pair is two neighbours, or the same place in the two halves. */
    int64_t pairs = tern_dim(cosines, 3);
    int pair_axis = interleaved ? 4 : 3;
    tern_value *in_pairs = tern_split_axis(g, tern_slice(g, x, 3, 0, 2 * pairs, 1), 3,
                                           interleaved ? TERN_SHAPE(pairs, 2) : TERN_SHAPE(2, pairs));
    tern_value *rotated = TERN_EMIT(g, TERN_OP_ROTATE, &(tern_params){.rotate = {pair_axis}}, in_pairs,
                                    tern_unsqueeze(g, cosines, pair_axis), tern_unsqueeze(g, sines, pair_axis));
    tern_value *rotated_and_rest[] = {tern_merge_axes(g, rotated, 3, 5),
                                      tern_slice(g, x, 3, 2 * pairs, tern_dim(x, 3) - 2 * pairs, 1)};
    return tern_concat(g, rotated_and_rest, 2, 3);
}

/* RotaryEmbedding's inputs after the first. */
enum { COSINES = 1, SINES, POSITIONS };

/* Returns the sines or the cosines for each token, as [batch, 1, tokens, pairs]. They are looked up by position, if the
 * node has positions. */
static tern_value *rotation_table(const onnx_call *c, int input, int64_t pairs) {
    tern_value *table = c->in[input];
    tern_value *positions = c->in[POSITIONS];
    if (positions && tern_rank(table) == 2) {
        table = tern_take(c->graph, table, tern_onnx_checked_if_decoding(c->graph, positions, table, 0), 0);
    }
    if (tern_rank(table) != 3 || tern_dim(table, 2) != pairs || (positions && tern_rank(c->in[input]) != 2)) {
        tern_refuse(c->job, "the table '%s' (%s) must give %lld values for each token of each batch",
                    c->node->inputs[input], TERN_SHAPE_OF(c->in[input]), (long long)pairs);
    }
    return tern_unsqueeze(c->graph, table, 1);
}

static tern_value *rotary_embedding(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_onnx_refuse_counts(c);
    tern_value *x = tern_onnx_in_heads(c, c->in[0], "num_heads");
    int64_t size = tern_dim(x, 3);
    int64_t width = tern_onnx_int(c, "rotary_embedding_dim", 0);
    if (width == 0) {
        width = size;
    }
    if (width < 0 || width > size || width % 2) {
        tern_refuse(c->job, "%lld of a head's %lld values cannot be rotated in pairs", (long long)width,
                    (long long)size);
    }
    tern_value *cosines = rotation_table(c, COSINES, width / 2);
    tern_value *sines = rotation_table(c, SINES, width / 2);
    return like_first_input(c, tern_onnx_rotate(g, x, cosines, sines, tern_onnx_int(c, "interleaved", 0)));
}

const onnx_operator tern_onnx_attention[] = {
    {"Attention", 3, attention, 0,
     "A query whose keys are all masked, by false or -inf, gives zeros. No mask of one column. Not both is_causal and "
     "nonpad_kv_seqlen"},
    {"RotaryEmbedding", 3, rotary_embedding, 0, NULL},
    {"TensorScatter", 2, tern_onnx_tensor_scatter, 0, "Outside a decoder, each run copies the whole cache"},
    {0},
};
