/* The int8 image for Xavier, with the microkernel for its tensor cores.
 *
 * They take int8 only through `wmma`, which multiplies 16x16 by 16x16 and does not say which lane holds what. So
 * whole matrices are loaded from shared memory and stored to it. `wmma` cannot follow a swizzle, so each block of 16
 * lines is stored chunk by chunk, which makes every matrix 256 adjacent bytes:
 *
 *     byte 0       chunk 0 of [line 0][line 1] ... [line 15]
 *     byte 256     chunk 1 of [line 0][line 1] ... [line 15]
 *     ...
 *     byte 1024    chunk 0 of [line 16] ... [line 31]
 */
#define INT8_STORAGE
#include "map_chain.cuh"
#include "portable.cuh"
#include "stream_lines.cuh"
#include "tiled_gemm.cuh"

enum { SIDE = 16, MATRIX_BYTES = SIDE * CHUNK_BYTES };

uvec2 load_left(shared_address at) {
    uint x, y;
    asm volatile("wmma.load.a.sync.aligned.row.m16n16k16.shared.s8 {%0, %1}, [%2], %3;"
                 : "=r"(x), "=r"(y)
                 : "r"(at), "r"(int(CHUNK_BYTES))
                 : "memory");
    return uvec2(x, y);
}

uvec2 load_right(shared_address at) {
    uint x, y;
    asm volatile("wmma.load.b.sync.aligned.col.m16n16k16.shared.s8 {%0, %1}, [%2], %3;"
                 : "=r"(x), "=r"(y)
                 : "r"(at), "r"(int(CHUNK_BYTES))
                 : "memory");
    return uvec2(x, y);
}

/* `sums` points to the lane's four pairs of one fragment. */
void mma(ivec2 *sums, uvec2 a, uvec2 b) {
    int d[8];
    UNROLLED_FOR (i, 8) {
        d[i] = sums[i / 2][i % 2];
    }
    asm volatile("wmma.mma.sync.aligned.row.col.m16n16k16.s32.s8.s8.s32 {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9}, "
                 "{%10, %11}, {%0, %1, %2, %3, %4, %5, %6, %7};"
                 : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3]), "+r"(d[4]), "+r"(d[5]), "+r"(d[6]), "+r"(d[7])
                 : "r"(a.x), "r"(a.y), "r"(b.x), "r"(b.y));
    UNROLLED_FOR (i, 4) {
        sums[i] = ivec2(d[2 * i], d[2 * i + 1]);
    }
}

void store_sums(shared_address at, int row_words, const ivec2 *s) {
    asm volatile(
        "wmma.store.d.sync.aligned.row.m16n16k16.shared.s32 [%0], {%1, %2, %3, %4, %5, %6, %7, %8}, %9;" ::"r"(at),
        "r"(s[0].x), "r"(s[0].y), "r"(s[1].x), "r"(s[1].y), "r"(s[2].x), "r"(s[2].y), "r"(s[3].x), "r"(s[3].y),
        "r"(row_words)
        : "memory");
}

template <int ROWS, int COLUMNS> struct wmma_math {
    typedef signed char element;
    CONSTANT INTERLEAVED = 1;
    CONSTANT ROW_FRAGMENTS = ROWS / SIDE;
    CONSTANT COLUMN_FRAGMENTS = COLUMNS / SIDE;
    CONSTANT PAIRS = 4 * ROW_FRAGMENTS * COLUMN_FRAGMENTS;
    static constexpr bool IS_OPAQUE = true;
    ivec2 sums[PAIRS];

    /* The byte offset of a chunk in a tile, as in the picture above. */
    static uint place(int line, int chunk) {
        return uint(line / SIDE * SIDE * LINE_BYTES + chunk * MATRIX_BYTES + line % SIDE * CHUNK_BYTES);
    }

    static uint left_chunk(int) {
        return 0;
    }

    static uint right_chunk(int) {
        return 0;
    }

    void multiply(shared_address left, shared_address right) {
        UNROLLED_FOR (chunk, LINE_CHUNKS) {
            uvec2 a[ROW_FRAGMENTS];
            uvec2 b[COLUMN_FRAGMENTS];
            UNROLLED_FOR (i, ROW_FRAGMENTS) {
                a[i] = load_left(left + place(SIDE * i, chunk));
            }
            UNROLLED_FOR (j, COLUMN_FRAGMENTS) {
                b[j] = load_right(right + place(SIDE * j, chunk));
            }
            UNROLLED_FOR (i, ROW_FRAGMENTS * COLUMN_FRAGMENTS) {
                mma(&sums[4 * i], a[i / COLUMN_FRAGMENTS], b[i % COLUMN_FRAGMENTS]);
            }
        }
    }

    /* Stores the warp's sums row by row. `pitch` is in bytes. */
    void put_sums(shared_address at, int pitch) const {
        UNROLLED_FOR (i, ROW_FRAGMENTS * COLUMN_FRAGMENTS) {
            store_sums(at + SIDE * (i / COLUMN_FRAGMENTS * pitch + i % COLUMN_FRAGMENTS * sizeof(int)),
                       pitch / sizeof(int), &sums[4 * i]);
        }
    }
};

END_IMAGE

#define WMMA_ENTRY(name, rows, columns, loader) ENTRY(name, 2, tiled_gemm<wmma_math, rows, columns, loader>)

TERN_INT8_CAPABLE_KERNELS(PORTABLE_ENTRY)
TERN_INT8_KERNELS(PORTABLE_ENTRY, WMMA_ENTRY)
TERN_VOLTA_TILES(WMMA_ENTRY, int8)
