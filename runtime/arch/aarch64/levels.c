/* Products of levels, with Armv8.2's dot products. */
#include "arch/vector.h"

/* The lane must be spelled as a constant. */
SPECIALISED vec add_step(vec sum, vec weights, vec_quad factors, int lane) {
    int32x4_t total = (int32x4_t)sum;
    int8x16_t a = (int8x16_t)weights, b = (int8x16_t)factors;
    switch (lane) {
    case 0: return (vec)vdotq_laneq_s32(total, a, b, 0);
    case 1: return (vec)vdotq_laneq_s32(total, a, b, 1);
    case 2: return (vec)vdotq_laneq_s32(total, a, b, 2);
    default: return (vec)vdotq_laneq_s32(total, a, b, 3);
    }
}

SPECIALISED vec add_sums(vec a, vec b) { return (vec)((uvec)a + (uvec)b); }

#define MULTIPLY_PANELS tern_multiply_levels
#include "arch/tiles.h"
