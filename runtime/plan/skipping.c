/* Finds the work that serves only one crop of a second stage, so that a back end may skip it while that crop's slot is
 * empty. It is one forward sweep: a node belongs to a crop if it cuts that crop, or if all that it reads does.
 *
 * A skipped node leaves junk. Whatever joins the crops' results selects zeros in place of that. */
#include "plan/layout.h"

static bool cuts_crop(const tern_node *node) {
    return node->op == TERN_OP_IMAGE && tern_elements(node->inputs[1]) > TERN_IS_WANTED_WORD;
}

/* The crop that all of a node's computed inputs belong to, or 0. */
static int common_crop(const tern_node *node, const int *crops) {
    int common = 0;
    for (int i = 0; i < node->input_count; i++) {
        const tern_value *input = node->inputs[i];
        if (!input || input->constant) {
            continue;
        }
        if (crops[input->id] == 0 || (common != 0 && crops[input->id] != common)) {
            return 0;
        }
        common = crops[input->id];
    }
    return common;
}

/* Junk must not raise a flag, such as the one for an integer's overflow. */
static bool flags_depend_on_crops(const tern_graph *graph) {
    bool *depends = TERN_NEW(graph->job, bool, graph->value_count);
    for (int i = 0; i < graph->node_count; i++) {
        const tern_node *node = graph->nodes[i];
        bool node_depends = cuts_crop(node);
        for (int j = 0; j < node->input_count; j++) {
            node_depends = node_depends || (node->inputs[j] && depends[node->inputs[j]->id]);
        }
        for (int j = 0; j < node->output_count; j++) {
            depends[node->outputs[j]->id] = node_depends;
        }
    }
    for (int i = 0; i < graph->output_count; i++) {
        if (graph->outputs[i].role.kind != TERN_PORT_TENSOR && depends[graph->outputs[i].value->id]) {
            return true;
        }
    }
    return false;
}

const int *tern_find_crops(const tern_graph *graph) {
    int *crops = TERN_NEW(graph->job, int, graph->value_count);
    if (graph->head.second_stage.most_boxes == 0 || flags_depend_on_crops(graph)) {
        return crops;
    }
    int crop_count = 0;
    for (int i = 0; i < graph->node_count; i++) {
        const tern_node *node = graph->nodes[i];
        crop_count += cuts_crop(node) ? 1 : 0;
        int crop = cuts_crop(node) ? crop_count : common_crop(node, crops);
        for (int j = 0; j < node->output_count; j++) {
            crops[node->outputs[j]->id] = crop;
        }
    }
    return crops;
}
