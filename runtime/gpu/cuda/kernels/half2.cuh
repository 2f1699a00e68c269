/* The `half2` microkernel of the tuned GEMM: FP16 arithmetic on pairs, which doubles the rate of a Nano or a TX2.
 *
 * Partial sums are in FP16, and are added to a total in FP32 after 32 terms, which bounds their error. A pair of
 * them is two neighbouring columns, so the weights have each two filters (f, g) interleaved. A depth step of those
 * fills two lines:
 *
 *                   chunk 0                        chunk 1     chunk 2     chunk 3
 *     even line   [ f0 g0 f1 g1 f2 g2 f3 g3 ]    [ 4 .. 7 ]  [ 8 .. 11]  [12 .. 15]
 *     odd line    [ f16 g16 ...     f19 g19 ]    [20 .. 23]  [24 .. 27]  [28 .. 31]
 */
#ifndef TERN_KERNELS_HALF2_CUH
#define TERN_KERNELS_HALF2_CUH

#include "tiled_gemm.cuh"

#define HALF2_OPERATION(name, instruction)                               \
    uint name(uint a, uint b) {                                          \
        uint result;                                                     \
        asm(instruction " %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b)); \
        return result;                                                   \
    }
HALF2_OPERATION(half2_add, "add.rn.f16x2")
HALF2_OPERATION(half2_subtract, "sub.rn.f16x2")
HALF2_OPERATION(half2_multiply, "mul.rn.f16x2")

uint half2_fma(uint a, uint b, uint c) {
    uint result;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

/* Element k of a chunk, in both halves. ptxas folds this into the instructions that use it. */
uint broadcast_half(uvec4 chunk, int k) {
    half_bits low;
    half_bits high;
    asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(chunk[k / 2]));
    return k % 2 == 0 ? join_halves(low, low) : join_halves(high, high);
}

template <int ROWS, int COLUMNS> struct half2_math : scalar_math<ROWS, COLUMNS> {
    typedef half_bits element;
    CONSTANT INTERLEAVED = 2;
    CONSTANT LANE_ROWS = ROWS / 8;
    CONSTANT LANE_PAIRS = COLUMNS / 8;

    /* A chunk of the left operand is eight elements deep, and so meets two chunks of the right. */
    void multiply(shared_address left, shared_address right) {
        uint partial[LANE_ROWS][LANE_PAIRS];
        UNROLLED_FOR (chunk, LINE_CHUNKS) {
            uvec4 a[LANE_ROWS];
            uvec4 b[LANE_PAIRS];
            UNROLLED_FOR (i, LANE_ROWS) {
                a[i] = this->read_row(left, i, chunk);
            }
            UNROLLED_FOR (k, 8) {
                UNROLLED_FOR (j, LANE_PAIRS) {
                    if (k % 4 == 0) {
                        b[j] = this->read_column(right, 2 * j + chunk / 2, 2 * (chunk % 2) + k / 4);
                    }
                }
                UNROLLED_FOR (i, LANE_ROWS) {
                    uint factor = broadcast_half(a[i], k);
                    UNROLLED_FOR (j, LANE_PAIRS) {
                        /* The first term starts the partial sum, which saves clearing it. */
                        partial[i][j] = chunk + k == 0 ? half2_multiply(factor, b[j][k % 4])
                                                       : half2_fma(factor, b[j][k % 4], partial[i][j]);
                    }
                }
            }
        }
        UNROLLED_FOR (pair, LANE_ROWS * LANE_PAIRS) {
            this->sums[pair] += half2_to_float(partial[pair / LANE_PAIRS][pair % LANE_PAIRS]);
        }
    }
};

#endif
