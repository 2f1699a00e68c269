/* Horizontal fusion. Dense layers that read the same input with the same parameters ("siblings"), such as the Q, K
 * and V projections, become one layer with all of their filters. Each of them is then a slice of its output. */
#include "graph/passes/rewrite.h"

/* Merging copies the weights, and large layers keep a device busy as they are. Slices start at whole vectors. */
enum { MOST_SIBLINGS = 8, MOST_WEIGHTS = 1 << 20, ALIGNED_FILTERS = 8 };

/* What would happen to a layer's output if it became a slice, from the best case to the worst. */
typedef enum fate { READ_IN_PLACE, ENDS_A_CONCAT, WOULD_BE_COPIED } fate;

/* The siblings that will be merged, in the order of their filters. */
typedef struct family {
    const tern_node *members[MOST_SIBLINGS];
    int count;
    int64_t weight_count;
    tern_value *merged; /* The merged layer's output, once it has been emitted. */
} family;

static int filter_axis(const tern_node *node) {
    return node->op == TERN_OP_MATMUL ? 1 : 0;
}
static int channel_axis(const tern_node *node) {
    return tern_op_is_matmul(node->op) ? tern_rank(node->outputs[0]) - 1 : TERN_CHANNEL_AXIS;
}
static int64_t filters_of(const tern_node *node) {
    return tern_dim(node->outputs[0], channel_axis(node));
}

/* The fate of one input of one reader. A slice in a concat is copied, unless it is the last piece and a convolution
 * reads that concat: tern_join_slices() spares that copy. */
static fate fate_in(const tern_node *reader, int input, const tern_node **readers) {
    const tern_node *producer = reader->inputs[input]->producer;
    bool is_image = producer && producer->op == TERN_OP_CONV;
    if (tern_is_rearrangement(reader)) {
        return is_image ? WOULD_BE_COPIED : READ_IN_PLACE;
    }
    if (reader->op != TERN_OP_CONCAT) {
        return READ_IN_PLACE;
    }
    const tern_node *next = readers[reader->outputs[0]->id];
    bool ends = reader->params.concat.axis == TERN_CHANNEL_AXIS && input == reader->input_count - 1;
    return is_image && ends && next && next->op == TERN_OP_CONV ? ENDS_A_CONCAT : WOULD_BE_COPIED;
}

/* Returns, by value id, the worst fate that any reader gives the value. */
static fate *find_fates(const tern_graph *graph) {
    const tern_node **readers = tern_sole_readers(graph);
    fate *fates = TERN_NEW(graph->job, fate, graph->value_count);
    for (int i = 0; i < graph->node_count; i++) {
        const tern_node *node = graph->nodes[i];
        for (int j = 0; j < node->input_count; j++) {
            if (node->inputs[j] && fate_in(node, j, readers) > fates[node->inputs[j]->id]) {
                fates[node->inputs[j]->id] = fate_in(node, j, readers);
            }
        }
    }
    for (int i = 0; i < graph->output_count; i++) {
        fates[graph->outputs[i].value->id] = WOULD_BE_COPIED;
    }
    return fates;
}

static bool can_merge(const tern_node *node) {
    if (node->op != TERN_OP_CONV && !tern_op_is_matmul(node->op)) {
        return false;
    }
    const tern_value *weights = node->inputs[TERN_WEIGHTS];
    bool is_plain = node->op == TERN_OP_CONV ? node->params.dense.groups == 1 : tern_rank(weights) == 2;
    return is_plain && !node->params.dense.is_quantized_gemm && weights->constant && !node->inputs[TERN_RESIDUAL] &&
           filters_of(node) % ALIGNED_FILTERS == 0;
}

/* Returns the family with this node's op, input and parameters, which is empty if it is new. */
static family *family_for(tern_job *job, tern_table *families, const tern_node *node) {
    struct key {
        int op;
        int input;
        int has_zero_points;
        tern_dense_params params;
    } *key = TERN_NEW(job, struct key, 1);
    bool has_zero_points = node->op == TERN_OP_BLOCK_MATMUL && node->inputs[TERN_BLOCK_ZEROS];
    *key = (struct key){(int)node->op, node->inputs[TERN_IN]->id, has_zero_points ? 1 : 0, node->params.dense};
    return tern_table_add(job, families, key, sizeof *key, TERN_NEW(job, family, 1));
}

/* Adds a node to a family, and returns whether there was room. A member that ends a concat must be the first slice
 * of the merged output, so there can be only one such. */
static bool join_family(family *f, const tern_node *node, const fate *fates) {
    bool goes_first = fates[node->outputs[0]->id] == ENDS_A_CONCAT;
    bool first_is_taken = f->count && fates[f->members[0]->outputs[0]->id] == ENDS_A_CONCAT;
    int64_t weight_count = f->weight_count + tern_elements(node->inputs[TERN_WEIGHTS]);
    if (f->count == MOST_SIBLINGS || weight_count > MOST_WEIGHTS || (goes_first && first_is_taken)) {
        return false;
    }
    f->weight_count = weight_count;
    if (goes_first) {
        f->members[f->count] = f->members[0];
        f->members[0] = node;
    } else {
        f->members[f->count] = node;
    }
    f->count++;
    return true;
}

typedef struct merging {
    family **families_by_value;
    tern_table known_weights; /* By the op, the operand, and the ids of the members' values for it. */
} merging;

/* Copies one operand of each member into one constant of this shape, along `axis`. An absent operand leaves zeros. */
static tern_value *join_operands(tern_graph *g, const family *f, int operand, tern_shape shape, int axis) {
    bool is_bytes =
        f->members[0]->op == TERN_OP_BLOCK_MATMUL && (operand == TERN_WEIGHTS || operand == TERN_BLOCK_ZEROS);
    tern_type type = is_bytes ? TERN_UINT8 : TERN_FLOAT32;
    int64_t bytes = tern_shape_elements(&shape) * (int64_t)tern_type_size(type);
    tern_array all = tern_array_dense(type, TERN_NEW(g->job, char, bytes), &shape);
    int64_t start = 0;
    for (int i = 0; i < f->count; i++) {
        const tern_node *member = f->members[i];
        tern_array own = tern_array_slice(&all, axis, start, filters_of(member), 1);
        if (member->inputs[operand]) {
            tern_array_copy(&own, member->inputs[operand]->constant);
        }
        start += filters_of(member);
    }
    return tern_graph_constant(g, type, all);
}

/* The steps of an unrolled policy repeat the same layers, whose weights are joined only once. */
static tern_value *merged_weights(tern_graph *g, merging *m, const family *f, int operand, int64_t filters) {
    const tern_node *first = f->members[0];
    if (!first->inputs[operand]) {
        return NULL;
    }
    const size_t key_bytes = (2 + (size_t)f->count) * sizeof(int);
    int *key = TERN_NEW(g->job, int, 2 + f->count);
    key[0] = (int)first->op;
    key[1] = operand;
    for (int i = 0; i < f->count; i++) {
        key[2 + i] = f->members[i]->inputs[operand]->id;
    }
    tern_value *known = tern_table_get(&m->known_weights, key, key_bytes);
    if (known) {
        return known;
    }
    tern_shape shape = first->inputs[operand]->shape;
    shape.dims[filter_axis(first)] = filters;
    tern_value *weights = join_operands(g, f, operand, shape, filter_axis(first));
    return tern_table_add(g->job, &m->known_weights, key, key_bytes, weights);
}

static tern_value *emit_merged_layer(tern_graph *g, merging *m, const family *f) {
    const tern_node *first = f->members[0];
    int64_t filters = 0;
    for (int i = 0; i < f->count; i++) {
        filters += filters_of(f->members[i]);
    }
    tern_value *in[TERN_MAX_INPUTS] = {[TERN_IN] = first->inputs[TERN_IN]};
    in[TERN_WEIGHTS] = merged_weights(g, m, f, TERN_WEIGHTS, filters);
    in[TERN_BIAS] = join_operands(g, f, TERN_BIAS, TERN_SHAPE(filters), 0);
    int count = TERN_BIAS + 1;
    if (first->op == TERN_OP_BLOCK_MATMUL) {
        in[TERN_BLOCK_SCALES] = merged_weights(g, m, f, TERN_BLOCK_SCALES, filters);
        in[TERN_BLOCK_ZEROS] = merged_weights(g, m, f, TERN_BLOCK_ZEROS, filters);
        count = TERN_BLOCK_ZEROS + 1;
    }
    return tern_graph_add(g, first->op, &first->params, in, count)->outputs[0];
}

/* The rewrite rule. The first member of a family that it meets emits the merged layer. */
static tern_value *take_slice(tern_graph *g, const tern_node *node, void *context) {
    merging *m = context;
    family *f = m->families_by_value[node->outputs[0]->id];
    if (!f || f->count < 2) {
        return NULL;
    }
    if (!f->merged) {
        f->merged = emit_merged_layer(g, m, f);
    }
    int64_t start = 0;
    for (int i = 0; f->members[i] != node; i++) {
        start += filters_of(f->members[i]);
    }
    return tern_slice(g, f->merged, channel_axis(node), start, filters_of(node), 1);
}

void tern_merge_siblings(tern_graph *graph) {
    const fate *fates = find_fates(graph);
    family **families_by_value = TERN_NEW(graph->job, family *, graph->value_count);
    tern_table families = {0};
    for (int i = 0; i < graph->node_count; i++) {
        const tern_node *node = graph->nodes[i];
        if (!can_merge(node) || node->inputs[TERN_IN]->uses < 2 || fates[node->outputs[0]->id] == WOULD_BE_COPIED) {
            continue;
        }
        family *f = family_for(graph->job, &families, node);
        if (join_family(f, node, fates)) {
            families_by_value[node->outputs[0]->id] = f;
        }
    }
    tern_rewrite(graph, take_slice, &(merging){.families_by_value = families_by_value});
}
