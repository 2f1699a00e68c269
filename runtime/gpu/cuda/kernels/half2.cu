/* The FP16 image for Nano and TX2. */
#include "winograd.cuh"

END_IMAGE

#define HALF2_ENTRY(name, rows, columns, gathers) ENTRY(name, 2, tiled_gemm<half2_math, rows, columns, gathers>)

TERN_HALF2_KERNELS(HALF2_ENTRY)
ENTRY(winograd_half2, 2, winograd_kernel)
