/* A convolution as a matrix product, whose rows are the windows of a band of pixels. */
#include "cpu/dense.h"
#include "cpu/pixels.h"
#include "cpu/product.h"

/* Some pixels along one row of the output, and where their windows go. */
typedef struct stretch {
    int64_t n, y, begin, end;
    tern_block to; /* Its first row is for the pixel 0. */
} stretch;

/* The first pixel whose tap in `column` is not left of the input's column `edge`. */
static int64_t first_reaching(const tern_window *w, int64_t column, int64_t edge) {
    return tern_divide_up(tern_max(edge + w->pad_begin[1] - column * w->dilation[1], 0), w->stride[1]);
}

/* Copies `taps` neighbouring taps from (row, column) on, which are all inside the input or all outside. */
static void copy_taps(const tern_cpu_task *task, const stretch *s, int64_t begin, int64_t end, int64_t row,
                      int64_t column, int64_t taps) {
    static const float zero;
    const tern_window *w = &task->step.params.dense.window;
    int64_t channels = in_dims(task, TERN_IN)[1];
    int64_t y = s->y * w->stride[0] - w->pad_begin[0] + row * w->dilation[0];
    int64_t x = begin * w->stride[1] - w->pad_begin[1] + column * w->dilation[1];
    if (begin >= end) return;
    tern_block to = s->to, from = {(float *)&zero, 0, 0};
    to.data += (begin - s->begin) * to.row_stride + (row * w->kernel[1] + column) * channels;
    if (tern_cpu_inside(task, y, x))
        from = (tern_block){(float *)tern_cpu_at(task, TERN_IN, s->n, 0, y, x),
                            w->stride[1] * in_view(task, TERN_IN)->strides[3], 1};
    task->kernels->copy(to, from, (tern_extent){end - begin, taps * channels});
}

static int64_t within(int64_t x, int64_t low, int64_t high) { return tern_min(tern_max(x, low), high); }

static void copy_tap_by_tap(const tern_cpu_task *task, const stretch *s, int64_t begin, int64_t end) {
    const tern_window *w = &task->step.params.dense.window;
    for (int64_t column = 0; column < w->kernel[1] && begin < end; column++) {
        int64_t cuts[] = {begin, within(first_reaching(w, column, 0), begin, end),
                          within(first_reaching(w, column, in_dims(task, TERN_IN)[3]), begin, end), end};
        for (int64_t row = 0; row < w->kernel[0]; row++)
            for (int i = 0; i < 3; i++) copy_taps(task, s, cuts[i], cuts[i + 1], row, column, 1);
    }
}

/* Away from the edges, each row of a window is usually one run of memory. */
static void copy_windows(const tern_cpu_task *task, const stretch *s) {
    const tern_window *w = &task->step.params.dense.window;
    const int64_t *dims = in_dims(task, TERN_IN);
    int64_t begin = s->end, end = s->end;
    if (w->dilation[1] == 1 && in_view(task, TERN_IN)->strides[3] == dims[1]) {
        begin = within(first_reaching(w, 0, 0), s->begin, s->end);
        end = within(first_reaching(w, w->kernel[1] - 1, dims[3]), begin, s->end);
    }
    copy_tap_by_tap(task, s, s->begin, begin);
    for (int64_t row = 0; row < w->kernel[0]; row++) copy_taps(task, s, begin, end, row, 0, w->kernel[1]);
    copy_tap_by_tap(task, s, end, s->end);
}

static void unfold(const tern_cpu_task *task, int64_t first, int64_t count, float *to) {
    const int64_t *dims = out_dims(task);
    const int64_t depth = tern_shape_product(&in_view(task, TERN_WEIGHTS)->shape, 1, 4);
    for (int64_t length; count; first += length, count -= length, to += length * depth) {
        int64_t line = first / dims[3], x = first % dims[3];
        length = tern_min(count, dims[3] - x);
        copy_windows(task, &(stretch){line / dims[2], line % dims[2], x, x + length, {to, depth, 1}});
    }
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    return tern_cpu_product_needs(step, target, "unfolded panels", unfold);
}

static void run(const tern_cpu_task *task) { tern_cpu_run_product(task, unfold); }

const tern_cpu_primitive tern_cpu_unfolded = {.needs = needs, .prepare = tern_cpu_prepare_product, .run = run};
