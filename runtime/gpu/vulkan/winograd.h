/* Winograd's method for 3x3 layers, on a Vulkan device with FP16 arithmetic. */
#ifndef TERN_GPU_VULKAN_WINOGRAD_H
#define TERN_GPU_VULKAN_WINOGRAD_H

#include "gpu/gemm/gemm.h"

/* Packs the filters and launches the layer, if the method suits it and is likely to be faster than a direct GEMM.
 * Otherwise it does nothing, and returns false. The caller has checked that the layer may be summed in FP16. */
bool tern_vulkan_run_winograd(gpu_lowering *l, const gpu_gemm *gemm, const tern_array *weights, const gpu_tensor *bias);

#endif
