// Pads with a constant, the edge, a wrap or a reflection. Each thread finds where one element of the result comes
// from, axis by axis.

// Maps a position along one axis into the source. With constant padding, it may stay outside.
int source_position(int position, int size) {
    if (p.mode == TERN_PAD_CONSTANT) {
        return position;
    }
    if (p.mode == TERN_PAD_EDGE || size == 1) {
        return clamp(position, 0, size - 1);
    }
    if (p.mode == TERN_PAD_WRAP) {
        return position >= 0 ? position % size : size - 1 - (-position - 1) % size;
    }
    int period = 2 * size - 2;
    int phase = abs(position) % period;
    return min(phase, period - phase);
}

void run() {
    int item = own_item();
    int from = 0;
    int to = 0;
    if (item >= p.space.items) {
        return;
    }
    bool inside = true;
    COMPACT_FOR (axis, p.space.rank) {
        int rest = quotient(item, p.space.sizes[axis]);
        int at = item - rest * p.space.sizes[axis].value;
        int position = source_position(at - p.before[axis], p.source_sizes[axis]);
        inside = inside && uint(position) < uint(p.source_sizes[axis]);
        from += inside ? position * p.source.strides[axis] : 0;
        to += at * p.result.strides[axis];
        item = rest;
    }
    store(result, to, inside ? load(source, from) : load(filler, 0));
}
