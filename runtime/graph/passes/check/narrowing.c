/* Warns where a model asks for more precision than a run has: devices compute in FP32, and may flush denormal
 * numbers to zero. */
#include "graph/passes/passes.h"

#include <float.h>
#include <math.h>

static void warn_of_doubles(tern_graph *graph) {
    const char *subject = NULL;
    for (int i = 0; i < graph->input_count && !subject; i++) {
        if (graph->inputs[i].type == TERN_FLOAT64) {
            subject = tern_format(graph->job, "input '%.200s'", graph->inputs[i].name);
        }
    }
    for (int i = 0; i < graph->node_count && !subject; i++) {
        if (graph->nodes[i]->outputs[0]->type == TERN_FLOAT64) {
            subject = tern_format(graph->job, "node '%.200s'", graph->nodes[i]->name);
        }
    }
    for (int i = 0; i < graph->output_count && !subject; i++) {
        if (graph->outputs[i].type == TERN_FLOAT64) {
            subject = tern_format(graph->job, "output '%.200s'", graph->outputs[i].name);
        }
    }
    if (subject) {
        tern_warn(graph, tern_format(graph->job,
                                     "%s is float64, but runs compute in float32, which keeps about 7 digits; take any "
                                     "large offset from the data before tern gets it",
                                     subject));
    }
}

/* Whether a short constant holds an FP32 denormal, which is then left in `number`. Only a short one is likely to be
 * a threshold or an epsilon; among weights, such a number makes no difference. */
static bool has_denormal(const tern_value *value, double *number) {
    enum { LONGEST_LIST = 64 };
    if (!value || !value->constant || !tern_is_real(value) || tern_elements(value) > LONGEST_LIST) {
        return false;
    }
    TERN_EACH_INDEX (index, &value->shape) {
        *number = tern_array_real(value->constant, index.at);
        if (*number != 0 && fabs(*number) < FLT_MIN) {
            return true;
        }
    }
    return false;
}

static void warn_of_denormals(tern_graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        const tern_node *node = graph->nodes[i];
        double number;
        for (int j = 0; j < node->input_count && node->op == TERN_OP_MAP; j++) {
            if (!has_denormal(node->inputs[j], &number)) {
                continue;
            }
            tern_warn(graph, tern_format(graph->job,
                                         "node '%.200s' has the denormal constant %g, which runs may take as 0; use "
                                         "1.2e-38 or more",
                                         node->name, number));
            return;
        }
    }
}

void tern_warn_of_lost_precision(tern_graph *graph) {
    warn_of_doubles(graph);
    warn_of_denormals(graph);
}
