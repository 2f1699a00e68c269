#version 450
#extension GL_GOOGLE_include_directive : require
// Slot 0: the data. 1: if a line has several parts, the running totals of the parts. 3: the result.
#include "common.glsl"
#include "lanes.glsl"

void main() {
    int item = team_item(), part = max(item, 0) % PARTS, run = (PART + LANES - 1) / LANES;
    Place p = locate(max(item, 0) / PARTS);
    int begin = part * PART + lane() * run, count = item < 0 ? 0 : min(run, min(PART, LENGTH - part * PART) - lane() * run);

    uint total = identity(KIND);
    if (LANES > 1) {
        int own = team() * LANES + lane();
        for (int i = 0; i < count; i++) total = join(KIND, total, load0(p.offset[0] + (begin + i) * ALONG0));
        for (int reach = 1; reach < LANES; reach *= 2) {
            team_values[own].x = total;
            barrier();
            if (lane() >= reach) total = join(KIND, team_values[own - reach].x, total);
            barrier();
        }
        team_values[own].x = total;
        barrier();
        total = lane() > 0 ? team_values[own - 1].x : identity(KIND);
    }
    if (part > 0) total = join(KIND, load1(p.offset[1] + (part - 1) * ALONG1), total);
    for (int i = 0; i < count; i++) {
        total = join(KIND, total, load0(p.offset[0] + (begin + i) * ALONG0));
        store3(p.offset[3] + (begin + i) * ALONG3, total);
    }
}
