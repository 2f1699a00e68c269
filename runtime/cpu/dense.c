#include "cpu/dense.h"

#include <math.h>

tern_needs tern_cpu_packed_needs(const char *kernel, tern_layout layout, int64_t groups, int64_t filters,
                                 int64_t depth) {
    enum { PANEL = 16 }; /* XNNPACK packs filters in panels, whose width is near this on every processor. */
    bool depthwise = groups > 1 && filters == 1;
    int64_t packed_filters = depthwise ? tern_round_up(groups, PANEL) : groups * tern_round_up(filters, PANEL);
    return (tern_needs){.kernel = kernel,
                        .inputs = {layout, TERN_LAYOUT_PREPACKED, TERN_LAYOUT_PREPACKED},
                        .outputs = {layout},
                        .overread = XNN_EXTRA_BYTES,
                        .packed_bytes = (size_t)(packed_filters * (depth + 1)) * sizeof(float)};
}

const float *tern_cpu_stage(const tern_cpu_task *task, int input, tern_order order, float **staging) {
    if (!task->step.inputs[input].constant) return NULL;
    tern_array from = tern_array_permute(task->step.inputs[input].constant, order),
               to = tern_array_dense(TERN_FLOAT32, *staging, &from.view.shape);
    tern_array_copy(&to, &from);
    *staging += tern_shape_elements(&from.view.shape);
    return to.data;
}

static bool has_residual(const tern_step *step) { return step->inputs[TERN_RESIDUAL].type != TERN_TYPE_UNKNOWN; }

static bool can_fuse_clamp(const tern_step *step) {
    const tern_epilogue *epilogue = &step->params.dense.epilogue;
    return epilogue->activation == TERN_FN_CLAMP && epilogue->arguments[0] < epilogue->arguments[1] &&
           (!has_residual(step) || epilogue->residual_last);
}

tern_cpu_bounds tern_cpu_fused_clamp(const tern_step *step) {
    const float *arguments = step->params.dense.epilogue.arguments;
    return can_fuse_clamp(step) ? (tern_cpu_bounds){arguments[0], arguments[1]}
                                : (tern_cpu_bounds){-INFINITY, INFINITY};
}

static void append(tern_program *program, tern_instruction instruction) {
    instruction.sources[0] = program->length ? 0 : TERN_SOURCE_INPUT;
    program->code[program->length++] = instruction;
}

void tern_cpu_finish(const tern_cpu_task *task, bool clamped) {
    const tern_epilogue *epilogue = &task->step.params.dense.epilogue;
    tern_cpu_tensor tensors[TERN_MAP_INPUTS + 1] = {{task->out[0], *out_view(task, 0)},
                                                    {task->out[0], *out_view(task, 0)}};
    tern_program program;
    program.length = 0;
    int count = 2;
    if (task->in[TERN_BIAS]) { /* Only a matrix product that is not prepacked leaves its bias until now. */
        tern_view bias = {.shape = out_view(task, 0)->shape};
        bias.strides[bias.shape.rank - 1] = in_view(task, TERN_BIAS)->strides[0];
        append(&program, (tern_instruction){.function = TERN_FN_ADD, .sources = {0, TERN_SOURCE_INPUT + count - 1}});
        tensors[count++] = (tern_cpu_tensor){task->in[TERN_BIAS], bias};
    }
    tern_instruction add_residual = {.function = TERN_FN_ADD, .sources = {0, TERN_SOURCE_INPUT + count - 1}};
    if (has_residual(&task->step))
        tensors[count++] = (tern_cpu_tensor){task->in[TERN_RESIDUAL], *in_view(task, TERN_RESIDUAL)};

    if (has_residual(&task->step) && !epilogue->residual_last) append(&program, add_residual);
    if (epilogue->activation != TERN_FN_MOVE && !(clamped && can_fuse_clamp(&task->step)))
        append(&program, (tern_instruction){.function = epilogue->activation,
                                            .sources = {0, TERN_SOURCE_IMMEDIATE, TERN_SOURCE_IMMEDIATE},
                                            .immediates = {{0}, {epilogue->arguments[0]}, {epilogue->arguments[1]}}});
    if (has_residual(&task->step) && epilogue->residual_last) append(&program, add_residual);
    if (program.length) tern_cpu_run_map(task, &program, tensors, count);
}

tern_status tern_cpu_check(const tern_cpu_task *task, enum xnn_status status, tern_error *error) {
    if (status == xnn_status_success) return TERN_OK;
    if (status == xnn_status_out_of_memory)
        return tern_fail(error, TERN_OUT_OF_MEMORY, "out of memory while packing node '%s'", task->step.name);
    return tern_fail(error, TERN_INTERNAL_ERROR, "XNNPACK rejected node '%s' with status %d", task->step.name,
                     (int)status);
}

pthreadpool_t tern_cpu_layer_pool(const tern_cpu_task *task) {
    const tern_shape *output = &out_view(task, 0)->shape;
    int64_t filters = output->dims[task->step.op == TERN_OP_MATMUL ? output->rank - 1 : 1];
    int64_t products = tern_shape_elements(output) / filters * tern_shape_elements(&in_view(task, TERN_WEIGHTS)->shape);
    return products < 4L * TERN_CPU_SMALL_WORK ? NULL : task->pool;
}
