/* Data association: decides which box is which object. As in ByteTrack, it goes in passes from the surest evidence to
 * the weakest, and each pass is an optimal assignment among what the earlier ones left. As in BoT-SORT, embeddings may
 * add to the evidence of overlap. */
#include "track/tracker.h"

#include <math.h>

enum { LEFT, TOP, RIGHT, BOTTOM };

/* An object's own box is further from its prediction than this only once in a hundred frames. */
static const double most_surprise = 13.3;

static float larger(float a, float b) {
    return a > b ? a : b;
}

static float smaller(float a, float b) {
    return a < b ? a : b;
}

static float area_of(const float *box) {
    return (box[RIGHT] - box[LEFT]) * (box[BOTTOM] - box[TOP]);
}

/* Intersection over union (IoU). */
static float overlap_of(const float *a, const float *b) {
    float width = smaller(a[RIGHT], b[RIGHT]) - larger(a[LEFT], b[LEFT]);
    float height = smaller(a[BOTTOM], b[BOTTOM]) - larger(a[TOP], b[TOP]);
    if (width <= 0 || height <= 0) {
        return 0;
    }
    float shared = width * height;
    return shared / (area_of(a) + area_of(b) - shared);
}

/* An object, and a box that it might be. */
typedef struct pairing {
    const tern_tracker *tracker;
    const tern_sighting *sighting;
    const tern_tracked_object *object;
    int box;
} pairing;

static const tern_detection *detection_of(const pairing *p) {
    return &p->sighting->detections[p->box];
}

static float overlap(const pairing *p) {
    return overlap_of(p->object->shown.box, detection_of(p)->box);
}

/* From 1 at the prediction, to 0 at the edge of where the object may have got to, and negative beyond. */
static float nearness(const pairing *p) {
    return (float)(1 - tern_motion_surprise(&p->object->motion, detection_of(p)->box) / most_surprise);
}

static bool has_embeddings(const pairing *p) {
    return p->object->has_appearance && p->tracker->embedding_lengths[p->box] > 0;
}

/* Above 0 if the two look alike, and below if they do not. */
static float likeness(const pairing *p) {
    const float neutral_cosine = 0.6F;
    const float weight = 2;
    const float *embedding = p->sighting->embeddings[p->box];
    double product = 0;
    for (int i = 0; i < p->tracker->options.embedding_size; i++) {
        product += (double)p->object->appearance[i] * embedding[i];
    }
    float cosine = (float)(product / p->tracker->embedding_lengths[p->box]);
    return weight * (cosine - neutral_cosine);
}

/* ---- The gain of a pair, in each pass ---- */

static float by_overlap_and_looks(const pairing *p) {
    const float least_overlap = 0.2F;
    float shared = overlap(p);
    bool compares_looks = has_embeddings(p) && (shared > 0 || nearness(p) > 0);
    if (compares_looks) {
        return shared - least_overlap + likeness(p);
    }
    return (shared - least_overlap) * detection_of(p)->score;
}

/* A weak box is often a partly hidden object, whose embedding would mislead; and often nothing, so it must fit well. */
static float by_close_overlap(const pairing *p) {
    const float least_overlap = 0.5F;
    return overlap(p) - least_overlap;
}

/* When frames are far apart, an object may not overlap its prediction at all. */
static float by_nearness(const pairing *p) {
    float gain = nearness(p);
    bool looks_different = gain > 0 && has_embeddings(p) && likeness(p) < 0;
    return looks_different ? 0 : gain;
}

/* ---- The passes ---- */

static bool is_confirmed(const tern_tracked_object *object) {
    return object->shown.id != 0;
}

static bool is_tentative(const tern_tracked_object *object) {
    return !is_confirmed(object);
}

static bool was_just_seen(const tern_tracked_object *object) {
    return object->was_just_seen;
}

static bool is_confirmed_and_in_view(const tern_tracked_object *object) {
    return is_confirmed(object) && was_just_seen(object);
}

typedef struct pass {
    bool (*takes_object)(const tern_tracked_object *object);
    bool takes_strong_boxes; /* Otherwise, the weak ones. */
    float (*gain)(const pairing *p);
} pass;

static void list_candidates(tern_tracker *t, const tern_sighting *sighting, const pass *rules) {
    tern_assignment *problem = &t->assignment;
    problem->row_count = 0;
    for (int i = 0; i < t->object_count; i++) {
        if (t->objects[i].shown.detection < 0 && rules->takes_object(&t->objects[i])) {
            t->row_objects[problem->row_count] = i;
            problem->row_count++;
        }
    }
    problem->column_count = 0;
    for (int box = 0; box < sighting->count; box++) {
        bool is_strong = sighting->detections[box].score >= t->options.strong_score;
        if (!t->is_taken[box] && is_strong == rules->takes_strong_boxes) {
            t->column_boxes[problem->column_count] = box;
            problem->column_count++;
        }
    }
}

static void run_pass(tern_tracker *t, const tern_sighting *sighting, const pass *rules) {
    tern_assignment *problem = &t->assignment;
    list_candidates(t, sighting, rules);
    float *gain = problem->gains;
    for (int row = 0; row < problem->row_count; row++) {
        for (int column = 0; column < problem->column_count; column++) {
            pairing p = {t, sighting, &t->objects[t->row_objects[row]], t->column_boxes[column]};
            bool may_pair = t->options.class_agnostic || p.object->shown.class_index == detection_of(&p)->class_index;
            *gain = may_pair ? rules->gain(&p) : 0;
            gain++;
        }
    }
    tern_assignment_solve(problem);
    for (int row = 0; row < problem->row_count; row++) {
        if (problem->column_of[row] != TERN_UNPAIRED) {
            int box = t->column_boxes[problem->column_of[row]];
            t->objects[t->row_objects[row]].shown.detection = box;
            t->is_taken[box] = true;
        }
    }
}

void tern_match_boxes(tern_tracker *tracker, const tern_sighting *sighting) {
    static const pass passes[] = {{is_confirmed, true, by_overlap_and_looks},
                                  {is_confirmed_and_in_view, false, by_close_overlap},
                                  {is_tentative, true, by_overlap_and_looks},
                                  {was_just_seen, true, by_nearness}};
    for (int i = 0; i < TERN_COUNT(passes); i++) {
        run_pass(tracker, sighting, &passes[i]);
    }
}
