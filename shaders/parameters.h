/* What each GPU kernel is given. This is the one definition: the lowering and the CUDA kernels include it, and
 * cmake/glsl_parameters.cmake translates it for Vulkan, where every field is a specialisation constant.
 *
 * So it holds only enums and structs, and every field has 32 bits. A kernel's operands are its first fields, in the
 * order of their bindings. Offsets and strides count elements, and pairs are height, then width. */
#ifndef TERN_SHADERS_PARAMETERS_H
#define TERN_SHADERS_PARAMETERS_H

#include "graph/kinds.h"

/* The threads suit the least that Vulkan guarantees, and so do four bindings. Only fused kernels use more. */
enum { TERN_GPU_THREADS = 128, TERN_GPU_LEAST_SLOTS = 4, TERN_GPU_SLOTS = 6, TERN_GPU_AXES = 8 };

/* Kernels read and write 8-bit levels as the reals that they stand for. Only some are built for those. */
typedef enum tern_element {
    TERN_ABSENT,
    TERN_ELEMENT_F32,
    TERN_ELEMENT_F16,
    TERN_ELEMENT_I32,
    TERN_ELEMENT_I8
} tern_element;

/* A GPU has no instruction that divides. For n below 2^31, n / value is (n * multiplier / 2^32 + n) >> shift. */
typedef struct tern_divisor {
    int value;
    unsigned multiplier, shift;
} tern_divisor;

/* How an item's number becomes coordinates, innermost first. If an item is a quad, which is four neighbours along the
 * innermost axis, `width` is that axis's length in elements. */
typedef struct tern_index_space {
    int items, rank, width;
    tern_divisor sizes[TERN_GPU_AXES];
} tern_index_space;

typedef struct tern_gpu_operand {
    tern_element type;
    int strides[TERN_GPU_AXES]; /* Along the axes of the index space. */
    int line_stride;            /* Along the one other axis that the kernel steps through, if there is one. */
    int quad_stride;            /* From one element of a quad to the next. */
    int vector_size;      /* 4 or 8 if each run of so many elements is whole, adjacent and aligned; or else less. */
    float scale, inverse; /* Of levels, which stand for (level - zero) * scale. */
    int zero;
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
    int on_integers, target, sources[3];
    unsigned immediates[3];
} tern_gpu_instruction;

typedef struct tern_map_parameters {
    tern_in_place first, second, third;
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
    tern_in source, filler;
    tern_out result;
    tern_index_space space;
    tern_pad_mode mode;
    int before[TERN_GPU_AXES], source_sizes[TERN_GPU_AXES];
} tern_pad_parameters;

typedef struct tern_gather_parameters {
    tern_in source, indices;
    tern_out result;
    tern_index_space space;
    int line_size;
} tern_gather_parameters;

/* To replace, the updates first claim their places, and each place then takes its last claimant. */
typedef enum tern_scatter_stage { TERN_SCATTER_CLAIM, TERN_SCATTER_REPLACE, TERN_SCATTER_COMBINE } tern_scatter_stage;

typedef struct tern_scatter_parameters {
    tern_in source, indices, updates;
    tern_out result;
    tern_index_space space;
    tern_scatter_stage stage;
    tern_reduction kind;
    int line_size;
    int update_count, updates_per_launch; /* In each line, when they are combined. */
} tern_scatter_parameters;

/* ---- Lines ---- */

/* Each item of the index space is a line, which is cut into parts. A team of 2^lane_bits threads shares each part. */
typedef struct tern_lines {
    int size, part_size, parts;
    int lane_bits;
    int lanes_adjacent; /* Whether neighbouring threads share a part, or have neighbouring ones. */
} tern_lines;

typedef struct tern_reduce_parameters {
    tern_in source, positions; /* A later stage of arg-max looks up the positions that an earlier one found. */
    tern_out result;           /* One for each part. */
    tern_index_space space;
    tern_lines lines;
    tern_reduction kind;
    int mean_count; /* What a mean is divided by. */
} tern_reduce_parameters;

typedef struct tern_scan_parameters {
    tern_in source, carries; /* If a line has several parts, the second holds their running totals. */
    tern_out result;
    tern_index_space space;
    tern_lines lines;
    tern_reduction kind;
} tern_scan_parameters;

typedef enum tern_normalization { TERN_SOFTMAX, TERN_LOG_SOFTMAX, TERN_LAYER_NORM, TERN_RMS_NORM } tern_normalization;

typedef struct tern_normalize_parameters {
    tern_in source, scale, shift;
    tern_out result;
    tern_index_space space;
    tern_lines lines;
    tern_normalization kind;
    float epsilon;
} tern_normalize_parameters;

/* ---- Images ----
 * Unless a kernel says otherwise, its index space is quads of channels, columns, rows, then images. */

typedef struct tern_pixel_layout {
    int size[2], strides[2];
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
    tern_pixel_layout pixels, result_pixels;
    tern_divisor width;
    int reach, repeats;
} tern_pool_chain_parameters;

typedef struct tern_resize_parameters {
    tern_in image, tables;
    tern_out result;
    tern_index_space space;
    tern_pixel_layout pixels;
    int taps[2];
    int indices_at[2], weights_at[2]; /* Within the tables. */
    int first_row;                    /* Of the whole input, that the image starts at. */
} tern_resize_parameters;

typedef struct tern_grid_sample_parameters {
    tern_in image, grid;
    tern_out result;
    tern_index_space space;
    tern_pixel_layout pixels;
    tern_interpolation interpolation;
    tern_pad_mode border;
    int align_corners;
} tern_grid_sample_parameters;

/* Its index space is quads of channels, offset groups, taps, columns, then rows from the launch's first. */
typedef struct tern_deform_sample_parameters {
    tern_in image, offsets, mask;
    tern_out result;
    tern_index_space space;
    tern_pixel_layout pixels;
    tern_window window;
    tern_divisor kernel_width;
} tern_deform_sample_parameters;

/* For kernels whose last axis is boxes, each of which names its image. A team shares the samples of a bin. */
typedef struct tern_regions {
    int images, image_stride;
    int samples;
    float scale;
} tern_regions;

typedef struct tern_roi_align_parameters {
    tern_in image, boxes, image_indices;
    tern_out result;
    tern_index_space space;
    tern_pixel_layout pixels;
    tern_lines lines;
    tern_regions regions;
    int half_pixel, maximum;
} tern_roi_align_parameters;

/* Its items are single channels. */
typedef struct tern_psroi_pool_parameters {
    tern_in image, boxes, shifts;
    tern_out result;
    tern_index_space space;
    tern_pixel_layout pixels;
    tern_lines lines;
    tern_regions regions;
    int cells, shift_parts, shift_strides[2];
    tern_divisor class_channels; /* So many channels share their shifts. */
    float shift_scale;
} tern_psroi_pool_parameters;

typedef struct tern_frame_parameters {
    tern_in frames, start;
    tern_out result;
    tern_index_space space;
    tern_image_params format;
    int last_start;
    int has_window; /* After the start. */
    float step[2];  /* Otherwise this is the fixed window's. */
} tern_frame_parameters;

/* ---- Dense layers ---- */

/* The bias is FP32, padded to whole quads, and packed after the weights. Its places count words.
 * Weights that are levels have two more such lists: each filter's scale, and the sum of its levels. */
typedef struct tern_bias {
    int present, at, group_stride;
    int scales_at, totals_at;
} tern_bias;

/* The weights are a row of channels for each tap, padded to whole quads. In `depthwise_strips`, each column of the
 * index space is a strip of results, which are as far apart as the taps. */
enum { TERN_STRIP_PIXELS = 4 };

typedef struct tern_depthwise_parameters {
    tern_in image, weights, residual;
    tern_out result;
    tern_index_space space;
    tern_pixel_layout pixels;
    tern_window window;
    tern_bias bias;
    tern_epilogue epilogue;
    int transposed;
    int result_width;
    tern_divisor spacing;
} tern_depthwise_parameters;

/* A thread group's share of a product. Those with fixed tiles read none of this. */
typedef struct tern_gemm_tile {
    int column_threads, thread_rows;                          /* For `gemm` and the direct kernels. */
    int thread_quads, tap_lane_bits, channel_lane_bits;       /* For the direct ones, whose lanes share each sum. */
    int subgroups, matrix_rows, matrix_columns, matrix_depth; /* For `gemm_matrix`. */
} tern_gemm_tile;

/* Convolution as an implicit matrix product. A row is an output pixel, a column is a filter, and the depth runs through
 * the taps and, within each, the channels. The index space is the pixels' columns and rows, images, then groups.
 * The quads of the image are channels, and those of the other operands are filters. The weights' line is the depth. */
typedef struct tern_gemm_parameters {
    tern_in image, weights, residual;
    tern_out result;
    tern_in
        taps; /* Of a separable layer. The window and `inner` are then theirs, and the depth is just the channels. */
    tern_out partial_sums;
    tern_index_space space;
    tern_pixel_layout pixels;
    tern_window window;
    tern_bias bias;
    tern_epilogue epilogue;
    tern_epilogue inner;
    int taps_have_bias;
    int residual_shift;       /* As in tern_dense_params. */
    int rows, columns, depth; /* Of each group. */
    tern_divisor channels, kernel_width;
    int pointwise; /* Whether each row reads one pixel, which is inside the image. */
    int weights_group_stride;
    int packed_weights; /* Whether each filter's depth is adjacent, aligned and padded with zeros to whole steps. */
    int taps_at;        /* The word at which such weights have their table of taps. */
    int padding_at;     /* And if they are levels, 16 bytes of the image's zero. */
    /* Thread groups are numbered by these, with columns fastest, and last by parts of the depth. */
    tern_divisor column_tiles, row_tiles, groups;
    /* Each part has a result of its own, which gemm_finish adds up. Or if there are `partial_sums`, the last part of a
     * tile to end does that. The weights then have a word for each tile, which counts those that have ended. */
    int part_depth, part_stride;
    int parts, counters_at;
    tern_gemm_tile tile;
} tern_gemm_parameters;

/* Its index space is quads of filters, columns, rows, images, then groups. The line of the sums is their parts. */
typedef struct tern_gemm_finish_parameters {
    tern_in_place sums;
    tern_in weights, residual;
    tern_out result;
    tern_index_space space;
    tern_bias bias;
    tern_epilogue epilogue;
    int parts, residual_shift;
} tern_gemm_finish_parameters;

/* Winograd's F(2x2, 3x3). Its index space is tiles of 2x2 results: their columns and rows, then images. */
enum { TERN_WINOGRAD_POINTS = 16, TERN_WINOGRAD_TILES = 16, TERN_WINOGRAD_FILTERS = 32, TERN_WINOGRAD_STEP = 16 };

typedef struct tern_winograd_parameters {
    tern_in image, weights, residual;
    tern_out result;
    tern_index_space space;
    tern_pixel_layout pixels;
    int pad[2], result_size[2];
    tern_bias bias;
    tern_epilogue epilogue;
    int channels, filters;
    tern_divisor filter_blocks;
} tern_winograd_parameters;

/* Its index space is blocks of value columns, blocks of queries, heads, then the batch. The operands do not move along
 * the first two, and their lines are the queries or the keys. */
enum { TERN_ATTENTION_QUERIES = 32, TERN_ATTENTION_MMA_QUERIES = 64, TERN_ATTENTION_KEYS = 64 };
enum { TERN_ATTENTION_COLUMNS = 64, TERN_ATTENTION_MMA_DEPTH = 128 };

typedef struct tern_attention_parameters {
    tern_in queries, keys, values;
    tern_out result;
    tern_in mask;
    tern_index_space space;
    int query_count, key_count, depth, columns;
    float scale;
    int zeroes_nan, hides;
} tern_attention_parameters;

/* Its index space is anchors, then images. The lines of the logits and of the result are sides; quads are bins. */
typedef struct tern_decode_boxes_parameters {
    tern_in logits, bin_values, table;
    tern_out result;
    tern_index_space space;
    int bins;
} tern_decode_boxes_parameters;

/* Its index space is rows of the batch, then directions. Lines are time, and a quad is a unit's gates. The weights are
 * packed as [direction][depth][unit] quads, and the bias as [direction][unit] quads. */
typedef struct tern_recur_parameters {
    tern_in given, weights, first_state;
    tern_out result;
    tern_index_space space;
    tern_cell cell;
    int backwards, units, bias_at;
    int steps, steps_per_launch;
} tern_recur_parameters;

/* ---- Selection ----
 * A candidate is two words: a key, whose bits order as its value does, and a position. */

enum { TERN_SORT_BATCH = 1024, TERN_NMS_BLOCK = 2048 };

typedef struct tern_sort_parameters {
    tern_in source, threshold; /* If there is a threshold, only values above it are candidates. */
    tern_out sorted;
    tern_index_space space;
    tern_reduction kind;
    int line_size, part_bits, parts; /* A part has 2^part_bits values, and no more than a batch. */
    int kept;                        /* Of each part. */
} tern_sort_parameters;

typedef struct tern_merge_parameters {
    tern_in sorted;
    tern_out merged;
    int lines, parts, part_size;
    int kept; /* Of each pair of parts. */
} tern_merge_parameters;

typedef struct tern_pick_parameters {
    tern_in source, positions; /* A position is -1 where NMS kept no more. */
    tern_out values, indices;
    tern_index_space space;
} tern_pick_parameters;

typedef enum tern_nms_stage { TERN_NMS_SETTLE, TERN_NMS_SUPPRESS } tern_nms_stage;

/* Each line of `kept` has `limit` positions, which start as -1; then how many were kept before the last block, and how
 * many after it. A key of 0 marks a candidate as gone. */
enum { TERN_KEPT_BEFORE, TERN_KEPT_AFTER, TERN_KEPT_COUNTS };

typedef struct tern_nms_parameters {
    tern_in boxes, threshold;
    tern_out candidates, kept;
    tern_index_space space;
    tern_nms_stage stage;
    int line_size, limit;
} tern_nms_parameters;

typedef struct tern_compact_parameters {
    tern_in running_counts;
    tern_out positions, count, overflow;
    int size, limit;
} tern_compact_parameters;

#endif
