// Which tile of a GEMM's results a thread group has, and which pixels its rows are.
#include "space.glsl"

// The index space of a GEMM is its pixels' columns and rows, images, then groups.
CONSTANT PIXEL_COLUMN_AXIS = 0;
CONSTANT PIXEL_ROW_AXIS = 1;
CONSTANT GEMM_RANK = 4;

struct Tile {
    int row;    // The tile's first row.
    int column; // Its first column.
    int group;  // Which of a grouped convolution's GEMMs it is in.
    int slice;  // Which split-K slice of the depth it has.
    int begin;  // The first depth of that slice.
    int end;    // One past the last.
};

// Decomposes the thread group's index as [slice][group][row tile][column tile]. Columns vary fastest, so that thread
// groups which run together share their pixels in cache.
Tile own_tile(int rows, int columns) {
    int row_tile = quotient(group_index(), p.column_tiles);
    int group = quotient(row_tile, p.row_tiles);
    Tile tile;
    tile.column = (group_index() - row_tile * p.column_tiles.value) * columns;
    tile.row = (row_tile - group * p.row_tiles.value) * rows;
    tile.slice = quotient(group, p.groups);
    tile.group = group - tile.slice * p.groups.value;
    tile.begin = tile.slice * p.part_depth;
    tile.end = tile.begin + min(p.part_depth, p.depth - tile.begin);
    return tile;
}

// The output pixel of a row of the tile. Rows past the end repeat the last.
Place locate_row(Tile tile, int row) {
    return locate(tile.group * p.rows + min(tile.row + row, p.rows - 1), GEMM_RANK);
}

// The first input pixel of an output pixel's window, which may be in the padding.
ivec2 window_corner(Place here) {
    ivec2 pixel = ivec2(here.at[PIXEL_ROW_AXIS], here.at[PIXEL_COLUMN_AXIS]);
    return pixel * PAIR(p.window.stride) - PAIR(p.window.pad_begin);
}

// Where a row starts in the result (x) and in the residual (y). The shift upsamples a smaller residual.
ivec2 result_offsets(Tile tile, int row) {
    Place here = locate_row(tile, row);
    int result_at = offset_of(result, here) + tile.slice * p.part_stride;
    here.at[PIXEL_COLUMN_AXIS] >>= p.residual_shift;
    here.at[PIXEL_ROW_AXIS] >>= p.residual_shift;
    return ivec2(result_at, offset_of(residual, here));
}
