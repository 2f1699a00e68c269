/* Winograd (Toom-Cook) transforms for 3x3 convolutions, computed in FP32. Each scheme is given along one axis, and
 * applied along both. The names are those of Lavin and Gray, with Y = A^T [(G g) * (B^T d)]:
 *
 *     SCHEME_weights   G g      from a filter's taps g
 *     SCHEME_input     B^T d    from a tile's inputs d
 *     SCHEME_output    A^T m    from the elementwise products m, summed over the channels
 *     SCHEME_taps      Recovers g from G g, for the tiles that are convolved directly.
 *
 * A scheme evaluates the filter as a polynomial at some points. For each point, the input is weighted by the
 * coefficients of the polynomial that is zero at all of the others (Lagrange interpolation). Dividing by that
 * polynomial's own value there is left to the output, so that weights are cheap enough to transform during a run. */
#include "arch/storage.h"

/* A transform along one axis. Each lane is a separate channel or filter. */
typedef void transform(vec *to, const vec *from);

SPECIALISED vec add_scaled(vec sum, float factor, vec x) {
    return vec_fma(vec_splat(factor), x, sum);
}

/* Evaluates a polynomial at +point and -point, given its even and odd parts. */
SPECIALISED void both_signs(vec *to, vec even, float point, vec odd) {
    to[0] = add_scaled(even, point, odd);
    to[1] = add_scaled(even, -point, odd);
}

/* ---- F(4, 3), from the points 0, +-NEAR, +-FAR and infinity, which lose less accuracy than +-1 and +-2 ---- */

/* NEAR * FAR is 1. The filter's value at each is divided by the point, which leaves the middle tap with no factor. */
SPECIALISED void four_weights(vec *to, const vec *g) {
    vec near_ends = add_scaled(FAR * g[0], NEAR, g[2]);
    vec far_ends = add_scaled(NEAR * g[0], FAR, g[2]);
    to[0] = g[0];
    to[1] = near_ends + g[1];
    to[2] = near_ends - g[1];
    to[3] = far_ends + g[1];
    to[4] = far_ends - g[1];
    to[5] = g[2];
}

SPECIALISED void four_taps(vec *g, const vec *points) {
    g[0] = points[0];
    g[1] = (points[1] - points[2]) * 0.5F;
    g[2] = points[5];
}

#ifdef VEC_HAS_HALVES
/* The same two for FP16, whose input transform has a gain. */
SPECIALISED void half_four_weights(vec *to, const vec *g) {
    const float loss = 1 / TERN_HALF_INPUT_GAIN;
    four_weights(to, (vec[]){g[0] * loss, g[1] * loss, g[2] * loss});
}

SPECIALISED void half_four_taps(vec *g, const vec *points) {
    four_taps(g, points);
    UNROLLED_FOR (int i = 0; i < 3; i++) {
        g[i] *= TERN_HALF_INPUT_GAIN;
    }
}
#endif

SPECIALISED void four_input(vec *to, const vec *d) {
    const float near = NEAR * NEAR;
    const float far = FAR * FAR;
    to[0] = add_scaled(d[0] + d[4], -near - far, d[2]);
    both_signs(to + 1, add_scaled(d[4], -far, d[2]), NEAR, add_scaled(d[3], -far, d[1]));
    both_signs(to + 3, add_scaled(d[4], -near, d[2]), FAR, add_scaled(d[3], -near, d[1]));
    to[5] = add_scaled(d[1] + d[5], -near - far, d[3]);
}

SPECIALISED void four_output(vec *to, const vec *m) {
    const float gap = FAR * FAR - NEAR * NEAR;
    const float a = -0.5F / (NEAR * gap);
    const float b = 0.5F / (FAR * gap);
    vec sums[] = {m[1] + m[2], m[3] + m[4]};
    vec differences[] = {m[1] - m[2], m[3] - m[4]};
    to[0] = add_scaled(add_scaled(m[0], a, sums[0]), b, sums[1]);
    to[1] = add_scaled(a * NEAR * differences[0], b * FAR, differences[1]);
    to[2] = add_scaled(a * NEAR * NEAR * sums[0], b * FAR * FAR, sums[1]);
    to[3] = add_scaled(add_scaled(m[5], a * NEAR * NEAR * NEAR, differences[0]), b * FAR * FAR * FAR, differences[1]);
}

/* ---- F(6, 3), from the points 0, +-1, +-2, +-1/2 and infinity ---- */

SPECIALISED void six_weights(vec *to, const vec *g) {
    to[0] = g[0];
    both_signs(to + 1, g[0] + g[2], 1, g[1]);
    both_signs(to + 3, add_scaled(g[0], 4, g[2]), 2, g[1]);
    both_signs(to + 5, add_scaled(g[0], 0.25F, g[2]), 0.5F, g[1]);
    to[7] = g[2];
}

SPECIALISED void six_taps(vec *g, const vec *points) {
    g[0] = points[0];
    g[1] = (points[1] - points[2]) * 0.5F;
    g[2] = points[7];
}

/* The inputs for +-point. `p` and `q` are the squares of the other two pairs of points. */
SPECIALISED void six_input_pair(vec *to, const vec *d, float point, float p, float q) {
    both_signs(to, add_scaled(add_scaled(d[6], -p - q, d[4]), p * q, d[2]), point,
               add_scaled(add_scaled(d[5], -p - q, d[3]), p * q, d[1]));
}

SPECIALISED void six_input(vec *to, const vec *d) {
    to[0] = add_scaled(d[0] - d[6], 5.25F, d[4] - d[2]);
    six_input_pair(to + 1, d, 1, 4, 0.25F);
    six_input_pair(to + 3, d, 2, 1, 0.25F);
    six_input_pair(to + 5, d, 0.5F, 1, 4);
    to[7] = add_scaled(d[7] - d[1], 5.25F, d[3] - d[5]);
}

SPECIALISED void six_output(vec *to, const vec *m) {
    vec ones[] = {(m[1] + m[2]) * (-2 / 9.0F), (m[1] - m[2]) * (-2 / 9.0F)};
    vec twos[] = {m[3] + m[4], m[3] - m[4]};
    vec halves[] = {m[5] + m[6], m[5] - m[6]};
    UNROLLED_FOR (int i = 0; i < 6; i++) {
        to[i] = add_scaled(add_scaled(ones[i % 2], (float)(1 << i) / 90, twos[i % 2]), (float)(32 >> i) / 45,
                           halves[i % 2]);
    }
    to[0] += m[0];
    to[5] += m[7];
}

/* ---- Four outputs at a stride of 2. The outer taps see the even inputs, and are a two-tap filter that is evaluated at
 * 0, +-1, 2 and infinity. The middle tap multiplies each odd input directly. ---- */

SPECIALISED void strided_weights(vec *to, const vec *g) {
    to[0] = g[0];
    both_signs(to + 1, g[0], 1, g[2]);
    to[3] = add_scaled(g[0], 2, g[2]);
    to[4] = g[2];
    to[5] = g[1];
}

SPECIALISED void strided_taps(vec *g, const vec *points) {
    g[0] = points[0];
    g[1] = points[5];
    g[2] = points[4];
}

SPECIALISED void strided_input(vec *to, const vec *d) {
    to[3] = d[6] - d[2];
    to[0] = add_scaled(to[3], 2, d[0] - d[4]);
    both_signs(to + 1, add_scaled(d[6], -2, d[4]), 1, add_scaled(d[4], -2, d[2]));
    to[4] = add_scaled(d[8] - d[4], -2, to[3]);
    UNROLLED_FOR (int i = 0; i < 4; i++) {
        to[5 + i] = d[2 * i + 1];
    }
}

SPECIALISED void strided_output(vec *to, const vec *m) {
    vec ones[2];
    both_signs(ones, m[1] * -0.5F, -1 / 6.0F, m[2]);
    UNROLLED_FOR (int i = 0; i < 4; i++) {
        to[i] = add_scaled(ones[i % 2] + m[5 + i], (float)(1 << i) / 6, m[3]);
    }
    to[0] = add_scaled(to[0], 0.5F, m[0]);
    to[3] += m[4];
}

/* ---- Both axes ---- */

enum {
    MOST_POINTS = TERN_WINOGRAD_MOST_POINTS,
    SIDE = 3, /* Of a filter. */
    TAPS = SIDE * SIDE
};

/* How the two sides of a transform are stored. Strides between points count floats, whatever these are. */
typedef struct formats {
    tern_type from, to;
} formats;

SPECIALISED void store_as(tern_type type, float *to, vec x) {
#ifdef VEC_HAS_HALVES
    if (type == TERN_FLOAT16) {
        vec_store_halves(to, x);
        return;
    }
#endif
    (void)type;
    vec_store(to, x);
}

/* The floats that hold so many elements, which in FP16 must be an even number. */
SPECIALISED int64_t floats_for(tern_type type, int64_t elements) {
    return type == TERN_FLOAT16 ? elements / 2 : elements;
}

/* first + steps * stride. Every line of a square then has the same few offsets, and an address costs no instruction. */
SPECIALISED float *stepped(const float *first, int64_t steps, int64_t stride) {
    int64_t bytes = steps * stride * (int64_t)sizeof(float);
    if (steps > 0) {
        KEEP_IN_REGISTER(bytes);
    }
    return (float *)((const char *)first + bytes);
}

/* Transforms a square of vectors, `from_side` wide, into one that is `to_side` wide: first each row, and then each
 * column. The vectors are `from_stride` floats apart in `from`; or if that is 0, `at` floats past each pointer of
 * `table`. Returns their energy, which is the sum of their squares. */
SPECIALISED vec transform_square(transform *along, formats stored, int64_t to_side, int64_t from_side, tern_block to,
                                 const char *const *table, int64_t at, const float *from, int64_t from_stride) {
    vec transposed[MOST_POINTS][MOST_POINTS];
    vec line[MOST_POINTS];
    vec result[MOST_POINTS];
    vec energy = vec_splat(0);
    for (int64_t row = 0; row < from_side; row++, from += from_side * from_stride) {
        KEEP_IN_REGISTER(from);
        UNROLLED_FOR (int64_t i = 0; i < from_side; i++) {
            const float *source =
                from_stride ? stepped(from, i, from_stride) : (const float *)table[row * from_side + i] + at;
            line[i] = vec_load_as(stored.from, (const char *)source);
        }
        vec row_energy = line[0] * line[0];
        UNROLLED_FOR (int64_t i = 1; i < from_side; i++) {
            row_energy = vec_fma(line[i], line[i], row_energy);
        }
        energy += row_energy;
        along(result, line);
        UNROLLED_FOR (int64_t i = 0; i < to_side; i++) {
            transposed[i][row] = result[i];
        }
    }
    for (int64_t column = 0; column < to_side; column++, to.data += to.column_stride) {
        KEEP_IN_REGISTER(to.data);
        along(result, transposed[column]);
        UNROLLED_FOR (int64_t i = 0; i < to_side; i++) {
            store_as(stored.to, stepped(to.data, i, to.row_stride), result[i]);
        }
    }
    return energy;
}

SPECIALISED void transform_weights(transform *along, tern_type type, int side, float *to, int64_t point_stride,
                                   tern_plain_weights from, int64_t channels) {
    /* This lets the compiler drop transform_square()'s path through a table. */
    if (!from.tap_stride) {
        __builtin_unreachable();
    }
    for (; channels--; to += floats_for(type, TERN_PANEL), from.data += from.channel_stride) {
        __builtin_prefetch(from.data);
        for (int64_t at = 0; at < TERN_PANEL; at += VEC_LANES) {
            transform_square(along, (formats){TERN_FLOAT32, type}, side, SIDE,
                             (tern_block){to + floats_for(type, at), side * point_stride, point_stride}, NULL, 0,
                             from.data + at, from.tap_stride);
        }
    }
}

/* A horizontal sum. It adds four lanes at a time, since the latency of a chain of scalar additions would show in a
 * layer of few channels. */
SPECIALISED float sum_of_lanes(vec x) {
    typedef float quad __attribute__((vector_size(4 * sizeof(float))));
    quad quads[VEC_LANES / 4];
    __builtin_memcpy(quads, &x, sizeof x);
    quad total = quads[0];
    UNROLLED_FOR (int i = 1; i < VEC_LANES / 4; i++) {
        total += quads[i];
    }
    return (total[0] + total[1]) + (total[2] + total[3]);
}

/* The last vector overlaps the one before, rather than being short. */
SPECIALISED float transform_input(transform *along, tern_type type, int side, float *to, int64_t point_stride,
                                  const char *const *pixels, int64_t channels) {
    vec energy = vec_splat(0);
    for (int64_t done = 0; done < channels; done += VEC_LANES) {
        int64_t at = floats_for(type, tern_min(done, channels - VEC_LANES));
        energy += transform_square(along, (formats){type, type}, side, side,
                                   (tern_block){to + at, side * point_stride, point_stride}, pixels, at, to, 0);
    }
    return sum_of_lanes(energy);
}

/* As transform_square() for F(4, 3)'s sums. Its 24 vectors between the two passes fit Arm's registers if it is
 * unrolled. */
SPECIALISED void transform_four_sums(tern_block to, const float *from, int64_t point_stride) {
    enum { OUTPUTS = 4, POINTS = 6 };
    vec transposed[OUTPUTS][POINTS];
    vec result[OUTPUTS];
    UNROLLED_FOR (int64_t row = 0; row < POINTS; row++, from += POINTS * point_stride) {
        vec line[POINTS];
        KEEP_IN_REGISTER(from);
        UNROLLED_FOR (int64_t i = 0; i < POINTS; i++) {
            line[i] = vec_load(stepped(from, i, point_stride));
        }
        four_output(result, line);
        UNROLLED_FOR (int64_t i = 0; i < OUTPUTS; i++) {
            transposed[i][row] = result[i];
        }
        vec_settle(result[0], result[OUTPUTS - 1]);
    }
    UNROLLED_FOR (int64_t column = 0; column < OUTPUTS; column++, to.data += to.column_stride) {
        KEEP_IN_REGISTER(to.data);
        four_output(result, transposed[column]);
        UNROLLED_FOR (int64_t i = 0; i < OUTPUTS; i++) {
            vec_store(stepped(to.data, i, to.row_stride), result[i]);
        }
    }
}

SPECIALISED void transform_output(transform *along, int side, int points, float *to, int64_t row_stride,
                                  const float *from, int64_t point_stride, int64_t pitch, int64_t tiles) {
    /* This lets the compiler drop transform_square()'s path through a table. */
    if (!point_stride) {
        __builtin_unreachable();
    }
    for (; tiles--; to += side * pitch, from += pitch) {
        ROLLED_FOR (int64_t at = 0; at < TERN_PANEL; at += VEC_LANES) {
            const tern_block pixels = {to + at, row_stride, pitch};
            if (along == four_output) {
                transform_four_sums(pixels, from + at, point_stride);
            } else {
                transform_square(along, (formats){TERN_FLOAT32, TERN_FLOAT32}, side, points, pixels, NULL, 0, from + at,
                                 point_stride);
            }
        }
    }
}

/* ---- Direct convolution, for tiles that the transforms would spoil ---- */

/* Reads one channel's taps, for a vector of filters from `lane` on. Transformed weights are transformed back. */
SPECIALISED void read_taps(transform *undo, tern_type type, int weight_points, const tern_direct_tile *tile,
                           int64_t channel, int64_t lane, vec *taps) {
    if (tile->weight_step == 0) {
        for (int64_t tap = 0; tap < TAPS; tap++) {
            taps[tap] = vec_load(tile->weights.data + channel * tile->weights.channel_stride +
                                 tap * tile->weights.tap_stride + lane);
        }
        return;
    }
    tern_block to = {(float *)taps, (int64_t)SIDE * VEC_LANES, VEC_LANES};
    const float *points = tile->weights.data + floats_for(type, channel * TERN_PANEL + lane);
    transform_square(undo, (formats){type, TERN_FLOAT32}, SIDE, weight_points, to, NULL, 0, points, tile->weight_step);
}

/* A mask of the filters, from `lane` on, whose group reads a channel. The others must not even multiply it by 0,
 * since it may hold a NaN or an infinity. */
static ivec readers_of(const tern_direct_tile *tile, int64_t channel, int64_t lane) {
    const int64_t group_filters = TERN_PANEL / tile->groups;
    const int64_t group = channel / (tile->channels / tile->groups);
    const int32_t first = (int32_t)(group * group_filters - lane);
    ivec positions = {0};
    UNROLLED_FOR (int i = 0; i < VEC_LANES; i++) {
        positions[i] = i;
    }
    return (positions >= first) & (positions < first + (int32_t)group_filters);
}

SPECIALISED float element_of(tern_type type, const char *pixel, int64_t channel) {
#ifdef VEC_HAS_HALVES
    if (type == TERN_FLOAT16) {
        return ((const __fp16 *)pixel)[channel];
    }
#endif
    (void)type;
    return ((const float *)pixel)[channel];
}

/* Adds one channel's contribution to each of a tile's sums. */
static void add_channel(tern_type type, vec *sums, int64_t side, int64_t stride, const tern_direct_tile *tile,
                        int64_t channel, const vec *taps, ivec readers) {
    const int64_t points = (side - 1) * stride + SIDE;
    ROLLED_FOR (int64_t y = 0; y < side; y++) {
        ROLLED_FOR (int64_t x = 0; x < side; x++) {
            const char *const *window = tile->pixels + (y * points + x) * stride;
            vec partial_sum = vec_splat(0);
            UNROLLED_FOR (int64_t tap = 0; tap < TAPS; tap++) {
                const char *pixel = window[tap / SIDE * points + tap % SIDE];
                partial_sum = vec_fma(vec_splat(element_of(type, pixel, channel)), taps[tap], partial_sum);
            }
            sums[y * side + x] += vec_select(readers, partial_sum, vec_splat(0));
        }
    }
}

SPECIALISED void convolve_directly(transform *undo, tern_type type, int64_t side, int64_t stride, int weight_points,
                                   const tern_direct_tile *tile) {
    for (int64_t lane = 0; lane < TERN_PANEL; lane += VEC_LANES) {
        vec sums[MOST_POINTS * MOST_POINTS];
        ROLLED_FOR (int64_t i = 0; i < side * side; i++) {
            sums[i] = vec_splat(0);
        }
        for (int64_t channel = 0; channel < tile->channels; channel++) {
            vec taps[TAPS];
            read_taps(undo, type, weight_points, tile, channel, lane, taps);
            add_channel(type, sums, side, stride, tile, channel, taps, readers_of(tile, channel, lane));
        }
        ROLLED_FOR (int64_t i = 0; i < side * side; i++) {
            float *row = tile->result + i / side * tile->row_stride;
            vec_store(row + i % side * tile->pixel_stride + lane, sums[i]);
        }
    }
}

/* These define a scheme's entry points, each specialised for its transforms and sizes. Sums are always FP32, so the one
 * for the output serves both types. */
#define DEFINE_FOR_TYPE(prefix, type, name, side, stride, points, weight_points)                               \
    static void prefix##_weights(float *to, int64_t point_stride, tern_plain_weights from, int64_t channels) { \
        transform_weights(name##_weights, type, weight_points, to, point_stride, from, channels);              \
    }                                                                                                          \
    static void prefix##_direct(const tern_direct_tile *tile) {                                                \
        convolve_directly(name##_taps, type, side, stride, weight_points, tile);                               \
    }
#define DEFINE_INPUT(prefix, type, name, points)                                                                \
    static float prefix##_input(float *to, int64_t point_stride, const char *const *pixels, int64_t channels) { \
        return transform_input(name##_input, type, points, to, point_stride, pixels, channels);                 \
    }
#define DEFINE(name, side, stride, points, weight_points)                                                 \
    DEFINE_FOR_TYPE(name##_all, TERN_FLOAT32, name, side, stride, points, weight_points)                  \
    DEFINE_INPUT(name##_all, TERN_FLOAT32, name, points)                                                  \
    static void name##_all_output(float *to, int64_t row_stride, const float *from, int64_t point_stride, \
                                  int64_t pitch, int64_t tiles) {                                         \
        transform_output(name##_output, side, points, to, row_stride, from, point_stride, pitch, tiles);  \
    }
TERN_WINOGRAD_SCHEMES(DEFINE)

#define ROW(name, ...) {name##_all_weights, name##_all_input, name##_all_output, name##_all_direct},
const tern_winograd_kernels FOR_ISA(tern_winograd)[] = {TERN_WINOGRAD_SCHEMES(ROW)};

#ifdef VEC_HAS_HALVES
#define half_strided_weights strided_weights
#define half_strided_taps strided_taps
#define DEFINE_HALF(name, ...) DEFINE_FOR_TYPE(name##_half, TERN_FLOAT16, half_##name, __VA_ARGS__)
TERN_HALF_WINOGRAD_SCHEMES(DEFINE_HALF)
DEFINE_INPUT(strided_half, TERN_FLOAT16, strided, 9)
#define four_half_input tern_four_input_of_halves

#define HALF_ROW(name, ...) {name##_half_weights, name##_half_input, name##_all_output, name##_half_direct},
const tern_winograd_kernels tern_large_winograd_of_halves[] = {TERN_HALF_WINOGRAD_SCHEMES(HALF_ROW)};
#endif
