/* Primitives that read at coordinates taken from data. Coordinates are FP32, as on a device, since some of these
 * functions jump at a boundary. */
#include "reference/primitives.h"

#include <math.h>

static double pixel_or_zero(const tern_array *image, int64_t n, int64_t c, double y, double x) {
    bool inside = y >= 0 && y < (double)dim(image, 2) && x >= 0 && x < (double)dim(image, 3);
    return inside ? tern_array_real(image, AT(n, c, (int64_t)y, (int64_t)x)) : 0;
}

/* One of the four terms of bilinear interpolation. */
static double corner(const tern_array *image, int64_t n, int64_t c, float y, float x, int which) {
    if (!isfinite(y) || !isfinite(x)) {
        return 0;
    }
    double row = floor((double)y) + (which >> 1);
    double column = floor((double)x) + (which & 1);
    return (1 - fabs(y - row)) * (1 - fabs(x - column)) * pixel_or_zero(image, n, c, row, column);
}

double tern_reference_bilinear(const tern_array *image, int64_t n, int64_t c, float y, float x) {
    double sum = 0;
    for (int which = 0; which < 4; which++) {
        sum += corner(image, n, c, y, x, which);
    }
    return sum;
}

static float within(float place, int64_t size) {
    return fminf(fmaxf(place, 0), (float)(size - 1));
}

/* Applies the border rule to a coordinate. */
static float bordered(const tern_grid_sample_params *params, float place, int64_t size) {
    if (params->border == TERN_PAD_CONSTANT) {
        return place;
    }
    if (params->border == TERN_PAD_REFLECT) {
        float low = params->align_corners ? 0 : -0.5F;
        float span = (float)(params->align_corners ? size - 1 : size);
        float folded = fmodf(fabsf(place - low), 2 * span);
        place = low + (folded > span ? 2 * span - folded : folded);
    }
    return within(place, size);
}

static double cubic_weight(double distance) {
    const double a = -0.75;
    const double t = fabs(distance);
    return t <= 1 ? ((a + 2) * t - (a + 3)) * t * t + 1 : ((a * t - 5 * a) * t + 8 * a) * t - 4 * a;
}

static double sample_grid(const tern_grid_sample_params *params, const tern_array *image, int64_t n, int64_t c, float y,
                          float x) {
    int64_t height = dim(image, 2);
    int64_t width = dim(image, 3);
    if (!isfinite(y) || !isfinite(x)) {
        return 0;
    }
    if (params->interpolation == TERN_NEAREST) {
        return pixel_or_zero(image, n, c, nearbyintf(bordered(params, y, height)),
                             nearbyintf(bordered(params, x, width)));
    }
    if (params->interpolation == TERN_LINEAR) {
        return tern_reference_bilinear(image, n, c, bordered(params, y, height), bordered(params, x, width));
    }
    double sum = 0;
    for (int i = -1; i <= 2; i++) {
        for (int j = -1; j <= 2; j++) {
            sum += cubic_weight(y - floorf(y) - (float)i) * cubic_weight(x - floorf(x) - (float)j) *
                   pixel_or_zero(image, n, c, bordered(params, floorf(y) + (float)i, height),
                                 bordered(params, floorf(x) + (float)j, width));
        }
    }
    return sum;
}

void tern_reference_grid_sample(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    TERN_EACH_INDEX (index, &out->view.shape) {
        float place[2];
        for (int axis = 0; axis < 2; axis++) {
            float unit = (float)tern_array_real(in[1], AT(index.at[0], index.at[2], index.at[3], 1 - axis)) + 1;
            float size = (float)dim(in[0], 2 + axis);
            place[axis] = params->grid_sample.align_corners ? unit / 2 * (size - 1) : (unit * size - 1) / 2;
        }
        tern_array_set_real(out, index.at,
                            sample_grid(&params->grid_sample, in[0], index.at[0], index.at[1], place[0], place[1]));
    }
}

static double align_bin(const tern_roi_align_params *params, const tern_array *const *in, const int64_t *at) {
    int64_t n = tern_array_integer(in[2], at);
    int64_t height = dim(in[0], 2);
    int64_t width = dim(in[0], 3);
    if (n < 0 || n >= dim(in[0], 0)) {
        return 0;
    }
    float first[2];
    float bin[2];
    float shift = params->half_pixel ? 0.5F : 0;
    tern_shape samples = {.rank = 2};
    for (int axis = 0; axis < 2; axis++) {
        float low = (float)tern_array_real(in[1], AT(at[0], 1 - axis)) * params->scale - shift;
        float size = (float)tern_array_real(in[1], AT(at[0], 3 - axis)) * params->scale - shift - low;
        bin[axis] = (params->half_pixel ? size : fmaxf(size, 1)) / (float)(axis ? params->width : params->height);
        first[axis] = low + (float)at[2 + axis] * bin[axis];
        samples.dims[axis] =
            params->samples ? params->samples : (int64_t)fminf(fmaxf(ceilf(bin[axis]), 0), TERN_MAX_BIN_SAMPLES);
    }
    double sum = 0;
    double peak = -INFINITY;
    TERN_EACH_INDEX (sample, &samples) {
        float y = first[0] + ((float)sample.at[0] + 0.5F) * bin[0] / (float)samples.dims[0];
        float x = first[1] + ((float)sample.at[1] + 0.5F) * bin[1] / (float)samples.dims[1];
        bool near = y >= -1 && y <= (float)height && x >= -1 && x <= (float)width;
        for (int which = 0; which < 4; which++) {
            double term = near ? corner(in[0], n, at[1], within(y, height), within(x, width), which) : 0;
            sum += term;
            peak = fmax(peak, term);
        }
    }
    if (tern_shape_elements(&samples) == 0) {
        return 0;
    }
    return params->maximum ? peak : sum / (double)tern_shape_elements(&samples);
}

void tern_reference_roi_align(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    TERN_EACH_INDEX (index, &out->view.shape) {
        tern_array_set_real(out, index.at, align_bin(&params->roi_align, in, index.at));
    }
}

static double pool_part(const tern_psroi_params *params, const tern_array *const *in, const int64_t *at) {
    double image = trunc(tern_array_real(in[1], AT(at[0], 0)));
    if (!(image >= 0 && image < (double)dim(in[0], 0))) {
        return 0;
    }
    int64_t part[2];
    int64_t channel = at[1];
    int64_t height = dim(in[0], 2);
    int64_t width = dim(in[0], 3);
    for (int axis = 0; axis < 2; axis++) {
        part[axis] = (int64_t)floorf((float)at[2 + axis] / (float)params->size * (float)params->parts);
        channel = channel * params->groups + at[2 + axis] * params->groups / params->size;
    }
    float first[2];
    float step[2];
    for (int axis = 0; axis < 2; axis++) {
        float low = roundf((float)tern_array_real(in[1], AT(at[0], 2 - axis))) * params->scale - 0.5F;
        float high = (roundf((float)tern_array_real(in[1], AT(at[0], 4 - axis))) + 1) * params->scale - 0.5F;
        float size = fmaxf(high - low, 0.1F);
        float bin = size / (float)params->size;
        float shift = 0;
        if (in[2]) {
            int64_t k = at[1] / (params->channels / (dim(in[2], 1) / 2));
            shift = params->shift_scale * (float)tern_array_real(in[2], AT(at[0], 2 * k + 1 - axis, part[0], part[1]));
        }
        first[axis] = ((float)at[2 + axis] * bin + low) + shift * size;
        step[axis] = bin / (float)params->samples;
    }
    double sum = 0;
    double kept = 0;
    tern_shape samples = TERN_SHAPE(params->samples, params->samples);
    TERN_EACH_INDEX (sample, &samples) {
        float y = first[0] + (float)sample.at[0] * step[0];
        float x = first[1] + (float)sample.at[1] * step[1];
        if (!(y >= -0.5F && y <= (float)height - 0.5F && x >= -0.5F && x <= (float)width - 0.5F)) {
            continue;
        }
        sum += tern_reference_bilinear(in[0], (int64_t)image, channel, within(y, height), within(x, width));
        kept++;
    }
    return sum / fmax(kept, 1);
}

void tern_reference_deform_psroi_pool(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    TERN_EACH_INDEX (index, &out->view.shape) {
        tern_array_set_real(out, index.at, pool_part(&params->psroi, in, index.at));
    }
}
