/* The int8 image for Orin and later GPUs: GEMM on tensor cores, and the portable kernels that take int8. */
#define INT8_STORAGE
#include "ampere.cuh"
#include "portable.cuh"

template <int ROWS, int COLUMNS> using ampere_math = ampere_cores<signed char, int, ROWS, COLUMNS>;

END_IMAGE

TERN_INT8_CAPABLE_KERNELS(PORTABLE_ENTRY)
TERN_INT8_KERNELS(PORTABLE_ENTRY, MMA_ENTRY)
