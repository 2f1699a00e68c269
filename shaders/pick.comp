// The last stage of top-k and NMS: gathers the values at ranked positions, and writes out both. A position of -1 has
// the value -infinity.
#include "space.glsl"

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), TERN_GPU_AXES);
    int position = load_integer(positions, offset_of(positions, here));
    uint x = position < 0 ? BITS(-INFINITY) : load(source, offset_of(source, here) + position * p.source.line_stride);
    store(values, offset_of(values, here), x);
    store(indices, offset_of(indices, here), uint(position));
}
