/* What the streaming kernels are given; see streams.cuh. Both the host and the kernels compile this, and the rules of
 * shaders/parameters.h hold. */
#ifndef TERN_GPU_CUDA_KERNELS_STREAM_PARAMETERS_H
#define TERN_GPU_CUDA_KERNELS_STREAM_PARAMETERS_H

#include "parameters.h"

/* How many quads a thread loads before it waits for any. */
enum { TERN_BURST = 4 };

/* One link of a chain: x = function(x, argument, third). */
typedef struct tern_chain_link {
    tern_function function;
    int argument;    /* 1 or 2 for that input, or 0 for the immediate. Only arithmetic takes an input. */
    int is_reversed; /* Whether x is subtracted from the argument. */
    float immediate;
    float third;
} tern_chain_link;

enum { TERN_CHAIN_ROW_AXES = 4 };

/* An item is a block of 4 x 4 elements. Its rows are quads along the result's innermost axis, and an operand's line
 * leads from row to row. But an input that is transposed is read by columns, and its line leads from column to column.
 */
typedef struct tern_map_chain_parameters {
    tern_in_place first;
    tern_in_place second;
    tern_in_place third;
    tern_out result;
    tern_index_space space;
    int is_transposed[TERN_MAP_INPUTS];
    int row_axis;       /* One of the first TERN_CHAIN_ROW_AXES. Row i is i times its size further along it. */
    int row_count;      /* Rows exist only below this. */
    int ends_quantized; /* Whether storing int8 stands for a last Quantize, and so must divide as that does. */
    int link_count;
    tern_chain_link links[TERN_MAP_INSTRUCTIONS];
} tern_map_chain_parameters;

/* A long line is cut into parts, and takes two launches. The first finds each part's mean and its sum of squares about
 * that, and the second joins those. */
typedef enum tern_norm_stage { TERN_NORM_WHOLE, TERN_NORM_MEASURE, TERN_NORM_APPLY } tern_norm_stage;

/* A lane keeps up to so many quads of a line in registers. Many models' widths are three times a power of two. */
enum { TERN_HELD_QUADS = 6 };

/* Its index space is lines, whose elements are adjacent. */
typedef struct tern_normalize_rows_parameters {
    tern_in source;
    tern_in scale;
    tern_in shift;
    tern_out result;
    tern_out moments; /* [line][part][2] */
    tern_index_space space;
    tern_norm_stage stage;
    int is_centred;
    float epsilon;
    int size;
    int part_size;
    tern_divisor parts;
    int lane_bits; /* 2^lane_bits neighbouring threads share a part. */
} tern_normalize_rows_parameters;

/* Its index space is lines too, each of which 2^lane_bits lanes of a warp share. */
typedef struct tern_reduce_rows_parameters {
    tern_in source;
    tern_out result;
    tern_index_space space;
    tern_reduction kind;
    int size;
    int lane_bits;
} tern_reduce_rows_parameters;

/* In the next two, 2^column_bits neighbouring threads have neighbouring quads, and the rest of the group divides the
 * line among it. */

/* Its index space is quads, then the rest of the result's axes. */
typedef struct tern_sum_columns_parameters {
    tern_in source;
    tern_out result;
    tern_index_space space;
    int column_bits;
    int size;
    int part_size;
    tern_divisor parts; /* Each has a result of its own, along the result's line. */
    float divisor;
} tern_sum_columns_parameters;

/* The weights are packed as for `gemm`. The image's line is the depth, and so is theirs. */
typedef struct tern_gemm_vector_parameters {
    tern_in image;
    tern_in weights;
    tern_in_place residual;
    tern_out result;
    tern_bias bias;
    tern_epilogue epilogue;
    int column_bits;
    int columns;
    int depth;
} tern_gemm_vector_parameters;

#endif
