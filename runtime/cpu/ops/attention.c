/* Scaled dot-product attention: softmax(scale * Q x K^T + mask) x V, for a strip of queries at a time, so that their
 * scores stay in the cache. A strip has the scores of all keys at once, so it needs no online softmax.
 *
 * A thread's scratch memory holds one head's keys, transposed for the GEMM, and then the scores:
 *
 *     keys     [depth][key_pitch]
 *     scores   [STRIP_ROWS][key_pitch] */
#include "cpu/task.h"

#include <math.h>

enum { STRIP_ROWS = 24, ALIGNED_FLOATS = 16 };

static int64_t key_pitch(const tern_step *step) {
    return tern_round_up(step->inputs[TERN_KEYS].view.shape.dims[2], ALIGNED_FLOATS);
}

static int64_t scratch_per_thread(const tern_step *step) {
    return (step->inputs[TERN_KEYS].view.shape.dims[3] + STRIP_ROWS) * key_pitch(step);
}

/* One head's rows of an operand, from row `first` on. `head` is its position on the batch and head axes. */
static tern_block rows_from(float *data, const tern_view *view, const int64_t *head, int64_t first) {
    int64_t at[] = {head[0], head[1], first, 0};
    return (tern_block){data + tern_view_offset(view, at), view->strides[2], view->strides[3]};
}

/* x = function(x, y). */
static void apply(const tern_cpu_task *task, tern_function function, tern_block x, tern_block y, tern_extent extent) {
    task->kernels->on_reals(function, x, (tern_block[]){x, y}, extent);
}

/* A mask is added to the scores. In one that `hides`, a very large element replaces its score instead, negated. */
static void apply_mask(const tern_cpu_task *task, tern_block scores, tern_block mask, tern_extent extent) {
    if (!task->step.params.attention.hides) {
        apply(task, TERN_FN_ADD, scores, mask, extent);
        return;
    }
    for (int64_t row = 0; row < extent.rows; row++) {
        float *row_scores = scores.data + row * scores.row_stride;
        const float *row_mask = mask.data + row * mask.row_stride;
        for (int64_t key = 0; key < extent.columns; key++) {
            float element = row_mask[key * mask.column_stride];
            row_scores[key] = element >= TERN_HIDING_MASK ? -element : row_scores[key] + element;
        }
    }
}

/* Computes the strip of queries that starts at `first`. */
static void attend(const tern_cpu_task *task, const int64_t *head, int64_t first, tern_block keys, tern_block scores) {
    const tern_kernels *kernels = task->kernels;
    tern_attention_params params = task->step.params.attention;
    tern_extent extent = {tern_min(STRIP_ROWS, out_dims(task)[2] - first), in_dims(task, TERN_KEYS)[2]};
    kernels->multiply(scores, rows_from(task->in[TERN_QUERIES], in_view(task, TERN_QUERIES), head, first), keys, extent,
                      in_dims(task, TERN_KEYS)[3]);
    apply(task, TERN_FN_MUL, scores, (tern_block){&params.scale, 0, 0}, extent);
    if (task->in[TERN_SCORE_MASK]) {
        tern_block mask = rows_from(task->in[TERN_SCORE_MASK], in_view(task, TERN_SCORE_MASK), head, first);
        apply_mask(task, scores, mask, extent);
    }

    /* The softmax, but for its division, which waits for the result. */
    float maxima[STRIP_ROWS];
    float totals[STRIP_ROWS];
    kernels->fold(TERN_FOLD_MAX, maxima, scores, extent, true);
    apply(task, TERN_FN_SUB, scores, (tern_block){maxima, 1, 0}, extent);
    kernels->on_reals(TERN_FN_EXP, scores, &scores, extent);
    kernels->fold(TERN_FOLD_SUM, totals, scores, extent, true);

    tern_block result = rows_from(task->out[0], out_view(task, 0), head, first);
    tern_extent result_extent = {extent.rows, out_dims(task)[3]};
    kernels->multiply(result, scores, rows_from(task->in[TERN_VALUES], in_view(task, TERN_VALUES), head, 0),
                      result_extent, extent.columns);
    apply(task, TERN_FN_DIV, result, (tern_block){totals, 1, 0}, result_extent);
    for (int64_t row = 0; row < result_extent.rows && params.zeroes_nan; row++) {
        for (int64_t column = 0; column < result_extent.columns && isnan(totals[row]); column++) {
            result.data[row * result.row_stride + column] = 0;
        }
    }
}

static void attend_strips(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const tern_shape *strips = context;
    const int64_t *key_dims = in_dims(task, TERN_KEYS);
    int64_t pitch = key_pitch(&task->step);
    tern_block keys = {(float *)task->scratch + thread * scratch_per_thread(&task->step), pitch, 1};
    tern_block scores = {keys.data + key_dims[3] * pitch, pitch, 1};
    for (int64_t i = begin; i < end; i++) {
        tern_index strip = tern_index_at(strips, i);
        bool is_new_head = i == begin || strip.at[2] == 0;
        if (is_new_head) {
            tern_block from = rows_from(task->in[TERN_KEYS], in_view(task, TERN_KEYS), strip.at, 0);
            task->kernels->copy(keys, (tern_block){from.data, from.column_stride, from.row_stride},
                                (tern_extent){key_dims[3], key_dims[2]});
        }
        attend(task, strip.at, strip.at[2] * STRIP_ROWS, keys, scores);
    }
}

static void run(const tern_cpu_task *task) {
    const int64_t *dims = out_dims(task);
    tern_shape strips = TERN_SHAPE(dims[0], dims[1], tern_divide_up(dims[2], STRIP_ROWS));
    int64_t work = STRIP_ROWS * in_dims(task, TERN_KEYS)[2] * (in_dims(task, TERN_KEYS)[3] + dims[3]) / 4;
    tern_cpu_parallel(task, attend_strips, &strips, tern_shape_elements(&strips), work);
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    return (tern_needs){.kernel = "vector",
                        .inputs = {[TERN_VALUES] = TERN_LAYOUT_LINES, [TERN_SCORE_MASK] = TERN_LAYOUT_LINES},
                        .outputs = {TERN_LAYOUT_LINES},
                        .scratch_bytes = (size_t)(target->threads * scratch_per_thread(step)) * sizeof(float)};
}

const tern_cpu_primitive tern_cpu_attention = {.needs = needs, .run = run};
