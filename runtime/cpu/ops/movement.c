/* copy, pad, gather and scatter, on the tiles of pointwise_tiles.h. All take any strides. */
#include "cpu/ops/pointwise_tiles.h"

static tern_needs vector_needs(const tern_step *step, const tern_target *target) {
    (void)step, (void)target;
    return (tern_needs){.kernel = "vector"};
}

static void copy_tile(const tern_cpu_task *task, const void *context, const tern_block *blocks, tern_extent extent) {
    (void)context;
    task->kernels->copy(blocks[0], blocks[1], extent);
}

void tern_cpu_run_copy(const tern_cpu_task *task, tern_cpu_tensor to, tern_cpu_tensor from) {
    tern_cpu_each_tile(task, copy_tile, NULL, (tern_cpu_tensor[]){to, from}, 2);
}

static tern_needs copy_needs(const tern_step *step, const tern_target *target) {
    tern_needs needs = vector_needs(step, target);
    needs.low_precision = TERN_ALL_LOW_PRECISION;
    return needs;
}

static void run_copy(const tern_cpu_task *task) {
    static const tern_program move = {1, {{.function = TERN_FN_MOVE, .sources = {TERN_SOURCE_INPUT}}}};
    tern_cpu_tensor tensors[] = {{task->out[0], *out_view(task, 0), task->step.outputs},
                                 {task->in[0], *in_view(task, 0), task->step.inputs}};
    bool needs_no_conversion =
        tern_type_size(task->step.inputs->type) == sizeof(float) && task->step.inputs->type == task->step.outputs->type;
    if (needs_no_conversion) {
        tern_cpu_run_copy(task, tensors[0], tensors[1]);
    } else {
        tern_cpu_run_map(task, &move, tensors, TERN_COUNT(tensors));
    }
}

/* Pads one side of `filled`, the part of the output that is already written: `length` positions along `axis`, from
 * `start`. Positions count from the first of `filled`, so those before it are negative. */
static void pad_side(const tern_cpu_task *task, const tern_view *filled, int axis, int64_t start, int64_t length) {
    tern_pad_mode mode = task->step.params.pad.mode;
    int64_t size = filled->shape.dims[axis];
    /* A reflection of abcd repeats abcdcb, whose second part runs backwards. */
    int64_t period = mode == TERN_PAD_WRAP ? size : 2 * size - 2;
    /* If every position gets the same values, one broadcast fills them all. */
    bool is_uniform = mode == TERN_PAD_CONSTANT || mode == TERN_PAD_EDGE || size == 1;
    int64_t run = is_uniform ? length : 1;
    for (int64_t position = start; position < start + length; position += run) {
        int64_t phase = is_uniform ? tern_clamp(position, 0, size - 1) : (position % period + period) % period;
        int64_t source = phase < size ? phase : period - phase;
        tern_cpu_tensor to = {task->out[0], tern_view_slice(filled, axis, position, run), NULL};
        tern_cpu_tensor from = {task->out[0], tern_view_slice(filled, axis, source, run), NULL};
        from.view.strides[axis] = 0;
        if (mode == TERN_PAD_CONSTANT) {
            from = (tern_cpu_tensor){task->in[1], {.shape = to.view.shape}, NULL};
        }
        tern_cpu_run_copy(task, to, from);
    }
}

/* Copies the input into the middle of the output, and then grows that one axis at a time. */
static void run_pad(const tern_cpu_task *task) {
    const tern_pad_params *pad = &task->step.params.pad;
    tern_view filled = *out_view(task, 0);
    for (int axis = 0; axis < filled.shape.rank; axis++) {
        filled = tern_view_slice(&filled, axis, pad->before[axis], in_dims(task, 0)[axis]);
    }
    tern_cpu_run_copy(task, (tern_cpu_tensor){task->out[0], filled, NULL},
                      (tern_cpu_tensor){task->in[0], *in_view(task, 0), NULL});
    for (int axis = 0; axis < filled.shape.rank; axis++) {
        pad_side(task, &filled, axis, -pad->before[axis], pad->before[axis]);
        pad_side(task, &filled, axis, filled.shape.dims[axis], pad->after[axis]);
        filled = tern_view_slice(&filled, axis, -pad->before[axis], out_dims(task)[axis]);
    }
}

static float *element(tern_block block, int64_t row, int64_t column) {
    return block.data + row * block.row_stride + column * block.column_stride;
}

/* A negative index counts from the end. The result may still be out of range. */
static int64_t position_of(const float *index, int64_t size) {
    int64_t position = *tern_cpu_integers(index);
    return position < 0 ? position + size : position;
}

/* The blocks are the result, the indices, and the data at position 0 of the axis. */
static void gather_tile(const tern_cpu_task *task, const void *context, const tern_block *blocks, tern_extent extent) {
    int axis = task->step.params.gather.axis;
    int64_t size = in_dims(task, 0)[axis];
    int64_t stride = in_view(task, 0)->strides[axis];
    /* An index that is broadcast along a row chooses the whole row, which is then one copy. */
    int64_t run = blocks[1].column_stride == 0 ? extent.columns : 1;
    (void)context;
    for (int64_t row = 0; row < extent.rows; row++) {
        for (int64_t column = 0; column < extent.columns; column += run) {
            float *to = element(blocks[0], row, column);
            int64_t position = tern_clamp(position_of(element(blocks[1], row, column), size), 0, size - 1);
            float *from = element(blocks[2], row, column) + position * stride;
            if (run == 1) {
                *to = *from;
            } else {
                task->kernels->copy((tern_block){to, 0, blocks[0].column_stride},
                                    (tern_block){from, 0, blocks[2].column_stride}, (tern_extent){1, run});
            }
        }
    }
}

/* A view with this shape that stays at position 0 of `axis`. The work on each tile adds the real position. */
static tern_cpu_tensor pinned_along(float *data, const tern_view *view, const tern_shape *shape, int axis) {
    tern_cpu_tensor tensor = {data, *view, NULL};
    tensor.view.shape = *shape;
    tensor.view.strides[axis] = 0;
    return tensor;
}

static void run_gather(const tern_cpu_task *task) {
    tern_cpu_tensor tensors[] = {
        {task->out[0], *out_view(task, 0), NULL},
        {task->in[1], *in_view(task, 1), NULL},
        pinned_along(task->in[0], in_view(task, 0), &in_view(task, 1)->shape, task->step.params.gather.axis)};
    tern_cpu_each_tile(task, gather_tile, NULL, tensors, TERN_COUNT(tensors));
}

/* Applies one of a scatter's updates. */
static void combine(const tern_cpu_task *task, float *target, float *update) {
    static const tern_function functions[] = {[TERN_REDUCE_SUM] = TERN_FN_ADD,
                                              [TERN_REDUCE_PRODUCT] = TERN_FN_MUL,
                                              [TERN_REDUCE_MAX] = TERN_FN_MAX,
                                              [TERN_REDUCE_MIN] = TERN_FN_MIN};
    tern_reduction kind = task->step.params.scatter.kind;
    tern_apply_kernel *apply =
        task->step.outputs[0].type == TERN_INT32 ? task->kernels->on_integers : task->kernels->on_reals;
    tern_block arguments[] = {{target, 0, 1}, {update, 0, 1}};
    if (kind == TERN_REDUCE_NONE) {
        *target = *update;
    } else {
        apply(functions[kind], arguments[0], arguments, (tern_extent){1, 1});
    }
}

/* The blocks are the starts of lines in the result, the indices and the updates. One thread does all of a line, in
 * order, so repeated indices give the same result every time. */
static void scatter_tile(const tern_cpu_task *task, const void *context, const tern_block *blocks, tern_extent extent) {
    int axis = task->step.params.scatter.axis;
    int64_t size = out_dims(task)[axis];
    (void)context;
    for (int64_t i = 0; i < in_dims(task, 1)[axis]; i++) {
        for (int64_t row = 0; row < extent.rows; row++) {
            for (int64_t column = 0; column < extent.columns; column++) {
                int64_t position =
                    position_of(element(blocks[1], row, column) + i * in_view(task, 1)->strides[axis], size);
                if (position >= 0 && position < size) {
                    combine(task, element(blocks[0], row, column) + position * out_view(task, 0)->strides[axis],
                            element(blocks[2], row, column) + i * in_view(task, 2)->strides[axis]);
                }
            }
        }
    }
}

static void run_scatter(const tern_cpu_task *task) {
    int axis = task->step.params.scatter.axis;
    tern_shape lines = in_view(task, 1)->shape;
    lines.dims[axis] = 1;
    run_copy(task);
    tern_cpu_tensor tensors[] = {pinned_along(task->out[0], out_view(task, 0), &lines, axis),
                                 pinned_along(task->in[1], in_view(task, 1), &lines, axis),
                                 pinned_along(task->in[2], in_view(task, 2), &lines, axis)};
    tern_cpu_each_tile(task, scatter_tile, NULL, tensors, TERN_COUNT(tensors));
}

/* The blocks are the result at position 0, the positions, and the new rows. */
static void update_tile(const tern_cpu_task *task, const void *context, const tern_block *blocks, tern_extent extent) {
    const tern_view *result = context;
    const int axis = task->step.params.update.axis;
    const int64_t size = result->shape.dims[axis];
    for (int64_t row = 0; row < extent.rows; row++) {
        for (int64_t column = 0; column < extent.columns; column++) {
            int64_t position = position_of(element(blocks[1], row, column), size);
            if (position >= 0 && position < size) {
                element(blocks[0], row, column)[position * result->strides[axis]] = *element(blocks[2], row, column);
            }
        }
    }
}

static void run_update(const tern_cpu_task *task) {
    const tern_view *positions = in_view(task, TERN_POSITIONS);
    for (int result = 0; result < 2 && task->out[result]; result++) {
        int rows = tern_rows_of_update(result);
        tern_cpu_tensor tensors[] = {
            pinned_along(task->out[result], out_view(task, result), &positions->shape, task->step.params.update.axis),
            {task->in[TERN_POSITIONS], *positions, NULL},
            {task->in[rows], *in_view(task, rows), NULL}};
        tern_cpu_each_tile(task, update_tile, out_view(task, result), tensors, TERN_COUNT(tensors));
    }
}

const tern_cpu_primitive tern_cpu_update = {.needs = vector_needs, .run = run_update};
const tern_cpu_primitive tern_cpu_copy = {.needs = copy_needs, .run = run_copy};
const tern_cpu_primitive tern_cpu_pad = {.needs = vector_needs, .run = run_pad};
const tern_cpu_primitive tern_cpu_gather = {.needs = vector_needs, .run = run_gather};
const tern_cpu_primitive tern_cpu_scatter = {.needs = vector_needs, .run = run_scatter};
