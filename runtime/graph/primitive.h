/* The closed set of operations that every back end implements, and their parameters.
 *
 * Shapes here are logical: an image is always [N, C, H, W], whatever its order in memory. Operands are real unless
 * stated. Back ends never see an empty tensor. Parameters hold only 4-byte fields, so they compare as bytes. */
#ifndef TERN_GRAPH_PRIMITIVE_H
#define TERN_GRAPH_PRIMITIVE_H

#include "base/view.h"
#include "graph/program.h"

#define TERN_PRIMITIVES(X)                  \
    X(CONV, conv)                           \
    X(CONV_TRANSPOSE, conv_transpose)       \
    X(MATMUL, matmul)                       \
    X(MAP, map)                             \
    X(POOL, pool)                           \
    X(REDUCE, reduce)                       \
    X(SOFTMAX, softmax)                     \
    X(NORMALIZE, normalize)                 \
    X(SCAN, scan)                           \
    X(COPY, copy)                           \
    X(PAD, pad)                             \
    X(GATHER, gather)                       \
    X(SCATTER, scatter)                     \
    X(RESIZE, resize)                       \
    X(GRID_SAMPLE, grid_sample)             \
    X(ROI_ALIGN, roi_align)                 \
    X(DEFORM_CONV, deform_conv)             \
    X(DEFORM_PSROI_POOL, deform_psroi_pool) \
    X(TOPK, topk)                           \
    X(NMS, nms)                             \
    X(COMPACT, compact)                     \
    X(IMAGE, image)                         \
    X(SEPARABLE_CONV, separable_conv)       \
    X(ATTENTION, attention)                 \
    X(DECODE_BOXES, decode_boxes)           \
    X(RECUR, recur)                         \
    X(ROTATE, rotate)                       \
    X(BLOCK_MATMUL, block_matmul)           \
    X(LOOKUP, lookup)                       \
    X(UPDATE, update)

/* Firmware may be built without what only language models need; see TERN_DECODERS in docs/shipping.md. */
#ifdef TERN_WITHOUT_DECODERS
#define TERN_HAS_DECODERS 0
#else
#define TERN_HAS_DECODERS 1
#endif

/* A back end's table leaves out a primitive that the build does, so that the linker drops its code. */
#define TERN_IF_BUILT(NAME, entry) \
    (TERN_HAS_DECODERS || (TERN_OP_##NAME != TERN_OP_BLOCK_MATMUL && TERN_OP_##NAME != TERN_OP_LOOKUP) ? (entry) : NULL)

typedef enum tern_op {
#define TERN_ENUMERATE(NAME, name) TERN_OP_##NAME,
    TERN_PRIMITIVES(TERN_ENUMERATE)
#undef TERN_ENUMERATE
        TERN_PRIMITIVE_COUNT,
    /* These only rearrange elements. The planner turns each into strides or, failing that, into `copy` steps, which
     * take one operand to another of the same shape. */
    TERN_OP_VIEW = TERN_PRIMITIVE_COUNT,
    TERN_OP_RESHAPE,
    TERN_OP_CONCAT
} tern_op;

enum { TERN_MAX_INPUTS = 6, TERN_MAX_OUTPUTS = 3 };

/* ---- Dense ----
 * conv, conv_transpose: input [N, C, H, W], constant weights [M, C / groups, kH, kW]  ->  [N, M, H', W']
 * deform_conv: the same, with offsets [N, 2 * G * kH * kW, H', W'] (y first) and an optional mask of half the channels
 * matmul: input [..., M, K], weights [K, N] or [..., K, N] with the same leading axes  ->  [..., M, N]
 * block_matmul: input [..., M, K], and constant 4-bit weights  ->  [..., M, N]. The weights are bytes [N, K / 2], each
 *   with two levels, the first in its low half. Each `block_size` levels of a row share a scale and a zero point, which
 *   are constants [N, blocks]. A weight is (level - zero) * scale. Without zero points, each is 8. See graph/blocks.h.
 * separable_conv: a depthwise layer, and then a 1x1 layer with the weights, as one op. The depthwise layer uses the
 *   window, and the activation and last requantisation of `inner`. Its weights are the taps, [kH * kW, C], with one
 * more row if it has a bias. Without one they need not be constant, so a gate on the channels is a window of 1x1. C is
 * a multiple of 4.
 *
 * Each of these takes an optional constant bias for its output channels, and an optional residual of the output's
 * shape. */
enum { TERN_IN, TERN_WEIGHTS, TERN_BIAS, TERN_RESIDUAL, TERN_FIRST_OWN_OPERAND };
/* The operands after those are each primitive's own: first deform_conv's, then separable_conv's and block_matmul's. */
enum { TERN_OFFSETS = TERN_FIRST_OWN_OPERAND, TERN_MASK };
enum { TERN_TAPS = TERN_FIRST_OWN_OPERAND };
enum { TERN_BLOCK_SCALES = TERN_FIRST_OWN_OPERAND, TERN_BLOCK_ZEROS };

typedef struct tern_dense_params {
    tern_epilogue epilogue;
    tern_window window; /* matmul uses neither this nor `groups`. */
    int groups;
    int offset_groups; /* G, for deform_conv. */
    int exact;         /* Whether it must be summed directly, from whole factors; see passes/check/exactness.c. */
    /* Whether the input is quantised, and the weights are int8 with a scale for each filter. A back end may then use an
     * int8 GEMM, whose sums fit 32 bits. */
    int is_quantized_gemm;
    int has_precise_weights; /* Only in a plan: whether the weights stay FP32 where those of other layers are FP16. */
    int has_steep_weights;   /* Only in a plan: whether FP16 sums would cancel; see plan/halves.h. */
    tern_epilogue inner;     /* For separable_conv: the epilogue of the depthwise layer. */
    /* Only in a graph that is specialised for a GPU: the residual of a 1x1 conv has 2^residual_shift times fewer rows
     * and columns, and each of its pixels is repeated. */
    int residual_shift;
    int block_size;
    /* For block_matmul: whether the model allows its input to be rounded to 8 bits, with a scale for each chunk. */
    int may_round_input;
} tern_dense_params;

/* lookup: integers [I], and the constant weights of a matmul, or if there is a `block_size` of a block_matmul  ->
 * [I, K], the weights of the columns that those name. Indices are taken as by gather. It takes tern_dense_params. A
 * back end reads the weights as it packs them for a product, so an embedding that is tied to its head is kept once. */

/* Whether each filter of a grouped convolution reads just one channel. A channel may have several filters. */
static inline bool tern_is_depthwise(const tern_dense_params *params, const tern_shape *weights) {
    return params->groups > 1 && weights->dims[1] == 1;
}

static inline bool tern_has_activation(const tern_epilogue *epilogue) {
    return epilogue->activation != TERN_FN_MOVE;
}

/* attention: queries [B, H, Q, D], keys [B, G, K, D], values [B, G, K, V], an optional mask [B, H, Q, K], and optional
 * integer ends [B, Q]  ->  softmax(scale * queries x keys + mask) x values, as [B, H, Q, V]
 *
 * Each H / G neighbouring heads share a head of keys and values. A query sees only the keys before its end, which is
 * how a causal mask and a cache's length are stated. The ends must not fall from one query to the next. Keys and
 * values past the last end are never read, so they may hold anything. */
enum { TERN_QUERIES, TERN_KEYS, TERN_VALUES, TERN_SCORE_MASK, TERN_KEY_ENDS, TERN_ATTENTION_OPERANDS };

typedef struct tern_attention_params {
    float scale;
    int zeroes_blind; /* Whether a query that sees no key, or only scores of -infinity, gives zeros and not NaN. */
    int zeroes_nan;   /* Whether those give zeros, and also a query that has a score of NaN. */
    /* Whether the mask may replace scores, as a Where does, instead of being added to them. The two differ if a score
     * is NaN. A mask element m >= TERN_HIDING_MASK then means "replace the score with -m", or with `hidden_score` if
     * that is not 0. */
    int hides;
    float hidden_score;
    int window; /* If not 0, a query sees at most so many keys before its end. */
} tern_attention_params;

static inline double tern_masked_score(const tern_attention_params *params, double score, double mask) {
    if (!params->hides || !(mask >= TERN_HIDING_MASK)) {
        return score + mask;
    }
    return params->hidden_score != 0 ? params->hidden_score : -mask;
}

/* The keys from `begin` to `end - 1`. */
typedef struct tern_key_range {
    int64_t begin, end;
} tern_key_range;

static inline tern_key_range tern_visible_keys(const tern_attention_params *params, int64_t end, int64_t key_count) {
    int64_t begin = params->window > 0 ? end - params->window : 0;
    return (tern_key_range){tern_clamp(begin, 0, key_count), tern_clamp(end, 0, key_count)};
}

/* decode_boxes: logits [N, 4, bins, A], constant values of the bins [bins], and a constant table [4, 5, A]
 *   ->  [N, 4, A]. This is DFL (distribution focal loss) decoding, for A anchors:
 *     distance[side] = sum over the bins of softmax(logits[side])[bin] * values[bin]
 *     coordinate[i]  = sum over the sides of table[i][side] * distance[side], plus table[i][4]
 * A distance with a factor of 0 is left out, even if it is NaN. */
enum { TERN_BOX_LOGITS, TERN_BIN_VALUES, TERN_BOX_TABLE };
enum { TERN_MOST_BINS = 32 };

/* recur: a whole RNN, GRU or LSTM layer, of T time steps, D directions, B rows in the batch and H hidden units.
 * It takes the input's share of the gates [T, D, B, G * H], constant weights [D, G, H, H] and bias [D, G, H] for the
 * hidden state, and the first state [S, D, B, H]  ->  each time step's hidden state [T + S - 1, D, B, H].
 * The G gates are ONNX's, with its default activations, and a GRU resets after the matrix product
 * (linear_before_reset). S is 1, or 2 for an LSTM, whose state includes its cell and whose result ends with the last
 * cell. The second direction runs opposite to the first. */
enum { TERN_FIRST_STATE = TERN_BIAS + 1 };

typedef struct tern_recur_params {
    tern_cell cell;
    int backwards; /* Whether the first direction starts from the last time step. */
} tern_recur_params;

/* rotate: pairs along `axis`, whose size is 2; and cosines and sines, which broadcast on axes of size 1. This is rotary
 * position embedding (RoPE):
 *     y[0] = x[0] * cosines[0] - x[1] * sines[0]
 *     y[1] = x[1] * cosines[1] + x[0] * sines[1] */
enum { TERN_COSINES = 1, TERN_SINES };

/* ---- Windows and rows ----
 * pool: [N, C, H, W]  ->  [N, C, H', W']. A window wholly in the padding gives -infinity or, averaged, 0. */
typedef struct tern_pool_params {
    tern_pool_kind kind;
    tern_window window;
    int ceil_mode; /* Adds a last window that overhangs the padding, unless it would start past the input. */
    /* Only in a graph that is specialised for a GPU: a max-pool that keeps the size is applied this many more times, as
     * in SPPF, and the results are concatenated along the channels. */
    int repeats;
} tern_pool_params;

/* reduce: reals or integers  ->  the same with `axis` of size 1
 * scan: the running sum or product along `axis`, of reals or integers
 * scatter: data, integer indices, updates shaped as the indices  ->  data, with each update combined into the place
 *   that its index names along `axis`. Negative indices count from the end, and those out of range are skipped. */
typedef struct tern_reduce_params {
    int axis;
    tern_reduction kind;
} tern_reduce_params;

typedef struct tern_softmax_params {
    int axis;
    int logarithm;
} tern_softmax_params;

/* normalize: (x - mean) / sqrt(variance + epsilon) along `axis`. Unless `centred`, the mean is taken as 0.
 * An optional scale and shift follow, which are constant lists along that axis. */
enum { TERN_NORM_SCALE = 1, TERN_NORM_SHIFT };

typedef struct tern_normalize_params {
    int axis;
    int centred;
    float epsilon;
} tern_normalize_params;

/* ---- Movement, of reals or integers ----
 * pad: data, and for TERN_PAD_CONSTANT a one-element value. Amounts are not negative. */
typedef struct tern_pad_params {
    tern_pad_mode mode;
    int before[TERN_MAX_RANK];
    int after[TERN_MAX_RANK];
} tern_pad_params;

/* gather: data, integer indices of the same rank  ->  shaped as the indices, each of which replaces its own position
 * along `axis`. Negative indices count from the end, and those out of range are clamped. Also for concat. */
typedef struct tern_axis_params {
    int axis;
} tern_axis_params;

/* update: a target, integer positions, and new rows shaped as those  ->  the target, with each new element at the place
 * that its position names along `axis`. Positions are taken as by scatter, but no two may name one place. A second
 * target of the same shape, with rows of its own, gives a second result; so keys and values take one step.
 *
 * A back end only writes the new rows: the planner puts each result in the very place of its target. It copies the
 * target first, unless that is a cache or nothing reads it afterwards. */
enum { TERN_TARGET, TERN_POSITIONS, TERN_NEW_ROWS, TERN_SECOND_TARGET, TERN_SECOND_ROWS, TERN_UPDATE_OPERANDS };

static inline int tern_target_of_update(int result) {
    return result == 0 ? TERN_TARGET : TERN_SECOND_TARGET;
}
static inline int tern_rows_of_update(int result) {
    return result == 0 ? TERN_NEW_ROWS : TERN_SECOND_ROWS;
}

/* ---- Sampling ----
 * resize: [N, C, H, W], then constant tables: rows [H', taps] and their weights, columns [W', taps] and theirs
 *   ->  [N, C, H', W']. The tables hold every interpolation rule, so all back ends round coordinates alike. */
enum { TERN_RESIZE_ROWS = 1, TERN_RESIZE_ROW_WEIGHTS, TERN_RESIZE_COLUMNS, TERN_RESIZE_COLUMN_WEIGHTS };

/* grid_sample: [N, C, H, W], grid [N, H', W', 2] (x first, -1 to 1)  ->  [N, C, H', W'] */
typedef struct tern_grid_sample_params {
    tern_interpolation interpolation;
    tern_pad_mode border; /* Constant (zero), edge or reflect. */
    int align_corners;
} tern_grid_sample_params;

/* roi_align: [N, C, H, W], boxes [R, 4] (x1, y1, x2, y2), integer images [R]  ->  [R, C, height, width].
 * A box whose image is out of range gives zeros. */
typedef struct tern_roi_align_params {
    int height;
    int width;
    int samples; /* For each bin and axis. 0 takes the bin's size rounded up, but at most TERN_MAX_BIN_SAMPLES. */
    float scale;
    int half_pixel;
    int maximum; /* The largest weighted corner, as ONNX defines it, in place of the mean. */
} tern_roi_align_params;

/* deform_psroi_pool: [N, channels * groups^2, H, W], boxes [R, 5] (image first), optional shifts [R, 2K, parts, parts]
 *   ->  [R, channels, size, size]. A box whose image is out of range gives zeros. */
typedef struct tern_psroi_params {
    int size;     /* The operator's pooled_size: the bins along each side of a box. */
    int channels; /* output_dim. */
    int groups;   /* group_size. */
    int parts;    /* part_size: the shifts along each side of a box. */
    int samples;  /* sample_per_part. */
    float scale;  /* From a box's coordinates to the input's pixels. */
    float shift_scale;
} tern_psroi_params;

/* ---- Selection ----
 * topk: reals or integers  ->  the best k along `axis` in order, and their indices. Of equals the first wins, and NaN
 * counts as the largest. */
typedef struct tern_topk_params {
    int axis;
    int k;
    int largest; /* Whether the best elements are the largest, or else the smallest. */
} tern_topk_params;

/* nms: boxes [B, C, N, 4] (two opposite corners), scores [B, C, N], and two one-element thresholds
 *   ->  for each image and class, indices [B, C, limit] and their scores, best first, filled up with -1 and -infinity.
 * A box is kept if it scores above TERN_NMS_FLOOR and overlaps no better kept box by more than TERN_NMS_OVERLAP. */
enum { TERN_NMS_BOXES, TERN_NMS_SCORES, TERN_NMS_OVERLAP, TERN_NMS_FLOOR };

/* compact: integers [N]  ->  the positions [limit] of those that are not 0, filled up with 0; how many of the
 * positions are in use [1]; and how many did not fit [1]. */
typedef struct tern_limit_params {
    int limit;
} tern_limit_params;

/* ---- Camera ----
 * image: integers [words] that hold frames of bytes, and [1] the byte at which one starts, which is clamped
 *   ->  [1, channels, height, width]. It takes tern_image_params. If that byte is followed by a tern_image_window,
 * which must lie within the frame, it replaces the one of the parameters. */

/* Whether a pixel of the result shows the frame, and so is not letterbox padding. */
static inline bool tern_image_covers(const tern_image_params *params, int axis, int64_t pixel) {
    return pixel >= params->window.corner[axis] && pixel - params->window.corner[axis] < params->window.scaled[axis];
}

/* The sampling interval: how many of the frame's pixels lie between two neighbouring pixels of the result. */
static inline float tern_image_step(const tern_image_window *window, int axis) {
    return (float)window->extent[axis] / (float)window->scaled[axis];
}

/* Where in the frame a pixel of the result is sampled. Every back end rounds as this does. */
static inline float tern_image_source(const tern_image_params *params, int axis, int64_t pixel) {
    const tern_image_window *window = &params->window;
    float at = ((float)(pixel - window->corner[axis]) + 0.5F) * tern_image_step(window, axis) - 0.5F;
    float last = (float)(window->extent[axis] - 1);
    if (at < 0) {
        at = 0;
    } else if (at > last) {
        at = last;
    }
    return at + (float)window->origin[axis];
}

/* The antialiasing filter of one pixel along one axis: a tent that is as wide as two of the result's pixels, or as two
 * of the frame's if that is more. It is cut off at the window's edges, and its weights are then divided by their sum.
 */
typedef struct tern_tent {
    int64_t first; /* The first of the frame's pixels under it. */
    int64_t end;   /* One past the last. */
    float peak;    /* Where in the frame its weight is 1. */
    float slope;   /* How much the weight falls with each pixel from there. */
} tern_tent;

static inline tern_tent tern_image_tent(const tern_image_params *params, int axis, int64_t pixel) {
    const tern_image_window *window = &params->window;
    float interval = tern_image_step(window, axis);
    float radius = interval > 1 ? interval : 1;
    float peak = ((float)(pixel - window->corner[axis]) + 0.5F) * interval - 0.5F;
    int64_t first = tern_max((int64_t)(peak - radius + 1), 0);
    int64_t end = tern_min((int64_t)(peak + radius + 1), window->extent[axis]);
    int origin = window->origin[axis];
    return (tern_tent){origin + first, origin + end, (float)origin + peak, 1 / radius};
}

static inline float tern_tent_weight(const tern_tent *tent, int64_t pixel) {
    return 1 - __builtin_fabsf((float)pixel - tent->peak) * tent->slope;
}

typedef union tern_params {
    tern_program map; /* First and largest, so that {0} clears the whole union. Inputs broadcast on axes of size 1. */
    tern_dense_params dense;
    tern_attention_params attention;
    tern_recur_params recur;
    tern_pool_params pool;
    tern_reduce_params reduce, scan, scatter;
    tern_softmax_params softmax;
    tern_normalize_params normalize;
    tern_pad_params pad;
    tern_axis_params gather, concat, rotate, update;
    tern_grid_sample_params grid_sample;
    tern_roi_align_params roi_align;
    tern_psroi_params psroi;
    tern_topk_params topk;
    tern_limit_params nms, compact;
    tern_image_params image;
    tern_selection view;
    tern_shape reshape;
} tern_params;

const char *tern_op_name(tern_op op);

/* Whether the op takes tern_dense_params. */
bool tern_op_is_dense(tern_op op);

/* Whether the op multiplies rows, so that its channels are its last axis. */
static inline bool tern_op_is_matmul(tern_op op) {
    return op == TERN_OP_MATMUL || op == TERN_OP_BLOCK_MATMUL;
}

/* The one axis that the op works along, or -1. */
int tern_op_axis(tern_op op, const tern_params *params);

/* Writes a key for hash tables: two keys are equal just when the parameters are. Returns its size, which is at most
 * sizeof(tern_params). */
size_t tern_params_key(tern_op op, const tern_params *params, void *key);
bool tern_params_equal(tern_op op, const tern_params *a, const tern_params *b);

#define TERN_POINTWISE_WINDOW ((tern_window){.kernel = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}})

/* Whether each output reads just the input's pixel in the same place. */
bool tern_window_is_pointwise(const tern_window *window);

/* How many input positions a window spans, with its dilation. */
static inline int64_t tern_window_extent(const tern_window *window, int axis) {
    return (int64_t)(window->kernel[axis] - 1) * window->dilation[axis] + 1;
}

#endif
