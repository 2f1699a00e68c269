// Turns a camera's frame into the model's input: crop, resize, colour conversion, normalisation and padding. Each
// thread makes one pixel, by bilinear interpolation in the frame; or with antialiasing, from all the pixels under a
// tent filter, as tern_image_tent() describes it.
//
//     start:  | the frame's first byte | origin | extent | corner | scaled |     The pairs are there if p.has_window.
#include "space.glsl"

// The pairs of a tern_image_window, in order.
CONSTANT WINDOW_ORIGIN = 0;
CONSTANT WINDOW_EXTENT = 1;
CONSTANT WINDOW_CORNER = 2;
CONSTANT WINDOW_SCALED = 3;
CONSTANT COLUMN_AXIS = 1;
CONSTANT ROW_AXIS = 2;
CONSTANT RANK = 3;

// For each component, the word that it was last found in. A GPU may not cache a camera's memory, and neighbouring
// bytes mostly share a word, so this saves over half of the loads.
int latest_indices[3];
uint latest_words[3];

// One of a pixel's three bytes, such as its Y, U or V.
float component(int which, int first_byte, ivec2 pixel) {
    tern_component c = p.format.components[which];
    int row = pixel[ROW] >> c.row_shift;
    int column = pixel[COLUMN] >> c.column_shift;
    int at = first_byte + c.offset + row * c.row_stride + column * c.step;
    int index = at >> 2;
    int previous = (which + 2) % 3;
    if (index == latest_indices[previous]) {
        latest_words[which] = latest_words[previous];
    } else if (index != latest_indices[which]) {
        latest_words[which] = load(frames, index);
    }
    latest_indices[which] = index;
    uint first_bit = uint((at & 3) * 8);
    return float((latest_words[which] >> first_bit) & 0xffU);
}

// Red, green and blue, from 0 to 255.
vec4 colour_at(int first_byte, ivec2 pixel) {
    vec4 x = vec4(0.0F);
    vec4 levels = x;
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

// A pair of the window: from `start` if the caller sets the window for each run, or else `fixed_pair`.
ivec2 window_pair(int place, ivec2 fixed_pair) {
    if (p.has_window == 0) {
        return fixed_pair;
    }
    return ivec2(load_integer(start, 1 + 2 * place), load_integer(start, 2 + 2 * place));
}

// The mean of the crop's pixels under a tent at `centre`. `ratio` is how many of them there are to a result's pixel.
vec4 sample_antialiased(int first_byte, vec2 centre, vec2 ratio, ivec2 origin, ivec2 extent) {
    vec2 radius = max(ratio, vec2(1.0F));
    ivec2 first = max(ivec2(centre - radius + 1.0F), ivec2(0));
    ivec2 end = min(ivec2(centre + radius + 1.0F), extent);
    vec2 slope = vec2(divide(1.0F, radius.x), divide(1.0F, radius.y));
    vec4 sums = vec4(0.0F);
    float total_weight = 0.0F;
    for (int y = first[ROW]; y < end[ROW]; y++) {
        float row_weight = 1.0F - abs(float(y) - centre[ROW]) * slope[ROW];
        for (int x = first[COLUMN]; x < end[COLUMN]; x++) {
            float weight = row_weight * (1.0F - abs(float(x) - centre[COLUMN]) * slope[COLUMN]);
            sums = fma(vec4(weight), colour_at(first_byte, origin + ivec2(y, x)), sums);
            total_weight += weight;
        }
    }
    return sums * divide(1.0F, total_weight);
}

// The colour of a pixel of the resized crop, whose size is `scaled`.
vec4 sample_frame(ivec2 pixel, ivec2 scaled) {
    ivec2 origin = window_pair(WINDOW_ORIGIN, PAIR(p.format.window.origin));
    ivec2 extent = window_pair(WINDOW_EXTENT, PAIR(p.format.window.extent));
    vec2 ratio = vec2(p.step[ROW], p.step[COLUMN]);
    if (p.has_window != 0) {
        ratio = vec2(divide(float(extent.x), float(scaled.x)), divide(float(extent.y), float(scaled.y)));
    }
    int first_byte = clamp(load_integer(start, 0), 0, p.last_start);
    precise vec2 centre = (vec2(pixel) + 0.5F) * ratio - 0.5F;
    vec2 point = clamp(centre, vec2(0.0F), vec2(extent - 1)) + vec2(origin);
    vec2 fraction = point - floor(point);
    vec4 levels = vec4(0.0F);
    UNROLLED_FOR (i, 3) {
        latest_indices[i] = -1;
        latest_words[i] = 0U;
    }
    if (p.format.is_antialiased != 0) {
        return sample_antialiased(first_byte, centre, ratio, origin, extent);
    }
    UNROLLED_FOR (tap, 4) {
        ivec2 side = ivec2(tap >> 1, tap & 1);
        float row_weight = side[ROW] != 0 ? fraction[ROW] : 1.0F - fraction[ROW];
        float column_weight = side[COLUMN] != 0 ? fraction[COLUMN] : 1.0F - fraction[COLUMN];
        float weight = row_weight * column_weight;
        levels = fma(vec4(weight), colour_at(first_byte, ivec2(point) + side), levels);
    }
    return levels;
}

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), RANK);
    ivec2 pixel =
        ivec2(here.at[ROW_AXIS], here.at[COLUMN_AXIS]) - window_pair(WINDOW_CORNER, PAIR(p.format.window.corner));
    ivec2 scaled = window_pair(WINDOW_SCALED, PAIR(p.format.window.scaled));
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
