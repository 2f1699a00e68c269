/* matmul: XNNPACK's fully-connected operator when the right side is a constant matrix, and tern's kernel otherwise. */
#include "cpu/dense.h"

enum { STRIP_ROWS = 24, STRIP_COLUMNS = 256 };

static bool is_prepacked(const tern_step *step) {
    return step->inputs[TERN_WEIGHTS].constant && step->inputs[TERN_WEIGHTS].view.shape.rank == 2;
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    const int64_t *weights = step->inputs[TERN_WEIGHTS].view.shape.dims;
    (void)target;
    if (is_prepacked(step)) return tern_cpu_packed_needs("xnnpack", TERN_LAYOUT_ROWS, 1, weights[1], weights[0]);
    return (tern_needs){
        .kernel = "vector", .inputs = {TERN_LAYOUT_ANY, TERN_LAYOUT_ROWS}, .outputs = {TERN_LAYOUT_ROWS}};
}

static tern_status prepare(tern_cpu_task *task, float *staging, tern_error *error) {
    if (!is_prepacked(&task->step)) return TERN_OK;
    const int64_t *dims = in_dims(task, TERN_WEIGHTS);
    const float *weights = tern_cpu_stage(task, TERN_WEIGHTS, (tern_order){{1, 0}}, &staging),
                *bias = tern_cpu_stage(task, TERN_BIAS, TERN_ROW_MAJOR, &staging);
    tern_cpu_bounds bounds = tern_cpu_fused_clamp(&task->step);
    enum xnn_status status = xnn_create_fully_connected_nc_f32(
        dims[0], dims[1], tern_view_row_stride(in_view(task, TERN_IN)), tern_view_row_stride(out_view(task, 0)),
        weights, bias, bounds.low, bounds.high, 0, NULL, NULL, &task->layer);
    TERN_TRY(tern_cpu_check(task, status, error));
    status = xnn_reshape_fully_connected_nc_f32(task->layer, tern_shape_elements(&out_view(task, 0)->shape) / dims[1],
                                                tern_cpu_layer_pool(task));
    return tern_cpu_check(task, status, error);
}

static tern_block matrix_at(float *data, const tern_view *view, tern_index batch, int64_t row, int64_t column) {
    int last = view->shape.rank - 1;
    batch.at[last - 1] = row;
    batch.at[last] = column;
    return (tern_block){data + tern_view_offset(view, batch.at), view->strides[last - 1], view->strides[last]};
}

static void multiply_strips(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const tern_shape *strips = context;
    int last = strips->rank - 1;
    (void)thread;
    for (tern_index strip = tern_index_at(strips, begin); begin < end; begin++, tern_index_next(&strip, strips)) {
        int64_t row = strip.at[last - 1] * STRIP_ROWS, column = strip.at[last] * STRIP_COLUMNS;
        tern_extent extent = {tern_min(STRIP_ROWS, out_dims(task)[last - 1] - row),
                              tern_min(STRIP_COLUMNS, out_dims(task)[last] - column)};
        task->kernels->multiply(matrix_at(task->out[0], out_view(task, 0), strip, row, column),
                                matrix_at(task->in[TERN_IN], in_view(task, TERN_IN), strip, row, 0),
                                matrix_at(task->in[TERN_WEIGHTS], in_view(task, TERN_WEIGHTS), strip, 0, column),
                                extent, in_dims(task, TERN_IN)[last]);
    }
}

static void run(const tern_cpu_task *task) {
    if (task->layer) {
        xnn_setup_fully_connected_nc_f32(task->layer, task->in[TERN_IN], task->out[0]);
        xnn_run_operator(task->layer, tern_cpu_layer_pool(task));
    } else {
        tern_shape strips = out_view(task, 0)->shape;
        int last = strips.rank - 1;
        int64_t work = tern_shape_elements(&strips) * in_dims(task, TERN_IN)[last] / 4;
        strips.dims[last - 1] = tern_divide_up(strips.dims[last - 1], STRIP_ROWS);
        strips.dims[last] = tern_divide_up(strips.dims[last], STRIP_COLUMNS);
        tern_cpu_parallel(task, multiply_strips, &strips, tern_shape_elements(&strips),
                          work / tern_shape_elements(&strips));
    }
    tern_cpu_finish(task, task->layer != NULL);
}

const tern_cpu_primitive tern_cpu_matmul = {needs, prepare, run};
