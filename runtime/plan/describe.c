/* What `tern plan` and the API report: each step's text, operations and memory traffic, and the engine's memory. */
#include "plan/describe.h"

#include <math.h>
#include <string.h>

enum { DETAIL_BYTES = 256 };

/* An estimate of what a step's texts take beyond its name: its detail, and the padding after both. */
enum { USUAL_TEXT_BYTES = 48 };

static void describe_window(char *text, const tern_window *window) {
    tern_append(text, DETAIL_BYTES, " %dx%d", window->kernel[0], window->kernel[1]);
    if (window->stride[0] > 1 || window->stride[1] > 1) {
        tern_append(text, DETAIL_BYTES, "/%d", window->stride[0]);
    }
    if (window->stride[0] != window->stride[1]) {
        tern_append(text, DETAIL_BYTES, "x%d", window->stride[1]);
    }
    if (window->dilation[0] > 1 || window->dilation[1] > 1) {
        tern_append(text, DETAIL_BYTES, " dilated");
    }
}

/* A clamp is given its usual name, if its bounds have one. */
static const char *function_name(tern_function function, float low, float high) {
    if (function == TERN_FN_CLAMP && low == 0 && (isinf(high) || high == 6)) {
        return high == 6 ? "relu6" : "relu";
    }
    return tern_function_name(function);
}

static void describe_dense(char *text, const tern_step *step) {
    const tern_dense_params *params = &step->params.dense;
    const tern_epilogue *epilogue = &params->epilogue;
    bool has_residual = step->inputs[TERN_RESIDUAL].type != TERN_TYPE_UNKNOWN;
    if (!tern_op_is_matmul(step->op)) {
        describe_window(text, &params->window);
    }
    if (params->groups > 1) {
        bool is_depthwise = step->inputs[TERN_WEIGHTS].view.shape.dims[1] == 1;
        tern_append(text, DETAIL_BYTES, is_depthwise ? " depthwise" : " grouped");
    }
    if (tern_has_activation(&params->inner)) {
        tern_append(text, DETAIL_BYTES, " %s,",
                    function_name(params->inner.activation, params->inner.arguments[0], params->inner.arguments[1]));
    }
    if (params->residual_shift) {
        tern_append(text, DETAIL_BYTES, " upsampling");
    }
    if (has_residual && !epilogue->residual_last) {
        tern_append(text, DETAIL_BYTES, " +residual");
    }
    if (tern_has_activation(epilogue)) {
        tern_append(text, DETAIL_BYTES, " %s",
                    function_name(epilogue->activation, epilogue->arguments[0], epilogue->arguments[1]));
    }
    if (has_residual && epilogue->residual_last) {
        tern_append(text, DETAIL_BYTES, epilogue->residual_multiplies ? " *gate" : " +residual");
    }
    if (epilogue->last.scale != 0) {
        tern_append(text, DETAIL_BYTES, " quantize");
    }
}

static void describe_detail(char *text, const tern_step *step) {
    static const char *const reductions[] = {"sum", "product", "max", "min", "mean", "arg_max", "arg_min", "replace"};
    const tern_params *params = &step->params;
    if (tern_op_is_dense(step->op)) {
        describe_dense(text, step);
    }
    for (int i = 0; step->op == TERN_OP_MAP && i < params->map.length; i++) {
        const tern_instruction *instruction = &params->map.code[i];
        tern_append(
            text, DETAIL_BYTES, " %s",
            function_name(instruction->function, instruction->immediates[1].real, instruction->immediates[2].real));
    }
    if (step->op == TERN_OP_IMAGE) {
        tern_append(text, DETAIL_BYTES, " from %dx%d %s", params->image.size[1], params->image.size[0],
                    params->image.is_yuv ? "YUV" : "RGB");
    }
    if (step->op == TERN_OP_POOL) {
        tern_append(text, DETAIL_BYTES, params->pool.kind == TERN_POOL_MAX ? " max" : " average");
        describe_window(text, &params->pool.window);
        if (params->pool.repeats) {
            tern_append(text, DETAIL_BYTES, ", %d times", params->pool.repeats + 1);
        }
    }
    if (step->op == TERN_OP_ATTENTION) {
        bool is_grouped = step->inputs[TERN_KEYS].view.shape.dims[1] < step->outputs[0].view.shape.dims[1];
        tern_append(text, DETAIL_BYTES, "%s%s", is_grouped ? " grouped" : "",
                    params->attention.window ? " window" : "");
    }
    if (step->op == TERN_OP_RECUR) {
        static const char *const cells[] = {
            [TERN_CELL_RNN] = "rnn", [TERN_CELL_GRU] = "gru", [TERN_CELL_LSTM] = "lstm"};
        tern_append(text, DETAIL_BYTES, " %s", cells[params->recur.cell]);
    }
    if (step->op == TERN_OP_REDUCE || step->op == TERN_OP_SCAN || step->op == TERN_OP_SCATTER) {
        tern_append(text, DETAIL_BYTES, " %s", reductions[params->reduce.kind]);
    }
    if (tern_op_axis(step->op, params) >= 0) {
        tern_append(text, DETAIL_BYTES, " axis %d", tern_op_axis(step->op, params));
    }
}

static int64_t count_multiplications(const tern_step *step) {
    const tern_shape *input = &step->inputs[TERN_IN].view.shape;
    const tern_shape *weights = &step->inputs[TERN_WEIGHTS].view.shape;
    const tern_shape *output = &step->outputs[0].view.shape;
    if (step->op == TERN_OP_ATTENTION) {
        int64_t keys = step->inputs[TERN_KEYS].view.shape.dims[2];
        return keys * (tern_shape_elements(input) + tern_shape_elements(output));
    }
    if (step->op == TERN_OP_RECUR) {
        return tern_shape_elements(input) * weights->dims[2];
    }
    if (!tern_op_is_dense(step->op)) {
        return 0;
    }
    if (tern_op_is_matmul(step->op)) {
        return tern_shape_elements(output) * input->dims[input->rank - 1];
    }
    /* Every weight is used once for each pixel: of the output, or of a transposed convolution's input. */
    const tern_shape *image = step->op == TERN_OP_CONV_TRANSPOSE ? input : output;
    const int *kernel = step->params.dense.window.kernel;
    int64_t per_pixel = tern_shape_elements(weights);
    if (step->op == TERN_OP_SEPARABLE_CONV) {
        per_pixel += input->dims[1] * kernel[0] * kernel[1];
    }
    int64_t pixels = tern_shape_elements(image) / image->dims[1];
    return pixels * per_pixel;
}

/* An operand's size, counting a broadcast element once. */
static uint64_t distinct_bytes(const tern_operand *operand) {
    uint64_t bytes = tern_type_size(operand->type);
    for (int axis = 0; axis < operand->view.shape.rank; axis++) {
        if (operand->view.strides[axis] != 0) {
            bytes *= (uint64_t)operand->view.shape.dims[axis];
        }
    }
    return bytes;
}

uint64_t tern_step_flops(const tern_step *step) {
    return 2 * (uint64_t)count_multiplications(step);
}

tern_step_info tern_describe_step(tern_job *job, const tern_step *step) {
    char detail[DETAIL_BYTES] = "";
    describe_detail(detail, step);
    tern_step_info info = {.name = tern_format(job, "%s", step->name),
                           .primitive = tern_op_name(step->op),
                           .detail = tern_format(job, "%s", detail + strspn(detail, " ")),
                           .kernel = step->needs.kernel,
                           .shape = step->outputs[0].view.shape,
                           .flops = tern_step_flops(step),
                           .bytes = 2 * step->needs.staged_bytes,
                           .dispatches = step->needs.dispatches,
                           .input_type = step->inputs[0].type,
                           .type = step->outputs[0].type};
    if (step->op == TERN_OP_UPDATE) { /* It reads the new rows and writes them, and leaves the rest alone. */
        info.bytes =
            2 * (distinct_bytes(&step->inputs[TERN_NEW_ROWS]) + distinct_bytes(&step->inputs[TERN_SECOND_ROWS]));
        return info;
    }
    info.bytes += step->needs.constant_bytes_read;
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        if (step->needs.inputs[i] != TERN_LAYOUT_PREPACKED || !step->needs.constant_bytes_read) {
            info.bytes += distinct_bytes(&step->inputs[i]);
        }
    }
    for (int i = 0; i < TERN_MAX_OUTPUTS; i++) {
        info.bytes += distinct_bytes(&step->outputs[i]);
    }
    return info;
}

void tern_describe_plan(const tern_plan *plan, tern_engine_info *info) {
    info->step_count = plan->step_count;
    info->arena_bytes = plan->arena_bytes;
    info->peak_live_bytes = plan->peak_live_bytes;
    for (const tern_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        info->dispatch_count += step->needs.dispatches;
        info->finishing_dispatch_count += step->needs.finishing_dispatches;
        info->table_bytes += plan->target.step_bytes + (size_t)step->needs.dispatches * plan->target.dispatch_bytes;
        info->table_bytes += sizeof(tern_step_info) + strlen(step->name) + USUAL_TEXT_BYTES;
        info->table_bytes += step->needs.table_bytes;
    }
    for (int i = 0; i < plan->port_count; i++) {
        if (!tern_is_in_arena(plan, i)) {
            info->io_bytes += plan->buffers[i].bytes;
        }
    }
}
