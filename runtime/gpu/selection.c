/* topk, nms and compact. */
#include "gpu/lowering.h"

enum { SORT_BATCH = 1024, NMS_BLOCK = 2048 }; /* As in the kernels. */

/* Walks the lines of slot 0 in row-major order, which is how candidates are stored. */
static int64_t walk_lines(gpu_lowering *l, tern_shape lines, int axis) {
    tern_view views[TERN_GPU_SLOTS] = {l->bound[0]->view};
    lines.dims[axis] = 1;
    views[3].shape = lines;
    tern_gpu_set(l, P_ALONG, views[0].strides[axis]);
    return tern_gpu_walk(l, views);
}

/* Returns the best `wanted` of each line, as pairs of key and position. `floor` may be NULL. */
static gpu_tensor sort_lines(gpu_lowering *l, const gpu_tensor *values, const gpu_tensor *floor, int axis, bool largest,
                             int64_t wanted) {
    int64_t length = gpu_dims(values)[axis], lines = gpu_elements(values) / length, part = 2;
    while (part < tern_min(length, SORT_BATCH)) part *= 2;
    int64_t parts = tern_divide_up(length, part), kept = tern_min(part, wanted), room = 0;
    for (int64_t n = parts, k = kept; room < n * k || n > 1; n = tern_divide_up(n, 2), k = tern_min(2 * k, wanted))
        room = tern_max(room, n * k);
    gpu_tensor sorted = tern_gpu_scratch(l, TERN_INT32, tern_view_dense(&TERN_SHAPE(lines * room * 2)));
    gpu_tensor spare = parts > 1 ? tern_gpu_scratch(l, TERN_INT32, sorted.view) : sorted;

    tern_gpu_begin(l, TERN_KERNEL_sort, values, floor, NULL, &sorted, 0);
    walk_lines(l, values->view.shape, axis);
    tern_gpu_set(l, P_KIND, largest ? TERN_REDUCE_ARG_MAX : TERN_REDUCE_ARG_MIN);
    tern_gpu_set(l, P_INTEGERS, values->type == TERN_INT32);
    tern_gpu_set(l, P_LENGTH, length);
    tern_gpu_set(l, P_PART, part);
    tern_gpu_set(l, P_PARTS, parts);
    tern_gpu_set(l, P_LIMIT, kept);
    tern_gpu_launch_groups(l, tern_divide_up(lines * parts * part, SORT_BATCH));

    while (parts > 1) {
        gpu_tensor merged = spare;
        spare = sorted;
        sorted = merged;
        tern_gpu_begin(l, TERN_KERNEL_merge, &spare, NULL, NULL, &sorted, 0);
        tern_gpu_set(l, P_PART, kept);
        tern_gpu_set(l, P_PARTS, parts);
        parts = tern_divide_up(parts, 2);
        kept = tern_min(2 * kept, wanted);
        tern_gpu_set(l, P_LIMIT, kept);
        tern_gpu_set(l, P_COUNT, lines * parts * kept);
        tern_gpu_launch_threads(l, lines * parts * kept);
    }
    return sorted;
}

/* Writes the values and indices that `list` names: positions `step` apart, in lines that are `pitch` apart. */
static void pick(gpu_lowering *l, const gpu_tensor *data, int axis, gpu_tensor list, int64_t step, int64_t pitch,
                 const gpu_tensor *values, const gpu_tensor *indices) {
    tern_shape shape = values->view.shape, lines = shape;
    lines.dims[axis] = 1;
    tern_view positions = tern_view_dense(&lines), views[TERN_GPU_SLOTS];
    for (int i = 0; i < shape.rank; i++) positions.strides[i] = i == axis ? step : positions.strides[i] * pitch;
    positions.shape = shape;
    positions.offset = step - 1; /* A pair has its position last. */
    list.view = positions;

    tern_gpu_begin(l, TERN_KERNEL_pick, data, &list, values, indices, 1U << 2);
    tern_gpu_set(l, P_ALONG, data->view.strides[axis]);
    tern_gpu_bound_views(l, &shape, -1, views);
    views[0].strides[axis] = 0;
    tern_gpu_launch_threads(l, tern_gpu_walk(l, views));
}

static void lower_topk(gpu_lowering *l, const gpu_piece *p) {
    const tern_topk_params *params = &p->params.topk;
    gpu_tensor best = sort_lines(l, p->in, NULL, params->axis, params->largest, params->k);
    pick(l, p->in, params->axis, best, 2, 2L * params->k, &p->out[0], &p->out[1]);
}

enum { SETTLE, SUPPRESS };

static void lower_nms(gpu_lowering *l, const gpu_piece *p) {
    const gpu_tensor *boxes = &p->in[TERN_NMS_BOXES], *scores = &p->in[TERN_NMS_SCORES];
    int64_t length = gpu_dims(scores)[2], lines = gpu_elements(scores) / length, limit = p->params.nms.limit;
    l->kernel = "nms";
    gpu_tensor candidates = sort_lines(l, scores, &p->in[TERN_NMS_FLOOR], 2, true, length);
    gpu_tensor kept = tern_gpu_scratch(l, TERN_INT32, tern_view_dense(&TERN_SHAPE(lines, limit + 2)));
    tern_gpu_run_fill(l, &kept, -1);

    tern_gpu_begin(l, TERN_KERNEL_nms, boxes, &p->in[TERN_NMS_OVERLAP], &candidates, &kept, 1U << 2);
    walk_lines(l, scores->view.shape, 2);
    tern_gpu_set_across(l, 0, &boxes->view, 3);
    tern_gpu_set(l, P_LENGTH, length);
    tern_gpu_set(l, P_LIMIT, limit);
    for (int64_t first = 0; first < length; first += NMS_BLOCK) {
        l->launch.arguments.first = (int32_t)first;
        tern_gpu_set(l, P_STAGE, SUPPRESS);
        if (first) tern_gpu_launch_groups(l, lines * tern_divide_up(length - first, TERN_GPU_THREADS));
        tern_gpu_set(l, P_STAGE, SETTLE);
        tern_gpu_launch_groups(l, lines);
    }
    pick(l, scores, 2, kept, 1, limit + 2, &p->out[1], &p->out[0]);
}

static void lower_compact(gpu_lowering *l, const gpu_piece *p) {
    static const tern_program is_chosen = {2,
                                           {{TERN_FN_EQUAL, true, 0, {TERN_SOURCE_INPUT, TERN_SOURCE_IMMEDIATE}, {{0}}},
                                            {TERN_FN_EQUAL, true, 0, {0, TERN_SOURCE_IMMEDIATE}, {{0}}}}};
    tern_view list = tern_view_dense(&p->in->view.shape);
    gpu_tensor chosen = tern_gpu_scratch(l, TERN_INT32, list), counts = tern_gpu_scratch(l, TERN_INT32, list);
    l->kernel = "compact";
    tern_gpu_run_map(l, &is_chosen, &chosen, p->in, NULL, NULL);
    tern_gpu_run_scan(l, TERN_REDUCE_SUM, 0, &counts, &chosen);

    int64_t threads = tern_max(gpu_elements(p->in), p->params.compact.limit);
    tern_gpu_begin(l, TERN_KERNEL_compact, &counts, &p->out[0], &p->out[1], &p->out[2], 1U << 1 | 1U << 2);
    tern_gpu_set_along(l, 0);
    tern_gpu_set(l, P_LENGTH, gpu_elements(p->in));
    tern_gpu_set(l, P_LIMIT, p->params.compact.limit);
    tern_gpu_set(l, P_COUNT, threads);
    tern_gpu_launch_threads(l, threads);
}

const tern_gpu_primitive tern_gpu_topk = {lower_topk, NULL};
const tern_gpu_primitive tern_gpu_nms = {lower_nms, NULL};
const tern_gpu_primitive tern_gpu_compact = {lower_compact, NULL};
