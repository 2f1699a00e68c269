/* reduce, softmax, normalize and scan. Threads share each line, and long lines are cut into parts. */
#include "gpu/lowering.h"

enum { REDUCED_PART = 16384, SCANNED_PART = 4096, MOST_PER_LANE = 256 };

/* Walks the lines of slot 0, in parts of at most `longest`, and launches. */
static void launch_lines(gpu_lowering *l, int axis, int64_t length, int64_t longest) {
    const tern_view *data = &l->bound[0]->view;
    tern_shape lines = data->shape;
    tern_view views[TERN_GPU_SLOTS];
    lines.dims[axis] = 1;
    tern_gpu_bound_views(l, &lines, 0, views);
    int64_t part = tern_min(length, longest), parts = tern_divide_up(length, part),
            items = tern_gpu_walk(l, views) * parts;

    /* Along a contiguous line, more lanes read better. Across lines, only as many as fill the device. */
    bool adjacent = tern_view_innermost(data) == axis;
    int lanes = 1;
    while (lanes < TERN_GPU_THREADS && lanes * 8L <= part &&
           ((adjacent && lanes < 32) || part > (int64_t)lanes * MOST_PER_LANE ||
            items * lanes < (int64_t)l->limits->busy_groups * TERN_GPU_THREADS))
        lanes *= 2;
    tern_gpu_set_along(l, axis);
    tern_gpu_set(l, P_LENGTH, length);
    tern_gpu_set(l, P_PART, part);
    tern_gpu_set(l, P_PARTS, parts);
    tern_gpu_set(l, P_LANES, lanes);
    tern_gpu_set(l, P_LANES_ADJACENT, adjacent);
    tern_gpu_set(l, P_INTEGERS, l->bound[0]->type == TERN_INT32);
    tern_gpu_launch_threads(l, items * lanes);
}

/* Scratch memory like `like`, with another length along `axis`. Reals are kept in FP32. */
static gpu_tensor lines_like(gpu_lowering *l, const gpu_tensor *like, int axis, int64_t length) {
    tern_shape shape = like->view.shape;
    shape.dims[axis] = length;
    return tern_gpu_scratch(l, tern_device_type(like->type), tern_view_ordered(&shape, tern_view_order(&like->view)));
}

static void reduce(gpu_lowering *l, tern_reduction kind, int axis, const gpu_tensor *result, const gpu_tensor *data) {
    bool finds_position = kind == TERN_REDUCE_ARG_MAX || kind == TERN_REDUCE_ARG_MIN;
    gpu_tensor values = *data, positions = {0};
    for (int64_t length = gpu_dims(data)[axis], parts = 0; parts != 1; length = parts) {
        parts = tern_divide_up(length, REDUCED_PART);
        gpu_tensor partial = parts == 1 ? *result : lines_like(l, result, axis, parts);
        tern_gpu_begin(l, TERN_KERNEL_reduce, &values, &positions, NULL, &partial, 0);
        tern_gpu_set(l, P_KIND, kind == TERN_REDUCE_MEAN && parts > 1 ? TERN_REDUCE_SUM : kind);
        tern_gpu_set(l, P_LIMIT, gpu_dims(data)[axis]);
        launch_lines(l, axis, length, REDUCED_PART);
        l->finishing_count += parts > 1;
        *(finds_position ? &positions : &values) = partial;
    }
}

static void lower_reduce(gpu_lowering *l, const gpu_piece *p) {
    reduce(l, p->params.reduce.kind, p->params.reduce.axis, p->out, p->in);
}

void tern_gpu_run_scan(gpu_lowering *l, tern_reduction kind, int axis, const gpu_tensor *result,
                       const gpu_tensor *data) {
    int64_t length = gpu_dims(data)[axis], parts = tern_divide_up(length, SCANNED_PART);
    gpu_tensor carries = {0};
    if (parts > 1) {
        gpu_tensor totals = lines_like(l, data, axis, parts);
        carries = lines_like(l, data, axis, parts);
        tern_gpu_begin(l, TERN_KERNEL_reduce, data, NULL, NULL, &totals, 0);
        tern_gpu_set(l, P_KIND, kind);
        launch_lines(l, axis, length, SCANNED_PART);
        tern_gpu_run_scan(l, kind, axis, &carries, &totals);
    }
    tern_gpu_begin(l, TERN_KERNEL_scan, data, &carries, NULL, result, 0);
    tern_gpu_set(l, P_KIND, kind);
    launch_lines(l, axis, length, SCANNED_PART);
}

static void lower_scan(gpu_lowering *l, const gpu_piece *p) {
    l->kernel = "scan";
    tern_gpu_run_scan(l, p->params.scan.kind, p->params.scan.axis, p->out, p->in);
}

enum { SOFTMAX, LOG_SOFTMAX, CENTRED, UNCENTRED }; /* As in the kernel. */
enum { X = TERN_SOURCE_INPUT, CENTRE, SPREAD, NUMBER = TERN_SOURCE_IMMEDIATE };

#define STEP(name, to, ...)                                                    \
    {                                                                          \
        .function = TERN_FN_##name, .target = (to), .sources = { __VA_ARGS__ } \
    }

/* Lines too long for one group: the same two statistics, as reductions between maps. */
static void normalize_in_stages(gpu_lowering *l, const gpu_piece *p, int kind, int axis, float epsilon) {
    const tern_instruction centring =
        kind == UNCENTRED ? (tern_instruction)STEP(MOVE, 0, X) : (tern_instruction)STEP(SUB, 0, X, CENTRE);
    const tern_program spreading[] = {{2, {centring, STEP(EXP, 0, 0)}}, {2, {centring, STEP(MUL, 0, 0, 0)}}};
    tern_program scaling[] = {{3, {centring, STEP(EXP, 0, 0), STEP(DIV, 0, 0, SPREAD)}},
                              {3, {centring, STEP(LOG, 1, SPREAD), STEP(SUB, 0, 0, 1)}},
                              {4, {centring, STEP(ADD, 1, SPREAD, NUMBER), STEP(SQRT, 1, 1), STEP(DIV, 0, 0, 1)}}};
    scaling[CENTRED].code[1].immediates[1].real = epsilon;

    bool soft = kind <= LOG_SOFTMAX;
    gpu_tensor centre = kind == UNCENTRED ? (gpu_tensor){0} : lines_like(l, p->in, axis, 1),
               spread = lines_like(l, p->in, axis, 1);
    gpu_tensor terms = lines_like(l, p->in, axis, gpu_dims(p->in)[axis]);
    if (kind != UNCENTRED) reduce(l, soft ? TERN_REDUCE_MAX : TERN_REDUCE_MEAN, axis, &centre, p->in);
    tern_gpu_run_map(l, &spreading[!soft], &terms, p->in, &centre, NULL);
    reduce(l, soft ? TERN_REDUCE_SUM : TERN_REDUCE_MEAN, axis, &spread, &terms);
    tern_gpu_run_map(l, &scaling[tern_min(kind, CENTRED)], p->out, p->in, &centre, &spread);
}

static void lower_normalize(gpu_lowering *l, const gpu_piece *p) {
    bool soft = p->op == TERN_OP_SOFTMAX;
    int axis = tern_op_axis(p->op, &p->params);
    int kind = soft                          ? (p->params.softmax.logarithm ? LOG_SOFTMAX : SOFTMAX)
               : p->params.normalize.centred ? CENTRED
                                             : UNCENTRED;
    float epsilon = soft ? 0 : p->params.normalize.epsilon;
    if (gpu_dims(p->in)[axis] > REDUCED_PART) {
        normalize_in_stages(l, p, kind, axis, epsilon);
        return;
    }
    tern_gpu_begin(l, TERN_KERNEL_normalize, p->in, NULL, NULL, p->out, 0);
    tern_gpu_set(l, P_KIND, kind);
    tern_gpu_set_real(l, P_REALS, epsilon);
    launch_lines(l, axis, gpu_dims(p->in)[axis], REDUCED_PART);
}

const tern_gpu_primitive tern_gpu_reduce = {lower_reduce, NULL};
const tern_gpu_primitive tern_gpu_scan = {lower_scan, NULL};
const tern_gpu_primitive tern_gpu_softmax = {lower_normalize, NULL};
const tern_gpu_primitive tern_gpu_normalize = {lower_normalize, NULL};
