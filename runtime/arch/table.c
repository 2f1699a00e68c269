/* The table of kernels for the instruction set that this folder is being compiled for. */
#include "arch/vector.h"

const tern_kernels FOR_ISA(tern_kernels) = {
    .name = VEC_NAME,
    .lanes = VEC_LANES,
    .panels = VEC_TILE_PANELS,
#if VEC_LANES > 8
    .narrower = &tern_kernels_avx2,
#endif
    .widen = FOR_ISA(tern_widen),
    .narrow = FOR_ISA(tern_narrow),
    .on_reals = FOR_ISA(tern_on_reals),
    .on_integers = FOR_ISA(tern_on_integers),
    .copy = FOR_ISA(tern_copy),
    .fold = FOR_ISA(tern_fold),
    .mix = FOR_ISA(tern_mix),
    .filter = FOR_ISA(tern_filter),
    .multiply = FOR_ISA(tern_multiply),
    .dots = FOR_ISA(tern_dots),
    .image = FOR_ISA(tern_image),
    .multiply_panel = FOR_ISA(tern_multiply_panel),
    .finish = FOR_ISA(tern_finish),
    .winograd = FOR_ISA(tern_winograd),
    .depthwise = FOR_ISA(tern_depthwise),
    .resample = FOR_ISA(tern_resample),
    .blocks = TERN_IF_BUILT(BLOCK_MATMUL, &FOR_ISA(tern_blocks)),
    .sample = FOR_ISA(tern_sample),
};
