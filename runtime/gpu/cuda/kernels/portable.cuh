/* Wraps each portable kernel of shaders/ in a class, NAME_kernel. An image (a .cu file) contains only those that it
 * passes to PORTABLE_ENTRY. shaders/README.md shows the expansion. */
#ifndef TERN_KERNELS_PORTABLE_CUH
#define TERN_KERNELS_PORTABLE_CUH

#include "streams.cuh"

#define read_quads(operand, count, at, quads) read_burst<count>(BOUND(operand), at, quads)

#define KERNEL(name) struct name##_kernel : kernel<tern_##name##_parameters>
#define CONSTRUCTOR using kernel::kernel

KERNEL(attention) {
    CONSTRUCTOR;
#include "attention.comp"
};

KERNEL(attention_direct) {
    CONSTRUCTOR;
#include "attention_direct.comp"
};

KERNEL(compact) {
    CONSTRUCTOR;
#include "compact.comp"
};

KERNEL(copy) {
    CONSTRUCTOR;
#include "copy.comp"
};

KERNEL(decode_boxes) {
    CONSTRUCTOR;
#include "decode_boxes.comp"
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

KERNEL(gemm_blocks) {
    CONSTRUCTOR;
#include "gemm_blocks.comp"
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

KERNEL(pool_chain) {
    CONSTRUCTOR;
#include "pool_chain.comp"
};

KERNEL(psroi_pool) {
    CONSTRUCTOR;
#include "psroi_pool.comp"
};

KERNEL(recur) {
    CONSTRUCTOR;
#include "recur.comp"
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

KERNEL(rotate) {
    CONSTRUCTOR;
#include "rotate.comp"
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

KERNEL(update) {
    CONSTRUCTOR;
#include "update.comp"
};

KERNEL(update_pair) {
    CONSTRUCTOR;
#include "update_pair.comp"
};

KERNEL(widen_blocks) {
    CONSTRUCTOR;
#include "widen_blocks.comp"
};

/* The templates' arguments stand for specialisation constants that Vulkan has. */
template <int p_tile_column_threads, int p_tile_thread_rows> struct plain_gemm : kernel<tern_gemm_parameters> {
    CONSTRUCTOR;
#include "gemm.comp"
};

template <int p_tile_thread_rows, int p_tile_thread_quads> struct direct_gemm : kernel<tern_gemm_parameters> {
    CONSTRUCTOR;
#include "gemm_direct.comp"
};

template <int p_window_kernel_1, int p_window_stride_1> struct strips : kernel<tern_depthwise_parameters> {
    CONSTRUCTOR;
    static constexpr int p_strip_pixels = TERN_STRIP_PIXELS;
#include "depthwise_strips.comp"
};

typedef plain_gemm<TERN_PLAIN_COLUMN_THREADS, TERN_PLAIN_THREAD_ROWS> gemm_kernel;
typedef direct_gemm<1, 1> gemm_few_rows_kernel;

/* The host chooses the kernels below only where their assumptions hold, so the code for other cases can fold away. */
struct gemm_first_layer_kernel : direct_gemm<TERN_FIRST_LAYER_ROWS, TERN_FIRST_LAYER_QUADS> {
    using direct_gemm::direct_gemm;

    void run() {
        ASSUME_VECTORS(weights);
        __builtin_assume(p.weights.type == TERN_ELEMENT_F32);
        __builtin_assume(p.image.type != TERN_ELEMENT_F16);
        __builtin_assume(p.residual.type == TERN_ABSENT);
        __builtin_assume(p.tile.column_threads == 1);
        __builtin_assume(p.tile.channel_lane_bits == 0);
        __builtin_assume(uint(p.channels.value) < 4);
        direct_gemm::run();
    }
};

template <int SIDE, int STRIDE> struct aligned_strips : strips<SIDE, STRIDE> {
    typedef tern_depthwise_parameters parameters;
    using strips<SIDE, STRIDE>::strips;
    using strips<SIDE, STRIDE>::p;

    void run() {
        ASSUME_VECTORS(image);
        ASSUME_VECTORS(weights);
        __builtin_assume(p.weights.type == TERN_ELEMENT_F32);
        strips<SIDE, STRIDE>::run();
    }
};

typedef aligned_strips<3, 1> depthwise_3x3_kernel;
typedef aligned_strips<3, 2> depthwise_3x3_strided_kernel;
typedef aligned_strips<5, 1> depthwise_5x5_kernel;
typedef aligned_strips<5, 2> depthwise_5x5_strided_kernel;
typedef aligned_strips<7, 1> depthwise_7x7_kernel;

#ifdef INT8_STORAGE
struct gemm_dot4_kernel : kernel<tern_gemm_parameters> {
    CONSTRUCTOR;
    CONSTANT p_tile_thread_rows = TERN_INT8_DIRECT_ROWS;
    CONSTANT p_tile_thread_quads = TERN_INT8_DIRECT_QUADS;
#include "gemm_dot4.comp"
};
#endif

/* How many groups must fit a multiprocessor at once. A first layer has many sums for each thread, so it has fewer
 * groups, and more registers. */
template <class Kernel> constexpr int RESIDENT_GROUPS = 3;
template <> constexpr int RESIDENT_GROUPS<gemm_first_layer_kernel> = 2;

#define PORTABLE_ENTRY(name) ENTRY(name, RESIDENT_GROUPS<name##_kernel>, name##_kernel)

#endif
