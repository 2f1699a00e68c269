/* What the *streaming* kernels share. They do the commonest cases of steps that wait for memory: each thread starts a
 * burst of wide loads before it uses any, and looks at an operand's type once for the whole burst. Vulkan gets as much
 * from the portable kernels, since it compiles them for each shape. */
#ifndef TERN_KERNELS_STREAMS_CUH
#define TERN_KERNELS_STREAMS_CUH

#include "shared_tiles.cuh"
#include "stream_parameters.h"

CONSTANT BURST = TERN_BURST;

/* Reads whole quads. Only FP32 may have strides within a quad, or be unaligned, as a caller's buffer may. */
template <int COUNT, class Operand> void read_burst(const bound<Operand> &from, const int *at, vec4 *quads) {
    if (from.is_int8()) {
        UNROLLED_FOR (i, COUNT) {
            quads[i] = dequantize_int8x4(from.template fetch<uint>(from.byte_at(at[i])), from.layout);
        }
    } else if (from.is_half()) {
        UNROLLED_FOR (i, COUNT) {
            uvec2 halves = from.template fetch<uvec2>(from.half_at(at[i]));
            quads[i] = half4_to_float(halves.x, halves.y);
        }
    } else if (from.has_vectors_of(4)) {
        UNROLLED_FOR (i, COUNT) {
            quads[i] = REAL(from.template fetch<uvec4>(from.word_at(at[i])));
        }
    } else {
        UNROLLED_FOR (i, 4 * COUNT) {
            quads[i / 4][i % 4] =
                REAL(from.template fetch<uint>(from.word_at(at[i / 4] + i % 4 * from.layout.quad_stride)));
        }
    }
}

/* Writes the first `count` of them, likewise. */
template <int COUNT> void write_burst(const bound<tern_out> &to, const int *at, const vec4 *quads, int count) {
    auto for_each_quad = [count](auto write_one) {
        UNROLLED_FOR (i, COUNT) {
            if (i == 0 || i < count) {
                write_one(i);
            }
        }
    };
    if (to.is_int8()) {
        for_each_quad([&](int i) {
            uvec4 x = BITS(quads[i]);
            global<uint>(to.byte_at(at[i])) =
                pack_int8x4(uvec4(to.quantized(x.x), to.quantized(x.y), to.quantized(x.z), to.quantized(x.w)));
        });
    } else if (to.is_half()) {
        for_each_quad([&](int i) {
            global<uvec2>(to.half_at(at[i])) =
                uvec2(float_to_half2(quads[i].x, quads[i].y), float_to_half2(quads[i].z, quads[i].w));
        });
    } else if (to.has_vectors_of(4)) {
        for_each_quad([&](int i) { global<vec4>(to.word_at(at[i])) = quads[i]; });
    } else {
        for_each_quad([&](int i) {
            UNROLLED_FOR (j, 4) {
                global<float>(to.word_at(at[i] + j * to.layout.quad_stride)) = quads[i][j];
            }
        });
    }
}

/* Adds up the quads of the threads whose numbers agree in the lowest `column_bits`, in a fixed order. There are at most
 * 32 columns. */
vec4 total_of_column(vec4 x, int column_bits) {
    static __attribute__((shared)) vec4 totals[THREADS];
#pragma nounroll
    for (int lane_bit = 1 << column_bits; lane_bit < WARP; lane_bit *= 2) {
        UNROLLED_FOR (i, 4) {
            x[i] += from_other_lane(x[i], lane_bit);
        }
    }
    totals[thread_index()] = x;
    barrier();
    int lane = thread_index() % WARP;
    return (totals[lane] + totals[WARP + lane]) + (totals[2 * WARP + lane] + totals[3 * WARP + lane]);
}

#endif
