/* The int8 image for Orin and later GPUs: GEMM on tensor cores, and the portable kernels that take int8. */
#define INT8_STORAGE
#include "map_chain.cuh"
#include "picture_gemm.cuh"
#include "portable.cuh"
#include "stream_lines.cuh"

template <int ROWS, int COLUMNS> using ampere_math = ampere_cores<signed char, int, ROWS, COLUMNS>;
typedef int8_steps image_steps;
typedef int8_steps picture_steps;

END_IMAGE

TERN_INT8_CAPABLE_KERNELS(PORTABLE_ENTRY)
TERN_INT8_KERNELS(PORTABLE_ENTRY, MMA_ENTRY)
TERN_PATCH_KERNELS(PATCH_ENTRY, PICTURE_ENTRY, int8)
