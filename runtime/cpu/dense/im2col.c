/* Implicit im2col: plans the bands, and copies each band's padded region of the input. im2col.h has the picture. */
#include "cpu/dense/im2col.h"

#include <string.h>

/* The start of a thread's scratch memory. The region follows. */
typedef struct header {
    _Alignas(64) const char *left;            /* The region, or the place in the input that serves as it. */
    int32_t offsets[TERN_CPU_MOST_BAND_ROWS]; /* From there to each output pixel's window, in bytes. */
} header;

enum { DEPTH_STEP_BYTES = 4, FEW_CHANNELS = 4, COLOURS = 3 };

/* Whether each row of a window is one run of memory. */
static bool has_whole_rows(const tern_step *step) {
    return step->params.dense.groups == 1 && step->params.dense.window.dilation[1] == 1;
}

bool tern_cpu_has_int8_runs(const tern_step *step) {
    int64_t channels = tern_cpu_layer_of(step).channels;
    bool is_windowed = step->op == TERN_OP_CONV && step->params.dense.window.kernel[1] > 1;
    return channels % DEPTH_STEP_BYTES == 0 || (is_windowed && has_whole_rows(step));
}

/* How many input pixels so many neighbouring outputs read, along one axis. */
static int64_t input_extent(const tern_window *w, int axis, int64_t outputs) {
    return (outputs - 1) * w->stride[axis] + tern_window_extent(w, axis);
}

bool tern_cpu_suits_im2col(const tern_step *step) {
    const double most_bytes = 64 << 20;
    const tern_window *w = &step->params.dense.window;
    const int64_t *dims = step->outputs->view.shape.dims;
    int64_t most_lines = tern_min(dims[2], tern_max(TERN_CPU_MOST_BAND_ROWS / dims[3], 1));
    int64_t most_columns = tern_min(dims[3], TERN_CPU_MOST_BAND_ROWS);
    double pixels = (double)input_extent(w, 0, most_lines) * (double)input_extent(w, 1, most_columns);
    return pixels * (double)step->inputs[TERN_IN].view.shape.dims[1] * sizeof(float) <= most_bytes;
}

/* The runs of one window. `elements` gets the length of each, before int8 rounds that up to depth steps. */
static tern_runs runs_of(const tern_step *step, const tern_cpu_im2col *p, int64_t *elements) {
    const tern_window *w = &step->params.dense.window;
    int64_t channels = step->inputs[TERN_IN].view.shape.dims[1];
    int64_t pixel_bytes = p->is_planar ? p->element_bytes : channels * p->element_bytes;
    int64_t down = w->dilation[0] * p->width * pixel_bytes;
    /* In general, a run is one group's channels at one tap. */
    tern_runs runs = {.counts = {w->kernel[0], w->kernel[1]},
                      .strides = {down, w->dilation[1] * pixel_bytes},
                      .length = channels / step->params.dense.groups};
    if (p->is_planar) { /* A run is a row of taps in one plane. */
        runs = (tern_runs){.counts = {channels, w->kernel[0]},
                           .strides = {p->height * p->width * pixel_bytes, down},
                           .length = w->kernel[1]};
    } else if (has_whole_rows(step)) { /* A run is a row of taps with all of their channels. */
        runs = (tern_runs){.counts = {w->kernel[0], 1}, .strides = {down, 0}, .length = w->kernel[1] * channels};
    }
    *elements = runs.length;
    if (p->element_bytes == 1) {
        runs.length = tern_divide_up(runs.length, DEPTH_STEP_BYTES);
    }
    return runs;
}

/* The size of the fewest equal pieces of `total` that are no larger than `most`. */
static int64_t even_share(int64_t total, int64_t most) {
    return tern_divide_up(total, tern_divide_up(total, most));
}

tern_cpu_im2col tern_cpu_plan_im2col(const tern_step *step, tern_type type, int64_t most_rows) {
    const tern_window *w = &step->params.dense.window;
    const tern_view *input = &step->inputs[TERN_IN].view;
    const int64_t *dims = step->outputs->view.shape.dims;
    tern_cpu_im2col p = {.element_bytes = (int64_t)tern_type_size(type)};
    p.columns = dims[3] <= TERN_CPU_MOST_BAND_ROWS ? dims[3] : even_share(dims[3], TERN_CPU_MOST_BAND_ROWS);
    int64_t most_lines = tern_min(tern_divide_up(most_rows, dims[3]), tern_max(TERN_CPU_MOST_BAND_ROWS / dims[3], 1));
    p.lines = even_share(dims[2], most_lines);
    p.down = tern_divide_up(dims[2], p.lines);
    p.across = tern_divide_up(dims[3], p.columns);
    p.height = input_extent(w, 0, p.lines);
    p.width = input_extent(w, 1, p.columns);
    p.is_planar =
        type == TERN_FLOAT32 && input->shape.dims[1] <= FEW_CHANNELS && input->strides[3] == 1 && has_whole_rows(step);
    p.is_in_place = input->shape.dims[1] > FEW_CHANNELS && p.height * input->strides[2] * p.element_bytes < INT32_MAX;
    for (int axis = 0; axis < 2; axis++) {
        p.is_in_place = p.is_in_place && w->kernel[axis] == 1 && !w->pad_begin[axis] && !w->pad_end[axis];
    }
    p.runs = runs_of(step, &p, &p.run_elements);
    /* The last int8 run may read up to a depth step past its end. */
    int64_t bytes = p.is_in_place ? 0 : p.height * p.width * input->shape.dims[1] * p.element_bytes + DEPTH_STEP_BYTES;
    p.scratch_floats = tern_divide_up((int64_t)sizeof(header) + bytes, sizeof(float));
    return p;
}

/* The output pixels of one band. */
typedef struct area {
    int64_t image;
    int64_t top;
    int64_t left;
    int64_t lines;
    int64_t columns;
} area;

static area area_of(const tern_cpu_task *task, const tern_cpu_im2col *p, int64_t band) {
    area a = {.image = band / p->across / p->down,
              .top = band / p->across % p->down * p->lines,
              .left = band % p->across * p->columns};
    a.lines = tern_min(p->lines, out_dims(task)[2] - a.top);
    a.columns = tern_min(p->columns, out_dims(task)[3] - a.left);
    return a;
}

void tern_cpu_im2col_rows(const tern_cpu_task *task, const tern_cpu_im2col *p, int64_t band, int64_t *first,
                          int64_t *count) {
    area a = area_of(task, p, band);
    *first = (a.image * out_dims(task)[2] + a.top) * out_dims(task)[3] + a.left;
    *count = a.lines * a.columns;
}

/* With the channels written out, both compilers vectorise this. */
static void interleave_colours(char *restrict to, const char *from, int64_t between, int64_t count) {
    for (int64_t x = 0; x < count; x++) {
        to[x * COLOURS] = from[x];
        to[x * COLOURS + 1] = from[x + between];
        to[x * COLOURS + 2] = from[x + 2 * between];
    }
}

/* Copies pixels from any strides, which are in elements, into a row of a channels-last region. */
static void copy_pixels(const tern_cpu_task *task, int64_t size, char *to, const char *from, int64_t count) {
    const int64_t *strides = in_view(task, TERN_IN)->strides;
    const int64_t channels = in_dims(task, TERN_IN)[1];
    const int64_t across = strides[3] * size;
    const int64_t between = strides[1] * size;
    if ((strides[1] == 1 || channels == 1) && strides[3] == channels) {
        memcpy(to, from, (size_t)(count * channels * size));
    } else if (strides[1] == 1) {
        for (int64_t x = 0; x < count; x++) {
            memcpy(to + x * channels * size, from + x * across, (size_t)(channels * size));
        }
    } else if (size == 1 && channels == COLOURS && across == 1) {
        interleave_colours(to, from, between, count);
    } else if (size == 1) {
        for (int64_t c = 0; c < channels; c++) {
            for (int64_t x = 0; x < count; x++) {
                to[x * channels + c] = from[x * across + c * between];
            }
        }
    } else {
        for (int64_t c = 0; c < channels; c++) {
            for (int64_t x = 0; x < count; x++) {
                memcpy(to + (x * channels + c) * size, from + x * across + c * between, (size_t)size);
            }
        }
    }
}

/* Fills one plane of a planar region, or the whole of a channels-last one. Int8 is padded with its zero point. */
static void copy_plane(const tern_cpu_task *task, const tern_cpu_im2col *p, const area *a, int64_t plane, char *to) {
    const tern_window *w = &task->step.params.dense.window;
    const tern_operand *input = &task->step.inputs[TERN_IN];
    const int64_t *dims = input->view.shape.dims;
    const int64_t pixel_bytes = p->is_planar ? p->element_bytes : dims[1] * p->element_bytes;
    const int padding = p->element_bytes == 1 ? (int)tern_stored_zero(input) : 0;
    int64_t left = a->left * w->stride[1] - w->pad_begin[1];
    /* The region's columns from `begin` to `end - 1` are inside the image. */
    int64_t begin = tern_clamp(-left, 0, p->width);
    int64_t end = tern_clamp(dims[3] - left, begin, p->width);
    for (int64_t row = 0; row < input_extent(w, 0, a->lines); row++, to += p->width * pixel_bytes) {
        int64_t y = a->top * w->stride[0] - w->pad_begin[0] + row;
        if (a->lines == 1 && row % w->dilation[0] != 0) {
            continue; /* No tap reads it. */
        }
        if (y < 0 || y >= dims[2] || begin == end) {
            memset(to, padding, (size_t)(p->width * pixel_bytes));
            continue;
        }
        int64_t at = tern_view_offset(&input->view, (int64_t[]){a->image, plane, y, left + begin});
        const char *from = (const char *)task->in[TERN_IN] + at * p->element_bytes;
        if (begin > 0) {
            memset(to, padding, (size_t)(begin * pixel_bytes));
        }
        if (end < p->width) {
            memset(to + end * pixel_bytes, padding, (size_t)((p->width - end) * pixel_bytes));
        }
        if (p->is_planar) {
            memcpy(to + begin * pixel_bytes, from, (size_t)((end - begin) * pixel_bytes));
        } else {
            copy_pixels(task, p->element_bytes, to + begin * pixel_bytes, from, end - begin);
        }
    }
}

void tern_cpu_gather_im2col(const tern_cpu_task *task, const tern_cpu_im2col *p, int64_t band, float *scratch) {
    const tern_window *w = &task->step.params.dense.window;
    const tern_view *input = in_view(task, TERN_IN);
    header *h = (header *)scratch;
    char *region = (char *)(h + 1);
    area a = area_of(task, p, band);
    int64_t across = p->is_planar ? p->element_bytes : input->shape.dims[1] * p->element_bytes;
    int64_t down = p->width * across;
    h->left = region;
    if (p->is_in_place) {
        int64_t at = tern_view_offset(input, (int64_t[]){a.image, 0, a.top * w->stride[0], a.left * w->stride[1]});
        h->left = (const char *)task->in[TERN_IN] + at * p->element_bytes;
        down = input->strides[2] * p->element_bytes;
        across = input->strides[3] * p->element_bytes;
    }
    for (int64_t plane = 0; plane < (p->is_planar ? input->shape.dims[1] : 1) && !p->is_in_place; plane++) {
        copy_plane(task, p, &a, plane, region + plane * p->height * down);
    }
    for (int64_t line = 0; line < a.lines; line++) {
        for (int64_t x = 0; x < a.columns; x++) {
            h->offsets[line * a.columns + x] = (int32_t)(line * w->stride[0] * down + x * w->stride[1] * across);
        }
    }
}

void tern_cpu_use_im2col(const float *scratch, tern_panel_gemm *call) {
    const header *h = (const header *)scratch;
    call->left = h->left;
    call->offsets = h->offsets;
}
