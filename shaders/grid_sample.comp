#version 450
#extension GL_GOOGLE_include_directive : require
// Slot 0: the image. 1: the grid. 3: the result. KIND is the interpolation.
#include "common.glsl"
#include "image.glsl"

const int NEAREST = 0, LINEAR = 1, BORDER = SWITCHES0, ALIGN_CORNERS = SWITCHES1;

vec2 bordered(vec2 point) {
    if (BORDER == PAD_REFLECT) {
        float margin = ALIGN_CORNERS != 0 ? 0.0 : 0.5;
        vec2 period = max(2.0 * (vec2(IMAGE - 1) + 2.0 * margin), 1.0), phase = mod(abs(point + margin), period);
        point = min(phase, period - phase) - margin;
    }
    return BORDER == PAD_CONSTANT ? point : clamped(point);
}

vec4 whole_pixel(Place p, vec2 point) {
    return pixel_at(p.offset[0], ivec2(roundEven(clamp(bordered(point), vec2(-1), vec2(IMAGE)))), p.count);
}

// The four weights of cubic convolution with a = -3/4, at a fraction `t` past the second tap.
vec4 cubic_weights(float t) {
    float s = 1.0 - t;
    return vec4(-0.75 * t * s * s, (1.25 * t - 2.25) * t * t + 1.0, (1.25 * s - 2.25) * s * s + 1.0, -0.75 * s * t * t);
}

void main() {
    int item = own_item();
    if (item < 0) return;
    Place p = locate(item);
    precise vec2 unit = REAL(uvec2(load1(p.offset[1] + ALONG1), load1(p.offset[1]))) + 1.0;
    precise vec2 point = ALIGN_CORNERS != 0 ? unit * 0.5 * vec2(IMAGE - 1) : (unit * vec2(IMAGE) - 1.0) * 0.5;
    vec4 value = vec4(0);
    if (is_usable(unit) && is_usable(point)) {
        if (KIND == NEAREST) {
            value = whole_pixel(p, point);
        } else if (KIND == LINEAR) {
            value = bilinear(p.offset[0], bordered(point), p.count);
        } else {
            vec4 down = cubic_weights(fract(point.x)), across = cubic_weights(fract(point.y));
            for (int tap = 0; tap < 16; tap++) value += down[tap / 4] * across[tap % 4] * whole_pixel(p, floor(point) + vec2(tap / 4 - 1, tap % 4 - 1));
        }
    }
    write3(p.offset[3], BITS(value), p.count);
}
