/* A graph of primitives with fixed shapes. It lives in its job's pool, and every failure stops that job. */
#ifndef TERN_GRAPH_GRAPH_H
#define TERN_GRAPH_GRAPH_H

#include "base/array.h"
#include "base/table.h"
#include "graph/primitive.h"
#include "tern/vision.h"

typedef struct tern_node tern_node;

/* Each element is (level - zero) * scale, for a level from 0 to TERN_MAX_QUANTIZED. A scale of 0 promises nothing. */
typedef struct tern_encoding {
    float scale, zero;
} tern_encoding;

/* What a run must check of an integer, lest it be wrong unnoticed. See passes/check/overflow_guards.c. */
typedef enum tern_guard {
    TERN_GUARD_NONE,
    TERN_GUARD_WIDTH,    /* It has 64 bits in the model, and must fit a device's 32. */
    TERN_GUARD_ROUNDING, /* It was worked out in FP32, which holds every integer only up to 2^24. */
    TERN_GUARD_ROW       /* It is an index that was clamped to a count of rows, which must not have changed it. */
} tern_guard;

typedef struct tern_value {
    int id;         /* Below tern_graph.value_count, for tables. */
    tern_type type; /* As the model has it. A device holds tern_device_type() of it. */
    tern_shape shape;
    tern_node *producer;        /* NULL for inputs and constants. */
    const tern_array *constant; /* Set if the contents are known, as they are for every empty tensor. */
    /* After NMS, say, the length of one axis depends on the data. The shape then has the most that it can be, and
     * `count` is a one-element integer that holds the true length of `count_axis`. Otherwise `count` is NULL. */
    struct tern_value *count;
    int count_axis;
    int64_t capacity; /* If this value is the `count` of others, the most that it can be; otherwise 0. */
    tern_guard guard;
    tern_encoding encoding; /* Of reals that have been quantised; see graph/quantization.h. */
    /* While importing: if these integers are the levels of quantised reals, those reals. */
    struct tern_value *dequantised;
    const char *name; /* Of the model's tensor that this is, or NULL. */
    bool is_precise;  /* Whether the caller wants it kept in FP32. */
    int uses;         /* By nodes and as an output; see tern_drop_dead_nodes(). */
} tern_value;

struct tern_node {
    tern_op op;
    const char *name;
    tern_params params;
    tern_value **inputs; /* NULL where an optional one is absent. There is room for TERN_MAX_INPUTS at least. */
    int input_count;
    tern_value *outputs[TERN_MAX_OUTPUTS];
    int output_count;
};

/* All but the first are inputs that the engine fills itself. Each camera has two in a row: one holds all its frame
 * buffers, and the next says at which byte of them this run's frame starts, and which part of it is cropped. */
typedef enum tern_port_kind {
    TERN_PORT_TENSOR,
    TERN_PORT_FRAMES,
    TERN_PORT_FRAME_START,
    TERN_PORT_THRESHOLDS,
    TERN_PORT_SIZE,      /* The picture's size, for a detector that takes it as an input. */
    TERN_PORT_CARRIES,   /* 0 until state has a value. */
    TERN_PORT_RANDOM_KEY /* Two words, which are new in each run. */
} tern_port_kind;

typedef struct tern_port_role {
    tern_port_kind kind;
    float initial[2]; /* The thresholds that a head starts with, or a size. */
    /* Of frames. */
    int frame, row, buffer_count, import_count;
    tern_image_params image;
    tern_preparation preparation;
} tern_port_role;

typedef struct tern_port {
    const char *name;
    tern_value *value;
    tern_type type; /* The value's own may change as passes merge values. */
    int count_port; /* The output that holds this output's row count, or -1. */
    int count_axis;
    tern_port_role role;
    /* If this output is state, the next run reads it as `stored`, a value that no node produces. Otherwise NULL. */
    tern_value *stored;
} tern_port;

/* Computes one primitive on the host. Absent inputs are NULL. */
typedef void tern_evaluator(tern_op op, const tern_params *params, const tern_array *const *inputs,
                            const tern_array *outputs);

typedef struct tern_graph {
    tern_job *job;
    tern_evaluator *evaluate; /* Folds constants. */
    const char *origin;       /* The name that new nodes take. */
    int64_t folding_steps;    /* What is left for work on constants; see tern_spend(). */
    int value_count;
    tern_table iotas;       /* By length, so that equal ones are the same constant. */
    tern_table joined_rows; /* Likewise, so that concats of rows with the same counts have the same count. */

    tern_node **nodes; /* Producers come before their consumers. */
    int node_count;
    tern_port *inputs, *outputs;
    int input_count, output_count;

    int own_input_count; /* The last inputs. */
    int state_count;     /* The last outputs, which stay on the device. */
    /* The outputs past these are the engine's own: row counts, three flags, and state. */
    int visible_output_count;
    tern_value *overflow; /* Not 0 if any rows were dropped; or NULL if none can be. */
    int overflow_port;
    tern_value *bad_scores; /* Not 0 if a head met a score that is not from 0 to 1; or NULL if it cannot. */
    int bad_scores_port;
    /* The output that is 0 if every guard held, or else 1 more than an index into `guard_messages`; or -1. */
    int integer_overflow_port;
    const char **guard_messages;
    int guarded_count;

    tern_head_info head;

    const char *const *precise_nodes; /* The names of those that the caller wants kept in FP32. */
    int precise_node_count;

    const char **warnings; /* For people: what will be computed less precisely than the model asks. */
    int warning_count;
} tern_graph;

tern_graph *tern_graph_create(tern_job *job, tern_evaluator *evaluate);
tern_value *tern_graph_input(tern_graph *graph, const char *name, tern_type type, const tern_shape *shape);
void tern_graph_output(tern_graph *graph, const char *name, tern_value *value);

/* A list that the engine fills. These come after all other inputs. */
tern_value *tern_graph_own_input(tern_graph *graph, tern_port_role role, tern_type type, int64_t length);

/* Call once, after the last output. */
void tern_graph_finish(tern_graph *graph);

/* Makes `value` state: the next run reads it as `stored`, which is from tern_graph_value(). Call after finishing. */
void tern_graph_carry(tern_graph *graph, tern_value *value, tern_value *stored);

tern_value *tern_graph_value(tern_graph *graph, tern_type type, const tern_shape *shape);

/* The array's data must outlive the graph. */
tern_value *tern_graph_constant(tern_graph *graph, tern_type type, tern_array array);

/* Counts work on constants, before it is done, and refuses a model that needs too much. A step reads one element. */
void tern_spend(tern_graph *graph, double steps);

void tern_warn(tern_graph *graph, const char *text);

/* Zeroed room for a constant's elements, which counts as such work. */
void *tern_constant_memory(tern_graph *graph, int64_t count, tern_type type);

/* Checks the operands and adds a node, or folds it if its inputs are constant. Either way, it has the outputs. */
tern_node *tern_graph_add(tern_graph *graph, tern_op op, const tern_params *params, tern_value *const *inputs,
                          int input_count);

/* Follows one element of a value back through views, reshapes and concats, to the value that it came from.
 * It stops short if the way is very long. */
const tern_value *tern_trace_element(const tern_value *value, tern_index *index);

/* Whether a constant is one that a device can hold; if not, `overflowing` is an element that it cannot. A uint32 always
 * fits, since a device holds its bits. */
static inline bool tern_fits_device(tern_type type, const tern_array *array, int64_t *overflowing) {
    return type == TERN_UINT32 || tern_array_fits_device(array, overflowing);
}

/* tern_graph_add() with the inputs listed, for the first output. */
#define TERN_EMIT(graph, op, params, ...)                                                                          \
    (tern_graph_add(graph, op, params, (tern_value *[]){__VA_ARGS__}, TERN_COUNT(((tern_value *[]){__VA_ARGS__}))) \
         ->outputs[0])

static inline int tern_rank(const tern_value *value) {
    return value->shape.rank;
}
static inline int64_t tern_dim(const tern_value *value, int axis) {
    return value->shape.dims[axis];
}
static inline int64_t tern_elements(const tern_value *value) {
    return tern_shape_elements(&value->shape);
}
static inline bool tern_is_real(const tern_value *value) {
    return tern_type_is_real(value->type);
}

/* For messages. */
#define TERN_SHAPE_OF(value) (tern_shape_text(&(value)->shape).text)

#endif
