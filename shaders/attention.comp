// Attention for a block of queries and of value columns, a block of keys at a time. Each thread has four queries. It
// scores them against four keys, passes the weights on through shared memory, and then sums four columns of values.
#include "softmax.glsl"
#include "space.glsl"

CONSTANT ACROSS = TERN_ATTENTION_KEYS / 4;

// Each is for a thread's four queries.
SHARED vec4 thread_values[THREADS];
SHARED vec4 key_weights[TERN_ATTENTION_QUERIES / 4 * TERN_ATTENTION_KEYS];

int across() {
    return thread_index() % ACROSS;
}
int down() {
    return thread_index() / ACROSS;
}

// Those past the end repeat the last.
int own_query(Place here, int i) {
    return min(here.at[1] * TERN_ATTENTION_QUERIES + 4 * down() + i, p.query_count - 1);
}

// For each of the thread's keys, the scores of its queries.
vec4 scores[4];

void add_depth(Place here, int first_key, int d, int count) {
    vec4 left[4];
    UNROLLED_FOR (i, 4) {
        int at = offset_of(queries, here) + own_query(here, i) * p.queries.line_stride;
        left[i] = REAL(read(queries, at + d * p.queries.quad_stride, count));
    }
    UNROLLED_FOR (j, 4) {
        int at = offset_of(keys, here) + min(first_key + j * ACROSS, p.key_count - 1) * p.keys.line_stride;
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
        int key = first_key + j * ACROSS;
        scores[j] = key < p.key_count ? scores[j] * p.scale : vec4(-INFINITY);
        if (!is_present(mask) || key >= p.key_count) {
            continue;
        }
        UNROLLED_FOR (i, 4) {
            int row_at = offset_of(mask, here) + own_query(here, i) * p.mask.line_stride;
            scores[j][i] = masked(scores[j][i], load_real(mask, row_at + key * p.mask.quad_stride));
        }
    }
}

void run() {
    Place here = locate(group_index(), 4);
    int column = here.at[0] * TERN_ATTENTION_COLUMNS + 4 * across(), count = min(4, p.columns - column);
    int values_at = offset_of(values, here) + column * p.values.quad_stride;
    vec4 peaks = vec4(-INFINITY), totals = vec4(0.0F), sums[4];
    UNROLLED_FOR (i, 4) {
        sums[i] = vec4(0.0F);
    }

    for (int block = 0; block < p.key_count; block += TERN_ATTENTION_KEYS) {
        find_scores(here, block + across());
        thread_values[thread_index()] = max(max(scores[0], scores[1]), max(scores[2], scores[3]));
        barrier();
        vec4 earlier_peaks = peaks;
        for (int i = 0; i < ACROSS; i++) {
            peaks = max(peaks, thread_values[down() * ACROSS + i]);
        }
        UNROLLED_FOR (i, 4) {
            float reference = reference_of(peaks[i]), fading = exp(earlier_peaks[i] - reference);
            UNROLLED_FOR (j, 4) {
                scores[j][i] = exp(scores[j][i] - reference);
            }
            totals[i] *= fading;
            sums[i] *= fading;
        }
        UNROLLED_FOR (j, 4) {
            totals += scores[j];
            key_weights[down() * TERN_ATTENTION_KEYS + across() + j * ACROSS] = scores[j];
        }
        barrier();
        for (int key = 0; key < min(TERN_ATTENTION_KEYS, p.key_count - block) && count > 0; key++) {
            vec4 weights = key_weights[down() * TERN_ATTENTION_KEYS + key];
            vec4 row = REAL(read(values, values_at + (block + key) * p.values.line_stride, count));
            UNROLLED_FOR (i, 4) {
                sums[i] = fma(vec4(weights[i]), row, sums[i]);
            }
        }
    }

    thread_values[thread_index()] = totals;
    barrier();
    totals = vec4(0.0F);
    for (int i = 0; i < ACROSS; i++) {
        totals += thread_values[down() * ACROSS + i];
    }
    UNROLLED_FOR (i, 4) {
        int query = here.at[1] * TERN_ATTENTION_QUERIES + 4 * down() + i;
        if (query >= p.query_count || count <= 0) {
            continue;
        }
        UNROLLED_FOR (j, 4) {
            sums[i][j] = averaged(sums[i][j], totals[i]);
        }
        write(result, offset_of(result, here) + query * p.result.line_stride + column * p.result.quad_stride,
              BITS(sums[i]), count);
    }
}
