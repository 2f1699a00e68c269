/* Launches the streaming kernels of kernels/stream_lines.cuh, and says which pieces go to any streaming kernel. */
#include "gpu/cuda/stream/stream.h"

enum { WARP = 32 };

static int bits_to_hold(int64_t count) {
    int bits = 0;
    while (1L << bits < count) {
        bits++;
    }
    return bits;
}

static bool holds_floats(const gpu_tensor *tensor) {
    return !gpu_present(tensor) || tensor->type == TERN_FLOAT32 || tensor->type == TERN_FLOAT16;
}

/* Whether a tensor's quads along an axis are adjacent, and can be read in bursts. */
static bool has_adjacent_quads(const gpu_tensor *tensor, int axis) {
    if (!gpu_present(tensor)) {
        return true;
    }
    tern_gpu_operand operand;
    tern_gpu_set_quads(&operand, &tensor->view, axis);
    return operand.vector_size >= 4;
}

/* ---- Norms ---- */

static void launch_norm(gpu_lowering *l, const gpu_piece *p, tern_norm_stage stage, int64_t part_size,
                        const gpu_tensor *moments) {
    const tern_normalize_params *params = &p->params.normalize;
    int64_t size = gpu_dims(p->in)[params->axis];
    tern_normalize_rows_parameters *k = TERN_GPU_BEGIN(l, normalize_rows);
    tern_gpu_read(l, &k->source, p->in);
    tern_gpu_read(l, &k->scale, &p->in[TERN_NORM_SCALE]);
    tern_gpu_read(l, &k->shift, &p->in[TERN_NORM_SHIFT]);
    tern_gpu_write(l, &k->result, p->out);
    tern_gpu_write(l, &k->moments, moments);
    tern_gpu_operand *lists[] = {&k->scale, &k->shift, &k->moments};
    for (int i = 0; i < TERN_COUNT(lists); i++) {
        *tern_gpu_view(l, lists[i]) = (tern_view){0}; /* They are the same for every line. */
    }
    tern_shape lines = p->in->view.shape;
    lines.dims[params->axis] = 1;
    tern_gpu_index_like(l, &k->space, &lines, &k->source, TERN_ITEM_ELEMENT);
    tern_gpu_operand *in_quads[] = {&k->source, &k->scale, &k->shift, &k->result};
    for (int i = 0; i < TERN_COUNT(in_quads); i++) {
        in_quads[i]->quad_stride = 1;
        in_quads[i]->vector_size = 4;
    }
    k->stage = stage;
    k->is_centred = params->centred;
    k->epsilon = params->epsilon;
    k->size = (int)size;
    k->part_size = (int)part_size;
    k->parts = tern_gpu_divisor(tern_divide_up(size, part_size));

    /* A team is as small as can hold its line. One that outgrows a warp is the whole group. */
    int64_t lanes = tern_divide_up(part_size, 4L * TERN_HELD_QUADS);
    k->lane_bits = bits_to_hold(lanes <= WARP ? lanes : TERN_GPU_THREADS);
    tern_gpu_launch_threads(l, ((int64_t)k->space.items * k->parts.value) << k->lane_bits);
}

static bool streams_norm(gpu_lowering *l, const gpu_piece *p) {
    enum { LONGEST_WHOLE_LINE = 8192, USUAL_PART = 4096, LONGEST_PART = 1 << 20 };
    int axis = p->params.normalize.axis;
    int64_t size = gpu_dims(p->in)[axis];
    bool suits = holds_floats(p->in) && holds_floats(p->out) && has_adjacent_quads(p->in, axis) &&
                 has_adjacent_quads(p->out, axis);
    for (int i = TERN_NORM_SCALE; i <= TERN_NORM_SHIFT; i++) {
        const gpu_tensor *list = &p->in[i];
        suits = suits && holds_floats(list) && (!gpu_present(list) || list->view.offset % 4 == 0);
    }
    /* Each thread of a group joins one part. */
    int64_t part_size = tern_round_up(tern_divide_up(size, TERN_GPU_THREADS), USUAL_PART);
    if (!suits || part_size > LONGEST_PART) {
        return false;
    }
    if (size <= LONGEST_WHOLE_LINE) {
        launch_norm(l, p, TERN_NORM_WHOLE, size, NULL);
        return true;
    }
    int64_t parts = gpu_elements(p->in) / size * tern_divide_up(size, part_size);
    gpu_tensor moments = tern_gpu_scratch(l, TERN_FLOAT32, tern_view_dense(&TERN_SHAPE(2 * parts)));
    launch_norm(l, p, TERN_NORM_MEASURE, part_size, &moments);
    launch_norm(l, p, TERN_NORM_APPLY, part_size, &moments);
    l->finishing_count++;
    return true;
}

/* ---- Reductions ---- */

static bool streams_rows(gpu_lowering *l, const gpu_piece *p) {
    enum { SHORTEST_LINE = 16, LONGEST_LINE = 16384, LANE_ELEMENTS = 2 * TERN_BURST * 4 };
    tern_reduction kind = p->params.reduce.kind;
    int axis = p->params.reduce.axis;
    int64_t size = gpu_dims(p->in)[axis];
    bool has_kind = kind == TERN_REDUCE_SUM || kind == TERN_REDUCE_MEAN || kind == TERN_REDUCE_MAX;
    if (!has_kind || !holds_floats(p->in) || !holds_floats(p->out) || !has_adjacent_quads(p->in, axis) ||
        size < SHORTEST_LINE || size > LONGEST_LINE) {
        return false;
    }
    tern_reduce_rows_parameters *k = TERN_GPU_BEGIN(l, reduce_rows);
    tern_gpu_read(l, &k->source, p->in);
    tern_gpu_write(l, &k->result, p->out);
    tern_shape lines = p->in->view.shape;
    lines.dims[axis] = 1;
    tern_gpu_index_like(l, &k->space, &lines, &k->source, TERN_ITEM_ELEMENT);
    tern_gpu_set_quads(&k->source, &p->in->view, axis);
    k->kind = kind;
    k->size = (int)size;
    k->lane_bits = bits_to_hold(tern_min(tern_divide_up(size, LANE_ELEMENTS), WARP));
    tern_gpu_launch_threads(l, (int64_t)k->space.items << k->lane_bits);
    return true;
}

/* So many threads go across that a group reads 64 bytes or more of each row. More do if the line is too short to give
 * the rest of them a few bursts each, while there are still groups enough. */
static int choose_column_bits(const tern_gpu_limits *limits, int64_t quads, int64_t length) {
    enum { USUAL_BITS = 3, MOST_BITS = 5 };
    int bits = USUAL_BITS;
    while (bits < MOST_BITS && length < 2L * TERN_BURST * (TERN_GPU_THREADS >> bits) &&
           quads >> (bits + 1) >= limits->multiprocessors) {
        bits++;
    }
    return (int)tern_min(bits, bits_to_hold(quads));
}

/* `result` has an element along `axis` for each part. */
static void launch_sum(gpu_lowering *l, const gpu_tensor *source, int axis, const gpu_tensor *result, int64_t divisor) {
    int64_t size = gpu_dims(source)[axis];
    int64_t parts = gpu_dims(result)[axis];
    tern_sum_columns_parameters *k = TERN_GPU_BEGIN(l, sum_columns);
    tern_gpu_read(l, &k->source, source);
    tern_gpu_write(l, &k->result, result);
    tern_gpu_set_lines(l, axis);
    tern_shape columns = source->view.shape;
    columns.dims[axis] = 1;
    tern_gpu_index_like(l, &k->space, &columns, &k->source, TERN_ITEM_QUAD);
    k->size = (int)size;
    k->part_size = (int)tern_divide_up(size, parts);
    k->parts = tern_gpu_divisor(parts);
    k->column_bits = choose_column_bits(l->limits, k->space.items, k->part_size);
    k->divisor = (float)divisor;
    tern_gpu_launch_groups(l, tern_divide_up(k->space.items, 1L << k->column_bits) * parts);
}

/* A launch may take its quads along a broadcast axis, where they are neither adjacent nor whole. */
static bool is_broadcast(const tern_view *view) {
    for (int axis = 0; axis < view->shape.rank; axis++) {
        if (view->shape.dims[axis] > 1 && view->strides[axis] == 0) {
            return true;
        }
    }
    return false;
}

static bool streams_sum(gpu_lowering *l, const gpu_piece *p) {
    enum {
        LEAST_PART = 256,
        LONGEST_PART = 16384,
        MOST_PARTS = 16384,
        GROUP_COLUMNS = 32,
        GROUPS_PER_MULTIPROCESSOR = 4
    };
    tern_reduction kind = p->params.reduce.kind;
    int axis = p->params.reduce.axis;
    int innermost = tern_view_innermost(&p->in->view);
    bool is_sum = kind == TERN_REDUCE_SUM || kind == TERN_REDUCE_MEAN;
    if (!is_sum || !holds_floats(p->in) || !holds_floats(p->out) || innermost < 0 || innermost == axis ||
        !has_adjacent_quads(p->in, innermost) || is_broadcast(&p->in->view)) {
        return false;
    }
    int64_t size = gpu_dims(p->in)[axis];
    int64_t divisor = kind == TERN_REDUCE_MEAN ? size : 1;
    int64_t groups = tern_divide_up(gpu_elements(p->out), GROUP_COLUMNS);
    int64_t parts =
        tern_min((int64_t)GROUPS_PER_MULTIPROCESSOR * l->limits->multiprocessors / groups, size / LEAST_PART);
    parts = tern_max(parts, tern_divide_up(size, LONGEST_PART));
    if (parts > MOST_PARTS) {
        return false;
    }
    if (parts == 1) {
        launch_sum(l, p->in, axis, p->out, divisor);
        return true;
    }
    tern_shape shape = p->in->view.shape;
    shape.dims[axis] = parts;
    gpu_tensor totals = tern_gpu_scratch(l, TERN_FLOAT32, tern_view_ordered(&shape, tern_view_order(&p->in->view)));
    launch_sum(l, p->in, axis, &totals, 1);
    launch_sum(l, &totals, axis, p->out, divisor);
    l->finishing_count++;
    return true;
}

/* ---- Max-pools ---- */

static bool streams_pool(gpu_lowering *l, const gpu_piece *p) {
    enum { MOST_SIDE = 3, CHANNEL_AXIS = 1 };
    const tern_pool_params *params = &p->params.pool;
    const tern_window *window = &params->window;
    bool suits = params->kind == TERN_POOL_MAX && params->repeats == 0 && p->in->type != TERN_INT32 &&
                 has_adjacent_quads(p->in, CHANNEL_AXIS) && has_adjacent_quads(p->out, CHANNEL_AXIS);
    for (int axis = 0; axis < 2; axis++) {
        int64_t last_origin = (gpu_dims(p->out)[2 + axis] - 1) * window->stride[axis] - window->pad_begin[axis];
        bool always_meets_image =
            window->pad_begin[axis] < window->kernel[axis] && last_origin < gpu_dims(p->in)[2 + axis];
        suits = suits && window->kernel[axis] <= MOST_SIDE && window->dilation[axis] == 1 && always_meets_image;
    }
    if (!suits) {
        return false;
    }
    tern_pool_parameters *k = TERN_GPU_BEGIN_AS(l, TERN_KERNEL_pool_3x3, tern_pool_parameters);
    tern_gpu_read(l, &k->image, p->in);
    tern_gpu_write(l, &k->result, p->out);
    k->pixels = tern_gpu_index_pixels(l, &k->space, &p->out->view.shape, &k->image, TERN_ITEM_QUAD);
    k->window = *window;
    tern_gpu_launch_threads(l, k->space.items);
    return true;
}

/* ---- What the rules ask ---- */

static bool streams(gpu_lowering *l, const gpu_piece *p) {
    switch (p->op) {
    case TERN_OP_MAP:
    case TERN_OP_COPY:
    case TERN_OP_RESIZE:
        return tern_cuda_streams_chain(l, p);
    case TERN_OP_NORMALIZE:
        return streams_norm(l, p);
    case TERN_OP_REDUCE:
        return streams_rows(l, p) || streams_sum(l, p);
    case TERN_OP_POOL:
        return streams_pool(l, p);
    default:
        return false;
    }
}

/* A small piece takes no longer than its launch, and is not worth checking at load. */
bool tern_cuda_streams_piece(gpu_lowering *l, const gpu_piece *p) {
    enum { LEAST_ELEMENTS = 1024 };
    if (tern_max(gpu_elements(p->in), gpu_elements(p->out)) < LEAST_ELEMENTS || !streams(l, p)) {
        return false;
    }
    l->variant_count = 1;
    return true;
}

static bool is_matrix_by_vector(const gpu_gemm *gemm) {
    const tern_window *window = &gemm->window;
    bool reads_one_pixel =
        window->kernel[0] == 1 && window->kernel[1] == 1 && window->pad_begin[0] == 0 && window->pad_begin[1] == 0;
    return reads_one_pixel && gpu_rows(gemm) == 1 && gpu_groups(gemm) == 1 && gpu_depth(gemm) > 0;
}

bool tern_cuda_streams_layer(gpu_lowering *l, const gpu_gemm *gemm, const tern_array *weights, const gpu_tensor *bias) {
    enum { MOST_DEPTH = 1 << 16 };
    if (!is_matrix_by_vector(gemm) || gpu_present(&gemm->taps) || tern_gpu_has_int8_operand(gemm) ||
        gpu_depth(gemm) > MOST_DEPTH) {
        return false;
    }
    gpu_filters filters = tern_gpu_pack_by_depth(l, weights, bias, 1, l->weight_type);
    tern_gemm_vector_parameters *k = TERN_GPU_BEGIN(l, gemm_vector);
    tern_gpu_read(l, &k->image, &gemm->image);
    tern_gpu_read(l, &k->weights, &filters.tensor);
    tern_gpu_read(l, &k->residual, &gemm->residual);
    tern_gpu_write(l, &k->result, &gemm->result);
    k->image.line_stride = (int)gemm->image.view.strides[GEMM_CHANNEL];
    k->weights.line_stride = (int)filters.matrix.strides[1];
    tern_gpu_set_quads(&k->weights, &filters.matrix, 2);
    tern_gpu_set_quads(&k->result, &gemm->result.view, GEMM_CHANNEL);
    if (gpu_present(&gemm->residual)) {
        tern_gpu_set_quads(&k->residual, &gemm->residual.view, GEMM_CHANNEL);
    }
    k->bias = filters.bias;
    k->epilogue = gemm->epilogue;
    k->columns = (int)gpu_columns(gemm);
    k->depth = (int)gpu_depth(gemm);

    /* A narrow layer is spread over more groups, which then read less of each row. */
    int64_t quads = tern_divide_up(k->columns, 4);
    k->column_bits = choose_column_bits(l->limits, quads, k->depth);
    while (k->column_bits > 1 && quads >> k->column_bits < l->limits->multiprocessors) {
        k->column_bits--;
    }
    l->variant_count = (int)tern_max(l->variant_count, 1);
    tern_gpu_launch_groups(l, tern_divide_up(quads, 1L << k->column_bits));
    return true;
}
