/* Keeps the latest centres of each track's box. */
#include "trails.h"

#include "common/output.h"
#include "drawing.h"
#include <stdlib.h>
#include <string.h>

enum { MOST_POINTS = 48 };

typedef struct trail {
    int64_t id;
    int length;
    float points[MOST_POINTS][2]; /* The newest is first. */
} trail;

/* Those of the frame before, in the order of their ids, as the tracks are. */
static trail *trails;
static int trail_count;

static void extend(trail *t, const float *box) {
    memmove(t->points + 1, t->points, (MOST_POINTS - 1) * sizeof *t->points);
    t->points[0][0] = (box[0] + box[2]) / 2;
    t->points[0][1] = (box[1] + box[3]) / 2;
    t->length = (int)tern_min(t->length + 1, MOST_POINTS);
}

void draw_trails(const picture *canvas, const tern_track *tracks, int count) {
    trail *kept = allocate((size_t)count, sizeof *kept);
    int old = 0;
    for (int i = 0; i < count; i++) {
        while (old < trail_count && trails[old].id < tracks[i].id) {
            old++;
        }
        bool is_known = old < trail_count && trails[old].id == tracks[i].id;
        kept[i] = is_known ? trails[old] : (trail){.id = tracks[i].id};
        if (tracks[i].detection < 0) {
            continue;
        }
        extend(&kept[i], tracks[i].box);
        for (int point = 1; point < kept[i].length; point++) {
            draw_stretch_of_trail(canvas, kept[i].points[point - 1], kept[i].points[point], kept[i].id);
        }
    }
    free(trails);
    trails = kept;
    trail_count = count;
}
