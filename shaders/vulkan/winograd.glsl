// What the two transforms of Winograd's method share. A tile has SIDE x SIDE outputs, and POINTS x POINTS inputs.

CONSTANT SIDE = p_tiling_side;
CONSTANT POINTS = SIDE + 2;
CONSTANT MOST_SIDE = 4;
CONSTANT MOST_POINTS = MOST_SIDE + 2;

// The points of F(4x4, 3x3) are 0, NEAR, -NEAR, FAR, -FAR and infinity.
const float NEAR = TERN_WINOGRAD_NEAR_EIGHTHS / 8.0F;
const float FAR = TERN_WINOGRAD_FAR_EIGHTHS / 8.0F;

// The index space is runs of channels, the tiles' columns and rows, then images.
CONSTANT TILES_RANK = 4;

int tile_axis(int axis) {
    return axis == ROW ? 2 : 1;
}

// The tile's first output pixel.
ivec2 first_output(Place here) {
    return SIDE * ivec2(here.at[tile_axis(ROW)], here.at[tile_axis(COLUMN)]);
}

int offset_in(tern_pixel_layout pixels, ivec2 pixel) {
    return pixel[ROW] * pixels.strides[ROW] + pixel[COLUMN] * pixels.strides[COLUMN];
}
