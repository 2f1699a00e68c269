/* The kernels of topk, nms and compact. */
#include "lanes.cuh"

enum { SORT_BATCH = 1024, NMS_BLOCK = 2048, SETTLE = 0 };

DEVICE void store_candidate(const launch *l, int index, uint2 candidate) {
    *(GLOBAL uint2 *)word_at(l, 3, 2 * index) = candidate;
}

DEVICE uint2 read_candidate(const launch *l, int part, int rank) {
    const tern_cuda_arguments *p = l->p;
    int line = part / p->PARTS, position = (part - line * p->PARTS) * p->PART + rank;
    if (line >= p->COUNT || position >= p->LENGTH) return NO_CANDIDATE;
    unsigned x = load(l, 0, locate(p, line, 8).offset[0] + position * p->ALONG[0]);
    if (has(l, 1) && !(real(x) > load_real(l, 1, 0))) return NO_CANDIDATE;
    return candidate_for(p, x, position);
}

KERNEL(sort) {
    SHARED uint2 candidates[SORT_BATCH];
    int shift = log2_of(p->PART), first_part = group_index() * (SORT_BATCH >> shift);
#pragma nounroll
    for (int i = thread_index(); i < SORT_BATCH; i += THREADS)
        candidates[i] = read_candidate(l, first_part + (i >> shift), i & (p->PART - 1));
    for (int size = 2; size <= p->PART; size *= 2) {
        for (int reach = size / 2; reach > 0; reach /= 2) {
            barrier();
#pragma unroll
            for (int i = 0; i < SORT_BATCH / 2; i += THREADS) {
                int pair = i + thread_index(), low = 2 * pair - (pair & (reach - 1));
                int high = low ^ (reach == size / 2 ? size - 1 : reach);
                uint2 a = candidates[low], b = candidates[high];
                if (precedes(b, a)) candidates[low] = b, candidates[high] = a;
            }
        }
    }
    barrier();
#pragma nounroll
    for (int i = thread_index(); i < SORT_BATCH; i += THREADS) {
        int part = first_part + (i >> shift), rank = i & (p->PART - 1);
        if (part < p->COUNT * p->PARTS && rank < p->LIMIT) store_candidate(l, part * p->LIMIT + rank, candidates[i]);
    }
}

DEVICE uint2 sorted_candidate(const launch *l, int line, int part, int rank) {
    const tern_cuda_arguments *p = l->p;
    if (part >= p->PARTS || rank >= p->PART) return NO_CANDIDATE;
    return cached_pair(word_at(l, 0, 2 * ((line * p->PARTS + part) * p->PART + rank)));
}

KERNEL(merge) {
    int item = own_item(), pairs = (p->PARTS + 1) / 2;
    if (item >= p->COUNT) return;
    int rank = item % p->LIMIT, left = item / p->LIMIT % pairs * 2, line = item / p->LIMIT / pairs;
    int low = larger(rank - p->PART, 0), high = smaller(rank, p->PART); /* Better candidates from the left. */
    while (low < high) {
        int middle = (low + high) / 2;
        if (precedes(sorted_candidate(l, line, left, middle), sorted_candidate(l, line, left + 1, rank - middle - 1)))
            low = middle + 1;
        else
            high = middle;
    }
    uint2 a = sorted_candidate(l, line, left, low), b = sorted_candidate(l, line, left + 1, rank - low);
    store_candidate(l, item, precedes(a, b) ? a : b);
}

KERNEL(pick) {
    OWN_PLACE(8);
    int position = (int)load_word(l, 1, here.offset[1]);
    store(l, 2, here.offset[2], position < 0 ? bits(-UNBOUNDED) : load(l, 0, here.offset[0] + position * p->ALONG[0]));
    store_word(l, 3, here.offset[3], (unsigned)position);
}

DEVICE float4 box_at(const launch *l, int first, int position) {
    float4 c = read_reals(l, 0, first + position * l->p->ALONG[0], 4);
    return (float4){at_most(c.x, c.z), at_most(c.y, c.w), at_least(c.x, c.z), at_least(c.y, c.w)};
}

DEVICE bool overlaps(float4 a, float4 b, float threshold) {
    float common =
        at_least(at_most(a.z, b.z) - at_least(a.x, b.x), 0) * at_least(at_most(a.w, b.w) - at_least(a.y, b.y), 0);
    float both = (a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - common;
    return (common > 0 ? common / both : 0) > threshold;
}

DEVICE void settle(const launch *l, int line) {
    SHARED int survivors[NMS_BLOCK]; /* Positions, or -1. */
    const tern_cuda_arguments *p = l->p;
    int boxes = locate(p, line, 3).offset[0], kept = line * (p->LIMIT + 2), first = line * p->LENGTH + p->first;
    int before = p->first ? (int)load_word(l, 3, kept + p->LIMIT + 1) : 0, count = before;
    int size = before < p->LIMIT ? smaller(NMS_BLOCK, p->LENGTH - p->first) : 0;
    float threshold = load_real(l, 1, 0);
    for (int i = thread_index(); i < size; i += THREADS) {
        uint2 candidate = cached_pair(word_at(l, 2, 2 * (first + i)));
        survivors[i] = candidate.x ? (int)candidate.y : -1;
    }
    barrier();
    for (int i = 0; i < size && count < p->LIMIT; i++) {
        int position = survivors[i]; /* No thread writes at or before the candidate that it is on, so all agree. */
        if (position < 0) continue;
        if (thread_index() == 0) store_word(l, 3, kept + count, (unsigned)position);
        count++;
        float4 box = box_at(l, boxes, position);
        for (int j = i + 1 + thread_index(); j < size; j += THREADS)
            if (survivors[j] >= 0 && overlaps(box, box_at(l, boxes, survivors[j]), threshold)) survivors[j] = -1;
        barrier();
    }
    if (thread_index() != 0) return;
    store_word(l, 3, kept + p->LIMIT, (unsigned)before);
    store_word(l, 3, kept + p->LIMIT + 1, (unsigned)count);
}

DEVICE void suppress(const launch *l, int line, int rank) {
    const tern_cuda_arguments *p = l->p;
    int kept = line * (p->LIMIT + 2), at = 2 * (line * p->LENGTH + rank);
    int end = (int)load_word(l, 3, kept + p->LIMIT + 1), boxes = locate(p, line, 3).offset[0];
    uint2 candidate = cached_pair(word_at(l, 2, at));
    if (end == p->LIMIT || !candidate.x) return;
    float4 box = box_at(l, boxes, (int)candidate.y);
    for (int i = (int)load_word(l, 3, kept + p->LIMIT); i < end; i++) {
        if (!overlaps(box_at(l, boxes, (int)load_word(l, 3, kept + i)), box, load_real(l, 1, 0))) continue;
        store_word(l, 2, at, 0);
        return;
    }
}

KERNEL(nms) {
    if (p->STAGE == SETTLE) {
        settle(l, group_index());
        return;
    }
    int per_line = p->groups / p->COUNT, rank = p->first + group_index() % per_line * THREADS + thread_index();
    if (rank < p->LENGTH) suppress(l, group_index() / per_line, rank);
}

KERNEL(compact) {
    int i = own_item(), limit = p->LIMIT;
    if (i >= p->COUNT) return;
    int found = (int)load_word(l, 0, p->LENGTH - 1), before = i > 0 && i < p->LENGTH ? (int)load_word(l, 0, i - 1) : 0;
    if (i < p->LENGTH && (int)load_word(l, 0, i) > before && before < limit)
        store_word(l, 1, before * p->ALONG[1], (unsigned)i);
    if (i >= found && i < limit) store_word(l, 1, i * p->ALONG[1], 0);
    if (i > 0) return;
    store_word(l, 2, 0, (unsigned)smaller(found, limit));
    store_word(l, 3, 0, (unsigned)larger(found - limit, 0));
}
