/* Convolutions and matmuls as a cache-blocked GEMM on packed panels, in FP32, FP16 or int8. panels.h draws the
 * blocking.
 *
 * The left operand has one of three origins: the input as it lies (1x1 layers and matmuls), the input's windows
 * (im2col.h), or a loader that computes a band of rows at a time (deformable and separable convolutions).
 *
 * A panel holds the weights of 16 filters for one depth step after another. A depth step is one FP32 or FP16 weight of
 * each filter, or four int8 weights, since the dot-product instructions take four at once:
 *
 *     FP32, FP16   k0[f0 .. f15]  k1[f0 .. f15] ...
 *     int8         f0[k0 .. k3] f1[k0 .. k3] .. f15[k0 .. k3]   f0[k4 .. k7] .. f15[k4 .. k7] ...
 *
 * In int8, each run of the left operand (see tern_runs) starts a new depth step, and zeros pad its last one. */
#include "cpu/dense/gemm.h"

#include "cpu/dense/dense.h"
#include "cpu/dense/im2col.h"
#include "cpu/dense/winograd_tiling.h"
#include "graph/quantization.h"
#include <string.h>

enum {
    STRIP_ROWS = 24,           /* The rows whose sums wait on the stack for a separate epilogue. */
    CACHED_FLOATS = 48 * 1024, /* What can be counted on to stay in the second-level cache. */
    INT8_PER_DEPTH_STEP = 4
};

/* The FP16 microkernel sums partly in FP16, so it serves only a result that is FP16 anyway, as on a GPU. */
tern_type tern_cpu_factor_type(const tern_step *step) {
    tern_type type = step->inputs[TERN_IN].type;
    if (step->op != TERN_OP_CONV && step->op != TERN_OP_MATMUL) {
        return TERN_FLOAT32;
    }
    if (type == TERN_FLOAT16) {
        return step->outputs->type == TERN_FLOAT16 ? TERN_FLOAT16 : TERN_FLOAT32;
    }
    bool takes_int8 =
        tern_holds_quantized(type) && step->params.dense.is_quantized_gemm && tern_cpu_has_int8_runs(step);
    return takes_int8 ? type : TERN_FLOAT32;
}

typedef struct gemm_plan {
    tern_cpu_layer layer;
    tern_type type; /* Of both factors. */
    int64_t element_bytes;
    tern_panel_kernel *microkernel;
    int64_t widest;         /* The most panels in a span. */
    int64_t panel_size;     /* In floats. */
    tern_runs runs;         /* Where the elements of one row of the left operand lie. */
    int64_t run_elements;   /* In each run, not counting int8's padding. */
    bool has_small_weights; /* Whether all of them stay in the cache. */
    bool uses_im2col;
    tern_cpu_im2col im2col; /* All zeros unless it is used. */
    int64_t band_rows;

    /* The rest are set only for a run. */
    tern_layer_output output;
    bool requantizes; /* Whether the microkernel writes int8 results, by way of `requantizer`. */
    tern_requantizer requantizer;
    tern_row_source *source;
    int64_t left_stride; /* Between rows of the left operand, in bytes. It is 0 with im2col, which lists its rows. */
} gemm_plan;

/* A band stays in the cache while all the weights stream past it. So larger weights get larger bands, and stream past
 * fewer times. */
static int64_t most_band_rows(const gemm_plan *p, int64_t depth_in_floats) {
    enum { LEAST_ROOM = 6 * 1024, FEW_ROWS = 24, LEAST_ROWS_FOR_LARGE_WEIGHTS = 60, MOST_ROWS = 240 };
    int64_t weight_floats = p->layer.panels * TERN_PANEL * depth_in_floats;
    int64_t room = tern_clamp(weight_floats / 2, LEAST_ROOM, CACHED_FLOATS);
    int64_t group_floats = depth_in_floats;
    if (p->uses_im2col) { /* Windows overlap, so a row adds only about one pixel, and not one for each tap. */
        group_floats = tern_divide_up(depth_in_floats * p->layer.channels, p->layer.depth);
    }
    int64_t row_floats = p->layer.groups * group_floats;
    return tern_clamp(room / row_floats, p->has_small_weights ? FEW_ROWS : LEAST_ROWS_FOR_LARGE_WEIGHTS, MOST_ROWS);
}

static gemm_plan plan_gemm(const tern_step *step, const tern_cpu_options *options) {
    const tern_low_precision_kernels *low_precision = options->low_precision_kernels;
    gemm_plan p = {.layer = tern_cpu_layer_of(step),
                   .type = tern_cpu_factor_type(step),
                   .microkernel = options->kernels->multiply_panel,
                   .widest = options->kernels->panels,
                   .uses_im2col = step->op == TERN_OP_CONV && step->method != TERN_CPU_GEMM_BY_CHANNEL &&
                                  !tern_window_is_pointwise(&step->params.dense.window)};
    if (p.type != TERN_FLOAT32) {
        p.microkernel = p.type == TERN_FLOAT16 ? low_precision->multiply_halves : low_precision->gemm_int8;
        p.widest = p.type == TERN_FLOAT16 ? low_precision->half_panels : low_precision->int8_panels;
    }
    p.element_bytes = (int64_t)tern_type_size(p.type);
    int64_t depth_in_floats = tern_divide_up(p.layer.depth * p.element_bytes, sizeof(float));
    p.has_small_weights = p.layer.panels * TERN_PANEL * depth_in_floats <= CACHED_FLOATS;
    p.band_rows = tern_cpu_even_band(p.layer.rows, most_band_rows(&p, depth_in_floats));
    p.run_elements = p.layer.depth;
    bool is_int8 = p.element_bytes == 1;
    p.runs = (tern_runs){.counts = {1, 1}, .length = is_int8 ? depth_in_floats : p.layer.depth};
    if (p.uses_im2col) {
        p.im2col = tern_cpu_plan_im2col(step, p.type, most_band_rows(&p, depth_in_floats));
        p.runs = p.im2col.runs;
        p.run_elements = p.im2col.run_elements;
        p.band_rows = p.im2col.lines * p.im2col.columns;
    }
    int64_t depth_steps = p.runs.counts[0] * p.runs.counts[1] * p.runs.length;
    int64_t panel_floats = p.type == TERN_FLOAT16 ? depth_steps * TERN_PANEL / 2 : depth_steps * TERN_PANEL;
    p.panel_size = tern_round_up(panel_floats, TERN_PANEL);
    return p;
}

tern_needs tern_cpu_gemm_needs(const tern_step *step, const tern_target *target, const char *kernel,
                               tern_row_source *source) {
    enum { FEW_CHANNELS = 4 };
    gemm_plan p = plan_gemm(step, tern_cpu_options_of(target));
    int64_t scratch = source ? p.band_rows * p.layer.groups * p.layer.depth : p.im2col.scratch_floats;
    if (p.type != TERN_FLOAT32) {
        kernel = p.type == TERN_FLOAT16 ? "fp16 panels" : "8-bit panels";
    }
    tern_needs needs = tern_cpu_panel_needs(step, target, &p.layer, kernel, p.panel_size, scratch);
    if (p.type != TERN_FLOAT32) {
        needs.low_precision |= 1 << TERN_IN;
    }
    /* With so few channels, as in a model's first layer, im2col always copies its input, and from any layout. */
    if (p.uses_im2col && step->inputs[TERN_IN].view.shape.dims[1] <= FEW_CHANNELS) {
        needs.inputs[TERN_IN] = TERN_LAYOUT_ANY;
    }
    int64_t padded_run = tern_holds_quantized(p.type) ? p.run_elements : 0; /* Only int8 pads each run. */
    needs.packing = (tern_packing){"panels", {p.type, p.layer.groups, p.im2col.is_planar, padded_run}};
    return needs;
}

/* ---- Packing ---- */

/* Fills an int8 panel's scales and starts. The sum of (input - zero point) * weight is the sum of input * weight, if it
 * starts from -zero point times the sum of the weights. */
static void pack_scales(const tern_cpu_task *task, const gemm_plan *p, int64_t panel, const float *weights) {
    const tern_operand *inputs = task->step.inputs;
    tern_cpu_span span = tern_cpu_span_at(&p->layer, 1, panel);
    float *scales = tern_cpu_list(task, &p->layer, TERN_CPU_SCALES, panel);
    int32_t *starts = tern_cpu_integers(tern_cpu_list(task, &p->layer, TERN_CPU_STARTS, panel));
    float totals[TERN_PANEL];
    task->kernels->fold(TERN_FOLD_SUM, totals, (tern_block){(float *)weights, TERN_PANEL, 1},
                        (tern_extent){p->layer.depth, TERN_PANEL}, false);
    for (int64_t i = 0; i < span.filters; i++) {
        scales[i] = inputs[TERN_IN].encoding.scale * tern_filter_scale(inputs[TERN_WEIGHTS].constant, span.filter + i);
        starts[i] = -(int32_t)tern_stored_zero(&inputs[TERN_IN]) * (int32_t)totals[i];
    }
}

/* Converts a panel from FP32 [channel][tap][TERN_PANEL] to the microkernel's type, and to the left operand's order,
 * which is [tap][channel] unless im2col is planar. */
static void pack_panel(const tern_cpu_task *task, const gemm_plan *p, float *to, const float *from) {
    int64_t taps = p->layer.depth / p->layer.channels;
    int64_t run = 0;
    int64_t within_run = 0;
    for (int64_t k = 0; k < p->layer.depth; k++) {
        int64_t source = k;
        if (!p->im2col.is_planar) {
            int64_t channel = k % p->layer.channels;
            int64_t tap = k / p->layer.channels;
            source = channel * taps + tap;
        }
        const float *weights = from + source * TERN_PANEL;
        if (p->type == TERN_FLOAT32) {
            memcpy(to + k * TERN_PANEL, weights, TERN_PANEL * sizeof(float));
        } else if (p->type == TERN_FLOAT16) {
            tern_rows halves = {(char *)to + k * TERN_PANEL * p->element_bytes, 0, {.type = TERN_FLOAT16}};
            task->kernels->narrow(&halves, (tern_block){(float *)weights, 0, 1}, (tern_extent){1, TERN_PANEL});
        } else {
            int64_t step = within_run / INT8_PER_DEPTH_STEP;
            bool is_paired = task->options->low_precision_kernels->pairs_steps && (step | 1) < p->runs.length;
            int64_t together = is_paired ? 2 * INT8_PER_DEPTH_STEP : INT8_PER_DEPTH_STEP; /* Of one filter's weights. */
            int64_t first_step = run * p->runs.length + (is_paired ? step & ~1 : step);
            int8_t *bytes = (int8_t *)(to + first_step * TERN_PANEL);
            for (int64_t filter = 0; filter < TERN_PANEL; filter++) {
                bytes[filter * together + (within_run & (together - 1))] = (int8_t)weights[filter];
            }
        }
        within_run++;
        if (within_run >= p->run_elements) {
            within_run = 0;
            run++;
        }
    }
}

tern_status tern_cpu_prepare_gemm(tern_cpu_task *task, float *staging, tern_error *error) {
    static const float one = 1;
    gemm_plan p = plan_gemm(&task->step, task->options);
    tern_array weights = *task->step.inputs[TERN_WEIGHTS].constant;
    if (p.type == TERN_QUANTIZED_TYPE) { /* A scale of 1 reads the weights as their integers. */
        weights.scales = &one;
        weights.scale_axis = -1;
    }
    /* FP32 panels with one tap, or for planar im2col, are already packed as they are read. */
    bool is_in_order = p.type == TERN_FLOAT32 && (p.im2col.is_planar || p.layer.depth == p.layer.channels);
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

/* ---- Prefetching ----
 * While the microkernel multiplies, it prefetches what a later call will need. It follows one stream of addresses for
 * each panel of its span: the first starts at `ahead`, and the others are `ahead_stride` floats apart. The distance
 * sets how fast the streams move (see panels.h), and is chosen so that they have covered their target when the call
 * ends. Prefetches cannot fault, so a target may overhang its buffer. */

/* Each stream covers one panel of the next span. After the last span comes the first again, for the next band. */
static void prefetch_next_span(const tern_cpu_task *task, const gemm_plan *p, const tern_cpu_span *span,
                               tern_panel_gemm *call) {
    int64_t next_panel = (span->panel + span->panels) % p->layer.panels;
    call->ahead = tern_cpu_panel(task, &p->layer, p->panel_size, next_panel);
    call->ahead_stride = p->panel_size;
    call->prefetch_distance = tern_cpu_prefetch_distance(call->rows);
}

/* The next band's input is cut into a slice for each panel of the layer, and each stream covers its own panel's slice:
 *
 *     next band   | slice 0 | slice 1 | slice 2 | slice 3 |
 *     fetched by  |      span 0       |      span 1       |
 *
 * A distance of TERN_CPU_UNIT_PREFETCH would cover the whole band, so each stream moves at its share of that. */
static void prefetch_next_band(const gemm_plan *p, const tern_cpu_span *span, tern_panel_gemm *call) {
    const float *next_band = (const float *)(call->left + p->band_rows * p->left_stride);
    int64_t band_floats = call->rows * (p->panel_size / TERN_PANEL);
    int64_t slice_floats = band_floats / p->layer.panels;
    call->ahead = next_band + span->panel * slice_floats;
    call->ahead_stride = slice_floats;
    call->prefetch_distance = tern_divide_up(TERN_CPU_UNIT_PREFETCH, p->layer.panels);
}

/* Large weights come from memory for every band, so they are what is prefetched. Small ones stay in the cache, which
 * leaves the next band's input, if that is read where it lies. */
static void choose_prefetch(const tern_cpu_task *task, const gemm_plan *p, const tern_cpu_span *span,
                            tern_panel_gemm *call) {
    if (p->source || p->uses_im2col || !p->has_small_weights) {
        prefetch_next_span(task, p, span, call);
    } else {
        prefetch_next_band(p, span, call);
    }
}

/* How far a call has moved its streams, so that the next strip can go on from there. */
static int64_t floats_prefetched(const gemm_plan *p, const tern_panel_gemm *call) {
    int64_t row_tiles = call->rows / TERN_TILE_ROWS;
    int64_t depth_in_floats = p->panel_size / TERN_PANEL;
    return row_tiles * depth_in_floats * call->prefetch_distance / TERN_CPU_DEPTH_PER_PREFETCH;
}

/* Prefetches rows of the result or the residual, which the epilogue is about to touch. An absent one has no data. */
static void prefetch_rows(const tern_rows *all, int64_t columns, int64_t first, int64_t count) {
    enum { LINE_BYTES = 64, FOR_READING = 0, INTO_SECOND_LEVEL = 2 };
    int64_t bytes = columns * (int64_t)tern_type_size(all->storage.type);
    for (int64_t at = 0; all->data && at < bytes; at += LINE_BYTES) {
        for (int64_t row = first; row < first + count; row++) {
            __builtin_prefetch(all->data + row * all->stride + at, FOR_READING, INTO_SECOND_LEVEL);
        }
    }
}

/* ---- Running ---- */

static void find_band_rows(const tern_cpu_task *task, const gemm_plan *p, int64_t band, int64_t *first,
                           int64_t *count) {
    *first = band * p->band_rows;
    *count = tern_min(p->band_rows, p->layer.rows - *first);
    if (p->uses_im2col) {
        tern_cpu_im2col_rows(task, &p->im2col, band, first, count);
    }
}

static void gather_band(const tern_cpu_task *task, const void *context, int64_t band, float *scratch) {
    const gemm_plan *p = context;
    int64_t first;
    int64_t rows;
    find_band_rows(task, p, band, &first, &rows);
    if (p->uses_im2col) {
        tern_cpu_gather_im2col(task, &p->im2col, band, scratch);
    }
    if (p->source) {
        p->source(task, first, rows, scratch);
    }
}

/* Whether the microkernel can apply the whole epilogue while its sums are still in registers. It stores only whole
 * panels, and with floats it can only add a bias and a residual, and then clamp. */
static bool can_fuse_epilogue(const gemm_plan *p, const tern_layer_output *output) {
    const tern_epilogue *e = output->epilogue;
    if (output->columns % TERN_PANEL != 0) {
        return false;
    }
    if (p->type == TERN_QUANTIZED_TYPE) {
        return p->requantizes;
    }
    bool has_residual = output->residual.data != NULL;
    bool converts =
        output->result.storage.type != p->type || (has_residual && output->residual.storage.type != p->type);
    if (converts || e->residual_multiplies) {
        return false;
    }
    bool quantizes = e->first.scale != 0 || e->middle.scale != 0 || e->last.scale != 0;
    bool ends_with_clamp = e->activation == TERN_FN_CLAMP && !(has_residual && e->residual_last);
    return !quantizes && (!tern_has_activation(e) || ends_with_clamp);
}

/* Multiplies the band, whose first row is `first`, straight into the output. */
static void multiply_fused(const gemm_plan *p, const tern_layer_output *output, int64_t first, tern_panel_gemm call) {
    tern_requantizer requantizer = p->requantizer;
    requantizer.scales = output->scales;
    requantizer.bias = output->bias;
    if (p->requantizes) {
        call.requantizer = &requantizer;
    } else {
        call.start = output->bias;
    }
    call.addend = output->residual.data ? output->residual.data + first * output->residual.stride : NULL;
    call.addend_stride = output->residual.stride / p->element_bytes;
    call.bounds = output->epilogue->activation == TERN_FN_CLAMP ? output->epilogue->arguments : NULL;
    call.result = output->result.data + first * output->result.stride;
    call.result_stride = output->result.stride / p->element_bytes;
    call.gives_halves = p->type == TERN_FLOAT16;
    prefetch_rows(&output->residual, output->columns, first, call.rows);
    p->microkernel(&call);
}

/* Whether the microkernel can do the epilogue's first requantisation, and `finish_levels` the rest. */
static bool can_fuse_first_requantization(const tern_cpu_task *task, const tern_layer_output *output) {
    return output->finish == task->options->low_precision_kernels->finish_levels && output->columns % TERN_PANEL == 0;
}

static void multiply_to_levels(const gemm_plan *p, const tern_layer_output *output, int64_t first,
                               tern_panel_gemm call) {
    const tern_requantization *how = &output->epilogue->first;
    const tern_requantizer requantizer = {.scales = output->scales,
                                          .bias = output->bias,
                                          .inverse = how->inverse,
                                          .zero = (tern_level)tern_inner_zero(how),
                                          .low = TERN_LOWEST_LEVEL,
                                          .high = TERN_LOWEST_LEVEL + TERN_MAX_QUANTIZED};
    call.requantizer = &requantizer;
    call.result = output->result.data + first * output->result.stride;
    call.result_stride = output->result.stride;
    prefetch_rows(&output->residual, output->columns, first, call.rows);
    p->microkernel(&call);
    output->finish(output, NULL, 0, first, call.rows);
}

/* Multiplies the band a strip of rows at a time, into a buffer that the epilogue's kernel then reads. The last strip
 * may have one more tile of rows, so that no tiny strip is left over. */
static void multiply_in_strips(const gemm_plan *p, const tern_layer_output *output, int64_t first,
                               tern_panel_gemm strip) {
    enum { MOST_STRIP_ROWS = STRIP_ROWS + TERN_TILE_ROWS };
    _Alignas(64) float sums[MOST_STRIP_ROWS * TERN_MOST_PANELS * TERN_PANEL];
    const int64_t end = first + strip.rows;
    strip.result = sums;
    strip.result_stride = strip.panels * TERN_PANEL;
    for (; first < end; first += strip.rows) {
        strip.rows = end - first > MOST_STRIP_ROWS ? STRIP_ROWS : end - first;
        if (p->type == TERN_FLOAT32) {
            prefetch_rows(&output->result, output->columns, first, strip.rows);
        }
        prefetch_rows(&output->residual, output->columns, first, strip.rows);
        p->microkernel(&strip);
        output->finish(output, sums, strip.result_stride, first, strip.rows);
        strip.ahead += floats_prefetched(p, &strip);
        if (strip.offsets) {
            strip.offsets += strip.rows;
        } else {
            strip.left += strip.rows * strip.stride;
        }
    }
}

static void multiply_span(const tern_cpu_task *task, const void *context, int64_t band, int64_t index, float *scratch) {
    const gemm_plan *p = context;
    const tern_cpu_layer *layer = &p->layer;
    tern_cpu_span span = tern_cpu_span_at(layer, p->widest, index);
    tern_panel_gemm call = {.start = tern_cpu_list(task, layer, TERN_CPU_STARTS, span.panel),
                            .stride = p->left_stride,
                            .runs = p->runs,
                            .panel = tern_cpu_panel(task, layer, p->panel_size, span.panel),
                            .panels = span.panels,
                            .panel_stride = p->panel_size};
    int64_t first;
    find_band_rows(task, p, band, &first, &call.rows);
    call.left = p->source ? (const char *)scratch : (const char *)task->in[TERN_IN] + first * p->left_stride;
    if (p->uses_im2col) {
        tern_cpu_use_im2col(scratch, &call);
    }
    int64_t between_groups = p->source ? layer->depth : layer->channels;
    call.left += span.group * between_groups * p->element_bytes;
    choose_prefetch(task, p, &span, &call);

    tern_layer_output output = tern_cpu_span_output(&p->output, &span);
    if (can_fuse_epilogue(p, &output)) {
        multiply_fused(p, &output, first, call);
    } else if (can_fuse_first_requantization(task, &output)) {
        multiply_to_levels(p, &output, first, call);
    } else {
        multiply_in_strips(p, &output, first, call);
    }
}

void tern_cpu_run_gemm(const tern_cpu_task *task, tern_row_source *source) {
    gemm_plan p = plan_gemm(&task->step, task->options);
    int64_t bands = tern_divide_up(p.layer.rows, p.band_rows);
    p.source = source;
    p.output = tern_cpu_layer_output(task);
    if (p.type == TERN_QUANTIZED_TYPE) {
        p.output.scales = tern_cpu_list(task, &p.layer, TERN_CPU_SCALES, 0);
    }
    tern_level_table activation;
    tern_cpu_choose_finish(task, p.type, &p.output, &activation);
    p.requantizes = tern_cpu_find_requantizer(task, &p.output, &p.requantizer);
    if (p.uses_im2col) {
        bands = out_dims(task)[0] * p.im2col.down * p.im2col.across;
    } else {
        int64_t elements = source ? p.layer.groups * p.layer.depth : tern_cpu_row_stride(task, in_view(task, TERN_IN));
        p.left_stride = p.element_bytes * elements;
    }
    tern_cpu_bands loop = {.count = bands,
                           .spans = tern_cpu_span_count(&p.layer, p.widest),
                           .cost = p.band_rows * p.panel_size * tern_min(p.widest, p.layer.panels),
                           .gather = source || p.uses_im2col ? gather_band : NULL,
                           .multiply = multiply_span,
                           .context = &p};
    tern_cpu_each_band(task, &loop);
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    return tern_cpu_gemm_needs(step, target, "panels", NULL);
}

static void run(const tern_cpu_task *task) {
    tern_cpu_run_gemm(task, NULL);
}

const tern_cpu_primitive tern_cpu_gemm = {.needs = needs, .prepare = tern_cpu_prepare_gemm, .run = run};
