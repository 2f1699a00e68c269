/* What each GPU kernel is given. This is the one definition: the lowering and the CUDA kernels include it, and
 * cmake/glsl_parameters.cmake translates it for Vulkan, where every field is a specialisation constant.
 *
 * So it holds only enums and structs, and every field has 32 bits. A kernel's operands are its first fields, in the
 * order of their bindings. Offsets and strides count elements, and pairs are height, then width. */
#ifndef TERN_SHADERS_PARAMETERS_H
#define TERN_SHADERS_PARAMETERS_H

#include "graph/kinds.h"

/* 128 threads and four bindings are the least that Vulkan guarantees. Only fused kernels use more bindings. */
enum { TERN_GPU_THREADS = 128, TERN_GPU_LEAST_SLOTS = 4, TERN_GPU_SLOTS = 6, TERN_GPU_AXES = 8 };

/* Kernels read and write int8 elements as the reals that they stand for. Only some are built for int8. */
typedef enum tern_element {
    TERN_ABSENT,
    TERN_ELEMENT_F32,
    TERN_ELEMENT_F16,
    TERN_ELEMENT_I32,
    TERN_ELEMENT_I8
} tern_element;

/* Division by multiplication (Granlund and Montgomery), since a GPU has no instruction that divides. For n below
 * 2^31, n / value is (n * multiplier / 2^32 + n) >> shift. */
typedef struct tern_divisor {
    int value;
    unsigned multiplier;
    unsigned shift;
} tern_divisor;

/* How an item's number becomes coordinates, innermost first. If an item is a quad, which is four neighbours along the
 * innermost axis, `width` is that axis's length in elements. */
typedef struct tern_index_space {
    int items; /* How many there are. */
    int rank;  /* How many axes are in use. */
    int width;
    tern_divisor sizes[TERN_GPU_AXES];
} tern_index_space;

typedef struct tern_gpu_operand {
    tern_element type;
    int strides[TERN_GPU_AXES]; /* Along the axes of the index space. */
    int line_stride;            /* Along the one other axis that the kernel loops over, if there is one. */
    int quad_stride;            /* From one element of a quad to the next. */
    int vector_size; /* 4 or 8 if each run of so many elements is whole, adjacent and aligned; or else less. */
    float scale;     /* An int8 element q stands for (q - zero) * scale. */
    float inverse;   /* 1 / scale. */
    int zero;        /* The zero point. */
} tern_gpu_operand;

/* An operand is only read; or read from memory that the same launch may write; or written, and perhaps read too. */
#ifdef __cplusplus
struct tern_in : tern_gpu_operand {};
struct tern_in_place : tern_gpu_operand {};
struct tern_out : tern_gpu_operand {};
#else
typedef tern_gpu_operand tern_in, tern_in_place, tern_out;
#endif

/* ---- Elements ---- */

typedef struct tern_gpu_instruction {
    tern_function function;
    int on_integers;        /* Whether its arguments are integers. */
    int target;             /* The register that it writes. */
    int sources[3];         /* A register, an input, or TERN_SOURCE_IMMEDIATE. */
    unsigned immediates[3]; /* The bits of each immediate argument. */
} tern_gpu_instruction;

typedef struct tern_map_parameters {
    tern_in_place first;
    tern_in_place second;
    tern_in_place third;
    tern_out result;
    tern_index_space space;
    int instruction_count;
    tern_gpu_instruction code[TERN_MAP_INSTRUCTIONS];
} tern_map_parameters;

typedef struct tern_copy_parameters {
    tern_in source;
    tern_out result;
    tern_index_space space;
    unsigned filler; /* What is written if there is no source. */
} tern_copy_parameters;

typedef struct tern_pad_parameters {
    tern_in source;
    tern_in filler; /* One element, for constant padding. */
    tern_out result;
    tern_index_space space;
    tern_pad_mode mode;
    int before[TERN_GPU_AXES]; /* The padding at the start of each axis. */
    int source_sizes[TERN_GPU_AXES];
} tern_pad_parameters;

typedef struct tern_gather_parameters {
    tern_in source;
    tern_in indices;
    tern_out result;
    tern_index_space space;
    int line_size; /* The length of the axis that the indices run along. */
} tern_gather_parameters;

/* To replace, the updates first claim their places, and each place then takes its last claimant. */
typedef enum tern_scatter_stage { TERN_SCATTER_CLAIM, TERN_SCATTER_REPLACE, TERN_SCATTER_COMBINE } tern_scatter_stage;

typedef struct tern_scatter_parameters {
    tern_in source;
    tern_in indices;
    tern_in updates;
    tern_out result;
    tern_index_space space;
    tern_scatter_stage stage;
    tern_reduction kind;
    int line_size;          /* The length of the axis that the indices run along. */
    int update_count;       /* In each line, when they are combined. */
    int updates_per_launch; /* How many of those one launch takes. */
} tern_scatter_parameters;

/* Its index space is that of the new rows. The results' lines are the axis that the positions run along. */
typedef struct tern_update_parameters {
    tern_in positions;
    tern_in rows;
    tern_out result;
    tern_in second_rows;
    tern_out second_result;
    tern_index_space space;
    int line_size;
} tern_update_parameters;
typedef tern_update_parameters tern_update_pair_parameters;

/* An item is a pair, and each operand's line leads from its first member to its second. */
typedef struct tern_rotate_parameters {
    tern_in source;
    tern_in cosines;
    tern_in sines;
    tern_out result;
    tern_index_space space;
} tern_rotate_parameters;

/* ---- Lines ---- */

/* Each item of the index space is a line, which is cut into parts. A team of 2^lane_bits threads shares each part. */
typedef struct tern_lines {
    int size;      /* The elements in a line. */
    int part_size; /* The elements in each part but the last. */
    int parts;     /* The parts in a line. */
    int lane_bits;
    int lanes_adjacent; /* Whether neighbouring threads share a part, or have neighbouring ones. */
} tern_lines;

typedef struct tern_reduce_parameters {
    tern_in source;
    tern_in positions; /* A later stage of arg-max looks up the positions that an earlier one found. */
    tern_out result;   /* One for each part. */
    tern_index_space space;
    tern_lines lines;
    tern_reduction kind;
    int mean_count; /* What a mean is divided by. */
} tern_reduce_parameters;

typedef struct tern_scan_parameters {
    tern_in source;
    tern_in carries; /* The running totals of the parts, if a line has several. */
    tern_out result;
    tern_index_space space;
    tern_lines lines;
    tern_reduction kind;
} tern_scan_parameters;

typedef enum tern_normalization { TERN_SOFTMAX, TERN_LOG_SOFTMAX, TERN_LAYER_NORM, TERN_RMS_NORM } tern_normalization;

typedef struct tern_normalize_parameters {
    tern_in source;
    tern_in scale;
    tern_in shift;
    tern_out result;
    tern_index_space space;
    tern_lines lines;
    tern_normalization kind;
    float epsilon;
} tern_normalize_parameters;

/* ---- Images ----
 * Unless a kernel says otherwise, its index space is quads of channels, columns, rows, then images. */

typedef struct tern_pixel_layout {
    int size[2];
    int strides[2];
} tern_pixel_layout;

typedef struct tern_pool_parameters {
    tern_in image;
    tern_out result;
    tern_index_space space;
    tern_pixel_layout pixels;
    tern_window window;
    tern_pool_kind kind;
} tern_pool_parameters;

/* Its index space has a column and a row of 1, since a group has a whole map. The result's line is the repeats. */
enum { TERN_CHAINED_PIXELS = 1024 };

typedef struct tern_pool_chain_parameters {
    tern_in image;
    tern_out result;
    tern_index_space space;
    tern_pixel_layout pixels;
    tern_pixel_layout result_pixels;
    tern_divisor width;
    int reach;   /* How far a window extends on each side of its centre. */
    int repeats; /* How many pools follow the first. */
} tern_pool_chain_parameters;

typedef struct tern_resize_parameters {
    tern_in image;
    tern_in tables;
    tern_out result;
    tern_index_space space;
    tern_pixel_layout pixels;
    int taps[2];       /* How many input rows, and columns, each result reads. */
    int indices_at[2]; /* Where those are listed in the tables. */
    int weights_at[2]; /* And where their weights are. */
    int first_row;     /* The row of the whole input that `image` starts at. */
} tern_resize_parameters;

typedef struct tern_grid_sample_parameters {
    tern_in image;
    tern_in grid;
    tern_out result;
    tern_index_space space;
    tern_pixel_layout pixels;
    tern_interpolation interpolation;
    tern_pad_mode border;
    int align_corners;
} tern_grid_sample_parameters;

/* Its index space is quads of channels, offset groups, taps, columns, then rows from the launch's first. */
typedef struct tern_deform_sample_parameters {
    tern_in image;
    tern_in offsets;
    tern_in mask;
    tern_out result;
    tern_index_space space;
    tern_pixel_layout pixels;
    tern_window window;
    tern_divisor kernel_width;
} tern_deform_sample_parameters;

/* For kernels whose last axis is boxes, each of which names its image. A team shares the samples of a bin. */
typedef struct tern_regions {
    int images;
    int image_stride;
    int samples; /* For each bin and axis. In RoiAlign, 0 takes them from the size of the bin. */
    float scale; /* From a box's coordinates to pixels. */
} tern_regions;

typedef struct tern_roi_align_parameters {
    tern_in image;
    tern_in boxes;
    tern_in image_indices;
    tern_out result;
    tern_index_space space;
    tern_pixel_layout pixels;
    tern_lines lines;
    tern_regions regions;
    int half_pixel;
    int maximum;
} tern_roi_align_parameters;

/* Its items are single channels. */
typedef struct tern_psroi_pool_parameters {
    tern_in image;
    tern_in boxes;
    tern_in shifts;
    tern_out result;
    tern_index_space space;
    tern_pixel_layout pixels;
    tern_lines lines;
    tern_regions regions;
    int cells;       /* The cells along each side of a box, which have input channels of their own. */
    int shift_parts; /* The shifts along each side of a box. */
    int shift_strides[2];
    tern_divisor class_channels; /* So many channels share their shifts. */
    float shift_scale;
} tern_psroi_pool_parameters;

typedef struct tern_frame_parameters {
    tern_in frames;
    tern_in start;
    tern_out result;
    tern_index_space space;
    tern_image_params format;
    int last_start; /* The last byte at which a frame may start. */
    int has_window; /* Whether this run's window follows the first byte, in `start`. */
    float step[2];  /* Otherwise, the frame's pixels for each pixel of the result. */
} tern_frame_parameters;

/* ---- Dense layers ---- */

/* The bias is FP32, padded to whole quads, and packed after the weights. Int8 weights have two more such lists.
 * Their offsets count words. */
typedef struct tern_bias {
    int present;
    int at;           /* Where it starts. */
    int group_stride; /* From one group's filters to the next's. */
    int scales_at;    /* For int8 weights, where each filter's scale is. */
    int totals_at;    /* And the sum of each filter's weights. */
} tern_bias;

/* The weights are a row of channels for each tap, padded to whole quads. In `depthwise_strips`, each column of the
 * index space is a strip of results, which are as far apart as the taps. */
enum { TERN_STRIP_PIXELS = 4 };

typedef struct tern_depthwise_parameters {
    tern_in image;
    tern_in weights;
    tern_in residual;
    tern_out result;
    tern_index_space space;
    tern_pixel_layout pixels;
    tern_window window;
    tern_bias bias;
    tern_epilogue epilogue;
    int transposed;
    int result_width;
    int strip_pixels;     /* CUDA's kernels always have TERN_STRIP_PIXELS. */
    tern_divisor spacing; /* The columns between the results of a strip. */
} tern_depthwise_parameters;

/* A thread group's share of a GEMM. Kernels with fixed tiles read none of this. */
typedef struct tern_gemm_tile {
    int column_threads;    /* The threads across a tile, in `gemm` and the direct kernels. */
    int thread_rows;       /* The rows that each of those has. */
    int thread_quads;      /* The quads of columns that each has, in the direct kernels; see direct.glsl. */
    int tap_lane_bits;     /* Those kernels divide the taps among 2^tap_lane_bits lanes. */
    int channel_lane_bits; /* They divide each tap's channels among 2^channel_lane_bits. */
    int subgroups;         /* The subgroups in a thread group of `gemm_matrix`. */
    int matrix_rows;       /* The M, N and K of its cooperative matrices. */
    int matrix_columns;
    int matrix_depth;
} tern_gemm_tile;

/* The most terms in a partial sum of gemm_halves. */
enum { TERN_HALF_BLOCK_TERMS = 64 };

/* Convolution as an implicit GEMM. A row is an output pixel, a column is a filter, and the depth runs through
 * the taps and, within each, the channels. The index space is the pixels' columns and rows, images, then groups.
 * The quads of the image are channels, and those of the other operands are filters. The weights' line is the depth. */
typedef struct tern_gemm_parameters {
    tern_in image;
    tern_in weights;
    tern_in_place residual;
    tern_out result;
    /* A separable layer's depthwise weights. `window` is then theirs, and the depth is just the channels. */
    tern_in taps;
    tern_out partial_sums;
    tern_index_space space;
    tern_pixel_layout pixels;
    tern_window window;
    tern_bias bias;
    tern_epilogue epilogue;
    tern_epilogue inner; /* The depthwise layer's epilogue. */
    int taps_have_bias;
    int residual_shift; /* As in tern_dense_params. */
    int rows;           /* The M, N and K of each group's GEMM. */
    int columns;
    int depth;
    tern_divisor channels;
    tern_divisor kernel_width;
    int pointwise; /* Whether each row reads one pixel, which is inside the image. */
    int weights_group_stride;
    int packed_weights; /* Whether each filter is contiguous, aligned and zero-padded to whole depth steps. */
    int taps_at;        /* The word of the launch's tables at which such weights have their taps. */
    int padding_at;     /* The word at which int8 ones have 16 bytes of the image's zero point. */
    /* Thread groups are numbered by these, with columns fastest, and last by split-K slices. */
    tern_divisor column_tiles;
    tern_divisor row_tiles;
    tern_divisor groups;
    /* Split-K. Each slice of the depth has a result of its own, which gemm_finish adds up. Or if there are
     * `partial_sums`, the last slice of a tile to end does that. The tables then have a counter for each tile, of
     * the slices that have ended. */
    int part_depth;  /* The depth of each slice. */
    int part_stride; /* From one slice's result to the next's. */
    int parts;       /* How many slices there are. */
    int counters_at; /* The word at which the counters start. */
    tern_gemm_tile tile;
} tern_gemm_parameters;

/* Its index space is quads of filters, columns, rows, images, then groups. The line of the sums is their split-K
 * slices. */
typedef struct tern_gemm_finish_parameters {
    tern_in_place sums;
    tern_in weights;
    tern_in_place residual;
    tern_out result;
    tern_index_space space;
    tern_bias bias;
    tern_epilogue epilogue;
    int parts;
    int residual_shift;
} tern_gemm_finish_parameters;

/* Where the parts of 4-bit weights are in their binding, in words; see graph/blocks.h. The levels come first. */
typedef struct tern_block_layout {
    int filters;
    int words;       /* Of each filter. */
    int blocks;      /* Likewise. */
    int block_shift; /* A block has 2^block_shift words. */
    int scales_at;
    int zeros_at; /* 0 if there are none. */
} tern_block_layout;

/* A group multiplies one row by one panel. The operands' lines are rows. */
typedef struct tern_gemm_blocks_parameters {
    tern_in image;
    tern_in weights;
    tern_in_place residual;
    tern_out result;
    tern_block_layout packing;
    tern_divisor rows;
    tern_bias bias;
    tern_epilogue epilogue;
} tern_gemm_blocks_parameters;

/* Its index space is words, then rows of the result. A row is the filter that its index names; or without indices, the
 * filter that is so far past the launch's first. */
typedef struct tern_widen_blocks_parameters {
    tern_in indices;
    tern_in weights;
    tern_out result;
    tern_index_space space;
    tern_block_layout packing;
} tern_widen_blocks_parameters;

/* Winograd's F(2x2, 3x3). Its index space is tiles of 2x2 results: their columns and rows, then images. */
enum { TERN_WINOGRAD_POINTS = 16, TERN_WINOGRAD_TILES = 16, TERN_WINOGRAD_FILTERS = 32, TERN_WINOGRAD_STEP = 16 };

typedef struct tern_winograd_parameters {
    tern_in image;
    tern_in weights;
    tern_in_place residual;
    tern_out result;
    tern_index_space space;
    tern_pixel_layout pixels;
    int pad[2];
    int result_size[2];
    tern_bias bias;
    tern_epilogue epilogue;
    int channels;
    int filters;
    tern_divisor filter_blocks; /* How many blocks of TERN_WINOGRAD_FILTERS there are. */
} tern_winograd_parameters;

/* The three launches of Winograd's method on Vulkan; see gpu/vulkan/winograd.c. Tiles of 4x4 use the points 5/8 and
 * 3/2, which magnify rounding less than the usual 1 and 2, and whose coefficients FP16 holds exactly. */
enum { TERN_WINOGRAD_NEAR_EIGHTHS = 5, TERN_WINOGRAD_FAR_EIGHTHS = 12, TERN_WINOGRAD_THREAD_TILES = 4 };

typedef struct tern_winograd_tiling {
    int side; /* The outputs along one axis of a tile: 2 or 4. */
    int pad[2];
    tern_pixel_layout pixels; /* Of the image. */
} tern_winograd_tiling;

typedef struct tern_winograd_input_parameters {
    tern_in image;
    tern_out points;
    tern_index_space space;
    tern_winograd_tiling tiling;
} tern_winograd_input_parameters;

/* The lines of the image and the sums are tiles, and that of the weights is channels. */
typedef struct tern_winograd_product_parameters {
    tern_in image; /* Its points. */
    tern_in weights;
    tern_out sums;
    tern_index_space space;
    int channels;
    int block_octets; /* The octets of channels in a partial sum. */
} tern_winograd_product_parameters;

typedef struct tern_winograd_output_parameters {
    tern_in sums;
    tern_in image;
    tern_in weights;
    tern_in residual;
    tern_out result;
    tern_index_space space;
    tern_winograd_tiling tiling;
    tern_pixel_layout residual_pixels;
    tern_pixel_layout result_pixels;
    tern_bias bias;
    tern_epilogue epilogue;
    int channels;
    int plain_weights_at;
} tern_winograd_output_parameters;

/* Its index space is blocks of value columns, blocks of queries, the heads that share their keys, the heads of keys,
 * then the batch. The operands do not move along the first two, and their lines are the queries or the keys. */
enum { TERN_ATTENTION_QUERIES = 32, TERN_ATTENTION_MMA_QUERIES = 64, TERN_ATTENTION_KEYS = 64 };
enum { TERN_ATTENTION_COLUMNS = 64, TERN_ATTENTION_SMALL_DEPTH = 64, TERN_ATTENTION_DIRECT_DEPTH = 256 };

typedef struct tern_attention_parameters {
    tern_in queries;
    tern_in keys;
    tern_in values;
    tern_out result;
    tern_in mask;
    tern_in ends;
    tern_index_space space;
    int query_count;
    int key_count;
    int depth;   /* The length of a query or a key. */
    int columns; /* The length of a value. */
    /* The rest are as in tern_attention_params. */
    float scale;
    int zeroes_blind;
    int zeroes_nan;
    int hides;
    float hidden_score;
    int window;
} tern_attention_parameters;

/* Here a block of queries is just one. */
typedef tern_attention_parameters tern_attention_direct_parameters;

/* Its index space is anchors, then images. The lines of the logits and of the result are sides; quads are bins. */
typedef struct tern_decode_boxes_parameters {
    tern_in logits;
    tern_in bin_values;
    tern_in table;
    tern_out result;
    tern_index_space space;
    int bins;
} tern_decode_boxes_parameters;

/* Its index space is rows of the batch, then directions. Lines are time, and a quad is a unit's gates. The weights are
 * packed as [direction][depth][unit] quads, and the bias as [direction][unit] quads. */
typedef struct tern_recur_parameters {
    tern_in given; /* The input's share of the gates. */
    tern_in weights;
    tern_in first_state;
    tern_out result;
    tern_index_space space;
    tern_cell cell;
    int backwards; /* Whether the first direction starts from the last time step. */
    int units;
    int bias_at; /* The word of the weights at which the bias starts. */
    int steps;   /* The time steps. */
    int steps_per_launch;
} tern_recur_parameters;

/* ---- Selection ----
 * A candidate is two words: a key, whose bits order as its value does, and a position. */

enum { TERN_SORT_BATCH = 1024, TERN_NMS_BLOCK = 2048 };

typedef struct tern_sort_parameters {
    tern_in source;
    tern_in threshold; /* If there is one, only values above it are candidates. */
    tern_out sorted;
    tern_index_space space;
    tern_reduction kind;
    int line_size;
    int part_bits; /* A part has 2^part_bits values, and no more than a batch. */
    int parts;     /* The parts in a line. */
    int kept;      /* How many candidates of each part are kept. */
} tern_sort_parameters;

typedef struct tern_merge_parameters {
    tern_in sorted;
    tern_out merged;
    int lines;
    int parts;
    int part_size;
    int kept; /* How many candidates of each pair of parts are kept. */
} tern_merge_parameters;

typedef struct tern_pick_parameters {
    tern_in source;
    tern_in positions; /* A position is -1 where NMS kept no more. */
    tern_out values;
    tern_out indices;
    tern_index_space space;
} tern_pick_parameters;

typedef enum tern_nms_stage { TERN_NMS_SETTLE, TERN_NMS_SUPPRESS } tern_nms_stage;

/* Each line of `kept` has `limit` positions, which start as -1; then how many were kept before the last block, and how
 * many after it. A key of 0 marks a candidate as gone. */
enum { TERN_KEPT_BEFORE, TERN_KEPT_AFTER, TERN_KEPT_COUNTS };

typedef struct tern_nms_parameters {
    tern_in boxes;
    tern_in threshold;
    tern_out candidates;
    tern_out kept;
    tern_index_space space;
    tern_nms_stage stage;
    int line_size; /* The candidates in a line. */
    int limit;     /* The most that it keeps. */
} tern_nms_parameters;

typedef struct tern_compact_parameters {
    tern_in running_counts;
    tern_out positions;
    tern_out count;
    tern_out overflow; /* How many chosen elements did not fit. */
    int size;          /* How many elements there are. */
    int limit;         /* How many positions fit. */
} tern_compact_parameters;

#endif
