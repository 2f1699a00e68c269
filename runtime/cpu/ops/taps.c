/* Packs a depthwise layer's weights in FP32, FP16 or int8. taps.h draws the layouts. */
#include "cpu/ops/taps.h"

#include "cpu/dense/dense.h"
#include "graph/quantization.h"

enum { INT8_WINDOW_SIDE = 3, INT8_PER_WORD = 4 };

tern_type tern_cpu_tap_type(const tern_step *step, const tern_cpu_options *options) {
    const tern_dense_params *params = &step->params.dense;
    tern_type type = step->inputs[TERN_IN].type;
    if (step->op != TERN_OP_CONV) {
        return TERN_FLOAT32;
    }
    if (type == TERN_FLOAT16) {
        return step->outputs->type == TERN_FLOAT16 && !params->has_steep_weights ? TERN_FLOAT16 : TERN_FLOAT32;
    }
    bool has_kernel = options->low_precision_kernels->depthwise_int8 && params->window.kernel[0] == INT8_WINDOW_SIDE;
    return tern_holds_quantized(type) && params->is_quantized_gemm && has_kernel ? type : TERN_FLOAT32;
}

/* The rows of the FP32 form: one for each tap, and one for the bias. The int8 form fits in fewer. */
static int64_t kernel_rows(const tern_step *step) {
    return step->op == TERN_OP_POOL ? 0 : tern_shape_product(&step->inputs[TERN_WEIGHTS].view.shape, 2, 4) + 1;
}

size_t tern_cpu_tap_bytes(const tern_step *step) {
    return (size_t)((kernel_rows(step) + TERN_CPU_TAP_LISTS) * tern_cpu_tap_pitch(step)) * sizeof(float);
}

float *tern_cpu_tap_list(const tern_cpu_task *task, int list) {
    return task->packed + (kernel_rows(&task->step) + list) * tern_cpu_tap_pitch(&task->step);
}

/* The sum of (input - zero point) * weight is the sum of input * weight, if it starts from -zero point times the sum of
 * the weights. */
static void pack_int8(tern_cpu_task *task) {
    const tern_operand *inputs = task->step.inputs;
    const int64_t channels = out_dims(task)[1];
    const tern_array weights = tern_quantized_weights(inputs[TERN_WEIGHTS].constant);
    int8_t (*words)[INT8_PER_WORD] = (void *)task->packed;
    int32_t *starts = tern_cpu_integers(task->packed) + channels * TERN_BLOCK_ROWS * INT8_WINDOW_SIDE;
    float *scales = tern_cpu_tap_list(task, TERN_CPU_TAP_SCALES);
    float *bias = tern_cpu_tap_list(task, TERN_CPU_TAP_BIAS);
    TERN_EACH_INDEX (tap, &weights.view.shape) {
        int64_t channel = tap.at[0];
        int64_t row = tap.at[2];
        int64_t column = tap.at[3];
        int8_t weight = (int8_t)tern_array_real(&weights, tap.at);
        for (int64_t line = 0; line < TERN_BLOCK_ROWS; line++) {
            int64_t packed_row = line * INT8_WINDOW_SIDE + column;
            words[packed_row * channels + channel][line + row] = weight;
        }
        starts[channel] -= (int32_t)tern_stored_zero(&inputs[TERN_IN]) * weight;
    }
    for (int64_t channel = 0; channel < channels; channel++) {
        scales[channel] = inputs[TERN_IN].encoding.scale * tern_filter_scale(inputs[TERN_WEIGHTS].constant, channel);
    }
    tern_cpu_stage(task, TERN_BIAS, TERN_ROW_MAJOR, &bias);
}

/* The FP32 kernel reads an int8 input as plain integers, so its scale and zero point go into the weights and bias. */
static void fold_encoding(tern_cpu_task *task) {
    const tern_operand *input = &task->step.inputs[TERN_IN];
    const int64_t channels = out_dims(task)[1];
    float *bias = task->packed + (kernel_rows(&task->step) - 1) * channels;
    for (float *weight = task->packed; weight < bias; weight++) {
        *weight *= input->encoding.scale;
        int64_t channel = (weight - task->packed) % channels;
        bias[channel] -= *weight * tern_stored_zero(input);
    }
}

tern_status tern_cpu_pack_taps(tern_cpu_task *task, float *staging, tern_error *error) {
    const tern_type type = tern_cpu_tap_type(&task->step, task->options);
    if (type == TERN_QUANTIZED_TYPE) {
        pack_int8(task);
    }
    if (type == TERN_QUANTIZED_TYPE || task->step.op == TERN_OP_POOL) {
        return TERN_OK;
    }
    TERN_TRY(tern_cpu_depthwise.prepare(task, staging, error));
    if (task->step.inputs[TERN_IN].type == TERN_QUANTIZED_TYPE) {
        fold_encoding(task);
    }
    if (type == TERN_FLOAT16) { /* The conversion is in place. */
        task->kernels->narrow(&(tern_rows){(char *)task->packed, 0, {.type = TERN_FLOAT16}},
                              (tern_block){task->packed, 0, 1},
                              (tern_extent){1, kernel_rows(&task->step) * out_dims(task)[1]});
    }
    return TERN_OK;
}
