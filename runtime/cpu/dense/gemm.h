/* A dense layer as one GEMM on packed panels, with a row for each pixel of the output. */
#ifndef TERN_CPU_DENSE_GEMM_H
#define TERN_CPU_DENSE_GEMM_H

#include "cpu/dense/panels.h"

/* A loader, for layers that compute the GEMM's left operand. It writes `count` rows of floats from `first` on, each as
 * [group][tap][channel]. */
typedef void tern_row_source(const tern_cpu_task *task, int64_t first, int64_t count, float *to);

/* With a NULL source, the rows are the input's own, or its windows by im2col. `kernel` names the method in FP32. */
tern_needs tern_cpu_gemm_needs(const tern_step *step, const tern_target *target, const char *kernel,
                               tern_row_source *source);
tern_status tern_cpu_prepare_gemm(tern_cpu_task *task, float *staging, tern_error *error);
void tern_cpu_run_gemm(const tern_cpu_task *task, tern_row_source *source);

/* The type that the GEMM multiplies in: FP32, FP16 or int8. */
tern_type tern_cpu_factor_type(const tern_step *step);

#endif
