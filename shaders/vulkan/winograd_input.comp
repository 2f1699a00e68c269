// The first of the three launches of Winograd's method in FP16; see runtime/gpu/vulkan/winograd.c. A thread transforms
// one tile of the image into its points, B^T d B, for a pair of channels. A pair keeps a whole tile in 36 registers.
#include "space.glsl"
#include "winograd.glsl"

f16vec2 tile[POINTS * POINTS];

// Multiplies one row or column of the tile by B^T, in place.
void transform_line(int first, int step) {
    f16vec2 d[MOST_POINTS];
    UNROLLED_FOR (i, POINTS) {
        d[i] = tile[first + i * step];
    }
    f16vec2 v[MOST_POINTS];
    if (SIDE == 2) {
        // Halving keeps the points from overflowing, since nothing redoes a small tile. The weights are doubled.
        precise f16vec2 halved[4];
        UNROLLED_FOR (i, 4) {
            halved[i] = d[i] * float16_t(0.5F);
        }
        v[0] = halved[2] - halved[0];
        v[1] = halved[1] + halved[2];
        v[2] = halved[2] - halved[1];
        v[3] = halved[3] - halved[1];
    } else {
        // The points of each sign share an even part and an odd part.
        f16vec2 near_even = fma(f16vec2(-FAR * FAR), d[2], d[4]);
        f16vec2 near_odd = fma(f16vec2(-FAR * FAR), d[1], d[3]);
        f16vec2 far_even = fma(f16vec2(-NEAR * NEAR), d[2], d[4]);
        f16vec2 far_odd = fma(f16vec2(-NEAR * NEAR), d[1], d[3]);
        f16vec2 outer = f16vec2(NEAR * NEAR * FAR * FAR);
        f16vec2 middle = f16vec2(-(NEAR * NEAR + FAR * FAR));
        v[0] = fma(outer, d[0], fma(middle, d[2], d[4]));
        v[1] = fma(f16vec2(NEAR), near_odd, near_even);
        v[2] = fma(f16vec2(-NEAR), near_odd, near_even);
        v[3] = fma(f16vec2(FAR), far_odd, far_even);
        v[4] = fma(f16vec2(-FAR), far_odd, far_even);
        v[5] = fma(outer, d[1], fma(middle, d[3], d[5]));
    }
    UNROLLED_FOR (i, POINTS) {
        tile[first + i * step] = v[i];
    }
}

// Whether line `i` of a tile is in the padding. For most lines no tile has it there, which the compiler can see.
bool is_padding(int axis, int corner, int i) {
    int last_corner = (p.space.sizes[tile_axis(axis)].value - 1) * SIDE - p.tiling.pad[axis];
    bool may_be = i < p.tiling.pad[axis] || last_corner + i >= p.tiling.pixels.size[axis];
    return may_be && uint(corner + i) >= uint(p.tiling.pixels.size[axis]);
}

// In pairs. Padding is loaded from the image's first line, and then dropped.
int line_offset(int axis, int corner, int i) {
    return (is_padding(axis, corner, i) ? 0 : corner + i) * (p.tiling.pixels.strides[axis] / 2);
}

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), TILES_RANK);
    ivec2 corner = first_output(here) - PAIR(p.tiling.pad);
    int image_at = pair_of(image, offset_of(image, here));
    UNROLLED_FOR (y, POINTS) {
        int row_at = image_at + line_offset(ROW, corner[ROW], y);
        UNROLLED_FOR (x, POINTS) {
            uint pair = read_pair(image, row_at + line_offset(COLUMN, corner[COLUMN], x));
            bool is_dropped = is_padding(ROW, corner[ROW], y) || is_padding(COLUMN, corner[COLUMN], x);
            tile[y * POINTS + x] = unpackFloat2x16(is_dropped ? 0U : pair);
        }
        transform_line(y * POINTS, 1);
    }
    int points_at = pair_of(points, offset_of(points, here));
    UNROLLED_FOR (x, POINTS) {
        transform_line(x, POINTS);
        UNROLLED_FOR (y, POINTS) {
            int point = y * POINTS + x;
            write_pair(points, points_at + point * (p.points.line_stride / 2), packFloat2x16(tile[point]));
        }
    }
}
