/* Builds a decoder's graph around the imported model:
 *
 *     tokens or embeddings --------------+
 *     end -> mask, positions, lengths ---+--> the model --> the last token's logits
 *     caches ----------------------------+        |
 *        ^----------- updated in place -----------+
 */
#include "engine/decoder/assemble.h"

#include "engine/assemble.h"
#include "graph/passes/rewrite.h"
#include "onnx/file/model.h"
#include "onnx/import/import.h"

enum { TOKEN_AXIS = 1, LOGITS_RANK = 3, CACHE_DEPTH_AXIS = 3 };

typedef struct assembly {
    tern_graph *graph;
    const tern_decoder_model *decoder;
    int64_t tokens;
    tern_value *end; /* Clamped, so that nothing which follows from it needs a check for overflow. */
    tern_value *last_row;
} assembly;

static tern_value *text_input(const assembly *a) {
    const tern_decoder_model *d = a->decoder;
    const tern_tensor_info *input = &d->model->inputs[d->text_input];
    tern_shape shape = d->shapes[d->text_input];
    shape.dims[TOKEN_AXIS] = a->tokens;
    tern_type type = d->roles[d->text_input] == TERN_ROLE_TOKENS ? TERN_INT32 : TERN_FLOAT32;
    return tern_cast(a->graph, tern_graph_input(a->graph, input->name, type, &shape), input->type);
}

static tern_value *cache_input(const assembly *a, int index) {
    tern_shape shape = a->decoder->shapes[index];
    bool is_open = shape.dims[CACHE_DEPTH_AXIS] == TERN_OPEN;
    if (is_open) {
        shape.dims[CACHE_DEPTH_AXIS] = 1;
    }
    tern_value *cache = tern_graph_value(a->graph, a->decoder->model->inputs[index].type, &shape);
    cache->cache = is_open ? TERN_CACHE_OF_OPEN_DEPTH : TERN_CACHE;
    return cache;
}

/* An input that follows from the cache's length. */
static tern_value *derived_input(const assembly *a, int index) {
    tern_graph *g = a->graph;
    tern_shape shape = a->decoder->shapes[index];
    tern_value *value = a->end;
    switch (a->decoder->roles[index]) {
    case TERN_ROLE_MASK:
        value = tern_less(g, tern_iota(g, a->decoder->capacity, 0, 1), a->end);
        break;
    case TERN_ROLE_POSITIONS:
        shape.dims[shape.rank - 1] = a->tokens;
        value = tern_add(g, a->end, tern_with(g, TERN_FN_SUB, tern_iota(g, a->tokens, 0, 1), (double)a->tokens));
        break;
    case TERN_ROLE_START:
        value = tern_with(g, TERN_FN_SUB, a->end, (double)a->tokens);
        break;
    case TERN_ROLE_LAST:
        value = tern_with(g, TERN_FN_SUB, a->end, 1);
        break;
    default:
        break;
    }
    return tern_cast(g, tern_reshape(g, value, shape), a->decoder->model->inputs[index].type);
}

static bool has_every_token(const assembly *a, const tern_value *value) {
    return value && tern_rank(value) == LOGITS_RANK && tern_dim(value, TOKEN_AXIS) == a->tokens && a->tokens > 1;
}

/* Gives a value's row for the last token. The head is a large part of a small model, so the row is taken before it,
 * through any pointwise nodes that follow the head. */
static tern_value *row_of_last_token(const assembly *a, tern_value *value, int most_nodes) {
    if (!has_every_token(a, value)) {
        return value;
    }
    const tern_node *node = value->producer;
    bool is_head = node && tern_op_is_matmul(node->op) && tern_rank(node->inputs[TERN_WEIGHTS]) == 2;
    if (most_nodes == 0 || !(is_head || tern_function_of(node) != TERN_FN_MOVE)) {
        return tern_take(a->graph, value, a->last_row, TOKEN_AXIS);
    }
    tern_value *in[TERN_MAX_INPUTS] = {0};
    for (int i = 0; i < node->input_count; i++) {
        in[i] = row_of_last_token(a, node->inputs[i], is_head ? 0 : most_nodes - 1);
    }
    a->graph->origin = node->name;
    return tern_graph_add(a->graph, node->op, &node->params, in, node->input_count)->outputs[0];
}

static void add_logits(const assembly *a, tern_value *logits) {
    enum { MOST_NODES_TO_HEAD = 6 };
    bool has_rows =
        tern_rank(logits) == LOGITS_RANK && tern_dim(logits, 0) == 1 && tern_dim(logits, TOKEN_AXIS) == a->tokens;
    if (!has_rows || !tern_is_real(logits) || logits->count || tern_elements(logits) == 0) {
        tern_refuse(a->graph->job, "the logits are %s %s, but must be reals with a row for each of %lld tokens",
                    tern_type_name(logits->type), TERN_SHAPE_OF(logits), (long long)a->tokens);
    }
    tern_value *source = tern_source_of(logits); /* A cast between reals is a view. */
    tern_view view;
    tern_view whole = tern_view_dense(&source->shape);
    bool is_same = tern_find_view_in(source, logits, &view) && tern_view_equal(&view, &whole);
    tern_value *row = row_of_last_token(a, is_same ? source : logits, MOST_NODES_TO_HEAD);
    tern_graph_output(a->graph, "logits", tern_cast(a->graph, row, TERN_FLOAT32));
}

/* If an output is a cache with some rows replaced, each element where it was, returns that cache and sets `updated` to
 * the update's result. Otherwise returns NULL. */
static tern_value *cache_behind(const assembly *a, tern_value *output, tern_value **updated) {
    *updated = tern_source_of(output);
    const tern_node *update = (*updated)->producer;
    if (!update || update->op != TERN_OP_UPDATE) {
        return NULL;
    }
    tern_value *target = update->inputs[tern_target_of_update(*updated == update->outputs[0] ? 0 : 1)];
    tern_value *cache = tern_source_of(target);
    if (!cache->cache || tern_dim(target, update->params.update.axis) != a->decoder->capacity) {
        return NULL;
    }
    tern_value *without_update = tern_rearrange_alike(a->graph, output, *updated, target);
    tern_view view;
    tern_view whole = tern_view_dense(&cache->shape);
    return tern_find_view_in(cache, without_update, &view) && tern_view_equal(&view, &whole) ? cache : NULL;
}

static void carry_caches(const assembly *a, tern_value *const *inputs, tern_value *const *outputs) {
    const tern_model *model = a->decoder->model;
    tern_value **results = TERN_NEW(a->graph->job, tern_value *, a->graph->value_count); /* By a cache's id. */
    for (int i = 0; i < model->output_count; i++) {
        tern_value *updated;
        const tern_value *cache = cache_behind(a, outputs[i], &updated);
        if (cache) {
            results[cache->id] = updated;
        }
    }
    for (int i = 0; i < model->input_count; i++) {
        if (!inputs[i]->cache) {
            continue;
        }
        if (!results[inputs[i]->id]) {
            tern_refuse_cache(a->graph->job, model->inputs[i].name,
                              "is not given back with just its new rows replaced");
        }
        tern_graph_carry(a->graph, model->inputs[i].name, results[inputs[i]->id], inputs[i]);
    }
}

void tern_assemble_decoder(tern_graph *graph, const void *source, const tern_engine_options *options) {
    const tern_decoder_model *d = source;
    const tern_model *model = d->model;
    assembly a = {graph, d, .tokens = options->shapes[0].shape.dims[0]};
    tern_engine_options for_import = *options;
    for_import.shape_count = 0;
    const tern_importer *importer = tern_onnx_begin(graph, model, &for_import, model->outputs, model->output_count);

    tern_value **inputs = TERN_NEW(graph->job, tern_value *, model->input_count);
    graph->origin = "(decoder)";
    inputs[d->text_input] = text_input(&a);
    graph->checked_tokens = tern_source_of(inputs[d->text_input]);
    graph->has_padded_tokens = a.tokens > 1;
    graph->cache_end = tern_graph_input(graph, "end", TERN_INT32, &TERN_SHAPE(1));
    a.end = tern_cast(graph, tern_clip(graph, graph->cache_end, (double)a.tokens, (double)d->capacity), TERN_INT64);
    a.last_row = tern_graph_input(graph, "last row", TERN_INT32, &TERN_SHAPE(1));
    tern_add_constant_inputs(graph, model, options, importer, inputs);
    for (int i = 0; i < model->input_count; i++) {
        if (!inputs[i]) {
            inputs[i] = d->roles[i] == TERN_ROLE_CACHE ? cache_input(&a, i) : derived_input(&a, i);
        }
    }

    tern_value **outputs = TERN_NEW(graph->job, tern_value *, model->output_count);
    tern_onnx_import(importer, inputs, outputs);
    graph->origin = "(decoder)";
    add_logits(&a, outputs[d->logits_output]);
    tern_graph_finish(graph);
    carry_caches(&a, inputs, outputs);
}
