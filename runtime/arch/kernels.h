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

/* ---- Dense layers. Weights are packed in panels: for each step of the depth, those of TERN_PANEL filters. ---- */

enum {
    TERN_PANEL = 16,
    TERN_TILE_ROWS = 6,     /* Rows go fastest in multiples of this. */
    TERN_LEAST_CHANNELS = 8 /* They fill a vector on every architecture. */
};

/* result = clamp(start + left * panel + addend). `addend` and `bounds` may be NULL. */
typedef struct tern_panel_product {
    const float *start, *addend, *bounds; /* TERN_PANEL values for every row; a matrix; the lowest and the highest. */
    float *result;
    const float *left, *panel;
    int64_t result_stride, addend_stride, stride, rows, depth;
    /* Weights to bring into the cache meanwhile. Each tile of rows fetches `pace` floats for two steps of the depth. */
    const float *ahead;
    int64_t pace;
} tern_panel_product;

typedef void tern_panel_kernel(const tern_panel_product *product);

/* Where one panel's sums go. */
typedef struct tern_panel_output {
    const tern_epilogue *epilogue;
    const float *bias, *residual; /* The first has TERN_PANEL values. The second may be NULL. */
    float *result;
    int64_t stride, residual_stride, columns;
} tern_panel_output;

/* Applies the epilogue to the sums of `rows` rows, and stores them from row `first` on. */
typedef void tern_finish_kernel(const tern_panel_output *output, const float *sums, int64_t first, int64_t rows);

/* X(name, then along one axis: outputs in a tile, the stride, inputs and points, points with weights of their own) */
#define TERN_WINOGRAD_SCHEMES(X) X(four, 4, 1, 6, 6) X(six, 6, 1, 8, 8) X(strided, 4, 2, 9, 6)

enum { TERN_WINOGRAD_MOST_POINTS = 9 };

/* A transformed tensor has a matrix for each point of a tile, and they are `step` apart. */
typedef struct tern_winograd_kernels {
    /* From [channel][tap][TERN_PANEL], to a panel for each point. */
    void (*weights)(float *to, int64_t step, const float *from, int64_t channels);
    /* From one tile's pixels, row by row, to one row of each matrix. It has at least TERN_LEAST_CHANNELS. */
    void (*input)(float *to, int64_t step, const float *const *pixels, int64_t channels);
    /* From the sums of tiles that lie side by side, to rows of pixels with TERN_PANEL values each. */
    void (*output)(float *to, int64_t row_stride, const float *from, int64_t step, int64_t tiles);
} tern_winograd_kernels;

/* A 3x3 depthwise convolution, with a stride of 1, of one small block of the output. It has at least
 * TERN_LEAST_CHANNELS. */
enum { TERN_BLOCK_ROWS = 2, TERN_BLOCK_COLUMNS = 4 };

typedef struct tern_depthwise_block {
    float *inputs[(TERN_BLOCK_ROWS + 2) * (TERN_BLOCK_COLUMNS + 2)]; /* Pixels, row by row. */
    float *outputs[TERN_BLOCK_ROWS * TERN_BLOCK_COLUMNS];
    const float *weights; /* A row of channels for each tap, then one for the bias. */
    int64_t channels;
    float low, high;
} tern_depthwise_block;

typedef void tern_depthwise_kernel(const tern_depthwise_block *block);

/* Bilinear samples of an image that is zero outside. Any coordinates are safe. */
typedef struct tern_samples {
    tern_block image; /* Its strides are between rows and between pixels. */
    tern_extent size;
    float *result;
    int64_t result_stride, length; /* Between samples, and the channels in each. */
    int count;
    float rows[TERN_MAX_TAPS], columns[TERN_MAX_TAPS], weights[TERN_MAX_TAPS];
} tern_samples;

typedef void tern_sample_kernel(const tern_samples *samples);

typedef struct tern_kernels {
    const char *name;
    tern_apply_kernel *on_reals, *on_integers;
    tern_copy_kernel *copy;
    tern_fold_kernel *fold;
    tern_taps_kernel *mix, *filter;
    tern_multiply_kernel *multiply;
    tern_image_kernel *image;
    tern_panel_kernel *multiply_panel;
    tern_finish_kernel *finish_panel;
    const tern_winograd_kernels *winograd; /* By scheme. */
    tern_depthwise_kernel *depthwise;
    tern_sample_kernel *sample;
} tern_kernels;

/* The best that this processor can run. */
const tern_kernels *tern_best_kernels(void);

/* Those that every processor of the architecture can run. */
extern const tern_kernels tern_kernels_baseline;

#endif
