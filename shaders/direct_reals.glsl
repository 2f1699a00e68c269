// The direct GEMM of direct.glsl with FP32 accumulators, and its microkernel.
#define sums_to_fp32(sums, bias_index) (sums)

#define SUMS vec4
#include "direct.glsl"
#undef SUMS
#undef sums_to_fp32

// For each of the thread's rows, the next four elements of the left operand along the depth. The kernel fills it.
vec4 left[THREAD_ROWS];

// Adds the outer product of depth k: the first element of each quad in `left`, times row k of the weights. It then
// rotates those quads, so that four calls go through all their elements.
void add_outer_product(int k) {
    UNROLLED_FOR (q, THREAD_QUADS) {
        int count = min(4, p.columns - column_to_read(q));
        vec4 right = REAL(read(weights, weights_at[q] + k * p.weights.line_stride, count));
        UNROLLED_FOR (r, THREAD_ROWS) {
            accumulators[r * THREAD_QUADS + q] = fma(vec4(left[r].x), right, accumulators[r * THREAD_QUADS + q]);
        }
    }
    UNROLLED_FOR (r, THREAD_ROWS) {
        left[r] = left[r].yzwx;
    }
}
