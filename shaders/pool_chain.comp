// Takes the maximum of a small map again and again. A group keeps four channels of the whole map in shared memory, and
// each pool is a pass along the rows and then one along the columns.
#include "image.glsl"

CONSTANT OWN_PIXELS = TERN_CHAINED_PIXELS / THREADS;

SHARED vec4 map[TERN_CHAINED_PIXELS];

ivec2 pixel_of(int index) {
    int row = quotient(index, p.width);
    return ivec2(row, index - row * p.width.value);
}

// Of the neighbours along a line, which are `step` apart in the map.
vec4 maximum_around(int index, int position, int length, int step) {
    vec4 total = vec4(-INFINITY);
    for (int i = max(-p.reach, -position); i <= min(p.reach, length - 1 - position); i++) {
        vec4 x = map[index + i * step];
        UNROLLED_FOR (lane, 4) {
            total[lane] = max_or_nan(total[lane], x[lane]);
        }
    }
    return total;
}

void run() {
    Place here = locate(group_index(), 4);
    int count = p.pixels.size[ROW] * p.width.value;
    for (int index = thread_index(); index < count; index += THREADS) {
        map[index] = pixel_at(offset_of(image, here), pixel_of(index), here.count);
    }

    for (int pass = 0; pass < 2 * (p.repeats + 1); pass++) {
        bool down = (pass & 1) != 0;
        vec4 maxima[OWN_PIXELS];
        barrier();
        UNROLLED_FOR (i, OWN_PIXELS) {
            int index = thread_index() + i * THREADS;
            if (index >= count) {
                continue;
            }
            ivec2 pixel = pixel_of(index);
            maxima[i] = maximum_around(index, down ? pixel[ROW] : pixel[COLUMN],
                                       down ? p.pixels.size[ROW] : p.width.value, down ? p.width.value : 1);
        }
        barrier();
        UNROLLED_FOR (i, OWN_PIXELS) {
            if (thread_index() + i * THREADS < count) {
                map[thread_index() + i * THREADS] = maxima[i];
            }
        }
        for (int index = thread_index(); index < count && down; index += THREADS) {
            ivec2 at = pixel_of(index) * PAIR(p.result_pixels.strides);
            write(result, offset_of(result, here) + (pass >> 1) * p.result.line_stride + at[ROW] + at[COLUMN],
                  BITS(map[index]), here.count);
        }
    }
}
