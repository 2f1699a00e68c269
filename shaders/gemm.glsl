// The operands of an implicit GEMM (im2col on the fly), read and written a quad at a time, whatever their types and
// strides. The left operand is never built: its element at depth k is looked up in the image.
//
//     k:  | tap (0, 0): channels 0, 1, ... | tap (0, 1): channels 0, 1, ... | ...
#include "epilogue.glsl"
#include "tiles.glsl"

// The input pixels that one row of the left operand reads.
struct Window {
    int start;    // The offset of its image's first pixel; or in a pointwise layer, of its own pixel.
    ivec2 corner; // Its first pixel, which may be in the padding.
};

int pixel_offset(ivec2 pixel) {
    return pixel[ROW] * p.pixels.strides[ROW] + pixel[COLUMN] * p.pixels.strides[COLUMN];
}

Window window_of(Tile tile, int row) {
    Place here = locate_row(tile, row);
    Window window;
    window.corner = window_corner(here);
    window.start = offset_of(image, here) + (p.pointwise != 0 ? pixel_offset(window.corner) : 0);
    return window;
}

// An offset into the image. It must not be read unless it is `present`: neither in the padding nor past the depth.
struct Element {
    int at;
    bool present;
};

Element element_at_depth(Tile tile, Window window, int k) {
    Element element;
    element.at = window.start + k * p.image.quad_stride;
    element.present = k < tile.end;
    if (p.pointwise != 0) {
        return element;
    }
    int tap = quotient(k, p.channels);
    int tap_row = quotient(tap, p.kernel_width);
    int tap_column = tap - tap_row * p.kernel_width.value;
    ivec2 pixel = window.corner + ivec2(tap_row, tap_column) * PAIR(p.window.dilation);
    element.at = window.start + pixel_offset(pixel) + (k - tap * p.channels.value) * p.image.quad_stride;
    // As unsigned, a negative coordinate is too large, so one comparison checks both edges.
    element.present = element.present && uint(pixel[ROW]) < uint(p.pixels.size[ROW]) &&
                      uint(pixel[COLUMN]) < uint(p.pixels.size[COLUMN]);
    return element;
}

// Elements k to k + 3 of a row of the left operand. With few or odd channels they are gathered across taps, so no
// work goes on padding, and a planar input is read where it lies.
vec4 left_quad(Tile tile, Window window, int k) {
    uvec4 quad = uvec4(0U);
    if ((p.channels.value & 3) == 0) {
        Element first = element_at_depth(tile, window, k);
        if (first.present) {
            quad = read(image, first.at, 4);
        }
    } else {
        COMPACT_FOR (i, 4) {
            Element element = element_at_depth(tile, window, k + i);
            quad = rotated(quad, element.present ? load(image, element.at) : 0U);
        }
    }
    return REAL(quad);
}

// Four columns of the weights at depth k. `column` counts from the tile's first.
vec4 right_quad(Tile tile, int k, int column) {
    column += tile.column;
    if (k >= tile.end || column >= p.columns) {
        return vec4(0.0F);
    }
    int at = tile.group * p.weights_group_stride + k * p.weights.line_stride + column * p.weights.quad_stride;
    return REAL(read(weights, at, min(4, p.columns - column)));
}

// Applies the epilogue to four sums and stores them. `offsets` are the row's, from result_offsets().
void finish_quad(Tile tile, ivec2 offsets, int column, vec4 sums) {
    column += tile.column;
    if (column >= p.columns) {
        return;
    }
    ivec2 at = offsets + column * ivec2(p.result.quad_stride, p.residual.quad_stride);
    finish(sums, tile.group * p.bias.group_stride + column, at.y, at.x, min(4, p.columns - column));
}

void store_quad(Tile tile, int row, int column, vec4 sums) {
    if (tile.row + row < p.rows) {
        finish_quad(tile, result_offsets(tile, row), column, sums);
    }
}
