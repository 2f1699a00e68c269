/* Putting one launch together. */
#include "gpu/lowering.h"

#include <string.h>

gpu_tensor tern_gpu_scratch(gpu_lowering *l, tern_type type, tern_view view) {
    gpu_tensor tensor = {
        .type = type, .view = view, .space = TERN_SPACE_ARENA, .start = l->scratch_start + l->scratch_used};
    l->scratch_used += tern_round_up(gpu_elements(&tensor) * (int64_t)tern_type_size(type), TERN_GPU_ALIGNMENT);
    return tensor;
}

gpu_tensor tern_gpu_begin_packing(gpu_lowering *l, tern_type type) {
    l->weights_end = tern_round_up(l->weights_end, TERN_GPU_ALIGNMENT);
    return (gpu_tensor){
        .type = type, .view = tern_view_dense(&TERN_SHAPE(0)), .space = TERN_SPACE_WEIGHTS, .start = l->weights_end};
}

int64_t tern_gpu_pack(gpu_lowering *l, gpu_tensor *run, tern_array source, tern_type type, tern_view view,
                      int64_t elements) {
    tern_gpu_upload upload = {l->weights_end, tern_round_up(elements * (int64_t)tern_type_size(type), 16), source, type,
                              view};
    if (l->program && !l->weights_exist) TERN_PUSH(l->job, l->program->uploads, l->program->upload_count) = upload;
    l->weights_end += upload.size;
    run->view.shape.dims[0] = (l->weights_end - run->start) / (int64_t)tern_type_size(run->type);
    return (upload.offset - run->start) / 4;
}

static int32_t *parameter_value(gpu_lowering *l, int parameter) {
    int i = 0;
    while (i < l->launch.parameter_count && l->parameters[i].id != parameter) i++;
    if (i == l->launch.parameter_count) l->parameters[l->launch.parameter_count++] = (tern_gpu_parameter){parameter, 0};
    return &l->parameters[i].value;
}

void tern_gpu_set(gpu_lowering *l, int parameter, int64_t value) { *parameter_value(l, parameter) = (int32_t)value; }

void tern_gpu_set_real(gpu_lowering *l, int parameter, float value) {
    tern_gpu_set(l, parameter, (tern_word){.real = value}.integer);
}

void tern_gpu_set_pair(gpu_lowering *l, int parameter, const int *values) {
    for (int axis = 0; axis < 2; axis++) tern_gpu_set(l, parameter + axis, values[axis]);
}

/* Binds no more than the tensor spans, since ranges are limited and hazards go by them. */
static void bind(gpu_lowering *l, int slot, const gpu_tensor *tensor, bool written) {
    int64_t begin, end, size = (int64_t)tern_type_size(tensor->type);
    tern_view_span(&tensor->view, &begin, &end);
    int64_t skipped = begin * size / TERN_GPU_ALIGNMENT * TERN_GPU_ALIGNMENT,
            bytes = tern_round_up(end * size - skipped, 16);
    l->bound[slot] = tensor;
    l->launch.bindings[slot] = (tern_gpu_binding){tensor->space, tensor->start + skipped, bytes, written};
    l->launch.arguments.bases[slot] = (int32_t)(tensor->view.offset - skipped / size);
    l->excess += tern_max(bytes - l->limits->range, 0);
    *parameter_value(l, P_OPTIONAL) |= 1 << slot;
    *parameter_value(l, P_HALVES) |= (tensor->type == TERN_FLOAT16) << slot;
}

void tern_gpu_begin(gpu_lowering *l, tern_gpu_kernel kernel, const gpu_tensor *first, const gpu_tensor *second,
                    const gpu_tensor *third, const gpu_tensor *result, unsigned also_written) {
    const gpu_tensor *tensors[] = {first, second, third, result};
    l->launch = (tern_gpu_launch){.kernel = kernel, .step = l->step};
    for (int slot = 0; slot < TERN_GPU_SLOTS; slot++) {
        l->bound[slot] = NULL;
        if (gpu_present(tensors[slot])) bind(l, slot, tensors[slot], slot == 3 || also_written >> slot & 1);
    }
}

void tern_gpu_set_along(gpu_lowering *l, int axis) {
    for (int slot = 0; slot < TERN_GPU_SLOTS; slot++)
        if (l->bound[slot]) tern_gpu_set(l, P_ALONG + slot, l->bound[slot]->view.strides[axis]);
}

int64_t tern_gpu_walk(gpu_lowering *l, const tern_view *views) {
    static const int strides[] = {P_STRIDES0, P_STRIDES1, P_STRIDES2, P_STRIDES3};
    const tern_shape *shape = &views[3].shape;
    for (int k = 0, axis = shape->rank - 1; axis >= 0; k++, axis--) {
        tern_gpu_set(l, P_SIZES + k, shape->dims[axis]);
        for (int slot = 0; slot < TERN_GPU_SLOTS && shape->dims[axis] > 1; slot++)
            if (views[slot].strides[axis]) tern_gpu_set(l, strides[slot] + k, views[slot].strides[axis]);
    }
    tern_gpu_set(l, P_COUNT, tern_shape_elements(shape));
    return tern_shape_elements(shape);
}

void tern_gpu_set_across(gpu_lowering *l, int slot, const tern_view *view, int axis) {
    bool aligned = view->shape.dims[axis] % 4 == 0 && view->strides[axis] == 1 && view->offset % 4 == 0;
    for (int other = 0; other < view->shape.rank; other++)
        aligned = aligned && (other == axis || view->shape.dims[other] == 1 || view->strides[other] % 4 == 0);
    tern_gpu_set(l, P_ACROSS + slot, view->strides[axis]);
    int32_t *quads = parameter_value(l, P_QUADS);
    *quads = (*quads & ~(1 << slot)) | aligned << slot;
}

int64_t tern_gpu_walk_quads(gpu_lowering *l, const tern_view *views) {
    tern_view quads[TERN_GPU_SLOTS];
    int last = views[3].shape.rank - 1;
    tern_gpu_set(l, P_WIDTH, views[3].shape.dims[last]);
    for (int slot = 0; slot < TERN_GPU_SLOTS; slot++) {
        quads[slot] = views[slot];
        quads[slot].shape = views[3].shape;
        if (l->bound[slot]) tern_gpu_set_across(l, slot, &quads[slot], last);
        quads[slot].shape.dims[last] = tern_divide_up(quads[slot].shape.dims[last], 4);
        quads[slot].strides[last] *= 4;
    }
    return tern_gpu_walk(l, quads);
}

void tern_gpu_bound_views(const gpu_lowering *l, const tern_shape *shape, int lead, tern_view *views) {
    tern_view all[1 + TERN_GPU_SLOTS], *own = all + 1;
    for (int slot = 0; slot < TERN_GPU_SLOTS; slot++) {
        own[slot] = l->bound[slot] ? tern_view_broadcast(&l->bound[slot]->view, shape) : (tern_view){.shape = *shape};
        for (int axis = 0; axis < shape->rank; axis++)
            if (shape->dims[axis] == 1) own[slot].strides[axis] = 0;
    }
    if (lead >= 0) {
        all[0] = own[lead];
        tern_views_simplify(all, TERN_COUNT(all));
    }
    memcpy(views, own, TERN_GPU_SLOTS * sizeof *views);
}

void tern_gpu_set_image(gpu_lowering *l, const tern_view *image, const tern_window *window) {
    for (int axis = 0; axis < 2; axis++) {
        tern_gpu_set(l, P_IMAGE + axis, image->shape.dims[2 + axis]);
        tern_gpu_set(l, P_IMAGE_STRIDES + axis, image->strides[2 + axis]);
    }
    if (!window) return;
    tern_gpu_set_pair(l, P_KERNEL, window->kernel);
    tern_gpu_set_pair(l, P_STRIDE, window->stride);
    tern_gpu_set_pair(l, P_DILATION, window->dilation);
    tern_gpu_set_pair(l, P_PAD, window->pad_begin);
}

int64_t tern_gpu_walk_pixels(gpu_lowering *l, const tern_view *second, const tern_view *third, bool quads) {
    const tern_view *image = &l->bound[0]->view, *result = &l->bound[3]->view, none = {.shape = result->shape};
    tern_view views[] = {*image, second ? *second : none, third ? *third : none, *result};
    views[0].strides[2] = views[0].strides[3] = 0;
    for (int slot = 0; slot < TERN_GPU_SLOTS; slot++) {
        views[slot].shape = result->shape;
        views[slot] = tern_view_permute(&views[slot], TERN_CHANNELS_LAST);
    }
    int64_t items = quads ? tern_gpu_walk_quads(l, views) : tern_gpu_walk(l, views);
    tern_gpu_set_across(l, 0, image, 1);
    return items;
}

void tern_gpu_launch_groups(gpu_lowering *l, int64_t groups) {
    l->too_long = l->too_long || groups > INT32_MAX / TERN_GPU_THREADS;
    l->launch.arguments.groups = (int32_t)groups;
    l->launch_count++;
    if (!l->kernel) l->kernel = tern_gpu_kernel_name(l->launch.kernel);
    if (!l->program) return;
    size_t bytes = (size_t)l->launch.parameter_count * sizeof *l->parameters;
    l->launch.parameters = memcpy(tern_allocate(l->job, (int64_t)bytes, 1), l->parameters, bytes);
    TERN_PUSH(l->job, l->program->launches, l->program->launch_count) = l->launch;
}
