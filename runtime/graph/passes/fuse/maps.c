/* Pointwise fusion. A map inlines each map that only it reads, for as long as the program fits the limits on
 * instructions, inputs and registers. The joined program is drafted in SSA form, where a result is named by its
 * instruction, and linear-scan allocation then gives the results their registers. */
#include "graph/passes/passes.h"

enum { FROM_RESULT = TERN_SOURCE_IMMEDIATE + 1 }; /* While drafting, this plus i is the result of instruction i. */

/* A program under construction, and the inputs that it reads. */
typedef struct draft {
    tern_program program;
    tern_value *inputs[TERN_MAP_INPUTS];
    int input_count;
} draft;

/* Whether a value is a one-element constant that fits an instruction. If so, it is left in `word`. */
static bool as_immediate(const tern_value *value, tern_word *word) {
    int64_t overflowing;
    if (!value->constant || tern_elements(value) != 1 ||
        !tern_fits_device(value->type, value->constant, &overflowing)) {
        return false;
    }
    if (tern_is_real(value)) {
        word->real = (float)tern_array_real(value->constant, (tern_index){0}.at);
    } else {
        word->integer = (int32_t)tern_array_integer(value->constant, (tern_index){0}.at);
    }
    return true;
}

/* Returns the source for an operand: an immediate, or an input, which is added if it is new. Returns -1 if there is
 * no room. */
static int source_of(draft *d, tern_value *value, tern_word *immediate) {
    if (as_immediate(value, immediate)) {
        return TERN_SOURCE_IMMEDIATE;
    }
    int i = 0;
    while (i < d->input_count && d->inputs[i] != value) {
        i++;
    }
    if (i == TERN_MAP_INPUTS) {
        return -1;
    }
    if (i == d->input_count) {
        d->inputs[d->input_count++] = value;
    }
    return TERN_SOURCE_INPUT + i;
}

/* Appends a node's code. Where it reads `inlined`, it gets the result of the code so far. Returns false if it does
 * not fit. */
static bool append(draft *d, const tern_node *node, const tern_value *inlined) {
    int inlined_source = FROM_RESULT + d->program.length - 1;
    int result_in[TERN_MAP_REGISTERS] = {0}; /* For each of the node's registers, the result now in it. */
    if (d->program.length + node->params.map.length > TERN_MAP_INSTRUCTIONS) {
        return false;
    }
    for (int i = 0; i < node->params.map.length; i++) {
        tern_instruction instruction = node->params.map.code[i];
        for (int j = 0; j < tern_function_arguments(instruction.function); j++) {
            int *source = &instruction.sources[j];
            if (*source < TERN_SOURCE_INPUT) {
                *source = result_in[*source];
            } else if (*source != TERN_SOURCE_IMMEDIATE) {
                tern_value *value = node->inputs[*source - TERN_SOURCE_INPUT];
                *source = value == inlined ? inlined_source : source_of(d, value, &instruction.immediates[j]);
                if (*source < 0) {
                    return false;
                }
            }
        }
        result_in[instruction.target] = FROM_RESULT + d->program.length;
        d->program.code[d->program.length++] = instruction;
    }
    return true;
}

/* Linear scan: each result takes the lowest register whose last reader has run. Returns false if there is none,
 * since a program cannot spill. */
static bool assign_registers(tern_program *program) {
    int last_reader[TERN_MAP_INSTRUCTIONS] = {0};
    int busy_until[TERN_MAP_REGISTERS] = {0};
    for (int i = 0; i < program->length; i++) {
        for (int j = 0; j < TERN_COUNT(program->code[i].sources); j++) {
            int source = program->code[i].sources[j];
            if (source >= FROM_RESULT) {
                last_reader[source - FROM_RESULT] = i;
            }
        }
    }
    for (int i = 0; i < program->length; i++) {
        tern_instruction *instruction = &program->code[i];
        for (int j = 0; j < TERN_COUNT(program->code[i].sources); j++) {
            int source = instruction->sources[j];
            if (source >= FROM_RESULT) {
                instruction->sources[j] = program->code[source - FROM_RESULT].target;
            }
        }
        int target = 0;
        while (target < TERN_MAP_REGISTERS && busy_until[target] > i) {
            target++;
        }
        if (target == TERN_MAP_REGISTERS) {
            return false;
        }
        instruction->target = target;
        busy_until[target] = last_reader[i];
    }
    return true;
}

static void adjust_input_uses(const tern_node *node, int change) {
    for (int i = 0; i < node->input_count; i++) {
        node->inputs[i]->uses += change;
    }
}

/* Rebuilds a map's program, with the code of `producer`, if that is not NULL, put before its own. Returns false, and
 * changes nothing, if the limits do not allow it. */
static bool rebuild_program(tern_node *node, const tern_node *producer) {
    draft d = {0};
    if (producer && !append(&d, producer, NULL)) {
        return false;
    }
    if (!append(&d, node, producer ? producer->outputs[0] : NULL) || !assign_registers(&d.program)) {
        return false;
    }
    if (producer) {
        adjust_input_uses(producer, -1);
    }
    adjust_input_uses(node, -1);
    node->params.map = d.program;
    node->input_count = d.input_count;
    for (int i = 0; i < TERN_MAP_INPUTS; i++) {
        node->inputs[i] = d.inputs[i];
    }
    adjust_input_uses(node, 1);
    return true;
}

static bool inline_one_input(tern_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const tern_value *input = node->inputs[i];
        bool is_private_map = input->producer && input->producer->op == TERN_OP_MAP && input->uses == 1;
        /* The shapes must agree, since a broadcast input would be computed again for every repeat. */
        if (is_private_map && tern_shape_equal(&input->shape, &node->outputs[0]->shape) &&
            rebuild_program(node, input->producer)) {
            return true;
        }
    }
    return false;
}

void tern_fuse_maps(tern_graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        tern_node *node = graph->nodes[i];
        if (node->op != TERN_OP_MAP) {
            continue;
        }
        /* Rebuilding it alone turns its scalar constants into immediates, which frees inputs. */
        bool may_grow = rebuild_program(node, NULL);
        while (may_grow) {
            may_grow = inline_one_input(node);
        }
    }
    tern_drop_dead_nodes(graph);
}
