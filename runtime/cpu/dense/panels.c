/* Reads weights into panels, and runs the cache-blocked loop over bands and spans. panels.h draws both. */
#include "cpu/dense/panels.h"

#include <math.h>
#include <string.h>

/* A thread's scratch memory starts with the number of the band that it holds, in a cache line of its own. */
enum { HEADER = 16, NO_BAND = -1 };

tern_cpu_layer tern_cpu_layer_of(const tern_step *step) {
    const tern_shape *weights = &step->inputs[TERN_WEIGHTS].view.shape;
    bool is_matmul = step->op == TERN_OP_MATMUL;
    int filter_axis = is_matmul ? 1 : 0;
    int channel_axis = is_matmul ? 0 : 1;
    int64_t filters = weights->dims[filter_axis];
    int64_t groups = is_matmul ? 1 : step->params.dense.groups;
    return (tern_cpu_layer){.rows = tern_shape_elements(&step->outputs[0].view.shape) / filters,
                            .groups = groups,
                            .filters = filters / groups,
                            .channels = weights->dims[channel_axis],
                            .depth = tern_shape_elements(weights) / filters,
                            .panels = groups * tern_divide_up(filters / groups, TERN_PANEL)};
}

tern_needs tern_cpu_panel_needs(const tern_step *step, const tern_target *target, const tern_cpu_layer *layer,
                                const char *kernel, int64_t panel_size, int64_t scratch_per_thread) {
    tern_layout layout = step->op == TERN_OP_MATMUL ? TERN_LAYOUT_ROWS : TERN_LAYOUT_PIXELS;
    int64_t thread_floats = HEADER + tern_round_up(scratch_per_thread, HEADER);
    int64_t floats_per_panel = (int64_t)TERN_CPU_LISTS * TERN_PANEL + panel_size;
    return (tern_needs){.kernel = kernel,
                        .inputs = {layout, TERN_LAYOUT_PREPACKED, TERN_LAYOUT_PREPACKED, [TERN_RESIDUAL] = layout},
                        .outputs = {layout},
                        .low_precision = 1 << TERN_RESIDUAL | TERN_LOW_PRECISION_RESULT,
                        .scratch_bytes = (size_t)(target->threads * thread_floats) * sizeof(float),
                        .packed_bytes = (size_t)(layer->panels * floats_per_panel) * sizeof(float)};
}

int64_t tern_cpu_span_count(const tern_cpu_layer *layer, int64_t widest) {
    return layer->groups * tern_divide_up(tern_divide_up(layer->filters, TERN_PANEL), widest);
}

tern_cpu_span tern_cpu_span_at(const tern_cpu_layer *layer, int64_t widest, int64_t index) {
    int64_t panels = tern_divide_up(layer->filters, TERN_PANEL);
    int64_t spans = tern_divide_up(panels, widest);
    int64_t group = index / spans;
    int64_t within = index % spans;
    int64_t first = within * panels / spans;
    int64_t end = (within + 1) * panels / spans;
    return (tern_cpu_span){.group = group,
                           .panel = group * panels + first,
                           .panels = end - first,
                           .filter = group * layer->filters + first * TERN_PANEL,
                           .filters = tern_min(end * TERN_PANEL, layer->filters) - first * TERN_PANEL};
}

/* Writes a span's filters as FP32, one after another. Axis 0 of `all` counts the filters. */
static void read_filters(const tern_array *all, const tern_cpu_span *span, float *to) {
    tern_array some = tern_array_slice(all, 0, span->filter, span->filters, 1);
    tern_shape lines = TERN_SHAPE(span->filters, tern_shape_elements(&some.view.shape) / span->filters);
    if (!some.scales || some.scale_axis <= 0) {
        /* The copy is quicker with one long line for each filter, which scales along a later axis would rule out. */
        tern_view_reshape(&some.view, &lines, &some.view);
    }
    tern_array dense = tern_array_dense(TERN_FLOAT32, to, &some.view.shape);
    tern_array_copy(&dense, &some);
}

void tern_cpu_read_panel(const tern_cpu_task *task, const tern_cpu_layer *layer, const tern_array *weights,
                         int64_t panel, float *to, float *staging) {
    const tern_array *bias = task->step.inputs[TERN_BIAS].constant;
    tern_cpu_span span = tern_cpu_span_at(layer, 1, panel);
    if (bias) {
        read_filters(bias, &span, tern_cpu_list(task, layer, TERN_CPU_BIASES, panel));
    }

    tern_array by_filter =
        task->step.op == TERN_OP_MATMUL ? tern_array_permute(weights, (tern_order){{1, 0}}) : *weights;
    read_filters(&by_filter, &span, staging);

    /* Pad [filter][depth] to a whole panel, and transpose it. */
    memset(staging + span.filters * layer->depth, 0,
           (size_t)((TERN_PANEL - span.filters) * layer->depth) * sizeof(float));
    task->kernels->copy((tern_block){to, TERN_PANEL, 1}, (tern_block){staging, 1, layer->depth},
                        (tern_extent){layer->depth, TERN_PANEL});
}

tern_layer_output tern_cpu_layer_output(const tern_cpu_task *task) {
    const tern_step *step = &task->step;
    return (tern_layer_output){.epilogue = &step->params.dense.epilogue,
                               .bias = task->packed,
                               .finish = task->kernels->finish,
                               .result = tern_cpu_rows(task, step->outputs, task->out[0]),
                               .residual = tern_cpu_rows(task, &step->inputs[TERN_RESIDUAL], task->in[TERN_RESIDUAL])};
}

tern_layer_output tern_cpu_span_output(const tern_layer_output *whole, const tern_cpu_span *span) {
    tern_layer_output part = *whole;
    part.bias += span->panel * TERN_PANEL;
    if (part.scales) {
        part.scales += span->panel * TERN_PANEL;
    }
    part.result.data += span->filter * (int64_t)tern_type_size(part.result.storage.type);
    if (part.residual.data) {
        part.residual.data += span->filter * (int64_t)tern_type_size(part.residual.storage.type);
    }
    part.columns = span->filters;
    return part;
}

/* Quantising keeps the order of values, so a clamp before it equals a clamp to quantised bounds after it. */
bool tern_cpu_find_requantizer(const tern_cpu_task *task, const tern_layer_output *output, tern_requantizer *r) {
    const tern_epilogue *e = output->epilogue;
    const bool clamps = e->activation == TERN_FN_CLAMP;
    if (!task->options->low_precision_kernels->requantizes) {
        return false;
    }
    bool is_int8_to_int8 = output->scales && output->result.storage.type == TERN_QUANTIZED_TYPE;
    if (!is_int8_to_int8 || output->residual.data) {
        return false;
    }
    bool at_most_clamps = e->first.scale == 0 && (clamps || !tern_has_activation(e));
    if (!at_most_clamps) {
        return false;
    }
    float zero = output->result.storage.zero;
    float bounds[] = {-INFINITY, INFINITY};
    for (int i = 0; i < 2; i++) {
        if (clamps) {
            bounds[i] = nearbyintf(e->arguments[i] * e->last.inverse);
        }
        bounds[i] = zero + fminf(fmaxf(bounds[i], e->last.low), e->last.high);
    }
    *r = (tern_requantizer){output->scales,   output->bias,          e->last.inverse,
                            (tern_level)zero, (tern_level)bounds[0], (tern_level)bounds[1]};
    return true;
}

static int64_t *held_band(const tern_cpu_task *task, int thread) {
    size_t thread_bytes = task->step.needs.scratch_bytes / (size_t)task->threads;
    return (int64_t *)((char *)task->scratch + thread_bytes * (size_t)thread);
}

static void do_spans(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const tern_cpu_bands *bands = context;
    int64_t *held = held_band(task, thread);
    int64_t band = begin / bands->spans;
    int64_t span = begin % bands->spans;
    float *scratch = (float *)held + HEADER;
    for (; begin < end; begin++) {
        if (*held != band && bands->gather) {
            *held = band;
            bands->gather(task, bands->context, band, scratch);
        }
        bands->multiply(task, bands->context, band, span, scratch);
        span++;
        if (span == bands->spans) {
            span = 0;
            band++;
        }
    }
}

/* Threads that share a band each gather it for themselves, which costs less than waiting for each other. */
void tern_cpu_each_band(const tern_cpu_task *task, const tern_cpu_bands *bands) {
    for (int thread = 0; thread < task->threads; thread++) {
        *held_band(task, thread) = NO_BAND;
    }
    tern_cpu_parallel(task, do_spans, bands, bands->count * bands->spans, bands->cost / TERN_PANEL);
}
