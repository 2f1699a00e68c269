// Samples every tap of a deformable convolution, for a product to multiply.
#include "image.glsl"

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), 5);
    int tap_row = quotient(here.at[2], p.kernel_width), offsets_at = offset_of(offsets, here);
    ivec2 tap = ivec2(tap_row, here.at[2] - tap_row * p.kernel_width.value);
    ivec2 origin = ivec2(launch.first + here.at[4], here.at[3]) * PAIR(p.window.stride) - PAIR(p.window.pad_begin);
    vec2 shift = vec2(load_real(offsets, offsets_at), load_real(offsets, offsets_at + p.offsets.line_stride));
    vec4 value = bilinear(offset_of(image, here), vec2(origin + tap * PAIR(p.window.dilation)) + shift, here.count);
    if (is_present(mask)) {
        value *= load_real(mask, offset_of(mask, here));
    }
    write(result, offset_of(result, here), BITS(value), here.count);
}
