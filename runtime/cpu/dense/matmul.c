/* matmul. With a constant matrix on the right, it is the GEMM on packed panels. Otherwise it is a batched GEMM on both
 * operands as they lie, whose output the threads share in strips of STRIP_ROWS x STRIP_COLUMNS. */
#include "cpu/dense/dense.h"

enum { STRIP_ROWS = 24, STRIP_COLUMNS = 256 };

static tern_needs needs(const tern_step *step, const tern_target *target) {
    (void)step, (void)target;
    return (tern_needs){
        .kernel = "vector", .inputs = {TERN_LAYOUT_ANY, TERN_LAYOUT_ROWS}, .outputs = {TERN_LAYOUT_ROWS}};
}

/* The matrix that the leading axes of `batch` choose, from this row and column on. */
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
        int64_t row = strip.at[last - 1] * STRIP_ROWS;
        int64_t column = strip.at[last] * STRIP_COLUMNS;
        tern_extent extent = {tern_min(STRIP_ROWS, out_dims(task)[last - 1] - row),
                              tern_min(STRIP_COLUMNS, out_dims(task)[last] - column)};
        task->kernels->multiply(matrix_at(task->out[0], out_view(task, 0), strip, row, column),
                                matrix_at(task->in[TERN_IN], in_view(task, TERN_IN), strip, row, 0),
                                matrix_at(task->in[TERN_WEIGHTS], in_view(task, TERN_WEIGHTS), strip, 0, column),
                                extent, in_dims(task, TERN_IN)[last]);
    }
}

static void run(const tern_cpu_task *task) {
    tern_shape strips = out_view(task, 0)->shape;
    int last = strips.rank - 1;
    int64_t work = tern_shape_elements(&strips) * in_dims(task, TERN_IN)[last] / 4;
    strips.dims[last - 1] = tern_divide_up(strips.dims[last - 1], STRIP_ROWS);
    strips.dims[last] = tern_divide_up(strips.dims[last], STRIP_COLUMNS);
    tern_cpu_parallel(task, multiply_strips, &strips, tern_shape_elements(&strips),
                      work / tern_shape_elements(&strips));
    tern_cpu_finish(task, false);
}

static const tern_cpu_primitive *choose(const tern_step *step, bool xnnpack_only) {
    (void)xnnpack_only;
    static const tern_cpu_primitive unpacked = {.needs = needs, .run = run};
    const tern_operand *weights = &step->inputs[TERN_WEIGHTS];
    return weights->constant && weights->view.shape.rank == 2 ? &tern_cpu_gemm : &unpacked;
}

const tern_cpu_primitive tern_cpu_matmul = {.choose = choose};
