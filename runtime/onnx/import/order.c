/* Finds the nodes that a scope's wanted tensors need, by a breadth-first search back from those tensors, and puts
 * them in order with a depth-first topological sort, which also detects cycles. */
#include "onnx/import/scope.h"

#include "base/model_limits.h"

/* A node's state. Each needed node passes through them in this order. */
enum { UNSEEN, NEEDED, ON_STACK, SORTED };

/* The node that makes a tensor, or NULL if none in this scope does. */
static const onnx_node *producer_named(const onnx_scope *scope, const char *name) {
    const onnx_symbol *symbol = tern_onnx_symbol(scope->source, name);
    return symbol ? symbol->producer : NULL;
}

static const onnx_node *producer_of(const onnx_scope *scope, const onnx_node *reader, int input) {
    return producer_named(scope, reader->inputs[input]);
}

/* Marks the nodes that the wanted tensors depend on. */
static void mark_needed(const onnx_scope *scope, char *states) {
    tern_job *job = scope->importer->job;
    const onnx_node *nodes = scope->source->nodes;
    const onnx_node **queue = NULL;
    int queued = 0;
    for (int i = 0; i < scope->wanted_count; i++) {
        if (scope->wanted[i]) {
            TERN_PUSH(job, queue, queued) = producer_named(scope, scope->wanted[i]);
        }
    }
    for (int next = 0; next < queued; next++) {
        const onnx_node *node = queue[next];
        if (!node || states[node - nodes] == NEEDED) {
            continue;
        }
        states[node - nodes] = NEEDED;
        for (int i = 0; i < node->read_count; i++) {
            TERN_PUSH(job, queue, queued) = producer_of(scope, node, i);
        }
    }
}

/* Fills `scope->order`, keeping the file's order where that is valid. The stack is explicit because graphs can be
 * very deep. */
static void sort_needed(onnx_scope *scope, char *states) {
    tern_job *job = scope->importer->job;
    const onnx_node *nodes = scope->source->nodes;
    struct frame {
        const onnx_node *node;
        int next_input;
    } *stack = TERN_NEW(job, struct frame, scope->source->node_count);
    scope->order = TERN_NEW(job, const onnx_node *, scope->source->node_count);
    for (int root = 0; root < scope->source->node_count; root++) {
        if (states[root] != NEEDED) {
            continue;
        }
        stack[0] = (struct frame){&nodes[root], 0};
        for (int depth = 1; depth > 0;) {
            struct frame *top = &stack[depth - 1];
            bool done = top->next_input == top->node->read_count;
            states[top->node - nodes] = done ? SORTED : ON_STACK;
            if (done) {
                scope->order[scope->needed_count] = top->node;
                scope->needed_count++;
                depth--;
                continue;
            }
            const onnx_node *producer = producer_of(scope, top->node, top->next_input);
            top->next_input++;
            if (!producer || states[producer - nodes] == SORTED) {
                continue;
            }
            if (states[producer - nodes] == ON_STACK) {
                tern_refuse(job, "node '%s' depends on its own output", producer->name);
            }
            stack[depth] = (struct frame){producer, 0};
            depth++;
        }
    }
}

void tern_onnx_open_scope(onnx_scope *scope) {
    struct tern_importer *in = scope->importer;
    if (scope->depth > TERN_MAX_NESTING) {
        tern_refuse(in->job, "calls and branches are nested past the limit of %d deep", TERN_MAX_NESTING);
    }
    in->node_count += scope->source->node_count;
    if (in->node_count > TERN_MAX_NODES) {
        tern_refuse(in->job,
                    "with each call and each trip of a loop inlined, the model has more than the limit of %d nodes",
                    TERN_MAX_NODES);
    }
    scope->values = TERN_NEW(in->job, tern_value *, (int64_t)scope->source->symbols.count);
    char *states = TERN_NEW(in->job, char, scope->source->node_count);
    mark_needed(scope, states);
    sort_needed(scope, states);
}
