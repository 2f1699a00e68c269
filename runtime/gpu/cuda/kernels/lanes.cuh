/* Joining values, and kernels in which LANES threads share an item. Threads that have none must reach every barrier. */
#ifndef TERN_KERNELS_LANES_CUH
#define TERN_KERNELS_LANES_CUH

#include "common.cuh"

DEVICE unsigned identity(int kind, bool integers) {
    if (kind == TERN_REDUCE_MAX) return integers ? SIGN_BIT : bits(-UNBOUNDED);
    if (kind == TERN_REDUCE_MIN) return integers ? ~SIGN_BIT : bits(UNBOUNDED);
    return kind != TERN_REDUCE_PRODUCT ? 0 : integers ? 1 : bits(1);
}

DEVICE unsigned join(int kind, bool integers, unsigned a, unsigned b) {
    switch (kind) {
    case TERN_REDUCE_MAX: return integers ? (unsigned)larger((int)a, (int)b) : bits(greater(real(a), real(b)));
    case TERN_REDUCE_MIN: return integers ? (unsigned)smaller((int)a, (int)b) : bits(lesser(real(a), real(b)));
    case TERN_REDUCE_PRODUCT: return integers ? a * b : bits(real(a) * real(b));
    default: return integers ? a + b : bits(real(a) + real(b));
    }
}

/* A candidate is a key, whose bits order as its value does, and a position, of which the lower wins a tie. */
#define NO_CANDIDATE ((uint2){0, ~SIGN_BIT})

DEVICE unsigned sort_key(unsigned x, bool integers) {
    if (integers) return x ^ SIGN_BIT;
    return is_nan(real(x)) ? ~0U : x >= SIGN_BIT ? SIGN_BIT - (x - SIGN_BIT) : SIGN_BIT + x;
}

DEVICE uint2 candidate_for(const tern_cuda_arguments *p, unsigned x, int position) {
    unsigned key = sort_key(x, p->INTEGERS);
    return (uint2){p->KIND == TERN_REDUCE_ARG_MAX ? key : ~key, (unsigned)position};
}

DEVICE bool precedes(uint2 a, uint2 b) { return a.x > b.x || (a.x == b.x && a.y < b.y); }

/* A value is in x, but for arg-max and arg-min, which keep a candidate. */
DEVICE uint2 join_pairs(int kind, bool integers, uint2 a, uint2 b) {
    if (kind >= TERN_REDUCE_ARG_MAX) return precedes(a, b) ? a : b;
    return (uint2){join(kind, integers, a.x, b.x), 0};
}

typedef struct team {
    int lanes, lane;
    int item; /* Or 0, if there is none. Each of the COUNT lines is PARTS items. */
    bool has_item;
    uint2 *values; /* One for each lane, in shared memory. */
} team;

/* Neighbouring threads should read neighbouring memory, which may be along a line or across lines. */
DEVICE team own_team(const tern_cuda_arguments *p, uint2 *shared) {
    int teams = THREADS >> log2_of(p->LANES), inner = p->LANES_ADJACENT ? p->LANES : teams;
    int near = thread_index() & (inner - 1), far = thread_index() >> log2_of(inner);
    int index = p->LANES_ADJACENT ? far : near, item = group_index() * teams + index;
    bool has_item = item < p->COUNT * p->PARTS;
    return (team){p->LANES, p->LANES_ADJACENT ? near : far, has_item ? item : 0, has_item, &shared[index * p->LANES]};
}

#define OWN_TEAM                       \
    SHARED uint2 team_values[THREADS]; \
    const team us = own_team(p, team_values)

/* Gives every lane the team's total. */
DEVICE uint2 join_lanes(const team *us, int kind, bool integers, uint2 value) {
    if (us->lanes == 1) return value;
    barrier();
    us->values[us->lane] = value;
#pragma nounroll
    for (int reach = us->lanes / 2; reach > 0; reach /= 2) {
        barrier();
        if (us->lane < reach)
            us->values[us->lane] = join_pairs(kind, integers, us->values[us->lane], us->values[us->lane + reach]);
    }
    barrier();
    return us->values[0];
}

DEVICE float join_reals(const team *us, int kind, float value) {
    return real(join_lanes(us, kind, false, (uint2){bits(value), 0}).x);
}

#endif
