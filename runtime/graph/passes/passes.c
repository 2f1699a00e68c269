/* The order of the passes, and dead-code elimination, which most of them end with. */
#include "graph/passes/passes.h"

/* From here on a count is an ordinary tensor, and the rows past it are like any others. */
static void forget_counts(tern_graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        tern_node *node = graph->nodes[i];
        for (int j = 0; j < node->output_count; j++) {
            node->outputs[j]->count = NULL;
        }
        for (int j = 0; j < node->input_count; j++) {
            if (node->inputs[j]) {
                node->inputs[j]->count = NULL;
            }
        }
    }
}

void tern_optimize(tern_graph *graph) {
    tern_drop_dead_nodes(graph);
    tern_warn_of_lost_precision(graph);
    tern_guard_integers(graph);
    forget_counts(graph);
    tern_merge_duplicates(graph);
    tern_gather_quantizers(graph);
    tern_recognise_activations(graph);
    tern_recognise_norms(graph);
    tern_mark_exact_layers(graph);
    tern_recognise_attention(graph);
    tern_share_heads(graph);
    tern_confine_to_caches(graph);
    tern_recognise_rotations(graph);
    tern_recognise_boxes(graph);
    tern_fold_pads(graph);
    tern_fold_affine(graph);
    tern_mark_int8_gemms(graph);
    tern_hoist_maps(graph);
    tern_fuse_epilogues(graph);
    tern_fold_focus(graph);
    tern_fold_shuffles(graph);
    tern_fuse_gates(graph);
    tern_merge_siblings(graph);
    tern_join_rotations(graph);
    tern_reuse_prefixes(graph);
    tern_join_slices(graph);
    if (TERN_HAS_DECODERS) {
        tern_tie_tables(graph);
    }
    tern_fuse_maps(graph);
}

/* One backward sweep is enough, since every reader of a value comes after its producer. */
void tern_drop_dead_nodes(tern_graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        tern_node *node = graph->nodes[i];
        for (int j = 0; j < node->output_count; j++) {
            node->outputs[j]->uses = 0;
        }
        for (int j = 0; j < node->input_count; j++) {
            if (node->inputs[j]) {
                node->inputs[j]->uses = 0;
            }
        }
    }
    for (int i = 0; i < graph->output_count; i++) {
        graph->outputs[i].value->uses++;
    }

    for (int i = graph->node_count - 1; i >= 0; i--) {
        tern_node *node = graph->nodes[i];
        int uses = 0;
        for (int j = 0; j < node->output_count; j++) {
            uses += node->outputs[j]->uses;
        }
        if (uses == 0) {
            graph->nodes[i] = NULL;
            continue;
        }
        for (int j = 0; j < node->input_count; j++) {
            if (node->inputs[j]) {
                node->inputs[j]->uses++;
            }
        }
    }
    int kept = 0;
    for (int i = 0; i < graph->node_count; i++) {
        if (graph->nodes[i]) {
            graph->nodes[kept++] = graph->nodes[i];
        }
    }
    graph->node_count = kept;
}
