/* Primitives that interpolate at coordinates taken from data: GridSample, RoIAlign and deformable position-sensitive
 * RoI pooling. Coordinates are FP32, as on a device, since some of these functions jump at a boundary, and must jump
 * at the same place. */
#include "reference/primitives.h"

#include <math.h>

enum { AXIS_ROI = AXIS_N }; /* A pooled result has a box where an image has its batch. */

static double pixel_or_zero(const tern_array *image, int64_t n, int64_t c, double y, double x) {
    bool inside = y >= 0 && y < (double)dim(image, AXIS_H) && x >= 0 && x < (double)dim(image, AXIS_W);
    return inside ? tern_array_real(image, AT(n, c, (int64_t)y, (int64_t)x)) : 0;
}

/* One of the four terms of bilinear interpolation. Bit 1 of `which` selects the lower row, and bit 0 the right
 * column. */
static double bilinear_term(const tern_array *image, int64_t n, int64_t c, float y, float x, int which) {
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
        sum += bilinear_term(image, n, c, y, x, which);
    }
    return sum;
}

static float clamp_to_image(float place, int64_t size) {
    return fminf(fmaxf(place, 0), (float)(size - 1));
}

/* Applies the border rule to a coordinate. */
static float apply_border(const tern_grid_sample_params *params, float place, int64_t size) {
    if (params->border == TERN_PAD_CONSTANT) {
        return place;
    }
    if (params->border == TERN_PAD_REFLECT) {
        float low = params->align_corners ? 0 : -0.5F;
        float span = (float)(params->align_corners ? size - 1 : size);
        float folded = fmodf(fabsf(place - low), 2 * span);
        place = low + (folded > span ? 2 * span - folded : folded);
    }
    return clamp_to_image(place, size);
}

/* Keys' cubic convolution kernel, with the coefficient that ONNX and PyTorch use. */
static double cubic_weight(double distance) {
    const double a = -0.75;
    const double t = fabs(distance);
    if (t <= 1) {
        return ((a + 2) * t - (a + 3)) * t * t + 1;
    }
    return ((a * t - 5 * a) * t + 8 * a) * t - 4 * a;
}

static double sample_grid(const tern_grid_sample_params *params, const tern_array *image, int64_t n, int64_t c, float y,
                          float x) {
    int64_t height = dim(image, AXIS_H);
    int64_t width = dim(image, AXIS_W);
    if (!isfinite(y) || !isfinite(x)) {
        return 0;
    }
    if (params->interpolation == TERN_NEAREST) {
        return pixel_or_zero(image, n, c, nearbyintf(apply_border(params, y, height)),
                             nearbyintf(apply_border(params, x, width)));
    }
    if (params->interpolation == TERN_LINEAR) {
        return tern_reference_bilinear(image, n, c, apply_border(params, y, height), apply_border(params, x, width));
    }
    double sum = 0;
    for (int i = -1; i <= 2; i++) {
        for (int j = -1; j <= 2; j++) {
            double weight = cubic_weight(y - floorf(y) - (float)i) * cubic_weight(x - floorf(x) - (float)j);
            float row = apply_border(params, floorf(y) + (float)i, height);
            float column = apply_border(params, floorf(x) + (float)j, width);
            sum += weight * pixel_or_zero(image, n, c, row, column);
        }
    }
    return sum;
}

void tern_reference_grid_sample(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    TERN_EACH_INDEX (index, &out->view.shape) {
        float place[2];
        for (int axis = 0; axis < 2; axis++) {
            /* The grid has x first, and runs from -1 to 1, so this runs from 0 to 2. */
            float unit =
                (float)tern_array_real(in[1], AT(index.at[AXIS_N], index.at[AXIS_H], index.at[AXIS_W], 1 - axis)) + 1;
            float size = (float)dim(in[0], AXIS_H + axis);
            place[axis] = params->grid_sample.align_corners ? unit / 2 * (size - 1) : (unit * size - 1) / 2;
        }
        tern_array_set_real(
            out, index.at,
            sample_grid(&params->grid_sample, in[0], index.at[AXIS_N], index.at[AXIS_C], place[0], place[1]));
    }
}

/* One output of RoIAlign: a grid of bilinear samples within one bin of a box. The inputs are the images, the boxes
 * (x1, y1, x2, y2) and each box's image number. */
static double roi_align_bin(const tern_roi_align_params *params, const tern_array *const *in, const int64_t *at) {
    int64_t n = tern_array_integer(in[2], at);
    int64_t height = dim(in[0], AXIS_H);
    int64_t width = dim(in[0], AXIS_W);
    if (n < 0 || n >= dim(in[0], AXIS_N)) {
        return 0;
    }
    float first[2]; /* Where the bin starts. Pairs are y, then x. */
    float bin[2];   /* Its size. */
    float shift = params->half_pixel ? 0.5F : 0;
    tern_shape samples = {.rank = 2};
    for (int axis = 0; axis < 2; axis++) {
        float low = (float)tern_array_real(in[1], AT(at[AXIS_ROI], 1 - axis)) * params->scale - shift;
        float size = (float)tern_array_real(in[1], AT(at[AXIS_ROI], 3 - axis)) * params->scale - shift - low;
        int bins = axis == 0 ? params->height : params->width;
        bin[axis] = (params->half_pixel ? size : fmaxf(size, 1)) / (float)bins;
        first[axis] = low + (float)at[AXIS_H + axis] * bin[axis];
        samples.dims[axis] =
            params->samples ? params->samples : (int64_t)fminf(fmaxf(ceilf(bin[axis]), 0), TERN_MAX_BIN_SAMPLES);
    }
    double sum = 0;
    double peak = -INFINITY;
    TERN_EACH_INDEX (sample, &samples) {
        float y = first[0] + ((float)sample.at[0] + 0.5F) * bin[0] / (float)samples.dims[0];
        float x = first[1] + ((float)sample.at[1] + 0.5F) * bin[1] / (float)samples.dims[1];
        bool is_near_image = y >= -1 && y <= (float)height && x >= -1 && x <= (float)width;
        for (int which = 0; which < 4; which++) {
            double term = 0;
            if (is_near_image) {
                term = bilinear_term(in[0], n, at[AXIS_C], clamp_to_image(y, height), clamp_to_image(x, width), which);
            }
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
        tern_array_set_real(out, index.at, roi_align_bin(&params->roi_align, in, index.at));
    }
}

/* One output of deformable position-sensitive RoI pooling (Dai et al., 2017): the mean of bilinear samples in one
 * bin of a box. The bin's position selects the input channel, and the learnt shift that moves the bin. The inputs
 * are the images, the boxes (image, x1, y1, x2, y2) and the optional shifts. */
static double psroi_bin(const tern_psroi_params *params, const tern_array *const *in, const int64_t *at) {
    double image = trunc(tern_array_real(in[1], AT(at[AXIS_ROI], 0)));
    if (!(image >= 0 && image < (double)dim(in[0], AXIS_N))) {
        return 0;
    }
    int64_t part[2]; /* Which cell of the shifts the bin takes. Pairs are y, then x. */
    int64_t channel = at[AXIS_C];
    int64_t height = dim(in[0], AXIS_H);
    int64_t width = dim(in[0], AXIS_W);
    for (int axis = 0; axis < 2; axis++) {
        part[axis] = (int64_t)floorf((float)at[AXIS_H + axis] / (float)params->size * (float)params->parts);
        channel = channel * params->groups + at[AXIS_H + axis] * params->groups / params->size;
    }
    float first[2];
    float spacing[2];
    for (int axis = 0; axis < 2; axis++) {
        float low = roundf((float)tern_array_real(in[1], AT(at[AXIS_ROI], 2 - axis))) * params->scale - 0.5F;
        float high = (roundf((float)tern_array_real(in[1], AT(at[AXIS_ROI], 4 - axis))) + 1) * params->scale - 0.5F;
        float size = fmaxf(high - low, 0.1F);
        float bin = size / (float)params->size;
        float shift = 0;
        if (in[2]) {
            int64_t classes = dim(in[2], AXIS_C) / 2; /* Each has a shift in x, and then one in y. */
            int64_t class_index = at[AXIS_C] / (params->channels / classes);
            int64_t shift_channel = 2 * class_index + 1 - axis;
            shift =
                params->shift_scale * (float)tern_array_real(in[2], AT(at[AXIS_ROI], shift_channel, part[0], part[1]));
        }
        first[axis] = ((float)at[AXIS_H + axis] * bin + low) + shift * size;
        spacing[axis] = bin / (float)params->samples;
    }
    double sum = 0;
    double samples_inside = 0;
    tern_shape samples = TERN_SHAPE(params->samples, params->samples);
    TERN_EACH_INDEX (sample, &samples) {
        float y = first[0] + (float)sample.at[0] * spacing[0];
        float x = first[1] + (float)sample.at[1] * spacing[1];
        bool inside = y >= -0.5F && y <= (float)height - 0.5F && x >= -0.5F && x <= (float)width - 0.5F;
        if (!inside) {
            continue;
        }
        sum += tern_reference_bilinear(in[0], (int64_t)image, channel, clamp_to_image(y, height),
                                       clamp_to_image(x, width));
        samples_inside++;
    }
    return sum / fmax(samples_inside, 1);
}

void tern_reference_deform_psroi_pool(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    TERN_EACH_INDEX (index, &out->view.shape) {
        tern_array_set_real(out, index.at, psroi_bin(&params->psroi, in, index.at));
    }
}
