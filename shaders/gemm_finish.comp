// Adds up the parts of a split product, in order, and applies the epilogue. It also finishes cuDNN's sums, in place.
#include "epilogue.glsl"
#include "space.glsl"

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), 5);
    vec4 total = vec4(0.0F);
    for (int part = 0; part < p.parts; part++) {
        total += REAL(read(sums, offset_of(sums, here) + part * p.sums.line_stride, here.count));
    }
    int bias_index = here.at[4] * p.bias.group_stride + 4 * here.at[0];
    int result_at = offset_of(result, here);
    here.at[1] >>= p.residual_shift;
    here.at[2] >>= p.residual_shift;
    finish(total, bias_index, offset_of(residual, here), result_at, here.count);
}
