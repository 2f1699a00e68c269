#version 450
#extension GL_GOOGLE_include_directive : require
// Slot 0: the data. 3: one result for each part of each line.
// A later stage of arg-max has the earlier one's positions in slot 1, and looks their values up.
#include "common.glsl"
#include "lanes.glsl"

void main() {
    int item = team_item(), part = max(item, 0) % PARTS;
    Place p = locate(max(item, 0) / PARTS);
    int count = item < 0 ? 0 : min(PART, LENGTH - part * PART);
    uvec2 total = KIND >= ARG_MAX ? NO_CANDIDATE : uvec2(identity(KIND), 0);
    for (int i = lane(); i < count; i += LANES) {
        int position = part * PART + i;
        if (BIT(OPTIONAL, 1)) position = int(load1(p.offset[1] + position * ALONG1));
        uint x = load0(p.offset[0] + position * ALONG0);
        total = join_pairs(KIND, total, uvec2(KIND == ARG_MAX ? sort_key(x) : KIND == ARG_MIN ? ~sort_key(x) : x, position));
    }
    total = join_lanes(KIND, total);
    if (KIND == MEAN) total.x = BITS(REAL(total.x) / float(LIMIT));
    if (item >= 0 && lane() == 0) store3(p.offset[3] + part * ALONG3, KIND >= ARG_MAX ? total.y : total.x);
}
