// A direct product whose sums are FP32.
#define reals_of(sums, bias_index) (sums)

#define SUMS vec4
#include "direct.glsl"
#undef SUMS
#undef reals_of

vec4 left[THREAD_ROWS];

// Adds element k of the depth, which is the first of each quad in `left`. The next element then takes its place.
void add_products(int k) {
    UNROLLED_FOR (q, THREAD_QUADS) {
        int count = min(4, p.columns - column_to_read(q));
        vec4 right = REAL(read(weights, weights_at[q] + k * p.weights.line_stride, count));
        UNROLLED_FOR (r, THREAD_ROWS) {
            totals[r * THREAD_QUADS + q] = fma(vec4(left[r].x), right, totals[r * THREAD_QUADS + q]);
        }
    }
    UNROLLED_FOR (r, THREAD_ROWS) {
        left[r] = left[r].yzwx;
    }
}
