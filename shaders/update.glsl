// What the kernels that write new rows into a tensor share. Each thread has one element of the rows.
#include "space.glsl"

// The row of the result that an element goes to, or -1 if its position is outside.
int row_for(Place here) {
    int position = load_integer(positions, offset_of(positions, here));
    position = position < 0 ? position + p.line_size : position;
    return position < 0 || position >= p.line_size ? -1 : position;
}
