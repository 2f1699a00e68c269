/* The FP16 image for Xavier, with the microkernel for its tensor cores.
 *
 * One `mma.m8n8k4` is four independent multiplications of 8x4 by 4x8, which here make up a fragment of 16x16
 * results. Each lane gives it four elements of one row and of one column, so a chunk from shared memory is enough
 * for two of them. A lane has four pairs of sums in a fragment. These are the lanes' numbers:
 *
 *     columns   0-1  2-3  4-5  6-7   8-9 10-11 12-13 14-15
 *     row 0      0    2    0    2     8   10     8    10      pairs 0 (columns 0-3, 8-11) and 2 (the others)
 *     row 1      1    3    1    3     9   11     9    11
 *     row 2      0    2    0    2     8   10     8    10      pairs 1 and 3
 *     row 3      1    3    1    3     9   11     9    11
 *     rows 4-7   as rows 0-3, with 4 added to each lane
 *     rows 8-15  as rows 0-7, with 16 added to each lane
 */
#include "attention.cuh"
#include "tiled_gemm.cuh"

/* `sums` points to the lane's four pairs of one fragment. */
void mma(vec2 *sums, uvec2 a, uvec2 b) {
    float d[8];
    UNROLLED_FOR (i, 8) {
        d[i] = sums[i / 2][i % 2];
    }
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9}, "
                 "{%10, %11}, {%0, %1, %2, %3, %4, %5, %6, %7};"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
                 : "r"(a.x), "r"(a.y), "r"(b.x), "r"(b.y));
    UNROLLED_FOR (i, 4) {
        sums[i] = vec2(d[2 * i], d[2 * i + 1]);
    }
}

template <int ROWS, int COLUMNS> struct volta_math {
    typedef half_bits element;
    CONSTANT INTERLEAVED = 1;
    CONSTANT ROW_FRAGMENTS = ROWS / 16;
    CONSTANT COLUMN_FRAGMENTS = COLUMNS / 16;
    CONSTANT PAIRS = 4 * ROW_FRAGMENTS * COLUMN_FRAGMENTS;
    CONSTANT ROW_LANE_BITS = 2 | 8;
    static constexpr bool IS_OPAQUE = false;
    vec2 sums[PAIRS];

    /* Bits 2 and 3 of a lane say which of the four multiplications it is in. Bit 2 picks among the rows, so that eight
     * neighbouring lanes read eight neighbouring lines, and bit 3 picks among the columns. */
    static uint left_chunk(int lane) {
        return chunk_offset((lane & 7) + (lane >> 4) * 8, 0);
    }

    static uint right_chunk(int lane) {
        return chunk_offset((lane & 3) + (lane >> 4) * 4 + (lane & 8), 0);
    }

    static ivec2 origin(int lane) {
        return ivec2((lane & 5) + (lane >> 4) * 8, lane & 10);
    }

    static ivec2 pair_offset(int pair) {
        int fragment = pair / 4;
        int row = fragment / COLUMN_FRAGMENTS * 16 + pair % 2 * 2;
        int column = fragment % COLUMN_FRAGMENTS * 16 + pair / 2 % 2 * 4;
        return ivec2(row, column);
    }

    void multiply(shared_address left, shared_address right) {
        UNROLLED_FOR (chunk, LINE_CHUNKS) {
            uvec4 a[ROW_FRAGMENTS];
            uvec4 b[COLUMN_FRAGMENTS];
            UNROLLED_FOR (i, ROW_FRAGMENTS) {
                a[i] = read_chunk(other_chunk(left, chunk), 16 * i * LINE_BYTES);
            }
            UNROLLED_FOR (j, COLUMN_FRAGMENTS) {
                b[j] = read_chunk(other_chunk(right, chunk), 16 * j * LINE_BYTES);
            }
            UNROLLED_FOR (i, ROW_FRAGMENTS * COLUMN_FRAGMENTS) {
                mma(&sums[4 * i], a[i / COLUMN_FRAGMENTS].lo, b[i % COLUMN_FRAGMENTS].lo);
            }
            UNROLLED_FOR (i, ROW_FRAGMENTS * COLUMN_FRAGMENTS) {
                mma(&sums[4 * i], a[i / COLUMN_FRAGMENTS].hi, b[i % COLUMN_FRAGMENTS].hi);
            }
        }
    }
};

END_IMAGE

#define MMA_ENTRY(name, rows, columns, loader) ENTRY(name, 2, tiled_gemm<volta_math, rows, columns, loader>)

TERN_MMA_TILES(MMA_ENTRY)
TERN_VOLTA_TILES(MMA_ENTRY, mma)
ENTRY(attention_mma, 2, tiled_attention<volta_math>)
