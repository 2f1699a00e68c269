/* Lowers reduce, softmax, normalize and scan, which work along one axis.
 *
 * A line is the elements along that axis. A long line is cut into parts, and each part is shared by a team of threads,
 * which are its lanes. A reduction of several parts takes a launch for each level of a tree. A scan of several parts is
 * reduce-then-scan: it totals the parts, scans the totals, and scans each part from its carry. */
#include "gpu/lowering.h"

enum { LONGEST_REDUCED_PART = 16384, LONGEST_SCANNED_PART = 4096, MOST_PER_LANE = 256 };

/* Changes the launch's kernel for its twin that shuffles, if that suits the device and the teams. */
static void prefer_shuffles(gpu_lowering *l, const tern_lines *lines, tern_gpu_kernel twin) {
    if (gpu_is_tuned(l) && l->limits->shuffles && lines->lanes_adjacent && lines->lane_bits > 0) {
        l->launch.kernel = twin;
        l->variant_count = 1;
    }
}

/* Makes an item of each line of `source`, and cuts the lines into parts of at most `longest`. Returns the threads. */
static int64_t share_lines(gpu_lowering *l, tern_index_space *space, tern_lines *lines, const tern_in *source, int axis,
                           int64_t size, int64_t longest) {
    const tern_view *view = tern_gpu_view(l, source);
    tern_shape shape = view->shape;
    shape.dims[axis] = 1;
    tern_gpu_set_lines(l, axis);
    tern_gpu_index_like(l, space, &shape, source, TERN_ITEM_ELEMENT);
    int64_t part = tern_min(size, longest);
    int64_t parts = tern_divide_up(size, part);
    int64_t teams = space->items * parts;

    /* Lanes double while each would keep at least four elements, and there is something to gain. */
    enum { COALESCED_LANES = 32 };
    bool adjacent = tern_view_innermost(view) == axis;
    int lanes = 1;
    while (lanes < TERN_GPU_THREADS && lanes * 8L <= part) {
        bool would_coalesce_loads = adjacent && lanes < COALESCED_LANES;
        bool loops_too_long = part > (int64_t)lanes * MOST_PER_LANE;
        bool device_has_room = teams * lanes < (int64_t)l->limits->busy_groups * TERN_GPU_THREADS;
        if (!would_coalesce_loads && !loops_too_long && !device_has_room) {
            break;
        }
        lanes *= 2;
    }
    *lines = (tern_lines){.size = (int)size,
                          .part_size = (int)part,
                          .parts = (int)parts,
                          .lane_bits = __builtin_ctz((unsigned)lanes),
                          .lanes_adjacent = adjacent};
    return teams * lanes;
}

static tern_reduce_parameters *begin_reduce(gpu_lowering *l, tern_reduction kind, const gpu_tensor *source,
                                            const gpu_tensor *positions, const gpu_tensor *result) {
    tern_reduce_parameters *k = TERN_GPU_BEGIN(l, reduce);
    tern_gpu_read(l, &k->source, source);
    tern_gpu_read(l, &k->positions, positions);
    tern_gpu_write(l, &k->result, result);
    k->kind = kind;
    return k;
}

/* Scratch memory like `like`, with another length along `axis`. Reals are kept in FP32. */
static gpu_tensor lines_like(gpu_lowering *l, const gpu_tensor *like, int axis, int64_t length) {
    tern_shape shape = like->view.shape;
    shape.dims[axis] = length;
    return tern_gpu_scratch(l, tern_device_type(like->type), tern_view_ordered(&shape, tern_view_order(&like->view)));
}

/* Each stage leaves one result for each part, and the next stage reduces those. Arg-max and arg-min pass on positions,
 * through which the next stage looks up the data. A mean is a sum until the last stage. */
static void reduce(gpu_lowering *l, tern_reduction kind, int axis, const gpu_tensor *result, const gpu_tensor *data) {
    bool finds_position = kind == TERN_REDUCE_ARG_MAX || kind == TERN_REDUCE_ARG_MIN;
    gpu_tensor values = *data;
    gpu_tensor positions = {0};
    int64_t length = gpu_dims(data)[axis];
    for (;;) {
        int64_t parts = tern_divide_up(length, LONGEST_REDUCED_PART);
        bool is_last_stage = parts == 1;
        gpu_tensor partial = is_last_stage ? *result : lines_like(l, result, axis, parts);
        tern_reduction stage_kind = kind == TERN_REDUCE_MEAN && !is_last_stage ? TERN_REDUCE_SUM : kind;
        tern_reduce_parameters *k = begin_reduce(l, stage_kind, &values, &positions, &partial);
        k->mean_count = (int)gpu_dims(data)[axis];
        int64_t threads = share_lines(l, &k->space, &k->lines, &k->source, axis, length, LONGEST_REDUCED_PART);
        prefer_shuffles(l, &k->lines, TERN_KERNEL_reduce_subgroups);
        tern_gpu_launch_threads(l, threads);
        if (is_last_stage) {
            return;
        }
        l->finishing_count++;
        if (finds_position) {
            positions = partial;
        } else {
            values = partial;
        }
        length = parts;
    }
}

static void lower_reduce(gpu_lowering *l, const gpu_piece *p) {
    reduce(l, p->params.reduce.kind, p->params.reduce.axis, p->out, p->in);
}

void tern_gpu_run_scan(gpu_lowering *l, tern_reduction kind, int axis, const gpu_tensor *result,
                       const gpu_tensor *data) {
    int64_t length = gpu_dims(data)[axis];
    int64_t parts = tern_divide_up(length, LONGEST_SCANNED_PART);
    gpu_tensor carries = {0};
    if (parts > 1) {
        gpu_tensor totals = lines_like(l, data, axis, parts);
        carries = lines_like(l, data, axis, parts);
        tern_reduce_parameters *k = begin_reduce(l, kind, data, NULL, &totals);
        tern_gpu_launch_threads(l,
                                share_lines(l, &k->space, &k->lines, &k->source, axis, length, LONGEST_SCANNED_PART));
        tern_gpu_run_scan(l, kind, axis, &carries, &totals);
    }
    tern_scan_parameters *k = TERN_GPU_BEGIN(l, scan);
    tern_gpu_read(l, &k->source, data);
    tern_gpu_read(l, &k->carries, &carries);
    tern_gpu_write(l, &k->result, result);
    k->kind = kind;
    tern_gpu_launch_threads(l, share_lines(l, &k->space, &k->lines, &k->source, axis, length, LONGEST_SCANNED_PART));
}

static void lower_scan(gpu_lowering *l, const gpu_piece *p) {
    l->kernel = "scan";
    tern_gpu_run_scan(l, p->params.scan.kind, p->params.scan.axis, p->out, p->in);
}

/* What the map programs below may name: their registers, their three inputs, and an immediate. */
enum { R0, R1 };
enum { X = TERN_SOURCE_INPUT, CENTRE, SPREAD, IMMEDIATE = TERN_SOURCE_IMMEDIATE };

/* register `to` = name(sources) */
#define INSTRUCTION(name, to, ...) \
    ((tern_instruction){.function = TERN_FN_##name, .target = (to), .sources = {__VA_ARGS__}})

/* Broadcasts a list to the shape of `like`, so that it runs along `axis`. */
static gpu_tensor broadcast_along(gpu_tensor list, const gpu_tensor *like, int axis) {
    tern_view view = {.shape = like->view.shape, .offset = list.view.offset};
    view.strides[axis] = 1;
    return gpu_viewed(list, view);
}

static void scale_and_shift(gpu_lowering *l, const gpu_piece *p, const gpu_tensor *x, int axis) {
    enum { SCALE = X + 1, SHIFT };
    gpu_tensor scale = broadcast_along(p->in[TERN_NORM_SCALE], x, axis);
    gpu_tensor shift = broadcast_along(p->in[TERN_NORM_SHIFT], x, axis);
    tern_program program = {1, {INSTRUCTION(MOVE, R0, X)}};
    if (gpu_present(&scale)) {
        program.code[program.length++] = INSTRUCTION(MUL, R0, R0, SCALE);
    }
    if (gpu_present(&shift)) {
        program.code[program.length++] = INSTRUCTION(ADD, R0, R0, SHIFT);
    }
    tern_gpu_run_map(l, &program, p->out, x, &scale, &shift);
}

static bool is_softmax(tern_normalization kind) {
    return kind == TERN_SOFTMAX || kind == TERN_LOG_SOFTMAX;
}

/* Puts x - centre in R0. An RMS norm has no centre. */
static tern_instruction centring(tern_normalization kind) {
    return kind == TERN_RMS_NORM ? INSTRUCTION(MOVE, R0, X) : INSTRUCTION(SUB, R0, X, CENTRE);
}

/* The terms whose sum or mean is the spread. */
static tern_program terms_program(tern_normalization kind) {
    if (is_softmax(kind)) {
        return (tern_program){2, {centring(kind), INSTRUCTION(EXP, R0, R0)}};
    }
    return (tern_program){2, {centring(kind), INSTRUCTION(MUL, R0, R0, R0)}};
}

static tern_program result_program(tern_normalization kind, float epsilon) {
    if (kind == TERN_SOFTMAX) {
        return (tern_program){3, {centring(kind), INSTRUCTION(EXP, R0, R0), INSTRUCTION(DIV, R0, R0, SPREAD)}};
    }
    if (kind == TERN_LOG_SOFTMAX) {
        return (tern_program){3, {centring(kind), INSTRUCTION(LOG, R1, SPREAD), INSTRUCTION(SUB, R0, R0, R1)}};
    }
    tern_instruction add_epsilon = INSTRUCTION(ADD, R1, SPREAD, IMMEDIATE);
    add_epsilon.immediates[1].real = epsilon;
    return (tern_program){4, {centring(kind), add_epsilon, INSTRUCTION(SQRT, R1, R1), INSTRUCTION(DIV, R0, R0, R1)}};
}

/* For lines that are too long for one thread group, this decomposes the primitive into reductions and maps:
 *
 *                   centre    spread                   result
 *     softmax       max(x)    sum(exp(x - centre))     exp(x - centre) / spread
 *     log-softmax   max(x)    sum(exp(x - centre))     x - centre - log(spread)
 *     layer norm    mean(x)   mean((x - centre)^2)     (x - centre) / sqrt(spread + epsilon)
 *     RMS norm      none      mean(x^2)                x / sqrt(spread + epsilon)
 */
static void normalize_in_stages(gpu_lowering *l, const gpu_piece *p, tern_normalization kind, int axis, float epsilon) {
    bool has_centre = kind != TERN_RMS_NORM;
    gpu_tensor centre = has_centre ? lines_like(l, p->in, axis, 1) : (gpu_tensor){0};
    gpu_tensor spread = lines_like(l, p->in, axis, 1);
    gpu_tensor terms = lines_like(l, p->in, axis, gpu_dims(p->in)[axis]);
    if (has_centre) {
        reduce(l, is_softmax(kind) ? TERN_REDUCE_MAX : TERN_REDUCE_MEAN, axis, &centre, p->in);
    }
    tern_program to_terms = terms_program(kind);
    tern_gpu_run_map(l, &to_terms, &terms, p->in, &centre, NULL);
    reduce(l, is_softmax(kind) ? TERN_REDUCE_SUM : TERN_REDUCE_MEAN, axis, &spread, &terms);

    /* A map has only three inputs, so a scale and a shift need one more. The room of the terms is free again. */
    bool is_affine = gpu_present(&p->in[TERN_NORM_SCALE]) || gpu_present(&p->in[TERN_NORM_SHIFT]);
    const gpu_tensor *normalized = is_affine ? &terms : p->out;
    tern_program to_result = result_program(kind, epsilon);
    tern_gpu_run_map(l, &to_result, normalized, p->in, &centre, &spread);
    if (is_affine) {
        scale_and_shift(l, p, normalized, axis);
    }
}

static void normalize(gpu_lowering *l, const gpu_piece *p, tern_normalization kind, int axis, float epsilon) {
    if (gpu_dims(p->in)[axis] > LONGEST_REDUCED_PART) {
        normalize_in_stages(l, p, kind, axis, epsilon);
        return;
    }
    tern_normalize_parameters *k = TERN_GPU_BEGIN(l, normalize);
    tern_gpu_read(l, &k->source, p->in);
    tern_gpu_read(l, &k->scale, &p->in[TERN_NORM_SCALE]);
    tern_gpu_read(l, &k->shift, &p->in[TERN_NORM_SHIFT]);
    tern_gpu_write(l, &k->result, p->out);
    k->kind = kind;
    k->epsilon = epsilon;
    int64_t threads =
        share_lines(l, &k->space, &k->lines, &k->source, axis, gpu_dims(p->in)[axis], LONGEST_REDUCED_PART);
    prefer_shuffles(l, &k->lines, TERN_KERNEL_normalize_subgroups);
    tern_gpu_launch_threads(l, threads);
}

static void lower_softmax(gpu_lowering *l, const gpu_piece *p) {
    const tern_softmax_params *params = &p->params.softmax;
    normalize(l, p, params->logarithm ? TERN_LOG_SOFTMAX : TERN_SOFTMAX, params->axis, 0);
}

static void lower_normalize(gpu_lowering *l, const gpu_piece *p) {
    const tern_normalize_params *params = &p->params.normalize;
    normalize(l, p, params->centred ? TERN_LAYER_NORM : TERN_RMS_NORM, params->axis, params->epsilon);
}

static void normalize_needs(const tern_step *step, tern_needs *needs) {
    (void)step;
    needs->inputs[TERN_NORM_SCALE] = needs->inputs[TERN_NORM_SHIFT] = TERN_LAYOUT_DENSE;
}

const tern_gpu_primitive tern_gpu_reduce = {lower_reduce, NULL};
const tern_gpu_primitive tern_gpu_scan = {lower_scan, NULL};
const tern_gpu_primitive tern_gpu_softmax = {lower_softmax, NULL};
const tern_gpu_primitive tern_gpu_normalize = {lower_normalize, normalize_needs};
