/* The int8 GEMM microkernel for AVX-512 with VNNI, as an instance of tiles.h. VPDPBUSD multiplies four unsigned
 * activations by four signed weights, and adds them to an int32 sum. */
#include "arch/vector.h"

SPECIALISED vec multiply_add(vec sum, vec weights, vec_quad factors, int lane) {
    return (vec)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)vec_splat(factors[lane]), (__m512i)weights);
}

SPECIALISED vec add_sums(vec a, vec b) {
    return (vec)((uvec)a + (uvec)b);
}

#define MICROKERNEL tern_gemm_int8
#include "arch/tiles.h"
