/* FP16 arithmetic on pairs, which doubles the rate of a Nano or a TX2.
 *
 * A pair of partial sums is two neighbouring columns, so the weights have each two filters interleaved. Partial sums
 * join a total in FP32 after 32 terms, which bounds their error. */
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
uint doubled(uvec4 chunk, int k) {
    half_bits low, high;
    asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(chunk[k / 2]));
    return k % 2 == 0 ? join_halves(low, low) : join_halves(high, high);
}

template <int ROWS, int COLUMNS> struct half2_math : scalar_math<ROWS, COLUMNS> {
    typedef half_bits element;
    CONSTANT INTERLEAVED = 2, LANE_ROWS = ROWS / 8, LANE_PAIRS = COLUMNS / 8;

    /* The two lines of a pair of columns hold the first and the second half of the step, four elements to a chunk. */
    void multiply(shared_address left, shared_address right) {
        uint partial[LANE_ROWS][LANE_PAIRS];
        UNROLLED_FOR (chunk, LINE_CHUNKS) {
            uvec4 a[LANE_ROWS], b[LANE_PAIRS];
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
                    uint factor = doubled(a[i], k);
                    UNROLLED_FOR (j, LANE_PAIRS) {
                        partial[i][j] = chunk + k == 0 ? half2_multiply(factor, b[j][k % 4])
                                                       : half2_fma(factor, b[j][k % 4], partial[i][j]);
                    }
                }
            }
        }
        UNROLLED_FOR (pair, LANE_ROWS * LANE_PAIRS) {
            this->sums[pair] += widen_pair(partial[pair / LANE_PAIRS][pair % LANE_PAIRS]);
        }
    }
};

#endif
