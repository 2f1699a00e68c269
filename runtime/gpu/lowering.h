/* How a primitive is written as launches.
 *
 * The same code runs in three ways: without a program, to tell the planner what a step needs; likewise to see whether
 * a piece of a step fits the device's limits; and with one, to record the launches. */
#ifndef TERN_GPU_LOWERING_H
#define TERN_GPU_LOWERING_H

#include "gpu/program.h"

/* Watchdogs punish long loops, and some drivers silently stop after 65,535 iterations in all. */
enum { TERN_GPU_MOST_ITERATIONS = 16384 };

typedef struct gpu_tensor {
    tern_type type; /* TERN_TYPE_UNKNOWN if it is absent. */
    tern_view view;
    tern_encoding encoding; /* The scale and zero point, if it is int8. */
    tern_gpu_space space;
    int pack;            /* As in tern_gpu_binding. */
    int64_t start;       /* In bytes. The view counts from here. */
    tern_array contents; /* Of an operand to prepack, in place of the space and start. */
    bool is_port;        /* Then a caller may move it to any address that suits its elements. */
} gpu_tensor;

/* A step, or a part of one that is small enough. */
typedef struct gpu_piece {
    tern_op op;
    tern_params params;
    gpu_tensor in[TERN_MAX_INPUTS], out[TERN_MAX_OUTPUTS];
    int64_t first_row; /* For a resize: the row of the whole input at which this piece's input starts. */
    bool is_part;      /* Whether it was cut from a step. */
} gpu_piece;

/* The state of lowering one step. */
typedef struct gpu_lowering {
    const tern_gpu_limits *limits;
    tern_job *job;
    tern_gpu_program *program; /* NULL, like the job, if nothing is to be recorded. */
    int step;
    int variant;           /* See TERN_VARIANT_PLAIN. */
    tern_type weight_type; /* How a dense layer stores real weights. */
    int64_t scratch_start; /* In bytes, within the arena. */
    int64_t scratch_used;
    int64_t packed_bytes; /* In the step's packs so far, each of which starts aligned. */
    int64_t tables_start; /* In bytes, within the program's tables. */
    int64_t table_bytes;  /* The step's own, so far. */

    const char *kernel; /* The step's main one, for reports. */
    int launch_count;
    int finishing_count;  /* How many of the launches are there only because a reduction was split. */
    int variant_count;    /* How many tuned variants the step has. */
    int64_t staged_bytes; /* As in tern_needs. */
    int64_t excess;       /* Bytes bound beyond the device's range. */
    bool too_long;        /* Whether a thread would loop for too long. */

    /* The launch that is being put together. */
    tern_gpu_launch launch;
    tern_gpu_parameters parameters;
    tern_view views[TERN_GPU_SLOTS];
} gpu_lowering;

typedef struct tern_gpu_primitive {
    void (*lower)(gpu_lowering *l, const gpu_piece *piece);
    /* Fills in the layouts and what may be overwritten. NULL takes any strides. */
    void (*needs)(const tern_step *step, tern_needs *needs);
} tern_gpu_primitive;

#define TERN_DECLARE(NAME, name) extern const tern_gpu_primitive tern_gpu_##name;
TERN_PRIMITIVES(TERN_DECLARE)
#undef TERN_DECLARE

/* Whether the lowering may use more than the plain kernels. */
static inline bool gpu_is_tuned(const gpu_lowering *l) {
    return l->variant >= 0 && !l->limits->plain_only;
}

/* The passes that suit a GPU with the target's limits. */
void tern_gpu_specialise(tern_graph *graph, const tern_target *target);

/* Whether the attention kernels can take a node, and are likely to be faster than two GEMMs and a softmax. */
bool tern_gpu_fuses_attention(const tern_gpu_limits *limits, const tern_node *node);

/* Whether those kernels would put it on tensor cores, if its operands were FP16. */
bool tern_gpu_attention_wants_halves(const tern_gpu_limits *limits, const tern_node *node);

/* Whether a dense layer has a quick kernel for int8 operands. */
bool tern_gpu_layer_takes_int8(const gpu_piece *piece);

/* ---- Memory ---- */

static inline bool gpu_present(const gpu_tensor *tensor) {
    return tensor && tensor->type != TERN_TYPE_UNKNOWN;
}
static inline const int64_t *gpu_dims(const gpu_tensor *tensor) {
    return tensor->view.shape.dims;
}
static inline int64_t gpu_elements(const gpu_tensor *tensor) {
    return tern_shape_elements(&tensor->view.shape);
}

static inline gpu_tensor gpu_viewed(gpu_tensor tensor, tern_view view) {
    tensor.view = view;
    return tensor;
}

static inline gpu_tensor gpu_slice(gpu_tensor tensor, int axis, int64_t start, int64_t length) {
    return gpu_viewed(tensor, tern_view_slice(&tensor.view, axis, start, length));
}

/* Takes scratch memory. The planner reserves it after a dry run, so the amount must follow from shapes alone. */
gpu_tensor tern_gpu_scratch(gpu_lowering *l, tern_type type, tern_view view);

/* Starts a pack: a run of constants, which lie one after another and share a binding. */
gpu_tensor tern_gpu_begin_packing(gpu_lowering *l, tern_type type);

/* Adds `source` to the run, as `view` lays it out in room for `elements`. Returns where it starts, in words. */
int64_t tern_gpu_pack_array(gpu_lowering *l, gpu_tensor *run, tern_array source, tern_type type, tern_view view,
                            int64_t elements);

/* The same, for `bytes` that a function lays out. */
void tern_gpu_pack_transformed(gpu_lowering *l, gpu_tensor *run, tern_array source, int64_t bytes,
                               void (*transform)(const tern_array *source, void *memory));

/* Adds words to the step's tables, and returns the word at which they start there. `words` lasts as long as the job,
 * and is not read unless the launches are recorded. Only CUDA's kernels have tables. */
int tern_gpu_add_table(gpu_lowering *l, const void *words, int64_t count);

/* ---- Launches ---- */

/* Starts a launch of a portable kernel, and gives its parameters, which are zero. */
#define TERN_GPU_BEGIN(l, name) TERN_GPU_BEGIN_AS(l, TERN_KERNEL_##name, tern_##name##_parameters)
#define TERN_GPU_BEGIN_AS(l, kernel, type) \
    ((type *)tern_gpu_begin(l, kernel, sizeof(type))) /* NOLINT(bugprone-macro-parentheses) */
void *tern_gpu_begin(gpu_lowering *l, tern_gpu_kernel kernel, size_t parameter_bytes);

/* Binds a tensor, which may be NULL or absent, to one of those parameters' operands. */
void tern_gpu_read(gpu_lowering *l, tern_gpu_operand *operand, const gpu_tensor *tensor);
void tern_gpu_write(gpu_lowering *l, tern_gpu_operand *operand, const gpu_tensor *tensor);

/* The view that an operand's strides will come from. It starts as its tensor's, and may be changed. */
static inline tern_view *tern_gpu_view(gpu_lowering *l, const tern_gpu_operand *operand) {
    return &l->views[operand - l->parameters.operands];
}

/* Takes each operand's line stride from an axis of its view. A line is what a kernel loops along, or indexes into. */
void tern_gpu_set_lines(gpu_lowering *l, int axis);

/* Whether a tensor is sure to have whole, aligned runs of so many elements along an axis. A port is not. */
bool tern_gpu_has_runs(const gpu_tensor *tensor, int axis, int size);

/* Says how an operand is read four at a time, along an axis of `view`. */
void tern_gpu_set_quads(tern_gpu_operand *operand, const tern_view *view, int axis);

typedef enum tern_gpu_item { TERN_ITEM_ELEMENT, TERN_ITEM_QUAD } tern_gpu_item;

/* Makes the index space of `shape` with its axes in this order, and gives each operand its strides. Views broadcast,
 * and one of another rank does not move. */
void tern_gpu_index(gpu_lowering *l, tern_index_space *space, const tern_shape *shape, tern_order order,
                    tern_gpu_item item);

/* The same in the order of one operand's memory, and with as few axes as can be. */
void tern_gpu_index_like(gpu_lowering *l, tern_index_space *space, const tern_shape *shape,
                         const tern_gpu_operand *lead, tern_gpu_item item);

/* The same for the channels and pixels of a result [N, C, H, W]. The kernel finds the pixels of `image` itself, from
 * the layout that this returns. */
tern_pixel_layout tern_gpu_index_pixels(gpu_lowering *l, tern_index_space *space, const tern_shape *shape,
                                        tern_gpu_operand *image, tern_gpu_item item);

tern_divisor tern_gpu_divisor(int64_t value);

/* Records the launch. Its settings stay, so it may be launched again. */
void tern_gpu_launch_groups(gpu_lowering *l, int64_t groups);

static inline void tern_gpu_launch_threads(gpu_lowering *l, int64_t threads) {
    tern_gpu_launch_groups(l, tern_divide_up(threads, TERN_GPU_THREADS));
}

/* Notes how long one thread of the launch loops, so that a step that would loop for too long is refused. */
static inline void tern_gpu_expect_iterations(gpu_lowering *l, int64_t iterations) {
    l->too_long = l->too_long || iterations > 2L * TERN_GPU_MOST_ITERATIONS;
}

/* ---- Launches that several primitives use ---- */

/* Inputs of the result's rank broadcast. The later ones may be NULL. */
void tern_gpu_run_map(gpu_lowering *l, const tern_program *program, const gpu_tensor *result, const gpu_tensor *a,
                      const gpu_tensor *b, const gpu_tensor *c);
void tern_gpu_run_fill(gpu_lowering *l, const gpu_tensor *result, int32_t word);
void tern_gpu_run_scan(gpu_lowering *l, tern_reduction kind, int axis, const gpu_tensor *result,
                       const gpu_tensor *data);

/* ---- Cutting work to size ---- */

enum { TERN_GPU_CUTS = TERN_MAX_RANK };

/* Halves a piece along an axis of its output, below TERN_GPU_CUTS. Returns false if that axis cannot be cut. */
bool tern_gpu_cut(const gpu_piece *piece, int axis, gpu_piece *halves);

#endif
