#include "reference/primitives.h"

#include <math.h>

static double component(const tern_array *words, int64_t start, const tern_component *c, int64_t y, int64_t x) {
    int64_t at = start + c->offset + (y >> c->row_shift) * c->row_stride + (x >> c->column_shift) * c->step;
    return (uint32_t)tern_array_integer(words, AT(at / 4)) >> at % 4 * 8 & 0xff;
}

static double colour(const tern_image_params *p, const tern_array *words, int64_t start, int which, int64_t y,
                     int64_t x) {
    double values[3];
    for (int i = 0; i < 3; i++) {
        values[i] = component(words, start, &p->components[i], y, x);
    }
    if (!p->is_yuv) {
        return values[which];
    }
    double level = fmax(values[0] - p->black, 0) * p->luma_gain + (values[1] - 128) * p->chroma[which][0] +
                   (values[2] - 128) * p->chroma[which][1];
    return fmin(fmax(level, 0), 255);
}

/* A pixel's colours, mixed into one channel. */
static double mixed(const tern_image_params *p, const tern_array *words, int64_t start, const float *mix, int64_t y,
                    int64_t x) {
    double value = mix[3];
    for (int which = 0; which < 3; which++) {
        value += mix[which] * colour(p, words, start, which, y, x);
    }
    return value;
}

/* Bilinear sampling is a tent that is two of the frame's pixels wide. */
static tern_tent filter_of(const tern_image_params *p, int axis, int64_t pixel) {
    if (p->is_antialiased) {
        return tern_image_tent(p, axis, pixel);
    }
    float peak = tern_image_source(p, axis, pixel);
    return (tern_tent){(int64_t)peak, (int64_t)ceilf(peak) + 1, peak, 1};
}

void tern_reference_image(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    tern_image_params own = params->image;
    const tern_image_params *p = &own;
    for (int64_t i = 1; i < dim(in[1], 0); i++) {
        ((int *)&own.window)[i - 1] = (int)tern_array_integer(in[1], &i);
    }
    int64_t start = tern_clamp(tern_array_integer(in[1], AT(0)), 0, 4 * dim(in[0], 0) - p->bytes);
    TERN_EACH_INDEX (index, &out->view.shape) {
        const int64_t *pixel = &index.at[2];
        if (!tern_image_covers(p, 0, pixel[0]) || !tern_image_covers(p, 1, pixel[1])) {
            tern_array_set_real(out, index.at, p->padding[index.at[1]]);
            continue;
        }
        tern_tent down = filter_of(p, 0, pixel[0]);
        tern_tent across = filter_of(p, 1, pixel[1]);
        double sum = 0;
        double total_weight = 0;
        for (int64_t y = down.first; y < down.end; y++) {
            for (int64_t x = across.first; x < across.end; x++) {
                double weight = (double)tern_tent_weight(&down, y) * tern_tent_weight(&across, x);
                sum += weight * mixed(p, in[0], start, p->mix[index.at[1]], y, x);
                total_weight += weight;
            }
        }
        tern_array_set_real(out, index.at, sum / total_weight);
    }
}
