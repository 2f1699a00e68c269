// Turns an item's number into coordinates in the kernel's index space (mixed-radix decomposition), and those into an
// offset in each operand.

struct Place {
    int at[TERN_GPU_AXES]; // Coordinates, innermost first.
    int count;             // How many elements of its quad exist.
};

// `axes` is the rank of the index space, or TERN_GPU_AXES if that varies. A known rank saves the last division.
Place locate(int item, int axes) {
    Place here;
    UNROLLED_FOR (axis, TERN_GPU_AXES) {
        here.at[axis] = 0;
        int rank = axes < TERN_GPU_AXES ? axes : p.space.rank;
        if (axis >= rank) {
            continue;
        }
        int rest = axis == axes - 1 ? 0 : quotient(item, p.space.sizes[axis]);
        here.at[axis] = item - rest * p.space.sizes[axis].value;
        item = rest;
    }
    int quads_before = min(here.at[0], p.space.width >> 2);
    here.count = min(4, p.space.width - 4 * quads_before);
    return here;
}

// offset_of() is the dot product of the coordinates and an operand's strides. It skips the last four axes where it
// can.
#define FOUR_AXES(strides, at, first)                                                                       \
    (at[first] * strides[first] + at[first + 1] * strides[first + 1] + at[first + 2] * strides[first + 2] + \
     at[first + 3] * strides[first + 3])
#define offset_of(operand, here) \
    (FOUR_AXES(p.operand.strides, here.at, 0) + (p.space.rank > 4 ? FOUR_AXES(p.operand.strides, here.at, 4) : 0))
