/* The epilogue as a pass of its own, for the layers whose kernels do not apply it. It is written as a pointwise
 * program, which the map primitive runs over the output in place. */
#include "cpu/dense/dense.h"

#include <math.h>

static bool has_residual(const tern_step *step) {
    return step->inputs[TERN_RESIDUAL].type != TERN_TYPE_UNKNOWN;
}

/* XNNPACK clamps straight after the bias, so nothing may come before the activation. Its bounds must be in order. */
static bool can_fuse_clamp(const tern_step *step) {
    const tern_epilogue *epilogue = &step->params.dense.epilogue;
    return epilogue->activation == TERN_FN_CLAMP && epilogue->arguments[0] < epilogue->arguments[1] &&
           epilogue->first.scale == 0 && (!has_residual(step) || epilogue->residual_last);
}

tern_cpu_bounds tern_cpu_fused_clamp(const tern_step *step) {
    const float *arguments = step->params.dense.epilogue.arguments;
    return can_fuse_clamp(step) ? (tern_cpu_bounds){arguments[0], arguments[1]}
                                : (tern_cpu_bounds){-INFINITY, INFINITY};
}

/* Each instruction works on the result of the one before, in register 0. The first reads the output tensor. */
static void append(tern_program *program, tern_instruction instruction) {
    instruction.sources[0] = program->length ? 0 : TERN_SOURCE_INPUT;
    program->code[program->length] = instruction;
    program->length++;
}

/* Appends a Quantize/Dequantize pair, if the epilogue has one here, and a clamp if it uses less than the full range. */
static void append_requantize(tern_program *program, const tern_requantization *how) {
    if (how->scale == 0) {
        return;
    }
    tern_instruction quantize = {.function = TERN_FN_QUANTIZE,
                                 .sources = {0, TERN_SOURCE_IMMEDIATE, TERN_SOURCE_IMMEDIATE}};
    tern_instruction clamp = quantize;
    quantize.immediates[1].real = how->scale;
    quantize.immediates[2].real = how->zero;
    clamp.function = TERN_FN_CLAMP;
    clamp.immediates[1].real = how->low * how->scale;
    clamp.immediates[2].real = how->high * how->scale;
    append(program, quantize);
    if (how->high - how->low < TERN_MAX_QUANTIZED) {
        append(program, clamp);
    }
}

void tern_cpu_finish(const tern_cpu_task *task, bool clamped) {
    const tern_epilogue *epilogue = &task->step.params.dense.epilogue;
    /* The output is both the result and the first input, so tensor i is the input numbered i - 1. */
    tern_cpu_tensor tensors[TERN_MAP_INPUTS + 1] = {{task->out[0], *out_view(task, 0), NULL},
                                                    {task->out[0], *out_view(task, 0), NULL}};
    tern_program program;
    program.length = 0;
    int count = 2;
    if (task->in[TERN_BIAS]) { /* Only a matmul that is not prepacked leaves its bias until now. */
        tern_view bias = {.shape = out_view(task, 0)->shape};
        bias.strides[bias.shape.rank - 1] = in_view(task, TERN_BIAS)->strides[0];
        append(&program, (tern_instruction){.function = TERN_FN_ADD, .sources = {0, TERN_SOURCE_INPUT + count - 1}});
        tensors[count++] = (tern_cpu_tensor){task->in[TERN_BIAS], bias, NULL};
    }
    tern_instruction join_residual = {.function = epilogue->residual_multiplies ? TERN_FN_MUL : TERN_FN_ADD,
                                      .sources = {0, TERN_SOURCE_INPUT + count - 1}};
    if (has_residual(&task->step)) {
        tensors[count++] = (tern_cpu_tensor){task->in[TERN_RESIDUAL], *in_view(task, TERN_RESIDUAL), NULL};
    }

    append_requantize(&program, &epilogue->first);
    if (has_residual(&task->step) && !epilogue->residual_last) {
        append(&program, join_residual);
    }
    if (tern_has_activation(epilogue) && !(clamped && can_fuse_clamp(&task->step))) {
        append(&program, (tern_instruction){.function = epilogue->activation,
                                            .sources = {0, TERN_SOURCE_IMMEDIATE, TERN_SOURCE_IMMEDIATE},
                                            .immediates = {{0}, {epilogue->arguments[0]}, {epilogue->arguments[1]}}});
    }
    append_requantize(&program, &epilogue->middle);
    if (has_residual(&task->step) && epilogue->residual_last) {
        append(&program, join_residual);
    }
    append_requantize(&program, &epilogue->last);
    if (program.length) {
        tern_cpu_run_map(task, &program, tensors, count);
    }
}
