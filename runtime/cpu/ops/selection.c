/* topk by partial heapsort, greedy non-maximum suppression (NMS), and stream compaction. The first two draw candidates
 * from a binary max-heap, so they sort only as far as they need to. */
#include "cpu/ops/lines.h"

#include <math.h>

/* The larger of two candidates is the better. The position is inverted, so that the lower one wins a tie:
 *
 *     | sort key: bits 63 to 32 | ~position: bits 31 to 0 | */
typedef uint64_t candidate;

static candidate make_candidate(uint32_t key, int64_t position) {
    return (uint64_t)key << 32 | ~(uint32_t)position;
}

typedef struct heap {
    candidate *items;
    int64_t count;
} heap;

static void sift_down(const heap *h, int64_t at) {
    candidate sinking = h->items[at];
    for (int64_t child = 2 * at + 1; child < h->count; at = child, child = 2 * at + 1) {
        bool right_is_better = child + 1 < h->count && h->items[child + 1] > h->items[child];
        child += right_is_better ? 1 : 0;
        if (h->items[child] < sinking) {
            break;
        }
        h->items[at] = h->items[child];
    }
    h->items[at] = sinking;
}

static void heapify(const heap *h) {
    for (int64_t i = h->count / 2 - 1; i >= 0; i--) {
        sift_down(h, i);
    }
}

/* Removes the best candidate, and returns its position. */
static int32_t pop_position(heap *h) {
    candidate best = h->items[0];
    h->count--;
    h->items[0] = h->items[h->count];
    sift_down(h, 0);
    return (int32_t)~(uint32_t)best;
}

static void *scratch_for(const tern_cpu_task *task, int thread) {
    return (char *)task->scratch + task->step.needs.scratch_bytes / (size_t)task->threads * (size_t)thread;
}

static void topk_lines(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const tern_topk_params *params = &task->step.params.topk;
    const tern_lines *lines = context;
    bool is_integer = task->step.inputs[0].type == TERN_INT32;
    for (int64_t line = begin; line < end; line++) {
        const float *values = task->in[0] + tern_line_start(lines, line, lines->length);
        heap h = {scratch_for(task, thread), lines->length};
        for (int64_t i = 0; i < h.count; i++) {
            uint32_t key = tern_sort_key(values + i * lines->inner, is_integer);
            uint32_t flip = params->largest ? 0 : UINT32_MAX;
            h.items[i] = make_candidate(key ^ flip, i);
        }
        heapify(&h);
        int64_t to = tern_line_start(lines, line, params->k);
        for (int64_t rank = 0; rank < params->k; rank++) {
            int32_t position = pop_position(&h);
            tern_cpu_integers(task->out[1])[to] = position;
            task->out[0][to] = values[position * lines->inner];
            to += lines->inner;
        }
    }
}

static tern_needs topk_needs(const tern_step *step, const tern_target *target) {
    return (tern_needs){.kernel = "heap",
                        .inputs = {TERN_LAYOUT_GAPLESS},
                        .outputs = {TERN_LAYOUT_GAPLESS, TERN_LAYOUT_GAPLESS},
                        .scratch_bytes =
                            (size_t)(step->inputs[0].view.shape.dims[step->params.topk.axis] * target->threads) *
                            sizeof(candidate)};
}

static void run_topk(const tern_cpu_task *task) {
    tern_lines lines = tern_cpu_lines(task);
    tern_cpu_parallel(task, topk_lines, &lines, lines.outer * lines.inner, lines.length);
}

typedef struct box {
    float low[2];
    float high[2];
} box;

static float lesser(float a, float b) {
    return a < b ? a : b;
}
static float greater(float a, float b) {
    return a > b ? a : b;
}
static float area(const box *b) {
    return (b->high[0] - b->low[0]) * (b->high[1] - b->low[1]);
}

/* The input gives any two opposite corners, so they are put in order. */
static box read_box(const tern_cpu_task *task, const int64_t *at) {
    const tern_view *view = in_view(task, TERN_NMS_BOXES);
    const float *corners = task->in[TERN_NMS_BOXES] + tern_view_offset(view, at);
    box result;
    for (int axis = 0; axis < 2; axis++) {
        float a = corners[axis * view->strides[3]];
        float b = corners[(axis + 2) * view->strides[3]];
        result.low[axis] = lesser(a, b);
        result.high[axis] = greater(a, b);
    }
    return result;
}

/* Whether a box's intersection over union (IoU) with any of the kept boxes is above the threshold. */
static bool is_suppressed(const box *next, const box *kept, int64_t count, float threshold) {
    for (const box *other = kept; other < kept + count; other++) {
        float intersection = 1;
        for (int axis = 0; axis < 2; axis++) {
            intersection *=
                greater(lesser(next->high[axis], other->high[axis]) - greater(next->low[axis], other->low[axis]), 0);
        }
        float iou = intersection > 0 ? intersection / (area(next) + area(other) - intersection) : 0;
        if (iou > threshold) {
            return true;
        }
    }
    return false;
}

/* An item is one class of one image. A thread's scratch memory holds the heap, and then the kept boxes. */
static void nms_classes(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const tern_view *view = in_view(task, TERN_NMS_SCORES);
    int64_t classes = view->shape.dims[1];
    int64_t boxes = view->shape.dims[2];
    int64_t limit = task->step.params.nms.limit;
    (void)context;
    for (int64_t group = begin; group < end; group++) {
        int64_t at[4] = {group / classes, group % classes};
        int64_t count = 0;
        const float *scores = task->in[TERN_NMS_SCORES] + tern_view_offset(view, at);
        heap h = {scratch_for(task, thread), 0};
        box *kept = (box *)(h.items + boxes);
        for (int64_t i = 0; i < boxes; i++) {
            if (scores[i * view->strides[2]] > *task->in[TERN_NMS_FLOOR]) {
                h.items[h.count] = make_candidate(tern_sort_key(scores + i * view->strides[2], false), i);
                h.count++;
            }
        }
        heapify(&h);

        int32_t *indices = tern_cpu_integers(task->out[0]) + group * limit;
        float *kept_scores = task->out[1] + group * limit;
        while (h.count && count < limit) {
            /* The box takes the next place, where another overwrites it if it is suppressed. */
            int32_t position = pop_position(&h);
            indices[count] = position;
            at[2] = position;
            kept_scores[count] = scores[at[2] * view->strides[2]];
            kept[count] = read_box(task, at);
            if (!is_suppressed(&kept[count], kept, count, *task->in[TERN_NMS_OVERLAP])) {
                count++;
            }
        }
        for (; count < limit; count++) {
            indices[count] = -1;
            kept_scores[count] = -INFINITY;
        }
    }
}

static tern_needs nms_needs(const tern_step *step, const tern_target *target) {
    size_t each = (size_t)step->inputs[TERN_NMS_SCORES].view.shape.dims[2] * sizeof(candidate) +
                  (size_t)step->params.nms.limit * sizeof(box);
    return (tern_needs){.kernel = "heap",
                        .outputs = {TERN_LAYOUT_DENSE, TERN_LAYOUT_DENSE},
                        .scratch_bytes = each * (size_t)target->threads};
}

static void run_nms(const tern_cpu_task *task) {
    const int64_t *dims = in_dims(task, TERN_NMS_SCORES);
    tern_cpu_parallel(task, nms_classes, NULL, dims[0] * dims[1], dims[2]);
}

static tern_needs compact_needs(const tern_step *step, const tern_target *target) {
    (void)step, (void)target;
    return (tern_needs){.kernel = "scalar", .outputs = {TERN_LAYOUT_DENSE}};
}

/* Every position is written to the next place, but only one that the mask chooses keeps it. So no branch depends on the
 * mask's element. */
static void run_compact(const tern_cpu_task *task) {
    const int32_t *mask = tern_cpu_integers(task->in[0]);
    int32_t *positions = tern_cpu_integers(task->out[0]);
    int32_t limit = task->step.params.compact.limit;
    int32_t found = 0;
    for (int32_t i = 0; i < in_dims(task, 0)[0]; i++) {
        if (found < limit) {
            positions[found] = i;
        }
        bool is_chosen = mask[i * in_view(task, 0)->strides[0]] != 0;
        found += is_chosen ? 1 : 0;
    }
    for (int32_t i = found; i < limit; i++) {
        positions[i] = 0;
    }
    *tern_cpu_integers(task->out[1]) = found < limit ? found : limit;
    *tern_cpu_integers(task->out[2]) = found < limit ? 0 : found - limit;
}

const tern_cpu_primitive tern_cpu_topk = {.needs = topk_needs, .run = run_topk};
const tern_cpu_primitive tern_cpu_nms = {.needs = nms_needs, .run = run_nms};
const tern_cpu_primitive tern_cpu_compact = {.needs = compact_needs, .run = run_compact};
