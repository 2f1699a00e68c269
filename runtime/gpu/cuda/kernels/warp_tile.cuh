/* What the two patch kernels share: a warp's tile of sums, its stream of weights, and its epilogue. This is included
 * in the body of a kernel's class, which has `Steps` (see steps.cuh), `FRAGMENTS` and `QUADS`.
 *
 * A thread group has a rectangle of pixels, which its rows go through row by row. Its warps divide the rows 4, 2 or 1
 * ways, and the filters or the depth the other way. The weights are packed as the lanes take them, so they go straight
 * from global memory to registers. Their filters are permuted too, so that a lane's sums are two quads of neighbouring
 * filters, which it stores without passing them through shared memory. With t = lane % 4, those are the filters
 *
 *     8t to 8t + 7                          if p.has_octets, which makes one 16-byte store of FP16
 *     4t to 4t + 3, and 16 further on       otherwise, so that each store of FP32 fills its sectors
 *
 * A *narrow* kernel, for layers of up to 16 filters, has only the first of those quads. Shared memory starts with a
 * table of where each row is in the result and in the residual. */
#include "activations.glsl"
#include "space.glsl"

typedef typename Steps::sum sum;
typedef vector<float, 16> four_quads; /* What one turn of the epilogue has, row by row. */

static constexpr bool IS_INT8 = Steps::STORED == TERN_ELEMENT_I8;
CONSTANT WARP_ROWS = FRAGMENTS * TERN_FRAGMENT_ROWS;
CONSTANT STEP_BYTES = Steps::PLANES * TERN_PLANE_BYTES;
CONSTANT TURN_ROWS = 4 / QUADS;     /* How many of a lane's rows, which are eight apart, such a turn has. */
CONSTANT NOWHERE = -0x7fffffff - 1; /* An offset that stands for none. */

Place here;
fragment_sums<sum, QUADS> sums[FRAGMENTS];

/* ---- Where the tile is ---- */

int lane() const {
    return thread_index() % WARP;
}

int warp_row() const {
    int warp_in_half = thread_index() / WARP & ((TERN_PATCH_WARPS >> p.depth_warp_bits) - 1);
    return (warp_in_half >> p.filter_warp_bits) * WARP_ROWS;
}

/* 1 for a warp that has the second half of the group's depth, and otherwise 0. */
int depth_half() const {
    return thread_index() / (THREADS / 2) & p.depth_warp_bits;
}

int group_rows() const {
    return (TERN_PATCH_WARPS >> (p.filter_warp_bits + p.depth_warp_bits)) * WARP_ROWS;
}

/* Which block of TERN_WARP_FILTERS this warp has. It may be past the last. */
int filter_block() const {
    int filter_tile = here.at[TERN_AXIS_INNER_FILTERS] + here.at[TERN_AXIS_OUTER_FILTERS];
    int within_tile = thread_index() / WARP & ((1 << p.filter_warp_bits) - 1);
    return (filter_tile << p.filter_warp_bits) + within_tile;
}

int first_filter_of(int quad) const {
    /* Four lanes share a row. With octets a lane's two quads are neighbours, and otherwise 16 filters apart. */
    bool has_octets = QUADS == 2 && p.has_octets != 0;
    int within_block = has_octets ? 8 * (lane() % 4) + 4 * quad : 4 * (lane() % 4) + 16 * quad;
    return filter_block() * TERN_WARP_FILTERS + within_block;
}

/* The same, but a quad past the last filter gives the last quad, which is safe to read. */
int readable_filter_of(int quad) const {
    return min(first_filter_of(quad), (p.filters - 1) & ~3);
}

ivec2 tile_corner() const {
    return ivec2(here.at[TERN_AXIS_TILE_ROW] * p.tile_height, here.at[TERN_AXIS_TILE_COLUMN] * p.tile_width.value);
}

/* How many of the group's rows are pixels of the tile. The last run of a pointwise layer is cut short. */
int tile_pixels() const {
    int whole = p.tile_height * p.tile_width.value;
    return p.is_run != 0 ? min(whole, p.result_size[COLUMN] - tile_corner()[COLUMN]) : whole;
}

/* The first pixel of the tile's patch, which may be in the padding. */
ivec2 patch_corner() const {
    return tile_corner() * ivec2(p.stride[ROW].value, p.stride[COLUMN].value) + PAIR(p.first_corner);
}

/* Where a row is in the tile. It may be below it, if the tile has fewer pixels than the group has rows. */
ivec2 pixel_of(int row) const {
    int y = quotient(row, p.tile_width);
    return ivec2(y, row - y * p.tile_width.value);
}

int offset_of_pixel(const tern_gpu_operand &operand, ivec2 pixel) const {
    return here.at[TERN_AXIS_GROUP] * operand.strides[TERN_AXIS_GROUP] +
           here.at[TERN_AXIS_IMAGE] * operand.strides[TERN_AXIS_IMAGE] +
           pixel[ROW] * operand.strides[TERN_AXIS_TILE_ROW] + pixel[COLUMN] * operand.strides[TERN_AXIS_TILE_COLUMN];
}

bool is_in_image(ivec2 pixel) const {
    return uint(pixel[ROW]) < uint(p.image_size[ROW]) && uint(pixel[COLUMN]) < uint(p.image_size[COLUMN]);
}

/* Fills the table of rows. One that has no result still has a residual that is safe to read. */
void place_rows() const {
#pragma nounroll
    for (int row = thread_index(); row < group_rows(); row += THREADS) {
        ivec2 pixel = tile_corner() + pixel_of(row);
        ivec2 nearest = min(pixel, PAIR(p.result_size) - 1);
        bool exists =
            row < p.tile_height * p.tile_width.value && pixel[ROW] == nearest[ROW] && pixel[COLUMN] == nearest[COLUMN];
        int result_at = exists ? offset_of_pixel(p.result, pixel) : NOWHERE;
        int residual_at = offset_of_pixel(p.residual, nearest >> p.residual_shift);
        in_shared<ivec2>(dynamic_shared() + row * sizeof(ivec2)) = ivec2(result_at, residual_at);
    }
}

/* ---- Weights ---- */

/* This lane's part of its warp's first step, in weights that have so many steps for each block of filters. */
address own_weights(int block_steps) const {
    int block = here.at[TERN_AXIS_GROUP] * p.filter_blocks + min(filter_block(), p.filter_blocks - 1);
    return BOUND(weights).start + uint(block * block_steps * STEP_BYTES + lane() * CHUNK_BYTES);
}

static void fetch_weights(weight_plane *planes, address step) {
    UNROLLED_FOR (plane, Steps::PLANES) {
        UNROLLED_FOR (quad, QUADS) {
            planes[plane].quads[quad] = read_only((const uvec4 *)step + (2 * plane + quad) * WARP);
        }
    }
}

/* Reads this lane's quad of a list that has a word for each filter. */
vec4 own_quad_of(int list_at, int quad) const {
    return read_packed(weights, list_at + here.at[TERN_AXIS_GROUP] * p.bias.group_stride + readable_filter_of(quad));
}

/* Real sums start from the bias. The main loop does not subtract an int8 image's zero point, and pads with it, so
 * int8 sums start from minus the zero point times the total of the filter's weights. */
void start_sums() {
    vector<sum, 4> starts[2] = {0, 0};
    if ((IS_INT8 || p.bias.present != 0) && here.at[TERN_AXIS_SLICE] + depth_half() == 0) {
        UNROLLED_FOR (quad, QUADS) {
            if constexpr (IS_INT8) {
                starts[quad] = __builtin_bit_cast(ivec4, own_quad_of(p.bias.totals_at, quad)) * -p.image.zero;
            } else {
                starts[quad] = own_quad_of(p.bias.at, quad);
            }
        }
    }
    UNROLLED_FOR (i, FRAGMENTS) {
        UNROLLED_FOR (j, 2 * QUADS) {
            sums[i].upper[j] = j % 2 == 0 ? starts[j / 2].lo : starts[j / 2].hi;
            sums[i].lower[j] = sums[i].upper[j];
        }
    }
}

/* ---- The epilogue ----
 * It is a loop over the lane's rows, so that its code is there only once. */

/* Registers cannot be indexed, so a binary search branches to the turn's. Opaque copies keep the compiler from turning
 * that into a select for every sum of every turn. */
template <int FIRST = 0, int END = 2 * FRAGMENTS / TURN_ROWS> vector<sum, 16> sums_of(int turn) const {
    if constexpr (END - FIRST > 1) {
        CONSTANT MIDDLE = (FIRST + END) / 2;
        return turn < MIDDLE ? sums_of<FIRST, MIDDLE>(turn) : sums_of<MIDDLE, END>(turn);
    }
    vector<sum, 16> x;
    UNROLLED_FOR (i, 16) {
        int row = FIRST * TURN_ROWS + i / (4 * QUADS);
        int column = i % (4 * QUADS);
        int fragment = row / 2;
        auto &pairs = row % 2 == 0 ? sums[fragment].upper : sums[fragment].lower;
        sum own = pairs[column / 2][column % 2];
        uint copy;
        asm volatile("mov.b32 %0, %1; // Turn %2" : "=r"(copy) : "r"(__builtin_bit_cast(uint, own)), "n"(FIRST));
        x[i] = __builtin_bit_cast(sum, copy);
    }
    return x;
}

typedef vector<int, TURN_ROWS> row_offsets;

/* What the epilogue looks up for a turn during the one before. The residual is converted only when it is used, so that
 * nothing waits for it earlier. */
struct turn_places {
    row_offsets result_at;
    uvec4 residual[4];
};

bool residual_is_fp32() const {
    return Steps::STORED == TERN_ELEMENT_F32 || (!IS_INT8 && p.residual.type == TERN_ELEMENT_F32);
}

turn_places look_ahead(int turn, ivec2 filters) const {
    turn_places ahead = {};
    int residual_at[4];
    UNROLLED_FOR (i, TURN_ROWS) {
        int row = warp_row() + 8 * (turn * TURN_ROWS + i) + lane() / 4;
        ivec2 at = in_shared<ivec2>(dynamic_shared() + row * sizeof(ivec2));
        ahead.result_at[i] = at.x;
        UNROLLED_FOR (quad, QUADS) {
            residual_at[i * QUADS + quad] = at.y + filters[quad];
        }
    }
    if (!is_present(residual)) {
        return ahead;
    }
    if (residual_is_fp32()) {
        UNROLLED_FOR (i, 4) {
            ahead.residual[i] = global<uvec4>(BOUND(residual).word_at(residual_at[i]));
        }
        return ahead;
    }
    UNROLLED_FOR (i, 4) {
        if constexpr (IS_INT8) {
            ahead.residual[i].x = global<uint>(BOUND(residual).byte_at(residual_at[i]));
        } else {
            ahead.residual[i].lo = global<uvec2>(BOUND(residual).half_at(residual_at[i]));
        }
    }
    return ahead;
}

static four_quads join_quads(const vec4 *quads) {
    four_quads x;
    UNROLLED_FOR (i, 16) {
        x[i] = quads[i / 4][i % 4];
    }
    return x;
}

static vec4 quad_of(four_quads x, int quad) {
    return vec4(x[4 * quad], x[4 * quad + 1], x[4 * quad + 2], x[4 * quad + 3]);
}

four_quads residual_of(const turn_places &places) const {
    vec4 quads[4];
    if (residual_is_fp32()) {
        UNROLLED_FOR (i, 4) {
            quads[i] = REAL(places.residual[i]);
        }
        return join_quads(quads);
    }
    UNROLLED_FOR (i, 4) {
        uvec4 bits = places.residual[i];
        quads[i] = IS_INT8 ? dequantize_int8x4(bits.x, p.residual) : half4_to_float(bits.x, bits.y);
    }
    return join_quads(quads);
}

template <int FUNCTION, int SIZE> vector<float, SIZE> activate_all(vector<float, SIZE> x) {
    UNROLLED_FOR (i, SIZE) {
        x[i] = activate(FUNCTION, x[i], p.epilogue.arguments[0], p.epilogue.arguments[1]);
    }
    return x;
}

/* The commonest activations are unrolled. The others take a quad at a time, or an element, from a queue. */
four_quads activated(four_quads x) {
    int function = p.epilogue.activation;
    if (function == TERN_FN_MOVE) {
        return x;
    }
    if (function == TERN_FN_CLAMP) {
        UNROLLED_FOR (i, 16) {
            x[i] = clamp_keeping_nan(x[i], p.epilogue.arguments[0], p.epilogue.arguments[1]);
        }
        return x;
    }
    if (function == TERN_FN_SILU) {
        return activate_all<TERN_FN_SILU>(x);
    }
    if (function == TERN_FN_GELU && !IS_INT8) {
        return activate_all<TERN_FN_GELU>(x);
    }
    COMPACT_FOR (turn, 4) {
        vec4 quad = quad_of(x, 0);
        if (function == TERN_FN_HARD_SWISH) {
            quad = activate_all<TERN_FN_HARD_SWISH>(quad);
        } else if (function == TERN_FN_LEAKY_RELU) {
            quad = activate_all<TERN_FN_LEAKY_RELU>(quad);
        } else {
            COMPACT_FOR (i, 4) {
                float next = activate(function, quad.x, p.epilogue.arguments[0], p.epilogue.arguments[1]);
                quad = REAL(rotated(BITS(quad), BITS(next)));
            }
        }
        vec4 queue[] = {quad_of(x, 1), quad_of(x, 2), quad_of(x, 3), quad};
        x = join_quads(queue);
    }
    return x;
}

/* Quantize and then Dequantize, which only int8 layers have here. A scale of 0 means that the model has none. */
static four_quads requantized(const tern_requantization &how, four_quads x) {
    if (!IS_INT8 || how.scale == 0.0F) {
        return x;
    }
    UNROLLED_FOR (i, 16) {
        x[i] = (REAL(quantize_one(x[i], how.inverse, how.low, how.high, 0)) - ROUNDING_MAGIC) * how.scale;
    }
    return x;
}

/* Whether the result is FP16 or int8, and a row's quads can be stored as one. */
bool stores_packed_rows() const {
    if (Steps::STORED == TERN_ELEMENT_F32) {
        return false;
    }
    return QUADS == 2 ? p.has_octets != 0 : p.result.type == Steps::STORED && p.result.vector_size >= 4;
}

void store_packed_rows(four_quads x, row_offsets rows_at) const {
    UNROLLED_FOR (row, TURN_ROWS) {
        int at = rows_at[row] + first_filter_of(0);
        bool exists = rows_at[row] != NOWHERE && first_filter_of(0) < p.filters;
        vector<uint, IS_INT8 ? QUADS : 2 * QUADS> words;
        UNROLLED_FOR (i, QUADS) {
            vec4 quad = quad_of(x, row * QUADS + i);
            if constexpr (IS_INT8) {
                const tern_requantization &how = p.epilogue.last;
                uvec4 levels;
                UNROLLED_FOR (j, 4) {
                    levels[j] = quantize_one(quad[j], how.inverse, how.low, how.high, p.result.zero);
                }
                words[i] = pack_int8x4(levels);
            } else {
                words[2 * i] = float_to_half2(quad.x, quad.y);
                words[2 * i + 1] = float_to_half2(quad.z, quad.w);
            }
        }
        store_if(exists, IS_INT8 ? BOUND(result).byte_at(at) : BOUND(result).half_at(at), words);
    }
}

void store_quads(four_quads x, row_offsets rows_at) const {
    ivec4 queue_of_rows;
    UNROLLED_FOR (i, 4) {
        queue_of_rows[i] = rows_at[i / QUADS];
    }
    if (p.result.type == TERN_ELEMENT_F32 && BOUND(result).has_vectors_of(4)) {
        UNROLLED_FOR (i, 4) {
            int filter = first_filter_of(i % QUADS);
            bool exists = queue_of_rows[i] != NOWHERE && filter < p.filters;
            store_if(exists, BOUND(result).word_at(queue_of_rows[i] + filter), BITS(quad_of(x, i)));
        }
        return;
    }
    COMPACT_FOR (i, 4) {
        int filter = first_filter_of(i % QUADS);
        if (queue_of_rows.x != NOWHERE && filter < p.filters) {
            write(result, queue_of_rows.x + filter * p.result.quad_stride, BITS(quad_of(x, 0)),
                  min(4, p.filters - filter));
        }
        x = x.s456789abcdef0123;
        queue_of_rows = queue_of_rows.yzwx;
    }
}

/* tern_epilogue in graph/kinds.h gives the order. */
void finish() {
    vec4 scales[4];
    vec4 biases[4];
    if constexpr (IS_INT8) {
        UNROLLED_FOR (i, 4) {
            scales[i] = own_quad_of(p.bias.scales_at, i % QUADS) * p.image.scale;
            biases[i] = p.bias.present != 0 ? own_quad_of(p.bias.at, i % QUADS) : vec4(0.0F);
        }
    }
    ivec2 filters = ivec2(readable_filter_of(0), readable_filter_of(1));
    turn_places next = look_ahead(0, filters);
    CONSTANT TURN_PIXELS = 8 * TURN_ROWS;
    int turns = (min(WARP_ROWS, tile_pixels() - warp_row()) + TURN_PIXELS - 1) / TURN_PIXELS;
    COMPACT_FOR (turn, turns) {
        row_offsets rows_at = next.result_at;
        four_quads addend = 0.0F;
        if (is_present(residual)) {
            addend = residual_of(next);
        }
        next = look_ahead(min(turn + 1, turns - 1), filters);

        four_quads x = __builtin_convertvector(sums_of(turn), four_quads);
        if constexpr (IS_INT8) {
            x = fma(x, join_quads(scales), join_quads(biases));
        }
        x = requantized(p.epilogue.first, x);
        if (is_present(residual) && p.epilogue.residual_last == 0) {
            x += addend;
        }
        x = activated(x);
        if (!IS_INT8 && p.epilogue.residual_multiplies != 0) {
            x *= addend;
        } else if (is_present(residual) && p.epilogue.residual_last != 0) {
            x = requantized(p.epilogue.middle, x) + addend;
        }
        if (stores_packed_rows()) {
            store_packed_rows(x, rows_at);
        } else {
            store_quads(requantized(p.epilogue.last, x), rows_at);
        }
    }
}
