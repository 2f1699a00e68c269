// The reduction of a split-K GEMM: adds up its slices, in order, and applies the epilogue. It also applies the
// epilogue to cuDNN's sums, in place.
#include "epilogue.glsl"
#include "space.glsl"

CONSTANT FILTER_QUAD_AXIS = 0;
CONSTANT COLUMN_AXIS = 1;
CONSTANT ROW_AXIS = 2;
CONSTANT GROUP_AXIS = 4;
CONSTANT RANK = 5;

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), RANK);
    vec4 total = vec4(0.0F);
    for (int slice = 0; slice < p.parts; slice++) {
        total += REAL(read(sums, offset_of(sums, here) + slice * p.sums.line_stride, here.count));
    }
    int bias_index = here.at[GROUP_AXIS] * p.bias.group_stride + 4 * here.at[FILTER_QUAD_AXIS];
    int result_at = offset_of(result, here);
    here.at[COLUMN_AXIS] >>= p.residual_shift;
    here.at[ROW_AXIS] >>= p.residual_shift;
    finish(total, bias_index, offset_of(residual, here), result_at, here.count);
}
