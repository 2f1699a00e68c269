// Attention with an online softmax (FlashAttention), for a block of queries and of value columns, a block of keys at
// a time. The threads are a grid, 8 down and 16 across, and each row of it shares four queries. A thread scores
// those against four keys, passes the weights on through shared memory, and then sums four columns of values.
#include "softmax.glsl"

CONSTANT COLUMN_THREADS = TERN_ATTENTION_KEYS / 4;

// Each vec4 has an element for each of four queries.
SHARED vec4 thread_values[THREADS]; // Each thread's maxima, or at the end its totals.
SHARED vec4 key_weights[TERN_ATTENTION_QUERIES / 4 * TERN_ATTENTION_KEYS]; // [row of threads][key]

int thread_column() {
    return thread_index() % COLUMN_THREADS;
}

int thread_row() {
    return thread_index() / COLUMN_THREADS;
}

// The thread's query i. Those past the end repeat the last.
int own_query(Place here, int i) {
    return min(here.at[QUERY_BLOCK_AXIS] * TERN_ATTENTION_QUERIES + 4 * thread_row() + i, p.query_count - 1);
}

// scores[j][i] is for the thread's key j and query i. Its keys are COLUMN_THREADS apart.
vec4 scores[4];

int key_end; // No query of the block sees a key from here on.

// Adds `count` elements of the depth, from d, to every score.
void add_depth(Place here, int first_key, int d, int count) {
    vec4 left[4];
    UNROLLED_FOR (i, 4) {
        int at = offset_of(queries, here) + own_query(here, i) * p.queries.line_stride;
        left[i] = REAL(read(queries, at + d * p.queries.quad_stride, count));
    }
    UNROLLED_FOR (j, 4) {
        int at = offset_of(keys, here) + min(first_key + j * COLUMN_THREADS, key_end - 1) * p.keys.line_stride;
        vec4 right = REAL(read(keys, at + d * p.keys.quad_stride, count));
        UNROLLED_FOR (k, 4) {
            if (k >= count) {
                continue;
            }
            UNROLLED_FOR (i, 4) {
                scores[j][i] = fma(left[i][k], right[k], scores[j][i]);
            }
        }
    }
}

void find_scores(Place here, int first_key) {
    UNROLLED_FOR (j, 4) {
        scores[j] = vec4(0.0F);
    }
    for (int d = 0; d < p.depth; d += 4) {
        add_depth(here, first_key, d, (p.depth & 3) == 0 ? 4 : min(4, p.depth - d));
    }
    UNROLLED_FOR (j, 4) {
        int key = first_key + j * COLUMN_THREADS;
        scores[j] = key < key_end ? scores[j] * p.scale : vec4(-INFINITY);
        if (!is_present(mask) || key >= key_end) {
            continue;
        }
        UNROLLED_FOR (i, 4) {
            int row_at = offset_of(mask, here) + own_query(here, i) * p.mask.line_stride;
            scores[j][i] = masked(scores[j][i], load_real(mask, row_at + key * p.mask.quad_stride));
        }
    }
}

void hide_unseen_keys(Place here, int first_key) {
    UNROLLED_FOR (i, 4) {
        ivec2 seen = keys_seen_by(here, own_query(here, i));
        UNROLLED_FOR (j, 4) {
            scores[j][i] = is_among(first_key + j * COLUMN_THREADS, seen) ? scores[j][i] : -INFINITY;
        }
    }
}

void run() {
    Place here = locate(group_index(), ATTENTION_RANK);
    int column = here.at[COLUMN_BLOCK_AXIS] * TERN_ATTENTION_COLUMNS + 4 * thread_column();
    int count = min(4, p.columns - column);
    int values_at = offset_of(values, here) + column * p.values.quad_stride;
    vec4 maxima = vec4(-INFINITY);
    vec4 totals = vec4(0.0F);
    vec4 sums[4];
    UNROLLED_FOR (i, 4) {
        sums[i] = vec4(0.0F);
    }

    ivec2 seen = keys_seen_by_block(here, TERN_ATTENTION_QUERIES);
    key_end = seen.y;
    for (int block = seen.x; block < key_end; block += TERN_ATTENTION_KEYS) {
        find_scores(here, block + thread_column());
        if (is_present(ends)) {
            hide_unseen_keys(here, block + thread_column());
        }
        thread_values[thread_index()] = max(max(scores[0], scores[1]), max(scores[2], scores[3]));
        barrier();
        // Raise each query's maximum, and rescale what was summed under the old one.
        vec4 earlier_maxima = maxima;
        for (int i = 0; i < COLUMN_THREADS; i++) {
            maxima = max(maxima, thread_values[thread_row() * COLUMN_THREADS + i]);
        }
        UNROLLED_FOR (i, 4) {
            float reference = reference_of(maxima[i]);
            float rescale = exp(earlier_maxima[i] - reference);
            UNROLLED_FOR (j, 4) {
                scores[j][i] = exp(scores[j][i] - reference);
            }
            totals[i] *= rescale;
            sums[i] *= rescale;
        }
        UNROLLED_FOR (j, 4) {
            totals += scores[j];
            key_weights[thread_row() * TERN_ATTENTION_KEYS + thread_column() + j * COLUMN_THREADS] = scores[j];
        }
        barrier();
        // Add this block's values, by their weights.
        for (int key = 0; key < min(TERN_ATTENTION_KEYS, key_end - block) && count > 0; key++) {
            vec4 weights = key_weights[thread_row() * TERN_ATTENTION_KEYS + key];
            vec4 row = REAL(read(values, values_at + (block + key) * p.values.line_stride, count));
            UNROLLED_FOR (i, 4) {
                sums[i] = fma(vec4(weights[i]), row, sums[i]);
            }
        }
    }

    // Each thread has totalled only its own keys' weights, so the row adds those up.
    thread_values[thread_index()] = totals;
    barrier();
    totals = vec4(0.0F);
    for (int i = 0; i < COLUMN_THREADS; i++) {
        totals += thread_values[thread_row() * COLUMN_THREADS + i];
    }
    UNROLLED_FOR (i, 4) {
        int query = here.at[QUERY_BLOCK_AXIS] * TERN_ATTENTION_QUERIES + 4 * thread_row() + i;
        if (query >= p.query_count || count <= 0) {
            continue;
        }
        UNROLLED_FOR (j, 4) {
            sums[i][j] = averaged(sums[i][j], totals[i]);
        }
        int at = offset_of(result, here) + query * p.result.line_stride + column * p.result.quad_stride;
        write(result, at, BITS(sums[i]), count);
    }
}
