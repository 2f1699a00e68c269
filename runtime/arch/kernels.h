/* The CPU back end's inner loops. They are written once over vector.h, and compiled for each instruction set.
 * Integers travel as the bits of floats. No kernel touches memory outside its operands. */
#ifndef TERN_ARCH_KERNELS_H
#define TERN_ARCH_KERNELS_H

#include "graph/primitive.h"

/* A matrix in memory. Unless stated, the column stride is 1 or, for an input, 0. */
typedef struct tern_block {
    float *data;
    int64_t row_stride, column_stride;
} tern_block;

typedef struct tern_extent {
    int64_t rows, columns;
} tern_extent;

typedef enum tern_fold_kind {
    TERN_FOLD_SUM,
    TERN_FOLD_SQUARES,
    TERN_FOLD_PRODUCT,
    TERN_FOLD_MAX,
    TERN_FOLD_MIN
} tern_fold_kind;

enum { TERN_MAX_TAPS = 32 };

/* Runs of `length` values to be combined element by element. */
typedef struct tern_taps {
    float *result;
    int64_t length;
    bool accumulate; /* Starts from what `result` holds, rather than from 0 or -infinity. */
    bool maximum;    /* Of the weighted taps, rather than their sum. */
    int count;
    const float *sources[TERN_MAX_TAPS];
    float weights[TERN_MAX_TAPS];        /* For mix: one for each tap. */
    const float *filters[TERN_MAX_TAPS]; /* For filter: one for each value. */
} tern_taps;

/* The result may be one of the arguments. */
typedef void tern_apply_kernel(tern_function function, tern_block result, const tern_block *arguments,
                               tern_extent extent);
/* Takes any strides. */
typedef void tern_copy_kernel(tern_block to, tern_block from, tern_extent extent);
/* Gives one result for each row, or for each column. */
typedef void tern_fold_kernel(tern_fold_kind kind, float *results, tern_block from, tern_extent extent, bool by_row);
typedef void tern_taps_kernel(const tern_taps *taps);
/* `left` takes any strides. */
typedef void tern_multiply_kernel(tern_block product, tern_block left, tern_block right, tern_extent extent,
                                  int64_t depth);

/* Makes rows `begin` to `end - 1`. The column stride of `pixels` is that between pixels. */
typedef void tern_image_kernel(const tern_image_params *params, const uint8_t *frame, tern_block pixels, float *scratch,
                               int64_t begin, int64_t end);

/* The floats in one plane of one of its source rows, with room to spare. */
static inline int64_t tern_image_pitch(const tern_image_params *params) {
    return tern_round_up(params->size[1] + 1, 16);
}

typedef struct tern_kernels {
    const char *name;
    tern_apply_kernel *on_reals, *on_integers;
    tern_copy_kernel *copy;
    tern_fold_kernel *fold;
    tern_taps_kernel *mix, *filter;
    tern_multiply_kernel *multiply;
    tern_image_kernel *image;
} tern_kernels;

/* The best that this processor can run. */
const tern_kernels *tern_best_kernels(void);

/* Those that every processor of the architecture can run. */
extern const tern_kernels tern_kernels_baseline;

#endif
