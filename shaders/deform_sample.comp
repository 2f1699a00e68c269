// Deformable im2col: samples the image bilinearly at every shifted tap of a deformable convolution, for a GEMM to
// multiply. Each thread has four channels of one tap of one output pixel.
#include "image.glsl"

CONSTANT TAP_AXIS = 2;
CONSTANT OUTPUT_COLUMN_AXIS = 3;
CONSTANT OUTPUT_ROW_AXIS = 4;
CONSTANT RANK = 5;

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), RANK);
    int tap_row = quotient(here.at[TAP_AXIS], p.kernel_width);
    int offsets_at = offset_of(offsets, here);
    ivec2 tap = ivec2(tap_row, here.at[TAP_AXIS] - tap_row * p.kernel_width.value);
    ivec2 pixel = ivec2(launch.first + here.at[OUTPUT_ROW_AXIS], here.at[OUTPUT_COLUMN_AXIS]);
    ivec2 origin = pixel * PAIR(p.window.stride) - PAIR(p.window.pad_begin);
    vec2 shift = vec2(load_real(offsets, offsets_at), load_real(offsets, offsets_at + p.offsets.line_stride));
    vec4 value = bilinear(offset_of(image, here), vec2(origin + tap * PAIR(p.window.dilation)) + shift, here.count);
    if (is_present(mask)) {
        value *= load_real(mask, offset_of(mask, here));
    }
    write(result, offset_of(result, here), BITS(value), here.count);
}
