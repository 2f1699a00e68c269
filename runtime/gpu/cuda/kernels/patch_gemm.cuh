/* Convolution and matmul on Ampere's tensor cores, as an implicit GEMM over a *patch*: the part of the image that a
 * tile's windows cover. The patch is copied to shared memory once, and each tap is just an offset in it. So a 3x3
 * layer fetches a ninth of what im2col would. warp_tile.cuh has the weights and the epilogue.
 *
 *     | table of rows | table of the patch's pixels | stage 0 | stage 1 |
 *
 * A stage holds a *slab* of the patch: a few steps' channels of every pixel. One slab is multiplied while `cp.async`
 * brings the next. Each pixel is padded to an odd number of chunks, so the eight rows of an `ldmatrix` are in different
 * banks. Under a stride, the patch's columns and rows are sorted by their remainders (its *phases*), so that
 * neighbouring results still read neighbouring pixels. With a stride of 2:
 *
 *     column in the image    0 1 2 3 4 5 6 7 8
 *     column in a stage      0 5 1 6 2 7 3 8 4
 *
 * The depth runs through the steps of the channels and, within each, the taps. That order does not depend on the tile.
 */
#ifndef TERN_KERNELS_PATCH_GEMM_CUH
#define TERN_KERNELS_PATCH_GEMM_CUH

#include "patch_parameters.h"
#include "predicated.cuh"
#include "split_k.cuh"
#include "steps.cuh"

extern __attribute__((shared, aligned(128))) char dynamic_shared_memory[];

shared_address dynamic_shared() {
    return address_of(dynamic_shared_memory);
}

/* The compiler would make two instructions of each of these. */
uint multiply_add(uint a, uint b, uint c) {
    asm("mad.lo.u32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
}

address element_at(address start, int index, int element_bytes) {
    asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(start) : "r"(index), "r"(element_bytes));
    return start;
}

/* Starts to copy a chunk. If `bytes` is 0, nothing is read and it becomes zeros. */
void start_sized_copy(shared_address to, address from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes));
}

float clamp_keeping_nan(float x, float low, float high) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(low));
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(high));
    return x;
}

template <class Steps, int FRAGMENTS, int QUADS> struct patch_gemm : kernel<tern_patch_parameters> {
    using kernel::kernel;
#include "warp_tile.cuh"

    CONSTANT ELEMENT_BYTES = IS_INT8 ? 1 : Steps::CHUNKS;
    CONSTANT CHUNK = CHUNK_BYTES / ELEMENT_BYTES; /* The elements in a chunk. */

    /* The weights of so many steps wait in registers, which is about as long as DRAM takes to answer. */
    CONSTANT STEPS_AHEAD = 4 / Steps::PLANES;

    /* ---- The patch ---- */

    shared_address pixel_entry(int pixel) const {
        return dynamic_shared() + p.pixel_table_at + pixel * sizeof(ivec2);
    }

    /* Fills the table of pixels. Each has its offset in the image, and its byte in a stage. */
    void place_patch() const {
#pragma nounroll
        for (int i = thread_index(); i < p.patch_pixels; i += THREADS) {
            int y = quotient(i, p.patch_width);
            ivec2 within = ivec2(y, i - y * p.patch_width.value);
            int staged_at = 0;
            UNROLLED_FOR (axis, 2) {
                int place_in_phase = quotient(within[axis], p.stride[axis]);
                int phase = within[axis] - place_in_phase * p.stride[axis].value;
                staged_at += (phase * p.phase_size[axis] + place_in_phase) * p.pitches[axis];
            }
            ivec2 pixel = patch_corner() + within;
            int image_at = is_in_image(pixel) ? offset_of_pixel(p.image, pixel) : NOWHERE;
            in_shared<ivec2>(pixel_entry(i)) = ivec2(image_at, staged_at);
        }
    }

    /* A thread copies the same chunk of every so many pixels. */
    struct own_chunks_of_slab {
        int first_pixel;
        int spacing;
        address from;      /* In the image's first pixel. */
        shared_address to; /* In the stage's. */
        int bytes;         /* 0 past the last channel, where the chunk becomes zeros. */
    };

    /* Calls copy(pixel) for each of this thread's pixels below `end`. */
    template <class Copy> static void for_own_pixels(const own_chunks_of_slab &own, int end, Copy copy) {
        CONSTANT AT_ONCE = 4;
        int pixel = own.first_pixel;
#pragma nounroll
        for (; pixel + (AT_ONCE - 1) * own.spacing < end; pixel += AT_ONCE * own.spacing) {
            UNROLLED_FOR (i, AT_ONCE) {
                copy(pixel + i * own.spacing);
            }
        }
#pragma nounroll
        for (; pixel < end; pixel += own.spacing) {
            copy(pixel);
        }
    }

    /* `cp.async` can pad only with zeros, so int8 padding is copied from a chunk of zero points. */
    void copy_patch(const own_chunks_of_slab &own) const {
        for_own_pixels(own, p.patch_pixels, [&](int pixel) {
            ivec2 entry = in_shared<ivec2>(pixel_entry(pixel));
            bool is_padding = entry.x == NOWHERE;
            address from = element_at(own.from, entry.x, ELEMENT_BYTES);
            if constexpr (IS_INT8) {
                start_sized_copy(own.to + entry.y, is_padding ? BOUND(weights).word_at(p.padding_at) : from, own.bytes);
            } else {
                start_sized_copy(own.to + entry.y, from, is_padding ? 0 : own.bytes);
            }
        });
    }

    /* A pointwise layer's patch is a run of pixels, which needs no table. */
    void copy_run(const own_chunks_of_slab &own) const {
        address start = element_at(own.from, offset_of_pixel(p.image, tile_corner()), ELEMENT_BYTES);
        int pixel_bytes = p.image.strides[TERN_AXIS_TILE_COLUMN] * ELEMENT_BYTES;
        for_own_pixels(own, tile_pixels(), [&](int pixel) {
            start_sized_copy(multiply_add(pixel, p.pitches[COLUMN], own.to), element_at(start, pixel, pixel_bytes),
                             own.bytes);
        });
    }

    void start_slab(int first_step, shared_address stage) const {
        int chunk = thread_index() & ((1 << p.slab_chunk_bits) - 1);
        int channel = (first_step * Steps::CHUNKS + chunk) * CHUNK;
        if (chunk >= p.slab_steps * Steps::CHUNKS) { /* It is for the warps that have the second half of the depth. */
            channel += (p.slice_steps - p.slab_steps) * Steps::CHUNKS * CHUNK;
        }
        own_chunks_of_slab own = {.first_pixel = thread_index() >> p.slab_chunk_bits,
                                  .spacing = THREADS >> p.slab_chunk_bits,
                                  .from = element_at(BOUND(image).start, channel, ELEMENT_BYTES),
                                  .to = stage + chunk * CHUNK_BYTES,
                                  .bytes = channel < p.channels ? CHUNK_BYTES : 0};
        if (p.is_run != 0) {
            copy_run(own);
        } else {
            copy_patch(own);
        }
        commit_copies();
    }

    /* ---- The main loop ---- */

    /* The chunk whose address this lane gives to `ldmatrix`, for a fragment's first tap. Rows below the tile repeat
     * its last pixel. */
    int own_chunk_of(int fragment) const {
        int row = warp_row() + fragment * TERN_FRAGMENT_ROWS + lane() % TERN_FRAGMENT_ROWS;
        ivec2 pixel = pixel_of(min(row, tile_pixels() - 1));
        return pixel[ROW] * p.pitches[ROW] + pixel[COLUMN] * p.pitches[COLUMN] +
               lane() / TERN_FRAGMENT_ROWS * CHUNK_BYTES;
    }

    int own_chunks[FRAGMENTS];

    int next_slab;             /* Its first step of the channels. */
    int slice_end;             /* Likewise. */
    shared_address next_stage; /* Where that slab is on its way to. */
    int steps_left_in_slab;    /* Counting each tap. */
    shared_address tap_start;  /* Where the first pixel of the tile has this tap and these channels. */
    int tap;

    weight_plane ring[STEPS_AHEAD][Steps::PLANES];
    address warp_weights;
    int next_weights; /* In bytes from those. */
    int last_weights;

    /* Past the slice's end, its last step is fetched again. */
    void refill(weight_plane *place_in_ring) {
        fetch_weights(place_in_ring, warp_weights + uint(next_weights));
        next_weights = min(next_weights + STEP_BYTES, last_weights);
    }

    /* Waits for the next slab. The barrier also frees the other stage, for the slab after it. */
    void enter_slab() {
        await_copies<0>();
        barrier();
        steps_left_in_slab = min(p.slab_steps, slice_end - next_slab) * p.taps;
        tap_start = next_stage + p.first_tap_at + depth_half() * p.slab_steps * Steps::CHUNKS * CHUNK_BYTES;
        next_slab += p.slab_steps;
        shared_address both_stages = 2 * (dynamic_shared() + p.stages_at) + p.stage_bytes;
        next_stage = both_stages - next_stage;
        if (next_slab < slice_end) {
            start_slab(next_slab, next_stage);
        }
    }

    /* Takes a step for each place in the ring from PLACE on. Returns whether the slice goes on. */
    template <int PLACE> bool take_steps() {
        UNROLLED_FOR (i, FRAGMENTS) {
            Steps::multiply_chunks(sums[i], tap_start + own_chunks[i], ring[PLACE]);
        }
        refill(ring[PLACE]);
        steps_left_in_slab--;
        tap_start += p.tap_moves[tap];
        tap = tap + 1 == p.taps ? 0 : tap + 1;
        if (steps_left_in_slab == 0) {
            if (next_slab >= slice_end) {
                return false;
            }
            enter_slab();
        }
        if constexpr (PLACE + 1 < STEPS_AHEAD) {
            return take_steps<PLACE + 1>();
        }
        return true;
    }

    /* Whatever waits for memory starts first. */
    void sum_slice() {
        next_slab = here.at[TERN_AXIS_SLICE] * p.slice_steps;
        slice_end = min(next_slab + p.slice_steps, p.channel_steps);
        warp_weights = own_weights(p.channel_steps * p.taps) + uint(depth_half() * p.slice_steps * p.taps * STEP_BYTES);
        next_weights = next_slab * p.taps * STEP_BYTES;
        last_weights = (slice_end * p.taps - 1) * STEP_BYTES;
        UNROLLED_FOR (i, STEPS_AHEAD) {
            refill(ring[i]);
        }
        start_sums();
        if (p.is_run == 0) {
            place_patch();
            barrier();
        }
        next_stage = dynamic_shared() + p.stages_at;
        start_slab(next_slab, next_stage);
        place_rows();
        UNROLLED_FOR (i, FRAGMENTS) {
            own_chunks[i] = own_chunk_of(i);
        }
        tap = 0;
        enter_slab();
        while (take_steps<0>()) {
        }
    }

    /* ---- Split-K ---- */

    vector<sum, 4> quad_of_sums(int i) const {
        return __builtin_shufflevector(sums[i / 4].upper[i % 4], sums[i / 4].lower[i % 4], 0, 1, 2, 3);
    }

    void add_to_sums(int i, vector<sum, 4> quad) {
        sums[i / 4].upper[i % 4] += quad.lo;
        sums[i / 4].lower[i % 4] += quad.hi;
    }

    /* Within a group, the second half's sums pass through the stages. Returns whether this warp now has the whole sums.
     */
    bool join_halves_of_depth() {
        CONSTANT HALF = THREADS / 2;
        CONSTANT QUAD_PITCH = HALF * sizeof(vec4);
        shared_address own = dynamic_shared() + p.stages_at + thread_index() % HALF * sizeof(vec4);
        barrier();
        if (depth_half() == 1) {
            UNROLLED_FOR (i, 4 * FRAGMENTS) {
                in_shared<vector<sum, 4>>(own, i * QUAD_PITCH) = quad_of_sums(i);
            }
        }
        barrier();
        if (depth_half() == 1) {
            return false;
        }
        UNROLLED_FOR (i, 4 * FRAGMENTS) {
            add_to_sums(i, in_shared<vector<sum, 4>>(own, i * QUAD_PITCH));
        }
        return true;
    }

    /* Between groups; see split_k.cuh. Returns whether this group now has the whole sums. */
    bool reduce_split_k() {
        CONSTANT TILE_SUMS = TERN_PATCH_WARPS * WARP_ROWS * TERN_WARP_FILTERS;
        CONSTANT QUAD_PITCH = THREADS * sizeof(vec4);
        int slices = p.space.sizes[TERN_AXIS_SLICE].value;
        int tiles = quotient(p.space.items, p.space.sizes[TERN_AXIS_SLICE]);
        int tile = group_index() - here.at[TERN_AXIS_SLICE] * tiles;
        address own = BOUND(partial_sums).word_at(group_index() * TILE_SUMS + 4 * thread_index());
        UNROLLED_FOR (i, 4 * FRAGMENTS) {
            global<vec4>(own + i * QUAD_PITCH) = __builtin_bit_cast(vec4, quad_of_sums(i));
            sums[i / 4].upper[i % 4] = 0;
            sums[i / 4].lower[i % 4] = 0;
        }
        if (!arrives_last(launch.tables + 4 * uint(p.counters_at + tile), slices, pixel_entry(0))) {
            return false;
        }
        COMPACT_FOR (slice, slices) {
            address from = BOUND(partial_sums).word_at((slice * tiles + tile) * TILE_SUMS + 4 * thread_index());
            UNROLLED_FOR (i, 4 * FRAGMENTS) {
                add_to_sums(i, __builtin_bit_cast(vector<sum, 4>, read_published(from + i * QUAD_PITCH)));
            }
        }
        return true;
    }

    void run() {
        NEVER_A_PORT(image);
        NEVER_A_PORT(weights);
        NEVER_A_PORT(residual);
        NEVER_A_PORT(partial_sums);
        here = locate(group_index(), TERN_PATCH_AXES);
        sum_slice();
        here =
            locate(opaque(group_index()), TERN_PATCH_AXES); /* Again, so that it takes no registers in the main loop. */
        if constexpr (QUADS == 2) {                         /* A narrow layer is never split. */
            if (p.depth_warp_bits != 0 && !join_halves_of_depth()) {
                return;
            }
            if (is_present(partial_sums) && !reduce_split_k()) {
                return;
            }
        }
        finish();
    }
};

#define PATCH_ENTRY(name, fragments, quads) \
    ENTRY(name, TERN_RESIDENT_PATCH_GROUPS(fragments, quads), patch_gemm<image_steps, fragments, quads>)

#endif
