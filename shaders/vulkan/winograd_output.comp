// The last launch of Winograd's method in FP16. A thread transforms one tile's sums back to pixels, A^T m A, for a quad
// of filters, and applies the epilogue.
//
// An output of F(2x2, 3x3) is made from its own window alone. One of F(4x4, 3x3) has terms from the whole tile, which
// cancel only to within rounding, and its points may overflow. So a pixel that is not finite, or is tiny beside the
// sums that it came from, is *doubtful*, and is redone as a direct convolution in FP32.
#include "epilogue.glsl"
#include "space.glsl"
#include "winograd.glsl"

// A pixel is tiny if its results are all under this share of the tile's largest sum. On noise that is one in 10,000.
const float TINY_SHARE = 1.0F / 64.0F;

f16vec4 outputs[SIDE * SIDE];
f16vec2 largest_sums = f16vec2(0.0F);

// The matrix A^T. Its column for a point has that point's powers, and the point at infinity reaches the last output.
float coefficient(int output_index, int point) {
    if (point == 0) {
        return output_index == 0 ? 1.0F : 0.0F;
    }
    if (point == POINTS - 1) {
        return output_index == SIDE - 1 ? 1.0F : 0.0F;
    }
    float size = SIDE == 2 ? 1.0F : (point <= 2 ? NEAR : FAR);
    float value = point % 2 == 1 ? size : -size;
    float power = 1.0F;
    UNROLLED_FOR (i, MOST_SIDE) {
        power *= i < output_index ? value : 1.0F;
    }
    return power;
}

// A coefficient of 0 must not turn an infinity into a NaN.
f16vec4 add_term(f16vec4 sum, float factor, f16vec4 term) {
    return factor == 0.0F ? sum : fma(f16vec4(factor), term, sum);
}

// Multiplies one row of the sums by A^T. The points of each sign are added for an even power, and subtracted for an
// odd.
void transform_row(int row_at, out f16vec4 line[SIDE]) {
    f16vec4 m[POINTS];
    UNROLLED_FOR (i, POINTS) {
        m[i] = read_half_quad(sums, row_at + i * (p.sums.line_stride / 4));
        largest_sums = max(largest_sums, max(abs(m[i].xy), abs(m[i].zw)));
    }
    UNROLLED_FOR (x, SIDE) {
        // The point 0 reaches only the first output, and the point at infinity only the last.
        line[x] = f16vec4(0.0F);
        if (x == 0) {
            line[x] = m[0];
        } else if (x == SIDE - 1) {
            line[x] = m[POINTS - 1];
        }
        UNROLLED_FOR (pair, SIDE / 2) {
            int point = 2 * pair + 1;
            f16vec4 positive = m[point];
            f16vec4 negative = m[point + 1];
            bool is_even_power = x % 2 == 0;
            f16vec4 both = is_even_power ? positive + negative : positive - negative;
            line[x] = add_term(line[x], coefficient(x, point), both);
        }
    }
}

// Takes the points a row at a time, since the registers cannot hold them all beside the outputs.
void transform_sums(int sums_at) {
    UNROLLED_FOR (i, SIDE * SIDE) {
        outputs[i] = f16vec4(0.0F);
    }
    UNROLLED_FOR (row, POINTS) {
        f16vec4 line[SIDE];
        transform_row(sums_at + row * POINTS * (p.sums.line_stride / 4), line);
        UNROLLED_FOR (i, SIDE * SIDE) {
            outputs[i] = add_term(outputs[i], coefficient(i / SIDE, row), line[i % SIDE]);
        }
    }
}

float16_t largest_magnitude(f16vec4 x) {
    f16vec2 pair = max(abs(x.xy), abs(x.zw));
    return max(pair.x, pair.y);
}

// Returns a bit for each doubtful pixel.
uint find_doubtful_pixels() {
    const float16_t largest_finite = float16_t(65504.0F);
    float16_t largest = max(largest_sums.x, largest_sums.y);
    // max() may drop a NaN, but every point reaches one of the corners.
    vec4 corners = vec4(outputs[0]) + vec4(outputs[SIDE - 1]);
    corners += vec4(outputs[SIDE * (SIDE - 1)]) + vec4(outputs[SIDE * SIDE - 1]);
    if (!is_finite(corners.x + corners.y + corners.z + corners.w)) {
        return (1U << (SIDE * SIDE)) - 1U;
    }
    float16_t least = largest * float16_t(TINY_SHARE);
    uint doubtful = 0U;
    UNROLLED_FOR (i, SIDE * SIDE) {
        float16_t magnitude = largest_magnitude(outputs[i]);
        doubtful = magnitude < least || magnitude > largest_finite ? doubtful + (1U << i) : doubtful;
    }
    return doubtful;
}

// The plain weights are a row of filters for each tap and channel, and follow the transformed ones.
vec4 convolve_directly(Place here, ivec2 pixel) {
    vec4 sums = vec4(0.0F);
    [[dont_unroll]] for (int tap = 0; tap < 9; tap++) {
        ivec2 source = pixel + ivec2(tap / 3, tap % 3) - PAIR(p.tiling.pad);
        if (any(greaterThanEqual(uvec2(source), uvec2(PAIR(p.tiling.pixels.size))))) {
            continue;
        }
        int image_at = offset_of(image, here) + offset_in(p.tiling.pixels, source);
        int weights_at = p.plain_weights_at + offset_of(weights, here) + tap * p.channels * p.weights.line_stride;
        [[dont_unroll]] for (int channel = 0; channel < p.channels; channel += 4) {
            vec4 left = REAL(read(image, image_at + channel, 4));
            UNROLLED_FOR (i, 4) {
                vec4 right = REAL(read(weights, weights_at + (channel + i) * p.weights.line_stride, 4));
                sums = fma(vec4(left[i]), right, sums);
            }
        }
    }
    return sums;
}

ivec2 pixel_of(Place here, int i) {
    return first_output(here) + ivec2(i / SIDE, i % SIDE);
}

// The last tiles may overhang the result.
bool overhangs(ivec2 pixel) {
    ivec2 size = PAIR(p.result_pixels.size);
    bool is_below = size[ROW] % SIDE != 0 && pixel[ROW] >= size[ROW];
    bool is_beside = size[COLUMN] % SIDE != 0 && pixel[COLUMN] >= size[COLUMN];
    return is_below || is_beside;
}

void finish_pixel(Place here, ivec2 pixel, vec4 sums) {
    int residual_at = offset_of(residual, here) + offset_in(p.residual_pixels, pixel);
    int result_at = offset_of(result, here) + offset_in(p.result_pixels, pixel);
    finish(sums, 4 * here.at[0], residual_at, result_at, 4);
}

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), TILES_RANK);
    transform_sums(half_quad_of(sums, offset_of(sums, here)));
    uint doubtful = SIDE == 2 ? 0U : find_doubtful_pixels();
    UNROLLED_FOR (i, SIDE * SIDE) {
        if (!overhangs(pixel_of(here, i))) {
            finish_pixel(here, pixel_of(here, i), vec4(outputs[i]));
        }
    }
    // On Vulkan a result never takes its residual's place, so a pixel may be finished twice.
    [[dont_unroll]] for (; doubtful != 0U; doubtful &= doubtful - 1U) {
        ivec2 pixel = pixel_of(here, findLSB(doubtful));
        if (!overhangs(pixel)) {
            finish_pixel(here, pixel, convolve_directly(here, pixel));
        }
    }
}
