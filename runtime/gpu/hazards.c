#include "gpu/program.h"

/* The first launch of each span waits for all before it, and the rest wait for that one. So the search is linear. */
enum { SPAN = 64 };

static bool clash(const tern_gpu_binding *a, const tern_gpu_binding *b) {
    return a->size && b->size && (a->written || b->written) && a->space == b->space &&
           a->offset < b->offset + b->size && b->offset < a->offset + a->size;
}

static bool race(const tern_gpu_launch *a, const tern_gpu_launch *b) {
    for (int i = 0; i < TERN_GPU_SLOTS; i++) {
        for (int j = 0; j < TERN_GPU_SLOTS; j++) {
            if (clash(&a->bindings[i], &b->bindings[j])) {
                return true;
            }
        }
    }
    return false;
}

void tern_gpu_find_hazards(tern_gpu_launch *launches, int count) {
    uint64_t ancestors[SPAN]; /* By place in the span: like `waits_for`, but with the indirect ones. */
    for (int next = 0; next < count; next++) {
        tern_gpu_launch *launch = &launches[next];
        int place = next % SPAN;
        int reach = place == 0 && next > 0 ? SPAN : place;
        /* Bit i stands for the launch i + 1 places back. A wait that an earlier one implies is left out. */
        uint64_t all = 0;
        for (int i = 0; i < reach; i++) {
            int earlier = next - 1 - i;
            bool must_wait = place == 0 || (earlier % SPAN == 0 && earlier > 0);
            if (all >> i & 1 || !(must_wait || race(&launches[earlier], launch))) {
                continue;
            }
            launch->waits_for |= 1ULL << i;
            launch->wave = (int)tern_max(launch->wave, launches[earlier].wave + 1);
            all |= (ancestors[earlier % SPAN] << 1 | 1) << i;
        }
        ancestors[place] = all;
    }
}
