/* The discrete Fourier transform (DFT) as a GEMM with the DFT matrix, the short-time transform (STFT) as a strided
 * convolution with it, and cosine-sum windows. There is no FFT: at the lengths that models use, a dense matrix keeps
 * the fastest kernels busy. */
#include "onnx/import/scope.h"

#include "base/model_limits.h"
#include <math.h>
#include <string.h>

/* A real number has one part, and a complex number has two: real, then imaginary. */
typedef struct transform {
    int64_t length;  /* The DFT's N. */
    int64_t inputs;  /* How many numbers it reads. Fewer than N if the rest are zeros, or mirror these. */
    int64_t outputs; /* How many it writes. Fewer than N for a one-sided spectrum. */
    int input_parts;
    int output_parts;
    bool is_inverse;
} transform;

/* The inverse transform divides by N. Where only half of a real signal's spectrum is given, each bin also stands for
 * its mirror, and so counts twice. */
static double weight_of_input(const transform *t, int64_t input) {
    if (!t->is_inverse) {
        return 1;
    }
    bool has_mirror = t->output_parts == 1 && input > 0 && 2 * input < t->length;
    return (has_mirror ? 2 : 1) / (double)t->length;
}

/* Makes the DFT matrix, as [outputs * output_parts, input_parts, inputs]. The angle is 2 pi * input * output / N,
 * negated for the forward transform. Each output has these rows:
 *
 *                       real inputs   imaginary inputs
 *     real part       | cos ...     | -sin ...         |
 *     imaginary part  | sin ...     |  cos ...         | */
static tern_value *make_basis(const onnx_call *c, const transform *t) {
    if (t->length < 1 || t->length > TERN_MAX_DFT_VALUES / t->input_parts) {
        tern_refuse(c->job,
                    "its length is %lld, and the limit is %d, or half that for complex values; use shorter frames",
                    (long long)t->length, TERN_MAX_DFT_VALUES);
    }
    tern_shape shape = TERN_SHAPE(t->outputs * t->output_parts, t->input_parts, t->inputs);
    tern_spend(c->graph, (double)tern_shape_elements(&shape) / 2);
    float *basis = TERN_NEW(c->job, float, tern_shape_elements(&shape));
    float *next = basis;
    double *cosines = TERN_NEW(c->job, double, t->length);
    double *sines = TERN_NEW(c->job, double, t->length);
    for (int64_t i = 0; i < t->length; i++) {
        cosines[i] = cos(2 * M_PI * (double)i / (double)t->length);
        sines[i] = sin(2 * M_PI * (double)i / (double)t->length) * (t->is_inverse ? 1 : -1);
    }
    for (int64_t row = 0; row < shape.dims[0]; row++) {
        int64_t output = row / t->output_parts;
        int64_t output_part = row % t->output_parts;
        for (int part = 0; part < t->input_parts; part++) {
            const double *wave = part == output_part ? cosines : sines;
            double sign = part > output_part ? -1 : 1;
            for (int64_t input = 0; input < t->inputs; input++) {
                int64_t angle_index = input * output % t->length;
                *next++ = (float)(sign * wave[angle_index] * weight_of_input(t, input));
            }
        }
    }
    return tern_graph_constant(c->graph, TERN_FLOAT32, tern_array_dense(TERN_FLOAT32, basis, &shape));
}

/* Returns the DFT matrix from a cache, so that equal transforms share one. */
static tern_value *basis_of(const onnx_call *c, const transform *t) {
    const int64_t fields[] = {t->length, t->inputs, t->outputs, t->input_parts, t->output_parts, t->is_inverse};
    tern_table *cache = &c->scope->importer->fourier_bases;
    tern_value *basis = tern_table_get(cache, fields, sizeof fields);
    if (basis) {
        return basis;
    }
    const void *key = memcpy(TERN_NEW(c->job, int64_t, TERN_COUNT(fields)), fields, sizeof fields);
    return tern_table_add(c->job, cache, key, sizeof fields, make_basis(c, t));
}

static int count_parts(const onnx_call *c, const tern_value *x) {
    int64_t parts = tern_rank(x) > 1 ? tern_dim(x, tern_rank(x) - 1) : 0;
    if (!tern_is_real(x) || (parts != 1 && parts != 2)) {
        tern_refuse(c->job, "the signal (%s) must be floating-point, with a last axis of 1 or 2", TERN_SHAPE_OF(x));
    }
    return (int)parts;
}

/* The axis is an attribute before opset 20, and then an input with another default. */
static int64_t read_dft_axis(const onnx_call *c) {
    if (c->opset < 20) {
        return tern_onnx_int(c, "axis", 1);
    }
    return c->in[2] ? tern_onnx_fixed_integer(c, 2) : -2;
}

static tern_value *dft(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    transform t = {.input_parts = count_parts(c, x), .is_inverse = tern_onnx_int(c, "inverse", 0)};
    int last = tern_rank(x) - 1;
    int axis = tern_onnx_check_axis(c, read_dft_axis(c), last + 1);
    bool is_onesided = tern_onnx_int(c, "onesided", 0);
    bool gives_reals = is_onesided && t.is_inverse;
    if (axis == last) {
        tern_refuse(c->job, "the last axis holds the parts of each value, and cannot be transformed");
    }
    if (c->in[1]) {
        t.length = tern_onnx_fixed_integer(c, 1);
    } else {
        t.length = gives_reals ? 2 * (tern_dim(x, axis) - 1) : tern_dim(x, axis);
    }
    t.inputs = tern_min(tern_dim(x, axis), gives_reals ? t.length / 2 + 1 : t.length);
    t.outputs = is_onesided && !t.is_inverse ? t.length / 2 + 1 : t.length;
    t.output_parts = gives_reals ? 1 : 2;
    tern_value *basis = tern_swap_axes(g, tern_merge_axes(g, basis_of(c, &t), 1, 3), 0, 1);

    /* Each row of the GEMM is one signal: all its real parts, then any imaginary ones. */
    x = tern_slice(g, x, axis, 0, t.inputs, 1);
    x = tern_swap_axes(g, x, axis, last - 1);
    x = tern_swap_axes(g, x, last - 1, last);
    tern_value *y = tern_matmul(g, tern_merge_axes(g, x, last - 1, last + 1), basis);
    return tern_swap_axes(g, tern_split_axis(g, y, last - 1, TERN_SHAPE(t.outputs, t.output_parts)), axis, last - 1);
}

/* The STFT is a convolution along time, with the hop as its stride and the windowed DFT matrix as its filters. The
 * input's channels are its real and imaginary parts. */
static tern_value *stft(onnx_call *c) {
    enum { SIGNAL, HOP, WINDOW, LENGTH };
    tern_graph *g = c->graph;
    tern_value *x = tern_rank(c->in[SIGNAL]) == 2 ? tern_unsqueeze(g, c->in[SIGNAL], 2) : c->in[SIGNAL];
    tern_value *window = c->in[WINDOW];
    transform t = {.input_parts = count_parts(c, x), .output_parts = 2};
    if (tern_rank(x) != 3 || (!window && !c->in[LENGTH])) {
        tern_refuse(c->job, "it needs a signal with 3 axes, not %s, and a window or a frame length", TERN_SHAPE_OF(x));
    }
    t.length = c->in[LENGTH] ? tern_onnx_fixed_integer(c, LENGTH) : tern_elements(window);
    t.inputs = t.length;
    t.outputs = tern_onnx_int(c, "onesided", 1) ? t.length / 2 + 1 : t.length;
    if (window && tern_elements(window) != t.length) {
        tern_refuse(c->job, "the window must be as long as a frame");
    }
    tern_value *weights = basis_of(c, &t);
    if (window) {
        weights = tern_scale_constant(g, weights, tern_along(g, tern_onnx_fixed(c, WINDOW), 0, 1), NULL, 2);
    }

    tern_params params = {.dense = {.window = TERN_POINTWISE_WINDOW, .groups = 1}};
    params.dense.window.kernel[1] = (int)t.length;
    params.dense.window.stride[1] = tern_onnx_to_int32(c, tern_onnx_fixed_integer(c, HOP), "the step between frames");
    tern_value *y = TERN_EMIT(g, TERN_OP_CONV, &params, tern_unsqueeze(g, tern_swap_axes(g, x, 1, 2), 2),
                              tern_unsqueeze(g, weights, 2));
    return tern_split_axis(g, tern_swap_axes(g, tern_pick(g, y, 2, 0), 1, 2), 2, TERN_SHAPE(t.outputs, 2));
}

enum { HANN, HAMMING, BLACKMAN };

/* Element i of a window is the sum over k of coefficients[k] * cos(2 pi k i / period). */
static tern_value *cosine_window(onnx_call *c) {
    static const double coefficients[][3] = {{0.5, -0.5, 0}, {25.0 / 46, -21.0 / 46, 0}, {0.42, -0.5, 0.08}};
    int64_t size = tern_clamp(tern_onnx_fixed_integer(c, 0), 0, TERN_MAX_ELEMENTS);
    bool is_periodic = tern_onnx_int(c, "periodic", 1);
    double period = (double)tern_max(is_periodic ? size : size - 1, 1);
    float *values = tern_constant_memory(c->graph, size, TERN_FLOAT32);
    for (int64_t i = 0; i < size; i++) {
        for (int k = 0; k < 3; k++) {
            values[i] += (float)(coefficients[c->variant][k] * cos(2 * M_PI * k * (double)i / period));
        }
    }
    tern_value *window =
        tern_graph_constant(c->graph, TERN_FLOAT32, tern_array_dense(TERN_FLOAT32, values, &TERN_SHAPE(size)));
    return tern_cast(c->graph, window, tern_onnx_type(c, "output_datatype", TERN_FLOAT32));
}

const onnx_operator tern_onnx_signals[] = {
    {"BlackmanWindow", 1, cosine_window, BLACKMAN, NULL},
    {"DFT", 1, dft, 0, "At most 4,096 real or 2,048 complex values"},
    {"HammingWindow", 1, cosine_window, HAMMING, NULL},
    {"HannWindow", 1, cosine_window, HANN, NULL},
    {"STFT", 2, stft, 0, "A constant window, of at most 4,096 real or 2,048 complex values"},
    {0},
};
