/* Lowers attention, as one launch with an online softmax (FlashAttention), and decode_boxes, which is YOLO's DFL. Both
 * take an average that is weighted by a softmax. */
#include "gpu/gemm/gemm.h"

/* Operands are [batch, heads, lines, depth], where a line is one query, key or value. */
enum { HEAD_AXIS = 1, LINE_AXIS, DEPTH_AXIS };

enum { FEW_QUERIES = 8 };

/* The blocked kernels would waste most of a block on so few queries. */
static bool wants_direct_kernel(const tern_shape *queries, const tern_shape *values) {
    enum { MANY_KEYS = 512 };
    int64_t count = queries->dims[LINE_AXIS];
    int64_t depth = queries->dims[DEPTH_AXIS];
    bool has_quads = depth % 4 == 0 && values->dims[DEPTH_AXIS] % 4 == 0 && depth <= TERN_ATTENTION_DIRECT_DEPTH;
    return has_quads && (count == 1 || (count < FEW_QUERIES && values->dims[LINE_AXIS] > MANY_KEYS));
}

/* A thread group takes its queries through all of the keys, so few queries and very many keys leave most of the device
 * idle. But only these kernels stop at the ends, which in a cache may be far short of its capacity. */
bool tern_gpu_fuses_attention(const tern_gpu_limits *limits, const tern_node *node) {
    enum { VERY_MANY_KEYS = 2048, ALLOWANCE_FOR_CACHES = 4 };
    const tern_value *keys = node->inputs[TERN_KEYS];
    if (limits->slots < TERN_GPU_SLOTS) {
        return false;
    }
    int64_t blocks = tern_divide_up(tern_dim(keys, LINE_AXIS), TERN_ATTENTION_KEYS);
    int64_t iterations = blocks * (tern_dim(keys, DEPTH_AXIS) / 4 + 2L * TERN_ATTENTION_KEYS);
    if (node->inputs[TERN_KEY_ENDS]) {
        return iterations <= (int64_t)ALLOWANCE_FOR_CACHES * TERN_GPU_MOST_ITERATIONS;
    }
    bool leaves_device_idle =
        tern_dim(node->outputs[0], LINE_AXIS) < FEW_QUERIES && tern_dim(keys, LINE_AXIS) > VERY_MANY_KEYS;
    return !leaves_device_idle && iterations <= TERN_GPU_MOST_ITERATIONS;
}

bool tern_gpu_attention_wants_halves(const tern_gpu_limits *limits, const tern_node *node) {
    const tern_value *queries = node->inputs[TERN_QUERIES];
    bool has_octets =
        tern_dim(queries, DEPTH_AXIS) % 8 == 0 && tern_dim(node->inputs[TERN_VALUES], DEPTH_AXIS) % 8 == 0;
    bool has_tensor_cores = limits->best_math == TERN_MATH_MMA && !limits->plain_only;
    return has_tensor_cores && has_octets && tern_dim(queries, LINE_AXIS) >= FEW_QUERIES;
}

static bool suits_direct_kernel(const gpu_piece *p) {
    bool suits = wants_direct_kernel(&p->in[TERN_QUERIES].view.shape, &p->in[TERN_VALUES].view.shape);
    for (int i = TERN_KEYS; i <= TERN_VALUES; i++) {
        suits = suits && (p->in[i].type == TERN_FLOAT32 || tern_gpu_has_runs(&p->in[i], DEPTH_AXIS, 4));
    }
    return suits;
}

static bool suits_tensor_cores(const gpu_lowering *l, const gpu_piece *p) {
    bool suits = gpu_is_tuned(l) && l->limits->best_math == TERN_MATH_MMA;
    for (int i = TERN_QUERIES; i <= TERN_VALUES; i++) {
        suits = suits && p->in[i].type == TERN_FLOAT16 && tern_gpu_has_runs(&p->in[i], DEPTH_AXIS, 8);
    }
    return suits;
}

/* How an operand moves through the index space, which is [batch, heads of keys, their sharers, query blocks, column
 * blocks]. Keys and values have one head to a group, and so stay where they are for all its sharers. */
static tern_view in_groups(const tern_view *view, int64_t groups) {
    int64_t sharers = view->shape.dims[HEAD_AXIS] / groups;
    int64_t head_stride = view->strides[HEAD_AXIS];
    return (tern_view){TERN_SHAPE(view->shape.dims[0], groups, sharers, 1, 1),
                       {view->strides[0], sharers * head_stride, head_stride},
                       0};
}

static void launch_attention(gpu_lowering *l, const gpu_piece *p, tern_gpu_kernel kernel, int block_queries) {
    const int64_t *dims = gpu_dims(p->out);
    const int64_t *key_dims = gpu_dims(&p->in[TERN_KEYS]);
    const int64_t groups = key_dims[HEAD_AXIS];
    tern_attention_parameters *k = TERN_GPU_BEGIN_AS(l, kernel, tern_attention_parameters);
    tern_gpu_read(l, &k->queries, &p->in[TERN_QUERIES]);
    tern_gpu_read(l, &k->keys, &p->in[TERN_KEYS]);
    tern_gpu_read(l, &k->values, &p->in[TERN_VALUES]);
    tern_gpu_write(l, &k->result, p->out);
    tern_gpu_read(l, &k->mask, &p->in[TERN_SCORE_MASK]);
    tern_gpu_read(l, &k->ends, &p->in[TERN_KEY_ENDS]);
    tern_gpu_set_lines(l, LINE_AXIS);
    tern_gpu_operand *operands[] = {&k->queries, &k->keys, &k->values, &k->result, &k->mask};
    for (int i = 0; i < TERN_COUNT(operands); i++) {
        tern_view *view = tern_gpu_view(l, operands[i]);
        tern_gpu_set_quads(operands[i], view, DEPTH_AXIS);
        *view = in_groups(view, groups);
    }
    tern_view *ends = tern_gpu_view(l, &k->ends);
    k->ends.line_stride = (int)ends->strides[1];
    *ends = (tern_view){TERN_SHAPE(dims[0], 1, 1, 1, 1), {ends->strides[0]}, 0};

    tern_shape blocks =
        TERN_SHAPE(dims[0], groups, dims[HEAD_AXIS] / groups, tern_divide_up(dims[LINE_AXIS], block_queries),
                   tern_divide_up(dims[DEPTH_AXIS], TERN_ATTENTION_COLUMNS));
    tern_gpu_index(l, &k->space, &blocks, TERN_ROW_MAJOR, TERN_ITEM_ELEMENT);
    k->query_count = (int)dims[LINE_AXIS];
    k->key_count = (int)key_dims[LINE_AXIS];
    k->depth = (int)key_dims[DEPTH_AXIS];
    k->columns = (int)dims[DEPTH_AXIS];
    const tern_attention_params *params = &p->params.attention;
    k->scale = params->scale;
    k->zeroes_blind = params->zeroes_blind;
    k->zeroes_nan = params->zeroes_nan;
    k->hides = params->hides;
    k->hidden_score = params->hidden_score;
    k->window = params->window;
    tern_gpu_launch_groups(l, k->space.items);
}

static void lower_attention(gpu_lowering *l, const gpu_piece *p) {
    if (suits_direct_kernel(p)) {
        launch_attention(l, p, TERN_KERNEL_attention_direct, 1);
    } else if (suits_tensor_cores(l, p)) {
        int64_t depth = gpu_dims(&p->in[TERN_KEYS])[DEPTH_AXIS];
        launch_attention(l, p, l->limits->rules->attention_kernel(l->limits, depth), TERN_ATTENTION_MMA_QUERIES);
        l->variant_count = 1;
    } else {
        launch_attention(l, p, TERN_KERNEL_attention, TERN_ATTENTION_QUERIES);
    }
}

/* Tensor cores take FP16 in runs along the depth. */
static void attention_needs(const tern_step *step, tern_needs *needs) {
    bool has_many_queries = step->inputs[TERN_QUERIES].view.shape.dims[LINE_AXIS] >= FEW_QUERIES;
    for (int i = TERN_QUERIES; i <= TERN_VALUES && has_many_queries; i++) {
        needs->inputs[i] = step->inputs[i].type == TERN_FLOAT16 ? TERN_LAYOUT_LINES : TERN_LAYOUT_ANY;
    }
}

/* Reduces a view to its images and its anchors, which are its first axis and its last. */
static void keep_outer_axes(tern_view *view) {
    int last = view->shape.rank - 1;
    *view = (tern_view){
        TERN_SHAPE(view->shape.dims[0], view->shape.dims[last]), {view->strides[0], view->strides[last]}, 0};
}

static void lower_decode_boxes(gpu_lowering *l, const gpu_piece *p) {
    enum { SIDE_AXIS = 1, BIN_AXIS = 2 };
    const gpu_tensor *logits = &p->in[TERN_BOX_LOGITS];
    tern_decode_boxes_parameters *k = TERN_GPU_BEGIN(l, decode_boxes);
    tern_gpu_read(l, &k->logits, logits);
    tern_gpu_read(l, &k->bin_values, &p->in[TERN_BIN_VALUES]);
    tern_gpu_read(l, &k->table, &p->in[TERN_BOX_TABLE]);
    tern_gpu_write(l, &k->result, p->out);
    tern_gpu_set_lines(l, SIDE_AXIS);
    tern_gpu_set_quads(&k->logits, &logits->view, BIN_AXIS);
    tern_gpu_set_quads(&k->bin_values, &p->in[TERN_BIN_VALUES].view, 0);
    keep_outer_axes(tern_gpu_view(l, &k->logits));
    keep_outer_axes(tern_gpu_view(l, &k->result));
    tern_gpu_index(l, &k->space, &tern_gpu_view(l, &k->result)->shape, TERN_ROW_MAJOR, TERN_ITEM_ELEMENT);
    k->bins = (int)gpu_dims(logits)[BIN_AXIS];
    tern_gpu_launch_threads(l, k->space.items);
}

static void boxes_needs(const tern_step *step, tern_needs *needs) {
    (void)step;
    needs->inputs[TERN_BIN_VALUES] = needs->inputs[TERN_BOX_TABLE] = TERN_LAYOUT_DENSE;
}

const tern_gpu_primitive tern_gpu_attention = {lower_attention, attention_needs};
const tern_gpu_primitive tern_gpu_decode_boxes = {lower_decode_boxes, boxes_needs};
