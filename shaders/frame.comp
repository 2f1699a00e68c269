// Each thread makes one pixel of the model's input, from its four neighbours in the camera's frame; or with
// antialiasing, from all those under a tent filter, as tern_image_tent() describes it.
#include "space.glsl"

// For each component, the word that it was last found in. A GPU may not cache a camera's memory, and neighbouring
// bytes mostly share a word, so this saves over half of the loads.
int latest_indices[3];
uint latest_words[3];

float component(int which, int first_byte, ivec2 pixel) {
    tern_component c = p.format.components[which];
    int at =
        first_byte + c.offset + (pixel[ROW] >> c.row_shift) * c.row_stride + (pixel[COLUMN] >> c.column_shift) * c.step;
    int index = at >> 2, previous = (which + 2) % 3;
    if (index == latest_indices[previous]) {
        latest_words[which] = latest_words[previous];
    } else if (index != latest_indices[which]) {
        latest_words[which] = load(frames, index);
    }
    latest_indices[which] = index;
    return float(latest_words[which] >> uint((at & 3) * 8) & 0xffU);
}

// Red, green and blue, from 0 to 255.
vec4 colour_at(int first_byte, ivec2 pixel) {
    vec4 x = vec4(0.0F), levels = x;
    UNROLLED_FOR (i, 3) {
        x[i] = component(i, first_byte, min(pixel, PAIR(p.format.size) - 1));
    }
    if (p.format.is_yuv == 0) {
        return x;
    }
    float luma = max(x.x - p.format.black, 0.0F) * p.format.luma_gain;
    UNROLLED_FOR (i, 3) {
        levels[i] = fma(x.z - 128.0F, p.format.chroma[i][1], fma(x.y - 128.0F, p.format.chroma[i][0], luma));
    }
    return clamp(levels, vec4(0.0F), vec4(255.0F));
}

// One of the pairs of this run's window, by its place in the struct.
ivec2 window_pair(int place, ivec2 fixed_pair) {
    if (p.has_window == 0) {
        return fixed_pair;
    }
    return ivec2(load_integer(start, 1 + 2 * place), load_integer(start, 2 + 2 * place));
}

vec4 sample_antialiased(int first_byte, vec2 peak, vec2 gaps, ivec2 origin, ivec2 extent) {
    vec2 reach = max(gaps, vec2(1.0F));
    ivec2 first = max(ivec2(peak - reach + 1.0F), ivec2(0));
    ivec2 end = min(ivec2(peak + reach + 1.0F), extent);
    vec2 slope = vec2(divide(1.0F, reach.x), divide(1.0F, reach.y));
    vec4 sums = vec4(0.0F);
    float total_weight = 0.0F;
    for (int y = first[ROW]; y < end[ROW]; y++) {
        float row_weight = 1.0F - abs(float(y) - peak[ROW]) * slope[ROW];
        for (int x = first[COLUMN]; x < end[COLUMN]; x++) {
            float weight = row_weight * (1.0F - abs(float(x) - peak[COLUMN]) * slope[COLUMN]);
            sums = fma(vec4(weight), colour_at(first_byte, origin + ivec2(y, x)), sums);
            total_weight += weight;
        }
    }
    return sums * divide(1.0F, total_weight);
}

vec4 sample_frame(ivec2 pixel, ivec2 scaled) {
    ivec2 origin = window_pair(0, PAIR(p.format.window.origin)), extent = window_pair(1, PAIR(p.format.window.extent));
    vec2 gaps = vec2(p.step[ROW], p.step[COLUMN]);
    if (p.has_window != 0) {
        gaps = vec2(divide(float(extent.x), float(scaled.x)), divide(float(extent.y), float(scaled.y)));
    }
    int first_byte = clamp(load_integer(start, 0), 0, p.last_start);
    precise vec2 exact = (vec2(pixel) + 0.5F) * gaps - 0.5F;
    vec2 point = clamp(exact, vec2(0.0F), vec2(extent - 1)) + vec2(origin), share = point - floor(point);
    vec4 levels = vec4(0.0F);
    UNROLLED_FOR (i, 3) {
        latest_indices[i] = -1;
        latest_words[i] = 0U;
    }
    if (p.format.is_antialiased != 0) {
        return sample_antialiased(first_byte, exact, gaps, origin, extent);
    }
    UNROLLED_FOR (tap, 4) {
        ivec2 side = ivec2(tap >> 1, tap & 1);
        float weight = (side[ROW] != 0 ? share[ROW] : 1.0F - share[ROW]) *
                       (side[COLUMN] != 0 ? share[COLUMN] : 1.0F - share[COLUMN]);
        levels = fma(vec4(weight), colour_at(first_byte, ivec2(point) + side), levels);
    }
    return levels;
}

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), 3);
    ivec2 pixel = ivec2(here.at[2], here.at[1]) - window_pair(2, PAIR(p.format.window.corner));
    ivec2 scaled = window_pair(3, PAIR(p.format.window.scaled));
    vec4 value = vec4(p.format.padding[0], p.format.padding[1], p.format.padding[2], 0.0F);
    if (uint(pixel[ROW]) < uint(scaled[ROW]) && uint(pixel[COLUMN]) < uint(scaled[COLUMN])) {
        vec4 levels = sample_frame(pixel, scaled);
        UNROLLED_FOR (channel, 3) {
            value[channel] = p.format.mix[channel][3];
            UNROLLED_FOR (i, 3) {
                value[channel] = fma(levels[i], p.format.mix[channel][i], value[channel]);
            }
        }
    }
    write(result, offset_of(result, here), BITS(value), here.count);
}
