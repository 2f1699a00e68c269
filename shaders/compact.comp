// Stream compaction, from an inclusive prefix sum of the chosen elements. An element was chosen if the running count
// rises at it, and the count before it is then its place in the result. The places that are left over get 0.

void run() {
    int i = own_item();
    int found = load_integer(running_counts, p.size - 1);
    if (i < p.size) {
        int before = i > 0 ? load_integer(running_counts, i - 1) : 0;
        bool chosen = load_integer(running_counts, i) > before;
        if (chosen && before < p.limit) {
            store(positions, before * p.positions.line_stride, uint(i));
        }
    }
    if (i >= found && i < p.limit) {
        store(positions, i * p.positions.line_stride, 0U);
    }
    if (i > 0) {
        return; // One thread writes the counts.
    }
    store(count, 0, uint(min(found, p.limit)));
    store(overflow, 0, uint(max(found - p.limit, 0)));
}
