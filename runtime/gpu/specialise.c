/* The graph passes that run only for a GPU, on its own copy of the graph. */
#include "gpu/gemm/gemm.h"
#include "graph/passes/rewrite.h"

/* Attention that no fused kernel suits becomes two GEMMs and a softmax again. */
static tern_value *decompose_attention(tern_graph *graph, const tern_node *node, void *limits) {
    if (node->op != TERN_OP_ATTENTION || tern_gpu_fuses_attention(limits, node)) {
        return NULL;
    }
    return tern_attention_in_parts(graph, &node->params.attention, node->inputs, 0);
}

/* Returns, by value id, whether the value's elements are those of an input or an output, and so are FP32. */
static bool *find_port_contents(const tern_graph *graph) {
    bool *is_port = TERN_NEW(graph->job, bool, graph->value_count);
    for (int i = 0; i < graph->input_count + graph->output_count; i++) {
        const tern_port *port = tern_graph_port(graph, i);
        is_port[tern_source_of(port->value)->id] |= !tern_is_cache_port(port);
    }
    /* A producer writes straight into the concat that it ends up in. */
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const tern_node *node = graph->nodes[i];
        bool fills_port = node->op == TERN_OP_CONCAT && is_port[node->outputs[0]->id];
        for (int j = 0; j < node->input_count && fills_port; j++) {
            is_port[tern_source_of(node->inputs[j])->id] = true;
        }
    }
    return is_port;
}

typedef struct narrowing {
    const tern_gpu_limits *limits;
    const bool *is_port;
    int value_count; /* Of that list. */
} narrowing;

static bool wants_tensor_cores(const tern_gpu_limits *limits, const tern_node *matmul) {
    enum { MANY_ROWS = 64, LEAST_SIDE = 32 }; /* For less, a copy costs more than it saves. */
    const tern_value *weights = matmul->inputs[TERN_WEIGHTS];
    if (limits->best_math != TERN_MATH_MMA || limits->plain_only || !weights->constant || tern_rank(weights) != 2) {
        return false;
    }
    int64_t rows = tern_elements(matmul->outputs[0]) / tern_dim(weights, 1);
    return rows >= MANY_ROWS && tern_min(tern_dim(weights, 0), tern_dim(weights, 1)) >= LEAST_SIDE &&
           !matmul->params.dense.exact && !matmul->params.dense.is_quantized_gemm;
}

/* How many of a node's first operands the tensor cores would read. */
static int count_tensor_core_operands(const tern_gpu_limits *limits, const tern_node *node) {
    if (node->op == TERN_OP_ATTENTION && tern_gpu_attention_wants_halves(limits, node)) {
        return TERN_VALUES + 1;
    }
    return node->op == TERN_OP_MATMUL && wants_tensor_cores(limits, node) ? TERN_IN + 1 : 0;
}

/* A port is FP32, and its caller's buffer may have any alignment. So a model that takes or returns keys and values
 * would keep their readers off the tensor cores. The planner may store a copy in FP16. */
static tern_value *copy_ports_for_tensor_cores(tern_graph *graph, const tern_node *node, void *context) {
    const narrowing *n = context;
    const int count = count_tensor_core_operands(n->limits, node);
    if (count == 0) {
        return NULL;
    }
    tern_value *in[TERN_MAX_INPUTS];
    for (int i = 0; i < node->input_count; i++) {
        in[i] = node->inputs[i];
        int source = i < count ? tern_source_of(in[i])->id : n->value_count;
        if (source < n->value_count && n->is_port[source]) {
            in[i] = TERN_EMIT(graph, TERN_OP_COPY, NULL, in[i]);
        }
    }
    return tern_graph_add(graph, node->op, &node->params, in, node->input_count)->outputs[0];
}

/* Each tile of filters would compute the depthwise layer again, so all the filters must fit one tile. */
static bool suits_separable_kernel(const tern_window *window, const tern_shape *result, const void *context) {
    enum { MOST_TAPS = 25 };
    const tern_gpu_limits *limits = context;
    int64_t taps = (int64_t)window->kernel[0] * window->kernel[1];
    int64_t filters = result->dims[1];
    return taps <= MOST_TAPS && filters <= limits->rules->most_separable_filters(limits);
}

void tern_gpu_specialise(tern_graph *graph, const tern_target *target) {
    const tern_gpu_limits *limits = target->details;
    if (!limits->int8) {
        tern_unmark_int8_gemms(graph);
    }
    tern_rewrite(graph, decompose_attention, (void *)limits);
    tern_rewrite(graph, copy_ports_for_tensor_cores,
                 &(narrowing){limits, find_port_contents(graph), graph->value_count});
    tern_fold_upsampling(graph);
    bool has_a_binding_for_taps = limits->slots > TERN_GPU_LEAST_SLOTS;
    if (!limits->plain_only && has_a_binding_for_taps) {
        tern_fuse_depthwise(graph, suits_separable_kernel, limits);
    }
    tern_chain_pools(graph, TERN_CHAINED_PIXELS);
    tern_fuse_maps(graph);
}
