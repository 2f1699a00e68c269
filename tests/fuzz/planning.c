#include "engine/engine.h"
#include "fuzz.h"
#include "graph/build.h"
#include <stdio.h>
#include <stdlib.h>

void report_finding(const char *message) {
    fprintf(stderr, "finding: %s\n", message);
    abort();
}

bool succeeded(tern_status status, const tern_error *error) {
    if (status == TERN_OK) {
        return true;
    }
    if (status == TERN_INTERNAL_ERROR || error->status != status || !*error->message) {
        report_finding(error->message);
    }
    return false;
}

static void build_doubling(tern_graph *graph, const void *source, const tern_engine_options *options) {
    (void)options;
    const tern_tensor_info *input = source;
    tern_value *x = tern_graph_input(graph, "x", input->type, &input->shape);
    tern_graph_output(graph, "y", tern_add(graph, x, x));
    tern_graph_finish(graph);
}

void plan_doubling(const tern_tensor_info *input, tern_engine_options options) {
    tern_engine *engine;
    tern_error error = {0};
    options.plan_only = true;
    if (succeeded(tern_engine_create_from(build_doubling, input, &options, &engine, &error), &error)) {
        tern_engine_destroy(engine);
    }
}
