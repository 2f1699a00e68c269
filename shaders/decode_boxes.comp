// Decodes boxes from DFL (distribution focal loss) logits. Each thread has one anchor. The distance to each side is
// the expected value of a softmax over its bins, and each coordinate is an affine function of the four distances:
//
//     table:  [4 coordinates][the factors of the 4 distances, then a constant][anchors]
#include "space.glsl"

CONSTANT ANCHOR_AXIS = 0;
CONSTANT RANK = 2;

// Four logits, from `bin` on. Past the last bin they are -infinity.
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
    float maximum = -INFINITY;
    float total = 0.0F;
    float sum = 0.0F;
    for (int bin = 0; bin < p.bins; bin += 4) {
        vec4 x = logits_from(start, bin);
        UNROLLED_FOR (i, 4) {
            maximum = max(maximum, x[i]);
        }
    }
    for (int bin = 0; bin < p.bins; bin += 4) {
        vec4 x = logits_from(start, bin);
        vec4 values = REAL(read(bin_values, bin, min(4, p.bins - bin)));
        UNROLLED_FOR (i, 4) {
            float weight = exp(x[i] - maximum);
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
    Place here = locate(own_item(), RANK);
    int anchors = p.space.sizes[ANCHOR_AXIS].value;
    vec4 distances = vec4(0.0F);
    COMPACT_FOR (side, TERN_BOX_SIDES) {
        float next = expected_distance(offset_of(logits, here) + side * p.logits.line_stride);
        distances = REAL(rotated(BITS(distances), BITS(next)));
    }
    COMPACT_FOR (coordinate, TERN_BOX_SIDES) {
        int terms_at = coordinate * TERN_BOX_TERMS * anchors + here.at[ANCHOR_AXIS];
        float sum = load_real(table, terms_at + TERN_BOX_SIDES * anchors);
        UNROLLED_FOR (side, TERN_BOX_SIDES) {
            float factor = load_real(table, terms_at + side * anchors);
            // A distance that the coordinate does not use must not pass on its NaN.
            sum = factor == 0.0F ? sum : fma(factor, distances[side], sum);
        }
        store(result, offset_of(result, here) + coordinate * p.result.line_stride, BITS(sum));
    }
}
