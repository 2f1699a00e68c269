/* The intermediate representation: a dataflow graph of primitives with fixed shapes, in single-assignment form,
 * whose nodes are kept in topological order. It lives in its job's pool, and every failure stops that job. */
#ifndef TERN_GRAPH_GRAPH_H
#define TERN_GRAPH_GRAPH_H

#include "base/array.h"
#include "base/table.h"
#include "graph/primitive.h"
#include "tern/vision.h"

typedef struct tern_node tern_node;

/* Affine 8-bit quantisation of a whole tensor: each element equals (q - zero) * scale, for an integer q from 0 to
 * TERN_MAX_QUANTIZED. */
typedef struct tern_encoding {
    float scale; /* 0 if the tensor is not known to be quantised. */
    float zero;  /* The zero point. */
} tern_encoding;

/* A check that each run makes of an integer tensor, so that a wrong result fails the run instead of going unnoticed.
 * passes/check/overflow_guards.c adds the nodes that make it. */
typedef enum tern_guard {
    TERN_GUARD_NONE,
    TERN_GUARD_WIDTH,    /* It has 64 bits in the model, and must fit a device's 32. */
    TERN_GUARD_ROUNDING, /* It was worked out in FP32, which holds every integer only up to 2^24. */
    TERN_GUARD_ROW,      /* It is an index that was clamped to a count of rows, which must not have changed it. */
    TERN_GUARD_POSITION  /* Likewise, for a token that was clamped to the length of a cache or a table. */
} tern_guard;

/* A cache is state that a run updates in place. Its rows past the graph's `cache_end` hold junk. */
typedef enum tern_cache_kind {
    TERN_NO_CACHE,
    TERN_CACHE,
    TERN_CACHE_OF_OPEN_DEPTH /* Only while importing: the operator that updates it has yet to set its last size. */
} tern_cache_kind;

/* One tensor of the graph: an input, a constant, or an output of a node. */
typedef struct tern_value {
    /* Values are numbered from 0 as they are made, so a pass can keep facts about them in an array that has
     * tern_graph.value_count entries. */
    int id;
    tern_type type; /* The element type in the model. A device stores it as tern_device_type(type). */
    tern_shape shape;
    tern_node *producer; /* The node that computes it; NULL for inputs and constants. */
    /* Its elements, if they are known before a run; otherwise NULL. An empty tensor is always a constant. */
    const tern_array *constant;

    /* Shapes are fixed, but after NMS or NonZero the length of one axis depends on the data. That axis is then sized
     * for the worst case, and another value, the "count", says in each run how many of its rows are valid:
     *
     *     boxes   shape [100, 4], count_axis 0, count -> n      Rows n to 99 hold junk.
     *     n       shape [1], capacity 100                       An integer, which each run computes.
     */
    struct tern_value *count; /* NULL if every row is valid. */
    int count_axis;           /* The axis that `count` applies to. */
    int64_t capacity;         /* Only on a value that serves as a count: its upper bound. Otherwise 0. */

    tern_cache_kind cache;
    tern_guard guard;       /* The check that a run makes of these integers, if any. */
    tern_encoding encoding; /* The scale and zero point, if these reals are quantised; see graph/quantization.h. */
    /* Used only while importing. If this value holds the 8-bit integers of a quantised tensor, this is the same tensor
     * as reals, so that dequantising it needs no arithmetic. Otherwise NULL. */
    struct tern_value *dequantised;

    const char *name; /* The tensor's name in the model, or NULL. */
    bool is_precise;  /* Whether the caller wants it kept in FP32. */
    /* How many node inputs and graph outputs refer to it. tern_drop_dead_nodes() counts them afresh. */
    int uses;
} tern_value;

/* One application of an op. graph/primitive.h says what the inputs of each op are. */
struct tern_node {
    tern_op op;
    const char *name; /* The name of the model's node that it came from. */
    tern_params params;
    tern_value **inputs; /* NULL where an optional one is absent. There is room for TERN_MAX_INPUTS at least. */
    int input_count;
    tern_value *outputs[TERN_MAX_OUTPUTS];
    int output_count;
};

/* What a port holds. The caller sees only TERN_PORT_TENSOR. Each camera has two
 * inputs: FRAMES holds all its frame buffers, and FRAME_START says at which byte of them this run's frame
 * starts, and which part of it is cropped. */
typedef enum tern_port_kind {
    TERN_PORT_TENSOR,

    /* Inputs that the engine fills itself. */
    TERN_PORT_FRAMES,
    TERN_PORT_FRAME_START,
    TERN_PORT_THRESHOLDS,
    TERN_PORT_SIZE,       /* The picture's size, for a detector that takes it as an input. */
    TERN_PORT_CARRIES,    /* A flag that is 0 until a run has given the state a value. */
    TERN_PORT_RANDOM_KEY, /* Two words, which are new in each run. */

    /* Outputs that the engine reads after each run. Each is 0 if all is well. */
    TERN_PORT_ROWS_DROPPED, /* An output had too little room for its rows. */
    TERN_PORT_BAD_SCORES,   /* A box's score was not from 0 to 1. */
    TERN_PORT_FAILED_GUARD  /* Which of the graph's `guard_messages` applies, counting from 1. */
} tern_port_kind;

typedef struct tern_port_role {
    tern_port_kind kind;
    float initial[2]; /* The thresholds that a head starts with, or a size. */
    /* The rest describes a camera's frames. */
    int frame;        /* Which of the caller's frame inputs this is. */
    int row;          /* Which row of that input's batch. */
    int buffer_count; /* The frame buffers that the engine holds. */
    int import_count; /* How many of the caller's own buffers it may import. */
    tern_image_params image;
    tern_preparation preparation;
} tern_port_role;

/* An input or an output of the graph. */
typedef struct tern_port {
    const char *name;
    tern_value *value;
    tern_type type; /* The type that the caller sees. `value->type` may change as passes merge values. */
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
    int64_t folding_steps;    /* What is left of the constant-folding budget; see tern_spend(). */
    int value_count;
    tern_table iotas;       /* A cache for tern_iota(), by length, so that equal lists are the same constant. */
    tern_table joined_rows; /* A cache for tern_join_rows(), so that concats with equal counts share one count. */

    tern_node **nodes; /* Producers come before their consumers. */
    int node_count;
    tern_port *inputs;
    tern_port *outputs;
    int input_count;
    int output_count;

    int own_input_count; /* How many of the last inputs the engine fills itself. */
    int state_count;     /* How many of the last outputs are state, which stays on the device. */
    /* The outputs past these are the engine's own: row counts, three flags, and state. */
    int visible_output_count;
    tern_value *overflow;        /* Not 0 if any rows were dropped; or NULL if none can be. */
    tern_value *bad_scores;      /* Not 0 if a head met a score that is not from 0 to 1; or NULL if it cannot. */
    const char **guard_messages; /* What to say if each guard fails. */
    int guarded_count;

    tern_value *cache_end;      /* An input with one integer: how many rows the caches hold after this run. Or NULL. */
    tern_value *checked_tokens; /* With caches: the tokens or embeddings, whose range the host has checked. */
    bool has_padded_tokens;     /* With caches: whether the last tokens of a run may be only padding. */

    tern_head_info head;

    const char *const *precise_nodes; /* The names of the nodes that the caller wants kept in FP32. */
    int precise_node_count;

    const char **warnings; /* For people: what will be computed less precisely than the model asks. */
    int warning_count;
} tern_graph;

tern_graph *tern_graph_create(tern_job *job, tern_evaluator *evaluate);
tern_value *tern_graph_input(tern_graph *graph, const char *name, tern_type type, const tern_shape *shape);
void tern_graph_output(tern_graph *graph, const char *name, tern_value *value);

/* Adds a one-dimensional input that the engine fills itself. These come after all other inputs. */
tern_value *tern_graph_own_input(tern_graph *graph, tern_port_role role, tern_type type, int64_t length);

/* Appends one output that the engine reads itself. */
void tern_graph_own_output(tern_graph *graph, tern_port_kind kind, const char *name, tern_value *value);

/* Appends the outputs that the engine reads itself: row counts and flags. Call it once, after the model's last
 * output. */
void tern_graph_finish(tern_graph *graph);

/* Makes `value` state: the next run reads it as `stored`, which is from tern_graph_value(). Call after finishing. */
void tern_graph_carry(tern_graph *graph, const char *name, tern_value *value, tern_value *stored);

tern_value *tern_graph_value(tern_graph *graph, tern_type type, const tern_shape *shape);

/* The array's data must outlive the graph. */
tern_value *tern_graph_constant(tern_graph *graph, tern_type type, tern_array array);

/* Charges work to the constant-folding budget before it is done, and refuses a model that needs too much. A folding
 * step is the cost of reading one element. */
void tern_spend(tern_graph *graph, double steps);

void tern_warn(tern_graph *graph, const char *text);

/* Allocates zeroed memory for a constant's elements, and charges it to that budget. */
void *tern_constant_memory(tern_graph *graph, int64_t count, tern_type type);

/* Checks the operands and adds a node, or folds it if its inputs are constant. Either way, the node that it returns has
 * the outputs. */
tern_node *tern_graph_add(tern_graph *graph, tern_op op, const tern_params *params, tern_value *const *inputs,
                          int input_count);

/* Follows one element of a value back through views, reshapes and concats, to the value that it came from.
 * It updates `index` to match, and stops short at a count or if the way is very long. */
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

static inline bool tern_is_cache_port(const tern_port *port) {
    return port->stored && port->stored->cache;
}

/* The graph's inputs, and then its outputs, as one list. */
static inline const tern_port *tern_graph_port(const tern_graph *graph, int index) {
    return index < graph->input_count ? &graph->inputs[index] : &graph->outputs[index - graph->input_count];
}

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

/* A value's shape as text, for messages. */
#define TERN_SHAPE_OF(value) (tern_shape_text(&(value)->shape).text)

#endif
