#include "arch/kernels.h"

const tern_kernels *tern_best_kernels(void) { return &tern_kernels_baseline; }
