// A chain of max-pools on a small feature map, as in SPPF, each of whose results is written out. A group keeps four
// channels of the whole map in shared memory. A max-pool is separable, so each is a pass along the rows and then one
// down the columns.
#include "image.glsl"

CONSTANT OWN_PIXELS = TERN_CHAINED_PIXELS / THREADS;

SHARED vec4 map[TERN_CHAINED_PIXELS];

ivec2 pixel_of(int index) {
    int row = quotient(index, p.width);
    return ivec2(row, index - row * p.width.value);
}

// The maximum within p.reach of the pixel `index`, along its row or column. It is at `position` in that line, whose
// pixels are `stride` apart in the map.
vec4 maximum_around(int index, int position, int length, int stride) {
    vec4 total = vec4(-INFINITY);
    for (int i = max(-p.reach, -position); i <= min(p.reach, length - 1 - position); i++) {
        vec4 x = map[index + i * stride];
        UNROLLED_FOR (channel, 4) {
            total[channel] = max_or_nan(total[channel], x[channel]);
        }
    }
    return total;
}

void run() {
    Place here = locate(group_index(), IMAGE_RANK);
    int count = p.pixels.size[ROW] * p.width.value;
    for (int index = thread_index(); index < count; index += THREADS) {
        map[index] = pixel_at(offset_of(image, here), pixel_of(index), here.count);
    }

    for (int pass = 0; pass < 2 * (p.repeats + 1); pass++) {
        bool is_vertical = (pass & 1) != 0;
        vec4 maxima[OWN_PIXELS];
        barrier();
        UNROLLED_FOR (i, OWN_PIXELS) {
            int index = thread_index() + i * THREADS;
            if (index >= count) {
                continue;
            }
            ivec2 pixel = pixel_of(index);
            maxima[i] =
                maximum_around(index, is_vertical ? pixel[ROW] : pixel[COLUMN],
                               is_vertical ? p.pixels.size[ROW] : p.width.value, is_vertical ? p.width.value : 1);
        }
        barrier();
        UNROLLED_FOR (i, OWN_PIXELS) {
            if (thread_index() + i * THREADS < count) {
                map[thread_index() + i * THREADS] = maxima[i];
            }
        }

        // A pool is complete after its vertical pass.
        for (int index = thread_index(); index < count && is_vertical; index += THREADS) {
            ivec2 at = pixel_of(index) * PAIR(p.result_pixels.strides);
            write(result, offset_of(result, here) + (pass >> 1) * p.result.line_stride + at[ROW] + at[COLUMN],
                  BITS(map[index]), here.count);
        }
    }
}
