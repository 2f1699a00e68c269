/* FlashAttention on tensor cores: attention with an online softmax, for a block of queries and of value columns.
 *
 * Each warp has 16 of the queries. For each block of keys it multiplies them into scores, turns those into weights,
 * and multiplies the weights by the values. Every operand lies in shared memory as swizzled lines
 * (shared_tiles.cuh), so one source serves each kind of tensor core. A *slab* is one depth step, 32 elements, of 64
 * lines:
 *
 *                    QUERIES_AT    KEYS_AT      WEIGHTS_AT    VALUES_AT
 *                  | 4 slabs     | 4 slabs    | 2 slabs     | 2 slabs        |
 *     a line is      a query       a key        a query       a value column
 *     its depth is   the head's    the head's   the keys      the keys
 *
 * A head that is deeper than four slabs is multiplied in parts, and its queries are then loaded again for each block.
 */
#ifndef TERN_KERNELS_ATTENTION_CUH
#define TERN_KERNELS_ATTENTION_CUH

#include "shared_tiles.cuh"

template <template <int, int> class Math> struct tiled_attention : kernel<tern_attention_parameters> {
    using kernel::kernel;
#include "softmax.glsl"

    /* Queries, keys and columns all come in blocks of SIDE. DEPTH_STEP and CHUNK count FP16 elements. */
    CONSTANT SIDE = TERN_ATTENTION_KEYS;
    CONSTANT WARP_ROWS = 16;
    CONSTANT DEPTH_STEP = LINE_BYTES / 2;
    CONSTANT CHUNK = CHUNK_BYTES / 2;
    CONSTANT SLAB_BYTES = SIDE * LINE_BYTES;
    CONSTANT DEPTH_SLABS = 4;
    CONSTANT PART_DEPTH = DEPTH_SLABS * DEPTH_STEP;
    CONSTANT KEY_SLABS = SIDE / DEPTH_STEP;
    CONSTANT QUERIES_AT = 0;
    CONSTANT KEYS_AT = DEPTH_SLABS * SLAB_BYTES;
    CONSTANT WEIGHTS_AT = 2 * KEYS_AT;
    CONSTANT VALUES_AT = WEIGHTS_AT + KEY_SLABS * SLAB_BYTES;
    static_assert(TERN_ATTENTION_MMA_QUERIES == SIDE && TERN_ATTENTION_COLUMNS == SIDE);
    SHARED __attribute__((aligned(128))) char slabs[VALUES_AT + KEY_SLABS * SLAB_BYTES];

    typedef Math<WARP_ROWS, SIDE> warp_math;
    CONSTANT PAIRS = warp_math::PAIRS;
    warp_math scores;
    warp_math results;
    /* The online softmax's state, for each of the two rows that a lane has sums in. */
    vec2 maxima; /* The highest score so far. */
    vec2 totals; /* The sum of this lane's weights so far. */
    Place here;
    int key_begin; /* The queries of the block see no keys outside these. */
    int key_end;

    int lane() const {
        return thread_index() % WARP;
    }

    int warp_row() const {
        return thread_index() / WARP * WARP_ROWS;
    }

    /* Which of the lane's two rows a pair is in. */
    static int row_of(int pair) {
        return warp_math::pair_offset(pair)[ROW] == 0 ? 0 : 1;
    }

    ivec2 place_of(int pair) const {
        return scores.origin(lane()) + ivec2(warp_row(), 0) + scores.pair_offset(pair);
    }

    int query_of(int pair) const {
        return here.at[QUERY_BLOCK_AXIS] * SIDE + place_of(pair)[ROW];
    }

    /* The address of elements k and k + 1 of a line, in the operand whose first slab is at `start`. */
    shared_address pair_at(int start, int line, int k) const {
        return address_of(slabs) + start + uint(k) / DEPTH_STEP * SLAB_BYTES +
               chunk_offset(line, uint(k) % DEPTH_STEP / CHUNK) + uint(k) % CHUNK * 2;
    }

    /* Reads eight elements from global memory, or zeros past the last line or past the end of a line. */
    static uvec4 fetch_chunk(const bound<tern_in> &from, int start, int line, int lines, int k, int length) {
        if (line >= lines || k >= length) {
            return 0U;
        }
        return read_only((const uvec4 *)from.half_at(start + line * from.layout.line_stride + k));
    }

    /* Copies `depth` elements of each of a block of queries or keys to shared memory. */
    void load_lines(int to, const bound<tern_in> &from, int start, int first, int lines, int depth) {
        CONSTANT LINES_AT_ONCE = THREADS / LINE_CHUNKS;
        CONSTANT LOADS = SIDE / LINES_AT_ONCE;
        int line = thread_index() / LINE_CHUNKS;
        int k = thread_index() % LINE_CHUNKS * CHUNK;
#pragma nounroll
        for (int first_k = 0; first_k < depth; first_k += DEPTH_STEP) {
            uvec4 chunks[LOADS];
            UNROLLED_FOR (i, LOADS) {
                chunks[i] = fetch_chunk(from, start, first + line + i * LINES_AT_ONCE, lines, first_k + k, depth);
            }
            UNROLLED_FOR (i, LOADS) {
                in_shared<uvec4>(pair_at(to, line, first_k + k), i * LINES_AT_ONCE * LINE_BYTES) = chunks[i];
            }
        }
    }

    /* A line of the values is a column, so they are transposed: a lane interleaves the chunks of two keys. The lanes
     * of the second slab take each two columns in the other order, which keeps them off the banks of the first. */
    void load_values(int first_key) {
        CONSTANT LOW_HALVES = 0x5410;
        CONSTANT HIGH_HALVES = 0x7632;
        int slab = 2 * lane() / DEPTH_STEP;
        COMPACT_FOR (turn, SIDE / CHUNK / (THREADS / WARP)) {
            int column = (turn * (THREADS / WARP) + thread_index() / WARP) * CHUNK;
            uvec4 rows[2];
            UNROLLED_FOR (i, 2) {
                rows[i] = fetch_chunk(BOUND(values), offset_of(values, here), first_key + 2 * lane() + i, key_end,
                                      here.at[COLUMN_BLOCK_AXIS] * SIDE + column, p.columns);
            }
            shared_address first = pair_at(VALUES_AT, column + slab, 2 * lane());
            UNROLLED_FOR (i, CHUNK) {
                shared_address at = other_chunk(first, i / 2) ^ uint(i % 2 * LINE_BYTES);
                in_shared<uint>(at, i / 2 * 2 * LINE_BYTES) =
                    __nvvm_prmt(rows[0][i / 2], rows[1][i / 2], i % 2 == slab ? LOW_HALVES : HIGH_HALVES);
            }
        }
    }

    void multiply(warp_math &math, int left, int right, int depth) {
#pragma nounroll
        for (int slab = 0; slab * DEPTH_STEP < depth; slab++) {
            shared_address start = address_of(slabs) + slab * SLAB_BYTES;
            math.multiply(start + left + warp_row() * LINE_BYTES + math.left_chunk(lane()),
                          start + right + math.right_chunk(lane()));
        }
    }

    /* A butterfly reduction over the lanes that share a row, each of which gets the result. */
    template <class Join> static float reduce_row(float x, Join join) {
        UNROLLED_FOR (bit, 5) {
            if (((warp_math::ROW_LANE_BITS >> bit) & 1) != 0) {
                x = join(x, from_other_lane(x, 1 << bit));
            }
        }
        return x;
    }

    void add_mask(int first_key) {
        UNROLLED_FOR (pair, PAIRS) {
            int row_at = offset_of(mask, here) + min(query_of(pair), p.query_count - 1) * p.mask.line_stride;
            UNROLLED_FOR (i, 2) {
                int key = min(first_key + place_of(pair)[COLUMN] + i, p.key_count - 1);
                float element = REAL(read_only((const uint *)BOUND(mask).word_at(row_at + key * p.mask.quad_stride)));
                scores.sums[pair][i] = masked(scores.sums[pair][i], element);
            }
        }
    }

    static void clear(warp_math &math) {
        UNROLLED_FOR (pair, PAIRS) {
            math.sums[pair] = 0.0F;
        }
    }

    void hide_unseen_keys(int first_key) {
        int queries[2];
        UNROLLED_FOR (pair, PAIRS) {
            queries[row_of(pair)] = query_of(pair);
        }
        ivec2 seen[] = {keys_seen_by(here, queries[0]), keys_seen_by(here, queries[1])};
        UNROLLED_FOR (i, 2 * PAIRS) {
            if (!is_among(first_key + place_of(i / 2)[COLUMN] + i % 2, seen[row_of(i / 2)])) {
                scores.sums[i / 2][i % 2] = -INFINITY;
            }
        }
    }

    /* Turns the products of queries and keys into scores. */
    void scale_and_mask(int first_key) {
        UNROLLED_FOR (pair, PAIRS) {
            scores.sums[pair] *= p.scale;
        }
        if (is_present(mask)) {
            add_mask(first_key);
        }
        if (is_present(ends) || first_key + SIDE > p.key_count) {
            hide_unseen_keys(first_key);
        }
    }

    /* The online softmax: raises the maxima, rescales what was summed before, and turns this block's scores into
     * weights. */
    void weigh_scores() {
        vec2 earlier_maxima = maxima;
        vec2 references;
        vec2 rescale;
        UNROLLED_FOR (i, 2 * PAIRS) {
            maxima[row_of(i / 2)] = max(maxima[row_of(i / 2)], scores.sums[i / 2][i % 2]);
        }
        UNROLLED_FOR (row, 2) {
            maxima[row] = reduce_row(maxima[row], [](float a, float b) { return max(a, b); });
            references[row] = reference_of(maxima[row]);
            rescale[row] = exp(earlier_maxima[row] - references[row]);
        }
        totals *= rescale;
        UNROLLED_FOR (pair, PAIRS) {
            vec2 x = scores.sums[pair] - references[row_of(pair)];
            vec2 weights = vec2(exp(x.x), exp(x.y));
            totals[row_of(pair)] += weights.x + weights.y;
            results.sums[pair] *= rescale[row_of(pair)];
            scores.sums[pair] = weights;
        }
    }

    uint weights_in_fp16(int pair) const {
        return float_to_half2(scores.sums[pair].x, scores.sums[pair].y);
    }

    void finish() {
        UNROLLED_FOR (row, 2) {
            totals[row] = reduce_row(totals[row], [](float a, float b) { return a + b; });
        }
        UNROLLED_FOR (pair, PAIRS) {
            int column = here.at[COLUMN_BLOCK_AXIS] * SIDE + place_of(pair)[COLUMN];
            if (query_of(pair) >= p.query_count || column >= p.columns) {
                continue;
            }
            int at = offset_of(result, here) + query_of(pair) * p.result.line_stride + column * p.result.quad_stride;
            UNROLLED_FOR (i, 2) {
                store(result, at + i * p.result.quad_stride,
                      BITS(averaged(results.sums[pair][i], totals[row_of(pair)])));
            }
        }
    }

    void start() {
        here = locate(group_index(), ATTENTION_RANK);
        maxima = -INFINITY;
        totals = 0.0F;
        clear(results);
        ivec2 seen = keys_seen_by_block(here, SIDE);
        key_begin = seen.x;
        key_end = seen.y;
    }

    /* Every warp must have finished with the last block's values before any loads the next, which the first barrier
     * here sees to. */
    void multiply_by_keys(int first_key) {
        clear(scores);
#pragma nounroll
        for (int first_k = 0; first_k < p.depth; first_k += PART_DEPTH) {
            int depth = min(p.depth - first_k, PART_DEPTH);
            if (first_k > 0) {
                barrier();
            }
            if (first_key == key_begin || p.depth > PART_DEPTH) {
                load_lines(QUERIES_AT, BOUND(queries), offset_of(queries, here) + first_k,
                           here.at[QUERY_BLOCK_AXIS] * SIDE, p.query_count, depth);
            }
            load_lines(KEYS_AT, BOUND(keys), offset_of(keys, here) + first_k, first_key, key_end, depth);
            barrier();
            multiply(scores, QUERIES_AT, KEYS_AT, depth);
        }
    }

    void run() {
        start();
#pragma nounroll
        for (int first_key = key_begin; first_key < key_end; first_key += SIDE) {
            multiply_by_keys(first_key);
            load_values(first_key);
            scale_and_mask(first_key);
            weigh_scores();
            UNROLLED_FOR (pair, PAIRS) {
                in_shared<uint>(pair_at(WEIGHTS_AT, place_of(pair)[ROW], place_of(pair)[COLUMN])) =
                    weights_in_fp16(pair);
            }
            barrier();
            multiply(results, WEIGHTS_AT, VALUES_AT, SIDE);
        }
        finish();
    }
};

#endif
