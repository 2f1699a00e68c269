#include "cpu/dense/gemm.h"

#include "cpu/dense/dense.h"
#include "cpu/dense/im2col.h"
#include "graph/quantization.h"
#include <string.h>

enum {
    STRIP_ROWS = 24,           /* Their sums wait on the stack for the epilogue. */
    CACHED_FLOATS = 48 * 1024, /* What can be counted on to stay in the second-level cache. */
    INT8_PER_STEP = 4
};

/* Partial sums in FP16 are only for a result in FP16, as on a GPU. */
tern_type tern_cpu_factor_type(const tern_step *step) {
    tern_type type = step->inputs[TERN_IN].type;
    if (step->op != TERN_OP_CONV && step->op != TERN_OP_MATMUL) {
        return TERN_FLOAT32;
    }
    if (type == TERN_FLOAT16) {
        return step->outputs->type == TERN_FLOAT16 ? TERN_FLOAT16 : TERN_FLOAT32;
    }
    bool takes_int8 =
        type == TERN_QUANTIZED_TYPE && step->params.dense.is_quantized_gemm && tern_cpu_has_int8_runs(step);
    return takes_int8 ? TERN_QUANTIZED_TYPE : TERN_FLOAT32;
}

typedef struct product {
    tern_cpu_layer layer;
    tern_type type;
    int64_t size; /* Of a factor, in bytes. */
    tern_panel_kernel *multiply;
    int64_t widest, panel_size;
    tern_runs runs;
    int64_t run_elements;
    bool has_patches, has_small_weights;
    tern_cpu_im2col patches;
    int64_t band_rows;

    /* During a run: */
    tern_layer_output output;
    bool requantizes;
    tern_requantizer requantizer;
    tern_row_source *source;
    int64_t stride;
} product;

/* A band stays in the cache while the weights pass by. The larger they are, the fewer times they should pass. */
static int64_t most_band_rows(const product *p, int64_t depth) {
    enum { LEAST_ROOM = 6 * 1024, FEW_ROWS = 24, LEAST_ROWS_FOR_LARGE_WEIGHTS = 60, MOST_ROWS = 240 };
    int64_t room = tern_clamp(p->layer.panels * TERN_PANEL * depth / 2, LEAST_ROOM, CACHED_FLOATS);
    int64_t row_floats =
        p->layer.groups * (p->has_patches ? tern_divide_up(depth * p->layer.channels, p->layer.depth) : depth);
    return tern_clamp(room / row_floats, p->has_small_weights ? FEW_ROWS : LEAST_ROWS_FOR_LARGE_WEIGHTS, MOST_ROWS);
}

static product plan_gemm(const tern_step *step, const tern_cpu_options *options) {
    const tern_low_precision_kernels *narrow = options->low_precision_kernels;
    product p = {.layer = tern_cpu_layer_of(step),
                 .type = tern_cpu_factor_type(step),
                 .multiply = options->kernels->multiply_panel,
                 .widest = options->kernels->panels,
                 .has_patches = step->op == TERN_OP_CONV && !tern_window_is_pointwise(&step->params.dense.window)};
    if (p.type != TERN_FLOAT32) {
        p.multiply = p.type == TERN_FLOAT16 ? narrow->multiply_halves : narrow->gemm_int8;
        p.widest = p.type == TERN_FLOAT16 ? narrow->half_panels : narrow->int8_panels;
    }
    p.size = (int64_t)tern_type_size(p.type);
    int64_t depth_in_floats = tern_divide_up(p.layer.depth * p.size, sizeof(float));
    p.has_small_weights = p.layer.panels * TERN_PANEL * depth_in_floats <= CACHED_FLOATS;
    p.band_rows = tern_cpu_even_band(p.layer.rows, most_band_rows(&p, depth_in_floats));
    p.run_elements = p.layer.depth;
    p.runs = (tern_runs){.counts = {1, 1}, .length = p.size == 1 ? depth_in_floats : p.layer.depth};
    if (p.has_patches) {
        p.patches = tern_cpu_plan_im2col(step, p.type, most_band_rows(&p, depth_in_floats));
        p.runs = p.patches.runs;
        p.run_elements = p.patches.run_elements;
        p.band_rows = p.patches.lines * p.patches.columns;
    }
    int64_t steps = p.runs.counts[0] * p.runs.counts[1] * p.runs.length;
    p.panel_size = tern_round_up(p.type == TERN_FLOAT16 ? steps * TERN_PANEL / 2 : steps * TERN_PANEL, TERN_PANEL);
    return p;
}

tern_needs tern_cpu_gemm_needs(const tern_step *step, const tern_target *target, const char *kernel,
                               tern_row_source *source) {
    enum { FEW_CHANNELS = 4 };
    product p = plan_gemm(step, tern_cpu_options_of(target));
    int64_t scratch = source ? p.band_rows * p.layer.groups * p.layer.depth : p.patches.scratch_floats;
    if (p.type != TERN_FLOAT32) {
        kernel = p.type == TERN_FLOAT16 ? "fp16 panels" : "8-bit panels";
    }
    tern_needs needs = tern_cpu_panel_needs(step, target, &p.layer, kernel, p.panel_size, scratch);
    if (p.type != TERN_FLOAT32) {
        needs.narrow |= 1 << TERN_IN;
    }
    if (p.has_patches && step->inputs[TERN_IN].view.shape.dims[1] <= FEW_CHANNELS) {
        needs.inputs[TERN_IN] = TERN_LAYOUT_ANY;
    }
    needs.packing = p.patches.is_planar;
    return needs;
}

/* ---- Packing ---- */

/* A sum of (level - zero) * weight starts from -zero times the sum of the weights. */
static void pack_scales(const tern_cpu_task *task, const product *p, int64_t panel, const float *levels) {
    const tern_operand *inputs = task->step.inputs;
    tern_cpu_span span = tern_cpu_span_at(&p->layer, 1, panel);
    float *scales = tern_cpu_list(task, &p->layer, TERN_CPU_SCALES, panel);
    int32_t *starts = tern_cpu_integers(tern_cpu_list(task, &p->layer, TERN_CPU_STARTS, panel));
    float totals[TERN_PANEL];
    task->kernels->fold(TERN_FOLD_SUM, totals, (tern_block){(float *)levels, TERN_PANEL, 1},
                        (tern_extent){p->layer.depth, TERN_PANEL}, false);
    for (int64_t i = 0; i < span.filters; i++) {
        scales[i] = inputs[TERN_IN].encoding.scale * tern_filter_scale(inputs[TERN_WEIGHTS].constant, span.filter + i);
        starts[i] = -(int32_t)tern_stored_zero(&inputs[TERN_IN]) * (int32_t)totals[i];
    }
}

/* `from` is [channel][tap][TERN_PANEL]. */
static void pack_panel(const tern_cpu_task *task, const product *p, float *to, const float *from) {
    int64_t taps = p->layer.depth / p->layer.channels;
    for (int64_t k = 0, run = 0, within = 0; k < p->layer.depth; k++) {
        int64_t source = p->patches.is_planar ? k : k % p->layer.channels * taps + k / p->layer.channels;
        const float *weights = from + source * TERN_PANEL;
        if (p->type == TERN_FLOAT32) {
            memcpy(to + k * TERN_PANEL, weights, TERN_PANEL * sizeof(float));
        } else if (p->type == TERN_FLOAT16) {
            tern_rows halves = {(char *)to + k * TERN_PANEL * p->size, 0, {.type = TERN_FLOAT16}};
            task->kernels->narrow(&halves, (tern_block){(float *)weights, 0, 1}, (tern_extent){1, TERN_PANEL});
        } else {
            int8_t *step = (int8_t *)(to + (run * p->runs.length + within / INT8_PER_STEP) * TERN_PANEL);
            for (int64_t i = 0; i < TERN_PANEL; i++) {
                step[i * INT8_PER_STEP + within % INT8_PER_STEP] = (int8_t)weights[i];
            }
        }
        if (++within < p->run_elements) {
            continue;
        }
        within = 0;
        run++;
    }
}

tern_status tern_cpu_prepare_gemm(tern_cpu_task *task, float *staging, tern_error *error) {
    static const float one = 1;
    product p = plan_gemm(&task->step, task->options);
    tern_array weights = *task->step.inputs[TERN_WEIGHTS].constant;
    if (p.type == TERN_QUANTIZED_TYPE) {
        weights.scales = &one;
        weights.scale_axis = -1;
    }
    bool is_in_order = p.type == TERN_FLOAT32 && (p.patches.is_planar || p.layer.depth == p.layer.channels);
    float *plain = staging + p.layer.depth * TERN_PANEL;
    (void)error;
    for (int64_t panel = 0; panel < p.layer.panels; panel++) {
        float *to = tern_cpu_panel(task, &p.layer, p.panel_size, panel);
        tern_cpu_read_panel(task, &p.layer, &weights, panel, is_in_order ? to : plain, staging);
        if (!is_in_order) {
            pack_panel(task, &p, to, plain);
        }
        if (p.type == TERN_QUANTIZED_TYPE) {
            pack_scales(task, &p, panel, plain);
        }
    }
    return TERN_OK;
}

/* ---- Running ---- */

static void find_rows(const tern_cpu_task *task, const product *p, int64_t band, int64_t *first, int64_t *count) {
    *first = band * p->band_rows;
    *count = tern_min(p->band_rows, p->layer.rows - *first);
    if (p->has_patches) {
        tern_cpu_patch_rows(task, &p->patches, band, first, count);
    }
}

static void gather(const tern_cpu_task *task, const void *context, int64_t band, float *scratch) {
    const product *p = context;
    int64_t first;
    int64_t rows;
    find_rows(task, p, band, &first, &rows);
    if (p->has_patches) {
        tern_cpu_gather_patch(task, &p->patches, band, scratch);
    }
    if (p->source) {
        p->source(task, first, rows, scratch);
    }
}

/* Whether the product can apply the whole epilogue, while its sums are still in registers. */
static bool finishes_itself(const product *p, const tern_layer_output *output) {
    const tern_epilogue *e = output->epilogue;
    if (output->columns % TERN_PANEL != 0) {
        return false;
    }
    if (p->type == TERN_QUANTIZED_TYPE) {
        return p->requantizes;
    }
    bool is_plain = output->result.storage.type == p->type &&
                    (!output->residual.data || output->residual.storage.type == p->type) && e->first.scale == 0 &&
                    e->middle.scale == 0 && e->last.scale == 0;
    return is_plain && (e->activation == TERN_FN_MOVE ||
                        (e->activation == TERN_FN_CLAMP && !(output->residual.data && e->residual_last)));
}

/* Large weights come from memory, so the next span is fetched. Small ones stay in the cache, and the next band is. */
static void look_ahead(const tern_cpu_task *task, const product *p, const tern_cpu_span *span, int64_t rows,
                       tern_panel_gemm *strip) {
    const tern_cpu_layer *layer = &p->layer;
    if (p->source || p->has_patches || !p->has_small_weights) {
        strip->ahead = tern_cpu_panel(task, layer, p->panel_size, (span->panel + span->panels) % layer->panels);
        strip->ahead_stride = p->panel_size;
        strip->prefetch_distance = tern_cpu_prefetch_distance(rows);
    } else {
        strip->ahead_stride = rows * p->runs.length / layer->panels;
        strip->ahead = (const float *)(strip->left + p->band_rows * p->stride) + span->panel * strip->ahead_stride;
        strip->prefetch_distance = tern_divide_up(2L * TERN_TILE_ROWS, layer->panels);
    }
}

static void fetch_rows(const tern_rows *all, int64_t columns, int64_t first, int64_t count) {
    enum { LINE_BYTES = 64 };
    int64_t bytes = columns * (int64_t)tern_type_size(all->storage.type);
    for (int64_t at = 0; all->data && at < bytes; at += LINE_BYTES) {
        for (int64_t row = first; row < first + count; row++) {
            __builtin_prefetch(all->data + row * all->stride + at, 0, 2);
        }
    }
}

static void finish_in_registers(const product *p, const tern_layer_output *output, int64_t first, tern_panel_gemm all) {
    tern_requantizer requantizer = p->requantizer;
    requantizer.scales = output->scales;
    requantizer.bias = output->bias;
    if (p->requantizes) {
        all.requantizer = &requantizer;
    } else {
        all.start = output->bias;
    }
    all.addend = output->residual.data ? output->residual.data + first * output->residual.stride : NULL;
    all.addend_stride = output->residual.stride / p->size;
    all.bounds = output->epilogue->activation == TERN_FN_CLAMP ? output->epilogue->arguments : NULL;
    all.result = output->result.data + first * output->result.stride;
    all.result_stride = output->result.stride / p->size;
    all.gives_halves = p->type == TERN_FLOAT16;
    fetch_rows(&output->residual, output->columns, first, all.rows);
    p->multiply(&all);
}

static void finish_in_strips(const tern_cpu_task *task, const product *p, const tern_layer_output *output,
                             int64_t first, tern_panel_gemm strip) {
    _Alignas(64) float sums[(STRIP_ROWS + TERN_TILE_ROWS) * TERN_MOST_PANELS * TERN_PANEL];
    const int64_t end = first + strip.rows;
    strip.result = sums;
    strip.result_stride = strip.panels * TERN_PANEL;
    for (; first < end; first += strip.rows) {
        strip.rows = end - first > STRIP_ROWS + TERN_TILE_ROWS ? STRIP_ROWS : end - first;
        if (p->type == TERN_FLOAT32) {
            fetch_rows(&output->result, output->columns, first, strip.rows);
        }
        fetch_rows(&output->residual, output->columns, first, strip.rows);
        p->multiply(&strip);
        task->kernels->finish(output, sums, strip.result_stride, first, strip.rows);
        strip.ahead += strip.rows / TERN_TILE_ROWS * p->panel_size / TERN_PANEL * strip.prefetch_distance / 2;
        if (strip.offsets) {
            strip.offsets += strip.rows;
        } else {
            strip.left += strip.rows * strip.stride;
        }
    }
}

static void multiply(const tern_cpu_task *task, const void *context, int64_t band, int64_t index, float *scratch) {
    const product *p = context;
    const tern_cpu_layer *layer = &p->layer;
    tern_cpu_span span = tern_cpu_span_at(layer, p->widest, index);
    tern_panel_gemm all = {.start = tern_cpu_list(task, layer, TERN_CPU_STARTS, span.panel),
                           .stride = p->stride,
                           .runs = p->runs,
                           .panel = tern_cpu_panel(task, layer, p->panel_size, span.panel),
                           .panels = span.panels,
                           .panel_stride = p->panel_size};
    int64_t first;
    find_rows(task, p, band, &first, &all.rows);
    all.left = p->source ? (const char *)scratch : (const char *)task->in[TERN_IN] + first * p->stride;
    if (p->has_patches) {
        tern_cpu_use_patch(scratch, &all);
    }
    all.left += span.group * (p->source ? layer->depth : layer->channels) * p->size;
    look_ahead(task, p, &span, all.rows, &all);

    tern_layer_output output = tern_cpu_span_output(&p->output, &span);
    if (finishes_itself(p, &output)) {
        finish_in_registers(p, &output, first, all);
    } else {
        finish_in_strips(task, p, &output, first, all);
    }
}

void tern_cpu_run_gemm(const tern_cpu_task *task, tern_row_source *source) {
    product p = plan_gemm(&task->step, task->options);
    int64_t bands = tern_divide_up(p.layer.rows, p.band_rows);
    p.source = source;
    p.output = tern_cpu_layer_output(task);
    if (p.type == TERN_QUANTIZED_TYPE) {
        p.output.scales = tern_cpu_list(task, &p.layer, TERN_CPU_SCALES, 0);
    }
    p.requantizes = tern_cpu_find_requantizer(task, &p.output, &p.requantizer);
    if (p.has_patches) {
        bands = out_dims(task)[0] * p.patches.down * p.patches.across;
    } else {
        p.stride =
            p.size * (source ? p.layer.groups * p.layer.depth : tern_cpu_row_stride(task, in_view(task, TERN_IN)));
    }
    tern_cpu_each_band(task, &(tern_cpu_bands){bands, tern_cpu_span_count(&p.layer, p.widest),
                                               p.band_rows * p.panel_size * tern_min(p.widest, p.layer.panels),
                                               source || p.has_patches ? gather : NULL, multiply, &p});
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    return tern_cpu_gemm_needs(step, target, "panels", NULL);
}

static void run(const tern_cpu_task *task) {
    tern_cpu_run_gemm(task, NULL);
}

const tern_cpu_primitive tern_cpu_gemm = {.needs = needs, .prepare = tern_cpu_prepare_gemm, .run = run};
