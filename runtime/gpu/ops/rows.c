/* reduce, softmax, normalize and scan. Threads share each line, and long lines are cut into parts. */
#include "gpu/lowering.h"

enum { REDUCED_PART = 16384, SCANNED_PART = 4096, MOST_PER_LANE = 256 };

/* Makes an item of each line of `source`, cuts the lines into parts of at most `longest`, and launches. */
static void launch_lines(gpu_lowering *l, tern_index_space *space, tern_lines *lines, const tern_in *source, int axis,
                         int64_t size, int64_t longest) {
    const tern_view *view = tern_gpu_view(l, source);
    tern_shape shape = view->shape;
    shape.dims[axis] = 1;
    tern_gpu_set_lines(l, axis);
    tern_gpu_index_like(l, space, &shape, source, TERN_ITEM_ELEMENT);
    int64_t part = tern_min(size, longest);
    int64_t parts = tern_divide_up(size, part);
    int64_t teams = space->items * parts;

    /* Along a contiguous line, more lanes read better. Across lines, only as many as fill the device. */
    bool adjacent = tern_view_innermost(view) == axis;
    int lanes = 1;
    while (lanes < TERN_GPU_THREADS && lanes * 8L <= part &&
           ((adjacent && lanes < 32) || part > (int64_t)lanes * MOST_PER_LANE ||
            teams * lanes < (int64_t)l->limits->busy_groups * TERN_GPU_THREADS)) {
        lanes *= 2;
    }
    *lines = (tern_lines){.size = (int)size,
                          .part_size = (int)part,
                          .parts = (int)parts,
                          .lane_bits = __builtin_ctz((unsigned)lanes),
                          .lanes_adjacent = adjacent};
    tern_gpu_launch_threads(l, teams * lanes);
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

static void reduce(gpu_lowering *l, tern_reduction kind, int axis, const gpu_tensor *result, const gpu_tensor *data) {
    bool finds_position = kind == TERN_REDUCE_ARG_MAX || kind == TERN_REDUCE_ARG_MIN;
    gpu_tensor values = *data;
    gpu_tensor positions = {0};
    for (int64_t length = gpu_dims(data)[axis], parts = 0; parts != 1; length = parts) {
        parts = tern_divide_up(length, REDUCED_PART);
        gpu_tensor partial = parts == 1 ? *result : lines_like(l, result, axis, parts);
        tern_reduction stage_kind = kind == TERN_REDUCE_MEAN && parts > 1 ? TERN_REDUCE_SUM : kind;
        tern_reduce_parameters *k = begin_reduce(l, stage_kind, &values, &positions, &partial);
        k->mean_count = (int)gpu_dims(data)[axis];
        launch_lines(l, &k->space, &k->lines, &k->source, axis, length, REDUCED_PART);
        l->finishing_count += parts > 1;
        *(finds_position ? &positions : &values) = partial;
    }
}

static void lower_reduce(gpu_lowering *l, const gpu_piece *p) {
    reduce(l, p->params.reduce.kind, p->params.reduce.axis, p->out, p->in);
}

void tern_gpu_run_scan(gpu_lowering *l, tern_reduction kind, int axis, const gpu_tensor *result,
                       const gpu_tensor *data) {
    int64_t length = gpu_dims(data)[axis];
    int64_t parts = tern_divide_up(length, SCANNED_PART);
    gpu_tensor carries = {0};
    if (parts > 1) {
        gpu_tensor totals = lines_like(l, data, axis, parts);
        carries = lines_like(l, data, axis, parts);
        tern_reduce_parameters *k = begin_reduce(l, kind, data, NULL, &totals);
        launch_lines(l, &k->space, &k->lines, &k->source, axis, length, SCANNED_PART);
        tern_gpu_run_scan(l, kind, axis, &carries, &totals);
    }
    tern_scan_parameters *k = TERN_GPU_BEGIN(l, scan);
    tern_gpu_read(l, &k->source, data);
    tern_gpu_read(l, &k->carries, &carries);
    tern_gpu_write(l, &k->result, result);
    k->kind = kind;
    launch_lines(l, &k->space, &k->lines, &k->source, axis, length, SCANNED_PART);
}

static void lower_scan(gpu_lowering *l, const gpu_piece *p) {
    l->kernel = "scan";
    tern_gpu_run_scan(l, p->params.scan.kind, p->params.scan.axis, p->out, p->in);
}

enum { X = TERN_SOURCE_INPUT, CENTRE, SPREAD, NUMBER = TERN_SOURCE_IMMEDIATE };

#define STEP(name, to, ...)                                                    \
    {                                                                          \
        .function = TERN_FN_##name, .target = (to), .sources = { __VA_ARGS__ } \
    }

/* A list, as a tensor like `like` that it runs along one axis of. */
static gpu_tensor along(gpu_tensor list, const gpu_tensor *like, int axis) {
    tern_view view = {.shape = like->view.shape, .offset = list.view.offset};
    view.strides[axis] = 1;
    return gpu_viewed(list, view);
}

static void scale_and_shift(gpu_lowering *l, const gpu_piece *p, const gpu_tensor *x, int axis) {
    enum { SCALE = CENTRE, SHIFT = SPREAD };
    gpu_tensor scale = along(p->in[TERN_NORM_SCALE], x, axis);
    gpu_tensor shift = along(p->in[TERN_NORM_SHIFT], x, axis);
    tern_program program = {1, {STEP(MOVE, 0, X)}};
    if (gpu_present(&scale)) {
        program.code[program.length++] = (tern_instruction)STEP(MUL, 0, 0, SCALE);
    }
    if (gpu_present(&shift)) {
        program.code[program.length++] = (tern_instruction)STEP(ADD, 0, 0, SHIFT);
    }
    tern_gpu_run_map(l, &program, p->out, x, &scale, &shift);
}

/* Lines too long for one group: the same two statistics, as reductions between maps. */
static void normalize_in_stages(gpu_lowering *l, const gpu_piece *p, tern_normalization kind, int axis, float epsilon) {
    const tern_instruction centring =
        kind == TERN_RMS_NORM ? (tern_instruction)STEP(MOVE, 0, X) : (tern_instruction)STEP(SUB, 0, X, CENTRE);
    const tern_program spreading[] = {{2, {centring, STEP(EXP, 0, 0)}}, {2, {centring, STEP(MUL, 0, 0, 0)}}};
    tern_program scaling[] = {{3, {centring, STEP(EXP, 0, 0), STEP(DIV, 0, 0, SPREAD)}},
                              {3, {centring, STEP(LOG, 1, SPREAD), STEP(SUB, 0, 0, 1)}},
                              {4, {centring, STEP(ADD, 1, SPREAD, NUMBER), STEP(SQRT, 1, 1), STEP(DIV, 0, 0, 1)}}};
    scaling[TERN_LAYER_NORM].code[1].immediates[1].real = epsilon;

    bool soft = kind <= TERN_LOG_SOFTMAX;
    gpu_tensor centre = kind == TERN_RMS_NORM ? (gpu_tensor){0} : lines_like(l, p->in, axis, 1);
    gpu_tensor spread = lines_like(l, p->in, axis, 1);
    gpu_tensor terms = lines_like(l, p->in, axis, gpu_dims(p->in)[axis]);
    if (kind != TERN_RMS_NORM) {
        reduce(l, soft ? TERN_REDUCE_MAX : TERN_REDUCE_MEAN, axis, &centre, p->in);
    }
    tern_gpu_run_map(l, &spreading[!soft], &terms, p->in, &centre, NULL);
    reduce(l, soft ? TERN_REDUCE_SUM : TERN_REDUCE_MEAN, axis, &spread, &terms);
    const gpu_tensor *scale = &p->in[TERN_NORM_SCALE];
    const gpu_tensor *shift = &p->in[TERN_NORM_SHIFT];
    bool is_affine = gpu_present(scale) || gpu_present(shift);
    tern_gpu_run_map(l, &scaling[tern_min(kind, TERN_LAYER_NORM)], is_affine ? &terms : p->out, p->in, &centre,
                     &spread);
    if (is_affine) {
        scale_and_shift(l, p, &terms, axis);
    }
}

static void normalize(gpu_lowering *l, const gpu_piece *p, tern_normalization kind, int axis, float epsilon) {
    if (gpu_dims(p->in)[axis] > REDUCED_PART) {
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
    launch_lines(l, &k->space, &k->lines, &k->source, axis, gpu_dims(p->in)[axis], REDUCED_PART);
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
