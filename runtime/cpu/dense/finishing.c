/* Chooses the kernel that applies a layer's epilogue. Some processors have faster ones for FP16 and for int8. */
#include "cpu/dense/panels.h"

static bool has_residual_unlike_result(const tern_layer_output *output) {
    return output->residual.data &&
           (output->residual.storage.type != output->result.storage.type || output->epilogue->residual_multiplies);
}

static bool suits_halves(const tern_layer_output *output) {
    const tern_epilogue *e = output->epilogue;
    bool quantizes = e->first.scale != 0 || e->middle.scale != 0 || e->last.scale != 0;
    return output->result.storage.type == TERN_FLOAT16 && !quantizes && tern_has_half_activation(e->activation);
}

static bool suits_levels(const tern_layer_output *output) {
    const tern_epilogue *e = output->epilogue;
    if (output->result.storage.type != TERN_QUANTIZED_TYPE || e->first.scale == 0) {
        return false;
    }
    if (!output->residual.data) {
        return true;
    }
    return e->residual_last ? e->middle.scale != 0 : e->activation == TERN_FN_CLAMP || !tern_has_activation(e);
}

/* Runs the general epilogue on every level of the first requantisation, up to the next one. */
static void tabulate_activation(const tern_cpu_task *task, const tern_layer_output *output, tern_level_table *table) {
    enum { LEVELS = TERN_COUNT(table->results) };
    const tern_epilogue *e = output->epilogue;
    float values[LEVELS];
    for (int level = 0; level < LEVELS; level++) {
        float multiple = e->first.low + (float)level;
        values[level] = (multiple < e->first.high ? multiple : e->first.high) * e->first.scale;
    }
    tern_epilogue activation = {e->activation, {e->arguments[0], e->arguments[1]}, .last = e->last};
    tern_layer_output rows = {.epilogue = &activation,
                              .bias = tern_cpu_zeros,
                              .result = {(char *)table->results, TERN_PANEL, output->result.storage},
                              .columns = TERN_PANEL};
    if (output->residual.data) {
        activation.last = e->middle;
        rows.result.storage.zero = tern_inner_zero(&e->middle);
    }
    task->kernels->finish(&rows, values, TERN_PANEL, 0, LEVELS / TERN_PANEL);
}

void tern_cpu_choose_finish(const tern_cpu_task *task, tern_type factors, tern_layer_output *output,
                            tern_level_table *table) {
    const tern_low_precision_kernels *kernels = task->options->low_precision_kernels;
    if (has_residual_unlike_result(output)) {
        return;
    }
    if (factors == TERN_FLOAT16 && suits_halves(output)) {
        output->finish = kernels->finish_halves;
    }
    if (factors == TERN_QUANTIZED_TYPE && kernels->finish_levels && suits_levels(output)) {
        output->finish = kernels->finish_levels;
        if (!output->residual.data || output->epilogue->residual_last) {
            tabulate_activation(task, output, table);
            output->activation = table;
        }
    }
}
