/* A plan: the steps of a run, and where on one device each operand lies. It lives in its job's pool. */
#ifndef TERN_PLAN_PLAN_H
#define TERN_PLAN_PLAN_H

#include "graph/graph.h"
#include "plan/store.h"

typedef enum tern_region {
    TERN_REGION_ARENA,    /* Shared by tensors whose lives do not overlap. */
    TERN_REGION_CONSTANT, /* Each is a pack of its own, in the store of weights. */
    TERN_REGION_INPUT,    /* Each input and output is a whole buffer with no padding, so callers can bind theirs. */
    TERN_REGION_OUTPUT,
    TERN_REGION_STATE /* Written by each run, and read by the next. All plans of an engine share it. */
} tern_region;

typedef struct tern_plan_buffer {
    tern_region region;
    tern_device device;
    size_t offset; /* Bytes into its region. */
    size_t bytes;
    size_t padding; /* Bytes after it that may be read, and hold anything. */
    bool lent;      /* An input that is filled in place, even during a run, so it must not be copied. */
    bool is_cache;  /* State that updates change in place, so that a run does not write it whole. */
    /* A port's number in its engine. Plans for smaller batches use the ports of the largest, but may lack some. */
    int port;
    /* A constant's source, and its own type and layout. */
    tern_array source;
    tern_type type;
    tern_view view;
} tern_plan_buffer;

enum { TERN_NO_BUFFER = -1 };

typedef struct tern_operand {
    tern_type type;             /* As on the device. TERN_TYPE_UNKNOWN if an optional operand is absent. */
    int buffer;                 /* TERN_NO_BUFFER if it is absent or prepacked. */
    tern_view view;             /* The inputs of a map or a rotation are broadcast to the shape of its output. */
    const tern_array *constant; /* Its contents, if they are known. Valid only until the back end has prepared. */
    tern_encoding encoding;     /* If it is quantised. Int8 holds each uint8 value less 128. */
    bool is_port;               /* Then a caller may bind it at any address that suits its elements. */
} tern_operand;

typedef enum tern_layout {
    TERN_LAYOUT_ANY,             /* Any strides. */
    TERN_LAYOUT_GAPLESS,         /* Dense, in the same order of axes as the first input. */
    TERN_LAYOUT_DENSE,           /* Dense and row-major. */
    TERN_LAYOUT_ROWS,            /* Row-major, but rows may be further apart than their length. */
    TERN_LAYOUT_LINES,           /* The last axis is contiguous, and the others have any strides. */
    TERN_LAYOUT_PIXELS,          /* Channels-last, but pixels may be further apart than their channels. */
    TERN_LAYOUT_PIXELS_OR_LINES, /* The first of those, unless a destination has the second. */
    TERN_LAYOUT_PREPACKED        /* A constant that the back end copies into a form of its own. */
} tern_layout;

/* Bits of `tern_needs.low_precision`, where bit i is for input i. */
enum { TERN_LOW_PRECISION_RESULT = 1 << TERN_MAX_INPUTS, TERN_ALL_LOW_PRECISION = 2 * TERN_LOW_PRECISION_RESULT - 1 };

static inline bool tern_holds_quantized(tern_type type) {
    return type == TERN_INT8 || type == TERN_UINT8;
}

/* The zero point of a quantised operand, in the type that it is stored in. */
static inline float tern_stored_zero(const tern_operand *operand) {
    return operand->encoding.zero + (float)(operand->type == TERN_INT8 ? INT8_MIN : 0);
}

/* The form in which the CPU packs a step's weights. Steps that have equal weights and equal packings share one copy,
 * so a packing must name all else that decides the packed bytes, and nothing that does not. */
typedef struct tern_packing {
    const char *layout; /* In static storage. */
    int64_t terms[6];   /* The layout's own. */
} tern_packing;

/* What a back end asks of the planner for one step. */
typedef struct tern_needs {
    const char *kernel; /* Its name for what will run, in static storage. */
    tern_layout inputs[TERN_MAX_INPUTS], outputs[TERN_MAX_OUTPUTS];
    /* A bit for each input, and TERN_LOW_PRECISION_RESULT, that it takes in the FP16 or 8-bit type that is offered. Any
     * other goes through a copy in FP32. A copy itself must take every type. */
    unsigned low_precision;
    unsigned overwrites; /* A bit for each input whose exact place the first output may take. */
    size_t overread;     /* Bytes that it may read past the end of the first input. */
    size_t scratch_bytes;
    size_t constant_bytes_read; /* Of its prepacked operands, if that is known; otherwise they count as FP32. */
    size_t staged_bytes;        /* Of a tensor that it writes to scratch memory and reads back. */
    int dispatches;             /* On a GPU. */
    int finishing_dispatches;   /* Those of them that add up the partial sums of split-K. */
    size_t packed_bytes;        /* Of its packed weights. */
    size_t table_bytes;         /* What else it will allocate for itself. */
    tern_packing packing;
} tern_needs;

typedef struct tern_step {
    tern_op op; /* Always a primitive. */
    const char *name;
    tern_params params;
    tern_operand inputs[TERN_MAX_INPUTS], outputs[TERN_MAX_OUTPUTS];
    int scratch; /* A buffer, or TERN_NO_BUFFER. */
    int method;  /* From the target's choose_method(). 0 is the way that the back end finds best by itself. */
    int crop;    /* If not 0, it serves only that crop of a second stage, and may be skipped while that is unwanted. */
    tern_needs needs;
} tern_step;

/* All that planning knows of a back end. It needs no open device, so a PC can plan for a board. */
typedef struct tern_target {
    tern_device device;
    size_t alignment; /* Of every buffer. */
    int threads;
    tern_precision precision; /* What it will compute in. */
    tern_type quantized_type; /* What quantised tensors are stored as; or none, to compute them in floats. */
    bool reads_fp16_anywhere; /* Whether every kernel does, so that tables and caches are worth keeping in FP16. */
    bool keeps_tensors;       /* Whether every tensor must outlast the run, so that it can be read. */
    bool outputs_in_arena;    /* Whether outputs that are not bound may reuse the memory of dead tensors. */
    size_t step_bytes;        /* What the back end keeps on the host for each step. */
    size_t dispatch_bytes;    /* And for each dispatch. */
    const void *details;      /* The back end's own. */
    /* Rewrites the graph in ways that suit only this back end. May be NULL. */
    void (*specialise)(tern_graph *graph, const struct tern_target *target);
    /* The planner calls this twice for each step. On the first call the operands have shapes and types but no places,
     * and it takes the layouts, `low_precision`, `overwrites` and `overread` from the answer. It then places the
     * operands to suit, and calls again for the rest. The second answer must repeat the layouts, `overwrites` and
     * `overread`. */
    tern_needs (*needs)(const tern_step *step, const struct tern_target *target);

    /* The weights that other plans have packed, and what finds their keys. Both are NULL if there are none. */
    const tern_store *store;
    tern_digester *digester;
    /* Called between the two calls of needs(). It may pick a way to run the step that it has timed, or that uses
     * weights as the store has them. That must not change the first answer. May be NULL. */
    int (*choose_method)(const tern_step *step, const struct tern_target *target);
} tern_target;

/* One of the model's own tensors, which is whole once `step` has run. */
typedef struct tern_named_tensor {
    const char *name;
    int step;
    tern_operand operand;
} tern_named_tensor;

typedef struct tern_plan {
    tern_target target;
    tern_step *steps;
    tern_plan_buffer *buffers; /* The graph's inputs come first, then its outputs, and then its state. */
    int step_count;
    int buffer_count;
    int port_count;             /* The inputs and outputs, which a caller may bind. State is not among them. */
    tern_named_tensor *tensors; /* Only if the target keeps them. */
    int tensor_count;
    size_t arena_bytes;
    size_t state_bytes;
    size_t input_bytes;
    size_t output_bytes;    /* Of those that are not in the arena. */
    size_t peak_live_bytes; /* The most of the arena that is in use during any one step. */
} tern_plan;

/* Chooses every tensor's layout, and lists the steps. The buffers have no offsets yet. */
tern_plan *tern_plan_steps(const tern_graph *graph, const tern_target *target);

/* Gives the buffers their offsets. */
void tern_plan_memory(tern_job *job, tern_plan *plan);

/* Whether a view has a layout, where `order` is that of the step's first input. */
bool tern_layout_accepts(tern_layout layout, const tern_view *view, tern_order order);

static inline bool tern_is_in_arena(const tern_plan *plan, int buffer) {
    tern_region region = plan->buffers[buffer].region;
    return region == TERN_REGION_ARENA || (region == TERN_REGION_OUTPUT && plan->target.outputs_in_arena);
}

/* The steps between which a buffer is in use; `first` is -1 if it never is. Outputs last to the end. */
typedef struct tern_lifetime {
    int first, last;
} tern_lifetime;

tern_lifetime *tern_plan_lifetimes(tern_job *job, const tern_plan *plan);

/* Whether a step may write its first output over one of its inputs, whose buffer is not used afterwards. */
bool tern_step_may_overwrite(const tern_plan *plan, int step, int input, const tern_lifetime *lifetimes);

/* The bytes that a buffer takes, with its padding and its alignment. */
static inline size_t tern_buffer_footprint(const tern_plan *plan, const tern_plan_buffer *buffer) {
    return (size_t)tern_round_up((int64_t)(buffer->bytes + buffer->padding), (int64_t)plan->target.alignment);
}

static inline size_t tern_operand_bytes(const tern_operand *operand) {
    return (size_t)tern_shape_elements(&operand->view.shape) * tern_type_size(operand->type);
}

const char *tern_device_kind_name(tern_device_kind kind);

/* As in "cuda:0", for messages: pass `tern_device_text(device).text` straight to the printing call. */
typedef struct tern_device_string {
    char text[32];
} tern_device_string;
tern_device_string tern_device_text(tern_device device);

static inline bool tern_same_device(tern_device a, tern_device b) {
    return a.kind == b.kind && a.index == b.index;
}

#endif
