// Gather along one axis. Each thread looks up one element. A negative index counts from the end, and one that is
// still out of range is clamped.
#include "space.glsl"

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), TERN_GPU_AXES);
    int position = load_integer(indices, offset_of(indices, here));
    position = position < 0 ? position + p.line_size : position;
    position = clamp(position, 0, p.line_size - 1);
    store(result, offset_of(result, here), load(source, offset_of(source, here) + position * p.source.line_stride));
}
