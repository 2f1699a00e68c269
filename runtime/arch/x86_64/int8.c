/* Products of levels, with AVX-512's VNNI. */
#include "arch/vector.h"

SPECIALISED vec add_step(vec sum, vec weights, vec_quad factors, int lane) {
    return (vec)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)vec_splat(factors[lane]), (__m512i)weights);
}

SPECIALISED vec add_sums(vec a, vec b) {
    return (vec)((uvec)a + (uvec)b);
}

#define MULTIPLY_PANELS tern_gemm_int8
#include "arch/tiles.h"
