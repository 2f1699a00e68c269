// Writes new rows into two tensors, such as a cache's keys and values. It takes five bindings, which a device may lack.
#include "update.glsl"

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), TERN_GPU_AXES);
    int row = row_for(here);
    uint first = load(rows, offset_of(rows, here));
    uint second = load(second_rows, offset_of(second_rows, here));
    if (row >= 0) {
        store(result, offset_of(result, here) + row * p.result.line_stride, first);
        store(second_result, offset_of(second_result, here) + row * p.second_result.line_stride, second);
    }
}
