// Attention for one query, as in decoding a token, and a block of value columns. It takes the keys 128 at a time. First
// each thread scores one key. Then the threads are a grid, 8 down and 16 across: each row keeps an online softmax of
// every eighth key, and each thread of it sums four columns of values. At the end the rows are joined.
#include "softmax.glsl"

CONSTANT COLUMN_THREADS = TERN_ATTENTION_COLUMNS / 4;
CONSTANT THREAD_ROWS = THREADS / COLUMN_THREADS;
CONSTANT KEYS_AT_ONCE = 8; // For each row. More would spill on a TX2.
CONSTANT DEPTH_QUADS = 8;  // How much of a key a thread loads at once.

SHARED vec4 query_quads[TERN_ATTENTION_DIRECT_DEPTH / 4];
SHARED float block_scores[THREADS];
SHARED vec4 thread_sums[THREADS];
SHARED vec2 row_states[THREAD_ROWS]; // Each row's maximum, and its total of weights.

float maximum;
float total;
vec4 sums;

int thread_row() {
    return thread_index() / COLUMN_THREADS;
}

float score_of(Place here, int key) {
    int key_at = offset_of(keys, here) + key * p.keys.line_stride;
    int quad_count = p.depth / 4;
    vec4 products = vec4(0.0F);
    for (int first = 0; first < quad_count; first += DEPTH_QUADS) {
        int at[DEPTH_QUADS];
        vec4 quads[DEPTH_QUADS];
        UNROLLED_FOR (i, DEPTH_QUADS) {
            at[i] = key_at + 4 * min(first + i, quad_count - 1) * p.keys.quad_stride;
        }
        read_quads(keys, DEPTH_QUADS, at, quads);
        UNROLLED_FOR (i, DEPTH_QUADS) {
            if (first + i < quad_count) {
                products = fma(query_quads[first + i], quads[i], products);
            }
        }
    }
    float score = ((products.x + products.y) + (products.z + products.w)) * p.scale;
    if (!is_present(mask)) {
        return score;
    }
    int row_at = offset_of(mask, here) + here.at[QUERY_BLOCK_AXIS] * p.mask.line_stride;
    return masked(score, load_real(mask, row_at + key * p.mask.quad_stride));
}

// Adds this row's next keys of a block, from `first` on. Those past `end` have a weight of 0, and repeat the last one's
// values.
void add_values(int values_at, int block, int first, int end) {
    int at[KEYS_AT_ONCE];
    vec4 quads[KEYS_AT_ONCE];
    float scores[KEYS_AT_ONCE];
    float earlier_maximum = maximum;
    UNROLLED_FOR (i, KEYS_AT_ONCE) {
        int key = first + thread_row() + i * THREAD_ROWS;
        at[i] = values_at + min(block + key, end - 1) * p.values.line_stride;
        scores[i] = block_scores[key];
        maximum = max(maximum, scores[i]);
    }
    read_quads(values, KEYS_AT_ONCE, at, quads);
    float reference = reference_of(maximum);
    float rescale = exp(earlier_maximum - reference);
    total *= rescale;
    sums *= rescale;
    UNROLLED_FOR (i, KEYS_AT_ONCE) {
        float weight = exp(scores[i] - reference);
        total += weight;
        if (block + first + thread_row() + i * THREAD_ROWS < end) {
            sums = fma(vec4(weight), quads[i], sums);
        }
    }
}

// Gives a thread of the first row the sums and the total of all the rows.
void join_rows() {
    UNROLLED_FOR (row, THREAD_ROWS) {
        maximum = max(maximum, row_states[row].x);
    }
    total = 0.0F;
    sums = vec4(0.0F);
    UNROLLED_FOR (row, THREAD_ROWS) {
        float rescale = exp(row_states[row].x - reference_of(maximum));
        total = fma(rescale, row_states[row].y, total);
        sums = fma(vec4(rescale), thread_sums[row * COLUMN_THREADS + thread_index()], sums);
    }
}

void run() {
    Place here = locate(group_index(), ATTENTION_RANK);
    int query = here.at[QUERY_BLOCK_AXIS];
    int column = here.at[COLUMN_BLOCK_AXIS] * TERN_ATTENTION_COLUMNS + 4 * (thread_index() % COLUMN_THREADS);
    int values_at = offset_of(values, here) + min(column, p.columns - 4) * p.values.quad_stride;
    ivec2 seen = keys_seen_by(here, query);
    if (4 * thread_index() < p.depth) {
        int query_at = offset_of(queries, here) + query * p.queries.line_stride;
        query_quads[thread_index()] = REAL(read(queries, query_at + 4 * thread_index() * p.queries.quad_stride, 4));
    }
    maximum = -INFINITY;
    total = 0.0F;
    sums = vec4(0.0F);
    for (int block = seen.x; block < seen.y; block += THREADS) {
        barrier();
        int key = block + thread_index();
        block_scores[thread_index()] = key < seen.y ? score_of(here, key) : -INFINITY;
        barrier();
        for (int first = 0; first < THREADS; first += KEYS_AT_ONCE * THREAD_ROWS) {
            add_values(values_at, block, first, seen.y);
        }
    }

    thread_sums[thread_index()] = sums;
    if (thread_index() % COLUMN_THREADS == 0) {
        row_states[thread_row()] = vec2(maximum, total);
    }
    barrier();
    if (thread_row() > 0 || column >= p.columns) {
        return;
    }
    join_rows();
    UNROLLED_FOR (i, 4) {
        sums[i] = averaged(sums[i], total);
    }
    int result_at = offset_of(result, here) + query * p.result.line_stride + column * p.result.quad_stride;
    write(result, result_at, BITS(sums), 4);
}
