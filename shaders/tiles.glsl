// Which tile of a product a thread group has, and where its rows lie.
#include "space.glsl"

struct Tile {
    int row, column; // The first of each.
    int group, part;
    int begin, end; // Of the depth.
};

// Columns vary fastest, so that thread groups which run together share their pixels in cache.
Tile own_tile(int rows, int columns) {
    int row_tile = quotient(group_index(), p.column_tiles), group = quotient(row_tile, p.row_tiles);
    Tile tile;
    tile.column = (group_index() - row_tile * p.column_tiles.value) * columns;
    tile.row = (row_tile - group * p.row_tiles.value) * rows;
    tile.part = quotient(group, p.groups);
    tile.group = group - tile.part * p.groups.value;
    tile.begin = tile.part * p.part_depth;
    tile.end = tile.begin + min(p.part_depth, p.depth - tile.begin);
    return tile;
}

// Rows past the end repeat the last.
Place locate_row(Tile tile, int row) {
    return locate(tile.group * p.rows + min(tile.row + row, p.rows - 1), 4);
}

ivec2 window_corner(Place here) {
    return ivec2(here.at[1], here.at[0]) * PAIR(p.window.stride) - PAIR(p.window.pad_begin);
}

// Where a row's results and residuals start.
ivec2 result_offsets(Tile tile, int row) {
    Place here = locate_row(tile, row);
    int result_at = offset_of(result, here) + tile.part * p.part_stride;
    here.at[0] >>= p.residual_shift;
    here.at[1] >>= p.residual_shift;
    return ivec2(result_at, offset_of(residual, here));
}
