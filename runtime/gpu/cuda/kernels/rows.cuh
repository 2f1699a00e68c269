/* reduce, scan and normalize. */
#include "functions.cuh"
#include "lanes.cuh"

KERNEL(reduce) {
    OWN_TEAM;
    int part = us.item % p->PARTS, begin = part * p->PART, kind = p->KIND;
    int end = us.has_item ? begin + smaller(p->PART, p->LENGTH - begin) : 0;
    int4 offset = locate(p, us.item / p->PARTS, 8).offset;
    bool finds_position = kind >= TERN_REDUCE_ARG_MAX;
    uint2 total = finds_position ? NO_CANDIDATE : (uint2){identity(kind, p->INTEGERS), 0};
    for (int i = begin + us.lane; i < end; i += us.lanes) {
        int position = has(l, 1) ? (int)load_word(l, 1, offset[1] + i * p->ALONG[1]) : i;
        unsigned x = load(l, 0, offset[0] + position * p->ALONG[0]);
        total = join_pairs(kind, p->INTEGERS, total, finds_position ? candidate_for(p, x, position) : (uint2){x, 0});
    }
    total = join_lanes(&us, kind, p->INTEGERS, total);
    if (kind == TERN_REDUCE_MEAN) total.x = bits(real(total.x) / (float)p->LIMIT);
    if (us.has_item && us.lane == 0) store(l, 3, offset[3] + part * p->ALONG[3], finds_position ? total.y : total.x);
}

/* The total of the lanes before this one. */
DEVICE unsigned scan_lanes(const team *us, int kind, bool integers, unsigned total) {
    for (int reach = 1;; reach *= 2) {
        us->values[us->lane].x = total;
        barrier();
        if (reach == us->lanes) return us->lane ? us->values[us->lane - 1].x : identity(kind, integers);
        if (us->lane >= reach) total = join(kind, integers, us->values[us->lane - reach].x, total);
        barrier();
    }
}

KERNEL(scan) {
    OWN_TEAM;
    int part = us.item % p->PARTS, run = (p->PART + us.lanes - 1) >> log2_of(us.lanes);
    int first = part * p->PART, begin = first + us.lane * run;
    int end = us.has_item ? smaller(begin + run, first + smaller(p->PART, p->LENGTH - first)) : 0;
    int4 offset = locate(p, us.item / p->PARTS, 8).offset;
    unsigned total = identity(p->KIND, p->INTEGERS);
    if (us.lanes > 1) {
        for (int i = begin; i < end; i++)
            total = join(p->KIND, p->INTEGERS, total, load(l, 0, offset[0] + i * p->ALONG[0]));
        total = scan_lanes(&us, p->KIND, p->INTEGERS, total);
    }
    if (part > 0) total = join(p->KIND, p->INTEGERS, load_word(l, 1, offset[1] + (part - 1) * p->ALONG[1]), total);
    for (int i = begin; i < end; i++) {
        total = join(p->KIND, p->INTEGERS, total, load(l, 0, offset[0] + i * p->ALONG[0]));
        store(l, 3, offset[3] + i * p->ALONG[3], total);
    }
}

enum { SOFTMAX, LOG_SOFTMAX, CENTRED, UNCENTRED };

KERNEL(normalize) {
    OWN_TEAM;
    int length = us.has_item ? p->LENGTH : 0;
    int4 offset = locate(p, us.item, 8).offset;
    bool soft = p->KIND <= LOG_SOFTMAX;
    float centre = soft ? -UNBOUNDED : 0, spread = 0;
    if (p->KIND != UNCENTRED) {
        for (int i = us.lane; i < length; i += us.lanes) {
            float x = load_real(l, 0, offset[0] + i * p->ALONG[0]);
            centre = soft ? greater(centre, x) : centre + x;
        }
        centre = join_reals(&us, soft ? TERN_REDUCE_MAX : TERN_REDUCE_SUM, centre) / (soft ? 1 : (float)p->LENGTH);
    }
    for (int i = us.lane; i < length; i += us.lanes) {
        float x = load_real(l, 0, offset[0] + i * p->ALONG[0]) - centre;
        spread += soft ? rough_exp(x) : x * x;
    }
    spread = join_reals(&us, TERN_REDUCE_SUM, spread);
    if (!soft) spread = __builtin_sqrtf(spread / (float)p->LENGTH + real_parameter(p->REALS[0]));
    float scale = p->KIND == LOG_SOFTMAX ? logarithm(spread) : 1 / spread;
    for (int i = us.lane; i < length; i += us.lanes) {
        float x = load_real(l, 0, offset[0] + i * p->ALONG[0]) - centre;
        x = p->KIND == LOG_SOFTMAX ? x - scale : (soft ? rough_exp(x) : x) * scale;
        store(l, 3, offset[3] + i * p->ALONG[3], bits(x));
    }
}
