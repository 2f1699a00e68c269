/* decode_boxes: the decoding of DFL (distribution focal loss) boxes, as in YOLOv8. Each side's distance from its anchor
 * is the mean of the bins' values under a softmax, and each coordinate is an affine function of the four distances.
 * It takes a block of anchors at a time, and the vectors run along the anchors. */
#include "cpu/task.h"

enum { BLOCK_ANCHORS = 64 };

/* x = function(x, y). */
static void apply(const tern_cpu_task *task, tern_function function, tern_block x, tern_block y, tern_extent extent) {
    task->kernels->on_reals(function, x, (tern_block[]){x, y}, extent);
}

/* Finds one side's distance for `count` anchors: sum(exp(logit) * bin's value) / sum(exp(logit)), over the bins. */
static void decode_distances(const tern_cpu_task *task, float *logits, int64_t count, float *distances) {
    const tern_kernels *kernels = task->kernels;
    const tern_view *view = in_view(task, TERN_BOX_LOGITS);
    _Alignas(64) float memory[TERN_MOST_BINS * BLOCK_ANCHORS];
    _Alignas(64) float maxima[BLOCK_ANCHORS];
    _Alignas(64) float totals[BLOCK_ANCHORS];
    tern_block weights = {memory, BLOCK_ANCHORS, 1};
    tern_extent extent = {view->shape.dims[2], count};
    kernels->copy(weights, (tern_block){logits, view->strides[2], view->strides[3]}, extent);
    kernels->fold(TERN_FOLD_MAX, maxima, weights, extent, false);
    apply(task, TERN_FN_SUB, weights, (tern_block){maxima, 0, 1}, extent);
    kernels->on_reals(TERN_FN_EXP, weights, &weights, extent);
    kernels->fold(TERN_FOLD_SUM, totals, weights, extent, false);
    apply(task, TERN_FN_MUL, weights, (tern_block){task->in[TERN_BIN_VALUES], 1, 0}, extent);
    kernels->fold(TERN_FOLD_SUM, distances, weights, extent, false);
    apply(task, TERN_FN_DIV, (tern_block){distances, 0, 1}, (tern_block){totals, 0, 1}, (tern_extent){1, count});
}

static void decode_blocks(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    int64_t anchors = out_dims(task)[2];
    for (int64_t i = begin; i < end; i++) {
        tern_index block = tern_index_at(context, i);
        int64_t n = block.at[0];
        int64_t first = block.at[1] * BLOCK_ANCHORS;
        int64_t count = tern_min(BLOCK_ANCHORS, anchors - first);
        float distances[TERN_BOX_SIDES][BLOCK_ANCHORS];
        for (int side = 0; side < TERN_BOX_SIDES; side++) {
            int64_t offset = tern_view_offset(in_view(task, TERN_BOX_LOGITS), (int64_t[]){n, side, 0, first});
            decode_distances(task, task->in[TERN_BOX_LOGITS] + offset, count, distances[side]);
        }
        for (int64_t coordinate = 0; coordinate < TERN_BOX_SIDES; coordinate++) {
            /* The table is [coordinate][term][anchor]. The terms are a factor for each side, and then a constant. */
            const float *terms = task->in[TERN_BOX_TABLE] + coordinate * TERN_BOX_TERMS * anchors + first;
            float *to = task->out[0] + tern_view_offset(out_view(task, 0), (int64_t[]){n, coordinate, first});
            for (int64_t anchor = 0; anchor < count; anchor++) {
                float sum = terms[TERN_BOX_SIDES * anchors + anchor];
                for (int side = 0; side < TERN_BOX_SIDES; side++) {
                    float factor = terms[side * anchors + anchor];
                    /* A factor of 0 leaves its distance out, even if that is NaN. */
                    sum += factor == 0 ? 0 : factor * distances[side][anchor];
                }
                to[anchor * out_view(task, 0)->strides[2]] = sum;
            }
        }
    }
}

static void run(const tern_cpu_task *task) {
    tern_shape blocks = TERN_SHAPE(out_dims(task)[0], tern_divide_up(out_dims(task)[2], BLOCK_ANCHORS));
    int64_t work = in_dims(task, TERN_BOX_LOGITS)[2] * TERN_BOX_SIDES * BLOCK_ANCHORS;
    tern_cpu_parallel(task, decode_blocks, &blocks, tern_shape_elements(&blocks), work);
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    (void)step, (void)target;
    return (tern_needs){.kernel = "vector", .inputs = {TERN_LAYOUT_ANY, TERN_LAYOUT_DENSE, TERN_LAYOUT_DENSE}};
}

const tern_cpu_primitive tern_cpu_decode_boxes = {.needs = needs, .run = run};
