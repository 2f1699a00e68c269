/* The FP16 image for Nano and TX2, which have no tensor cores: GEMM and Winograd convolution in `half2`. */
#include "winograd.cuh"

END_IMAGE

#define HALF2_ENTRY(name, rows, columns, loader) ENTRY(name, 2, tiled_gemm<half2_math, rows, columns, loader>)

TERN_HALF2_TILES(HALF2_ENTRY)
ENTRY(winograd_half2, 2, winograd_kernel)
