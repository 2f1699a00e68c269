/* Lowers attention, as one launch with an online softmax (FlashAttention), and decode_boxes, which is YOLO's DFL. Both
 * take an average that is weighted by a softmax. */
#include "gpu/gemm/gemm.h"

/* Operands are [batch, heads, lines, depth], where a line is one query, key or value. */
enum { LINE_AXIS = 2, DEPTH_AXIS = 3 };

/* A thread group takes a block of queries through all of the keys, so few queries leave most of the device idle. */
bool tern_gpu_fuses_attention(const tern_gpu_limits *limits, const tern_node *node) {
    enum { FEW_QUERIES = 8, MANY_KEYS = 512 };
    const tern_value *keys = node->inputs[TERN_KEYS];
    int64_t blocks = tern_divide_up(tern_dim(keys, LINE_AXIS), TERN_ATTENTION_KEYS);
    int64_t iterations = blocks * (tern_dim(keys, DEPTH_AXIS) / 4 + 2L * TERN_ATTENTION_KEYS);
    bool leaves_device_idle =
        tern_dim(node->outputs[0], LINE_AXIS) < FEW_QUERIES && tern_dim(keys, LINE_AXIS) > MANY_KEYS;
    return !leaves_device_idle && iterations <= TERN_GPU_MOST_ITERATIONS && limits->slots > TERN_GPU_LEAST_SLOTS;
}

static bool suits_tensor_cores(const gpu_lowering *l, const gpu_piece *p) {
    bool suits = gpu_is_tuned(l) && l->limits->best_math == TERN_MATH_MMA &&
                 gpu_dims(&p->in[TERN_KEYS])[DEPTH_AXIS] <= TERN_ATTENTION_MMA_DEPTH;
    for (int i = TERN_QUERIES; i <= TERN_VALUES; i++) {
        suits = suits && p->in[i].type == TERN_FLOAT16 && tern_gpu_has_runs(&p->in[i], DEPTH_AXIS, 8);
    }
    return suits;
}

static void lower_attention(gpu_lowering *l, const gpu_piece *p) {
    bool on_tensor_cores = suits_tensor_cores(l, p);
    tern_gpu_kernel kernel = TERN_KERNEL_attention;
    if (on_tensor_cores) {
        kernel = l->limits->rules->attention_kernel(l->limits, gpu_dims(&p->in[TERN_KEYS])[DEPTH_AXIS]);
    }
    const int64_t *dims = gpu_dims(p->out);
    tern_attention_parameters *k = TERN_GPU_BEGIN_AS(l, kernel, tern_attention_parameters);
    tern_gpu_read(l, &k->queries, &p->in[TERN_QUERIES]);
    tern_gpu_read(l, &k->keys, &p->in[TERN_KEYS]);
    tern_gpu_read(l, &k->values, &p->in[TERN_VALUES]);
    tern_gpu_write(l, &k->result, p->out);
    tern_gpu_read(l, &k->mask, &p->in[TERN_SCORE_MASK]);
    tern_gpu_set_lines(l, LINE_AXIS);
    tern_gpu_operand *operands[] = {&k->queries, &k->keys, &k->values, &k->result, &k->mask};
    for (int i = 0; i < TERN_COUNT(operands); i++) {
        tern_view *view = tern_gpu_view(l, operands[i]);
        tern_gpu_set_quads(operands[i], view, DEPTH_AXIS);
        view->strides[LINE_AXIS] = view->strides[DEPTH_AXIS] = 0;
    }
    int queries = on_tensor_cores ? TERN_ATTENTION_MMA_QUERIES : TERN_ATTENTION_QUERIES;
    tern_shape blocks = TERN_SHAPE(dims[0], dims[1], tern_divide_up(dims[LINE_AXIS], queries),
                                   tern_divide_up(dims[DEPTH_AXIS], TERN_ATTENTION_COLUMNS));
    tern_gpu_index(l, &k->space, &blocks, TERN_ROW_MAJOR, TERN_ITEM_ELEMENT);
    k->query_count = (int)dims[LINE_AXIS];
    k->key_count = (int)gpu_dims(&p->in[TERN_KEYS])[LINE_AXIS];
    k->depth = (int)gpu_dims(&p->in[TERN_KEYS])[DEPTH_AXIS];
    k->columns = (int)dims[DEPTH_AXIS];
    k->scale = p->params.attention.scale;
    k->zeroes_nan = p->params.attention.zeroes_nan;
    k->hides = p->params.attention.hides;
    l->variant_count = on_tensor_cores ? 1 : 0;
    tern_gpu_launch_groups(l, k->space.items);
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

const tern_gpu_primitive tern_gpu_attention = {lower_attention, NULL};
const tern_gpu_primitive tern_gpu_decode_boxes = {lower_decode_boxes, boxes_needs};
