/* conv and conv_transpose, on XNNPACK's operators, which use indirect convolution. */
#include "cpu/dense/dense.h"
#include "cpu/threads/xnnpack_threads.h"
#include <stdlib.h>
#include <string.h>
#include <xnnpack.h>

/* ---- Sharing what XNNPACK packs ----
 * Each layer has an operator of its own, with a "weights cache" that holds just its weights. XNNPACK always packs them,
 * into memory that the cache gives it. If the store has the same bytes, the layer uses those and frees its own. */

typedef struct tern_xnnpack_layer {
    xnn_operator_t handle;
    struct xnn_weights_cache_provider cache;
    tern_store_entry *entry;
    void *own_weights; /* NULL once the store has them. */
    void *weights;
} xnnpack_layer;

static size_t find_nothing(void *context, const struct xnn_weights_cache_look_up_key *key) {
    (void)context, (void)key;
    return SIZE_MAX;
}

static void *reserve_space(void *context, size_t bytes) {
    enum { ALIGNMENT = 64 };
    xnnpack_layer *layer = context;
    if (posix_memalign(&layer->own_weights, ALIGNMENT, bytes) != 0) {
        layer->own_weights = NULL;
    }
    layer->weights = layer->own_weights;
    return layer->own_weights;
}

/* Returns the offset of the weights in the cache, which is always 0. */
static size_t offer_to_store(void *context, const struct xnn_weights_cache_look_up_key *key, void *packed,
                             size_t bytes) {
    xnnpack_layer *layer = context;
    tern_store_entry *entry = layer->entry;
    (void)key;
    if (!entry->library_memory) {
        entry->library_memory = packed;
        entry->library_bytes = bytes;
        layer->own_weights = NULL;
    } else if (entry->library_bytes == bytes && memcmp(entry->library_memory, packed, bytes) == 0) {
        free(layer->own_weights);
        layer->own_weights = NULL;
        layer->weights = entry->library_memory;
    }
    return 0;
}

static bool is_finalized(void *context) {
    (void)context;
    return true;
}

static void *address_of(void *context, size_t offset) {
    return (char *)((xnnpack_layer *)context)->weights + offset;
}

static xnnpack_layer *new_layer(tern_store_entry *entry) {
    xnnpack_layer *layer = calloc(1, sizeof *layer);
    if (layer) {
        layer->entry = entry;
        layer->cache = (struct xnn_weights_cache_provider){.context = layer,
                                                           .look_up = find_nothing,
                                                           .reserve_space = reserve_space,
                                                           .look_up_or_insert = offer_to_store,
                                                           .is_finalized = is_finalized,
                                                           .offset_to_addr = address_of};
    }
    return layer;
}

void tern_cpu_free_xnnpack_layer(xnnpack_layer *layer) {
    if (!layer) {
        return;
    }
    if (layer->handle) {
        xnn_delete_operator(layer->handle);
    }
    free(layer->own_weights);
    free(layer);
}

/* ---- The layers ---- */

/* What XNNPACK looks at when it chooses a kernel, and so a layout. */
static tern_packing packing_of(const tern_step *step) {
    const tern_window *w = &step->params.dense.window;
    bool is_dilated = w->dilation[0] > 1 || w->dilation[1] > 1;
    return (tern_packing){
        "xnnpack",
        {step->op, step->params.dense.groups, w->stride[0], w->stride[1], is_dilated, tern_window_is_pointwise(w)}};
}

/* Estimates XNNPACK's indirection buffer: a pointer for each tap of each output pixel, but fewer in two cases. */
static size_t table_bytes(const tern_step *step) {
    const tern_window *window = &step->params.dense.window;
    const int64_t *weights = step->inputs[TERN_WEIGHTS].view.shape.dims;
    const int64_t *output = step->outputs[0].view.shape.dims;
    int64_t pointers = output[2] * output[3] * weights[2] * weights[3];
    bool dilated = window->dilation[0] > 1 || window->dilation[1] > 1;
    if (tern_window_is_pointwise(window)) {
        return 0;
    }
    /* A strided transposed layer becomes sub-convolutions, in which each output has only the taps that reach it. */
    if (step->op == TERN_OP_CONV_TRANSPOSE && !dilated && window->stride[0] <= weights[2] &&
        window->stride[1] <= weights[3]) {
        pointers /= (int64_t)window->stride[0] * window->stride[1];
    }
    /* In a depthwise layer, neighbouring windows share the pointers of the columns where they overlap. */
    bool is_depthwise = step->op == TERN_OP_CONV && weights[1] == 1 && weights[0] == step->params.dense.groups;
    if (is_depthwise && window->dilation[1] == 1) {
        pointers = pointers / weights[3] * tern_min(window->stride[1], weights[3]);
    }
    return (size_t)pointers * sizeof(void *);
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    enum { PANEL = 16 }; /* XNNPACK packs filters in panels, whose width is near this on every processor. */
    const tern_shape *weights = &step->inputs[TERN_WEIGHTS].view.shape;
    int64_t groups = step->params.dense.groups;
    int64_t filters = weights->dims[0] / groups;
    int64_t padded_filters =
        groups > 1 && filters == 1 ? tern_round_up(groups, PANEL) : groups * tern_round_up(filters, PANEL);
    (void)target;
    return (tern_needs){.kernel = "xnnpack",
                        .inputs = {TERN_LAYOUT_PIXELS, TERN_LAYOUT_PREPACKED, TERN_LAYOUT_PREPACKED},
                        .outputs = {TERN_LAYOUT_PIXELS},
                        .overread = XNN_EXTRA_BYTES,
                        .packed_bytes =
                            (size_t)(padded_filters * (tern_shape_product(weights, 1, 4) + 1)) * sizeof(float),
                        .table_bytes = table_bytes(step),
                        .packing = packing_of(step)};
}

static tern_status check(const tern_cpu_task *task, enum xnn_status status, tern_error *error) {
    if (status == xnn_status_success && task->layer->handle) {
        return TERN_OK;
    }
    /* When its last allocation fails, XNNPACK reports success but gives no operator. */
    if (status == xnn_status_out_of_memory || status == xnn_status_success) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "out of memory while packing node '%s'", task->step.name);
    }
    return tern_fail(error, TERN_INTERNAL_ERROR, "XNNPACK rejected node '%s' with status %d", task->step.name,
                     (int)status);
}

/* The threads for this layer, or NULL if it is too small to share. */
static pthreadpool_t pool_for(const tern_cpu_task *task) {
    int64_t multiplications =
        tern_shape_elements(&out_view(task, 0)->shape) * tern_shape_product(&in_view(task, TERN_WEIGHTS)->shape, 1, 4);
    return tern_cpu_pool_for_xnnpack(multiplications < 4L * TERN_CPU_SMALL_WORK ? NULL : task->pool);
}

static tern_status prepare(tern_cpu_task *task, float *staging, tern_error *error) {
    const tern_dense_params *params = &task->step.params.dense;
    const tern_window *w = &params->window;
    const int64_t *input = in_dims(task, TERN_IN);
    const int64_t *filter = in_dims(task, TERN_WEIGHTS);
    const float *weights = tern_cpu_stage(task, TERN_WEIGHTS, TERN_CHANNELS_LAST, &staging);
    const float *bias = tern_cpu_stage(task, TERN_BIAS, TERN_ROW_MAJOR, &staging);
    tern_cpu_bounds bounds = tern_cpu_fused_clamp(&task->step);
    task->layer = new_layer(task->xnnpack_weights);
    if (!task->layer) {
        return check(task, xnn_status_out_of_memory, error);
    }
    bool transposed = task->step.op == TERN_OP_CONV_TRANSPOSE;
    enum xnn_status status = (transposed ? xnn_create_deconvolution2d_nhwc_f32 : xnn_create_convolution2d_nhwc_f32)(
        w->pad_begin[0], tern_max(w->pad_end[1], 0), tern_max(w->pad_end[0], 0), w->pad_begin[1], w->kernel[0],
        w->kernel[1], w->stride[0], w->stride[1], w->dilation[0], w->dilation[1], params->groups, filter[1],
        filter[0] / params->groups, tern_view_pixel_stride(in_view(task, TERN_IN)),
        tern_view_pixel_stride(out_view(task, 0)), weights, bias, bounds.low, bounds.high, 0, NULL, &task->layer->cache,
        &task->layer->handle);
    TERN_TRY(check(task, status, error));

    size_t workspace = 0;
    size_t alignment;
    status = transposed ? xnn_reshape_deconvolution2d_nhwc_f32(task->layer->handle, input[0], input[2], input[3],
                                                               tern_max(-w->pad_end[0], 0), tern_max(-w->pad_end[1], 0),
                                                               NULL, NULL, pool_for(task))
                        : xnn_reshape_convolution2d_nhwc_f32(task->layer->handle, input[0], input[2], input[3],
                                                             &workspace, &alignment, NULL, NULL, pool_for(task));
    /* Only the multi-pass depthwise kernels, which are not built, would want a workspace. */
    return check(task, workspace ? xnn_status_unsupported_parameter : status, error);
}

/* Setting up only stores pointers, so neither call can fail once the layer is prepared. */
static void run(const tern_cpu_task *task) {
    if (task->step.op == TERN_OP_CONV_TRANSPOSE) {
        xnn_setup_deconvolution2d_nhwc_f32(task->layer->handle, task->in[TERN_IN], task->out[0]);
    } else {
        xnn_setup_convolution2d_nhwc_f32(task->layer->handle, NULL, task->in[TERN_IN], task->out[0]);
    }
    xnn_run_operator(task->layer->handle, pool_for(task));
    tern_cpu_finish(task, true);
}

const tern_cpu_primitive tern_cpu_xnnpack = {.needs = needs, .prepare = prepare, .run = run, .xnnpack = true};
