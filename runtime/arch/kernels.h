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

/* How a tensor is stored: as FP32, as FP16, or as levels, each of which stands for (level - zero) * scale. */
typedef struct tern_storage {
    tern_type type;
    float scale, zero;
} tern_storage;

static inline int64_t tern_stored_size(tern_type type) {
    return type == TERN_FLOAT32 ? 4 : type == TERN_FLOAT16 ? 2 : 1;
}

/* Each architecture's 8-bit products take the levels of a tensor with one sign. */
#ifdef __aarch64__
typedef int8_t tern_level;
#define TERN_QUANTIZED_TYPE TERN_INT8
#else
typedef uint8_t tern_level;
#define TERN_QUANTIZED_TYPE TERN_UINT8
#endif

/* A matrix of any format, whose columns are adjacent. The stride is in bytes. */
typedef struct tern_rows {
    char *data;
    int64_t stride;
    tern_storage storage;
} tern_rows;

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
/* Between FP32 and a narrower format. */
typedef void tern_widen_kernel(tern_block to, const tern_rows *from, tern_extent extent);
typedef void tern_narrow_kernel(const tern_rows *to, tern_block from, tern_extent extent);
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

/* ---- Dense layers ----
 * Weights are packed in panels: for each step of the depth, those of TERN_PANEL filters. A step is one FP32 or FP16
 * number, or four levels. */

enum {
    TERN_PANEL = 16,
    TERN_MOST_PANELS = 4,   /* That one product takes at once. */
    TERN_TILE_ROWS = 6,     /* Rows go fastest in multiples of this. */
    TERN_LEAST_CHANNELS = 8 /* They fill a vector of some kernels on every architecture. */
};

/* A row of the left operand is a grid of runs, as a window of an image is. Each run has `length` adjacent steps, and
 * the strides are in bytes. */
typedef struct tern_runs {
    int64_t counts[2], strides[2], length;
} tern_runs;

/* From sums of levels straight to levels: zero + round((sum * scale + bias) * inverse), kept from `low` to `high`. The
 * lists have a value for each column. */
typedef struct tern_requantizer {
    const float *scales, *bias;
    float inverse;
    tern_level zero, low, high;
} tern_requantizer;

/* result = clamp(start + left * panels + addend), where `addend` and `bounds` may be NULL. The sums of levels are
 * 32-bit integers, as is their start, and they take neither. Nor do sums of FP16, which start from 0, unless
 * `gives_halves`. */
typedef struct tern_panel_gemm {
    const float *start, *bounds; /* A value for each column; the lowest and the highest. */
    const void *addend;
    void *result;
    int64_t result_stride, addend_stride; /* In elements. */
    bool gives_halves;                    /* The result and the addend are FP16, like the factors. */
    const tern_requantizer *requantizer;  /* If not NULL, the result is levels. */
    const char *left;
    int64_t stride, rows;   /* Rows are `stride` bytes apart, */
    const int32_t *offsets; /* unless this says at which byte each starts. */
    tern_runs runs;
    const float *panel;
    int64_t panels, panel_stride;
    /* What to bring into the cache meanwhile. Each tile of rows fetches `prefetch_distance` floats for two steps of the
     * depth, from as many places as there are panels, which are `ahead_stride` apart. */
    const float *ahead;
    int64_t prefetch_distance, ahead_stride;
} tern_panel_gemm;

static inline const char *tern_row_start(const tern_panel_gemm *product, int64_t row) {
    return product->left + (product->offsets ? product->offsets[row] : row * product->stride);
}

typedef void tern_panel_kernel(const tern_panel_gemm *product);

/* Where sums go. The lists have a value for each column, and are padded to whole panels. */
typedef struct tern_layer_output {
    const tern_epilogue *epilogue;
    const float *bias;
    const float *scales;        /* Of sums that are integers; otherwise NULL. */
    tern_rows result, residual; /* The second may have no data. */
    int64_t columns;
} tern_layer_output;

/* Applies the epilogue to rows of sums that are padded to whole panels, and stores them from row `first` on. */
typedef void tern_finish_kernel(const tern_layer_output *output, const float *sums, int64_t sums_stride, int64_t first,
                                int64_t rows);

/* X(name, then along one axis: outputs in a tile, the stride, inputs and points, points with weights of their own) */
#define TERN_WINOGRAD_SCHEMES(X) X(four, 4, 1, 6, 6) X(six, 6, 1, 8, 8) X(strided, 4, 2, 9, 6)

enum { TERN_WINOGRAD_MOST_POINTS = 9 };

/* One tile and one panel of filters, for a plain convolution. */
typedef struct tern_direct_tile {
    const char *const *pixels; /* Row by row. */
    int64_t channels;
    /* A panel for each point, `weight_step` floats apart; or with a step of 0, [channel][tap][TERN_PANEL]. */
    const float *weights;
    int64_t weight_step;
    int64_t groups; /* That share the panel. Each has an equal part of its filters, and of the channels. */
    float *result;
    int64_t row_stride, pixel_stride;
} tern_direct_tile;

/* A transformed tensor has a matrix for each point of a tile, and they are `step` floats apart. */
typedef struct tern_winograd_kernels {
    /* From [channel][tap][TERN_PANEL], to a panel for each point. */
    void (*weights)(float *to, int64_t step, const float *from, int64_t channels);
    /* From one tile's pixels, row by row, to one row of each matrix. It has at least a vector of channels.
     * In FP32 it returns about the sum of the squares of all that it read. */
    float (*input)(float *to, int64_t step, const char *const *pixels, int64_t channels);
    /* From one panel's sums for tiles that lie side by side, to rows of pixels. Both are `pitch` apart. */
    void (*output)(float *to, int64_t row_stride, const float *from, int64_t step, int64_t pitch, int64_t tiles);
    /* For a tile that the transforms would spoil. NULL in FP16, where a point never outreaches a filter. */
    void (*direct)(const tern_direct_tile *tile);
} tern_winograd_kernels;

/* Small blocks of the output of a depthwise layer or a max-pool, side by side. There is at least a vector of channels.
 */
enum { TERN_BLOCK_ROWS = 2, TERN_BLOCK_COLUMNS = 4, TERN_BLOCK_INPUTS = 7 * 11 };

typedef struct tern_depthwise_blocks {
    const char *inputs[TERN_BLOCK_INPUTS]; /* The first block's pixels, row by row. Levels are read as integers. */
    void *outputs[TERN_BLOCK_ROWS * TERN_BLOCK_COLUMNS];
    int64_t count, input_step, output_step; /* The steps are from one block to the next, in elements. */
    tern_type type;
    int side, stride;    /* Of the window: 3 or 5, and 1 or 2. */
    const void *weights; /* A row of channels for each tap, then one for the bias; or NULL for a maximum. */
    int64_t channels;
    float low, high;                     /* For finished results: those from FP32, and those that are FP16. */
    bool gives_halves;                   /* Only the kernel that computes in FP16 can. */
    const tern_requantizer *requantizer; /* For the kernel that sums levels. If not NULL, the results are levels. */
} tern_depthwise_blocks;

typedef void tern_depthwise_kernel(const tern_depthwise_blocks *blocks);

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

/* Each of the result's rows is a weighted sum of `taps` rows of the source, which the tables list. */
typedef void tern_resample_kernel(tern_block to, tern_block from, tern_extent extent, const int32_t *indices,
                                  const float *weights, int64_t taps);

typedef struct tern_kernels {
    const char *name;
    int lanes, panels;                   /* In a vector, and the most that a product takes at once. */
    const struct tern_kernels *narrower; /* For fewer channels than `lanes`, but at least TERN_LEAST_CHANNELS. */
    tern_apply_kernel *on_reals, *on_integers;
    tern_copy_kernel *copy;
    tern_widen_kernel *widen;
    tern_narrow_kernel *narrow;
    tern_fold_kernel *fold;
    tern_taps_kernel *mix, *filter;
    tern_multiply_kernel *multiply;
    tern_image_kernel *image;
    tern_panel_kernel *multiply_panel;
    tern_finish_kernel *finish;
    const tern_winograd_kernels *winograd; /* By scheme. */
    tern_depthwise_kernel *depthwise;
    tern_sample_kernel *sample;
    tern_resample_kernel *resample;
} tern_kernels;

/* The best that this processor can run. */
const tern_kernels *tern_best_kernels(void);

/* Kernels for narrower types, which only some processors have instructions for. The others have NULL. */
typedef struct tern_low_precision_kernels {
    const char *name;
    tern_panel_kernel *gemm_int8, *multiply_halves;
    int int8_panels, half_panels;
    bool requantizes; /* Whether the kernels for levels take a requantizer. */
    /* For 3x3 windows. Its weights are rows of a word for each channel: three with a column of taps in their first
     * three bytes, three with it in their last three, and one that the sums start from. */
    tern_depthwise_kernel *depthwise_int8;
    /* Their inputs and weights are FP16. The first gives no maxima, and the second's tiles have 2x2 outputs. */
    tern_depthwise_kernel *depthwise_of_halves;
    const tern_winograd_kernels *winograd_of_halves;
} tern_low_precision_kernels;

const tern_low_precision_kernels *tern_best_low_precision_kernels(void);

static inline const tern_kernels *tern_kernels_for(const tern_kernels *best, int64_t channels) {
    return channels < best->lanes && best->narrower ? best->narrower : best;
}

/* Those that every processor of the architecture can run. */
extern const tern_kernels tern_kernels_baseline;

#endif
