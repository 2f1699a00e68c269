/* Convolutions and matrix multiplication, computed directly and summed in double precision. The four kinds of
 * convolution share one loop, and differ only in how they sample the input for a tap. */
#include "reference/primitives.h"

#include <math.h>

/* Quantises and then dequantises. A scale of 0 means that the layer does not. */
static double requantize(const tern_requantization *how, double x) {
    if (how->scale == 0 || isnan(x)) {
        return x;
    }
    return fmin(fmax(nearbyint(x * how->inverse), how->low), how->high) * how->scale;
}

/* Applies the bias, residual, activation and requantisation to a sum, in the order that tern_epilogue gives, and
 * stores it. */
static void store_with_epilogue(const tern_params *params, const tern_array *const *in, const tern_array *out,
                                const int64_t *at, int64_t channel, double sum) {
    const tern_epilogue *epilogue = &params->dense.epilogue;
    double residual = in[TERN_RESIDUAL] ? tern_array_real(in[TERN_RESIDUAL], at) : 0;
    if (in[TERN_BIAS]) {
        sum += tern_array_real(in[TERN_BIAS], &channel);
    }
    sum = requantize(&epilogue->first, sum);
    if (!epilogue->residual_last) {
        sum += residual;
    }
    sum =
        tern_reference_real_function(epilogue->activation, (float)sum, epilogue->arguments[0], epilogue->arguments[1]);
    if (epilogue->residual_last) {
        sum = requantize(&epilogue->middle, sum);
        sum = in[TERN_RESIDUAL] && epilogue->residual_multiplies ? sum * residual : sum + residual;
    }
    tern_array_set_real(out, at, requantize(&epilogue->last, sum));
}

/* What output `at` reads from input channel `c` at `tap`, which is a row and a column of the kernel. */
typedef double sampler(const tern_dense_params *params, const tern_array *const *in, const int64_t *at, int64_t c,
                       const int64_t *tap);

enum { FILTERS_AT_ONCE = 64 };

/* Computes `count` filters of one group at one pixel, from output `at` on. They share each sample, since sampling is
 * the slow part. */
static void convolve_filters(const tern_params *params, const tern_array *const *in, const tern_array *out,
                             sampler *sample, const int64_t *at, int64_t count) {
    const tern_array *weights = in[TERN_WEIGHTS];
    tern_shape filter = TERN_SHAPE(dim(weights, 1), dim(weights, 2), dim(weights, 3));
    int64_t first = at[AXIS_C];
    int64_t group_filters = dim(out, AXIS_C) / params->dense.groups;
    int64_t first_channel = first / group_filters * dim(weights, 1);
    double sums[FILTERS_AT_ONCE] = {0};
    TERN_EACH_INDEX (k, &filter) {
        double x = sample(&params->dense, in, at, first_channel + k.at[0], k.at + 1);
        for (int64_t m = 0; m < count; m++) {
            sums[m] += tern_array_real(weights, AT(first + m, k.at[0], k.at[1], k.at[2])) * x;
        }
    }
    for (int64_t m = 0; m < count; m++) {
        store_with_epilogue(params, in, out, AT(at[AXIS_N], first + m, at[AXIS_H], at[AXIS_W]), first + m, sums[m]);
    }
}

static void convolve(const tern_params *params, const tern_array *const *in, const tern_array *out, sampler *sample) {
    int64_t group_filters = dim(out, AXIS_C) / params->dense.groups;
    TERN_EACH_INDEX (index, &out->view.shape) {
        int64_t in_group = index.at[AXIS_C] % group_filters;
        if (in_group % FILTERS_AT_ONCE == 0) {
            convolve_filters(params, in, out, sample, index.at, tern_min(FILTERS_AT_ONCE, group_filters - in_group));
        }
    }
}

static int64_t tap_position(const tern_window *window, int axis, const int64_t *at, const int64_t *tap) {
    return at[AXIS_H + axis] * window->stride[axis] - window->pad_begin[axis] + tap[axis] * window->dilation[axis];
}

static double pixel_or_zero(const tern_array *x, int64_t n, int64_t c, const int64_t *place) {
    bool inside = place[0] >= 0 && place[0] < dim(x, AXIS_H) && place[1] >= 0 && place[1] < dim(x, AXIS_W);
    return inside ? tern_array_real(x, AT(n, c, place[0], place[1])) : 0;
}

static double sample_plain(const tern_dense_params *params, const tern_array *const *in, const int64_t *at, int64_t c,
                           const int64_t *tap) {
    return pixel_or_zero(in[TERN_IN], at[AXIS_N], c,
                         AT(tap_position(&params->window, 0, at, tap), tap_position(&params->window, 1, at, tap)));
}

/* A transposed convolution, as a gather: a tap reads an input only where the stride divides its position. */
static double sample_transposed(const tern_dense_params *params, const tern_array *const *in, const int64_t *at,
                                int64_t c, const int64_t *tap) {
    const tern_window *window = &params->window;
    int64_t place[2];
    for (int axis = 0; axis < 2; axis++) {
        int64_t upsampled = at[AXIS_H + axis] + window->pad_begin[axis] - tap[axis] * window->dilation[axis];
        if (upsampled % window->stride[axis] != 0) {
            return 0;
        }
        place[axis] = upsampled / window->stride[axis];
    }
    return pixel_or_zero(in[TERN_IN], at[AXIS_N], c, place);
}

/* Deformable convolution: each tap moves by a learnt offset, is sampled bilinearly, and is scaled by the optional
 * mask. */
static double sample_deformed(const tern_dense_params *params, const tern_array *const *in, const int64_t *at,
                              int64_t c, const int64_t *tap) {
    const tern_window *window = &params->window;
    int64_t group = c / (dim(in[TERN_IN], AXIS_C) / params->offset_groups);
    int64_t tap_index = (group * window->kernel[0] + tap[0]) * window->kernel[1] + tap[1];
    float place[2];
    for (int axis = 0; axis < 2; axis++) {
        place[axis] =
            (float)tap_position(window, axis, at, tap) +
            (float)tern_array_real(in[TERN_OFFSETS], AT(at[AXIS_N], 2 * tap_index + axis, at[AXIS_H], at[AXIS_W]));
    }
    double mask = in[TERN_MASK] ? tern_array_real(in[TERN_MASK], AT(at[AXIS_N], tap_index, at[AXIS_H], at[AXIS_W])) : 1;
    return mask * tern_reference_bilinear(in[TERN_IN], at[AXIS_N], c, place[0], place[1]);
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

/* The input of a separable convolution's 1x1 layer is the output of its depthwise layer, computed on demand. */
static double sample_depthwise(const tern_dense_params *params, const tern_array *const *in, const int64_t *at,
                               int64_t c, const int64_t *pointwise_tap) {
    const tern_epilogue *inner = &params->inner;
    tern_shape kernel = TERN_SHAPE(params->window.kernel[0], params->window.kernel[1]);
    int64_t row = 0;
    double sum = 0;
    (void)pointwise_tap;
    TERN_EACH_INDEX (tap, &kernel) {
        sum += tern_array_real(in[TERN_TAPS], AT(row, c)) * sample_plain(params, in, at, c, tap.at);
        row++;
    }
    if (row < dim(in[TERN_TAPS], 0)) { /* A row after the taps is the bias. */
        sum += tern_array_real(in[TERN_TAPS], AT(row, c));
    }
    sum = tern_reference_real_function(inner->activation, sum, inner->arguments[0], inner->arguments[1]);
    return requantize(&inner->last, sum);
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
            in_a.at[last] = k;
            in_b.at[b_last - 1] = k;
            sum += tern_array_real(a, in_a.at) * tern_array_real(b, in_b.at);
        }
        store_with_epilogue(params, in, out, index.at, index.at[last], sum);
    }
}

/* The weight at depth `k` of one column of a block_matmul. */
static float block_weight(const tern_params *params, const tern_array *const *in, int64_t column, int64_t k) {
    int64_t byte = tern_array_integer(in[TERN_WEIGHTS], AT(column, k / 2));
    int64_t level = k % 2 == 0 ? byte % 16 : byte / 16;
    const int64_t *block = AT(column, k / params->dense.block_size);
    int64_t zero = in[TERN_BLOCK_ZEROS] ? tern_array_integer(in[TERN_BLOCK_ZEROS], block) : TERN_MIDDLE_LEVEL;
    return (float)(level - zero) * (float)tern_array_real(in[TERN_BLOCK_SCALES], block);
}

void tern_reference_block_matmul(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    const int last = out->view.shape.rank - 1;
    TERN_EACH_INDEX (index, &out->view.shape) {
        tern_index from = index;
        double sum = 0;
        for (int64_t k = 0; k < dim(in[TERN_IN], last); k++) {
            from.at[last] = k;
            sum += tern_array_real(in[TERN_IN], from.at) * block_weight(params, in, index.at[last], k);
        }
        store_with_epilogue(params, in, out, index.at, index.at[last], sum);
    }
}

void tern_reference_lookup(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    const bool has_blocks = params->dense.block_size != 0;
    const int64_t columns = dim(in[TERN_WEIGHTS], has_blocks ? 0 : 1);
    TERN_EACH_INDEX (index, &out->view.shape) {
        int64_t column = tern_array_integer(in[TERN_IN], index.at);
        column = tern_clamp(column < 0 ? column + columns : column, 0, columns - 1);
        int64_t k = index.at[1];
        double weight =
            has_blocks ? block_weight(params, in, column, k) : tern_array_real(in[TERN_WEIGHTS], AT(k, column));
        tern_array_set_real(out, index.at, weight);
    }
}
