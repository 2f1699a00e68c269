/* A map whose program is a chain, in which each instruction works on the result of the last. With no links it is a
 * copy. It is still an interpreter, but each decision serves 16 elements, and there are no registers to choose among. A
 * thread transposes its own block, so an input may run along another axis than the result and still be read in quads.
 */
#ifndef TERN_KERNELS_MAP_CHAIN_CUH
#define TERN_KERNELS_MAP_CHAIN_CUH

#include "streams.cuh"

struct map_chain_kernel : kernel<tern_map_chain_parameters> {
    using kernel::kernel;
#include "activations.glsl"
#include "space.glsl"

    typedef vector<float, 4 * BURST> block;

    int rows; /* How many of the block's exist. */

    /* A row that does not exist repeats the last. */
    void find_rows(int *at, int start, const tern_gpu_operand &operand) const {
        UNROLLED_FOR (i, BURST) {
            at[i] = start + min(i, rows - 1) * operand.line_stride;
        }
    }

    block read_block(const bound<tern_in_place> &from, int start, bool is_transposed) const {
        int at[BURST];
        vec4 quads[BURST];
        find_rows(at, start, from.layout);
        read_burst<BURST>(from, at, quads);
        block x;
        if (is_transposed) {
            UNROLLED_FOR (i, 4 * BURST) {
                x[i] = opaque(quads[i % 4][i / 4]); /* A branch, and not a select for each element. */
            }
            return x;
        }
        UNROLLED_FOR (i, 4 * BURST) {
            x[i] = quads[i / 4][i % 4];
        }
        return x;
    }

    template <class Function> static block each(block x, Function function) {
        UNROLLED_FOR (i, 4 * BURST) {
            x[i] = function(x[i]);
        }
        return x;
    }

    static block apply_binary(const tern_chain_link &link, block x, block y) {
        switch (link.function) {
        case TERN_FN_ADD:
            return x + y;
        case TERN_FN_MUL:
            return x * y;
        case TERN_FN_SUB:
            return link.is_reversed != 0 ? y - x : x - y;
        default:
            return x / y;
        }
    }

    /* The rarer activations share one loop, which goes through the block as a queue. */
    block apply_unary(const tern_chain_link &link, block x) {
        float b = link.immediate;
        float c = link.third;
        switch (link.function) {
        case TERN_FN_QUANTIZE:
            return each(
                x, [&](float a) { return clamped(roundEven(divide(a, b)), -c, float(TERN_MAX_QUANTIZED) - c) * b; });
        case TERN_FN_CLAMP:
            return each(x, [&](float a) { return clamped(a, b, c); });
        case TERN_FN_SIGMOID:
            return each(x, [&](float a) { return sigmoid(a); });
        case TERN_FN_SILU:
            return each(x, [&](float a) { return a * sigmoid(a); });
        default:
            break;
        }
        COMPACT_FOR (turn, BURST) {
            vec4 quad = x.s0123;
            COMPACT_FOR (i, 4) {
                quad = REAL(rotated(BITS(quad), BITS(activate(link.function, quad.x, b, c))));
            }
            x = x.s456789abcdef0123;
            x.scdef = quad;
        }
        return x;
    }

    void write_block(int start, block x) const {
        int at[BURST];
        find_rows(at, start, p.result);
        if (HAS_INT8 && p.ends_quantized != 0) {
            UNROLLED_FOR (i, BURST) {
                uvec4 levels;
                UNROLLED_FOR (j, 4) {
                    levels[j] = quantize_one(divide(x[4 * i + j], p.result.scale), 1.0F, float(-128 - p.result.zero),
                                             float(127 - p.result.zero), p.result.zero);
                }
                if (i == 0 || i < rows) {
                    global<uint>(BOUND(result).byte_at(at[i])) = pack_int8x4(levels);
                }
            }
            return;
        }
        vec4 quads[] = {x.s0123, x.s4567, x.s89ab, x.scdef};
        write_burst<BURST>(BOUND(result), at, quads, rows);
    }

    void run() {
        if (own_item() >= p.space.items) {
            return;
        }
        Place here = p.space.rank <= 2 ? locate(own_item(), 2) : locate(own_item(), TERN_GPU_AXES);
        int first_row = 0;
        UNROLLED_FOR (axis, TERN_CHAIN_ROW_AXES) {
            first_row = axis == p.row_axis ? here.at[axis] : first_row;
        }
        rows = 1;
        UNROLLED_FOR (i, BURST - 1) {
            rows += first_row + (i + 1) * p.space.sizes[p.row_axis].value < p.row_count ? 1 : 0;
        }

        block x = read_block(BOUND(first), offset_of(first, here), p.is_transposed[0] != 0);
        block second_input = x;
        block third_input = x;
        if (is_present(second)) {
            second_input = read_block(BOUND(second), offset_of(second, here), p.is_transposed[1] != 0);
        }
        if (is_present(third)) {
            third_input = read_block(BOUND(third), offset_of(third, here), p.is_transposed[2] != 0);
        }
        COMPACT_FOR (i, p.link_count) {
            const tern_chain_link &link = p.links[i];
            if (link.function > TERN_FN_DIV) {
                x = apply_unary(link, x);
                continue;
            }
            block y; /* Likewise by branches. */
            if (link.argument == 1) {
                y = each(second_input, [](float a) { return opaque(a); });
            } else if (link.argument == 2) {
                y = each(third_input, [](float a) { return opaque(a); });
            } else {
                y = link.immediate;
            }
            x = apply_binary(link, x, y);
        }
        write_block(offset_of(result, here), x);
    }
};

#endif
