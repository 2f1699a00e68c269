/* The microkernel for the tensor cores of Orin and later GPUs.
 *
 * One `mma` multiplies 16 rows by 8 columns, through 32 bytes of the depth (two chunks), in FP16 or int8. One
 * `ldmatrix` loads four matrices, each of which is one chunk of eight lines, and gives every lane a word of each.
 * That makes one left fragment, or two right ones. The pictures show the word that each matrix goes to, and the
 * lanes that give its lines' addresses:
 *
 *     Left, a       first chunk       second chunk
 *     rows 0-7      x, lanes 0-7      z, lanes 16-23
 *     rows 8-15     y, lanes 8-15     w, lanes 24-31
 *
 *     Right, b      first chunk       second chunk
 *     columns 0-7   x, lanes 0-7      y, lanes 8-15      b.lo, for one `mma`
 *     columns 8-15  z, lanes 16-23    w, lanes 24-31     b.hi, for the next
 *
 * Within a matrix, lane n receives word n % 4 of line n / 4. The sums lie as lane_grid in shared_tiles.cuh shows:
 * `upper` is the lane's pair in rows 0-7, and `lower` its pair in rows 8-15. */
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
    CONSTANT INTERLEAVED = 1;
    CONSTANT ROW_FRAGMENTS = ROWS / 16;
    CONSTANT COLUMN_FRAGMENTS = COLUMNS / 8;

    static uint left_chunk(int lane) {
        return chunk_offset(lane & 15, lane >> 4);
    }

    static uint right_chunk(int lane) {
        return chunk_offset((lane & 7) + (lane >> 4) * 8, lane >> 3 & 1);
    }

    void multiply(shared_address left, shared_address right) {
        UNROLLED_FOR (chunk_pair, 2) {
            uvec4 a[ROW_FRAGMENTS];
            uvec4 b[COLUMN_FRAGMENTS / 2];
            UNROLLED_FOR (i, ROW_FRAGMENTS) {
                a[i] = load_matrices(other_chunk(left, 2 * chunk_pair) + 16 * i * LINE_BYTES);
            }
            UNROLLED_FOR (j, COLUMN_FRAGMENTS / 2) {
                b[j] = load_matrices(other_chunk(right, 2 * chunk_pair) + 16 * j * LINE_BYTES);
            }
            UNROLLED_FOR (i, ROW_FRAGMENTS) {
                UNROLLED_FOR (j, COLUMN_FRAGMENTS) {
                    int upper = 2 * i * COLUMN_FRAGMENTS + j;
                    int lower = (2 * i + 1) * COLUMN_FRAGMENTS + j;
                    mma(this->sums[upper], this->sums[lower], a[i], j % 2 == 0 ? b[j / 2].lo : b[j / 2].hi);
                }
            }
        }
    }
};

/* Only the slower loaders need so many registers that just two groups fit. */
#define MMA_ENTRY(name, rows, columns, loader) \
    ENTRY(name, (loader) == TERN_LOADER_ALIGNED ? 3 : 2, tiled_gemm<ampere_math, rows, columns, loader>)

#endif
