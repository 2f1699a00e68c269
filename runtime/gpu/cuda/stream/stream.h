/* The host's side of the streaming kernels; see kernels/streams.cuh. Each function launches a kernel for a piece that
 * suits it. Otherwise it launches nothing, and fails. */
#ifndef TERN_GPU_CUDA_STREAM_STREAM_H
#define TERN_GPU_CUDA_STREAM_STREAM_H

#include "gpu/cuda/kernels/stream_parameters.h"
#include "gpu/gemm/gemm.h"

/* Whether a kernel can move an operand's quads in bursts, once those have been set. */
static inline bool stream_has_quads(const tern_gpu_operand *operand) {
    return operand->type == TERN_ELEMENT_F32 || (operand->type != TERN_ELEMENT_I32 && operand->vector_size >= 4);
}

/* ---- chains.c ---- */

/* For a map, a copy or a resize. */
bool tern_cuda_streams_chain(gpu_lowering *l, const gpu_piece *p);

/* ---- lines.c ---- */

/* These two are for tern_gpu_kernel_rules. */
bool tern_cuda_streams_piece(gpu_lowering *l, const gpu_piece *p);
bool tern_cuda_streams_layer(gpu_lowering *l, const gpu_gemm *gemm, const tern_array *weights, const gpu_tensor *bias);

#endif
