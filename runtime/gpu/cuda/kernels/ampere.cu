/* The FP16 image (one PTX module) for Orin and later GPUs: GEMM and attention on tensor cores. */
#include "ampere_attention.cuh"
#include "picture_gemm.cuh"

template <int ROWS, int COLUMNS> using ampere_math = ampere_cores<half_bits, float, ROWS, COLUMNS>;
typedef fp16_steps image_steps;
typedef split_steps<TERN_ELEMENT_F16> picture_steps;

END_IMAGE

TERN_MMA_TILES(MMA_ENTRY)
TERN_PATCH_KERNELS(PATCH_ENTRY, PICTURE_ENTRY, mma)
ENTRY(attention_mma, 2, tiled_attention<ampere_math>)
ENTRY(attention_mma_64, 3, attention_mma_64_kernel)
