/* topk, nms and compact. The first two draw candidates from a heap, so they sort only as far as they need to. */
#include "cpu/ops/lines.h"

#include <math.h>

/* Larger is better: a sort key, then a position that wins ties by being lower. */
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
        child += child + 1 < h->count && h->items[child + 1] > h->items[child];
        if (h->items[child] < sinking) {
            break;
        }
        h->items[at] = h->items[child];
    }
    h->items[at] = sinking;
}

static void arrange(const heap *h) {
    for (int64_t i = h->count / 2 - 1; i >= 0; i--) {
        sift_down(h, i);
    }
}

static int32_t pop_position(heap *h) {
    candidate best = h->items[0];
    h->items[0] = h->items[--h->count];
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
            h.items[i] = make_candidate(
                tern_sort_key(values + i * lines->inner, is_integer) ^ (params->largest ? 0 : UINT32_MAX), i);
        }
        arrange(&h);
        for (int64_t rank = 0, to = tern_line_start(lines, line, params->k); rank < params->k;
             rank++, to += lines->inner) {
            int32_t position = tern_cpu_integers(task->out[1])[to] = pop_position(&h);
            task->out[0][to] = values[position * lines->inner];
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
    float low[2], high[2];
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

static bool is_suppressed(const box *next, const box *kept, int64_t count, float threshold) {
    for (const box *other = kept; other < kept + count; other++) {
        float shared = 1;
        for (int axis = 0; axis < 2; axis++) {
            shared *=
                greater(lesser(next->high[axis], other->high[axis]) - greater(next->low[axis], other->low[axis]), 0);
        }
        if ((shared > 0 ? shared / (area(next) + area(other) - shared) : 0) > threshold) {
            return true;
        }
    }
    return false;
}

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
                h.items[h.count++] = make_candidate(tern_sort_key(scores + i * view->strides[2], false), i);
            }
        }
        arrange(&h);

        int32_t *indices = tern_cpu_integers(task->out[0]) + group * limit;
        float *kept_scores = task->out[1] + group * limit;
        while (h.count && count < limit) {
            at[2] = indices[count] = pop_position(&h);
            kept_scores[count] = scores[at[2] * view->strides[2]];
            kept[count] = read_box(task, at);
            count += !is_suppressed(&kept[count], kept, count, *task->in[TERN_NMS_OVERLAP]);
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

static void run_compact(const tern_cpu_task *task) {
    const int32_t *mask = tern_cpu_integers(task->in[0]);
    int32_t *positions = tern_cpu_integers(task->out[0]);
    int32_t limit = task->step.params.compact.limit;
    int32_t found = 0;
    for (int32_t i = 0; i < in_dims(task, 0)[0]; i++) {
        if (found < limit) {
            positions[found] = i;
        }
        found += mask[i * in_view(task, 0)->strides[0]] != 0;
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
