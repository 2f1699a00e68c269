/* The FP32 image for Orin and later GPUs: GEMM on tensor cores, with each factor split into two BF16. */
#include "picture_gemm.cuh"

typedef split_steps<TERN_ELEMENT_F32> image_steps;
typedef image_steps picture_steps;

END_IMAGE

TERN_PATCH_KERNELS(PATCH_ENTRY, PICTURE_ENTRY, split)
