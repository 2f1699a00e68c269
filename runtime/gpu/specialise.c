/* The graph passes that run only for a GPU, on its own copy of the graph. */
#include "gpu/gemm/gemm.h"
#include "graph/passes/rewrite.h"

/* Attention that no fused kernel suits becomes two GEMMs and a softmax again. */
static tern_value *decompose_attention(tern_graph *graph, const tern_node *node, void *limits) {
    if (node->op != TERN_OP_ATTENTION || tern_gpu_fuses_attention(limits, node)) {
        return NULL;
    }
    return tern_decompose_attention(graph, node);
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
    tern_fold_upsampling(graph);
    bool has_a_binding_for_taps = limits->slots > TERN_GPU_LEAST_SLOTS;
    if (!limits->plain_only && has_a_binding_for_taps) {
        tern_fuse_depthwise(graph, suits_separable_kernel, limits);
    }
    tern_chain_pools(graph, TERN_CHAINED_PIXELS);
    tern_fuse_maps(graph);
}
