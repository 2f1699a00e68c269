/* One step of the depth on Ampere's tensor cores, in each of three kinds of arithmetic. A *steps* class has:
 *
 *   sum, STORED          the type of a sum, and that in which results are usually stored
 *   CHUNKS               how many chunks of 16 bytes a step takes of each pixel
 *   PLANES               how many planes of weights it takes
 *   multiply_chunks()    adds a step to a fragment's sums, from a patch in shared memory
 *
 * Those that suit first layers have these too; see picture_gemm.cuh.
 *
 *   CELLS                how many cells a lane reads in a step, for each of its rows
 *   make_cell()          packs a cell from the channels that it holds
 *   multiply_cells()     adds a step to a fragment's sums
 *
 * ampere.cuh shows how the operands of one `mma` lie in the lanes. Two of them give each lane a quad of filters. */
#ifndef TERN_KERNELS_STEPS_CUH
#define TERN_KERNELS_STEPS_CUH

#include "ampere.cuh"

/* A lane's share of a plane: for each of its two quads of filters, the right operands of two `mma`. */
struct weight_plane {
    uvec4 quads[2];

    uvec2 operand(int mma_index) const {
        return mma_index % 2 == 0 ? quads[mma_index / 2].lo : quads[mma_index / 2].hi;
    }
};

/* A lane's sums of one fragment: a pair from each `mma`, in its upper row and in the row eight further on. */
template <class Sum, int QUADS> struct fragment_sums {
    vector<Sum, 2> upper[2 * QUADS];
    vector<Sum, 2> lower[2 * QUADS];
};

template <class Sum, int QUADS>
void multiply_fragment(fragment_sums<Sum, QUADS> &sums, uvec4 left, const weight_plane &right) {
    UNROLLED_FOR (j, 2 * QUADS) {
        mma(sums.upper[j], sums.lower[j], left, right.operand(j));
    }
}

struct fp16_steps {
    typedef float sum;
    static constexpr tern_element STORED = TERN_ELEMENT_F16;
    CONSTANT CHUNKS = 2;
    CONSTANT PLANES = 1;

    template <int QUADS>
    static void multiply_chunks(fragment_sums<sum, QUADS> &sums, shared_address own_chunk,
                                const weight_plane *weights) {
        multiply_fragment(sums, load_matrices(own_chunk), weights[0]);
    }
};

struct int8_steps {
    typedef int sum;
    static constexpr tern_element STORED = TERN_ELEMENT_I8;
    CONSTANT CHUNKS = 2;
    CONSTANT PLANES = 1;
    CONSTANT CELLS = 2;

    template <int QUADS>
    static void multiply_chunks(fragment_sums<sum, QUADS> &sums, shared_address own_chunk,
                                const weight_plane *weights) {
        multiply_fragment(sums, load_matrices(own_chunk), weights[0]);
    }

    static uint make_cell(const uint *channels) {
        return pack_int8x4(uvec4(channels[0], channels[1], channels[2], channels[2]));
    }

    template <int QUADS>
    static void multiply_cells(fragment_sums<sum, QUADS> &sums, const uint *upper, const uint *lower,
                               const weight_plane *weights) {
        multiply_fragment(sums, uvec4(upper[0], lower[0], upper[1], lower[1]), weights[0]);
    }
};

/* ---- FP32 as pairs of BF16 (the "3 x BF16" method) ----
 * A number is split into a head, which is its nearest BF16, and a tail, which is the nearest BF16 to the rest.
 * Together they have FP32's range and 16 of its bits. A product is then head x head + head x tail + tail x head. */

void mma_bf16(vec2 &upper, vec2 &lower, uvec4 a, uvec2 b) {
    float d[] = {upper.x, upper.y, lower.x, lower.y};
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
                 "{%0, %1, %2, %3};"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    upper = vec2(d[0], d[1]);
    lower = vec2(d[2], d[3]);
}

uint float_to_bf16x2(float low, float high) {
    uint pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

/* A head is always finite. So an infinity or a NaN is all in the tail, and meets only the other factor's head. In the
 * head it would meet that factor's tail too, which may be 0 or have the other sign, and make a NaN. */
uint finite_heads(float low, float high) {
    const uint largest = 0x7f7f7f7fU;
    const uint lowest = 0xff7fff7fU;
    uint pair = float_to_bf16x2(low, high);
    asm("min.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(largest));
    asm("max.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(lowest));
    return pair;
}

uint tails_of(float low, float high, uint heads) {
    return float_to_bf16x2(low - REAL(heads << 16), high - REAL(heads & 0xffff0000U));
}

template <tern_element STORED_AS> struct split_steps {
    typedef float sum;
    static constexpr tern_element STORED = STORED_AS;
    CONSTANT CHUNKS = 4;
    CONSTANT PLANES = 2;
    CONSTANT CELLS = 4;
    enum { HEADS, TAILS };

    /* The left tails go first, so that an infinity is in the sum before anything can overflow the other way. */
    static void add_three_products(vec2 &upper, vec2 &lower, uvec4 heads, uvec4 tails, const weight_plane *weights,
                                   int mma_index) {
        mma_bf16(upper, lower, tails, weights[HEADS].operand(mma_index));
        mma_bf16(upper, lower, heads, weights[TAILS].operand(mma_index));
        mma_bf16(upper, lower, heads, weights[HEADS].operand(mma_index));
    }

    /* `ldmatrix` gives lane t of each row the elements t and 4 + t, and then 8 + t and 12 + t. The weights are packed
     * in that order. A tensor core rounds its sums toward zero, which would shrink a long sum, so each step's are
     * added outside it (Ootomo and Yokota, 2022). */
    template <int QUADS>
    static void multiply_chunks(fragment_sums<sum, QUADS> &sums, shared_address own_chunk,
                                const weight_plane *weights) {
        uvec4 heads;
        uvec4 tails;
        UNROLLED_FOR (half, 2) {
            vec4 x = REAL(load_matrices(own_chunk + half * 2 * CHUNK_BYTES));
            UNROLLED_FOR (row, 2) {
                heads[2 * half + row] = finite_heads(x[row], x[2 + row]);
                tails[2 * half + row] = tails_of(x[row], x[2 + row], heads[2 * half + row]);
            }
        }
        UNROLLED_FOR (j, 2 * QUADS) {
            vec2 upper = 0.0F;
            vec2 lower = 0.0F;
            add_three_products(upper, lower, heads, tails, weights, j);
            sums.upper[j] += upper;
            sums.lower[j] += lower;
        }
    }

    /* A cell has an element's head in its upper half, and its tail in the lower. */
    static uint make_cell(const uint *channels) {
        float x = REAL(channels[0]);
        float head = REAL(finite_heads(0.0F, x));
        return float_to_bf16x2(x - head, head);
    }

    template <int QUADS>
    static void multiply_cells(fragment_sums<sum, QUADS> &sums, const uint *upper, const uint *lower,
                               const weight_plane *weights) {
        CONSTANT UPPER_HALVES = 0x7632;
        CONSTANT LOWER_HALVES = 0x5410;
        uvec4 heads;
        uvec4 tails;
        UNROLLED_FOR (i, 4) {
            const uint *cells = (i % 2 == 0 ? upper : lower) + i / 2 * 2;
            heads[i] = __nvvm_prmt(cells[0], cells[1], UPPER_HALVES);
            tails[i] = __nvvm_prmt(cells[0], cells[1], LOWER_HALVES);
        }
        UNROLLED_FOR (j, 2 * QUADS) {
            add_three_products(sums.upper[j], sums.lower[j], heads, tails, weights, j);
        }
    }
};

#endif
