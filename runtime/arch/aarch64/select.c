/* Chooses the kernels for this Arm processor at run time, from Linux's HWCAP bits. */
#include "arch/kernels.h"

#include <sys/auxv.h>

/* HWCAP_ASIMDHP, HWCAP_ASIMDDP and HWCAP2_I8MM, which older headers lack. */
enum { HAS_HALF_ARITHMETIC = 1 << 10, HAS_DOT_PRODUCTS = 1 << 20, HAS_MATRICES = 1 << 13 };

tern_panel_kernel tern_gemm_int8, tern_gemm_int8_matrices, tern_multiply_halves;
tern_depthwise_kernel tern_depthwise_int8, tern_depthwise_of_halves;
tern_finish_kernel tern_finish_halves, tern_finish_levels;
float tern_narrow_pixels(void *to, tern_block from, tern_extent extent);
tern_look_up_kernel tern_look_up_levels;
tern_rounded_kernel tern_multiply_rounded;
extern const tern_winograd_kernels tern_winograd_of_halves, tern_large_winograd_of_halves[];

#define INT8_KERNELS(gemm)                                                                             \
    .gemm_int8 = (gemm), .int8_panels = 1, .requantizes = true, .depthwise_int8 = tern_depthwise_int8, \
    .finish_levels = tern_finish_levels, .look_up = tern_look_up_levels,                               \
    .multiply_rounded = TERN_IF_BUILT(BLOCK_MATMUL, tern_multiply_rounded)
#define FP16_KERNELS                                                                                \
    .multiply_halves = tern_multiply_halves, .half_panels = 2, .narrow_pixels = tern_narrow_pixels, \
    .finish_halves = tern_finish_halves, .depthwise_of_halves = tern_depthwise_of_halves,           \
    .winograd_of_halves = &tern_winograd_of_halves, .large_winograd_of_halves = tern_large_winograd_of_halves

const tern_kernels *tern_best_kernels(void) {
    return &tern_kernels_baseline;
}

/* Without dot products, an exact int8 GEMM is no faster than an FP32 one. Xavier's cores have FP16 but no dot
 * products. */
const tern_low_precision_kernels *tern_best_low_precision_kernels(void) {
    static const tern_low_precision_kernels choices[2][2] = {
        {{.name = ""}, {.name = " with FP16", FP16_KERNELS}},
        {{.name = " with dot products", INT8_KERNELS(tern_gemm_int8)},
         {.name = " with dot products and FP16", INT8_KERNELS(tern_gemm_int8), FP16_KERNELS}}};
    unsigned long features = getauxval(AT_HWCAP);
    int int8_choice = features & HAS_DOT_PRODUCTS ? 1 : 0;
    int fp16_choice = features & HAS_HALF_ARITHMETIC ? 1 : 0;
#ifdef TERN_HAS_I8MM
    static const tern_low_precision_kernels with_matrices = {.name = " with 8-bit matrices and FP16",
                                                             .pairs_steps = true,
                                                             INT8_KERNELS(tern_gemm_int8_matrices),
                                                             FP16_KERNELS};
    if (int8_choice == 1 && fp16_choice == 1 && (getauxval(AT_HWCAP2) & HAS_MATRICES)) {
        return &with_matrices;
    }
#endif
    return &choices[int8_choice][fp16_choice];
}
