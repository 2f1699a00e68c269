#include "cpu/product.h"
#include "cpu/dense.h"

enum {
    STRIP_ROWS = 24,          /* Their sums wait on the stack for the epilogue. */
    CACHED_FLOATS = 48 * 1024 /* What can be counted on to stay in the second-level cache. */
};

static bool has_small_weights(const tern_cpu_layer *layer) {
    return layer->panels * TERN_PANEL * layer->depth <= CACHED_FLOATS;
}

/* A band stays in the cache while the weights pass by. The larger they are, the fewer times they should pass. */
static int64_t band_rows(const tern_cpu_layer *layer) {
    int64_t room = tern_min(tern_max(layer->panels * TERN_PANEL * layer->depth / 2, 6 * 1024L), CACHED_FLOATS);
    int64_t most = tern_min(tern_max(room / (layer->groups * layer->depth), has_small_weights(layer) ? 24 : 60), 240);
    return tern_cpu_even_band(layer->rows, most);
}

tern_needs tern_cpu_product_needs(const tern_step *step, const tern_target *target, const char *kernel,
                                  tern_row_source *source) {
    tern_cpu_layer layer = tern_cpu_layer_of(step);
    return tern_cpu_panel_needs(step, target, kernel, layer.depth * TERN_PANEL,
                                source ? band_rows(&layer) * layer.groups * layer.depth : 0);
}

tern_status tern_cpu_prepare_product(tern_cpu_task *task, float *staging, tern_error *error) {
    tern_cpu_layer layer = tern_cpu_layer_of(&task->step);
    int64_t size = layer.depth * TERN_PANEL;
    int64_t taps = layer.depth / layer.channels;
    (void)error;
    for (int64_t panel = 0; panel < layer.panels; panel++) {
        float *to = tern_cpu_panel(task, &layer, size, panel);
        tern_cpu_read_panel(task, panel, taps > 1 ? staging + size : to, staging);
        for (int64_t tap = 0; tap < taps && taps > 1; tap++)
            task->kernels->copy((tern_block){to + tap * layer.channels * TERN_PANEL, TERN_PANEL, 1},
                                (tern_block){staging + size + tap * TERN_PANEL, taps * TERN_PANEL, 1},
                                (tern_extent){layer.channels, TERN_PANEL});
    }
    return TERN_OK;
}

typedef struct product {
    tern_cpu_layer layer;
    tern_panel_output output;
    tern_row_source *source;
    int64_t band_rows, stride;
} product;

static int64_t rows_in(const product *p, int64_t band) {
    return tern_min(p->band_rows, p->layer.rows - band * p->band_rows);
}

static void gather(const tern_cpu_task *task, const void *context, int64_t band, float *scratch) {
    const product *p = context;
    p->source(task, band * p->band_rows, rows_in(p, band), scratch);
}

/* Whether the product can apply the whole epilogue, while its sums are still in registers. */
static bool finishes_itself(const tern_panel_output *output) {
    const tern_epilogue *e = output->epilogue;
    return output->columns == TERN_PANEL &&
           (e->activation == TERN_FN_MOVE ||
            (e->activation == TERN_FN_CLAMP && !(output->residual && e->residual_last)));
}

/* Large weights come from memory, so the next panel is fetched. Small ones stay in the cache, and the next band is. */
static void look_ahead(const tern_cpu_task *task, const product *p, int64_t panel, tern_panel_product *strip) {
    const tern_cpu_layer *layer = &p->layer;
    int64_t size = layer->depth * TERN_PANEL;
    if (p->source || !has_small_weights(layer)) {
        strip->ahead = tern_cpu_panel(task, layer, size, panel + 1 < layer->panels ? panel + 1 : 0);
        strip->pace = tern_cpu_pace(strip->rows);
    } else {
        strip->ahead = strip->left + p->band_rows * p->stride + panel * strip->rows * layer->depth / layer->panels;
        strip->pace = tern_divide_up(2L * TERN_TILE_ROWS, layer->panels);
    }
}

static void fetch_rows(const float *data, int64_t stride, int64_t first, int64_t count) {
    for (int64_t row = first; data && row < first + count; row++) __builtin_prefetch(data + row * stride, 0, 2);
}

static void multiply(const tern_cpu_task *task, const void *context, int64_t band, int64_t panel, float *scratch) {
    const product *p = context;
    const tern_cpu_layer *layer = &p->layer;
    int64_t first = band * p->band_rows, rows = rows_in(p, band);
    const float *left = p->source ? scratch : task->in[TERN_IN] + first * p->stride;
    if (layer->groups > 1) left += panel / (layer->panels / layer->groups) * layer->depth;

    _Alignas(64) float sums[(STRIP_ROWS + TERN_TILE_ROWS) * TERN_PANEL];
    tern_panel_output output = tern_cpu_panel_output(&p->output, layer, panel);
    tern_panel_product strip = {.start = tern_cpu_zeros,
                                .result = sums,
                                .result_stride = TERN_PANEL,
                                .left = left,
                                .stride = p->stride,
                                .rows = rows,
                                .depth = layer->depth,
                                .panel = tern_cpu_panel(task, layer, layer->depth * TERN_PANEL, panel)};
    if (finishes_itself(&output)) {
        strip.start = output.bias;
        strip.addend = output.residual ? output.residual + first * output.residual_stride : NULL;
        strip.addend_stride = output.residual_stride;
        strip.bounds = output.epilogue->activation == TERN_FN_CLAMP ? output.epilogue->arguments : NULL;
        strip.result = output.result + first * output.stride;
        strip.result_stride = output.stride;
        look_ahead(task, p, panel, &strip);
        fetch_rows(output.residual, output.residual_stride, first, rows);
        task->kernels->multiply_panel(&strip);
        return;
    }
    for (int64_t done = 0; done < rows; done += strip.rows) {
        strip.left = left + done * p->stride;
        strip.rows = rows - done > STRIP_ROWS + TERN_TILE_ROWS ? STRIP_ROWS : rows - done;
        look_ahead(task, p, panel, &strip);
        fetch_rows(output.result, output.stride, first + done, strip.rows);
        fetch_rows(output.residual, output.residual_stride, first + done, strip.rows);
        task->kernels->multiply_panel(&strip);
        task->kernels->finish_panel(&output, sums, first + done, strip.rows);
    }
}

void tern_cpu_run_product(const tern_cpu_task *task, tern_row_source *source) {
    product p = {.layer = tern_cpu_layer_of(&task->step), .output = tern_cpu_layer_output(task), .source = source};
    p.band_rows = band_rows(&p.layer);
    p.stride = source ? p.layer.groups * p.layer.depth : tern_cpu_row_stride(task, in_view(task, TERN_IN));
    tern_cpu_each_band(task, &(tern_cpu_bands){tern_divide_up(p.layer.rows, p.band_rows), p.layer.panels,
                                               p.band_rows * p.layer.depth * TERN_PANEL, source ? gather : NULL,
                                               multiply, &p});
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    return tern_cpu_product_needs(step, target, "panels", NULL);
}

static void run(const tern_cpu_task *task) { tern_cpu_run_product(task, NULL); }

const tern_cpu_primitive tern_cpu_product = {.needs = needs, .prepare = tern_cpu_prepare_product, .run = run};
