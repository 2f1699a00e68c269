#include "gpu/program.h"

enum { MOST_UNFENCED = 64 }; /* A barrier now and then keeps the search linear. */

static bool clash(const tern_gpu_binding *a, const tern_gpu_binding *b) {
    return a->size && b->size && (a->written || b->written) && a->space == b->space &&
           a->offset < b->offset + b->size && b->offset < a->offset + a->size;
}

static bool race(const tern_gpu_launch *a, const tern_gpu_launch *b) {
    for (int i = 0; i < TERN_GPU_SLOTS; i++)
        for (int j = 0; j < TERN_GPU_SLOTS; j++)
            if (clash(&a->bindings[i], &b->bindings[j])) return true;
    return false;
}

void tern_gpu_place_barriers(tern_gpu_launch *launches, int count) {
    for (int next = 0, unfenced = 0; next < count; next++) {
        bool needed = next - unfenced == MOST_UNFENCED;
        for (int earlier = unfenced; earlier < next && !needed; earlier++)
            needed = race(&launches[earlier], &launches[next]);
        launches[next].after_barrier = needed;
        if (needed) unfenced = next;
    }
}
