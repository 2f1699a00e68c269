/* The swizzled tiles in which the tuned GEMMs keep one depth step of their operands in shared memory, and the
 * interface of the microkernels that read them.
 *
 * A *line* is one row of the left operand or one column of the right. It holds a depth step of 64 bytes, as four
 * *chunks* of 16 bytes, c0 to c3. So two lines span the 32 banks. An XOR swizzle stores chunk c at place c ^ (line /
 * 2 % 4):
 *
 *     banks         0-3  4-7  8-11 12-15             16-19 20-23 24-27 28-31
 *     line 0      [ c0   c1   c2   c3 ]     line 1  [ c0    c1    c2    c3 ]
 *     line 2      [ c1   c0   c3   c2 ]     line 3  [ c1    c0    c3    c2 ]
 *     line 4      [ c2   c3   c0   c1 ]     line 5  [ c2    c3    c0    c1 ]
 *     line 6      [ c3   c2   c1   c0 ]     line 7  [ c3    c2    c1    c0 ]     The pattern then repeats.
 *
 * Eight lanes that read the same chunk of eight neighbouring lines thus meet no bank conflict, and no line needs
 * padding. */
#ifndef TERN_KERNELS_SHARED_TILES_CUH
#define TERN_KERNELS_SHARED_TILES_CUH

#include "prelude.cuh"

enum { WARP = 32, CHUNK_BYTES = 16, LINE_BYTES = TERN_STEP_BYTES, LINE_CHUNKS = LINE_BYTES / CHUNK_BYTES };

/* An address in shared memory. */
typedef uint shared_address;

shared_address address_of(void *shared) {
    return uint(address((__attribute__((address_space(3))) char *)shared));
}

/* The compiler makes a constant `offset` part of the instruction. */
template <class T> __attribute__((address_space(3))) T &in_shared(shared_address at, int offset = 0) {
    return *(__attribute__((address_space(3))) T *)((__attribute__((address_space(3))) char *)address(at) + offset);
}

/* Left to itself, clang may split this into four loads. */
uvec4 read_chunk(shared_address at, int offset) {
    uint x, y, z, w;
    asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4+%5];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                 : "r"(at), "n"(offset)
                 : "memory");
    return uvec4(x, y, z, w);
}

/* Exchanges x with the lane whose number differs in `lane_bit`. */
float from_other_lane(float x, int lane_bit) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(x) : "r"(lane_bit));
    return x;
}

/* The byte offset of a chunk in a swizzled tile. */
uint chunk_offset(int line, int chunk) {
    int swizzle = (line >> 1) & 3;
    return uint(line * LINE_BYTES + (chunk ^ swizzle) * CHUNK_BYTES);
}

/* From the address of a chunk, that of the one whose number differs by XOR with `chunk`, in the same line. Lines that
 * are a multiple of eight apart are permuted alike. */
shared_address other_chunk(shared_address at, int chunk) {
    return at ^ uint(chunk * CHUNK_BYTES);
}

/* A *math* class is a microkernel: it multiplies one depth step into a warp's ROWS x COLUMNS sums. Each lane keeps
 * its sums in pairs of neighbouring columns. The class has these members:
 *
 *   element                    the type of the operands
 *   INTERLEAVED                how many filters alternate in the packed weights
 *   left_chunk, right_chunk    the offset of the first chunk that a lane reads, from the warp's first line
 *   multiply                   adds a depth step to the sums, given the addresses of those chunks
 *   sums, origin, pair_offset  a lane's pair i is at origin(lane) + pair_offset(i), as a row and a column
 *   ROW_LANE_BITS              the bits in which the numbers of the lanes that share a row differ
 *   IS_OPAQUE                  whether the hardware hides which lane has which sum. If so, the class has `place` and
 *                              `put_sums` instead of origin, pair_offset and ROW_LANE_BITS
 *
 * Most derive from lane_grid, which lays sums out as Ampere's tensor cores do. Each block of 8 x 8 results gives one
 * pair to every lane, and the blocks are numbered row by row. These are the lanes' numbers:
 *
 *     columns   0-1  2-3  4-5  6-7 | 8-9 ...
 *     row 0      0    1    2    3  |  0
 *     row 1      4    5    6    7  |  4
 *     ...           pair 0         |  pair 1
 *     row 7     28   29   30   31  | 28
 *     -----------------------------+--------
 *     row 8      0    1    2    3  |
 *     ...       pair LANE_PAIRS    |
 */
template <int ROWS, int COLUMNS, class Sum = float> struct lane_grid {
    CONSTANT LANE_ROWS = ROWS / 8;
    CONSTANT LANE_PAIRS = COLUMNS / 8;
    CONSTANT PAIRS = LANE_ROWS * LANE_PAIRS;
    CONSTANT ROW_LANE_BITS = 1 | 2;
    static constexpr bool IS_OPAQUE = false;
    vector<Sum, 2> sums[PAIRS];

    static ivec2 origin(int lane) {
        return ivec2(lane >> 2, 2 * (lane & 3));
    }

    static ivec2 pair_offset(int pair) {
        return ivec2(pair / LANE_PAIRS * 8, pair % LANE_PAIRS * 8);
    }
};

/* Without tensor cores, a lane reads the lines of its own sums. */
template <int ROWS, int COLUMNS> struct scalar_math : lane_grid<ROWS, COLUMNS> {
    static uint left_chunk(int lane) {
        return chunk_offset(lane >> 2, 0);
    }

    static uint right_chunk(int lane) {
        return chunk_offset(2 * (lane & 3), 0);
    }

    /* `row` counts the lane's own rows, which are eight lines apart. */
    static uvec4 read_row(shared_address left, int row, int chunk) {
        return read_chunk(other_chunk(left, chunk), 8 * row * LINE_BYTES);
    }

    /* `column` counts the lane's own columns, which come in pairs that are eight lines apart. */
    static uvec4 read_column(shared_address right, int column, int chunk) {
        int line = column / 2 * 8 + column % 2;
        return read_chunk(other_chunk(right, chunk), line * LINE_BYTES);
    }
};

#endif
