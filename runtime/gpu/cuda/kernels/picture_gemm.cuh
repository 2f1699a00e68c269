/* A network's first layer on Ampere's tensor cores. Its picture has at most three channels, in any layout, which are
 * too few for the chunks of patch_gemm.cuh. So the patch is staged as *cells* of one word, and each lane gathers the
 * cells of its own operands (im2col from shared memory). A cell is one FP32 element, split into two BF16, so that no
 * input is rounded to FP16 or has to fit it. In int8 it is all the channels of a pixel.
 *
 *     | table of rows | a cell of 0 | plane 0 of the patch | plane 1 | plane 2 |
 *
 * The launch's tables say where each element of the depth is, in bytes from the window's first cell. They list, step by
 * step, the cells of each lane % 4. A large window has one plane in shared memory at a time. */
#ifndef TERN_KERNELS_PICTURE_GEMM_CUH
#define TERN_KERNELS_PICTURE_GEMM_CUH

#include "patch_gemm.cuh"

template <class Steps, int FRAGMENTS, int QUADS> struct picture_gemm : kernel<tern_patch_parameters> {
    using kernel::kernel;
#include "warp_tile.cuh"

    typedef vector<int, Steps::CELLS> cell_offsets;
    typedef vector<uint, Steps::CELLS> cell_words;
    CONSTANT MOST_CHANNELS = 3;

    shared_address patch_start() const {
        return dynamic_shared() + p.stages_at;
    }

    shared_address zero_cell() const {
        return patch_start() - sizeof(uint);
    }

    /* Loads some channels of one pixel of the patch. Padding is 0, which in int8 is the zero point. An int8 cell always
     * has three, so the last may repeat, with weights of 0. */
    template <int CHANNELS, int ELEMENT_BYTES>
    void fetch_pixel(uint *channels, int index, address first_channel) const {
        int y = quotient(index, p.patch_width);
        ivec2 pixel = patch_corner() + ivec2(y, index - y * p.patch_width.value);
        address start = element_at(first_channel, offset_of_pixel(p.image, pixel), ELEMENT_BYTES);
        address places[CHANNELS];
        UNROLLED_FOR (i, CHANNELS) {
            int channel = IS_INT8 ? min(i, p.channels - 1) : i;
            places[i] = start + (long long)(channel * p.image.quad_stride * ELEMENT_BYTES);
        }
        bool is_there = is_in_image(pixel);
        UNROLLED_FOR (i, CHANNELS) {
            if constexpr (ELEMENT_BYTES == 1) {
                channels[i] = read_byte_if(is_there, places[i], uint(p.image.zero));
            } else if constexpr (ELEMENT_BYTES == sizeof(half_bits)) {
                channels[i] = BITS(half_to_float(read_half_if(is_there, places[i], 0)));
            } else {
                channels[i] = read_word_if(is_there, places[i], 0U);
            }
        }
    }

    /* Many loads start before any is used, so that their waits overlap. */
    template <int CHANNELS, int ELEMENT_BYTES>
    void stage_channels(int first_channel, shared_address first_plane) const {
        CONSTANT AT_ONCE = TERN_STAGED_LOADS_AT_ONCE / CHANNELS;
        CONSTANT PLANES = IS_INT8 ? 1 : CHANNELS;
        address from = element_at(BOUND(image).start, first_channel * p.image.quad_stride, ELEMENT_BYTES);
#pragma nounroll
        for (int first = thread_index(); first < p.patch_pixels; first += AT_ONCE * THREADS) {
            uint channels[AT_ONCE][CHANNELS];
            UNROLLED_FOR (i, AT_ONCE) {
                fetch_pixel<CHANNELS, ELEMENT_BYTES>(channels[i], min(first + i * THREADS, p.patch_pixels - 1), from);
            }
            UNROLLED_FOR (i, AT_ONCE) {
                if (first + i * THREADS >= p.patch_pixels) {
                    continue;
                }
                UNROLLED_FOR (plane, PLANES) {
                    shared_address cell = first_plane + (plane * p.patch_pixels + first) * sizeof(uint);
                    in_shared<uint>(cell, i * THREADS * sizeof(uint)) = Steps::make_cell(channels[i] + plane);
                }
            }
        }
    }

    /* A picture in FP16, which a frame becomes, always has all of its channels in one slab. */
    void stage_slab(int first_channel) const {
        if constexpr (IS_INT8) {
            stage_channels<MOST_CHANNELS, 1>(0, patch_start());
        } else if (Steps::STORED == TERN_ELEMENT_F16 && BOUND(image).is_half()) {
            stage_channels<MOST_CHANNELS, sizeof(half_bits)>(0, patch_start());
        } else if (p.slab_channels == MOST_CHANNELS) {
            stage_channels<MOST_CHANNELS, sizeof(float)>(0, patch_start());
        } else {
            COMPACT_FOR (plane, p.slab_channels) {
                stage_channels<1, sizeof(float)>(first_channel + plane,
                                                 patch_start() + plane * p.patch_pixels * sizeof(uint));
            }
        }
    }

    /* The first cell of the window of one of this lane's rows. Rows below the tile repeat its last pixel. */
    shared_address window_of(int own_row) const {
        int row = warp_row() + 8 * own_row + lane() / 4;
        ivec2 pixel = pixel_of(min(row, p.tile_height * p.tile_width.value - 1));
        return patch_start() + pixel[ROW] * p.pitches[ROW] + pixel[COLUMN] * p.pitches[COLUMN];
    }

    struct step_operands {
        weight_plane weights[Steps::PLANES];
        cell_offsets offsets;
    };

    step_operands fetch_step(int step) const {
        step_operands operands;
        fetch_weights(operands.weights, own_weights(p.channel_steps) + uint(step * STEP_BYTES));
        const cell_words *table = (const cell_words *)(launch.tables + 4 * uint(p.cells_at));
        operands.offsets = __builtin_bit_cast(cell_offsets, read_only(table + uint(4 * step + lane() % 4)));
        return operands;
    }

    /* An element past the depth reads the cell of 0, since a weight of 0 would not hide an infinity. */
    void multiply(const step_operands &operands, const shared_address *windows) {
        uint moves_with_window[Steps::CELLS];
        uint offsets[Steps::CELLS];
        UNROLLED_FOR (j, Steps::CELLS) {
            bool exists = operands.offsets[j] != TERN_NO_CELL;
            moves_with_window[j] = exists ? 1U : 0U;
            offsets[j] = exists ? uint(operands.offsets[j]) : zero_cell();
        }
        UNROLLED_FOR (i, FRAGMENTS) {
            uint cells[2][Steps::CELLS];
            UNROLLED_FOR (half, 2) {
                UNROLLED_FOR (j, Steps::CELLS) {
                    cells[half][j] =
                        in_shared<uint>(multiply_add(windows[2 * i + half], moves_with_window[j], offsets[j]));
                }
            }
            Steps::multiply_cells(sums[i], cells[0], cells[1], operands.weights);
        }
    }

    void run() {
        NEVER_A_PORT(weights);
        __builtin_assume(p.depth_warp_bits == 0);
        __builtin_assume(p.residual.type == TERN_ABSENT);
        here = locate(group_index(), TERN_PATCH_AXES);
        step_operands next = fetch_step(0);
        place_rows();
        if (thread_index() == 0) {
            in_shared<uint>(zero_cell()) = 0U;
        }
        shared_address windows[2 * FRAGMENTS];
        UNROLLED_FOR (i, 2 * FRAGMENTS) {
            windows[i] = window_of(i);
        }

        int step = 0;
#pragma nounroll
        for (int channel = 0; channel < p.channels; channel += p.slab_channels) {
            if (channel > 0) {
                barrier();
            }
            stage_slab(channel);
            if (channel == 0) {
                start_sums(); /* Only now, which leaves the staging more registers. */
            }
            barrier();
            COMPACT_FOR (i, p.slab_steps) {
                step_operands operands = next;
                step++;
                next = fetch_step(min(step, p.channel_steps - 1));
                multiply(operands, windows);
            }
        }
        here =
            locate(opaque(group_index()), TERN_PATCH_AXES); /* Again, so that it takes no registers in the main loop. */
        finish();
    }
};

#define PICTURE_ENTRY(name, fragments, quads) \
    ENTRY(name, TERN_RESIDENT_PATCH_GROUPS(fragments, quads), picture_gemm<picture_steps, fragments, quads>)

#endif
