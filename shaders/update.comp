// Writes new rows into one tensor or two, such as a cache's keys and values. Each thread has one element of each.
#include "space.glsl"

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), TERN_GPU_AXES);
    int position = load_integer(positions, offset_of(positions, here));
    uint first = load(rows, offset_of(rows, here));
    uint second = is_present(second_rows) ? load(second_rows, offset_of(second_rows, here)) : 0U;
    position = position < 0 ? position + p.line_size : position;
    if (position < 0 || position >= p.line_size) {
        return;
    }
    store(result, offset_of(result, here) + position * p.result.line_stride, first);
    if (is_present(second_rows)) {
        store(second_result, offset_of(second_result, here) + position * p.second_result.line_stride, second);
    }
}
