/* The primitives that sample an image at coordinates that come from data: grid_sample (nearest, bilinear or bicubic),
 * RoIAlign, and deformable position-sensitive RoI pooling.
 *
 * Here axis 0 is y and axis 1 is x. Grids, boxes and shifts put x first, so they are indexed backwards. */
#include "cpu/ops/pixels.h"

static float size_of(const tern_cpu_task *task, int axis) {
    return (float)in_dims(task, 0)[2 + axis];
}

/* Clamps a coordinate to the image. NaN gives 0. */
static float clamped(const tern_cpu_task *task, int axis, float place) {
    return fminf(fmaxf(place, 0), size_of(task, axis) - 1);
}

/* Brings a coordinate into the image by reflecting or clamping it. With a constant border it stays outside. */
static float apply_border(const tern_cpu_task *task, int axis, float place) {
    const tern_grid_sample_params *params = &task->step.params.grid_sample;
    if (params->border == TERN_PAD_REFLECT) {
        float margin = params->align_corners ? 0 : 0.5F;
        float span = size_of(task, axis) - 1 + 2 * margin;
        float phase = fmodf(fabsf(place + margin), 2 * span);
        place = fminf(phase, 2 * span - phase) - margin;
    }
    return params->border == TERN_PAD_CONSTANT ? place : clamped(task, axis, place);
}

/* Adds the pixel at coordinates that are whole numbers, unless it is outside the image. */
static void add_whole_pixel(const tern_cpu_task *task, tern_taps *taps, int64_t n, float y, float x, float weight) {
    if (y >= 0 && y < size_of(task, 0) && x >= 0 && x < size_of(task, 1)) {
        tern_add_tap(task, taps, tern_cpu_at(task, 0, n, 0, (int64_t)y, (int64_t)x), weight);
    }
}

/* The four weights of cubic convolution with a = -3/4, at a fraction `t` past the second tap. */
static void cubic_weights(float t, float *weights) {
    float s = 1 - t;
    weights[0] = -0.75F * t * s * s;
    weights[1] = (1.25F * t - 2.25F) * t * t + 1;
    weights[2] = (1.25F * s - 2.25F) * s * s + 1;
    weights[3] = -0.75F * s * t * t;
}

static void grid_pixel(const tern_cpu_task *task, tern_taps *taps, int64_t n, int64_t y, int64_t x) {
    const tern_grid_sample_params *params = &task->step.params.grid_sample;
    float place[2];
    float weights[2][4];
    for (int axis = 0; axis < 2; axis++) {
        float unit = *tern_cpu_at(task, 1, n, y, x, 1 - axis) + 1; /* It goes from 0 to 2 across the image. */
        float size = size_of(task, axis);
        place[axis] = params->align_corners ? unit / 2 * (size - 1) : (unit * size - 1) / 2;
        if (!isfinite(place[axis])) {
            return;
        }
        if (params->interpolation == TERN_CUBIC) {
            cubic_weights(place[axis] - floorf(place[axis]), weights[axis]);
        } else {
            place[axis] = apply_border(task, axis, place[axis]);
        }
    }
    if (params->interpolation == TERN_NEAREST) {
        add_whole_pixel(task, taps, n, nearbyintf(place[0]), nearbyintf(place[1]), 1);
    }
    if (params->interpolation == TERN_LINEAR) {
        tern_add_bilinear(task, taps, n, 0, place[0], place[1], 1);
    }
    for (int i = 0; i < 4 && params->interpolation == TERN_CUBIC; i++) {
        for (int j = 0; j < 4; j++) {
            add_whole_pixel(task, taps, n, apply_border(task, 0, floorf(place[0]) + (float)(i - 1)),
                            apply_border(task, 1, floorf(place[1]) + (float)(j - 1)), weights[0][i] * weights[1][j]);
        }
    }
}

static void run_grid_sample(const tern_cpu_task *task) {
    tern_cpu_each_pixel(task, grid_pixel, 4);
}

static float box_field(const tern_cpu_task *task, int64_t box, int field) {
    return task->in[1][box * in_view(task, 1)->strides[0] + field * in_view(task, 1)->strides[1]];
}

/* Whether a sample of RoIAlign lies between two pixels of the image, along one axis, once it is clamped. */
static bool has_both_neighbours(const tern_cpu_task *task, int axis, float place) {
    return place >= -1 && clamped(task, axis, place) < size_of(task, axis) - 1;
}

/* RoIAlign: one bin of one box is the mean, or the maximum, of a regular grid of bilinear samples. */
static void align_pixel(const tern_cpu_task *task, tern_taps *taps, int64_t box, int64_t row, int64_t column) {
    const tern_roi_align_params *params = &task->step.params.roi_align;
    int64_t n = tern_cpu_integers(task->in[2])[box * in_view(task, 2)->strides[0]];
    float first[2];
    float bin[2];
    float shift = params->half_pixel ? 0.5F : 0;
    int samples[2];
    for (int axis = 0; axis < 2; axis++) {
        float low = box_field(task, box, 1 - axis) * params->scale - shift;
        float size = box_field(task, box, 3 - axis) * params->scale - shift - low;
        bin[axis] = (params->half_pixel ? size : fmaxf(size, 1)) / (float)out_dims(task)[2 + axis];
        first[axis] = low + (float)(axis == 0 ? row : column) * bin[axis];
        samples[axis] =
            params->samples ? params->samples : (int)fminf(fmaxf(ceilf(bin[axis]), 0), TERN_MAX_BIN_SAMPLES);
    }
    if (n < 0 || n >= in_dims(task, 0)[0] || !samples[0] || !samples[1]) {
        return;
    }
    taps->maximum = params->maximum;
    for (int i = 0; i < samples[0]; i++) {
        for (int j = 0; j < samples[1]; j++) {
            float y = first[0] + ((float)i + 0.5F) * bin[0] / (float)samples[0];
            float x = first[1] + ((float)j + 0.5F) * bin[1] / (float)samples[1];
            if (y >= -1 && y <= size_of(task, 0) && x >= -1 && x <= size_of(task, 1)) {
                tern_add_bilinear(task, taps, n, 0, clamped(task, 0, y), clamped(task, 1, x),
                                  params->maximum ? 1 : 1 / (float)(samples[0] * samples[1]));
            }
            /* A corner outside the image counts as 0, which matters only to a maximum. */
            if (params->maximum && !(has_both_neighbours(task, 0, y) && has_both_neighbours(task, 1, x))) {
                tern_add_tap(task, taps, tern_cpu_at(task, 0, n, 0, 0, 0), 0);
            }
        }
    }
}

static void run_roi_align(const tern_cpu_task *task) {
    tern_cpu_each_pixel(task, align_pixel, 16);
}

/* The sample positions along one axis of a bin: those from `begin` to `end - 1` are inside the image. */
typedef struct sample_line {
    float first;
    float spacing;
    int begin;
    int end;
} sample_line;

/* Returns where one bin of a box is sampled, along one axis. The bin is moved by the learnt shift for this class and
 * this part of the box. The arithmetic is that of DCNv2's deformable PSRoI pooling: corners are rounded to whole
 * pixels, the far one is inclusive, pixel centres are at whole numbers, and a box is at least a tenth of a pixel wide.
 */
static sample_line place_samples(const tern_cpu_task *task, int64_t box, const int64_t *bin, int64_t class, int axis) {
    enum { SHIFTS = 2 };     /* The input of [boxes, classes x 2, parts, parts], which may be absent. */
    enum { Y1 = 2, Y2 = 4 }; /* A box is (image, x1, y1, x2, y2), so x is one field before y. */
    const float least_size = 0.1F;
    const tern_psroi_params *params = &task->step.params.psroi;
    float low = roundf(box_field(task, box, Y1 - axis)) * params->scale - 0.5F;
    float high = (roundf(box_field(task, box, Y2 - axis)) + 1) * params->scale - 0.5F;
    float size = fmaxf(high - low, least_size);
    float bin_size = size / (float)params->size;
    float shift = 0;
    int64_t part[2];
    for (int i = 0; i < 2; i++) {
        part[i] = (int64_t)((float)bin[i] / (float)params->size * (float)params->parts);
    }
    if (task->in[SHIFTS]) {
        int64_t y_channel = 2 * class + 1; /* Each class has a shift along x, and then one along y. */
        shift = params->shift_scale * *tern_cpu_at(task, SHIFTS, box, y_channel - axis, part[0], part[1]);
    }

    sample_line line = {((float)bin[axis] * bin_size + low) + shift * size, bin_size / (float)params->samples, 0, 0};
    for (int i = 0; i < params->samples; i++) {
        float place = line.first + (float)i * line.spacing;
        if (!(place >= -0.5F && place <= size_of(task, axis) - 0.5F)) {
            continue;
        }
        if (!line.end) {
            line.begin = i;
        }
        line.end = i + 1;
    }
    return line;
}

/* Position-sensitive pooling: the input is [output channel][group row][group column], and each bin reads the group at
 * its own position in the box. */
static void psroi_pixel(const tern_cpu_task *task, tern_taps *taps, int64_t box, int64_t row, int64_t column) {
    const tern_psroi_params *params = &task->step.params.psroi;
    float image = box_field(task, box, 0);
    float *result = taps->result;
    if (!(image > -1 && image < (float)in_dims(task, 0)[0])) {
        return;
    }
    /* The channels of one class are contiguous in the input only if there is a single group. */
    int64_t per_class = params->channels / (task->in[2] ? in_dims(task, 2)[1] / 2 : 1);
    int64_t run = params->groups == 1 ? per_class : 1;
    for (int64_t output = 0; output < params->channels; output += run) {
        int64_t group_row = row * params->groups / params->size;
        int64_t group_column = column * params->groups / params->size;
        int64_t channel = (output * params->groups + group_row) * params->groups + group_column;
        sample_line ys = place_samples(task, box, (int64_t[]){row, column}, output / per_class, 0);
        sample_line xs = place_samples(task, box, (int64_t[]){row, column}, output / per_class, 1);
        tern_start_taps(taps, result + output, run);
        for (int i = ys.begin; i < ys.end; i++) {
            for (int j = xs.begin; j < xs.end; j++) {
                tern_add_bilinear(task, taps, (int64_t)image, channel,
                                  clamped(task, 0, ys.first + (float)i * ys.spacing),
                                  clamped(task, 1, xs.first + (float)j * xs.spacing),
                                  1 / (float)((ys.end - ys.begin) * (xs.end - xs.begin)));
            }
        }
        tern_flush_taps(task->kernels->mix, taps);
    }
}

static void run_psroi(const tern_cpu_task *task) {
    tern_cpu_each_pixel(task, psroi_pixel, 64);
}

const tern_cpu_primitive tern_cpu_grid_sample = {.needs = tern_cpu_pixel_needs, .run = run_grid_sample};
const tern_cpu_primitive tern_cpu_roi_align = {.needs = tern_cpu_pixel_needs, .run = run_roi_align};
const tern_cpu_primitive tern_cpu_deform_psroi_pool = {.needs = tern_cpu_pixel_needs, .run = run_psroi};
