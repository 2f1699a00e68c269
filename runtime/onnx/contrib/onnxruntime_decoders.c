/* GroupQueryAttention and RotaryEmbedding, as ONNX Runtime's builder of language models writes them. */
#include "onnx/import/scope.h"
#include "onnx/ops/attention.h"

#include <math.h>
#include <string.h>

/* ---- Rotary positions ---- */

/* The tables have a row for each position. Returns how many pairs they rotate. */
static int64_t check_tables(const onnx_call *c, int cosines_input) {
    const tern_value *cosines = tern_onnx_required(c, cosines_input);
    const tern_value *sines = tern_onnx_required(c, cosines_input + 1);
    if (tern_rank(cosines) != 2 || tern_elements(cosines) == 0 || !tern_shape_equal(&cosines->shape, &sines->shape)) {
        tern_refuse(c->job, "the cosines (%s) and the sines (%s) must be tables of one size", TERN_SHAPE_OF(cosines),
                    TERN_SHAPE_OF(sines));
    }
    return tern_dim(cosines, 1);
}

/* `positions` is [batch or 1, tokens]. They are known to be from 0 to below `end`, unless that is TERN_UNBOUNDED. */
static tern_value *rotate_at(const onnx_call *c, tern_value *x, tern_value *positions, int64_t end, int cosines_input,
                             bool interleaved) {
    tern_graph *g = c->graph;
    if (2 * check_tables(c, cosines_input) > tern_dim(x, 3)) {
        tern_refuse(c->job, "the tables are too wide for heads of %lld values", (long long)tern_dim(x, 3));
    }
    if (tern_rank(positions) != 2 || tern_dim(positions, 1) != tern_dim(x, 2)) {
        tern_refuse(c->job, "the positions (%s) must have a column for each token", TERN_SHAPE_OF(positions));
    }
    int64_t rows = tern_min(tern_dim(c->in[cosines_input], 0), end);
    if (rows < end) {
        positions = tern_onnx_checked_position(c, positions, rows - 1);
    }
    tern_value *tables[2];
    for (int i = 0; i < TERN_COUNT(tables); i++) {
        tern_value *reachable = tern_slice(g, c->in[cosines_input + i], 0, 0, rows, 1);
        tables[i] = tern_unsqueeze(g, tern_take(g, reachable, positions, 0), 1);
    }
    return tern_onnx_rotate(g, x, tables[0], tables[1], interleaved);
}

/* Gives [rows, tokens], counting on from each row's start. */
static tern_value *count_from(tern_graph *g, tern_value *starts, int64_t tokens) {
    return tern_add(g, tern_along(g, starts, 0, 2), tern_iota(g, tokens, 1, 2));
}

tern_value *tern_onnx_microsoft_rotary(onnx_call *c) {
    enum { INPUT, POSITIONS, COSINES };
    tern_graph *g = c->graph;
    tern_onnx_refuse_counts(c);
    tern_value *x = c->in[INPUT];
    int64_t table_width = 2 * check_tables(c, COSINES);
    int64_t rotated_width = tern_onnx_int(c, "rotary_embedding_dim", 0);
    if (tern_rank(x) == 3) {
        int64_t heads = tern_onnx_int(c, "num_heads", 0);
        x = tern_onnx_split_heads(c, x, heads ? heads : tern_dim(x, 2) / table_width);
    }
    if (tern_rank(x) != 4 || table_width != (rotated_width ? rotated_width : tern_dim(x, 3)) ||
        tern_onnx_int(c, "is_packed_batching", 0)) {
        tern_refuse(c->job, "the tables must be half as wide as what is rotated, and the batch must not be packed");
    }
    tern_value *positions = c->in[POSITIONS];
    if (tern_rank(positions) < 2 && tern_elements(positions) == 1 && !tern_is_real(positions)) {
        positions = count_from(g, tern_cast(g, positions, TERN_INT64), tern_dim(x, 2));
    }
    x = rotate_at(c, x, positions, TERN_UNBOUNDED, COSINES, tern_onnx_int(c, "interleaved", 0));
    return tern_rank(c->in[INPUT]) == 3 ? tern_onnx_join_heads(g, x) : x;
}

/* ---- GroupQueryAttention ---- */

enum { QUERY, KEY, VALUE, PAST_KEY, PAST_VALUE, LAST_POSITIONS, TOTAL_LENGTH, COSINES, SINES, POSITIONS };
enum { QKV_COUNT = 3 };

/* ONNX Runtime keeps adding to this operator, and each addition changes its result. */
static void refuse_extensions(const onnx_call *c) {
    static const char *const known[] = {"num_heads",          "kv_num_heads",     "scale", "softcap", "do_rotary",
                                        "rotary_interleaved", "local_window_size"};
    for (int i = 0; i < c->node->attribute_count; i++) {
        const char *name = c->node->attributes[i].name;
        bool is_known = strcmp(name, "smooth_softmax") == 0 && tern_onnx_int(c, name, 0) != 1;
        is_known = is_known || (strcmp(name, "qk_output") == 0 && tern_onnx_int(c, name, 0) == 0);
        for (int j = 0; j < TERN_COUNT(known); j++) {
            is_known = is_known || strcmp(name, known[j]) == 0;
        }
        if (!is_known) {
            tern_refuse(c->job, "attribute '%s' is not supported; export the model with plain attention", name);
        }
    }
    for (int input = POSITIONS; input < c->node->input_count; input++) {
        if (c->in[input]) {
            tern_refuse(c->job, "input '%s' is not supported; export the model with plain attention",
                        c->node->inputs[input]);
        }
    }
}

/* Without a key, the first input has the heads of all three, one after another. */
static void split_inputs(const onnx_call *c, tern_value **qkv) {
    int64_t query_heads = tern_onnx_int(c, "num_heads", 0);
    int64_t key_heads = tern_onnx_int(c, "kv_num_heads", 0);
    if (query_heads < 1 || key_heads < 1) {
        tern_refuse(c->job, "num_heads and kv_num_heads must be positive");
    }
    tern_value *packed = c->in[KEY] ? NULL : tern_onnx_split_heads(c, c->in[QUERY], query_heads + 2 * key_heads);
    int64_t first_head = 0;
    for (int i = 0; i < QKV_COUNT; i++) {
        int64_t heads = i == QUERY ? query_heads : key_heads;
        qkv[i] = packed ? tern_slice(c->graph, packed, 1, first_head, heads, 1)
                        : tern_onnx_split_heads(c, tern_onnx_required(c, i), heads);
        first_head += heads;
    }
    if (tern_dim(qkv[KEY], 2) != tern_dim(qkv[QUERY], 2) || tern_elements(qkv[KEY]) == 0) {
        tern_refuse(c->job, "there must be a key for each query, and at least one");
    }
}

/* The cache grows to the total length, if that is known at load. Otherwise it must have room already. */
static int64_t capacity_of(const onnx_call *c, int64_t tokens) {
    const tern_value *past = c->in[PAST_KEY];
    if (past && tern_rank(past) != 4) {
        tern_refuse(c->job, "a cache must have 4 axes, not be %s", TERN_SHAPE_OF(past));
    }
    int64_t least = tern_onnx_required(c, TOTAL_LENGTH)->constant ? tern_onnx_fixed_integer(c, TOTAL_LENGTH) : tokens;
    return tern_max(past ? tern_dim(past, 2) : 0, tern_onnx_to_int32(c, least, "the total length"));
}

/* What the new tokens are written into. A cache is that as it stands. Any other past is copied, with zeros after it. */
static tern_value *room_for(const onnx_call *c, tern_value *past, const tern_value *update, tern_value *past_lengths,
                            int64_t capacity) {
    tern_graph *g = c->graph;
    if (past && past->cache) {
        if (past->cache == TERN_CACHE_OF_OPEN_DEPTH) {
            past->shape.dims[3] = tern_dim(update, 3);
            past->cache = TERN_CACHE;
        }
        return past;
    }
    tern_shape shape = update->shape;
    shape.dims[2] = capacity;
    tern_value *zero = tern_scalar(g, update->type, 0);
    if (!past || tern_elements(past) == 0) {
        return tern_broadcast(g, zero, shape);
    }
    if (tern_rank(past) != 4 || tern_dim(past, 2) > capacity) {
        tern_refuse(c->job, "the two caches must have one shape, of 4 axes");
    }
    past = tern_onnx_pad_with(c, past, (tern_pad_params){.after = {[2] = (int)(capacity - tern_dim(past, 2))}}, 0);
    tern_value *is_past = tern_less(g, tern_iota(g, capacity, 2, 4), tern_along(g, past_lengths, 0, 4));
    return tern_where(g, is_past, past, zero);
}

/* A token sees itself and those before it, or with a window only the latest of those. */
static tern_attention_params attention_params(const onnx_call *c, int64_t head_size) {
    int window = tern_onnx_int(c, "local_window_size", -1);
    if (window == 0) {
        tern_refuse(c->job, "a window of 0 sees nothing");
    }
    float scale = tern_onnx_real(c, "scale", 0);
    return (tern_attention_params){.scale = scale != 0 ? scale : 1 / sqrtf((float)head_size),
                                   .window = window > 0 ? window : 0};
}

typedef struct token_places {
    tern_value *past_lengths; /* [batch] */
    tern_value *positions;    /* [batch, tokens], all within the capacity. */
} token_places;

/* A first prompt may be padded on the right, and then its last position is less than its tokens would make it. */
static token_places find_places(const onnx_call *c, int64_t tokens, int64_t capacity, int64_t past_rows) {
    tern_graph *g = c->graph;
    tern_value *last = tern_merge_axes(g, c->in[LAST_POSITIONS], 0, tern_rank(c->in[LAST_POSITIONS]));
    last = tern_onnx_checked_position(c, last, capacity - 1);
    tern_value *first = tern_with(g, TERN_FN_SUB, tern_cast(g, last, TERN_INT64), (double)(tokens - 1));
    tern_value *lengths = tern_with(g, TERN_FN_MAX, first, 0);
    if (past_rows < capacity - tokens) {
        lengths = tern_onnx_checked_position(c, lengths, past_rows);
    }
    return (token_places){lengths, count_from(g, lengths, tokens)};
}

/* The layers share one answer, so that a run checks it once. */
static token_places places_of(const onnx_call *c, int64_t batch, int64_t tokens, int64_t capacity) {
    const tern_value *last = tern_onnx_required(c, LAST_POSITIONS);
    if (tern_elements(last) != batch || tokens > capacity) {
        tern_refuse(c->job,
                    "seqlens_k (%s) must have a length for each row of the batch, and the cache room for the tokens",
                    TERN_SHAPE_OF(last));
    }
    const int64_t past_rows = c->in[PAST_KEY] ? tern_dim(c->in[PAST_KEY], 2) : 0;
    const int64_t question[] = {last->id, tokens, capacity, past_rows};
    tern_table *answers = &c->scope->importer->token_places;
    token_places *places = tern_table_get(answers, question, sizeof question);
    if (!places) {
        places = TERN_NEW(c->job, token_places, 1);
        *places = find_places(c, tokens, capacity, past_rows);
        void *key = memcpy(tern_allocate(c->job, 1, sizeof question), question, sizeof question);
        tern_table_add(c->job, answers, key, sizeof question, places);
    }
    return *places;
}

tern_value *tern_onnx_group_query_attention(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *qkv[QKV_COUNT];
    tern_onnx_refuse_counts(c);
    refuse_extensions(c);
    split_inputs(c, qkv);
    const int64_t tokens = tern_dim(qkv[QUERY], 2);
    const int64_t capacity = capacity_of(c, tokens);
    const token_places places = places_of(c, tern_dim(qkv[QUERY], 0), tokens, capacity);
    if (tern_onnx_int(c, "do_rotary", 0)) {
        bool interleaved = tern_onnx_int(c, "rotary_interleaved", 0);
        qkv[QUERY] = rotate_at(c, qkv[QUERY], places.positions, capacity, COSINES, interleaved);
        qkv[KEY] = rotate_at(c, qkv[KEY], places.positions, capacity, COSINES, interleaved);
    }
    c->out[KEY] = room_for(c, c->in[PAST_KEY], qkv[KEY], places.past_lengths, capacity);
    c->out[VALUE] = room_for(c, c->in[PAST_VALUE], qkv[VALUE], places.past_lengths, capacity);
    tern_update(g, &c->out[KEY], &qkv[KEY], 2, tern_unsqueeze(g, tern_unsqueeze(g, places.positions, 1), 3), 2);

    tern_attention_params params = attention_params(c, tern_dim(qkv[QUERY], 3));
    tern_value *ends = tern_with(g, TERN_FN_ADD, places.positions, 1);
    tern_value *operands[] = {qkv[QUERY], c->out[KEY], c->out[VALUE], [TERN_KEY_ENDS] = ends};
    return tern_onnx_join_heads(g, tern_onnx_attend(c, &params, operands));
}
