/* block_matmul. Threads share the items, each of which is a band of rows by a span of panels. There are three methods:
 *
 *     8-bit rows   If the model allows it, the input is rounded first, and multiplied by the levels as bytes.
 *     by rows      A row or two of FP32 are multiplied as the weights are unpacked.
 *     widened      More rows repay widening each panel to FP32, for the usual microkernel. */
#include "cpu/dense/blocks.h"

#include "cpu/dense/panels.h"
#include "graph/blocks.h"

enum { SPAN_PANELS = 4, SPAN_FILTERS = SPAN_PANELS * TERN_PANEL, BAND_ROWS = 64, FEW_ROWS = 2 };

static tern_block_sizes sizes_of(const tern_step *step) {
    bool has_zeros = step->inputs[TERN_BLOCK_ZEROS].type != TERN_TYPE_UNKNOWN;
    return tern_sizes_of_blocks(&step->inputs[TERN_WEIGHTS].view.shape, step->params.dense.block_size, has_zeros);
}

static int64_t bias_bytes(const tern_block_sizes *sizes) {
    return sizes->panels * TERN_PANEL * (int64_t)sizeof(float);
}

tern_needs tern_cpu_block_weights_needs(const tern_step *step) {
    tern_block_sizes sizes = sizes_of(step);
    return (tern_needs){.inputs = {[TERN_WEIGHTS] = TERN_LAYOUT_PREPACKED,
                                   [TERN_BIAS] = TERN_LAYOUT_PREPACKED,
                                   [TERN_BLOCK_SCALES] = TERN_LAYOUT_PREPACKED,
                                   [TERN_BLOCK_ZEROS] = TERN_LAYOUT_PREPACKED},
                        .outputs = {TERN_LAYOUT_ROWS},
                        .packed_bytes =
                            (size_t)(bias_bytes(&sizes) + sizes.level_bytes + sizes.scale_bytes + sizes.zero_bytes),
                        .packing = {.layout = "4-bit panels"}};
}

static tern_block_panel panel_at(const tern_cpu_task *task, const tern_block_sizes *sizes, int64_t panel) {
    const char *levels = (const char *)task->packed + bias_bytes(sizes);
    const char *scales = levels + sizes->level_bytes;
    const char *zeros = scales + sizes->scale_bytes;
    const int64_t first_block = panel * sizes->blocks * TERN_PANEL;
    return (tern_block_panel){.levels = (const uint32_t *)levels + panel * sizes->words * TERN_PANEL,
                              .scales = (const float *)scales + first_block,
                              .zeros = sizes->zero_bytes ? (const uint8_t *)zeros + first_block : NULL,
                              .chunks = sizes->words * TERN_WORD_LEVELS / TERN_CHUNK_LEVELS,
                              .block_shift =
                                  __builtin_ctz((unsigned)task->step.params.dense.block_size / TERN_CHUNK_LEVELS)};
}

tern_block_panel tern_cpu_block_panel(const tern_cpu_task *task, int64_t panel) {
    tern_block_sizes sizes = sizes_of(&task->step);
    return panel_at(task, &sizes, panel);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): every method's `prepare` has this type. */
tern_status tern_cpu_pack_blocks(tern_cpu_task *task, float *staging, tern_error *error) {
    (void)staging, (void)error;
    const tern_operand *in = task->step.inputs;
    tern_block_panel first = tern_cpu_block_panel(task, 0);
    if (in[TERN_BIAS].constant) {
        tern_array to = tern_array_dense(TERN_FLOAT32, task->packed, &in[TERN_BIAS].view.shape);
        tern_array_copy(&to, in[TERN_BIAS].constant);
    }
    tern_pack_block_levels(in[TERN_WEIGHTS].constant, (void *)first.levels);
    tern_pack_block_scales(in[TERN_BLOCK_SCALES].constant, (void *)first.scales);
    tern_file_forget(in[TERN_BLOCK_SCALES].constant->mapped);
    if (first.zeros) {
        tern_pack_block_zeros(in[TERN_BLOCK_ZEROS].constant, (void *)first.zeros);
    }
    return TERN_OK;
}

typedef struct product {
    tern_block_sizes sizes;
    int64_t filters, depth, rows, spans;
    tern_rounded_kernel *multiply_rounded; /* NULL unless the rows are rounded. */
} product;

static product describe(const tern_step *step, const tern_cpu_options *options) {
    const int64_t *weight_dims = step->inputs[TERN_WEIGHTS].view.shape.dims;
    product p = {.sizes = sizes_of(step), .filters = weight_dims[0], .depth = 2 * weight_dims[1]};
    p.rows = tern_shape_elements(&step->outputs[0].view.shape) / p.filters;
    p.spans = tern_divide_up(p.filters, SPAN_FILTERS);
    if (step->params.dense.may_round_input) {
        p.multiply_rounded = options->low_precision_kernels->multiply_rounded;
        p.multiply_rounded = p.multiply_rounded ? p.multiply_rounded : options->kernels->blocks->multiply_rounded;
    }
    return p;
}

static const float *input_row(const tern_cpu_task *task, int64_t row) {
    return task->in[TERN_IN] + row * tern_view_row_stride(in_view(task, TERN_IN));
}

static tern_rounded_chunk *rounded_row(const tern_cpu_task *task, const product *p, int64_t row) {
    return (tern_rounded_chunk *)task->scratch + row * (p->depth / TERN_CHUNK_LEVELS);
}

static void round_rows(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const product *p = context;
    (void)thread;
    for (int64_t row = begin; row < end; row++) {
        task->kernels->blocks->round_row(rounded_row(task, p, row), input_row(task, row), p->depth / TERN_CHUNK_LEVELS);
    }
}

static void multiply_widened(const tern_cpu_task *task, const product *p, const tern_block_panel *panel,
                             tern_block sums, int64_t first, int64_t rows, int thread) {
    float *wide = (float *)task->scratch + thread * p->depth * TERN_PANEL;
    task->kernels->blocks->widen(wide, panel);
    task->kernels->multiply_panel(
        &(tern_panel_gemm){.start = tern_cpu_zeros,
                           .result = sums.data,
                           .result_stride = sums.row_stride,
                           .left = (const char *)input_row(task, first),
                           .stride = tern_view_row_stride(in_view(task, TERN_IN)) * (int64_t)sizeof(float),
                           .rows = rows,
                           .runs = {.counts = {1, 1}, .length = p->depth},
                           .panel = wide,
                           .panels = 1,
                           .ahead = wide});
}

static void multiply_panel(const tern_cpu_task *task, const product *p, const tern_block_panel *panel, tern_block sums,
                           int64_t first, int64_t rows, int thread) {
    if (p->multiply_rounded) {
        p->multiply_rounded(sums, panel, rounded_row(task, p, first), rows);
    } else if (p->rows > FEW_ROWS) {
        multiply_widened(task, p, panel, sums, first, rows, thread);
    } else {
        for (int64_t row = 0; row < rows; row++) {
            task->kernels->blocks->multiply_row(sums.data + row * sums.row_stride, panel, input_row(task, first + row));
        }
    }
}

static void multiply_items(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const product *p = context;
    const tern_layer_output whole = tern_cpu_layer_output(task);
    _Alignas(64) float sums[BAND_ROWS * SPAN_FILTERS];
    for (int64_t item = begin; item < end; item++) {
        int64_t first = item / p->spans * BAND_ROWS;
        int64_t rows = tern_min(BAND_ROWS, p->rows - first);
        tern_cpu_span span = {.panel = item % p->spans * SPAN_PANELS};
        span.filter = span.panel * TERN_PANEL;
        span.filters = tern_min(SPAN_FILTERS, p->filters - span.filter);
        span.panels = tern_divide_up(span.filters, TERN_PANEL);
        for (int64_t i = 0; i < span.panels; i++) {
            tern_block_panel panel = panel_at(task, &p->sizes, span.panel + i);
            multiply_panel(task, p, &panel, (tern_block){sums + i * TERN_PANEL, SPAN_FILTERS, 1}, first, rows, thread);
        }
        tern_layer_output output = tern_cpu_span_output(&whole, &span);
        task->kernels->finish(&output, sums, SPAN_FILTERS, first, rows);
    }
}

static void run(const tern_cpu_task *task) {
    product p = describe(&task->step, task->options);
    if (p.multiply_rounded) {
        tern_cpu_parallel(task, round_rows, &p, p.rows, p.depth);
    }
    int64_t items = tern_divide_up(p.rows, BAND_ROWS) * p.spans;
    tern_cpu_parallel(task, multiply_items, &p, items, tern_min(p.rows, BAND_ROWS) * p.depth * SPAN_PANELS);
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    product p = describe(step, tern_cpu_options_of(target));
    tern_needs needs = tern_cpu_block_weights_needs(step);
    needs.inputs[TERN_IN] = TERN_LAYOUT_ROWS;
    needs.inputs[TERN_RESIDUAL] = TERN_LAYOUT_ROWS;
    needs.low_precision = 1 << TERN_RESIDUAL | TERN_LOW_PRECISION_RESULT;
    needs.constant_bytes_read = needs.packed_bytes;
    needs.kernel = "4-bit panels";
    if (p.multiply_rounded) {
        needs.kernel = "4-bit panels by 8-bit rows";
        needs.scratch_bytes = (size_t)(p.rows * p.depth / TERN_CHUNK_LEVELS) * sizeof(tern_rounded_chunk);
    } else if (p.rows > FEW_ROWS) {
        needs.scratch_bytes = (size_t)(target->threads * p.depth * TERN_PANEL) * sizeof(float);
    }
    return needs;
}

const tern_cpu_primitive tern_cpu_block_matmul = {.needs = needs, .prepare = tern_cpu_pack_blocks, .run = run};
