/* The implicit matrix product that convolutions and matmul share. */
#ifndef TERN_GPU_GEMM_H
#define TERN_GPU_GEMM_H

#include "gpu/lowering.h"

/* The right-hand side, and the bias. */
typedef struct gpu_filters {
    gpu_tensor tensor; /* What to bind for the product. */
    tern_view matrix;  /* [groups, depth, columns], within that. */
    gpu_tensor bias;   /* What to bind for the bias: the same if the weights are packed; absent if there is none. */
    int64_t bias_place;
    bool packed;
} gpu_filters;

/* Tensors are [groups, N, channels, H, W]. */
typedef struct gpu_product {
    gpu_tensor image, residual, result;
    tern_window window; /* Its dilation may be negative, and its kernel empty. */
    gpu_filters filters;
    tern_epilogue epilogue;
    bool may_split; /* Whether to use scratch memory just to keep the device busy. */
} gpu_product;

/* Packs weights [groups * columns, channels, kH, kW] with the depth in the order of taps, then channels. */
gpu_filters tern_gpu_pack_filters(gpu_lowering *l, const tern_array *weights, const gpu_tensor *bias, int groups);

/* Packs just the bias, for a right-hand side that is computed. */
void tern_gpu_pack_bias(gpu_lowering *l, gpu_filters *filters, gpu_tensor *run, const gpu_tensor *bias, int groups);

void tern_gpu_set_epilogue(gpu_lowering *l, const tern_epilogue *epilogue, const gpu_filters *filters);

void tern_gpu_run_product(gpu_lowering *l, const gpu_product *product);

#endif
