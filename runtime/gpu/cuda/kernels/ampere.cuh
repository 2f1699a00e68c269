/* The tensor cores of Orin and later GPUs.
 *
 * One `mma` multiplies 16 rows by 8 columns, through 32 bytes of the depth, in FP16 or in levels. `ldmatrix` deals four
 * matrices of 8 chunks from shared memory out to the lanes as it wants them: all of one left fragment, or two right
 * ones. */
#ifndef TERN_KERNELS_AMPERE_CUH
#define TERN_KERNELS_AMPERE_CUH

#include "tiled_gemm.cuh"

/* Lanes 8j to 8j + 7 give the lines of matrix j. */
uvec4 load_matrices(shared_address own_line) {
    uint x, y, z, w;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                 : "r"(own_line)
                 : "memory");
    return uvec4(x, y, z, w);
}

/* The two pairs of sums are eight rows apart. */
void mma(vec2 &upper, vec2 &lower, uvec4 a, uvec2 b) {
    float d[] = {upper.x, upper.y, lower.x, lower.y};
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
                 "{%0, %1, %2, %3};"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    upper = vec2(d[0], d[1]);
    lower = vec2(d[2], d[3]);
}

void mma(ivec2 &upper, ivec2 &lower, uvec4 a, uvec2 b) {
    int d[] = {upper.x, upper.y, lower.x, lower.y};
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
                 "{%0, %1, %2, %3};"
                 : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    upper = ivec2(d[0], d[1]);
    lower = ivec2(d[2], d[3]);
}

template <class Element, class Sum, int ROWS, int COLUMNS> struct ampere_cores : lane_grid<ROWS, COLUMNS, Sum> {
    typedef Element element;
    CONSTANT INTERLEAVED = 1, DOWN = ROWS / 16, ACROSS = COLUMNS / 8;

    static uint left_chunk(int lane) {
        return chunk_offset(lane & 15, lane >> 4);
    }
    static uint right_chunk(int lane) {
        return chunk_offset((lane & 7) + (lane >> 4) * 8, lane >> 3 & 1);
    }

    void multiply(shared_address left, shared_address right) {
        UNROLLED_FOR (half, 2) {
            uvec4 a[DOWN], b[ACROSS / 2];
            UNROLLED_FOR (i, DOWN) {
                a[i] = load_matrices(other_chunk(left, 2 * half) + 16 * i * LINE_BYTES);
            }
            UNROLLED_FOR (j, ACROSS / 2) {
                b[j] = load_matrices(other_chunk(right, 2 * half) + 16 * j * LINE_BYTES);
            }
            UNROLLED_FOR (i, DOWN) {
                UNROLLED_FOR (j, ACROSS) {
                    mma(this->sums[2 * i * ACROSS + j], this->sums[(2 * i + 1) * ACROSS + j], a[i],
                        j % 2 == 0 ? b[j / 2].lo : b[j / 2].hi);
                }
            }
        }
    }
};

/* Only the largest tile and the slower feeds need so many registers that just two groups fit. */
#define MMA_ENTRY(name, rows, columns, loader)                                            \
    ENTRY(name, (rows) * (columns) > 128 * 64 || (loader) != TERN_LOADER_ALIGNED ? 2 : 3, \
          tiled_gemm<ampere_math, rows, columns, loader>)

#endif
