#include "reference/primitives.h"

#include <math.h>

static double component(const tern_array *words, int64_t start, const tern_component *c, int64_t y, int64_t x) {
    int64_t at = start + c->offset + (y >> c->row_shift) * c->row_stride + (x >> c->column_shift) * c->step;
    return (uint32_t)tern_array_integer(words, AT(at / 4)) >> at % 4 * 8 & 0xff;
}

static double colour(const tern_image_params *p, const tern_array *words, int64_t start, int which, int64_t y,
                     int64_t x) {
    double values[3];
    for (int i = 0; i < 3; i++) values[i] = component(words, start, &p->components[i], y, x);
    if (!p->is_yuv) return values[which];
    double level = fmax(values[0] - p->black, 0) * p->luma_gain + (values[1] - 128) * p->chroma[which][0] +
                   (values[2] - 128) * p->chroma[which][1];
    return fmin(fmax(level, 0), 255);
}

void tern_reference_image(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    tern_image_params own = params->image;
    const tern_image_params *p = &own;
    for (int64_t i = 1; i < dim(in[1], 0); i++) ((int *)&own.window)[i - 1] = (int)tern_array_integer(in[1], &i);
    int64_t start = tern_clamp(tern_array_integer(in[1], AT(0)), 0, 4 * dim(in[0], 0) - p->bytes);
    TERN_EACH_INDEX (index, &out->view.shape) {
        const int64_t *pixel = &index.at[2];
        if (!tern_image_covers(p, 0, pixel[0]) || !tern_image_covers(p, 1, pixel[1])) {
            tern_array_set_real(out, index.at, p->padding[index.at[1]]);
            continue;
        }
        const float *mix = p->mix[index.at[1]];
        double value = mix[3];
        double y = tern_image_source(p, 0, pixel[0]);
        double x = tern_image_source(p, 1, pixel[1]);
        TERN_EACH_INDEX (tap, &TERN_SHAPE(2, 2, 3)) {
            int64_t row = (int64_t)y + tap.at[0], column = (int64_t)x + tap.at[1];
            double weight = (1 - fabs(y - (double)row)) * (1 - fabs(x - (double)column));
            if (weight > 0) value += weight * mix[tap.at[2]] * colour(p, in[0], start, (int)tap.at[2], row, column);
        }
        tern_array_set_real(out, index.at, value);
    }
}
