// Convolution as an implicit matrix product. A row is an output pixel, and the depth runs through taps, then channels.
// Slot 0: the image, whose walk gives each row's window. 1: the right-hand matrix. 2 and 3: see epilogue.glsl.
// With several PARTS of the depth, each writes plain sums to slot 3, and gemm_finish adds them up.
#include "epilogue.glsl"

const int PADDED_WIDTH = (WIDTH + 3) / 4 * 4;

struct Tile {
    int row, column, group, part; // The first row and column.
    int begin, end;               // Of the depth.
};

// Columns vary fastest, so that groups which run together share their pixels in cache.
Tile own_tile(int rows, int columns) {
    int across = (WIDTH + columns - 1) / columns, down = (COUNT + rows - 1) / rows, rest = group_index() / across;
    int part = rest / down / GROUPS;
    return Tile(rest % down * rows, group_index() % across * columns, rest / down % GROUPS, part, part * PART, part * PART + min(PART, DEPTH - part * PART));
}

// A row's offset, then the corner of its window. Rows past the end repeat the last.
ivec3 window_of(Tile tile, int row) {
    Place p = locate(min(tile.row + row, COUNT - 1));
    return ivec3(p.offset[0] + tile.group * GROUP_STRIDES0, ivec2(p.at[1], p.at[0]) * STRIDE - PAD);
}

// Fails if that element of the depth is in the padding.
bool find_tap(ivec3 window, int k, out int at) {
    at = window.x + k * ACROSS0;
    if (POINTWISE != 0) return true;
    uint tap = uint(k) / uint(CHANNELS);
    ivec2 pixel = window.yz + ivec2(tap / uint(KERNEL1), tap % uint(KERNEL1)) * DILATION;
    at = window.x + pixel.x * IMAGE_STRIDES0 + pixel.y * IMAGE_STRIDES1 + int(uint(k) % uint(CHANNELS)) * ACROSS0;
    return all(lessThan(uvec2(pixel), uvec2(IMAGE)));
}

// Four elements of the depth. With few or odd channels they are gathered across taps, so no work goes on padding, and
// a planar input is read where it lies.
vec4 left_quad(Tile tile, ivec3 window, int k) {
    int at;
    if (CHANNELS % 4 == 0) return k < tile.end && find_tap(window, k, at) ? REAL(read0(at, 4)) : vec4(0);
    vec4 quad;
    [[unroll]] for (int i = 0; i < 4; i++) quad[i] = k + i < tile.end && find_tap(window, k + i, at) ? REAL(load0(at)) : 0.0;
    return quad;
}

vec4 right_quad(Tile tile, int k, int column) {
    column += tile.column;
    if (k >= tile.end || column >= WIDTH) return vec4(0);
    return REAL(read1(tile.group * GROUP_STRIDES1 + k * ALONG1 + column * ACROSS1, min(4, WIDTH - column)));
}

void finish_quad(int group, int row, int column, vec4 sum) {
    ivec4 at = locate(row).offset + group * ivec4(0, 0, GROUP_STRIDES2, GROUP_STRIDES3) + column * ivec4(0, 0, ACROSS2, ACROSS3);
    finish(sum, group * LIMIT + column, at[2], at[3], min(4, WIDTH - column));
}

int partial_sum_at(int part, int group, int row, int column) { return ((part * GROUPS + group) * COUNT + row) * PADDED_WIDTH + column; }

const int WHOLE = 0, PARTIAL = 1;

void store_quad(Tile tile, int row, int column, vec4 sum) {
    row += tile.row;
    column += tile.column;
    if (row >= COUNT || column >= WIDTH) return;
    if (STAGE == PARTIAL)
        quads3[launch.base[3] + partial_sum_at(tile.part, tile.group, row, column) >> 2] = BITS(sum);
    else
        finish_quad(tile.group, row, column, sum);
}
