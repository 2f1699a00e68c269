/* The `image` primitive, which makes a network's input from a camera frame. Each result is a weighted mean of the
 * frame's pixels under a tent filter, bilinear or antialiased. Each of those pixels is first converted from YUV if
 * need be, and mixed into the result's channel. */
#include "reference/primitives.h"

#include <math.h>

/* One colour component of a pixel. The frame's bytes are packed four to a little-endian word, from byte `start`. */
static double read_component(const tern_array *words, int64_t start, const tern_component *c, int64_t y, int64_t x) {
    int64_t row = y >> c->row_shift;
    int64_t column = x >> c->column_shift;
    int64_t byte = start + c->offset + row * c->row_stride + column * c->step;
    uint32_t word = (uint32_t)tern_array_integer(words, AT(byte / 4));
    int64_t shift = byte % 4 * 8;
    return (word >> shift) & 0xff;
}

/* A pixel's red, green or blue, for `which` of 0, 1 or 2. */
static double read_colour(const tern_image_params *p, const tern_array *words, int64_t start, int which, int64_t y,
                          int64_t x) {
    double values[3];
    for (int i = 0; i < 3; i++) {
        values[i] = read_component(words, start, &p->components[i], y, x);
    }
    if (!p->is_yuv) {
        return values[which];
    }
    double luma = fmax(values[0] - p->black, 0);
    double u = values[1] - 128;
    double v = values[2] - 128;
    double level = luma * p->luma_gain + u * p->chroma[which][0] + v * p->chroma[which][1];
    return fmin(fmax(level, 0), 255);
}

/* A pixel's colours, mixed into one channel. */
static double read_channel(const tern_image_params *p, const tern_array *words, int64_t start, const float *mix,
                           int64_t y, int64_t x) {
    double value = mix[3];
    for (int which = 0; which < 3; which++) {
        value += mix[which] * read_colour(p, words, start, which, y, x);
    }
    return value;
}

/* The filter for one of the result's rows or columns. Bilinear sampling is a tent that is two of the frame's pixels
 * wide. */
static tern_tent filter_of(const tern_image_params *p, int axis, int64_t pixel) {
    if (p->is_antialiased) {
        return tern_image_tent(p, axis, pixel);
    }
    float peak = tern_image_source(p, axis, pixel);
    return (tern_tent){.first = (int64_t)peak, .end = (int64_t)ceilf(peak) + 1, .peak = peak, .slope = 1};
}

void tern_reference_image(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    tern_image_params with_window = params->image;
    const tern_image_params *p = &with_window;
    /* The second input is the byte at which the frame starts, and optionally the words of a new window. */
    for (int64_t i = 1; i < dim(in[1], 0); i++) {
        ((int *)&with_window.window)[i - 1] = (int)tern_array_integer(in[1], &i);
    }
    int64_t start = tern_clamp(tern_array_integer(in[1], AT(0)), 0, 4 * dim(in[0], 0) - p->bytes);
    TERN_EACH_INDEX (index, &out->view.shape) {
        const int64_t *pixel = &index.at[AXIS_H];
        if (!tern_image_covers(p, 0, pixel[0]) || !tern_image_covers(p, 1, pixel[1])) {
            tern_array_set_real(out, index.at, p->padding[index.at[AXIS_C]]);
            continue;
        }
        tern_tent down = filter_of(p, 0, pixel[0]);
        tern_tent across = filter_of(p, 1, pixel[1]);
        double sum = 0;
        double total_weight = 0;
        for (int64_t y = down.first; y < down.end; y++) {
            for (int64_t x = across.first; x < across.end; x++) {
                double weight = (double)tern_tent_weight(&down, y) * tern_tent_weight(&across, x);
                sum += weight * read_channel(p, in[0], start, p->mix[index.at[AXIS_C]], y, x);
                total_weight += weight;
            }
        }
        tern_array_set_real(out, index.at, sum / total_weight);
    }
}
