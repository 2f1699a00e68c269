/* The CPU back end's inner loops, as tables of function pointers. They are written once over vector.h, and compiled
 * for each instruction set.
 * A 32-bit integer is passed as the bits of a float. No kernel touches memory outside its operands. */
#ifndef TERN_ARCH_KERNELS_H
#define TERN_ARCH_KERNELS_H

#include "graph/primitive.h"

/* A matrix in memory. Unless stated, the column stride is 1 or, for an input, 0. */
typedef struct tern_block {
    float *data;
    int64_t row_stride;
    int64_t column_stride;
} tern_block;

typedef struct tern_extent {
    int64_t rows;
    int64_t columns;
} tern_extent;

/* How a tensor is stored: as FP32, as FP16, or quantised to 8 bits, where q stands for (q - zero) * scale. */
typedef struct tern_storage {
    tern_type type;
    float scale;
    float zero;
} tern_storage;

/* The bytes in one element of a tern_storage. */
static inline int64_t tern_stored_size(tern_type type) {
    if (type == TERN_FLOAT32) {
        return 4;
    }
    return type == TERN_FLOAT16 ? 2 : 1;
}

/* A quantised activation. It has the signedness that the architecture's dot products want: Arm's SDOT multiplies
 * signed bytes, and VNNI multiplies unsigned activations by signed weights. */
#ifdef __aarch64__
typedef int8_t tern_level;
#define TERN_QUANTIZED_TYPE TERN_INT8
#define TERN_LOWEST_LEVEL INT8_MIN
#else
typedef uint8_t tern_level;
#define TERN_QUANTIZED_TYPE TERN_UINT8
#define TERN_LOWEST_LEVEL 0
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

/* Arrays of `length` values, one for each tap of a window, to be weighted and combined element by element. */
typedef struct tern_taps {
    float *result;
    int64_t length;
    bool accumulate; /* Starts from what `result` holds, rather than from 0 or -infinity. */
    bool maximum;    /* Takes the maximum of the weighted taps, rather than their sum. */
    int count;
    const float *sources[TERN_MAX_TAPS];
    float weights[TERN_MAX_TAPS];        /* For mix: one for each tap. */
    const float *filters[TERN_MAX_TAPS]; /* For filter: one for each value. */
} tern_taps;

/* Applies a pointwise function. The result may be one of the arguments. */
typedef void tern_apply_kernel(tern_function function, tern_block result, const tern_block *arguments,
                               tern_extent extent);
/* Copies a matrix, with any strides on either side. */
typedef void tern_copy_kernel(tern_block to, tern_block from, tern_extent extent);
/* These convert to FP32 from a low-precision format, and back. */
typedef void tern_widen_kernel(tern_block to, const tern_rows *from, tern_extent extent);
typedef void tern_narrow_kernel(const tern_rows *to, tern_block from, tern_extent extent);
/* A reduction, which gives one result for each row, or for each column. */
typedef void tern_fold_kernel(tern_fold_kind kind, float *results, tern_block from, tern_extent extent, bool by_row);
typedef void tern_taps_kernel(const tern_taps *taps);
/* A GEMM whose operands are not packed. `left` may have any strides. */
typedef void tern_multiply_kernel(tern_block product, tern_block left, tern_block right, tern_extent extent,
                                  int64_t depth);

/* Converts and resizes a frame into rows `begin` to `end - 1` of a model's input. The column stride of `pixels` is
 * that between pixels. */
typedef void tern_image_kernel(const tern_image_params *params, const uint8_t *frame, tern_block pixels, float *scratch,
                               int64_t begin, int64_t end);

/* The floats that the image kernel keeps for one colour plane of one row of the frame. Bilinear sampling may read
 * one past the row, and the loops work in whole vectors. */
static inline int64_t tern_image_pitch(const tern_image_params *params) {
    return tern_round_up(params->size[1] + 1, 16);
}

/* ---- Dense layers ----
 * Weights are packed in panels of TERN_PANEL filters, so that a GEMM microkernel reads them in order:
 *
 *     panel 0: k0[f0 .. f15]  k1[f0 .. f15]  ...
 *     panel 1: k0[f16 .. f31] k1[f16 .. f31] ...
 *
 * Each k is a depth step. For one filter, it holds one FP32 number, one FP16 number, or four int8 numbers. */

enum {
    TERN_PANEL = 16,
    TERN_MOST_PANELS = 4,   /* The most that one call of a microkernel takes. */
    TERN_TILE_ROWS = 6,     /* A GEMM is fastest when its rows are a multiple of this. */
    TERN_LEAST_CHANNELS = 8 /* Every architecture has kernels whose vectors this many channels fill. */
};

/* Where a row of a GEMM's left operand lies. It is a grid of contiguous runs, so that the window of a convolution
 * can be read in place (implicit im2col):
 *
 *     [run] [run] [run]     counts[1] runs across, strides[1] bytes apart
 *     [run] [run] [run]     counts[0] runs down, strides[0] bytes apart */
typedef struct tern_runs {
    int64_t counts[2];
    int64_t strides[2];
    int64_t length; /* The depth steps in each run. */
} tern_runs;

/* Requantises int32 sums to 8 bits: zero + round((sum * scale + bias) * inverse), clamped from `low` to `high`. */
typedef struct tern_requantizer {
    const float *scales; /* One for each column. */
    const float *bias;   /* One for each column. */
    float inverse;       /* The reciprocal of the result's scale. */
    tern_level zero;
    tern_level low;
    tern_level high;
} tern_requantizer;

/* One call of a GEMM microkernel: result = clamp(start + left * panels + addend).
 * In int8, the sums and `start` are int32, and `addend` and `bounds` are not used. In FP16, `start`, `addend` and
 * `bounds` are used only if `gives_halves`. */
typedef struct tern_panel_gemm {
    const float *start;  /* One for each column. */
    const float *bounds; /* The lowest and the highest result, or NULL. */
    const void *addend;  /* May be NULL. */
    void *result;
    int64_t result_stride;               /* In elements. */
    int64_t addend_stride;               /* In elements. */
    bool gives_halves;                   /* The result and the addend are FP16, like the operands. */
    const tern_requantizer *requantizer; /* If not NULL, the result is int8. */
    const char *left;
    int64_t stride; /* The bytes between rows of `left`, if there are no `offsets`. */
    int64_t rows;
    const int32_t *offsets; /* The byte of `left` at which each row starts, or NULL. */
    tern_runs runs;
    const float *panel; /* The first panel. */
    int64_t panels;
    int64_t panel_stride; /* In floats, whatever the type of the weights. */
    /* What to prefetch meanwhile. There are as many streams as panels, `ahead_stride` floats apart, and each
     * advances by `prefetch_distance` floats for every two depth steps of every tile of rows. */
    const float *ahead;
    int64_t prefetch_distance;
    int64_t ahead_stride;
} tern_panel_gemm;

static inline const char *tern_row_start(const tern_panel_gemm *gemm, int64_t row) {
    return gemm->left + (gemm->offsets ? gemm->offsets[row] : row * gemm->stride);
}

typedef void tern_panel_kernel(const tern_panel_gemm *gemm);

typedef struct tern_layer_output tern_layer_output;

/* Applies the epilogue to rows of sums that are padded to whole panels, and stores them from row `first` on. */
typedef void tern_finish_kernel(const tern_layer_output *output, const float *sums, int64_t sums_stride, int64_t first,
                                int64_t rows);

/* A function of 8-bit levels, as its result for each, from the lowest level up. */
typedef struct tern_level_table {
    tern_level results[TERN_MAX_QUANTIZED + 1];
} tern_level_table;

/* Applies such a table to a matrix of levels. */
typedef void tern_look_up_kernel(const tern_rows *to, const tern_rows *from, tern_extent extent,
                                 const tern_level_table *table);

/* A layer's epilogue, and where its results go. `bias` and `scales` have a value for each column, and are padded to
 * whole panels. */
struct tern_layer_output {
    const tern_epilogue *epilogue;
    const float *bias;
    const float *scales; /* They dequantise int32 sums. NULL if the sums are floats. */
    tern_rows result;
    tern_rows residual; /* Its data is NULL if there is none. */
    int64_t columns;
    tern_finish_kernel *finish; /* The fastest that suits all this. */
    /* For `finish_levels`, if the activation follows the first requantisation: from that one's levels to those of the
     * next. Those of `first` and `middle` are stored as tern_inner_zero() says. */
    const tern_level_table *activation;
};

/* The zero point that puts the lowest level of a requantisation at -128. */
static inline float tern_inner_zero(const tern_requantization *how) {
    return INT8_MIN - how->low;
}

/* ---- 4-bit weights ---- */

_Static_assert((int)TERN_BLOCK_PANEL == (int)TERN_PANEL, "epilogues take the sums of either kind of panel");

/* One panel, as graph/blocks.h lays it out. */
typedef struct tern_block_panel {
    const uint32_t *levels;
    const float *scales;
    const uint8_t *zeros; /* NULL if each is TERN_MIDDLE_LEVEL. */
    int64_t chunks;       /* In each filter. */
    int block_shift;      /* A block has 2^block_shift chunks. */
} tern_block_panel;

/* A chunk of an input's row, rounded to 8 bits. Of each eight integers, those at even depths come first, to meet the
 * low halves of a word's bytes. */
typedef struct tern_rounded_chunk {
    int8_t integers[TERN_CHUNK_LEVELS];
    float scale;
    float total; /* Of the numbers that the integers stand for. */
} tern_rounded_chunk;

/* Multiplies rows of `panel->chunks` chunks each, and stores TERN_PANEL sums for each row. */
typedef void tern_rounded_kernel(tern_block sums, const tern_block_panel *panel, const tern_rounded_chunk *rows,
                                 int64_t row_count);

typedef struct tern_block_kernels {
    /* Dequantises into an FP32 panel. */
    void (*widen)(float *to, const tern_block_panel *panel);
    /* Multiplies one row of FP32, and stores TERN_PANEL sums. */
    void (*multiply_row)(float *sums, const tern_block_panel *panel, const float *row);
    void (*round_row)(tern_rounded_chunk *to, const float *row, int64_t chunks);
    tern_rounded_kernel *multiply_rounded; /* NULL where bytes multiply no faster than floats. */
} tern_block_kernels;

/* The Winograd schemes for FP32. The numbers are along one axis:
 * X(name, outputs in a tile, stride, inputs and so points in a tile, points that have weights of their own) */
#define TERN_WINOGRAD_SCHEMES(X) X(four, 4, 1, 6, 6) X(six, 6, 1, 8, 8) X(strided, 4, 2, 9, 6)
/* Those that keep enough digits when their points are stored and multiplied in FP16. */
#define TERN_HALF_WINOGRAD_SCHEMES(X) X(four, 4, 1, 6, 6) X(strided, 4, 2, 9, 6)

enum { TERN_WINOGRAD_MOST_POINTS = 9, TERN_WINOGRAD_TAPS = 3 * 3 };

/* A panel of 3x3 filters that are not transformed: TERN_PANEL floats for each tap of each channel. */
typedef struct tern_plain_weights {
    const float *data;
    int64_t channel_stride;
    int64_t tap_stride;
} tern_plain_weights;

/* One Winograd tile and one panel of filters, to be computed by direct convolution instead. */
typedef struct tern_direct_tile {
    const char *const *pixels; /* Row by row. */
    int64_t channels;
    /* Transformed weights, with a panel for each point, `weight_step` floats apart. If that is 0, they are plain,
     * and only then do their strides apply. */
    tern_plain_weights weights;
    int64_t weight_step;
    int64_t groups; /* How many share the panel. Each has an equal part of its filters and channels. */
    float *result;
    int64_t row_stride;
    int64_t pixel_stride;
} tern_direct_tile;

/* The transforms of one Winograd scheme. A transformed tensor has a matrix for each point of a tile, and the
 * matrices are `point_stride` floats apart. The convolution is then one GEMM for each point:
 *
 *     point 0: [tile][channel]  x  [channel][TERN_PANEL]  =  [tile][filter]
 *     point 1: [tile][channel]  x  [channel][TERN_PANEL]  =  [tile][filter]
 *     ...      from `input`        from `weights`            for `output` */
typedef struct tern_winograd_kernels {
    /* Transforms plain weights into a panel for each point. */
    void (*weights)(float *to, int64_t point_stride, tern_plain_weights from, int64_t channels);
    /* Transforms one tile's pixels, listed row by row, into one row of each matrix. There must be at least a vector
     * of channels, and in FP16 an even number. It returns roughly the sum of the inputs' squares, by which the caller
     * judges whether the tile needs `direct`. */
    float (*input)(float *to, int64_t point_stride, const char *const *pixels, int64_t channels);
    /* Transforms one panel's sums, for tiles that lie side by side, into rows of pixels. `pitch` is both the
     * distance between tiles in `from` and that between pixels in `to`. */
    void (*output)(float *to, int64_t row_stride, const float *from, int64_t point_stride, int64_t pitch,
                   int64_t tiles);
    /* Computes a tile in which the transforms would spread a NaN or a large value to outputs whose windows do not
     * hold it. This is NULL for 2x2 tiles, which never mix in an input from outside an output's window. */
    void (*direct)(const tern_direct_tile *tile);
} tern_winograd_kernels;

/* The size of a block of outputs, and the most inputs that it reads: those of a 5x5 window at a stride of 2. */
enum { TERN_BLOCK_ROWS = 2, TERN_BLOCK_COLUMNS = 4, TERN_BLOCK_INPUTS = 7 * 11 };

/* Blocks of the output of a depthwise layer or a max-pool, side by side. There is at least a vector of channels. */
typedef struct tern_depthwise_blocks {
    const char *inputs[TERN_BLOCK_INPUTS]; /* The first block's pixels, row by row. Int8 is not dequantised. */
    void *outputs[TERN_BLOCK_ROWS * TERN_BLOCK_COLUMNS];
    int64_t count;
    int64_t input_step;  /* The elements from one block's inputs to the next's. */
    int64_t output_step; /* The same for the outputs. */
    tern_type type;      /* Of the inputs. */
    int side;            /* Of the window: 3 or 5, or for a max-pool also 2. */
    int stride;          /* 1 or 2. */
    const void *weights; /* A row of channels for each tap, then one for the bias; or NULL for a maximum. */
    int64_t channels;
    /* The clamp of a convolution from FP32 inputs, or to FP16 results. Other sums are finished by the caller. */
    float low;
    float high;
    bool gives_halves;                   /* Whether results are FP16. Only the FP16 kernel allows it. */
    const tern_requantizer *requantizer; /* For the int8 kernel. If it is not NULL, the results are int8. */
} tern_depthwise_blocks;

typedef void tern_depthwise_kernel(const tern_depthwise_blocks *blocks);

/* Bilinear samples of an image that is zero outside. Any coordinates are safe. */
typedef struct tern_samples {
    tern_block image; /* Its strides are between rows and between pixels. */
    tern_extent size;
    float *result;
    int64_t result_stride; /* Between samples. */
    int64_t length;        /* The channels in each sample. */
    int count;
    float rows[TERN_MAX_TAPS];
    float columns[TERN_MAX_TAPS];
    float weights[TERN_MAX_TAPS]; /* Each sample is multiplied by its own. */
} tern_samples;

typedef void tern_sample_kernel(const tern_samples *samples);

/* Each of the result's rows is a weighted sum of `taps` rows of the source, which the tables list. */
typedef void tern_resample_kernel(tern_block to, tern_block from, tern_extent extent, const int32_t *indices,
                                  const float *weights, int64_t taps);

typedef struct tern_kernels {
    const char *name;
    int lanes;                           /* The floats in a vector. */
    int panels;                          /* The most that `multiply_panel` takes at once. */
    const struct tern_kernels *narrower; /* For fewer channels than `lanes`, but at least TERN_LEAST_CHANNELS. */
    tern_apply_kernel *on_reals;
    tern_apply_kernel *on_integers;
    tern_copy_kernel *copy;
    tern_widen_kernel *widen;
    tern_narrow_kernel *narrow;
    tern_fold_kernel *fold;
    tern_taps_kernel *mix;
    tern_taps_kernel *filter;
    tern_multiply_kernel *multiply;
    tern_multiply_kernel *dots; /* Multiplies by the transpose of `right`. The rows of both are contiguous. */
    tern_image_kernel *image;
    tern_panel_kernel *multiply_panel;
    tern_finish_kernel *finish;
    const tern_winograd_kernels *winograd; /* By scheme. */
    tern_depthwise_kernel *depthwise;
    tern_sample_kernel *sample;
    tern_resample_kernel *resample;
    const tern_block_kernels *blocks;
} tern_kernels;

/* The fastest kernels that this processor can run. */
const tern_kernels *tern_best_kernels(void);

/* Kernels for int8 and FP16, which only some processors have instructions for. A missing kernel is NULL. */
typedef struct tern_low_precision_kernels {
    const char *name;
    tern_panel_kernel *gemm_int8;
    tern_panel_kernel *multiply_halves;
    int int8_panels;  /* The most that `gemm_int8` takes at once. */
    int half_panels;  /* The same for `multiply_halves`. */
    bool pairs_steps; /* Whether `gemm_int8` wants each filter's weights for two depth steps of a run side by side. */
    bool requantizes; /* Whether the int8 kernels take a requantizer. */
    /* For 3x3 windows. Its weights are seven rows, each with a 32-bit word for every channel. With wYX as the tap in
     * row Y and column X of the window, a channel's words are:
     *
     *     rows 0 to 2: [w0X w1X w2X  0 ]    for X = 0, 1, 2
     *     rows 3 to 5: [ 0  w0X w1X w2X]    the same, for the output one row lower
     *     row 6:       the int32 that the sums start from */
    tern_depthwise_kernel *depthwise_int8;
    /* These take FP16 inputs and weights. The first cannot max-pool, and the second's tiles have 2x2 outputs. */
    tern_depthwise_kernel *depthwise_of_halves;
    const tern_winograd_kernels *winograd_of_halves;
    const tern_winograd_kernels *large_winograd_of_halves; /* By TERN_HALF_WINOGRAD_SCHEMES. */
    /* Converts pixels (the rows) of a few channels (the columns), with any strides, to FP16 with no gaps. Returns the
     * largest magnitude, or a NaN if there is one. */
    float (*narrow_pixels)(void *to, tern_block from, tern_extent extent);
    /* For float sums, no requantisation, and a result and any residual in FP16. The activation is computed in FP16, and
     * must be one that tern_has_half_activation() takes. */
    tern_finish_kernel *finish_halves;
    /* For int32 sums, a first requantisation, and a result and any residual in int8. A residual must be added either
     * after a middle requantisation, or before nothing but a clamp. With whole panels, the sums may be NULL, if a
     * microkernel has left the first requantisation's levels in the result. */
    tern_finish_kernel *finish_levels;
    tern_look_up_kernel *look_up;
    tern_rounded_kernel *multiply_rounded; /* In place of that of tern_block_kernels. */
} tern_low_precision_kernels;

static inline bool tern_has_half_activation(tern_function function) {
    return function == TERN_FN_MOVE || function == TERN_FN_CLAMP || function == TERN_FN_SILU ||
           function == TERN_FN_HARD_SWISH || function == TERN_FN_LEAKY_RELU;
}

const tern_low_precision_kernels *tern_best_low_precision_kernels(void);

/* The best kernels whose vectors `channels` can fill, for those that need at least a vector of channels. */
static inline const tern_kernels *tern_kernels_for(const tern_kernels *best, int64_t channels) {
    return channels < best->lanes && best->narrower ? best->narrower : best;
}

/* The kernels that every processor of the architecture can run. */
extern const tern_kernels tern_kernels_baseline;

#endif
