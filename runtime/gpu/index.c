/* Builds index spaces, by which a launch's threads find their elements. A thread divides its number by the space's
 * sizes to get coordinates, and multiplies those by each operand's strides. A quad is four elements along one axis. */
#include "gpu/lowering.h"

_Static_assert(TERN_GPU_AXES == TERN_MAX_RANK, "an index space has room for any shape");

/* Granlund and Montgomery's division by an invariant integer: it lets a kernel divide with a multiply and a shift. */
tern_divisor tern_gpu_divisor(int64_t value) {
    uint64_t d = (uint64_t)tern_clamp(value, 1, INT32_MAX);
    unsigned shift = 0;
    while (1ULL << shift < d) {
        shift++;
    }
    uint64_t short_of_power = (1ULL << shift) - d;
    uint64_t multiplier = (short_of_power << 32) / d + 1;
    return (tern_divisor){(int)d, (unsigned)multiplier, shift};
}

static bool is_bound(const gpu_lowering *l, int slot) {
    return l->launch.bindings[slot].size > 0;
}

void tern_gpu_set_lines(gpu_lowering *l, int axis) {
    for (int slot = 0; slot < TERN_GPU_SLOTS; slot++) {
        if (is_bound(l, slot)) {
            l->parameters.operands[slot].line_stride = (int)l->views[slot].strides[axis];
        }
    }
}

/* Whether vector loads of `size` elements can cover an axis: it is contiguous, and every vector is whole and aligned.
 */
static bool has_aligned_runs(const tern_view *view, int axis, int size) {
    bool aligned = view->shape.dims[axis] % size == 0 && view->strides[axis] == 1 && view->offset % size == 0;
    for (int other = 0; other < view->shape.rank; other++) {
        aligned = aligned && (other == axis || view->shape.dims[other] == 1 || view->strides[other] % size == 0);
    }
    return aligned;
}

bool tern_gpu_has_runs(const gpu_tensor *tensor, int axis, int size) {
    return !tensor->is_port && has_aligned_runs(&tensor->view, axis, size);
}

void tern_gpu_set_quads(tern_gpu_operand *operand, const tern_view *view, int axis) {
    operand->quad_stride = (int)view->strides[axis];
    operand->vector_size = 8;
    while (operand->vector_size > 2 && !has_aligned_runs(view, axis, operand->vector_size)) {
        operand->vector_size /= 2;
    }
}

/* Broadcasts each operand's view to `shape`. Strides are 0 along axes of size 1, and in a view of another rank. */
static void broadcast_views(const gpu_lowering *l, const tern_shape *shape, tern_view *views) {
    for (int slot = 0; slot < TERN_GPU_SLOTS; slot++) {
        bool moves = is_bound(l, slot) && l->views[slot].shape.rank == shape->rank;
        views[slot] = moves ? tern_view_broadcast(&l->views[slot], shape) : (tern_view){.shape = *shape};
        for (int axis = 0; axis < shape->rank; axis++) {
            if (shape->dims[axis] == 1) {
                views[slot].strides[axis] = 0;
            }
        }
    }
}

/* Fills in the space and the operands' strides. The views all have one shape, with its innermost axis last, but the
 * space lists its axes innermost first. */
static void index_views(gpu_lowering *l, tern_index_space *space, const tern_view *views, tern_gpu_item item) {
    tern_shape shape = views[0].shape;
    int last = shape.rank - 1;
    if (item == TERN_ITEM_QUAD) {
        space->width = (int)shape.dims[last];
        shape.dims[last] = tern_divide_up(shape.dims[last], 4);
    }
    space->rank = shape.rank;
    space->items = (int)tern_shape_elements(&shape);
    for (int i = 0; i < TERN_GPU_AXES; i++) {
        space->sizes[i] = tern_gpu_divisor(i <= last ? shape.dims[last - i] : 1);
    }
    for (int slot = 0; slot < TERN_GPU_SLOTS; slot++) {
        if (!is_bound(l, slot)) {
            continue;
        }
        tern_gpu_operand *operand = &l->parameters.operands[slot];
        for (int i = 0; i <= last; i++) {
            int axis = last - i;
            bool counts_quads = i == 0 && item == TERN_ITEM_QUAD;
            int64_t elements_per_item = counts_quads ? 4 : 1;
            operand->strides[i] = shape.dims[axis] > 1 ? (int)(views[slot].strides[axis] * elements_per_item) : 0;
        }
        if (item == TERN_ITEM_QUAD) {
            tern_gpu_set_quads(operand, &views[slot], last);
        }
    }
}

void tern_gpu_index(gpu_lowering *l, tern_index_space *space, const tern_shape *shape, tern_order order,
                    tern_gpu_item item) {
    tern_view views[TERN_GPU_SLOTS];
    broadcast_views(l, shape, views);
    for (int slot = 0; slot < TERN_GPU_SLOTS; slot++) {
        views[slot] = tern_view_permute(&views[slot], order);
    }
    index_views(l, space, views, item);
}

void tern_gpu_index_like(gpu_lowering *l, tern_index_space *space, const tern_shape *shape,
                         const tern_gpu_operand *lead, tern_gpu_item item) {
    tern_view lead_and_views[1 + TERN_GPU_SLOTS];
    tern_view *views = lead_and_views + 1;
    broadcast_views(l, shape, views);
    lead_and_views[0] = views[lead - l->parameters.operands];
    tern_views_simplify(lead_and_views, TERN_COUNT(lead_and_views));
    index_views(l, space, views, item);
}

tern_pixel_layout tern_gpu_index_pixels(gpu_lowering *l, tern_index_space *space, const tern_shape *shape,
                                        tern_gpu_operand *image, tern_gpu_item item) {
    tern_view *moving = tern_gpu_view(l, image);
    tern_view whole = *moving;
    tern_pixel_layout pixels;
    for (int axis = 0; axis < 2; axis++) {
        pixels.size[axis] = (int)whole.shape.dims[2 + axis];
        pixels.strides[axis] = (int)whole.strides[2 + axis];
        moving->strides[2 + axis] = 0;
    }
    tern_gpu_index(l, space, shape, TERN_CHANNELS_LAST, item);
    tern_gpu_set_quads(image, &whole, 1);
    return pixels;
}
