/* Implicit im2col: a convolution's windows as the rows of a GEMM, without a copy of each window.
 *
 * The region of the input that a band of output pixels reads is copied once, with its padding. A row of the GEMM is
 * then an offset into that region, from which the microkernel reads a grid of contiguous runs. For a 3x3 window:
 *
 *      <-------- width -------->
 *      0  0  0  0  0  0  0  0  0      0 is padding, and each other cell is a pixel with all of its channels.
 *      0  . [a  a  a] .  .  .  0      The row's offset points at the first `a`.
 *      0  . [b  b  b] .  .  .  0      Its runs are aaa, bbb and ccc. With groups, or a dilation across,
 *      0  . [c  c  c] .  .  .  0      each tap is a run of its own.
 *
 * So each pixel is copied about once, and not once for each tap. */
#ifndef TERN_CPU_DENSE_IM2COL_H
#define TERN_CPU_DENSE_IM2COL_H

#include "cpu/dense/panels.h"

typedef struct tern_cpu_im2col {
    /* A band is some whole lines of one output image, or a part of one line. */
    int64_t lines;
    int64_t columns;
    /* The bands in one image. */
    int64_t down;
    int64_t across;
    /* A band's region of the input, in pixels. */
    int64_t height;
    int64_t width;

    int64_t element_bytes;
    bool is_planar;   /* Whether the region has a plane for each channel, so that the depth is [channel][tap]. */
    bool is_in_place; /* Whether the input itself serves as the region, as in a strided 1x1 layer. */
    tern_runs runs;
    int64_t run_elements; /* Not counting those that pad an int8 run to whole depth steps. */
    int64_t scratch_floats;
} tern_cpu_im2col;

enum { TERN_CPU_MOST_BAND_ROWS = 256 };

/* Whether a band's region fits a reasonable amount of scratch memory. With a huge dilation or stride it may not. */
bool tern_cpu_suits_im2col(const tern_step *step);

/* Whether the int8 microkernel, which reads four elements at a time, can read this step's windows. */
bool tern_cpu_has_int8_runs(const tern_step *step);

/* Plans bands of about `most_rows` output pixels, for an input of this type. */
tern_cpu_im2col tern_cpu_plan_im2col(const tern_step *step, tern_type type, int64_t most_rows);

/* Finds a band's first output pixel, and how many it has. */
void tern_cpu_im2col_rows(const tern_cpu_task *task, const tern_cpu_im2col *p, int64_t band, int64_t *first,
                          int64_t *count);

/* Copies a band's region into scratch memory, and lists where each of its windows starts. */
void tern_cpu_gather_im2col(const tern_cpu_task *task, const tern_cpu_im2col *p, int64_t band, float *scratch);

/* Points a call of the microkernel at what was gathered. */
void tern_cpu_use_im2col(const float *scratch, tern_panel_gemm *call);

#endif
