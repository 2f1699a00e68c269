// Writes new rows into a tensor, such as a cache.
#include "update.glsl"

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), TERN_GPU_AXES);
    int row = row_for(here);
    if (row >= 0) {
        store(result, offset_of(result, here) + row * p.result.line_stride, load(rows, offset_of(rows, here)));
    }
}
