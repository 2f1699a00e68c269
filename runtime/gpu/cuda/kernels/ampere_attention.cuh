/* FlashAttention-2 for heads of up to 64, on Ampere's tensor cores. It has the softmax of attention.cuh, but only keys
 * and values pass through shared memory. The queries stay in registers. So do the weights, since the sums of one `mma`
 * lie in the lanes as the left operand of the next does. `cp.async` brings the next block during this one.
 *
 *     | stage 0: 64 keys, 64 values | stage 1: the same |      A line is padded to nine chunks, against bank conflicts.
 */
#ifndef TERN_KERNELS_AMPERE_ATTENTION_CUH
#define TERN_KERNELS_AMPERE_ATTENTION_CUH

#include "ampere.cuh"
#include "attention.cuh"
#include "predicated.cuh"

template <int ROWS, int COLUMNS> using fp16_cores = ampere_cores<half_bits, float, ROWS, COLUMNS>;

/* As load_matrices(), but lane n receives column n / 4 of the lines 2 (n % 4) and the next. */
uvec4 load_transposed_matrices(shared_address own_line) {
    uint x, y, z, w;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                 : "r"(own_line)
                 : "memory");
    return uvec4(x, y, z, w);
}

struct attention_mma_64_kernel : tiled_attention<fp16_cores> {
    using tiled_attention::tiled_attention;

    CONSTANT STEP = 16; /* The depth of an `mma`, and the columns of two. */
    CONSTANT STEPS = SIDE / STEP;
    CONSTANT PITCH = SIDE * sizeof(half_bits) + CHUNK_BYTES;
    CONSTANT BLOCK_BYTES = SIDE * PITCH;
    CONSTANT STAGE_BYTES = 2 * BLOCK_BYTES;
    CONSTANT LOWER = PAIRS / 2; /* From a pair of sums to the one that is eight rows on. */
    static_assert(TERN_ATTENTION_SMALL_DEPTH == SIDE);
    SHARED __attribute__((aligned(128))) char stages[2 * STAGE_BYTES];

    uvec4 query_fragments[STEPS];

    void load_queries() {
        UNROLLED_FOR (half, 2) {
            int query = min(query_of(half * LOWER), p.query_count - 1);
            address line =
                BOUND(queries).half_at(offset_of(queries, here) + query * p.queries.line_stride + 2 * (lane() % 4));
            UNROLLED_FOR (chunk, 2 * STEPS) {
                query_fragments[chunk / 2][2 * (chunk % 2) + half] =
                    read_word_if(chunk * CHUNK < p.depth, line + chunk * CHUNK_BYTES, 0U);
            }
        }
    }

    /* Lines past the last key, and chunks past `length`, become zeros. */
    void start_block(shared_address to, const bound<tern_in> &from, int start, int first_key, int length) const {
        CONSTANT CHUNKS = SIDE / CHUNK;
        CONSTANT LINES_AT_ONCE = THREADS / CHUNKS;
        int chunk = thread_index() % CHUNKS;
        UNROLLED_FOR (i, SIDE / LINES_AT_ONCE) {
            int line = thread_index() / CHUNKS + i * LINES_AT_ONCE;
            int key = first_key + line;
            start_copy(to + line * PITCH + chunk * CHUNK_BYTES,
                       from.half_at(start + key * from.layout.line_stride + chunk * CHUNK),
                       key < key_end && chunk * CHUNK < length);
        }
    }

    int first_column() const {
        return here.at[COLUMN_BLOCK_AXIS] * SIDE;
    }

    void start_stage(shared_address stage, int first_key) const {
        start_block(stage, BOUND(keys), offset_of(keys, here), first_key, p.depth);
        start_block(stage + BLOCK_BYTES, BOUND(values), offset_of(values, here) + first_column(), first_key,
                    p.columns - first_column());
        commit_copies();
    }

    /* Adds to the sums of 16 columns. */
    static void multiply_sixteen(warp_math &math, int sixteen, uvec4 left, uvec4 right) {
        mma(math.sums[2 * sixteen], math.sums[LOWER + 2 * sixteen], left, right.lo);
        mma(math.sums[2 * sixteen + 1], math.sums[LOWER + 2 * sixteen + 1], left, right.hi);
    }

    void multiply_keys(shared_address block) {
        /* Each eight lanes address one matrix. The first two matrices are of one eight keys, and the others the next.
         */
        int own_key = lane() % 8 + lane() / 16 * 8;
        shared_address own_line = block + own_key * PITCH + lane() / 8 % 2 * CHUNK_BYTES;
        clear(scores);
        UNROLLED_FOR (step, STEPS) {
            if (step >= STEPS / 2 && p.depth <= SIDE / 2) {
                continue;
            }
            UNROLLED_FOR (sixteen, STEPS) {
                uvec4 right = load_matrices(own_line + sixteen * STEP * PITCH + 2 * step * CHUNK_BYTES);
                multiply_sixteen(scores, sixteen, query_fragments[step], right);
            }
        }
    }

    void multiply_values(shared_address block, int first_key) {
        shared_address own_line = block + lane() % 16 * PITCH + lane() / 16 * CHUNK_BYTES;
        UNROLLED_FOR (step, STEPS) {
            if (step > 0 && first_key + step * STEP >= key_end) {
                continue;
            }
            uvec4 left = uvec4(weights_in_fp16(2 * step), weights_in_fp16(LOWER + 2 * step),
                               weights_in_fp16(2 * step + 1), weights_in_fp16(LOWER + 2 * step + 1));
            UNROLLED_FOR (sixteen, STEPS) {
                uvec4 right = load_transposed_matrices(own_line + step * STEP * PITCH + 2 * sixteen * CHUNK_BYTES);
                multiply_sixteen(results, sixteen, left, right);
            }
        }
    }

    /* As finish(), but with a pair of FP16 in each store. */
    void finish_in_pairs() {
        UNROLLED_FOR (half, 2) {
            float total = reduce_row(totals[half], [](float a, float b) { return a + b; });
            int query = query_of(half * LOWER);
            if (query >= p.query_count) {
                continue;
            }
            int column = first_column() + 2 * (lane() % 4);
            address line = BOUND(result).half_at(offset_of(result, here) + query * p.result.line_stride + column);
            UNROLLED_FOR (i, LOWER) {
                vec2 sums = results.sums[half * LOWER + i];
                if (column + 8 * i < p.columns) {
                    global<uint>(line + i * CHUNK_BYTES) =
                        float_to_half2(averaged(sums.x, total), averaged(sums.y, total));
                }
            }
        }
    }

    void run() {
        NEVER_A_PORT(queries);
        NEVER_A_PORT(keys);
        NEVER_A_PORT(values);
        start();
        int stage = 0;
        if (key_begin < key_end) {
            start_stage(address_of(stages), key_begin);
        }
        load_queries();
#pragma nounroll
        for (int first_key = key_begin; first_key < key_end; first_key += SIDE) {
            await_copies<0>();
            barrier();
            if (first_key + SIDE < key_end) {
                start_stage(address_of(stages) + STAGE_BYTES - stage, first_key + SIDE);
            }
            bool has_queries = here.at[QUERY_BLOCK_AXIS] * SIDE + warp_row() < p.query_count;
            if (has_queries) {
                multiply_keys(address_of(stages) + stage);
                scale_and_mask(first_key);
                weigh_scores();
                multiply_values(address_of(stages) + stage + BLOCK_BYTES, first_key);
            }
            stage = STAGE_BYTES - stage;
        }
        if (BOUND(result).is_half() && p.result.vector_size >= 4) {
            finish_in_pairs();
        } else {
            finish();
        }
    }
};

#endif
