/* reduce, softmax, normalize and scan: the primitives that work along one axis.
 *
 * Neighbouring lines are done together, as one block, so that vectors are full whichever the axis is:
 *
 *     contiguous lines are rows     a a a a        other lines are columns     a b c
 *                                   b b b b                                    a b c
 *                                   c c c c                                    a b c
 *
 * Softmax subtracts the maximum first, so that exp cannot overflow. Normalize takes two passes, for the mean and then
 * for the variance. */
#include "cpu/ops/lines.h"

#include <math.h>

enum { GROUP_LINES = 64, GROUP_ELEMENTS = 4096 };

/* Some neighbouring lines, as the rows of a block if they are contiguous and otherwise as its columns. */
typedef struct group {
    const tern_kernels *kernels;
    tern_block in;
    tern_block out; /* A reduction has only one element for each line there. */
    tern_extent extent;
    bool by_row;
    int64_t first; /* The number of the first line. */
    int64_t count;
    int64_t length; /* Of each line. */
} group;

/* A slab is the lines that can share a block: all of them if they are rows, or those of one outer index. */
typedef struct grouping {
    tern_lines lines;
    int64_t size;     /* The lines in a full group. */
    int64_t per_slab; /* The groups in a slab. */
    void (*work)(const tern_cpu_task *task, const group *g);
} grouping;

static void do_groups(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const grouping *all = context;
    const tern_lines *lines = &all->lines;
    (void)thread;
    for (int64_t i = begin; i < end; i++) {
        group g = {.kernels = task->kernels, .by_row = lines->inner == 1, .length = lines->length};
        int64_t slab = g.by_row ? lines->outer : lines->inner;
        int64_t within = i % all->per_slab * all->size;
        g.first = i / all->per_slab * slab + within;
        g.count = tern_min(all->size, slab - within);
        g.extent = g.by_row ? (tern_extent){g.count, g.length} : (tern_extent){g.length, g.count};
        int64_t start = tern_line_start(lines, g.first, g.length);
        int64_t row_stride = g.by_row ? g.length : lines->inner;
        int64_t out_start = task->step.op == TERN_OP_REDUCE ? g.first : start;
        g.in = (tern_block){task->in[0] + start, row_stride, 1};
        g.out = (tern_block){task->out[0] + out_start, row_stride, 1};
        all->work(task, &g);
    }
}

static void each_group(const tern_cpu_task *task, void (*work)(const tern_cpu_task *, const group *)) {
    grouping all = {.lines = tern_cpu_lines(task), .work = work};
    bool by_row = all.lines.inner == 1;
    all.size =
        by_row ? tern_clamp(GROUP_ELEMENTS / all.lines.length, 1, GROUP_LINES) : tern_min(GROUP_LINES, all.lines.inner);
    all.per_slab = tern_divide_up(by_row ? all.lines.outer : all.lines.inner, all.size);
    tern_cpu_parallel(task, do_groups, &all, all.per_slab * (by_row ? 1 : all.lines.outer),
                      all.size * all.lines.length);
}

/* Applies a function of `from` and one value for each line, into the group's output. */
static void apply_by_line(const group *g, tern_function function, tern_block from, float *values) {
    tern_block arguments[] = {from, {values, g->by_row ? 1 : 0, g->by_row ? 0 : 1}};
    g->kernels->on_reals(function, g->out, arguments, g->extent);
}

/* Applies a function of the group's output and one value for each position of a line, in place. A NULL list does
 * nothing. */
static void apply_along_lines(const group *g, tern_function function, float *list) {
    tern_block arguments[] = {g->out, {list, g->by_row ? 0 : 1, g->by_row ? 1 : 0}};
    if (list) {
        g->kernels->on_reals(function, g->out, arguments, g->extent);
    }
}

/* Reduces each line to one result. With `mean`, that is divided by the length. */
static void fold_lines(const group *g, tern_fold_kind kind, tern_block from, float *results, bool mean) {
    g->kernels->fold(kind, results, from, g->extent, g->by_row);
    for (int64_t i = 0; i < g->count && mean; i++) {
        results[i] /= (float)g->length;
    }
}

static void softmax_group(const tern_cpu_task *task, const group *g) {
    float maxima[GROUP_LINES];
    float sums[GROUP_LINES];
    fold_lines(g, TERN_FOLD_MAX, g->in, maxima, false);
    apply_by_line(g, TERN_FN_SUB, g->in, maxima);
    g->kernels->on_reals(TERN_FN_EXP, g->out, &g->out, g->extent);
    fold_lines(g, TERN_FOLD_SUM, g->out, sums, false);
    bool logarithm = task->step.params.softmax.logarithm;
    for (int64_t i = 0; i < g->count; i++) {
        sums[i] = logarithm ? logf(sums[i]) : 1 / sums[i];
    }
    if (logarithm) { /* The output holds exponentials by now, so x - maximum is made again. */
        apply_by_line(g, TERN_FN_SUB, g->in, maxima);
    }
    apply_by_line(g, logarithm ? TERN_FN_SUB : TERN_FN_MUL, g->out, sums);
}

/* Short rows would leave most of each vector idle, so they become columns first. */
static void softmax_any_group(const tern_cpu_task *task, const group *g) {
    enum { SHORT_ROW = 16 };
    float memory[2][SHORT_ROW * GROUP_LINES];
    if (!g->by_row || g->length > SHORT_ROW) {
        softmax_group(task, g);
        return;
    }
    group transposed = *g;
    transposed.by_row = false;
    transposed.extent = (tern_extent){g->length, g->count};
    transposed.in = (tern_block){memory[0], g->count, 1};
    transposed.out = (tern_block){memory[1], g->count, 1};
    g->kernels->copy(transposed.in, (tern_block){g->in.data, 1, g->length}, transposed.extent);
    softmax_group(task, &transposed);
    g->kernels->copy(g->out, (tern_block){transposed.out.data, 1, g->count}, g->extent);
}

static void normalize_group(const tern_cpu_task *task, const group *g) {
    const tern_normalize_params *params = &task->step.params.normalize;
    float values[GROUP_LINES];
    if (params->centred) {
        fold_lines(g, TERN_FOLD_SUM, g->in, values, true);
        apply_by_line(g, TERN_FN_SUB, g->in, values);
    }
    tern_block centred = params->centred ? g->out : g->in;
    fold_lines(g, TERN_FOLD_SQUARES, centred, values, true);
    for (int64_t i = 0; i < g->count; i++) {
        values[i] = 1 / sqrtf(values[i] + params->epsilon);
    }
    apply_by_line(g, TERN_FN_MUL, centred, values);
    apply_along_lines(g, TERN_FN_MUL, task->in[TERN_NORM_SCALE]);
    apply_along_lines(g, TERN_FN_ADD, task->in[TERN_NORM_SHIFT]);
}

static float *element(const group *g, tern_block block, int64_t line, int64_t position) {
    return block.data + (g->by_row ? line * block.row_stride + position : position * block.row_stride + line);
}

/* Arg-max or arg-min. Of equal elements, the first wins. */
static int32_t find_extreme(const group *g, int64_t line, bool is_integer, bool largest) {
    uint32_t flip = largest ? 0 : UINT32_MAX;
    uint32_t best = 0;
    int32_t where = 0;
    for (int32_t i = 0; i < g->length; i++) {
        uint32_t key = tern_sort_key(element(g, g->in, line, i), is_integer) ^ flip;
        if (key > best) {
            best = key;
            where = i;
        }
    }
    return where;
}

static int32_t combine_integers(tern_reduction kind, int32_t a, int32_t b) {
    if (kind == TERN_REDUCE_MAX || kind == TERN_REDUCE_MIN) {
        bool a_is_larger = a > b;
        bool wants_larger = kind == TERN_REDUCE_MAX;
        return a_is_larger == wants_larger ? a : b;
    }
    /* Unsigned arithmetic makes an overflow wrap round. */
    return (int32_t)(kind == TERN_REDUCE_SUM ? (uint32_t)a + (uint32_t)b : (uint32_t)a * (uint32_t)b);
}

static void reduce_group(const tern_cpu_task *task, const group *g) {
    static const tern_fold_kind folds[] = {[TERN_REDUCE_SUM] = TERN_FOLD_SUM,
                                           [TERN_REDUCE_PRODUCT] = TERN_FOLD_PRODUCT,
                                           [TERN_REDUCE_MAX] = TERN_FOLD_MAX,
                                           [TERN_REDUCE_MIN] = TERN_FOLD_MIN,
                                           [TERN_REDUCE_MEAN] = TERN_FOLD_SUM};
    tern_reduction kind = task->step.params.reduce.kind;
    if (task->step.outputs[0].type != TERN_INT32) {
        fold_lines(g, folds[kind], g->in, g->out.data, kind == TERN_REDUCE_MEAN);
        return;
    }
    for (int64_t line = 0; line < g->count; line++) {
        int32_t result = *tern_cpu_integers(element(g, g->in, line, 0));
        if (kind == TERN_REDUCE_ARG_MAX || kind == TERN_REDUCE_ARG_MIN) {
            result = find_extreme(g, line, task->step.inputs[0].type == TERN_INT32, kind == TERN_REDUCE_ARG_MAX);
        } else {
            for (int64_t i = 1; i < g->length; i++) {
                result = combine_integers(kind, result, *tern_cpu_integers(element(g, g->in, line, i)));
            }
        }
        tern_cpu_integers(g->out.data)[line] = result;
    }
}

static void scan_group(const tern_cpu_task *task, const group *g) {
    tern_reduction kind = task->step.params.scan.kind;
    for (int64_t line = 0; line < g->count; line++) {
        tern_word total = {.real = *element(g, g->in, line, 0)};
        *element(g, g->out, line, 0) = total.real;
        for (int64_t i = 1; i < g->length; i++) {
            tern_word next = {.real = *element(g, g->in, line, i)};
            if (task->step.inputs[0].type == TERN_INT32) {
                total.integer = combine_integers(kind, total.integer, next.integer);
            } else {
                total.real = kind == TERN_REDUCE_SUM ? total.real + next.real : total.real * next.real;
            }
            *element(g, g->out, line, i) = total.real;
        }
    }
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    (void)target;
    bool rereads_input = step->op == TERN_OP_SOFTMAX && step->params.softmax.logarithm;
    bool vectorised = step->op != TERN_OP_SCAN && step->outputs[0].type != TERN_INT32;
    bool works_in_place = step->op != TERN_OP_REDUCE && !rereads_input;
    return (tern_needs){.kernel = vectorised ? "vector" : "scalar",
                        .inputs = {TERN_LAYOUT_GAPLESS, TERN_LAYOUT_DENSE, TERN_LAYOUT_DENSE},
                        .outputs = {TERN_LAYOUT_GAPLESS},
                        .overwrites = works_in_place ? 1U << TERN_IN : 0};
}

static void run_reduce(const tern_cpu_task *task) {
    each_group(task, reduce_group);
}
static void run_softmax(const tern_cpu_task *task) {
    each_group(task, softmax_any_group);
}
static void run_normalize(const tern_cpu_task *task) {
    each_group(task, normalize_group);
}
static void run_scan(const tern_cpu_task *task) {
    each_group(task, scan_group);
}

const tern_cpu_primitive tern_cpu_reduce = {.needs = needs, .run = run_reduce};
const tern_cpu_primitive tern_cpu_softmax = {.needs = needs, .run = run_softmax};
const tern_cpu_primitive tern_cpu_normalize = {.needs = needs, .run = run_normalize};
const tern_cpu_primitive tern_cpu_scan = {.needs = needs, .run = run_scan};
