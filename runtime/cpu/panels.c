#include "cpu/panels.h"

#include <string.h>

/* A thread's scratch memory starts with the band that it holds, in a cache line of its own. */
enum { HEADER = 16 };

tern_cpu_layer tern_cpu_layer_of(const tern_step *step) {
    const tern_shape *weights = &step->inputs[TERN_WEIGHTS].view.shape;
    bool is_matmul = step->op == TERN_OP_MATMUL;
    int64_t filters = weights->dims[is_matmul];
    int64_t groups = is_matmul ? 1 : step->params.dense.groups;
    return (tern_cpu_layer){.rows = tern_shape_elements(&step->outputs[0].view.shape) / filters,
                            .groups = groups,
                            .filters = filters / groups,
                            .channels = weights->dims[!is_matmul],
                            .depth = tern_shape_elements(weights) / filters,
                            .panels = groups * tern_divide_up(filters / groups, TERN_PANEL)};
}

tern_needs tern_cpu_panel_needs(const tern_step *step, const tern_target *target, const char *kernel,
                                int64_t panel_size, int64_t scratch_per_thread) {
    tern_layout layout = step->op == TERN_OP_MATMUL ? TERN_LAYOUT_ROWS : TERN_LAYOUT_PIXELS;
    return (tern_needs){
        .kernel = kernel,
        .inputs = {layout, TERN_LAYOUT_PREPACKED, TERN_LAYOUT_PREPACKED, [TERN_RESIDUAL] = layout},
        .outputs = {layout},
        .scratch_bytes =
            (size_t)(target->threads * (HEADER + tern_round_up(scratch_per_thread, HEADER))) * sizeof(float),
        .packed_bytes = (size_t)(tern_cpu_layer_of(step).panels * (TERN_PANEL + panel_size)) * sizeof(float)};
}

typedef struct span {
    int64_t first, count;
} span;

static span filters_in(const tern_cpu_layer *layer, int64_t panel) {
    int64_t group = layer->groups > 1 ? panel / (layer->panels / layer->groups) : 0;
    int64_t within = (group ? panel - group * (layer->panels / layer->groups) : panel) * TERN_PANEL;
    return (span){group * layer->filters + within, tern_min(TERN_PANEL, layer->filters - within)};
}

static void read_filters(const tern_array *all, span filters, float *to) {
    tern_array some = tern_array_slice(all, 0, filters.first, filters.count, 1);
    tern_shape lines = TERN_SHAPE(filters.count, tern_shape_elements(&some.view.shape) / filters.count);
    if (!some.scales || some.scale_axis <= 0)
        tern_view_reshape(&some.view, &lines, &some.view); /* Long lines are quick. */
    tern_array dense = tern_array_dense(TERN_FLOAT32, to, &some.view.shape);
    tern_array_copy(&dense, &some);
}

void tern_cpu_read_panel(const tern_cpu_task *task, int64_t panel, float *to, float *staging) {
    const tern_operand *inputs = task->step.inputs;
    tern_cpu_layer layer = tern_cpu_layer_of(&task->step);
    span filters = filters_in(&layer, panel);
    if (inputs[TERN_BIAS].constant)
        read_filters(inputs[TERN_BIAS].constant, filters, task->packed + panel * TERN_PANEL);

    tern_array weights = *inputs[TERN_WEIGHTS].constant;
    if (task->step.op == TERN_OP_MATMUL) weights = tern_array_permute(&weights, (tern_order){{1, 0}});
    read_filters(&weights, filters, staging);
    memset(staging + filters.count * layer.depth, 0,
           (size_t)((TERN_PANEL - filters.count) * layer.depth) * sizeof(float));
    task->kernels->copy((tern_block){to, TERN_PANEL, 1}, (tern_block){staging, 1, layer.depth},
                        (tern_extent){layer.depth, TERN_PANEL});
}

tern_panel_output tern_cpu_layer_output(const tern_cpu_task *task) {
    const float *residual = task->in[TERN_RESIDUAL];
    return (tern_panel_output){.epilogue = &task->step.params.dense.epilogue,
                               .bias = task->packed,
                               .result = task->out[0],
                               .stride = tern_cpu_row_stride(task, out_view(task, 0)),
                               .residual = residual,
                               .residual_stride =
                                   residual ? tern_cpu_row_stride(task, in_view(task, TERN_RESIDUAL)) : 0};
}

tern_panel_output tern_cpu_panel_output(const tern_panel_output *whole, const tern_cpu_layer *layer, int64_t panel) {
    span filters = filters_in(layer, panel);
    tern_panel_output part = *whole;
    part.bias += panel * TERN_PANEL;
    part.result += filters.first;
    if (part.residual) part.residual += filters.first;
    part.columns = filters.count;
    return part;
}

static int64_t *held_band(const tern_cpu_task *task, int thread) {
    return (int64_t *)((char *)task->scratch + task->step.needs.scratch_bytes / (size_t)task->threads * (size_t)thread);
}

static void do_panels(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const tern_cpu_bands *bands = context;
    int64_t *held = held_band(task, thread);
    int64_t band = begin / bands->panels;
    int64_t panel = begin % bands->panels;
    float *scratch = (float *)held + HEADER;
    for (; begin < end; begin++) {
        if (*held != band && bands->gather) bands->gather(task, bands->context, *held = band, scratch);
        bands->multiply(task, bands->context, band, panel, scratch);
        if (++panel == bands->panels) {
            panel = 0;
            band++;
        }
    }
}

/* Threads that share a band each gather it for themselves, which costs less than waiting for each other. */
void tern_cpu_each_band(const tern_cpu_task *task, const tern_cpu_bands *bands) {
    for (int thread = 0; thread < task->threads; thread++) *held_band(task, thread) = -1;
    tern_cpu_parallel(task, do_panels, bands, bands->count * bands->panels, bands->cost / TERN_PANEL);
}
