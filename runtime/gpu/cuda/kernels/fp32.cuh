/* The FP32 microkernel of the tuned GEMM, by outer products in registers: up to 8 x 8 sums in each lane, and 16
 * loads for every 256 multiply-adds. */
#ifndef TERN_KERNELS_FP32_CUH
#define TERN_KERNELS_FP32_CUH

#include "tiled_gemm.cuh"

template <int ROWS, int COLUMNS> struct fp32_math : scalar_math<ROWS, COLUMNS> {
    typedef uint element;
    CONSTANT INTERLEAVED = 1;
    CONSTANT LANE_ROWS = ROWS / 8;
    CONSTANT LANE_COLUMNS = COLUMNS / 4;

    void multiply(shared_address left, shared_address right) {
        UNROLLED_FOR (chunk, LINE_CHUNKS) {
            vec4 a[LANE_ROWS];
            UNROLLED_FOR (i, LANE_ROWS) {
                a[i] = REAL(this->read_row(left, i, chunk));
            }
            UNROLLED_FOR (j, LANE_COLUMNS) {
                vec4 b = REAL(this->read_column(right, j, chunk));
                UNROLLED_FOR (k, 4) {
                    UNROLLED_FOR (i, LANE_ROWS) {
                        vec2 &pair = this->sums[(i * LANE_COLUMNS + j) / 2];
                        pair[j % 2] = fma(a[i][k], b[k], pair[j % 2]);
                    }
                }
            }
        }
    }
};

#endif
