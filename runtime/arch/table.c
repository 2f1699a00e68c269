#include "arch/vector.h"

const tern_kernels FOR_ISA(tern_kernels) = {
    VEC_NAME,
    FOR_ISA(tern_on_reals),
    FOR_ISA(tern_on_integers),
    FOR_ISA(tern_copy),
    FOR_ISA(tern_fold),
    FOR_ISA(tern_mix),
    FOR_ISA(tern_filter),
    FOR_ISA(tern_multiply),
    FOR_ISA(tern_image),
    FOR_ISA(tern_multiply_panel),
    FOR_ISA(tern_finish_panel),
    FOR_ISA(tern_winograd),
    FOR_ISA(tern_depthwise),
    FOR_ISA(tern_sample),
};
