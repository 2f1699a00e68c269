/* How a primitive is written as launches.
 *
 * The same code runs in three ways: without a program, to tell the planner what a step needs; likewise to see whether
 * a piece of a step fits the device's limits; and with one, to record the launches. */
#ifndef TERN_GPU_LOWERING_H
#define TERN_GPU_LOWERING_H

#include "gpu/program.h"

enum {
#define PARAMETER(name, value) P_##name = __LINE__ * 8,
#define PARAMETER_2 PARAMETER
#define PARAMETER_4 PARAMETER
#define PARAMETER_8 PARAMETER
#include "parameters.inc"
#undef PARAMETER
#undef PARAMETER_2
#undef PARAMETER_4
#undef PARAMETER_8
};

/* Watchdogs punish long loops, and some drivers silently stop after 65,535 turns in all. */
enum { TERN_GPU_MOST_TURNS = 16384 };

typedef struct gpu_tensor {
    tern_type type; /* TERN_TYPE_UNKNOWN if it is absent. */
    tern_view view;
    tern_gpu_space space;
    int64_t start;       /* In bytes. The view counts from here. */
    tern_array contents; /* Of an operand to prepack, in place of the space and start. */
} gpu_tensor;

/* A step, or a part of one that is small enough. */
typedef struct gpu_piece {
    tern_op op;
    tern_params params;
    gpu_tensor in[TERN_MAX_INPUTS], out[TERN_MAX_OUTPUTS];
    int64_t first_row; /* Of the whole input, that a resize's input starts at. */
    bool is_part;
} gpu_piece;

typedef struct gpu_lowering {
    const tern_gpu_limits *limits;
    tern_job *job;
    tern_gpu_program *program; /* NULL, like the job, if nothing is to be recorded. */
    int step;
    int64_t scratch_start, scratch_used;
    int64_t weights_end;
    bool weights_exist; /* A twin has uploaded them already. */

    const char *kernel; /* The step's main one, for reports. */
    int launch_count, finishing_count;
    int64_t excess; /* Bytes bound beyond the device's range. */
    bool too_long;  /* Whether a thread would loop for too long. */

    tern_gpu_launch launch; /* The one being put together. */
    tern_gpu_parameter parameters[192];
    const gpu_tensor *bound[TERN_GPU_SLOTS];
} gpu_lowering;

typedef struct tern_gpu_primitive {
    void (*lower)(gpu_lowering *l, const gpu_piece *piece);
    /* Fills in the layouts and what may be overwritten. NULL takes any strides. */
    void (*needs)(const tern_step *step, tern_needs *needs);
} tern_gpu_primitive;

#define TERN_DECLARE(NAME, name) extern const tern_gpu_primitive tern_gpu_##name;
TERN_PRIMITIVES(TERN_DECLARE)
#undef TERN_DECLARE

/* ---- Memory ---- */

static inline bool gpu_present(const gpu_tensor *tensor) { return tensor && tensor->type != TERN_TYPE_UNKNOWN; }
static inline const int64_t *gpu_dims(const gpu_tensor *tensor) { return tensor->view.shape.dims; }
static inline int64_t gpu_elements(const gpu_tensor *tensor) { return tern_shape_elements(&tensor->view.shape); }

static inline gpu_tensor gpu_viewed(gpu_tensor tensor, tern_view view) {
    tensor.view = view;
    return tensor;
}

static inline gpu_tensor gpu_slice(gpu_tensor tensor, int axis, int64_t start, int64_t length) {
    return gpu_viewed(tensor, tern_view_slice(&tensor.view, axis, start, length));
}

/* How much a primitive takes must follow from its shapes alone. */
gpu_tensor tern_gpu_scratch(gpu_lowering *l, tern_type type, tern_view view);

/* Starts a run of packed constants. */
gpu_tensor tern_gpu_begin_packing(gpu_lowering *l, tern_type type);

/* Adds `source` to the run, as `view` lays it out in room for `elements`. Returns where it starts, in words. */
int64_t tern_gpu_pack(gpu_lowering *l, gpu_tensor *run, tern_array source, tern_type type, tern_view view,
                      int64_t elements);

/* ---- Launches ---- */

/* Slot 3 is written, and so is any other with a bit in `also_written`. Unused slots are NULL. */
void tern_gpu_begin(gpu_lowering *l, tern_gpu_kernel kernel, const gpu_tensor *first, const gpu_tensor *second,
                    const gpu_tensor *third, const gpu_tensor *result, unsigned also_written);

void tern_gpu_set(gpu_lowering *l, int parameter, int64_t value);
void tern_gpu_set_real(gpu_lowering *l, int parameter, float value);
void tern_gpu_set_pair(gpu_lowering *l, int parameter, const int *values);

/* Sets each bound tensor's stride along an axis. */
void tern_gpu_set_along(gpu_lowering *l, int axis);

/* Has threads walk views of one shape, one for each slot, with their last axis innermost. Returns the items. */
int64_t tern_gpu_walk(gpu_lowering *l, const tern_view *views);

/* The same, taking the last axis four at a time. */
int64_t tern_gpu_walk_quads(gpu_lowering *l, const tern_view *views);

/* Says how a slot is read four at a time, along `axis` of its own view. */
void tern_gpu_set_across(gpu_lowering *l, int slot, const tern_view *view, int axis);

/* The bound tensors' views, seen with this shape. They do not move along its axes of size 1, or their own. Unless
 * `lead` is -1, they are then simplified, in the order of that slot. */
void tern_gpu_bound_views(const gpu_lowering *l, const tern_shape *shape, int lead, tern_view *views);

/* Records the launch. Its settings stay, so it may be launched again. */
void tern_gpu_launch_groups(gpu_lowering *l, int64_t groups);

static inline void tern_gpu_launch_threads(gpu_lowering *l, int64_t threads) {
    tern_gpu_launch_groups(l, tern_divide_up(threads, TERN_GPU_THREADS));
}

static inline void tern_gpu_expect_turns(gpu_lowering *l, int64_t turns) {
    l->too_long = l->too_long || turns > 2L * TERN_GPU_MOST_TURNS;
}

/* ---- Launches that several primitives use ---- */

/* Inputs of the result's rank broadcast. The later ones may be NULL. */
void tern_gpu_run_map(gpu_lowering *l, const tern_program *program, const gpu_tensor *result, const gpu_tensor *a,
                      const gpu_tensor *b, const gpu_tensor *c);
void tern_gpu_run_fill(gpu_lowering *l, const gpu_tensor *result, int32_t word);
void tern_gpu_run_scan(gpu_lowering *l, tern_reduction kind, int axis, const gpu_tensor *result,
                       const gpu_tensor *data);

/* Sets the size and strides of the image [N, C, H, W] in slot 0, and the window, if not NULL. */
void tern_gpu_set_image(gpu_lowering *l, const tern_view *image, const tern_window *window);

/* Walks the pixels and channels of the result in slot 3, with the image in slot 0. A view [N, C, H, W] of the result's
 * shape may be given for slots 1 and 2. Returns the items. */
int64_t tern_gpu_walk_pixels(gpu_lowering *l, const tern_view *second, const tern_view *third, bool quads);

/* ---- Cutting work to size ---- */

enum { TERN_GPU_CUTS = TERN_MAX_RANK };

/* Halves a piece in one of TERN_GPU_CUTS ways. Fails if that way does not apply. */
bool tern_gpu_cut(const gpu_piece *piece, int way, gpu_piece *halves);

#endif
