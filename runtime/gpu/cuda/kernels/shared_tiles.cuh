/* How the tuned products keep a step of their operands in shared memory.
 *
 * A line is one row of the left operand or one column of the right, and holds a step of the depth in four chunks of 16
 * bytes. A line's chunks are permuted by XOR with its number, so that eight neighbouring lines have the same chunk in
 * eight different groups of banks. */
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

uint chunk_offset(int line, int chunk) {
    return uint(line * LINE_BYTES + (chunk ^ (line >> 1 & 3)) * CHUNK_BYTES);
}

/* From the address of a chunk, that of the one whose number differs by XOR with `chunk`, in the same line. Lines that
 * are a multiple of eight apart are permuted alike. */
shared_address other_chunk(shared_address at, int chunk) {
    return at ^ uint(chunk * CHUNK_BYTES);
}

/* Each kind of math multiplies a warp's ROWS x COLUMNS of a step, and keeps the sums in pairs of neighbouring columns.
 * It has these members:
 *
 *   element                    the type of the factors
 *   INTERLEAVED                how many filters alternate in the packed weights
 *   left_chunk, right_chunk    the first chunk that a lane reads, from the warp's first line
 *   multiply                   adds a step to the sums, given the addresses of those chunks
 *   sums, origin, pair_offset  a lane's pair i is at origin(lane) + pair_offset(i), as a row and a column
 *   ROW_LANE_BITS              the bits in which the lanes that share a row differ
 *   IS_OPAQUE                  whether the last two rows are unknown; it then has `place` for a chunk, and `put_sums`
 *
 * Most lay their sums out as Ampere's tensor cores do: the lanes are 8 x 4, and that pattern repeats. */
template <int ROWS, int COLUMNS, class Sum = float> struct lane_grid {
    CONSTANT LANE_ROWS = ROWS / 8, LANE_PAIRS = COLUMNS / 8, PAIRS = LANE_ROWS * LANE_PAIRS;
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

    static uvec4 read_row(shared_address left, int row, int chunk) {
        return read_chunk(other_chunk(left, chunk), 8 * row * LINE_BYTES);
    }

    static uvec4 read_column(shared_address right, int column, int chunk) {
        return read_chunk(other_chunk(right, chunk), (column / 2 * 8 + column % 2) * LINE_BYTES);
    }
};

#endif
