/* Prints the most GFLOP/s that one core reaches, in the vectors that tern's kernels use. */
#include "arch/vector.h"
#include "base/clock.h"
#include <math.h>
#include <stdio.h>

enum { CHAINS = 12, STEPS = 1 << 20, TRIES = 100 };

int main(void) {
    double least_ms = INFINITY;
    for (int attempt = 0; attempt < TRIES; attempt++) {
        double start = tern_clock_ms();
        vec sums[CHAINS];
        vec factor = vec_splat(1 / (float)(2 + attempt));
        UNROLLED_FOR (int i = 0; i < CHAINS; i++) {
            sums[i] = vec_splat((float)i);
        }
        for (int step = 0; step < STEPS; step++) {
            UNROLLED_FOR (int i = 0; i < CHAINS; i++) {
                sums[i] = vec_fma(factor, factor, sums[i]);
            }
        }
        UNROLLED_FOR (int i = 0; i < CHAINS; i++) {
            vec_settle(sums[i], factor);
        }
        least_ms = fmin(least_ms, tern_clock_ms() - start);
    }
    printf("%.1f\n", 2.0 * VEC_LANES * CHAINS * STEPS / least_ms / 1e6);
}
