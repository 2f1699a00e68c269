/* The image for every GPU: the portable kernels, and the tuned products in FP32. */
#include "fp32.cuh"

#define KERNEL(name) struct name##_kernel : kernel<tern_##name##_parameters>
#define CONSTRUCTOR using kernel::kernel

KERNEL(compact) {
    CONSTRUCTOR;
#include "compact.comp"
};

KERNEL(copy) {
    CONSTRUCTOR;
#include "copy.comp"
};

KERNEL(deform_sample) {
    CONSTRUCTOR;
#include "deform_sample.comp"
};

KERNEL(depthwise) {
    CONSTRUCTOR;
#include "depthwise.comp"
};

KERNEL(frame) {
    CONSTRUCTOR;
#include "frame.comp"
};

KERNEL(gather) {
    CONSTRUCTOR;
#include "gather.comp"
};

KERNEL(gemm_finish) {
    CONSTRUCTOR;
#include "gemm_finish.comp"
};

KERNEL(grid_sample) {
    CONSTRUCTOR;
#include "grid_sample.comp"
};

KERNEL(map) {
    CONSTRUCTOR;
#include "map.comp"
};

KERNEL(merge) {
    CONSTRUCTOR;
#include "merge.comp"
};

KERNEL(nms) {
    CONSTRUCTOR;
#include "nms.comp"
};

KERNEL(normalize) {
    CONSTRUCTOR;
#include "normalize.comp"
};

KERNEL(pad) {
    CONSTRUCTOR;
#include "pad.comp"
};

KERNEL(pick) {
    CONSTRUCTOR;
#include "pick.comp"
};

KERNEL(pool) {
    CONSTRUCTOR;
#include "pool.comp"
};

KERNEL(psroi_pool) {
    CONSTRUCTOR;
#include "psroi_pool.comp"
};

KERNEL(reduce) {
    CONSTRUCTOR;
#include "reduce.comp"
};

KERNEL(resize) {
    CONSTRUCTOR;
#include "resize.comp"
};

KERNEL(roi_align) {
    CONSTRUCTOR;
#include "roi_align.comp"
};

KERNEL(scan) {
    CONSTRUCTOR;
#include "scan.comp"
};

KERNEL(scatter) {
    CONSTRUCTOR;
#include "scatter.comp"
};

KERNEL(sort) {
    CONSTRUCTOR;
#include "sort.comp"
};

/* The template's arguments stand for two of the specialisation constants that Vulkan has. */
template <int p_tile_column_threads, int p_tile_thread_rows> struct plain_gemm : kernel<tern_gemm_parameters> {
    CONSTRUCTOR;
#include "gemm.comp"
};

typedef plain_gemm<TERN_PLAIN_COLUMN_THREADS, TERN_PLAIN_THREAD_ROWS> gemm_kernel;
typedef plain_gemm<TERN_PLAIN_COLUMN_THREADS, 1> gemm_few_rows_kernel;

END_IMAGE

#define PORTABLE_ENTRY(name) ENTRY(name, 3, name##_kernel)
#define FP32_ENTRY(name, rows, columns, gathers) ENTRY(name, 2, tiled_gemm<fp32_math, rows, columns, gathers>)

TERN_PORTABLE_KERNELS(PORTABLE_ENTRY)
PORTABLE_ENTRY(gemm_few_rows)
TERN_FP32_KERNELS(FP32_ENTRY)
