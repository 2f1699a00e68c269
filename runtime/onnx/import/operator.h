/* How an ONNX operator is written: a row in its family's table, and a function that rewrites it as primitives. */
#ifndef TERN_ONNX_IMPORT_OPERATOR_H
#define TERN_ONNX_IMPORT_OPERATOR_H

#include "graph/build.h"
#include "onnx/file/model.h"

enum { ONNX_SLOTS = 9, ONNX_ALL_INPUTS = -1 };

typedef struct onnx_scope onnx_scope;

/* What a lowering is given: one node, with its inputs as values of the graph. */
typedef struct onnx_call {
    tern_graph *graph;
    tern_job *job;
    const onnx_scope *scope;
    const onnx_node *node;
    int opset;
    const char *producer; /* The program that wrote the file. */
    int variant;          /* From the operator's row. */
    int64_t row_capacity; /* The most rows to keep of a result whose length depends on the data. */
    tern_value **in;      /* At least ONNX_SLOTS. An absent input is NULL. */
    tern_value **out;     /* At least ONNX_SLOTS. */
} onnx_call;

typedef struct onnx_operator {
    const char *name;
    int required;                       /* How many leading inputs must be present, or ONNX_ALL_INPUTS. */
    tern_value *(*lower)(onnx_call *c); /* Returns the first output, and stores any others. */
    int variant;                        /* Lets operators share a function. */
    const char *limits;                 /* What it does not do, for `tern operators` and the manual; or NULL. */
} onnx_operator;

typedef struct onnx_family {
    const char *name;
    const onnx_operator *operators;
} onnx_family;

/* The standard operators. It ends with an empty row. */
extern const onnx_family tern_onnx_families[];

/* Each table ends with an empty row. The last is for custom operators, which are known by name in any domain. */
extern const onnx_operator tern_onnx_pointwise[], tern_onnx_quantized[], tern_onnx_dense[], tern_onnx_pooling[],
    tern_onnx_rows[], tern_onnx_norms[], tern_onnx_shapes[], tern_onnx_movement[], tern_onnx_indexing[],
    tern_onnx_sampling[], tern_onnx_selection[], tern_onnx_recurrent[], tern_onnx_control[], tern_onnx_attention[],
    tern_onnx_trigonometry[], tern_onnx_window_indices[], tern_onnx_operator_form[], tern_onnx_fused[],
    tern_onnx_sequences[], tern_onnx_signals[], tern_onnx_random[], tern_onnx_custom[];

/* The table row for a node's operator, or NULL if tern lacks it. */
const onnx_operator *tern_onnx_find_operator(const onnx_node *node);

/* Lowers any node. If its operator only rearranges quantised elements, it is given the dequantised tensor instead. */
tern_value *tern_onnx_lower_quantized_movement(onnx_call *c, const onnx_operator *op);

/* Lowers the standard operator `op_type` on other inputs, with this node's attributes. */
tern_value *tern_onnx_run_as(const onnx_call *c, const char *op_type, tern_value *const *inputs, int count);

/* Makes a constant of a tensor in the file, and refuses one that is unusable or has 4 bits. */
tern_value *tern_onnx_constant(tern_graph *graph, const onnx_tensor *tensor);

/* ---- Inputs ---- */

tern_value *tern_onnx_required(const onnx_call *c, int input);

/* An input that must be known at load. */
tern_value *tern_onnx_fixed(const onnx_call *c, int input);

/* What to do about a value that should be known at load and is not. It names any inputs that could be fixed. */
const char *tern_onnx_remedy(const onnx_call *c, const tern_value *value);

/* The single element of an integer input that must be known at load. */
int64_t tern_onnx_fixed_integer(const onnx_call *c, int input);

/* Refuses inputs whose length depends on the data, for an operator that would mistake their capacity for their
 * length. */
void tern_onnx_refuse_counts(const onnx_call *c);

/* Whether the model names this output. */
bool tern_onnx_wants(const onnx_call *c, int output);

/* ---- Attributes ---- */

typedef struct onnx_list {
    int count;
    const int64_t *at;
} onnx_list;

const onnx_attribute *tern_onnx_attribute(const onnx_node *node, const char *name);
const char *tern_onnx_node_text(const onnx_node *node, const char *name, const char *absent);
float tern_onnx_real(const onnx_call *c, const char *name, float absent);

/* An integer attribute. Refuses a value outside 32 bits. */
int tern_onnx_int(const onnx_call *c, const char *name, int absent);

/* Converts to 32 bits, and refuses a value that would overflow. `what` names it in the message. */
int tern_onnx_to_int32(const onnx_call *c, int64_t value, const char *what);

/* The position of a text attribute among `choices`, which are separated by spaces. The first is the default. */
int tern_onnx_choice(const onnx_call *c, const char *name, const char *choices);

/* Reads a list of integers that is the attribute `name` in old opsets and the input `input` in new ones. `name` may
 * be NULL and `input` may be -1. The list is empty if the node has neither. */
onnx_list tern_onnx_list(const onnx_call *c, const char *name, int input);

tern_type tern_onnx_type(const onnx_call *c, const char *name, tern_type absent);

/* ---- Axes and shapes ---- */

/* Counts a negative axis from the end, and refuses one out of range. */
int tern_onnx_check_axis(const onnx_call *c, int64_t axis, int rank);

/* The "axis" attribute, for the first input. */
int tern_onnx_axis(const onnx_call *c, int absent);

/* A mask with a bit for each listed axis. */
unsigned tern_onnx_axis_set(const onnx_call *c, onnx_list axes, int rank);

tern_shape tern_onnx_shape(const onnx_call *c, onnx_list dims);

/* ---- Sequences ----
 * Sequences fold away at load. Until then, each is passed about as a value of no type. */

static inline bool tern_onnx_is_sequence(const tern_value *value) {
    return value && value->type == TERN_TYPE_UNKNOWN;
}

/* Refuses a sequence where the operator takes a tensor. */
void tern_onnx_check_sequences(const onnx_call *c, const onnx_operator *op);

/* ---- Shared between families ---- */

/* Fills the rows past a count with what this reduction ignores, and drops the count. */
tern_value *tern_onnx_fill_for(const onnx_call *c, tern_value *x, tern_reduction kind);

/* Convolves images. The weights need not be constant. */
tern_value *tern_onnx_convolve(const onnx_call *c, tern_value *x, tern_value *weights, tern_params params,
                               bool transposed);

/* The node's own convolution on three spatial axes, without its bias. */
tern_value *tern_onnx_convolve_volume(const onnx_call *c, tern_value *weights, int groups, bool transposed);
tern_value *tern_onnx_sample_volume(const onnx_call *c, const tern_grid_sample_params *params);

/* Dequantises block-quantised weights to a constant of (quantised - zero) * scale. Each block of `size` neighbours
 * along `axis` shares a scale and a zero point. `zeros` may be NULL. */
tern_value *tern_onnx_decode_blocks(const onnx_call *c, const tern_array *levels, const tern_array *scales,
                                    const tern_array *zeros, int axis, int64_t size);

/* [N, C, W] becomes [N, C, 1, W], and back again if the first input was so. */
tern_value *tern_onnx_as_image(const onnx_call *c, tern_value *value);
tern_value *tern_onnx_from_image(const onnx_call *c, tern_value *value);

/* Reads kernel_shape (unless there are `weights`), strides, dilations, pads and auto_pad for the last two spatial axes
 * of the first input. */
tern_window tern_onnx_window(const onnx_call *c, const tern_value *weights, bool transposed);

/* The same for one spatial axis of an image of any rank, as the window's height. `kernel` is the default size. */
tern_window tern_onnx_window_along(const onnx_call *c, const tern_shape *image, int axis, int kernel, bool transposed);

tern_value *tern_onnx_pad_with(const onnx_call *c, tern_value *value, tern_pad_params pad, double filler);

/* Adds a bias, which may be NULL, along axis 1. A pass folds it into the convolution. */
tern_value *tern_onnx_add_bias(const onnx_call *c, tern_value *value, tern_value *bias);

/* Where in the input each element of a max-pool's result came from. */
tern_value *tern_onnx_max_positions(const onnx_call *c, const tern_value *result);

tern_value *tern_onnx_conv(onnx_call *c);
tern_value *tern_onnx_einsum(onnx_call *c);
tern_value *tern_onnx_resize(onnx_call *c);
tern_value *tern_onnx_efficient_nms(onnx_call *c);
tern_value *tern_onnx_batched_nms(onnx_call *c);
tern_value *tern_onnx_scatter_pillars(onnx_call *c);
tern_value *tern_onnx_gather_topk(onnx_call *c);
tern_value *tern_onnx_deformable_attention(onnx_call *c);
tern_value *tern_onnx_tensor_scatter(onnx_call *c);
tern_value *tern_onnx_group_query_attention(onnx_call *c);
tern_value *tern_onnx_microsoft_rotary(onnx_call *c);
tern_value *tern_onnx_matmul_n_bits(onnx_call *c);
tern_value *tern_onnx_gather_blocks(onnx_call *c);
tern_value *tern_onnx_quantized_lstm(onnx_call *c);
tern_value *tern_onnx_determinant(onnx_call *c);
tern_value *tern_onnx_inverse(onnx_call *c);

_Noreturn void tern_onnx_refuse_training(const onnx_call *c);

#endif
