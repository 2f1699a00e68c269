// Finding an item in the kernel's index space, and so in each operand.

struct Place {
    int at[TERN_GPU_AXES]; // Coordinates, innermost first.
    int count;             // How many elements of its quad exist.
};

// `axes` is the rank of the index space, or TERN_GPU_AXES if that varies.
Place locate(int item, int axes) {
    Place here;
    UNROLLED_FOR (axis, TERN_GPU_AXES) {
        here.at[axis] = 0;
        if (axis >= (axes < TERN_GPU_AXES ? axes : p.space.rank)) {
            continue;
        }
        int rest = axis == axes - 1 ? 0 : quotient(item, p.space.sizes[axis]);
        here.at[axis] = item - rest * p.space.sizes[axis].value;
        item = rest;
    }
    here.count = min(4, p.space.width - 4 * min(here.at[0], p.space.width >> 2));
    return here;
}

#define FOUR_AXES(strides, at, first)                                                                       \
    (at[first] * strides[first] + at[first + 1] * strides[first + 1] + at[first + 2] * strides[first + 2] + \
     at[first + 3] * strides[first + 3])
#define offset_of(operand, here) \
    (FOUR_AXES(p.operand.strides, here.at, 0) + (p.space.rank > 4 ? FOUR_AXES(p.operand.strides, here.at, 4) : 0))
