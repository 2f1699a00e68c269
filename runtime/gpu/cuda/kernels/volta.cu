/* The FP16 image for Xavier's tensor cores.
 *
 * One `mma.m8n8k4` is four products of 8x4 by 4x8, which here make up 16x16 results. Each lane gives it four elements
 * of one row and of one column, so a chunk from shared memory feeds two of them. */
#include "attention.cuh"
#include "tiled_gemm.cuh"

/* The four pairs of sums follow each other. */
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
    CONSTANT INTERLEAVED = 1, DOWN = ROWS / 16, ACROSS = COLUMNS / 16, PAIRS = 4 * DOWN * ACROSS;
    CONSTANT ROW_LANE_BITS = 2 | 8;
    static constexpr bool IS_OPAQUE = false;
    vec2 sums[PAIRS];

    /* Bits 2 and 3 of a lane say which of the four products it is in. Bit 2 picks among the rows, so that eight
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
        return ivec2(pair / 4 / ACROSS * 16 + pair % 2 * 2, pair / 4 % ACROSS * 16 + pair / 2 % 2 * 4);
    }

    void multiply(shared_address left, shared_address right) {
        UNROLLED_FOR (chunk, LINE_CHUNKS) {
            uvec4 a[DOWN], b[ACROSS];
            UNROLLED_FOR (i, DOWN) {
                a[i] = read_chunk(other_chunk(left, chunk), 16 * i * LINE_BYTES);
            }
            UNROLLED_FOR (j, ACROSS) {
                b[j] = read_chunk(other_chunk(right, chunk), 16 * j * LINE_BYTES);
            }
            UNROLLED_FOR (i, DOWN * ACROSS) {
                mma(&sums[4 * i], a[i / ACROSS].lo, b[i % ACROSS].lo);
            }
            UNROLLED_FOR (i, DOWN * ACROSS) {
                mma(&sums[4 * i], a[i / ACROSS].hi, b[i % ACROSS].hi);
            }
        }
    }
};

END_IMAGE

#define MMA_ENTRY(name, rows, columns, loader) ENTRY(name, 2, tiled_gemm<volta_math, rows, columns, loader>)

TERN_MMA_TILES(MMA_ENTRY)
ENTRY(attention_mma, 2, tiled_attention<volta_math>)
