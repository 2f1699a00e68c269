/* What every kernel starts with: its four buffers, and the walk. Values travel as the bits of FP32 or integers. */
#ifndef TERN_KERNELS_COMMON_CUH
#define TERN_KERNELS_COMMON_CUH

#include "arguments.h"
#include "graph/kinds.h"

typedef float float2 __attribute__((ext_vector_type(2)));
typedef float float4 __attribute__((ext_vector_type(4)));
typedef int int2 __attribute__((ext_vector_type(2)));
typedef int int4 __attribute__((ext_vector_type(4)));
typedef unsigned uint2 __attribute__((ext_vector_type(2)));
typedef unsigned uint4 __attribute__((ext_vector_type(4)));
typedef unsigned long long address;
enum { THREADS = 128 };

#include <intrinsics.cuh>

#include "numbers.cuh"

typedef struct launch {
    const tern_cuda_arguments *p;
    address slots[4];
    int quads; /* QUADS, less any slot that the caller bound at an odd address. */
} launch;

DEVICE launch begin(const tern_cuda_arguments *p) {
    launch l = {p, {0}, p->QUADS};
#pragma unroll
    for (int slot = 0; slot < 4; slot++) {
        address start = p->slots[slot].port ? __builtin_bit_cast(address, cached_pair(p->slots[slot].port)) : 0;
        l.slots[slot] = start + p->slots[slot].address;
        l.quads &= ~((start % 16 != 0) << slot);
    }
    return l;
}

/* The body has `l`, and `p` for its parameters. */
#define KERNEL(name)                                                       \
    DEVICE void run_##name(const launch *l, const tern_cuda_arguments *p); \
    ENTRY void tern_##name(const tern_cuda_arguments arguments) {          \
        launch l = begin(&arguments);                                      \
        run_##name(&l, &arguments);                                        \
    }                                                                      \
    DEVICE void run_##name(const launch *l, const tern_cuda_arguments *p)

DEVICE bool has(const launch *l, int slot) { return l->p->OPTIONAL >> slot & 1; }
DEVICE bool is_half(const launch *l, int slot) { return l->p->HALVES >> slot & 1; }
DEVICE bool in_quads(const launch *l, int slot) { return l->quads >> slot & 1; }
DEVICE address half_at(const launch *l, int slot, int at) { return l->slots[slot] + (address)(2LL * at); }
DEVICE address word_at(const launch *l, int slot, int at) { return l->slots[slot] + (address)(4LL * at); }

/* Slot 3 is the only one that threads read after another has written it. */
DEVICE unsigned load_word(const launch *l, int slot, int at) {
    return slot == 3 ? *(GLOBAL unsigned *)word_at(l, slot, at) : cached_word(word_at(l, slot, at));
}

DEVICE void store_word(const launch *l, int slot, int at, unsigned x) { *(GLOBAL unsigned *)word_at(l, slot, at) = x; }

DEVICE unsigned load(const launch *l, int slot, int at) {
    if (!is_half(l, slot)) return load_word(l, slot, at);
    address place = half_at(l, slot, at);
    return bits(widen_one(slot == 3 ? *(GLOBAL unsigned short *)place : cached_half(place)));
}

DEVICE float load_real(const launch *l, int slot, int at) { return real(load(l, slot, at)); }

DEVICE void store(const launch *l, int slot, int at, unsigned x) {
    if (is_half(l, slot))
        *(GLOBAL unsigned short *)half_at(l, slot, at) = narrow_one(real(x));
    else
        store_word(l, slot, at, x);
}

/* A loop that is not unrolled cannot index registers, so it goes through four values by turning them. */
DEVICE uint4 turned(uint4 x, unsigned last) { return (uint4){x.y, x.z, x.w, last}; }

/* Takes `count` elements, from 1 to 4, along the axis that is taken four at a time. The last one repeats. */
DEVICE uint4 read(const launch *l, int slot, int at, int count) {
    if (in_quads(l, slot))
        return is_half(l, slot) ? (uint4)widen(cached_pair(half_at(l, slot, at))) : cached_quad(word_at(l, slot, at));
    uint4 x = 0;
#pragma nounroll
    for (int i = 0; i < 4; i++) x = turned(x, load(l, slot, at + smaller(i, count - 1) * l->p->ACROSS[slot]));
    return x;
}

DEVICE float4 read_reals(const launch *l, int slot, int at, int count) { return (float4)read(l, slot, at, count); }

DEVICE unsigned narrow_two(unsigned low, unsigned high) {
    return narrow_one(real(low)) | (unsigned)narrow_one(real(high)) << 16;
}

DEVICE void write(const launch *l, int at, uint4 x, int count) {
    if (in_quads(l, 3) && is_half(l, 3)) {
        *(GLOBAL uint2 *)half_at(l, 3, at) = (uint2){narrow_two(x.x, x.y), narrow_two(x.z, x.w)};
    } else if (in_quads(l, 3)) {
        *(GLOBAL uint4 *)word_at(l, 3, at) = x;
    } else {
#pragma nounroll
        for (int i = 0; i < count; i++, x = turned(x, 0)) store(l, 3, at + i * l->p->ACROSS[3], x.x);
    }
}

DEVICE int quotient(int n, tern_cuda_divisor by) {
    return (int)((high_product((unsigned)n, by.multiplier) + (unsigned)n) >> by.shift);
}

/* For a power of two. */
DEVICE int log2_of(int x) { return 31 - __builtin_clz((unsigned)x); }

typedef struct place {
    int at[8];   /* Coordinates, innermost first. */
    int4 offset; /* By slot. */
    int count;   /* How many of four elements along the innermost axis are there. */
} place;

/* `axes` is the most that the kernel's walk may have. */
DEVICE place locate(const tern_cuda_arguments *p, int item, int axes) {
    place here = {{0}, 0, 0};
#pragma unroll
    for (int k = 0; k < 8; k++) {
        if (k >= (axes == 8 ? p->rank : axes)) continue;
        int rest = k == axes - 1 ? 0 : quotient(item, p->by_sizes[k]);
        here.at[k] = item - rest * p->SIZES[k];
        here.offset += here.at[k] * (int4){p->STRIDES0[k], p->STRIDES1[k], p->STRIDES2[k], p->STRIDES3[k]};
        item = rest;
    }
    here.count = smaller(4, p->WIDTH - 4 * smaller(here.at[0], p->WIDTH / 4));
    return here;
}

DEVICE int own_item(void) { return group_index() * THREADS + thread_index(); }

/* For kernels in which each thread has an item. */
#define OWN_PLACE(axes)                 \
    if (own_item() >= p->COUNT) return; \
    const place here = locate(p, own_item(), axes)

#endif
