/* Settles each input's role by the name that exporters give it. A cache is any tensor of reals with four axes, and the
 * imported graph must then bear that out; see assemble.c. */
#include "engine/decoder/roles.h"

#include "onnx/file/model.h"
#include "onnx/import/import.h"
#include <string.h>

enum { USUAL_CAPACITY = 2048 };
enum { BATCH_AXIS, HEAD_AXIS, ROW_AXIS, DEPTH_AXIS, CACHE_RANK };

static const struct {
    const char *name;
    tern_input_role role;
} known_names[] = {{"input_ids", TERN_ROLE_TOKENS},         {"inputs_embeds", TERN_ROLE_EMBEDDINGS},
                   {"attention_mask", TERN_ROLE_MASK},      {"position_ids", TERN_ROLE_POSITIONS},
                   {"cache_position", TERN_ROLE_POSITIONS}, {"cumulative_length", TERN_ROLE_START},
                   {"write_indices", TERN_ROLE_START},      {"seqlens_k", TERN_ROLE_LAST},
                   {"nonpad_kv_seqlen", TERN_ROLE_END},     {"total_sequence_length", TERN_ROLE_END}};

void tern_refuse_cache(tern_job *job, const char *name, const char *fault) {
    tern_refuse(job,
                "the cache '%.200s' %s. Export the model with a cache of a fixed size, as in `python -m "
                "onnxruntime_genai.models.builder -m NAME -o FOLDER -p int4 -e cpu`",
                name, fault);
}

static bool is_constant(const tern_engine_options *options, const char *name) {
    for (int i = 0; i < options->constant_count; i++) {
        if (strcmp(options->constants[i].name, name) == 0) {
            return true;
        }
    }
    return false;
}

static tern_input_role role_of(tern_job *job, const tern_engine_options *options, const tern_tensor_info *input) {
    const char *dot = strrchr(input->name, '.'); /* Each layer may have an input of its own, as in layers.0.NAME. */
    if (is_constant(options, input->name)) {
        return TERN_ROLE_CONSTANT;
    }
    for (int i = 0; i < TERN_COUNT(known_names); i++) {
        if (strcmp(dot ? dot + 1 : input->name, known_names[i].name) == 0) {
            return known_names[i].role;
        }
    }
    if (tern_type_is_real(input->type) && input->shape.rank == CACHE_RANK) {
        return TERN_ROLE_CACHE;
    }
    tern_refuse(
        job,
        "a decoder cannot feed input '%.200s'. It knows input_ids, inputs_embeds, attention_mask, position_ids, "
        "caches and their lengths; fix any other as a constant",
        input->name);
}

static bool is_past_of_grouped_attention(const onnx_node *node, int input) {
    enum { PAST_KEY = 3, PAST_VALUE };
    return strcmp(node->op_type, "GroupQueryAttention") == 0 && (input == PAST_KEY || input == PAST_VALUE);
}

/* A cache that grows would fail later, on some shape, with a message that misses the cause. */
static void check_cache_readers(tern_job *job, const tern_decoder_model *d) {
    const onnx_graph *graph = &d->model->graph;
    for (const onnx_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        for (int i = 0; i < node->read_count; i++) {
            const onnx_symbol *symbol = tern_onnx_symbol(graph, node->inputs[i]);
            int input = symbol ? symbol->input_number - 1 : -1;
            if (input < 0 || d->roles[input] != TERN_ROLE_CACHE || is_past_of_grouped_attention(node, i)) {
                continue;
            }
            if (strcmp(node->op_type, "Concat") == 0 || strstr(node->op_type, "Attention")) {
                tern_refuse_cache(job, node->inputs[i], "grows with each token, so it cannot stay in one place");
            }
            if (d->shapes[input].dims[DEPTH_AXIS] == TERN_OPEN) {
                tern_stop(job, TERN_INVALID_ARGUMENT, "the cache '%.200s' has an open depth; give its shape",
                          node->inputs[i]);
            }
        }
    }
}

/* Whether a tensor follows from the shape of the mask, through at most `most_nodes` nodes that each read it first. */
static bool follows_width_of_mask(const tern_decoder_model *d, const char *name, int most_nodes) {
    const onnx_symbol *symbol = tern_onnx_symbol(&d->model->graph, name);
    const onnx_node *node = symbol ? symbol->producer : NULL;
    if (!node || node->input_count == 0 || most_nodes == 0) {
        return false;
    }
    if (strcmp(node->op_type, "Shape") == 0) {
        const onnx_symbol *measured = tern_onnx_symbol(&d->model->graph, node->inputs[0]);
        return measured && measured->input_number > 0 && d->roles[measured->input_number - 1] == TERN_ROLE_MASK;
    }
    return follows_width_of_mask(d, node->inputs[0], most_nodes - 1);
}

/* The mask is as wide as the capacity, and not as the text. LongRoPE chooses its rotary tables by that width. */
static void refuse_choice_by_width(tern_job *job, const tern_decoder_model *d) {
    enum { MOST_NODES = 8 };
    const onnx_graph *graph = &d->model->graph;
    for (const onnx_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (strcmp(node->op_type, "If") == 0 && node->input_count > 0 &&
            follows_width_of_mask(d, node->inputs[0], MOST_NODES)) {
            tern_refuse(job,
                        "node '%.200s' chooses by the width of attention_mask, as LongRoPE does, but a decoder's mask "
                        "has a fixed width; export the model with one table of rotations",
                        node->name);
        }
    }
}

static void settle_capacity(tern_job *job, tern_decoder_model *d, int wanted) {
    d->capacity = TERN_OPEN;
    int cache_count = 0;
    for (int i = 0; i < d->model->input_count; i++) {
        if (d->roles[i] == TERN_ROLE_CACHE) {
            d->capacity = tern_max(d->capacity, d->shapes[i].dims[ROW_AXIS]);
            cache_count++;
        }
    }
    if (cache_count == 0) {
        tern_refuse_cache(job, "past_key_values", "is not among the model's inputs");
    }
    if (d->capacity == TERN_OPEN) {
        d->capacity = wanted ? wanted : USUAL_CAPACITY;
    }
    if (wanted > d->capacity || d->capacity == 0) {
        tern_stop(job, TERN_INVALID_ARGUMENT, "the model's cache holds %lld tokens, and so not %d",
                  (long long)d->capacity, (int)tern_max(wanted, 1));
    }
}

/* Gives an axis its size, unless the model has fixed another. */
static void settle_axis(tern_job *job, const tern_tensor_info *input, tern_shape *shape, int axis, int64_t size) {
    if (shape->dims[axis] != TERN_OPEN && shape->dims[axis] != size) {
        tern_refuse(job, "input '%.200s' is %s, but a decoder needs a size of %lld on its axis %d; export that as open",
                    input->name, tern_shape_text(shape).text, (long long)size, axis);
    }
    shape->dims[axis] = size;
}

static bool has_rank_for(tern_input_role role, int rank) {
    switch (role) {
    case TERN_ROLE_TOKENS:
    case TERN_ROLE_MASK:
        return rank == 2;
    case TERN_ROLE_EMBEDDINGS:
        return rank == 3;
    case TERN_ROLE_POSITIONS:
        return rank == 1 || rank == 2;
    default:
        return rank != TERN_OPEN;
    }
}

static void settle_shape(tern_job *job, const tern_decoder_model *d, int index) {
    const tern_tensor_info *input = &d->model->inputs[index];
    const tern_input_role role = d->roles[index];
    tern_shape *shape = &d->shapes[index];
    bool wants_reals = role == TERN_ROLE_EMBEDDINGS || role == TERN_ROLE_CACHE;
    bool has_its_type = role == TERN_ROLE_MASK || tern_type_is_real(input->type) == wants_reals;
    if (!has_rank_for(role, shape->rank) || !has_its_type || tern_type_size(input->type) == 0) {
        tern_refuse(job, "input '%.200s' is %s %s, which is not what its name means to a decoder", input->name,
                    tern_type_name(input->type), tern_shape_text(shape).text);
    }
    for (int axis = 0; axis < shape->rank; axis++) {
        bool is_cache = role == TERN_ROLE_CACHE;
        bool counts_rows = (is_cache && axis == ROW_AXIS) || (role == TERN_ROLE_MASK && axis == 1);
        bool is_models_own = (is_cache && axis == HEAD_AXIS) || (role == TERN_ROLE_EMBEDDINGS && axis == 2);
        if (is_models_own && shape->dims[axis] < 1) {
            tern_stop(job, TERN_INVALID_ARGUMENT, "input '%.200s' is open on its axis %d; give its shape", input->name,
                      axis);
        }
        if (!is_models_own && !(is_cache && axis == DEPTH_AXIS)) {
            settle_axis(job, input, shape, axis, counts_rows ? d->capacity : 1);
        }
    }
}

static int find_text_input(tern_job *job, const tern_decoder_model *d) {
    int found = -1;
    int count = 0;
    for (int i = 0; i < d->model->input_count; i++) {
        if (d->roles[i] == TERN_ROLE_TOKENS || d->roles[i] == TERN_ROLE_EMBEDDINGS) {
            found = i;
            count++;
        }
    }
    if (count != 1) {
        tern_refuse(job, "a decoder takes either input_ids or inputs_embeds, but the model has %d of those", count);
    }
    return found;
}

static int find_logits(tern_job *job, const tern_model *model) {
    for (int i = 0; i < model->output_count; i++) {
        if (strcmp(model->outputs[i], "logits") == 0) {
            return i;
        }
    }
    tern_refuse(job, "a decoder must have an output named 'logits'");
}

tern_decoder_model tern_read_decoder(tern_job *job, const tern_model *model, const tern_engine_options *options,
                                     int capacity) {
    tern_decoder_model d = {model, .roles = TERN_NEW(job, tern_input_role, model->input_count),
                            .shapes = TERN_NEW(job, tern_shape, model->input_count)};
    for (int i = 0; i < model->input_count; i++) {
        d.roles[i] = role_of(job, options, &model->inputs[i]);
        d.shapes[i] = model->inputs[i].shape;
    }
    d.text_input = find_text_input(job, &d);
    d.logits_output = find_logits(job, model);
    d.takes_chunks = d.shapes[d.text_input].dims[1] == TERN_OPEN;
    for (int i = 0; i < options->shape_count; i++) {
        int input = tern_onnx_find_input(job, model, options->shapes[i].name);
        const tern_shape *given = &options->shapes[i].shape;
        bool has_sizes = d.roles[input] == TERN_ROLE_CACHE || d.roles[input] == TERN_ROLE_EMBEDDINGS;
        if (!has_sizes || given->rank != d.shapes[input].rank || !tern_shape_fits(given)) {
            tern_stop(job, TERN_INVALID_ARGUMENT, "a decoder cannot give input '%.200s' the shape %s",
                      options->shapes[i].name, tern_shape_text(given).text);
        }
        d.shapes[input] = *given;
    }
    check_cache_readers(job, &d);
    refuse_choice_by_width(job, &d);
    settle_capacity(job, &d, capacity);
    for (int i = 0; i < model->input_count; i++) {
        if (d.roles[i] != TERN_ROLE_CONSTANT) {
            settle_shape(job, &d, i);
        }
    }
    return d;
}
