/* Winograd's F(2x2, 3x3) in one kernel, with `half2` arithmetic. It has 16 multiplications for four results where
 * the direct method has 36. Larger tiles would lose too much in FP16.
 *
 * A tile of 4x4 pixels becomes 16 points, and each point is a GEMM of its own over the channels. A group has 16
 * tiles and 32 filters, and eight threads share each point, with 8 x 8 sums each. For each depth step of 16
 * channels, every thread transforms two channels of one tile into shared memory. No other warp wants a point's
 * weights, so those come straight from global memory, a chunk ahead. At the end the points meet in shared memory,
 * and become 2x2 results.
 *
 *     weights, in global memory     [block of filters][channel][16 points][32 filters]    FP16
 *     shared, in the main loop      [2 stages][16 points][16 tiles][16 channels]          FP16
 *     shared, at the end            [16 points][16 tiles][32 filters]                     FP32
 */
#ifndef TERN_KERNELS_WINOGRAD_CUH
#define TERN_KERNELS_WINOGRAD_CUH

#include "half2.cuh"

struct winograd_kernel : kernel<tern_winograd_parameters> {
    using kernel::kernel;
#include "octets.cuh"
#include "space.glsl"

    CONSTANT COLUMN_AXIS = 0;
    CONSTANT ROW_AXIS = 1;
    CONSTANT RANK = 3;
    CONSTANT POINTS = TERN_WINOGRAD_POINTS;
    CONSTANT TILES = TERN_WINOGRAD_TILES;
    CONSTANT FILTERS = TERN_WINOGRAD_FILTERS;
    CONSTANT DEPTH_STEP = TERN_WINOGRAD_STEP;
    CONSTANT STEP_CHUNKS = DEPTH_STEP / 8;
    CONSTANT SIDE = 8;
    CONSTANT TILE_BYTES = DEPTH_STEP * sizeof(half_bits);
    CONSTANT POINT_BYTES = TILES * TILE_BYTES;
    CONSTANT STAGE_BYTES = POINTS * POINT_BYTES;
    CONSTANT CHANNEL_BYTES = POINTS * FILTERS * sizeof(half_bits);
    CONSTANT CHUNK_WEIGHT_BYTES = 8 * CHANNEL_BYTES;
    CONSTANT STEPS_PER_WIDENING = 2;
    CONSTANT PAIRS = SIDE / 2;

    SHARED __attribute__((aligned(128))) float memory[POINTS * TILES * FILTERS];

    int first_tile;
    int first_filter;
    uint partial[SIDE][PAIRS]; /* In FP16, over STEPS_PER_WIDENING depth steps. */
    vec2 sums[SIDE][PAIRS];    /* In FP32, over all the channels. */

    /* For the transforms, eight threads share a tile. For the GEMMs they share a point: 2 down the tiles, which
     * they take in turn, and 4 across the filters. */
    int team() const {
        return thread_index() / 8;
    }

    int member() const {
        return thread_index() % 8;
    }

    /* Tiles past the end repeat the last. The coordinates become those of the tile's first result. */
    Place locate_tile() {
        Place here = locate(min(first_tile + team(), p.space.items - 1), RANK);
        UNROLLED_FOR (axis, 2) {
            here.at[axis] *= 2;
        }
        return here;
    }

    /* ---- The input ---- */

    address input_start;
    uint inside;           /* Bit 4 * row + column is set if that pixel of the tile is in the image. */
    uint input_tile[4][4]; /* Two FP16 channels of each pixel. */

    void find_input_tile() {
        Place here = locate_tile();
        ivec2 corner = ivec2(here.at[ROW_AXIS], here.at[COLUMN_AXIS]) - PAIR(p.pad);
        uvec2 corner_offsets = uvec2(corner) * uvec2(PAIR(p.pixels.strides));
        input_start = BOUND(image).half_at(offset_of(image, here) + int(corner_offsets[ROW] + corner_offsets[COLUMN]) +
                                           2 * member());
        uint rows = 0;
        uint columns = 0;
        UNROLLED_FOR (i, 4) {
            if (uint(corner[ROW] + i) < uint(p.pixels.size[ROW])) {
                rows |= 0xfU << 4 * i;
            }
            if (uint(corner[COLUMN] + i) < uint(p.pixels.size[COLUMN])) {
                columns |= 0x1111U << i;
            }
        }
        inside = rows & columns;
    }

    void fetch_input_tile(int channel) {
        uint present = channel + 2 * member() < p.channels ? inside : 0;
        address row_start = input_start + 2 * channel;
        UNROLLED_FOR (i, 4) {
            address at = row_start;
            UNROLLED_FOR (j, 4) {
                bool is_inside = ((present >> (4 * i + j)) & 1) != 0;
                input_tile[i][j] = is_inside ? read_only((const uint *)at) : 0;
                at += 2LL * p.pixels.strides[COLUMN];
            }
            row_start += 2LL * p.pixels.strides[ROW];
        }
    }

    /* The input transform along one axis: (a, b, c, d) becomes (a - c, b + c, c - b, b - d). */
    static void transform_line(uint &a, uint &b, uint &c, uint &d) {
        uint sum = half2_add(b, c);
        uint difference = half2_subtract(c, b);
        a = half2_subtract(a, c);
        d = half2_subtract(b, d);
        b = sum;
        c = difference;
    }

    /* A point is a sum of four pixels, which could overflow. So it is kept at a quarter of its size. */
    CONSTANT POINT_SCALE = 4;

    /* The same transform, divided by POINT_SCALE. The constants are 0.25 and -0.25 in both halves. */
    static void transform_and_shrink_line(uint &a, uint &b, uint &c, uint &d) {
        const uint quarter = 0x34003400;
        const uint minus_quarter = 0xb400b400;
        uint small_b = half2_multiply(b, quarter);
        uint minus_small_c = half2_multiply(c, minus_quarter);
        a = half2_fma(a, quarter, minus_small_c);
        d = half2_fma(d, minus_quarter, small_b);
        b = half2_fma(c, quarter, small_b);
        c = half2_subtract(half2_multiply(c, quarter), small_b);
    }

    /* Transforms this thread's tile along both axes, and stores its 16 points in a stage. */
    void put_points(int stage) {
        UNROLLED_FOR (i, 4) {
            transform_and_shrink_line(input_tile[i][0], input_tile[i][1], input_tile[i][2], input_tile[i][3]);
        }
        UNROLLED_FOR (j, 4) {
            transform_line(input_tile[0][j], input_tile[1][j], input_tile[2][j], input_tile[3][j]);
        }
        shared_address own = address_of(memory) + stage + thread_index() * sizeof(uint);
        UNROLLED_FOR (point, POINTS) {
            in_shared<uint>(own, point * POINT_BYTES) = input_tile[point / 4][point % 4];
        }
    }

    /* ---- The GEMMs ---- */

    address weights_at; /* The address of the chunk of weights that is in `filters`. */
    uvec4 filters[8];   /* Eight filters, for each of that chunk's channels. */

    void fetch_filters(int k) {
        filters[k] = read_only((const uvec4 *)(weights_at + k * CHANNEL_BYTES));
    }

    /* Adds one depth step to the partial sums. After the last chunk of weights there is none to prefetch, so that
     * one is fetched again. */
    void multiply(int stage, bool is_last) {
        shared_address tiles = address_of(memory) + stage + team() * POINT_BYTES + member() % 2 * TILE_BYTES;
        UNROLLED_FOR (chunk, STEP_CHUNKS) {
            uvec4 a[SIDE];
            UNROLLED_FOR (i, SIDE) {
                a[i] = read_chunk(tiles, 2 * i * TILE_BYTES + chunk * CHUNK_BYTES);
            }
            weights_at += is_last && chunk == STEP_CHUNKS - 1 ? 0 : CHUNK_WEIGHT_BYTES;
            UNROLLED_FOR (k, 8) {
                UNROLLED_FOR (i, SIDE) {
                    uint factor = broadcast_half(a[i], k);
                    UNROLLED_FOR (j, PAIRS) {
                        partial[i][j] = half2_fma(factor, filters[k][j], partial[i][j]);
                    }
                }
                fetch_filters(k);
            }
        }
    }

    void sum_over_channels(int filter_block) {
        int depth_steps = (p.channels + DEPTH_STEP - 1) / DEPTH_STEP;
        int stage = 0;
        weights_at = BOUND(weights).start +
                     address(filter_block) * uint(depth_steps * STEP_CHUNKS * CHUNK_WEIGHT_BYTES) +
                     thread_index() / 2 * CHUNK_BYTES;
        UNROLLED_FOR (k, 8) {
            fetch_filters(k);
        }
        fetch_input_tile(0);
        UNROLLED_FOR (i, SIDE * PAIRS) {
            sums[i / PAIRS][i % PAIRS] = 0.0F;
        }
        int depth_step = 0;
#pragma nounroll
        do {
            UNROLLED_FOR (i, SIDE * PAIRS) {
                partial[i / PAIRS][i % PAIRS] = 0;
            }
#pragma nounroll
            do {
                put_points(stage);
                barrier();
                depth_step++;
                fetch_input_tile(depth_step * DEPTH_STEP);
                multiply(stage, depth_step == depth_steps);
                stage = STAGE_BYTES - stage;
            } while (depth_step < depth_steps && depth_step % STEPS_PER_WIDENING != 0);
            UNROLLED_FOR (i, SIDE * PAIRS) {
                sums[i / PAIRS][i % PAIRS] += half2_to_float(partial[i / PAIRS][i % PAIRS]);
            }
        } while (depth_step < depth_steps);
    }

    /* ---- The results ---- */

    shared_address sum_at(int point, int tile, int filter) const {
        return address_of(memory) + ((point * TILES + tile) * FILTERS + filter) * sizeof(float);
    }

    void put_sums() {
        shared_address own = sum_at(team(), member() % 2, member() / 2 * SIDE);
        UNROLLED_FOR (i, SIDE) {
            UNROLLED_FOR (quad, 2) {
                vec2 low = sums[i][2 * quad];
                vec2 high = sums[i][2 * quad + 1];
                in_shared<vec4>(own, (2 * i * FILTERS + 4 * quad) * sizeof(float)) = vec4(low.x, low.y, high.x, high.y);
            }
        }
    }

    /* The output transform. Along each axis, the first result is a + b + c of the points a to d, and the second is b
     * - c - d. */
    octet result_at(ivec2 pixel, int filter) const {
        shared_address first = sum_at(4 * pixel[ROW] + pixel[COLUMN], team(), filter);
        vec2 signs = vec2(1 - 2 * pixel);
        octet total = 0.0F;
        UNROLLED_FOR (i, 3) {
            UNROLLED_FOR (j, 3) {
                int offset = (4 * i + j) * TILES * FILTERS * sizeof(float);
                octet point = make_octet(in_shared<vec4>(first, offset), in_shared<vec4>(first, offset + sizeof(vec4)));
                octet factor = POINT_SCALE * (i > 0 ? signs[ROW] : 1.0F) * (j > 0 ? signs[COLUMN] : 1.0F);
                total = fma(factor, point, total);
            }
        }
        return total;
    }

    /* A thread finishes eight filters of one row of its tile. */
    void finish() {
        Place here = locate_tile();
        int row = member() / 4;
        int own_filter = member() % 4 * SIDE;
        int filter = first_filter + own_filter;
        int count = min(SIDE, p.filters - filter);
        int columns = min(2, p.result_size[COLUMN] - here.at[COLUMN_AXIS]);
        here.at[ROW_AXIS] += row;
        if (first_tile + team() >= p.space.items || count <= 0 || here.at[ROW_AXIS] >= p.result_size[ROW]) {
            return;
        }
        octet bias = bias_octet(filter, count);
        ivec2 at = ivec2(offset_of(result, here), offset_of(residual, here)) +
                   filter * ivec2(p.result.quad_stride, p.residual.quad_stride);
        COMPACT_FOR (column, columns) {
            uvec4 residual = prefetch_residual(at.y);
            finish_octet(result_at(ivec2(row, column), own_filter) + bias, residual, at, count);
            at += ivec2(p.result.strides[COLUMN_AXIS], p.residual.strides[COLUMN_AXIS]);
        }
    }

    void run() {
        int tile_block = quotient(group_index(), p.filter_blocks);
        int filter_block = group_index() - tile_block * p.filter_blocks.value;
        first_tile = tile_block * TILES;
        first_filter = filter_block * FILTERS;
        find_input_tile();
        sum_over_channels(filter_block);
        barrier();
        put_sums();
        barrier();
        finish();
    }
};

#endif
