// Resize, for any separable interpolation. The importer makes tables of the input rows and columns that each output
// row and column reads, with their weights. Each thread sums those taps for four channels of one pixel.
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
    Place here = locate(own_item(), IMAGE_RANK);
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
