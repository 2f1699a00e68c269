// Scatter along one axis, with the same result every time, whatever the order of the threads. To replace, one launch
// has the updates claim their places by an atomic maximum, so that the last one wins, and a second copies the
// winners. To combine, as by adding, a thread takes a whole line's updates in order.
#include "join.glsl"
#include "space.glsl"

// The place that an index names, or -1 if it is out of range.
int target(int at) {
    int position = load_integer(indices, at);
    if (position < 0) {
        position += p.line_size;
    }
    return uint(position) < uint(p.line_size) ? position : -1;
}

// The result gets, for each place, one more than the last update that names it. Axis 0 runs along the updates.
void claim(Place here) {
    int position = target(offset_of(indices, here));
    if (position >= 0) {
        atomic_max(result, offset_of(result, here) + position * p.result.line_stride, uint(here.at[0] + 1));
    }
}

// Here `indices` holds the claims, and 0 means that the place keeps the source's value.
void replace(Place here) {
    int update = load_integer(indices, offset_of(indices, here)) - 1;
    uint x = update >= 0 ? load(updates, offset_of(updates, here) + update * p.updates.line_stride)
                         : load(source, offset_of(source, here));
    store(result, offset_of(result, here), x);
}

// One thread takes a line's updates in order. The result starts as the source.
void combine(Place here) {
    int end = launch.first + min(p.updates_per_launch, p.update_count - launch.first);
    for (int i = launch.first; i < end; i++) {
        int position = target(offset_of(indices, here) + i * p.indices.line_stride);
        if (position < 0) {
            continue;
        }
        int to = offset_of(result, here) + position * p.result.line_stride;
        uint update = load(updates, offset_of(updates, here) + i * p.updates.line_stride);
        store(result, to, join(p.kind, holds_integers(result), load(result, to), update));
    }
}

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), TERN_GPU_AXES);
    if (p.stage == TERN_SCATTER_CLAIM) {
        claim(here);
    }
    if (p.stage == TERN_SCATTER_REPLACE) {
        replace(here);
    }
    if (p.stage == TERN_SCATTER_COMBINE) {
        combine(here);
    }
}
