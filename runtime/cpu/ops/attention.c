/* Scaled dot-product attention: softmax(scale * Q x K^T + mask) x V, for a strip of queries at a time, so that their
 * scores stay in the cache. A strip has the scores of all its keys at once, so it needs no online softmax.
 *
 * A thread's scratch memory holds the scores, and then one head's keys, transposed for the GEMM:
 *
 *     scores   [STRIP_ROWS][pitch]
 *     keys     [depth][pitch]
 *
 * A few queries would not repay that transposition, so they take dot products with the keys where those lie. With one
 * query, a strip's rows are the heads that share their keys. */
#include "cpu/task.h"

#include <math.h>

enum { STRIP_ROWS = 24, ALIGNED_FLOATS = 16, FEW_QUERIES = 4 };

/* The axes that every operand is viewed with. A group is one head of keys, and its members are the heads of queries
 * that share it. */
enum { BATCH, GROUP, MEMBER, ROW, COLUMN };

typedef struct attention {
    tern_view in[TERN_ATTENTION_OPERANDS];
    tern_view result;
    tern_shape strips; /* [batch, groups, members, strips of rows] */
} attention;

/* One head's keys, transposed. */
typedef struct transposed_keys {
    tern_block block;
    tern_key_range range;
} transposed_keys;

static bool has_few_queries(const tern_step *step) {
    return step->inputs[TERN_QUERIES].view.shape.dims[2] <= FEW_QUERIES;
}

/* An odd number of cache lines, so that the rows do not all fall in one set of the cache. */
static int64_t pitch_for(int64_t keys) {
    return (tern_divide_up(keys, ALIGNED_FLOATS) | 1) * ALIGNED_FLOATS;
}

static int64_t scratch_per_thread(const tern_step *step) {
    const int64_t *key_dims = step->inputs[TERN_KEYS].view.shape.dims;
    return (STRIP_ROWS + (has_few_queries(step) ? 0 : key_dims[3])) * pitch_for(key_dims[2]);
}

/* From [batch, heads, rows, columns]. */
static tern_view in_groups(const tern_view *view, int64_t groups) {
    const int64_t *dims = view->shape.dims;
    const int64_t *strides = view->strides;
    const int64_t members = dims[1] / groups;
    const int64_t member_stride = members > 1 ? strides[1] : 0;
    return (tern_view){TERN_SHAPE(dims[0], groups, members, dims[2], dims[3]),
                       {strides[0], members * strides[1], member_stride, strides[2], strides[3]},
                       0};
}

static attention describe(const tern_cpu_task *task) {
    const int64_t groups = in_dims(task, TERN_KEYS)[1];
    attention a = {.result = in_groups(out_view(task, 0), groups)};
    for (int i = TERN_QUERIES; i <= TERN_SCORE_MASK; i++) {
        a.in[i] = in_groups(in_view(task, i), groups);
    }
    const int64_t *end_strides = in_view(task, TERN_KEY_ENDS)->strides;
    a.in[TERN_KEY_ENDS] = (tern_view){a.result.shape, {[BATCH] = end_strides[0], [ROW] = end_strides[1]}, 0};

    tern_view *by_query[] = {&a.result, &a.in[TERN_QUERIES], &a.in[TERN_SCORE_MASK], &a.in[TERN_KEY_ENDS]};
    for (int i = 0; i < TERN_COUNT(by_query) && out_dims(task)[2] == 1; i++) {
        *by_query[i] = tern_view_permute(by_query[i], (tern_order){{BATCH, GROUP, ROW, MEMBER, COLUMN}});
    }
    const int64_t *dims = a.result.shape.dims;
    a.strips = TERN_SHAPE(dims[BATCH], groups, dims[MEMBER], tern_divide_up(dims[ROW], STRIP_ROWS));
    return a;
}

/* The rows of a strip's head, from this row and column on. */
static tern_block block_at(float *data, const tern_view *view, const int64_t *strip, int64_t row, int64_t column) {
    int64_t at[] = {strip[BATCH], strip[GROUP], strip[MEMBER], row, column};
    return (tern_block){data + tern_view_offset(view, at), view->strides[ROW], view->strides[COLUMN]};
}

static tern_block input_at(const tern_cpu_task *task, const attention *a, int input, const int64_t *strip, int64_t row,
                           int64_t column) {
    return block_at(task->in[input], &a->in[input], strip, row, column);
}

static tern_key_range keys_of_row(const tern_cpu_task *task, const attention *a, const int64_t *strip, int64_t row) {
    int64_t keys = in_dims(task, TERN_KEYS)[2];
    int64_t end = keys;
    if (task->in[TERN_KEY_ENDS]) {
        end = *tern_cpu_integers(input_at(task, a, TERN_KEY_ENDS, strip, row, 0).data);
    }
    return tern_visible_keys(&task->step.params.attention, end, keys);
}

/* The part of `range` that is within `bounds`. */
static tern_key_range confined(tern_key_range range, tern_key_range bounds) {
    int64_t begin = tern_clamp(range.begin, bounds.begin, bounds.end);
    return (tern_key_range){begin, tern_clamp(range.end, begin, bounds.end)};
}

/* The keys that any of some rows sees. */
static tern_key_range keys_of_rows(const tern_cpu_task *task, const attention *a, const int64_t *strip, int64_t first,
                                   int64_t count) {
    int64_t begin = keys_of_row(task, a, strip, first).begin;
    return (tern_key_range){begin, tern_max(begin, keys_of_row(task, a, strip, first + count - 1).end)};
}

/* x = function(x, y). */
static void apply(const tern_cpu_task *task, tern_function function, tern_block x, tern_block y, tern_extent extent) {
    task->kernels->on_reals(function, x, (tern_block[]){x, y}, extent);
}

static void apply_mask(const tern_cpu_task *task, tern_block scores, tern_block mask, tern_extent extent) {
    const tern_attention_params *params = &task->step.params.attention;
    if (!params->hides) {
        apply(task, TERN_FN_ADD, scores, mask, extent);
        return;
    }
    const float hidden_score = params->hidden_score;
    for (int64_t row = 0; row < extent.rows; row++) {
        float *row_scores = scores.data + row * scores.row_stride;
        const float *row_mask = mask.data + row * mask.row_stride;
        for (int64_t key = 0; key < extent.columns; key++) {
            float element = row_mask[key * mask.column_stride];
            float filler = hidden_score != 0 ? hidden_score : -element;
            row_scores[key] = element >= TERN_HIDING_MASK ? filler : row_scores[key] + element;
        }
    }
}

/* `scores` are of the keys in `all`, of which one row sees only `own`. */
static void hide_unseen(float *scores, tern_key_range all, tern_key_range own) {
    own = confined(own, all);
    for (int64_t key = all.begin; key < own.begin; key++) {
        scores[key - all.begin] = -INFINITY;
    }
    for (int64_t key = own.end; key < all.end; key++) {
        scores[key - all.begin] = -INFINITY;
    }
}

/* Multiplies a strip's queries by the keys in `range`, and scales and masks the products. */
static void find_scores(const tern_cpu_task *task, const attention *a, const int64_t *strip,
                        const transposed_keys *keys, tern_key_range range, tern_block scores, tern_extent extent) {
    const int64_t first = strip[ROW] * STRIP_ROWS;
    const int64_t depth = in_dims(task, TERN_KEYS)[3];
    tern_block queries = input_at(task, a, TERN_QUERIES, strip, first, 0);
    if (has_few_queries(&task->step)) {
        task->kernels->dots(scores, queries, input_at(task, a, TERN_KEYS, strip, range.begin, 0), extent, depth);
    } else {
        tern_block columns = keys->block;
        columns.data += range.begin - keys->range.begin;
        task->kernels->multiply(scores, queries, columns, extent, depth);
    }
    float scale = task->step.params.attention.scale;
    apply(task, TERN_FN_MUL, scores, (tern_block){&scale, 0, 0}, extent);
    if (task->in[TERN_SCORE_MASK]) {
        apply_mask(task, scores, input_at(task, a, TERN_SCORE_MASK, strip, first, range.begin), extent);
    }
    for (int64_t row = 0; row < extent.rows && task->in[TERN_KEY_ENDS]; row++) {
        hide_unseen(scores.data + row * scores.row_stride, range, keys_of_row(task, a, strip, first + row));
    }
}

static void fill_row(tern_block result, int64_t row, int64_t columns, float number) {
    for (int64_t column = 0; column < columns; column++) {
        result.data[row * result.row_stride + column] = number;
    }
}

static void attend(const tern_cpu_task *task, const attention *a, const int64_t *strip, const transposed_keys *keys,
                   tern_block scores) {
    const tern_kernels *kernels = task->kernels;
    const tern_attention_params *params = &task->step.params.attention;
    const int64_t first = strip[ROW] * STRIP_ROWS;
    const int64_t rows = tern_min(STRIP_ROWS, a->result.shape.dims[ROW] - first);
    const tern_key_range range = confined(keys_of_rows(task, a, strip, first, rows), keys->range);
    const tern_extent extent = {rows, range.end - range.begin};
    const tern_extent result_extent = {rows, out_dims(task)[3]};
    const tern_block result = block_at(task->out[0], &a->result, strip, first, 0);

    /* The softmax, but for its division, which waits for the result. */
    float maxima[STRIP_ROWS];
    float totals[STRIP_ROWS];
    if (extent.columns > 0) {
        find_scores(task, a, strip, keys, range, scores, extent);
        kernels->fold(TERN_FOLD_MAX, maxima, scores, extent, true);
        apply(task, TERN_FN_SUB, scores, (tern_block){maxima, 1, 0}, extent);
        kernels->on_reals(TERN_FN_EXP, scores, &scores, extent);
        kernels->fold(TERN_FOLD_SUM, totals, scores, extent, true);
        tern_block values = input_at(task, a, TERN_VALUES, strip, range.begin, 0);
        kernels->multiply(result, scores, values, result_extent, extent.columns);
        apply(task, TERN_FN_DIV, result, (tern_block){totals, 1, 0}, result_extent);
    }
    for (int64_t row = 0; row < rows; row++) {
        bool is_blind = extent.columns == 0 || maxima[row] == -INFINITY;
        if (is_blind) {
            fill_row(result, row, result_extent.columns, params->zeroes_blind || params->zeroes_nan ? 0 : NAN);
        } else if (params->zeroes_nan && isnan(totals[row])) {
            fill_row(result, row, result_extent.columns, 0);
        }
    }
}

/* Finds the keys that any query of a strip's group sees, and transposes them into `memory` if that is worthwhile. */
static transposed_keys gather_keys(const tern_cpu_task *task, const attention *a, const int64_t *strip, float *memory) {
    tern_key_range range = keys_of_rows(task, a, strip, 0, a->result.shape.dims[ROW]);
    int64_t count = range.end - range.begin;
    int64_t pitch = pitch_for(count);
    transposed_keys keys = {{memory + STRIP_ROWS * pitch, pitch, 1}, range};
    if (count > 0 && !has_few_queries(&task->step)) {
        tern_block from = input_at(task, a, TERN_KEYS, strip, range.begin, 0);
        task->kernels->copy(keys.block, (tern_block){from.data, from.column_stride, from.row_stride},
                            (tern_extent){in_dims(task, TERN_KEYS)[3], count});
    }
    return keys;
}

static void attend_strips(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const attention *a = context;
    float *memory = (float *)task->scratch + thread * scratch_per_thread(&task->step);
    transposed_keys keys = {0};
    for (int64_t i = begin; i < end; i++) {
        tern_index strip = tern_index_at(&a->strips, i);
        bool is_new_group = i == begin || (strip.at[MEMBER] == 0 && strip.at[ROW] == 0);
        if (is_new_group) {
            keys = gather_keys(task, a, strip.at, memory);
        }
        attend(task, a, strip.at, &keys, (tern_block){memory, keys.block.row_stride, 1});
    }
}

static void run(const tern_cpu_task *task) {
    attention a = describe(task);
    const int64_t *key_dims = in_dims(task, TERN_KEYS);
    int64_t work = STRIP_ROWS * key_dims[2] * (key_dims[3] + out_dims(task)[3]) / 4;
    tern_cpu_parallel(task, attend_strips, &a, tern_shape_elements(&a.strips), work);
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    tern_layout of_factors = has_few_queries(step) ? TERN_LAYOUT_LINES : TERN_LAYOUT_ANY;
    return (tern_needs){.kernel = "vector",
                        .inputs = {of_factors, of_factors, TERN_LAYOUT_LINES, TERN_LAYOUT_LINES},
                        .outputs = {TERN_LAYOUT_LINES},
                        .scratch_bytes = (size_t)(target->threads * scratch_per_thread(step)) * sizeof(float)};
}

const tern_cpu_primitive tern_cpu_attention = {.needs = needs, .run = run};
