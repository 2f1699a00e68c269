#version 450
#extension GL_GOOGLE_include_directive : require
// The second half of a split product. Slot 0: the parts' sums.
#include "common.glsl"
#include "gemm.glsl"

void main() {
    uint item = uint(group_index()) * THREADS + uint(local_index()), across = PADDED_WIDTH / 4;
    int column = int(item % across) * 4, row = int(item / across % uint(COUNT)), group = int(item / across / uint(COUNT));
    if (group >= GROUPS) return;
    vec4 sum = vec4(0);
    for (int part = 0; part < PARTS; part++) sum += REAL(quads0[launch.base[0] + partial_sum_at(part, group, row, column) >> 2]);
    finish_quad(group, row, column, sum);
}
