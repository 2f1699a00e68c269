/* The tuned GEMM: convolution as an implicit GEMM (im2col on the fly), for any microkernel `Math`. Every kernel with
 * a name such as gemm_mma_128x64 is an instance of this template; see shaders/README.md.
 *
 * A group computes ROWS x COLUMNS results, and its four warps divide those 2 x 2, or 4 x 1 if there are under 64
 * columns, or 1 x 4 if the rows cannot be halved. The main loop is a software pipeline: while one depth step is
 * multiplied, later ones are on their way to shared memory, by `cp.async` on Ampere and elsewhere through registers.
 * Each depth step takes one barrier, and one *stage* of shared memory, whose lines are laid out as shared_tiles.cuh
 * shows:
 *
 *     | stage 0                        | stage 1                        | stage 2, if any
 *     | ROWS left lines, COLUMNS right | ROWS left lines, COLUMNS right | ...
 *
 * The sums then pass through the same memory, so that each thread can finish eight neighbouring filters:
 *
 *     | ROWS pairs of offsets, in the result and the residual | PASS_ROWS rows of sums, SUMS_PITCH bytes apart |
 */
#ifndef TERN_KERNELS_TILED_GEMM_CUH
#define TERN_KERNELS_TILED_GEMM_CUH

#include "split_k.cuh"

#if __CUDA_ARCH__ >= 800
constexpr bool HAS_ASYNC_COPIES = true;
#else
constexpr bool HAS_ASYNC_COPIES = false;
#endif

/* Unless `present`, nothing is read and the chunk becomes zero. */
void start_copy(shared_address to, address from, bool present) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(present ? 16 : 0));
}

void commit_copies() {
    asm volatile("cp.async.commit_group;");
}

template <int STILL_PENDING> void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(STILL_PENDING) : "memory");
}

template <template <int, int> class Math, int ROWS, int COLUMNS, tern_gemm_loader LOADER>
struct tiled_gemm : kernel<tern_gemm_parameters> {
    using kernel::kernel;
#include "octets.cuh"
#include "tiles.glsl"

    static constexpr bool GATHERS = LOADER == TERN_LOADER_GATHERED;
    CONSTANT WARPS_ACROSS = ROWS % 16 != 0 ? 4 : COLUMNS >= 64 ? 2 : 1;
    CONSTANT WARPS_DOWN = THREADS / WARP / WARPS_ACROSS;
    CONSTANT WARP_ROWS = ROWS / WARPS_DOWN;
    CONSTANT WARP_COLUMNS = COLUMNS / WARPS_ACROSS;
    typedef Math<WARP_ROWS, WARP_COLUMNS> warp_math;
    typedef typename warp_math::element element;

    CONSTANT DEPTH_STEP = LINE_BYTES / sizeof(element); /* The elements in a line. */
    CONSTANT CHUNK = CHUNK_BYTES / sizeof(element);     /* The elements in a chunk. */
    CONSTANT INTERLEAVED = warp_math::INTERLEAVED;
    static constexpr bool IS_INT8 = sizeof(element) == 1;
    CONSTANT LINES_AT_ONCE = THREADS / LINE_CHUNKS; /* How many lines the group fills, at a chunk for each thread. */
    CONSTANT LEFT_LOADS = (ROWS + LINES_AT_ONCE - 1) / LINES_AT_ONCE;
    CONSTANT LEFT_LINES = LEFT_LOADS * LINES_AT_ONCE; /* Any past ROWS are loaded, but not multiplied. */
    CONSTANT RIGHT_LOADS = (COLUMNS + LINES_AT_ONCE - 1) / LINES_AT_ONCE;
    CONSTANT STAGE_BYTES = (LEFT_LINES + COLUMNS) * LINE_BYTES;
    CONSTANT MOST_SHARED_BYTES = 48 << 10;
    static constexpr bool ASYNC = HAS_ASYNC_COPIES && LOADER == TERN_LOADER_ALIGNED;
    CONSTANT STAGES = ASYNC && 3 * STAGE_BYTES <= MOST_SHARED_BYTES ? 3 : 2;
    CONSTANT PIPELINE_BYTES = STAGES * STAGE_BYTES;

    /* The epilogue reuses the stages' memory. If all the rows of sums do not fit there, it takes two passes of half
     * each. */
    CONSTANT OFFSETS_BYTES = ROWS * sizeof(ivec2);
    CONSTANT SUMS_PITCH = (COLUMNS + 8) * sizeof(float);
    CONSTANT PASSES = WARPS_DOWN == 1 || OFFSETS_BYTES + ROWS * SUMS_PITCH <= PIPELINE_BYTES ? 1 : 2;
    CONSTANT PASS_ROWS = ROWS / PASSES;
    CONSTANT EPILOGUE_BYTES = OFFSETS_BYTES + PASS_ROWS * SUMS_PITCH;

    CONSTANT SHARED_BYTES = EPILOGUE_BYTES > PIPELINE_BYTES ? EPILOGUE_BYTES : PIPELINE_BYTES;
    SHARED __attribute__((aligned(128))) char stages[SHARED_BYTES];

    Tile tile;
    warp_math math;
    typedef decltype(+math.sums[0]) sum_pair; /* FP32, or int32 for int8 operands. */

    /* This thread's place in its warp, and then its warp's first row and column in the tile. */
    int lane() const {
        return thread_index() % WARP;
    }

    int warp_row() const {
        return thread_index() / WARP / WARPS_ACROSS * WARP_ROWS;
    }

    int warp_column() const {
        return thread_index() / WARP % WARPS_ACROSS * WARP_COLUMNS;
    }

    /* ---- Loading ----
     * A thread fills the same chunk of every LINES_AT_ONCE-th line. */

    /* The first line that this thread fills. Either numbering keeps eight neighbouring threads on different banks. */
    int own_line() const {
        return warp_math::IS_OPAQUE ? thread_index() / WARP * 8 + thread_index() % 8 : thread_index() / LINE_CHUNKS;
    }

    int own_chunk() const {
        return (warp_math::IS_OPAQUE ? thread_index() / 8 : thread_index()) % LINE_CHUNKS;
    }

    /* A tile with few columns has no right line for some threads. */
    bool loads_right() const {
        return COLUMNS >= LINES_AT_ONCE || own_line() < COLUMNS;
    }

    /* These have an entry for each line that this thread loads. */
    address window_starts[LEFT_LOADS];  /* The corner of the row's window, which may be outside the image. */
    address filter_starts[RIGHT_LOADS]; /* The start of the column's weights. */
    uint window_bits[LEFT_LOADS];       /* The window's rows and columns that are in the padding; see tern_tap. */

    /* Gives the offset of a row's window, in elements, and the bits of its taps that are in the padding. */
    uvec2 window_of(int row) {
        Place here = locate_row(tile, row);
        ivec2 corner = window_corner(here);
        uint offset = uint(offset_of(image, here));
        uint outside = 1U << TERN_PAST_DEPTH_BIT;
        uint bit = 1;
        UNROLLED_FOR (axis, 2) {
            offset += uint(corner[axis]) * uint(p.pixels.strides[axis]);
            COMPACT_FOR (i, p.pointwise != 0 ? 0 : p.window.kernel[axis]) {
                if (uint(corner[axis] + i * p.window.dilation[axis]) >= uint(p.pixels.size[axis])) {
                    outside |= bit;
                }
                bit <<= 1;
            }
        }
        return uvec2(offset, outside);
    }

    /* The size of an element in global memory. The gathering loader may read FP16 for FP32 math. */
    int element_bytes(bool is_half) const {
        return GATHERS && is_half ? sizeof(half_bits) : sizeof(element);
    }

    address table_word(int at) const {
        return launch.tables + address(4LL * at);
    }

    /* Finds where depth k lies in a window, from the table of taps. Without packed weights there is no table, and no
     * window either. */
    tern_tap tap_of(int k) const {
        if (!has_packed_weights()) {
            int byte_offset = k * p.image.quad_stride * element_bytes(BOUND(image).is_half());
            bool is_past_depth = k >= p.depth;
            return {byte_offset, uint(is_past_depth) << TERN_PAST_DEPTH_BIT};
        }
        const uvec2 *table = (const uvec2 *)table_word(p.taps_at);
        uint index = GATHERS ? uint(k) : uint(k) / CHUNK;
        uvec2 entry = read_only(table + index);
        return {int(entry.x), entry.y};
    }

    /* Whether a tap of the thread's left line `load` is neither in the padding nor past the depth. */
    bool is_in_image(int load, tern_tap tap) const {
        return (window_bits[load] & tap.bits) == 0;
    }

    address tap_address(int load, tern_tap tap) const {
        return window_starts[load] + (long long)tap.byte_offset;
    }

    /* Fills window_starts, window_bits and filter_starts. Each window is worked out by one thread, and passed on
     * through the stage that is filled last. Filters past the end repeat the last. Where two filters are
     * interleaved, their two lines hold the two halves of a depth step. */
    void find_lines() {
        shared_address windows = address_of(stages) + (STAGES - 1) * STAGE_BYTES;
#pragma nounroll
        for (int row = thread_index(); row < LEFT_LINES; row += THREADS) {
            in_shared<uvec2>(windows + row * sizeof(uvec2)) = window_of(row);
        }
        barrier();
        UNROLLED_FOR (i, LEFT_LOADS) {
            uvec2 window = in_shared<uvec2>(windows + own_line() * sizeof(uvec2), i * LINES_AT_ONCE * sizeof(uvec2));
            window_starts[i] = BOUND(image).start + (long long)int(window.x) * element_bytes(BOUND(image).is_half());
            window_bits[i] = window.y;
        }
        UNROLLED_FOR (i, RIGHT_LOADS) {
            int column = min(tile.column + own_line() + i * LINES_AT_ONCE, p.columns - 1) / INTERLEAVED * INTERLEAVED;
            long long at = tile.group * p.weights_group_stride + column * p.weights.quad_stride +
                           own_line() % INTERLEAVED * DEPTH_STEP;
            filter_starts[i] = BOUND(weights).start + at * element_bytes(BOUND(weights).is_half());
        }
        if (LOADER == TERN_LOADER_ALIGNED) {
            next_tap = tap_of(tile.begin + own_chunk() * CHUNK);
        }
    }

    /* The depth steps come in order, so each one's tap is looked up during the one before, which hides the latency. */
    tern_tap next_tap;

    tern_tap take_tap(int k) {
        tern_tap tap = next_tap;
        next_tap = tap_of(k + DEPTH_STEP);
        return tap;
    }

    /* The address of this thread's chunk of packed weights, in the depth step that starts at first_k. */
    address filter_chunk(int load, int first_k) const {
        return filter_starts[load] + uint(first_k * INTERLEAVED + own_chunk() * CHUNK) * uint(sizeof(element));
    }

    /* Interleaved weights are always packed, and so are int8 ones. */
    bool has_packed_weights() const {
        return !GATHERS || INTERLEAVED > 1 || IS_INT8 || p.packed_weights != 0;
    }

    /* Where this thread's first chunk goes in a stage. */
    shared_address own_chunk_address(int stage) const {
        if constexpr (warp_math::IS_OPAQUE) {
            return address_of(stages) + stage + math.place(own_line(), own_chunk());
        }
        return address_of(stages) + stage + chunk_offset(own_line(), own_chunk());
    }

    /* Starts to copy this thread's chunks of a depth step to a stage. `cp.async` can pad only with zeros, so int8
     * padding is copied from a chunk of zero points that is packed with the weights. */
    void start_copies(int first_k, int stage) {
        int k = first_k + own_chunk() * CHUNK;
        tern_tap tap = take_tap(k);
        UNROLLED_FOR (i, LEFT_LOADS) {
            bool pads_with_int8 = IS_INT8 && !is_in_image(i, tap);
            start_copy(own_chunk_address(stage) + i * LINES_AT_ONCE * LINE_BYTES,
                       pads_with_int8 ? BOUND(weights).word_at(p.padding_at) : tap_address(i, tap),
                       IS_INT8 || is_in_image(i, tap));
        }
        UNROLLED_FOR (i, RIGHT_LOADS) {
            if (loads_right()) {
                start_copy(own_chunk_address(stage) + (LEFT_LINES + i * LINES_AT_ONCE) * LINE_BYTES,
                           filter_chunk(i, first_k), true);
            }
        }
    }

    /* Without `cp.async`, the next depth step waits in these registers while this one is multiplied. */
    uvec4 next_left[LEFT_LOADS];
    uvec4 next_right[RIGHT_LOADS];

    /* Fills next_left. A chunk is put together from loads of the type `Piece`, each of which has a tap of its own. */
    template <class Piece> void gather_left(int k) {
        constexpr int PIECES = CHUNK_BYTES / sizeof(Piece);
        Piece pieces[LEFT_LOADS][PIECES];
        Piece padding = Piece(IS_INT8 ? uint(p.image.zero & 0xff) * 0x01010101U : 0U);
        UNROLLED_FOR (j, PIECES) {
            tern_tap tap = GATHERS ? tap_of(k + j * (CHUNK / PIECES)) : take_tap(k);
            UNROLLED_FOR (i, LEFT_LOADS) {
                pieces[i][j] = is_in_image(i, tap) ? read_only((const Piece *)tap_address(i, tap)) : padding;
            }
        }
        UNROLLED_FOR (i, LEFT_LOADS) {
            next_left[i] = chunk_of(pieces[i]);
        }
    }

    static uvec4 chunk_of(const uvec4 *pieces) {
        return pieces[0];
    }

    static uvec4 chunk_of(const uvec2 *pieces) {
        return __builtin_shufflevector(pieces[0], pieces[1], 0, 1, 2, 3);
    }

    static uvec4 chunk_of(const uint *pieces) {
        return uvec4(pieces[0], pieces[1], pieces[2], pieces[3]);
    }

    static uvec4 chunk_of(const half_bits *pieces) {
        uvec4 chunk;
        UNROLLED_FOR (i, 4) {
            chunk[i] = join_halves(pieces[2 * i], pieces[2 * i + 1]);
        }
        return chunk;
    }

    /* Fills next_left from an FP16 image for FP32 math, as in a last layer without tensor cores. */
    void gather_left_from_half(int k) {
        bool in_quads = BOUND(image).has_vectors_of(4);
        COMPACT_FOR (j, in_quads ? 1 : CHUNK) {
            tern_tap tap = tap_of(k + j);
            UNROLLED_FOR (i, LEFT_LOADS) {
                address at = tap_address(i, tap);
                bool present = is_in_image(i, tap);
                if (in_quads) {
                    uvec2 halves = present ? read_only((const uvec2 *)at) : uvec2(0U);
                    next_left[i] = BITS(half4_to_float(halves.x, halves.y));
                } else {
                    uint x = present ? BITS(half_to_float(read_only((const half_bits *)at))) : 0U;
                    next_left[i] = rotated(next_left[i], x);
                }
            }
        }
    }

#include "separable_loader.cuh"

    void fetch_left(int k) {
        if constexpr (LOADER == TERN_LOADER_SEPARABLE) {
            compute_depthwise(k);
        } else if constexpr (LOADER == TERN_LOADER_ALIGNED) {
            gather_left<uvec4>(k);
        } else if constexpr (IS_INT8) {
            gather_left<uint>(k);
        } else if constexpr (sizeof(element) == sizeof(half_bits)) {
            if (BOUND(image).has_vectors_of(4)) {
                gather_left<uvec2>(k);
            } else {
                gather_left<half_bits>(k);
            }
        } else if (BOUND(image).is_half()) {
            gather_left_from_half(k);
        } else if (BOUND(image).has_vectors_of(4)) {
            gather_left<uvec4>(k);
        } else {
            gather_left<uint>(k);
        }
    }

    /* Reads a chunk element by element. A right operand that is not a constant has its columns adjacent, not its
     * depth. */
    uvec4 gather_right(int load, int k) const {
        element pieces[CHUNK];
        bool converts_half = sizeof(element) == sizeof(uint) && BOUND(weights).is_half();
        UNROLLED_FOR (j, CHUNK) {
            long long at = (k + j) * p.weights.line_stride;
            pieces[j] = 0;
            if (k + j >= p.depth) {
                continue;
            }
            pieces[j] = converts_half ? BITS(half_to_float(read_only((const half_bits *)filter_starts[load] + at)))
                                      : read_only((const element *)filter_starts[load] + at);
        }
        return chunk_of(pieces);
    }

    /* Loads this thread's chunks of a depth step into registers, which put_fetched() later stores in a stage. */
    void fetch(int first_k) {
        int k = first_k + own_chunk() * CHUNK;
        fetch_left(k);
        UNROLLED_FOR (i, RIGHT_LOADS) {
            if (has_packed_weights()) {
                next_right[i] = read_only((const uvec4 *)filter_chunk(i, first_k));
            } else if constexpr (!IS_INT8) {
                next_right[i] = gather_right(i, k);
            }
        }
    }

    void put_fetched(int stage) {
        UNROLLED_FOR (i, LEFT_LOADS) {
            in_shared<uvec4>(own_chunk_address(stage), i * LINES_AT_ONCE * LINE_BYTES) = next_left[i];
        }
        UNROLLED_FOR (i, RIGHT_LOADS) {
            if (loads_right()) {
                in_shared<uvec4>(own_chunk_address(stage), (LEFT_LINES + i * LINES_AT_ONCE) * LINE_BYTES) =
                    next_right[i];
            }
        }
    }

    /* ---- The main loop ----
     * A stage is named by its offset in `stages`. */

    static int stage_after(int stage) {
        return stage == (STAGES - 1) * STAGE_BYTES ? 0 : stage + STAGE_BYTES;
    }

    void multiply(int stage) {
        shared_address start = address_of(stages) + stage;
        math.multiply(start + (warp_row() * LINE_BYTES + math.left_chunk(lane())),
                      start + ((LEFT_LINES + warp_column()) * LINE_BYTES + math.right_chunk(lane())));
    }

    /* Keeps STAGES - 1 depth steps in flight. Every turn commits a group of copies, even an empty one, so that
     * await_copies() can count groups. */
    void sum_with_async_copies() {
        COMPACT_FOR (ahead, STAGES - 1) {
            if (tile.begin + ahead * DEPTH_STEP < tile.end) {
                start_copies(tile.begin + ahead * DEPTH_STEP, ahead * STAGE_BYTES);
            }
            commit_copies();
        }
        int stage = 0;
        int free_stage = (STAGES - 1) * STAGE_BYTES;
        int k = tile.begin;
#pragma nounroll
        do {
            await_copies<STAGES - 2>();
            barrier();
            if (k + (STAGES - 1) * DEPTH_STEP < tile.end) {
                start_copies(k + (STAGES - 1) * DEPTH_STEP, free_stage);
            }
            commit_copies();
            multiply(stage);
            free_stage = stage;
            stage = stage_after(stage);
            k += DEPTH_STEP;
        } while (k < tile.end);
    }

    /* Double buffering. The first turn only fetches, and the last only multiplies, which keeps one copy of each in
     * the code. */
    void sum_through_registers() {
        int stage = STAGE_BYTES;
#pragma nounroll
        for (int k = tile.begin;; k += DEPTH_STEP) {
            if (k < tile.end) {
                fetch(k);
            }
            if (k > tile.begin) {
                multiply(stage);
            }
            if (k >= tile.end) {
                break;
            }
            stage = STAGE_BYTES - stage;
            put_fetched(stage);
            barrier();
        }
    }

    /* ---- Split-K; see split_k.cuh ---- */

    /* Returns whether this group now has the whole sums. */
    bool reduce_split_k() {
        CONSTANT QUADS = warp_math::PAIRS / 2;
        CONSTANT QUAD_PITCH = THREADS * sizeof(vec4);
        int tiles = p.groups.value * p.row_tiles.value * p.column_tiles.value;
        int tile_index = group_index() - tile.slice * tiles;
        NEVER_A_PORT(partial_sums);
        address own = BOUND(partial_sums).word_at(group_index() * (ROWS * COLUMNS) + 4 * thread_index());
        UNROLLED_FOR (i, QUADS) {
            global<vec4>(own + i * QUAD_PITCH) =
                __builtin_bit_cast(vec4, __builtin_shufflevector(math.sums[2 * i], math.sums[2 * i + 1], 0, 1, 2, 3));
        }
        if (!arrives_last(table_word(p.counters_at + tile_index), p.parts, address_of(stages))) {
            return false;
        }
        clear_sums();
        int at = tile_index * (ROWS * COLUMNS) + 4 * thread_index();
        COMPACT_FOR (slice, p.parts) {
            address from = BOUND(partial_sums).word_at(at + slice * tiles * (ROWS * COLUMNS));
            UNROLLED_FOR (i, QUADS) {
                vec4 x = read_published(from + i * QUAD_PITCH);
                math.sums[2 * i] += __builtin_bit_cast(sum_pair, vec2(x.lo));
                math.sums[2 * i + 1] += __builtin_bit_cast(sum_pair, vec2(x.hi));
            }
        }
        return true;
    }

    void clear_sums() {
        UNROLLED_FOR (pair, warp_math::PAIRS) {
            math.sums[pair] = 0;
        }
    }

    /* ---- The epilogue ---- */

    CONSTANT OCTETS = COLUMNS / 8;
    CONSTANT ROWS_AT_ONCE = THREADS / OCTETS;

    shared_address sum_at(int row, int column) const {
        return address_of(stages) + OFFSETS_BYTES + row * SUMS_PITCH + column * sizeof(float);
    }

    /* Moves the warp's sums from registers to shared memory, row by row. */
    void put_sums() {
        if constexpr (warp_math::IS_OPAQUE) {
            math.put_sums(sum_at(warp_row() % PASS_ROWS, warp_column()), SUMS_PITCH);
        } else {
            ivec2 origin = math.origin(lane()) + ivec2(warp_row() % PASS_ROWS, warp_column());
            UNROLLED_FOR (pair, warp_math::PAIRS) {
                ivec2 offset = math.pair_offset(pair);
                in_shared<sum_pair>(sum_at(origin[ROW], origin[COLUMN]),
                                    offset[ROW] * SUMS_PITCH + offset[COLUMN] * sizeof(float)) = math.sums[pair];
            }
        }
    }

    /* Applies the epilogue to one pass's rows. A thread has the same octet of columns in every ROWS_AT_ONCE-th row. */
    void finish_rows(int first_row) {
        int own_column = thread_index() % OCTETS * 8;
        int column = tile.column + own_column;
        int count = min(8, p.columns - column);
        int row = thread_index() / OCTETS;
        int end = min(PASS_ROWS, p.rows - tile.row - first_row);
        if (count <= 0 || row >= end) {
            return;
        }
        int filter = tile.group * p.bias.group_stride + column;
        octet bias = bias_octet(filter, count);
        octet scales;
        /* The main loop does not subtract the image's zero point, and pads with it, so each int8 sum is too large by
         * the zero point times the total of the filter's weights. */
        integer_octet zero_point_terms;
        if constexpr (IS_INT8) {
            scales = packed_octet(p.bias.scales_at + filter, count) * p.image.scale;
            zero_point_terms =
                __builtin_bit_cast(integer_octet, packed_octet(p.bias.totals_at + filter, count)) * -p.image.zero;
        }
        ivec2 column_offsets = column * ivec2(p.result.quad_stride, p.residual.quad_stride);
        shared_address offsets = address_of(stages) + first_row * sizeof(ivec2);
        ivec2 next_at = in_shared<ivec2>(offsets + row * sizeof(ivec2)) + column_offsets;
        /* With two passes, half of the warps still hold their sums, which leaves no registers to look ahead with. */
        constexpr bool LOOKS_AHEAD = PASSES == 1 || (HAS_ASYNC_COPIES && !IS_INT8);
        uvec4 next_residual = LOOKS_AHEAD ? prefetch_residual(next_at.y) : uvec4(0U);
#pragma nounroll
        do {
            octet sums = make_octet(in_shared<vec4>(sum_at(row, own_column)),
                                    in_shared<vec4>(sum_at(row, own_column), sizeof(vec4)));
            ivec2 at = next_at;
            uvec4 residual = LOOKS_AHEAD ? next_residual : prefetch_residual(at.y);
            row += ROWS_AT_ONCE;
            if (row < end) {
                next_at = in_shared<ivec2>(offsets + row * sizeof(ivec2)) + column_offsets;
                if (LOOKS_AHEAD) {
                    next_residual = prefetch_residual(next_at.y);
                }
            }
            if constexpr (IS_INT8) {
                integer_octet corrected = __builtin_bit_cast(integer_octet, sums) + zero_point_terms;
                sums = fma(__builtin_convertvector(corrected, octet), scales, bias);
            } else {
                sums += bias;
            }
            finish_octet(sums, residual, at, count);
        } while (row < end);
    }

    /* Passes the sums through shared memory to the epilogue, in one pass or two. */
    void finish() {
        barrier();
#pragma nounroll
        for (int row = thread_index(); row < ROWS; row += THREADS) {
            in_shared<ivec2>(address_of(stages) + row * sizeof(ivec2)) = result_offsets(tile, row);
        }
        COMPACT_FOR (pass, PASSES) {
            if (pass > 0) {
                barrier();
            }
            if (warp_row() / PASS_ROWS == pass) {
                put_sums();
            }
            barrier();
            if (PASSES > 1) {
                look_up_ports();
            }
            finish_rows(pass * PASS_ROWS);
        }
    }

    void run() {
        tile = own_tile(ROWS, COLUMNS);
        find_lines();
        clear_sums();
        if constexpr (ASYNC) {
            sum_with_async_copies();
        } else {
            sum_through_registers();
        }
        if (PASSES > 1) {
            look_up_ports(); /* Again, so that they take no registers in the main loop. */
        }
        if (!is_present(partial_sums) || reduce_split_k()) {
            finish();
        }
    }
};

#endif
