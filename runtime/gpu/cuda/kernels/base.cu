/* The image (one PTX module) for every GPU: the portable kernels, and the tuned GEMMs in FP32. */
#include "fp32.cuh"
#include "map_chain.cuh"
#include "portable.cuh"
#include "stream_lines.cuh"

END_IMAGE

#define FP32_ENTRY(name, rows, columns, loader) ENTRY(name, 2, tiled_gemm<fp32_math, rows, columns, loader>)

TERN_BASE_KERNELS(PORTABLE_ENTRY, FP32_ENTRY)
