/* Kernels that move elements. */
#include "lanes.cuh"

KERNEL(copy) {
    OWN_PLACE(8);
    write(l, here.offset[3], has(l, 0) ? read(l, 0, here.offset[0], here.count) : (uint4)(unsigned)p->REALS[0],
          here.count);
}

DEVICE int unpadded(int mode, int position, int size) {
    if (mode == TERN_PAD_CONSTANT) return position;
    if (mode == TERN_PAD_EDGE || size == 1) return within(position, 0, size - 1);
    int period = mode == TERN_PAD_WRAP ? size : 2 * size - 2, phase = position % period;
    if (phase < 0) phase += period;
    return phase < size ? phase : period - phase;
}

KERNEL(pad) {
    int item = own_item(), from = 0, to = 0;
    if (item >= p->COUNT) return;
    bool inside = true;
#pragma nounroll
    for (int k = 0; k < p->rank; k++) {
        int rest = quotient(item, p->by_sizes[k]), at = item - rest * p->SIZES[k];
        int position = unpadded(p->KIND, at - p->BEFORE[k], p->INNER_SIZES[k]);
        inside = inside && (unsigned)position < (unsigned)p->INNER_SIZES[k];
        from += inside ? position * p->STRIDES0[k] : 0;
        to += at * p->STRIDES3[k];
        item = rest;
    }
    store(l, 3, to, inside ? load(l, 0, from) : load(l, 1, 0));
}

DEVICE int index_at(const launch *l, int at) {
    int position = (int)load_word(l, 1, at);
    return position < 0 ? position + l->p->LENGTH : position;
}

KERNEL(gather) {
    OWN_PLACE(8);
    int position = within(index_at(l, here.offset[1]), 0, p->LENGTH - 1);
    store(l, 3, here.offset[3], load(l, 0, here.offset[0] + position * p->ALONG[0]));
}

enum { CLAIM, REPLACE, COMBINE };

KERNEL(scatter) {
    OWN_PLACE(8);
    if (p->STAGE == REPLACE) {
        int claim = (int)load_word(l, 1, here.offset[1]);
        store(l, 3, here.offset[3],
              claim ? load(l, 2, here.offset[2] + (claim - 1) * p->ALONG[2]) : load(l, 0, here.offset[0]));
        return;
    }
    int end = p->STAGE == CLAIM ? 1 : p->first + smaller(p->PART, p->LIMIT - p->first);
    for (int i = p->first; i < end; i++) {
        int position = index_at(l, here.offset[1] + i * p->ALONG[1]);
        if ((unsigned)position >= (unsigned)p->LENGTH) continue;
        int to = here.offset[3] + position * p->ALONG[3];
        if (p->STAGE == CLAIM)
            atomic_max(word_at(l, 3, to), (unsigned)here.at[0] + 1);
        else
            store(l, 3, to, join(p->KIND, p->INTEGERS, load(l, 3, to), load(l, 2, here.offset[2] + i * p->ALONG[2])));
    }
}

/* Fills COUNT elements of slot 3 with numbers from -1 to 1, which follow from `first`. */
KERNEL(noise) {
    if (own_item() >= p->COUNT) return;
    unsigned x = (unsigned)own_item() * 8 + (unsigned)p->first;
    for (int round = 0; round < 3; round++) x = (x ^ x >> 15) * 0x9e3779b1U;
    store(l, 3, own_item(), bits((float)(int)x * 0x1p-31F));
}
