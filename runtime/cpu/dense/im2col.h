/* A convolution reads its windows from a patch: the part of the input that a band of output pixels reaches, with its
 * padding. So each pixel is copied about once, and not once for each tap. */
#ifndef TERN_CPU_DENSE_IM2COL_H
#define TERN_CPU_DENSE_IM2COL_H

#include "cpu/dense/panels.h"

typedef struct tern_cpu_im2col {
    /* A band is some whole lines of one image, or a part of one line. */
    int64_t lines, columns, down, across;
    int64_t height, width; /* Of a patch. */
    int64_t size;          /* Of an element, in bytes. */
    bool is_planar;        /* Then the depth runs as [channel][tap], and otherwise as [tap][channel]. */
    bool is_in_place;      /* Whether the input itself serves. */
    tern_runs runs;
    int64_t run_elements; /* Without those that pad a run of levels to whole steps. */
    int64_t scratch_floats;
} tern_cpu_im2col;

enum { TERN_CPU_MOST_BAND_ROWS = 256 };

/* Whether a patch is no larger than its windows, but for a little. A vast dilation or stride could make it so. */
bool tern_cpu_suits_im2col(const tern_step *step);

/* Whether the runs of a step's windows can be whole steps of four levels. */
bool tern_cpu_has_int8_runs(const tern_step *step);

/* For bands of about `most_rows` pixels, of factors of this type. */
tern_cpu_im2col tern_cpu_plan_im2col(const tern_step *step, tern_type type, int64_t most_rows);

/* A band's first pixel, and how many it has. */
void tern_cpu_patch_rows(const tern_cpu_task *task, const tern_cpu_im2col *p, int64_t band, int64_t *first,
                         int64_t *count);

void tern_cpu_gather_patch(const tern_cpu_task *task, const tern_cpu_im2col *p, int64_t band, float *scratch);

/* Points a product at what was gathered. */
void tern_cpu_use_patch(const float *scratch, tern_panel_gemm *product);

#endif
