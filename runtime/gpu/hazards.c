/* Works out which launches must wait for which, so that the rest may overlap.
 *
 * Two launches have a hazard if they bind the same bytes and either writes them: read after write, write after read,
 * or write after write. The hazards form a dependency graph, of which only the transitive reduction is kept: a launch
 * does not list one that its other dependencies already wait for.
 *
 * Comparing every pair would take quadratic time, so launches are taken in windows of 64. The first launch of each
 * later window is a barrier: it waits for the whole window before it, and the rest of its own window wait for it. */
#include "gpu/program.h"

enum { WINDOW = 64 };

/* Some of the launches before a given one, as in `waits_for`. Bit 0 is the launch at a distance of 1. */
typedef uint64_t launch_set;

static launch_set launch_at(int distance) {
    return 1ULL << (distance - 1);
}

static bool contains(launch_set set, int distance) {
    return (set & launch_at(distance)) != 0;
}

/* The launch at `distance`, together with its ancestors, whose distances count from that launch. */
static launch_set with_its_ancestors(int distance, launch_set its_ancestors) {
    launch_set seen_from_next_launch = (its_ancestors << 1) | launch_at(1);
    return seen_from_next_launch << (distance - 1);
}

static bool is_barrier(int index) {
    return index > 0 && index % WINDOW == 0;
}

static bool bindings_conflict(const tern_gpu_binding *a, const tern_gpu_binding *b) {
    bool both_used = a->size != 0 && b->size != 0;
    bool either_written = a->written || b->written;
    if (!both_used || !either_written || a->space != b->space) {
        return false;
    }
    return a->offset < b->offset + b->size && b->offset < a->offset + a->size;
}

static bool have_hazard(const tern_gpu_launch *a, const tern_gpu_launch *b) {
    for (int i = 0; i < TERN_GPU_SLOTS; i++) {
        for (int j = 0; j < TERN_GPU_SLOTS; j++) {
            if (bindings_conflict(&a->bindings[i], &b->bindings[j])) {
                return true;
            }
        }
    }
    return false;
}

void tern_gpu_find_hazards(tern_gpu_launch *launches, int count) {
    launch_set ancestors[WINDOW]; /* By place in the window: all that a launch waits for, directly or not. */
    for (int index = 0; index < count; index++) {
        tern_gpu_launch *launch = &launches[index];
        int place = index % WINDOW;
        int farthest = is_barrier(index) ? WINDOW : place;

        /* The nearest launches come first, so that the search can skip their ancestors. */
        launch_set already_ordered = 0;
        for (int distance = 1; distance <= farthest; distance++) {
            int earlier = index - distance;
            if (contains(already_ordered, distance)) {
                continue;
            }
            bool must_wait = is_barrier(index) || is_barrier(earlier) || have_hazard(&launches[earlier], launch);
            if (!must_wait) {
                continue;
            }
            launch->waits_for |= launch_at(distance);
            launch->wave = (int)tern_max(launch->wave, launches[earlier].wave + 1);
            already_ordered |= with_its_ancestors(distance, ancestors[earlier % WINDOW]);
        }
        ancestors[place] = already_ordered;
    }
}
