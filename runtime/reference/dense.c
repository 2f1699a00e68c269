#include "reference/primitives.h"

#include <math.h>

static double rounded(const tern_rounding *how, double x) {
    if (how->scale == 0 || isnan(x)) {
        return x;
    }
    return fmin(fmax(nearbyint(x * how->inverse), how->low), how->high) * how->scale;
}

static void finish(const tern_params *params, const tern_array *const *in, const tern_array *out, const int64_t *at,
                   int64_t channel, double sum) {
    const tern_epilogue *epilogue = &params->dense.epilogue;
    double residual = in[TERN_RESIDUAL] ? tern_array_real(in[TERN_RESIDUAL], at) : 0;
    if (in[TERN_BIAS]) {
        sum += tern_array_real(in[TERN_BIAS], &channel);
    }
    sum = rounded(&epilogue->first, sum);
    if (!epilogue->residual_last) {
        sum += residual;
    }
    sum =
        tern_reference_real_function(epilogue->activation, (float)sum, epilogue->arguments[0], epilogue->arguments[1]);
    if (epilogue->residual_last) {
        sum = rounded(&epilogue->middle, sum) + residual;
    }
    tern_array_set_real(out, at, rounded(&epilogue->last, sum));
}

/* What output `at` reads from channel `c` at tap (u, v). */
typedef double sampler(const tern_dense_params *params, const tern_array *const *in, const int64_t *at, int64_t c,
                       const int64_t *tap);

enum { FILTERS_AT_ONCE = 64 };

/* Computes `count` filters of one group, from output `at` on. They share each sample, which is slow to take. */
static void convolve_filters(const tern_params *params, const tern_array *const *in, const tern_array *out,
                             sampler *sample, const int64_t *at, int64_t count) {
    const tern_array *weights = in[TERN_WEIGHTS];
    tern_shape filter = TERN_SHAPE(dim(weights, 1), dim(weights, 2), dim(weights, 3));
    int64_t first = at[1];
    int64_t first_channel = first / (dim(out, 1) / params->dense.groups) * dim(weights, 1);
    double sums[FILTERS_AT_ONCE] = {0};
    TERN_EACH_INDEX (k, &filter) {
        double x = sample(&params->dense, in, at, first_channel + k.at[0], k.at + 1);
        for (int64_t m = 0; m < count; m++) {
            sums[m] += tern_array_real(weights, AT(first + m, k.at[0], k.at[1], k.at[2])) * x;
        }
    }
    for (int64_t m = 0; m < count; m++) {
        finish(params, in, out, AT(at[0], first + m, at[2], at[3]), first + m, sums[m]);
    }
}

static void convolve(const tern_params *params, const tern_array *const *in, const tern_array *out, sampler *sample) {
    int64_t group_filters = dim(out, 1) / params->dense.groups;
    TERN_EACH_INDEX (index, &out->view.shape) {
        int64_t in_group = index.at[1] % group_filters;
        if (in_group % FILTERS_AT_ONCE == 0) {
            convolve_filters(params, in, out, sample, index.at, tern_min(FILTERS_AT_ONCE, group_filters - in_group));
        }
    }
}

static int64_t tap_position(const tern_window *window, int axis, const int64_t *at, const int64_t *tap) {
    return at[2 + axis] * window->stride[axis] - window->pad_begin[axis] + tap[axis] * window->dilation[axis];
}

static double pixel(const tern_array *x, int64_t n, int64_t c, const int64_t *place) {
    bool inside = place[0] >= 0 && place[0] < dim(x, 2) && place[1] >= 0 && place[1] < dim(x, 3);
    return inside ? tern_array_real(x, AT(n, c, place[0], place[1])) : 0;
}

static double sample_plain(const tern_dense_params *params, const tern_array *const *in, const int64_t *at, int64_t c,
                           const int64_t *tap) {
    return pixel(in[TERN_IN], at[0], c,
                 AT(tap_position(&params->window, 0, at, tap), tap_position(&params->window, 1, at, tap)));
}

static double sample_transposed(const tern_dense_params *params, const tern_array *const *in, const int64_t *at,
                                int64_t c, const int64_t *tap) {
    const tern_window *window = &params->window;
    int64_t place[2];
    for (int axis = 0; axis < 2; axis++) {
        int64_t spread = at[2 + axis] + window->pad_begin[axis] - tap[axis] * window->dilation[axis];
        if (spread % window->stride[axis] != 0) {
            return 0;
        }
        place[axis] = spread / window->stride[axis];
    }
    return pixel(in[TERN_IN], at[0], c, place);
}

static double sample_deformed(const tern_dense_params *params, const tern_array *const *in, const int64_t *at,
                              int64_t c, const int64_t *tap) {
    const tern_window *window = &params->window;
    int64_t group = c / (dim(in[TERN_IN], 1) / params->offset_groups);
    int64_t t = (group * window->kernel[0] + tap[0]) * window->kernel[1] + tap[1];
    float place[2];
    for (int axis = 0; axis < 2; axis++) {
        place[axis] = (float)tap_position(window, axis, at, tap) +
                      (float)tern_array_real(in[TERN_OFFSETS], AT(at[0], 2 * t + axis, at[2], at[3]));
    }
    double mask = in[TERN_MASK] ? tern_array_real(in[TERN_MASK], AT(at[0], t, at[2], at[3])) : 1;
    return mask * tern_reference_bilinear(in[TERN_IN], at[0], c, place[0], place[1]);
}

void tern_reference_conv(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    convolve(params, in, out, sample_plain);
}

void tern_reference_conv_transpose(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    convolve(params, in, out, sample_transposed);
}

void tern_reference_deform_conv(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    convolve(params, in, out, sample_deformed);
}

static double sample_depthwise(const tern_dense_params *params, const tern_array *const *in, const int64_t *at,
                               int64_t c, const int64_t *only_tap) {
    const tern_epilogue *inner = &params->inner;
    tern_shape kernel = TERN_SHAPE(params->window.kernel[0], params->window.kernel[1]);
    int64_t row = 0;
    double sum = 0;
    (void)only_tap;
    TERN_EACH_INDEX (tap, &kernel) {
        sum += tern_array_real(in[TERN_TAPS], AT(row++, c)) * sample_plain(params, in, at, c, tap.at);
    }
    if (row < dim(in[TERN_TAPS], 0)) {
        sum += tern_array_real(in[TERN_TAPS], AT(row, c));
    }
    sum = tern_reference_real_function(inner->activation, sum, inner->arguments[0], inner->arguments[1]);
    return rounded(&inner->last, sum);
}

void tern_reference_separable_conv(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    convolve(params, in, out, sample_depthwise);
}

void tern_reference_matmul(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    const tern_array *a = in[TERN_IN];
    const tern_array *b = in[TERN_WEIGHTS];
    int last = out->view.shape.rank - 1;
    int b_last = b->view.shape.rank - 1;
    TERN_EACH_INDEX (index, &out->view.shape) {
        tern_index in_a = index;
        tern_index in_b = index;
        in_b.at[b_last] = index.at[last];
        double sum = 0;
        for (int64_t k = 0; k < dim(a, last); k++) {
            in_a.at[last] = in_b.at[b_last - 1] = k;
            sum += tern_array_real(a, in_a.at) * tern_array_real(b, in_b.at);
        }
        finish(params, in, out, index.at, index.at[last], sum);
    }
}
