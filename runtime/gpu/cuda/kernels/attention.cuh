/* Attention on tensor cores, with a running softmax, for a block of queries and of value columns.
 *
 * Each warp has 16 of the queries. For each block of keys it multiplies them into scores, turns those into weights, and
 * multiplies the weights by the values. Every factor lies in shared memory as the lines of a tuned product do, so one
 * source serves each kind of tensor core. */
#ifndef TERN_KERNELS_ATTENTION_CUH
#define TERN_KERNELS_ATTENTION_CUH

#include "shared_tiles.cuh"

float from_other_lane(float x, int lane_bit) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(x) : "r"(lane_bit));
    return x;
}

template <template <int, int> class Math> struct tiled_attention : kernel<tern_attention_parameters> {
    using kernel::kernel;
#include "softmax.glsl"
#include "space.glsl"

    /* Queries, keys and columns all come in blocks of SIDE. A slab is a step of the depth for so many lines. */
    CONSTANT SIDE = TERN_ATTENTION_KEYS, WARP_ROWS = 16, STEP = LINE_BYTES / 2, CHUNK = CHUNK_BYTES / 2;
    CONSTANT SLAB_BYTES = SIDE * LINE_BYTES, DEPTH_SLABS = TERN_ATTENTION_MMA_DEPTH / STEP, KEY_SLABS = SIDE / STEP;
    CONSTANT QUERIES_AT = 0, KEYS_AT = DEPTH_SLABS * SLAB_BYTES, WEIGHTS_AT = 2 * KEYS_AT;
    CONSTANT VALUES_AT = WEIGHTS_AT + KEY_SLABS * SLAB_BYTES;
    static_assert(TERN_ATTENTION_MMA_QUERIES == SIDE && TERN_ATTENTION_COLUMNS == SIDE);
    SHARED __attribute__((aligned(128))) char slabs[VALUES_AT + KEY_SLABS * SLAB_BYTES];

    typedef Math<WARP_ROWS, SIDE> warp_math;
    CONSTANT PAIRS = warp_math::PAIRS;
    warp_math scores, results;
    vec2 peaks, totals; /* A lane has sums in two rows. */
    Place here;

    int lane() const {
        return thread_index() % WARP;
    }
    int warp_row() const {
        return thread_index() / WARP * WARP_ROWS;
    }
    static int row_of(int pair) {
        return warp_math::pair_offset(pair)[ROW] != 0;
    }
    ivec2 place_of(int pair) const {
        return scores.origin(lane()) + ivec2(warp_row(), 0) + scores.pair_offset(pair);
    }
    int query_of(int pair) const {
        return here.at[1] * SIDE + place_of(pair)[ROW];
    }

    /* Where two neighbours along the depth of a line are. */
    shared_address pair_at(int start, int line, int k) const {
        return address_of(slabs) + start + uint(k) / STEP * SLAB_BYTES + chunk_offset(line, uint(k) % STEP / CHUNK) +
               uint(k) % CHUNK * 2;
    }

    /* Past the last line, or the end of one, it is zero. */
    static uvec4 fetch_chunk(const bound<tern_in> &from, int start, int line, int lines, int k, int length) {
        if (line >= lines || k >= length) {
            return 0U;
        }
        return read_only((const uvec4 *)from.half_at(start + line * from.layout.line_stride + k));
    }

    void load_lines(int to, const bound<tern_in> &from, int start, int first, int lines) {
        CONSTANT LINES_AT_ONCE = THREADS / LINE_CHUNKS, LOADS = SIDE / LINES_AT_ONCE;
        int line = thread_index() / LINE_CHUNKS, k = thread_index() % LINE_CHUNKS * CHUNK;
#pragma nounroll
        for (int step = 0; step < p.depth; step += STEP) {
            uvec4 chunks[LOADS];
            UNROLLED_FOR (i, LOADS) {
                chunks[i] = fetch_chunk(from, start, first + line + i * LINES_AT_ONCE, lines, step + k, p.depth);
            }
            UNROLLED_FOR (i, LOADS) {
                in_shared<uvec4>(pair_at(to, line, step + k), i * LINES_AT_ONCE * LINE_BYTES) = chunks[i];
            }
        }
    }

    /* A line of the values is a column, so they are transposed: a lane interleaves the chunks of two keys. The lanes
     * of the second slab take each two columns in the other order, which keeps them off the banks of the first. */
    void load_values(int first_key) {
        CONSTANT LOW_HALVES = 0x5410, HIGH_HALVES = 0x7632;
        int slab = 2 * lane() / STEP;
        COMPACT_FOR (part, SIDE / CHUNK / (THREADS / WARP)) {
            int column = (part * (THREADS / WARP) + thread_index() / WARP) * CHUNK;
            uvec4 rows[2];
            UNROLLED_FOR (i, 2) {
                rows[i] = fetch_chunk(BOUND(values), offset_of(values, here), first_key + 2 * lane() + i, p.key_count,
                                      here.at[0] * SIDE + column, p.columns);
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
        for (int slab = 0; slab * STEP < depth; slab++) {
            shared_address start = address_of(slabs) + slab * SLAB_BYTES;
            math.multiply(start + left + warp_row() * LINE_BYTES + math.left_chunk(lane()),
                          start + right + math.right_chunk(lane()));
        }
    }

    template <class Join> static float across_row(float x, Join join) {
        UNROLLED_FOR (bit, 5) {
            if (warp_math::ROW_LANE_BITS >> bit & 1) {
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

    void find_scores(int first_key) {
        UNROLLED_FOR (pair, PAIRS) {
            scores.sums[pair] = 0.0F;
        }
        multiply(scores, QUERIES_AT, KEYS_AT, p.depth);
        UNROLLED_FOR (pair, PAIRS) {
            scores.sums[pair] *= p.scale;
        }
        if (is_present(mask)) {
            add_mask(first_key);
        }
        if (first_key + SIDE <= p.key_count) {
            return;
        }
        UNROLLED_FOR (i, 2 * PAIRS) {
            if (first_key + place_of(i / 2)[COLUMN] + i % 2 >= p.key_count) {
                scores.sums[i / 2][i % 2] = -INFINITY;
            }
        }
    }

    void weigh_scores() {
        vec2 earlier_peaks = peaks, references, fading;
        UNROLLED_FOR (i, 2 * PAIRS) {
            peaks[row_of(i / 2)] = max(peaks[row_of(i / 2)], scores.sums[i / 2][i % 2]);
        }
        UNROLLED_FOR (row, 2) {
            peaks[row] = across_row(peaks[row], [](float a, float b) { return max(a, b); });
            references[row] = reference_of(peaks[row]);
            fading[row] = exp(earlier_peaks[row] - references[row]);
        }
        totals *= fading;
        UNROLLED_FOR (pair, PAIRS) {
            vec2 x = scores.sums[pair] - references[row_of(pair)], weights = vec2(exp(x.x), exp(x.y));
            totals[row_of(pair)] += weights.x + weights.y;
            results.sums[pair] *= fading[row_of(pair)];
            in_shared<uint>(pair_at(WEIGHTS_AT, place_of(pair)[ROW], place_of(pair)[COLUMN])) =
                narrow_pair(weights.x, weights.y);
        }
    }

    void finish() {
        UNROLLED_FOR (row, 2) {
            totals[row] = across_row(totals[row], [](float a, float b) { return a + b; });
        }
        UNROLLED_FOR (pair, PAIRS) {
            int column = here.at[0] * SIDE + place_of(pair)[COLUMN];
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

    void run() {
        here = locate(group_index(), 4);
        peaks = -INFINITY;
        totals = 0.0F;
        UNROLLED_FOR (pair, PAIRS) {
            results.sums[pair] = 0.0F;
        }
        load_lines(QUERIES_AT, BOUND(queries), offset_of(queries, here), here.at[1] * SIDE, p.query_count);
#pragma nounroll
        for (int first_key = 0; first_key < p.key_count; first_key += SIDE) {
            load_lines(KEYS_AT, BOUND(keys), offset_of(keys, here), first_key, p.key_count);
            barrier();
            load_values(first_key);
            find_scores(first_key);
            weigh_scores();
            barrier();
            multiply(results, WEIGHTS_AT, VALUES_AT, SIDE);
        }
        finish();
    }
};

#endif
