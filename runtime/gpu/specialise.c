#include "gpu/lowering.h"
#include "graph/passes/rewrite.h"

static tern_value *decompose_attention(tern_graph *graph, const tern_node *node, void *limits) {
    if (node->op != TERN_OP_ATTENTION || tern_gpu_fuses_attention(limits, node)) {
        return NULL;
    }
    return tern_decompose_attention(graph, node);
}

/* Each tile of filters would compute the depthwise layer again, so there must be only one. Vulkan's is one thread's. */
static bool suits_fusing(const tern_window *window, const tern_shape *result, const void *context) {
    enum { MOST_TAPS = 25, MOST_CUDA_FILTERS = 128, MOST_VULKAN_FILTERS = 32 };
    const tern_gpu_limits *limits = context;
    return (int64_t)window->kernel[0] * window->kernel[1] <= MOST_TAPS &&
           result->dims[1] <= (limits->multiprocessors ? MOST_CUDA_FILTERS : MOST_VULKAN_FILTERS);
}

void tern_gpu_specialise(tern_graph *graph, const tern_target *target) {
    const tern_gpu_limits *limits = target->details;
    if (!limits->int8) {
        tern_unmark_int8_gemms(graph);
    }
    tern_rewrite(graph, decompose_attention, (void *)limits);
    tern_fold_upsampling(graph);
    if (!limits->plain_only && limits->slots > TERN_GPU_LEAST_SLOTS) {
        tern_fuse_depthwise(graph, suits_fusing, limits);
    }
    tern_chain_pools(graph, TERN_CHAINED_PIXELS);
    tern_fuse_maps(graph);
}
