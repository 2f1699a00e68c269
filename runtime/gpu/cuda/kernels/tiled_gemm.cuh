/* The tuned product: convolution as an implicit GEMM, for any kind of math.
 *
 * A group computes ROWS x COLUMNS results. It takes the depth a step at a time, and has later steps on their way to
 * shared memory while it multiplies: by `cp.async` on Ampere, and elsewhere through registers. There is one barrier a
 * step. The sums then pass through shared memory, so that each thread finishes eight neighbouring filters. */
#ifndef TERN_KERNELS_TILED_GEMM_CUH
#define TERN_KERNELS_TILED_GEMM_CUH

#include "shared_tiles.cuh"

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
    CONSTANT WARPS_ACROSS = COLUMNS >= 64 ? 2 : 1, WARPS_DOWN = THREADS / WARP / WARPS_ACROSS;
    CONSTANT WARP_ROWS = ROWS / WARPS_DOWN, WARP_COLUMNS = COLUMNS / WARPS_ACROSS;
    typedef Math<WARP_ROWS, WARP_COLUMNS> warp_math;
    typedef typename warp_math::element element;

    CONSTANT STEP = LINE_BYTES / sizeof(element), CHUNK = CHUNK_BYTES / sizeof(element);
    CONSTANT INTERLEAVED = warp_math::INTERLEAVED;
    static constexpr bool ON_INT8 = sizeof(element) == 1;
    CONSTANT LINES_AT_ONCE = THREADS / LINE_CHUNKS; /* That the threads fill with a chunk each. */
    CONSTANT LEFT_LOADS = ROWS / LINES_AT_ONCE, RIGHT_LOADS = (COLUMNS + LINES_AT_ONCE - 1) / LINES_AT_ONCE;
    CONSTANT STAGE_BYTES = (ROWS + COLUMNS) * LINE_BYTES, MOST_SHARED_BYTES = 48 << 10;
    static constexpr bool ASYNC = HAS_ASYNC_COPIES && LOADER == TERN_LOADER_ALIGNED;
    CONSTANT STAGES = ASYNC && 3 * STAGE_BYTES <= MOST_SHARED_BYTES ? 3 : 2;

    /* The epilogue reuses the stages: for each row's offsets, and for all rows of sums if they fit, or else half. */
    CONSTANT OFFSETS_BYTES = ROWS * sizeof(ivec2), SUMS_PITCH = (COLUMNS + 8) * sizeof(float);
    CONSTANT PASSES = OFFSETS_BYTES + ROWS * SUMS_PITCH <= STAGES * STAGE_BYTES ? 1 : 2, PASS_ROWS = ROWS / PASSES;
    CONSTANT EPILOGUE_BYTES = OFFSETS_BYTES + PASS_ROWS * SUMS_PITCH;

    SHARED __attribute__((
        aligned(128))) char stages[EPILOGUE_BYTES > STAGES *STAGE_BYTES ? EPILOGUE_BYTES : STAGES *STAGE_BYTES];

    Tile tile;
    warp_math math;
    typedef decltype(+math.sums[0]) sum_pair; /* FP32, or for levels, integers. */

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

    /* Eight neighbouring threads must write to different banks. */
    int own_line() const {
        return warp_math::IS_OPAQUE ? thread_index() / WARP * 8 + thread_index() % 8 : thread_index() / LINE_CHUNKS;
    }
    int own_chunk() const {
        return (warp_math::IS_OPAQUE ? thread_index() / 8 : thread_index()) % LINE_CHUNKS;
    }
    bool loads_right() const {
        return COLUMNS >= LINES_AT_ONCE || own_line() < COLUMNS;
    }

    address window_starts[LEFT_LOADS], filter_starts[RIGHT_LOADS];
    uint window_bits[LEFT_LOADS];

    /* Gives the offset of a row's window, in elements, and the bits of its taps that are in the padding. */
    uvec2 window_of(int row) {
        Place here = locate_row(tile, row);
        ivec2 corner = window_corner(here);
        uint offset = uint(offset_of(image, here)), outside = 1U << TERN_PAST_DEPTH_BIT, bit = 1;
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

    int element_bytes(bool is_half) const {
        return GATHERS && is_half ? sizeof(half_bits) : sizeof(element);
    }

    /* Without packed weights there is no table, and no window either. */
    tern_tap tap_of(int k) const {
        if (!has_packed_weights()) {
            return {k * p.image.quad_stride * element_bytes(BOUND(image).is_half()), uint(k >= p.depth)
                                                                                         << TERN_PAST_DEPTH_BIT};
        }
        uvec2 entry =
            read_only((const uvec2 *)BOUND(weights).word_at(p.taps_at) + (GATHERS ? uint(k) : uint(k) / CHUNK));
        return {int(entry.x), entry.y};
    }

    bool meets_image(int load, tern_tap tap) const {
        return (window_bits[load] & tap.bits) == 0;
    }
    address tap_address(int load, tern_tap tap) const {
        return window_starts[load] + (long long)tap.byte_offset;
    }

    /* Each window is worked out by one thread, and passed on through the stage that is filled last. Filters past the
     * end repeat the last. Where two filters are interleaved, their two lines hold the two halves of a step. */
    void find_lines() {
        shared_address windows = address_of(stages) + (STAGES - 1) * STAGE_BYTES;
#pragma nounroll
        for (int row = thread_index(); row < ROWS; row += THREADS) {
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
            long long at =
                tile.group * p.weights_group_stride + column * p.weights.quad_stride + own_line() % INTERLEAVED * STEP;
            filter_starts[i] = BOUND(weights).start + at * element_bytes(BOUND(weights).is_half());
        }
        if (LOADER == TERN_LOADER_ALIGNED) {
            next_tap = tap_of(tile.begin + own_chunk() * CHUNK);
        }
    }

    /* The steps come in order, so each one's tap is looked up a step ahead. */
    tern_tap next_tap;

    tern_tap take_tap(int k) {
        tern_tap tap = next_tap;
        next_tap = tap_of(k + STEP);
        return tap;
    }

    address filter_chunk(int load, int step) const {
        return filter_starts[load] + uint(step * INTERLEAVED + own_chunk() * CHUNK) * uint(sizeof(element));
    }

    /* Interleaved weights are always packed, and so are levels. */
    bool has_packed_weights() const {
        return !GATHERS || INTERLEAVED > 1 || ON_INT8 || p.packed_weights != 0;
    }

    shared_address own_place(int stage) const {
        if constexpr (warp_math::IS_OPAQUE) {
            return address_of(stages) + stage + math.place(own_line(), own_chunk());
        }
        return address_of(stages) + stage + chunk_offset(own_line(), own_chunk());
    }

    void start_copies(int step, int stage) {
        int k = step + own_chunk() * CHUNK;
        tern_tap tap = take_tap(k);
        UNROLLED_FOR (i, LEFT_LOADS) {
            bool pads_with_int8 = ON_INT8 && !meets_image(i, tap);
            start_copy(own_place(stage) + i * LINES_AT_ONCE * LINE_BYTES,
                       pads_with_int8 ? BOUND(weights).word_at(p.padding_at) : tap_address(i, tap),
                       ON_INT8 || meets_image(i, tap));
        }
        UNROLLED_FOR (i, RIGHT_LOADS) {
            if (loads_right()) {
                start_copy(own_place(stage) + (ROWS + i * LINES_AT_ONCE) * LINE_BYTES, filter_chunk(i, step), true);
            }
        }
    }

    uvec4 next_left[LEFT_LOADS], next_right[RIGHT_LOADS];

    /* `Piece` is what one load brings, and the pieces of a chunk are each at a place of their own. */
    template <class Piece> void gather_left(int k) {
        constexpr int PIECES = CHUNK_BYTES / sizeof(Piece);
        Piece pieces[LEFT_LOADS][PIECES], padding = Piece(ON_INT8 ? uint(p.image.zero & 0xff) * 0x01010101U : 0U);
        UNROLLED_FOR (j, PIECES) {
            tern_tap tap = GATHERS ? tap_of(k + j * (CHUNK / PIECES)) : take_tap(k);
            UNROLLED_FOR (i, LEFT_LOADS) {
                pieces[i][j] = meets_image(i, tap) ? read_only((const Piece *)tap_address(i, tap)) : padding;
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

    /* FP16 channels for FP32 math, as in a last layer without tensor cores. */
    void widen_left(int k) {
        bool in_quads = BOUND(image).has_vectors_of(4);
        COMPACT_FOR (j, in_quads ? 1 : CHUNK) {
            tern_tap tap = tap_of(k + j);
            UNROLLED_FOR (i, LEFT_LOADS) {
                address at = tap_address(i, tap);
                bool present = meets_image(i, tap);
                if (in_quads) {
                    uvec2 halves = present ? read_only((const uvec2 *)at) : uvec2(0U);
                    next_left[i] = BITS(widen_quad(halves.x, halves.y));
                } else {
                    next_left[i] = rotated(next_left[i], present ? BITS(widen(read_only((const half_bits *)at))) : 0U);
                }
            }
        }
    }

#include "separable_loader.cuh"

    void fetch_left(int k) {
        if constexpr (LOADER == TERN_LOADER_SEPARABLE) {
            filter_left(k);
        } else if constexpr (LOADER == TERN_LOADER_ALIGNED) {
            gather_left<uvec4>(k);
        } else if constexpr (ON_INT8) {
            gather_left<uint>(k);
        } else if constexpr (sizeof(element) == sizeof(half_bits)) {
            BOUND(image).has_vectors_of(4) ? gather_left<uvec2>(k) : gather_left<half_bits>(k);
        } else if (BOUND(image).is_half()) {
            widen_left(k);
        } else {
            BOUND(image).has_vectors_of(4) ? gather_left<uvec4>(k) : gather_left<uint>(k);
        }
    }

    /* A right-hand side that is computed has its columns adjacent, not its depth. */
    uvec4 gather_right(int load, int k) const {
        element pieces[CHUNK];
        bool widens = sizeof(element) == sizeof(uint) && BOUND(weights).is_half();
        UNROLLED_FOR (j, CHUNK) {
            long long at = (k + j) * p.weights.line_stride;
            pieces[j] = 0;
            if (k + j >= p.depth) {
                continue;
            }
            pieces[j] = widens ? BITS(widen(read_only((const half_bits *)filter_starts[load] + at)))
                               : read_only((const element *)filter_starts[load] + at);
        }
        return chunk_of(pieces);
    }

    void fetch(int step) {
        int k = step + own_chunk() * CHUNK;
        fetch_left(k);
        UNROLLED_FOR (i, RIGHT_LOADS) {
            if (has_packed_weights()) {
                next_right[i] = read_only((const uvec4 *)filter_chunk(i, step));
            } else if constexpr (!ON_INT8) {
                next_right[i] = gather_right(i, k);
            }
        }
    }

    void put_fetched(int stage) {
        UNROLLED_FOR (i, LEFT_LOADS) {
            in_shared<uvec4>(own_place(stage), i * LINES_AT_ONCE * LINE_BYTES) = next_left[i];
        }
        UNROLLED_FOR (i, RIGHT_LOADS) {
            if (loads_right()) {
                in_shared<uvec4>(own_place(stage), (ROWS + i * LINES_AT_ONCE) * LINE_BYTES) = next_right[i];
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
                      start + ((ROWS + warp_column()) * LINE_BYTES + math.right_chunk(lane())));
    }

    void sum_with_async_copies() {
        COMPACT_FOR (ahead, STAGES - 1) {
            if (tile.begin + ahead * STEP < tile.end) {
                start_copies(tile.begin + ahead * STEP, ahead * STAGE_BYTES);
            }
            commit_copies();
        }
        int stage = 0, free_stage = (STAGES - 1) * STAGE_BYTES, k = tile.begin;
#pragma nounroll
        do {
            await_copies<STAGES - 2>();
            barrier();
            if (k + (STAGES - 1) * STEP < tile.end) {
                start_copies(k + (STAGES - 1) * STEP, free_stage);
            }
            commit_copies();
            multiply(stage);
            free_stage = stage;
            stage = stage_after(stage);
            k += STEP;
        } while (k < tile.end);
    }

    /* The first pass only fetches, and the last only multiplies. That keeps one copy of each in the code. */
    void sum_through_registers() {
        int stage = STAGE_BYTES;
#pragma nounroll
        for (int k = tile.begin;; k += STEP) {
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

    /* ---- Joining the parts of a split sum ----
     * Each part leaves its sums in memory, as they lie in its registers, and counts itself. The last one to do so adds
     * up all of them, in the order of the parts. The counter wraps to 0, ready for the next run. */

    static void publish_writes() {
        asm volatile("membar.gl;" ::: "memory");
    }

    /* This skips the first level of cache, which does not see the writes of other multiprocessors. */
    static vec4 read_published(address at) {
        float x, y, z, w;
        asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(x), "=f"(y), "=f"(z), "=f"(w)
                     : "l"(at)
                     : "memory");
        return vec4(x, y, z, w);
    }

    bool ends_last(int tile_index) {
        publish_writes();
        barrier();
        if (thread_index() == 0) {
            uint earlier;
            asm volatile("atom.global.inc.u32 %0, [%1], %2;"
                         : "=r"(earlier)
                         : "l"(BOUND(weights).word_at(p.counters_at + tile_index)), "r"(p.parts - 1)
                         : "memory");
            publish_writes();
            in_shared<int>(address_of(stages)) = int(earlier);
        }
        barrier();
        return in_shared<int>(address_of(stages)) == p.parts - 1;
    }

    /* Returns whether this group now has the whole sums. */
    bool join_parts() {
        CONSTANT QUADS = warp_math::PAIRS / 2, QUAD_PITCH = THREADS * sizeof(vec4);
        int tiles = p.groups.value * p.row_tiles.value * p.column_tiles.value;
        int tile_index = group_index() - tile.part * tiles;
        this->port_starts[SLOT(partial_sums)] = 0; /* It is never a port. */
        address own = BOUND(partial_sums).word_at(group_index() * (ROWS * COLUMNS) + 4 * thread_index());
        UNROLLED_FOR (i, QUADS) {
            global<vec4>(own + i * QUAD_PITCH) =
                __builtin_bit_cast(vec4, __builtin_shufflevector(math.sums[2 * i], math.sums[2 * i + 1], 0, 1, 2, 3));
        }
        if (!ends_last(tile_index)) {
            return false;
        }
        clear_sums();
        int at = tile_index * (ROWS * COLUMNS) + 4 * thread_index();
        COMPACT_FOR (part, p.parts) {
            address from = BOUND(partial_sums).word_at(at + part * tiles * (ROWS * COLUMNS));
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

    CONSTANT OCTETS = COLUMNS / 8, ROWS_AT_ONCE = THREADS / OCTETS;

    shared_address sum_at(int row, int column) const {
        return address_of(stages) + OFFSETS_BYTES + row * SUMS_PITCH + column * sizeof(float);
    }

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

    void finish_rows(int first_row) {
        int own_column = thread_index() % OCTETS * 8, column = tile.column + own_column,
            count = min(8, p.columns - column);
        int row = thread_index() / OCTETS, end = min(PASS_ROWS, p.rows - tile.row - first_row);
        if (count <= 0 || row >= end) {
            return;
        }
        int filter = tile.group * p.bias.group_stride + column;
        octet bias = bias_octet(filter, count), scales;
        integer_octet
            starts; /* The padding holds the image's zero too, so each sum is off by that times the filter's total. */
        if constexpr (ON_INT8) {
            scales = packed_octet(p.bias.scales_at + filter, count) * p.image.scale;
            starts = __builtin_bit_cast(integer_octet, packed_octet(p.bias.totals_at + filter, count)) * -p.image.zero;
        }
        ivec2 column_offsets = column * ivec2(p.result.quad_stride, p.residual.quad_stride);
        shared_address offsets = address_of(stages) + first_row * sizeof(ivec2);
        ivec2 next_at = in_shared<ivec2>(offsets + row * sizeof(ivec2)) + column_offsets;
        /* With two passes, half of the warps still hold their sums, which leaves no registers to look ahead with. */
        constexpr bool LOOKS_AHEAD = PASSES == 1 || (HAS_ASYNC_COPIES && !ON_INT8);
        uvec4 next_residual = LOOKS_AHEAD ? prefetch_residual(next_at.y) : uvec4(0U);
#pragma nounroll
        do {
            octet sums = joined(in_shared<vec4>(sum_at(row, own_column)),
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
            if constexpr (ON_INT8) {
                sums =
                    fma(__builtin_convertvector(__builtin_bit_cast(integer_octet, sums) + starts, octet), scales, bias);
            } else {
                sums += bias;
            }
            finish_octet(sums, residual, at, count);
        } while (row < end);
    }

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
        if (!is_present(partial_sums) || join_parts()) {
            finish();
        }
    }
};

#endif
