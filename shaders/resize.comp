// Each thread sums the taps that the tables list for its row and its column.
#include "image.glsl"

int tap_index(int axis, int tap) {
    return load_integer(tables, p.indices_at[axis] + tap);
}
float tap_weight(int axis, int tap) {
    return load_real(tables, p.weights_at[axis] + tap);
}

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), 4);
    ivec2 first = output_pixel(here) * PAIR(p.taps);
    vec4 sum = vec4(0.0F);
    for (int i = 0; i < p.taps[ROW]; i++) {
        for (int j = 0; j < p.taps[COLUMN]; j++) {
            ivec2 tap = first + ivec2(i, j);
            ivec2 pixel = ivec2(tap_index(ROW, tap[ROW]) - p.first_row, tap_index(COLUMN, tap[COLUMN]));
            float weight = tap_weight(ROW, tap[ROW]) * tap_weight(COLUMN, tap[COLUMN]);
            sum = fma(vec4(weight), pixel_at(offset_of(image, here), pixel, here.count), sum);
        }
    }
    write(result, offset_of(result, here), BITS(sum), here.count);
}
