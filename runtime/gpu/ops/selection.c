/* Lowers topk, nms and compact.
 *
 * topk and nms sort each line: a bitonic network sorts its parts, and a merge sort joins those. nms then does greedy
 * suppression, a block of candidates at a time. compact is stream compaction by a prefix sum. */
#include "gpu/lowering.h"

/* Makes an item of each line, in row-major order, which is how candidates are stored. */
static void index_lines(gpu_lowering *l, tern_index_space *space, tern_shape shape, int axis) {
    shape.dims[axis] = 1;
    tern_gpu_set_lines(l, axis);
    tern_gpu_index(l, space, &shape, TERN_ROW_MAJOR, TERN_ITEM_ELEMENT);
}

/* A candidate is a pair of words, and each line's candidates are adjacent, best first:
 *
 *     line 0: [key, position] [key, position] ...
 *     line 1: [key, position] [key, position] ...
 */
enum { CANDIDATE_WORDS = 2 };

/* Room for a line's candidates at every stage of the sort. Each merge halves the parts, and keeps up to twice as many
 * candidates in each. */
static int64_t scratch_candidates(int64_t parts, int64_t kept, int64_t wanted) {
    int64_t room = 0;
    while (parts > 1 || room < parts * kept) {
        room = tern_max(room, parts * kept);
        parts = tern_divide_up(parts, 2);
        kept = tern_min(2 * kept, wanted);
    }
    return room;
}

/* Returns the best `wanted` candidates of each line. If `floor` is not NULL, only values above it are candidates. */
static gpu_tensor sort_lines(gpu_lowering *l, const gpu_tensor *values, const gpu_tensor *floor, int axis, bool largest,
                             int64_t wanted) {
    int64_t length = gpu_dims(values)[axis];
    int64_t lines = gpu_elements(values) / length;
    int64_t part = 2;
    while (part < tern_min(length, TERN_SORT_BATCH)) {
        part *= 2;
    }
    int64_t parts = tern_divide_up(length, part);
    int64_t kept = tern_min(part, wanted);
    int64_t room = scratch_candidates(parts, kept, wanted);
    gpu_tensor sorted = tern_gpu_scratch(l, TERN_INT32, tern_view_dense(&TERN_SHAPE(lines * room * CANDIDATE_WORDS)));
    gpu_tensor spare = parts > 1 ? tern_gpu_scratch(l, TERN_INT32, sorted.view) : sorted;

    tern_sort_parameters *sort = TERN_GPU_BEGIN(l, sort);
    tern_gpu_read(l, &sort->source, values);
    tern_gpu_read(l, &sort->threshold, floor);
    tern_gpu_write(l, &sort->sorted, &sorted);
    index_lines(l, &sort->space, values->view.shape, axis);
    sort->kind = largest ? TERN_REDUCE_ARG_MAX : TERN_REDUCE_ARG_MIN;
    sort->line_size = (int)length;
    sort->part_bits = __builtin_ctzll((uint64_t)part);
    sort->parts = (int)parts;
    sort->kept = (int)kept;
    tern_gpu_launch_groups(l, tern_divide_up(lines * parts * part, TERN_SORT_BATCH));

    while (parts > 1) { /* The two buffers take turns. */
        gpu_tensor unmerged = sorted;
        sorted = spare;
        spare = unmerged;
        tern_merge_parameters *merge = TERN_GPU_BEGIN(l, merge);
        tern_gpu_read(l, &merge->sorted, &unmerged);
        tern_gpu_write(l, &merge->merged, &sorted);
        merge->lines = (int)lines;
        merge->parts = (int)parts;
        merge->part_size = (int)kept;
        parts = tern_divide_up(parts, 2);
        kept = tern_min(2 * kept, wanted);
        merge->kept = (int)kept;
        tern_gpu_launch_threads(l, lines * parts * kept);
    }
    return sorted;
}

/* Writes the values and indices that `list` names. The last word of each entry is a position in `data`. */
static void pick(gpu_lowering *l, const gpu_tensor *data, int axis, gpu_tensor list, int64_t entry_words,
                 int64_t line_words, const gpu_tensor *values, const gpu_tensor *indices) {
    tern_shape shape = values->view.shape;
    tern_shape lines = shape;
    lines.dims[axis] = 1;
    tern_view positions = tern_view_dense(&lines);
    for (int i = 0; i < shape.rank; i++) {
        positions.strides[i] = i == axis ? entry_words : positions.strides[i] * line_words;
    }
    positions.shape = shape;
    positions.offset = entry_words - 1;
    list.view = positions;

    tern_pick_parameters *k = TERN_GPU_BEGIN(l, pick);
    tern_gpu_read(l, &k->source, data);
    tern_gpu_read(l, &k->positions, &list);
    tern_gpu_write(l, &k->values, values);
    tern_gpu_write(l, &k->indices, indices);
    k->source.line_stride = (int)data->view.strides[axis];
    tern_gpu_view(l, &k->source)->strides[axis] = 0;
    tern_gpu_index(l, &k->space, &shape, TERN_ROW_MAJOR, TERN_ITEM_ELEMENT);
    tern_gpu_launch_threads(l, k->space.items);
}

static void lower_topk(gpu_lowering *l, const gpu_piece *p) {
    const tern_topk_params *params = &p->params.topk;
    gpu_tensor best = sort_lines(l, p->in, NULL, params->axis, params->largest, params->k);
    pick(l, p->in, params->axis, best, CANDIDATE_WORDS, (int64_t)CANDIDATE_WORDS * params->k, &p->out[0], &p->out[1]);
}

static void lower_nms(gpu_lowering *l, const gpu_piece *p) {
    enum { BOX_AXIS = 2, CORNER_AXIS = 3 }; /* After the images and the classes. */
    const gpu_tensor *boxes = &p->in[TERN_NMS_BOXES];
    const gpu_tensor *scores = &p->in[TERN_NMS_SCORES];
    int64_t length = gpu_dims(scores)[BOX_AXIS];
    int64_t lines = gpu_elements(scores) / length;
    int64_t limit = p->params.nms.limit;
    l->kernel = "nms";
    gpu_tensor candidates = sort_lines(l, scores, &p->in[TERN_NMS_FLOOR], BOX_AXIS, true, length);
    gpu_tensor kept = tern_gpu_scratch(l, TERN_INT32, tern_view_dense(&TERN_SHAPE(lines, limit + TERN_KEPT_COUNTS)));
    tern_gpu_run_fill(l, &kept, -1);

    tern_nms_parameters *k = TERN_GPU_BEGIN(l, nms);
    tern_gpu_read(l, &k->boxes, boxes);
    tern_gpu_read(l, &k->threshold, &p->in[TERN_NMS_OVERLAP]);
    tern_gpu_write(l, &k->candidates, &candidates);
    tern_gpu_write(l, &k->kept, &kept);
    tern_gpu_view(l, &k->boxes)->shape.rank = scores->view.shape.rank; /* Its last axis is a quad. */
    index_lines(l, &k->space, scores->view.shape, BOX_AXIS);
    tern_gpu_set_quads(&k->boxes, &boxes->view, CORNER_AXIS);
    k->line_size = (int)length;
    k->limit = (int)limit;

    /* The boxes that one block keeps suppress all later candidates in parallel, before the next block is settled. */
    for (int64_t first = 0; first < length; first += TERN_NMS_BLOCK) {
        l->launch.arguments.first = (int32_t)first;
        k->stage = TERN_NMS_SUPPRESS;
        if (first > 0) {
            tern_gpu_launch_groups(l, lines * tern_divide_up(length - first, TERN_GPU_THREADS));
        }
        k->stage = TERN_NMS_SETTLE;
        tern_gpu_launch_groups(l, lines);
    }
    pick(l, scores, BOX_AXIS, kept, 1, limit + TERN_KEPT_COUNTS, &p->out[1], &p->out[0]);
}

static void lower_compact(gpu_lowering *l, const gpu_piece *p) {
    /* (x == 0) == 0, which is 1 for any x but 0. */
    static const tern_program is_chosen = {2,
                                           {{TERN_FN_EQUAL, true, 0, {TERN_SOURCE_INPUT, TERN_SOURCE_IMMEDIATE}, {{0}}},
                                            {TERN_FN_EQUAL, true, 0, {0, TERN_SOURCE_IMMEDIATE}, {{0}}}}};
    tern_view list = tern_view_dense(&p->in->view.shape);
    gpu_tensor chosen = tern_gpu_scratch(l, TERN_INT32, list);
    gpu_tensor counts = tern_gpu_scratch(l, TERN_INT32, list);
    l->kernel = "compact";
    tern_gpu_run_map(l, &is_chosen, &chosen, p->in, NULL, NULL);
    tern_gpu_run_scan(l, TERN_REDUCE_SUM, 0, &counts, &chosen);

    tern_compact_parameters *k = TERN_GPU_BEGIN(l, compact);
    tern_gpu_read(l, &k->running_counts, &counts);
    tern_gpu_write(l, &k->positions, &p->out[0]);
    tern_gpu_write(l, &k->count, &p->out[1]);
    tern_gpu_write(l, &k->overflow, &p->out[2]);
    tern_gpu_set_lines(l, 0);
    k->size = (int)gpu_elements(p->in);
    k->limit = p->params.compact.limit;
    tern_gpu_launch_threads(l, tern_max(k->size, k->limit));
}

const tern_gpu_primitive tern_gpu_topk = {lower_topk, NULL};
const tern_gpu_primitive tern_gpu_nms = {lower_nms, NULL};
const tern_gpu_primitive tern_gpu_compact = {lower_compact, NULL};
