/* The FP16 image (one PTX module) for Orin and later GPUs: GEMM and attention on tensor cores. */
#include "ampere.cuh"
#include "attention.cuh"

template <int ROWS, int COLUMNS> using ampere_math = ampere_cores<half_bits, float, ROWS, COLUMNS>;

END_IMAGE

TERN_MMA_TILES(MMA_ENTRY)
ENTRY(attention_mma, 2, tiled_attention<ampere_math>)
