// Each thread has one anchor. It finds the distance that each side's bins expect, and mixes those into coordinates.
#include "space.glsl"

// Past the last bin the logits are -infinity.
vec4 logits_from(int start, int bin) {
    int count = min(4, p.bins - bin);
    vec4 x = REAL(read(logits, start + bin * p.logits.quad_stride, count));
    UNROLLED_FOR (i, 4) {
        if (i >= count) {
            x[i] = -INFINITY;
        }
    }
    return x;
}

float expected_distance(int start) {
    float peak = -INFINITY, total = 0.0F, sum = 0.0F;
    for (int bin = 0; bin < p.bins; bin += 4) {
        vec4 x = logits_from(start, bin);
        UNROLLED_FOR (i, 4) {
            peak = max(peak, x[i]);
        }
    }
    for (int bin = 0; bin < p.bins; bin += 4) {
        vec4 x = logits_from(start, bin), values = REAL(read(bin_values, bin, min(4, p.bins - bin)));
        UNROLLED_FOR (i, 4) {
            float weight = exp(x[i] - peak);
            total += weight;
            sum = fma(weight, values[i], sum);
        }
    }
    return sum / total;
}

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), 2);
    int anchors = p.space.sizes[0].value;
    vec4 distances = vec4(0.0F);
    COMPACT_FOR (side, TERN_BOX_SIDES) {
        float next = expected_distance(offset_of(logits, here) + side * p.logits.line_stride);
        distances = REAL(rotated(BITS(distances), BITS(next)));
    }
    COMPACT_FOR (row, TERN_BOX_SIDES) {
        int terms = row * TERN_BOX_TERMS * anchors + here.at[0];
        float sum = load_real(table, terms + TERN_BOX_SIDES * anchors);
        UNROLLED_FOR (side, TERN_BOX_SIDES) {
            float factor = load_real(table, terms + side * anchors);
            sum = factor == 0.0F ? sum : fma(factor, distances[side], sum);
        }
        store(result, offset_of(result, here) + row * p.result.line_stride, BITS(sum));
    }
}
