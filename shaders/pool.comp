// Max and average pooling. Each thread has four channels of one output pixel, and goes through the part of its
// window that is inside the image.
#include "image.glsl"

// How many taps of a window fall before `limit`, when its first is at `origin`.
ivec2 taps_before(ivec2 origin, ivec2 limit) {
    ivec2 taps = max(limit - origin, ivec2(0));
    ivec2 dilation = PAIR(p.window.dilation);
    if (dilation[ROW] != 1 || dilation[COLUMN] != 1) {
        taps = (taps + dilation - 1) / dilation;
    }
    return min(taps, PAIR(p.window.kernel));
}

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), IMAGE_RANK);
    ivec2 origin = output_pixel(here) * PAIR(p.window.stride) - PAIR(p.window.pad_begin);
    ivec2 first = taps_before(origin, ivec2(0));
    ivec2 end = taps_before(origin, image_size());
    vec4 total = vec4(p.kind == TERN_POOL_MAX ? -INFINITY : 0.0F);
    for (int i = first[ROW]; i < end[ROW]; i++) {
        for (int j = first[COLUMN]; j < end[COLUMN]; j++) {
            vec4 x = pixel_at(offset_of(image, here), origin + ivec2(i, j) * PAIR(p.window.dilation), here.count);
            if (p.kind == TERN_POOL_MAX) {
                UNROLLED_FOR (channel, 4) {
                    total[channel] = max_or_nan(total[channel], x[channel]);
                }
            } else {
                total += x;
            }
        }
    }
    if (p.kind != TERN_POOL_MAX) {
        ivec2 cells = end - first;
        if (p.kind == TERN_POOL_AVERAGE_WITH_PADS) {
            cells = taps_before(origin, image_size() + PAIR(p.window.pad_end));
        }
        total /= float(max(cells[ROW], 1) * max(cells[COLUMN], 1));
    }
    write(result, offset_of(result, here), BITS(total), here.count);
}
