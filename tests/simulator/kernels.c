/* tern's CUDA kernels, compiled for the host. */
#include "gpu/cuda/kernels/kernels.cu" /* NOLINT(bugprone-suspicious-include) */

#define ROW_OF(name) {"tern_" #name, tern_##name},
const host_kernel host_kernels[] = {TERN_CUDA_KERNELS(ROW_OF){0}};
