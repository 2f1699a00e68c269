/* The tracker's API, and the life of a track:
 *
 *     a strong box -> tentative -> confirmed, with an id -> unseen for too long -> forgotten
 *                         '-> forgotten, unless the very next frame has it too
 */
#include "track/tracker.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LEFT, TOP, RIGHT, BOTTOM };

/* ---- Creating ---- */

static tern_status check_options(const tern_tracker_options *o, tern_error *error) {
    if (o->capacity < 0 || o->capacity > TERN_MAX_TRACKS) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "a tracker's capacity must be from 0 to %d, not %d",
                         TERN_MAX_TRACKS, o->capacity);
    }
    if (o->embedding_size < 0 || o->embedding_size > TERN_MAX_EMBEDDING) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "an embedding may have up to %d numbers, not %d",
                         TERN_MAX_EMBEDDING, o->embedding_size);
    }
    if (!(o->strong_score >= 0 && o->strong_score <= 1)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "strong_score must be from 0 to 1, not %g", o->strong_score);
    }
    const float most_seconds = 3600;
    if (!(o->memory_seconds >= 0 && o->memory_seconds <= most_seconds)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "memory_seconds must be from 0 to %g, not %g", most_seconds,
                         o->memory_seconds);
    }
    return TERN_OK;
}

static tern_tracker_options with_defaults(tern_tracker_options o) {
    o.capacity = o.capacity ? o.capacity : 512;
    o.strong_score = o.strong_score != 0 ? o.strong_score : 0.4F;
    o.memory_seconds = o.memory_seconds != 0 ? o.memory_seconds : 1;
    return o;
}

static void allocate_lists(tern_job *job, void *context) {
    tern_tracker *t = context;
    int capacity = t->options.capacity;
    t->objects = TERN_NEW(job, tern_tracked_object, capacity);
    t->tracks = TERN_NEW(job, tern_track, capacity);
    t->is_taken = TERN_NEW(job, bool, capacity);
    t->embedding_lengths = TERN_NEW(job, float, capacity);
    t->assignment = tern_assignment_create(job, capacity);
    t->row_objects = TERN_NEW(job, int, capacity);
    t->column_boxes = TERN_NEW(job, int, capacity);
    for (int i = 0; i < capacity && t->options.embedding_size > 0; i++) {
        t->objects[i].appearance = TERN_NEW(job, float, t->options.embedding_size);
    }
}

tern_status tern_tracker_create(const tern_tracker_options *options, tern_tracker **tracker, tern_error *error) {
    static const tern_tracker_options defaults;
    if (!tracker) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the place for the tracker must not be NULL");
    }
    *tracker = NULL;
    options = options ? options : &defaults;
    TERN_TRY(check_options(options, error));
    tern_tracker *made = calloc(1, sizeof *made);
    if (!made) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate a tracker");
    }
    made->options = with_defaults(*options);
    tern_status status = tern_attempt(&made->pool, allocate_lists, made, error);
    if (status == TERN_OK) {
        *tracker = made;
    } else {
        tern_tracker_destroy(made);
    }
    return status;
}

void tern_tracker_destroy(tern_tracker *tracker) {
    if (tracker) {
        tern_pool_free(&tracker->pool);
        free(tracker);
    }
}

void tern_tracker_reset(tern_tracker *tracker) {
    if (tracker) {
        tracker->object_count = 0;
        tracker->track_count = 0;
        tracker->has_started = false;
        tracker->overflowed = false;
    }
}

tern_status tern_tracker_set_strong_score(tern_tracker *tracker, float score, tern_error *error) {
    if (!tracker) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the tracker is NULL");
    }
    TERN_TRY(check_options(&(tern_tracker_options){.strong_score = score}, error));
    tracker->options.strong_score = score;
    return TERN_OK;
}

/* ---- Checking a frame ---- */

/* A NaN is not within any bound. */
static bool are_within(const float *numbers, int count, float bound) {
    for (int i = 0; i < count; i++) {
        if (!(fabsf(numbers[i]) <= bound)) {
            return false;
        }
    }
    return true;
}

static const float *embedding_of(const tern_sighting *sighting, int box) {
    return sighting->embeddings ? sighting->embeddings[box] : NULL;
}

static const float most_coordinate = 1e6F;

static tern_status check_box(const tern_tracker *t, const tern_sighting *sighting, int box, tern_error *error) {
    const float most_in_embedding = 1e30F;
    const tern_detection *d = &sighting->detections[box];
    if (!are_within(d->box, 4, most_coordinate) || d->box[RIGHT] < d->box[LEFT] || d->box[BOTTOM] < d->box[TOP]) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "box %d is (%g, %g, %g, %g), which is not a left, top, right and bottom within a million", box,
                         d->box[LEFT], d->box[TOP], d->box[RIGHT], d->box[BOTTOM]);
    }
    if (!(d->score >= 0 && d->score <= 1)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "box %d scores %g, which is not from 0 to 1", box, d->score);
    }
    const float *embedding = embedding_of(sighting, box);
    if (embedding && !are_within(embedding, t->options.embedding_size, most_in_embedding)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the embedding of box %d is not finite", box);
    }
    return TERN_OK;
}

static bool is_camera_motion(const float *map) {
    const float most_zoom = 16;
    float zooms[] = {hypotf(map[0], map[1]), hypotf(map[3], map[4])};
    bool keeps_area = zooms[0] >= 1 / most_zoom && zooms[1] >= 1 / most_zoom;
    return are_within(map, 6, most_coordinate) && are_within(zooms, 2, most_zoom) && keeps_area;
}

static tern_status check_sighting(const tern_tracker *t, const tern_sighting *sighting, tern_error *error) {
    if (!t || !sighting || (sighting->count != 0 && !sighting->detections)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the tracker, the sighting and its boxes must not be NULL");
    }
    if (sighting->count < 0 || sighting->count > t->options.capacity) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "a frame has %d boxes, but the tracker's capacity is %d",
                         sighting->count, t->options.capacity);
    }
    if (!isfinite(sighting->seconds)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "a frame's time must be finite");
    }
    if (t->has_started && sighting->seconds <= t->seconds) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "a frame's time is %.6f s, but the last one's was %.6f s; reset the tracker to go back",
                         sighting->seconds, t->seconds);
    }
    if (sighting->embeddings && t->options.embedding_size == 0) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "to give embeddings, create the tracker with embedding_size");
    }
    if (sighting->camera_motion && !is_camera_motion(sighting->camera_motion)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "the camera's motion must be finite, and zoom by at most 16 times; none is 1, 0, 0, 0, 1, 0");
    }
    for (int box = 0; box < sighting->count; box++) {
        TERN_TRY(check_box(t, sighting, box, error));
    }
    return TERN_OK;
}

/* ---- Updating ---- */

static float length_of(const float *numbers, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) {
        sum += (double)numbers[i] * numbers[i];
    }
    return (float)sqrt(sum);
}

/* A box that nothing may be matched with counts as taken. */
static void survey_boxes(const tern_tracker *t, const tern_sighting *sighting) {
    for (int box = 0; box < sighting->count; box++) {
        const tern_detection *d = &sighting->detections[box];
        const float *embedding = embedding_of(sighting, box);
        bool has_area = d->box[RIGHT] > d->box[LEFT] && d->box[BOTTOM] > d->box[TOP];
        t->is_taken[box] = !has_area || d->score < fminf(TERN_WEAKEST_TRACKED_SCORE, t->options.strong_score);
        t->embedding_lengths[box] = embedding ? length_of(embedding, t->options.embedding_size) : 0;
    }
}

/* Keeps the order of the others. The object becomes a spare, so that its memory is used again. */
static void forget(tern_tracker *t, int index) {
    tern_tracked_object spare = t->objects[index];
    t->object_count--;
    memmove(t->objects + index, t->objects + index + 1, (size_t)(t->object_count - index) * sizeof spare);
    t->objects[t->object_count] = spare;
}

static bool is_out_of_bounds(const tern_tracked_object *object) {
    for (int i = 0; i < TERN_BOX_TERMS; i++) {
        if (!(fabs(object->motion.terms[i].value) <= 4 * most_coordinate)) {
            return true;
        }
    }
    return false;
}

/* A camera may be slower than the tracker's memory. So an object that the last frame had is kept for this one, unless
 * this one is unusually late. */
static bool has_expired(const tern_tracker *t, const tern_tracked_object *object, double seconds) {
    double unseen = seconds - object->last_seen;
    bool is_due = object->was_just_seen && unseen <= 2 * t->interval;
    return unseen > t->options.memory_seconds && !is_due;
}

static void predict(tern_tracker *t, const tern_sighting *sighting) {
    for (int i = t->object_count - 1; i >= 0; i--) {
        tern_tracked_object *object = &t->objects[i];
        object->was_just_seen = object->shown.detection >= 0;
        object->shown.detection = -1;
        if (!object->was_just_seen) { /* A size's rate is mostly noise, or the work of whatever hid the object. */
            object->motion.terms[TERN_BOX_WIDTH].rate = 0;
            object->motion.terms[TERN_BOX_HEIGHT].rate = 0;
        }
        tern_motion_predict(&object->motion, sighting->seconds - t->seconds);
        if (sighting->camera_motion) {
            tern_motion_follow_camera(&object->motion, sighting->camera_motion);
        }
        if (has_expired(t, object, sighting->seconds) || is_out_of_bounds(object)) {
            forget(t, i);
        } else {
            tern_motion_box(&object->motion, object->shown.box);
        }
    }
}

static void learn_appearance(const tern_tracker *t, tern_tracked_object *object, const float *embedding, float length) {
    const int size = t->options.embedding_size;
    const float share_of_new = object->has_appearance ? 0.1F : 1;
    for (int i = 0; i < size; i++) {
        object->appearance[i] = (1 - share_of_new) * object->appearance[i] + share_of_new * (embedding[i] / length);
    }
    float mean_length = length_of(object->appearance, size);
    for (int i = 0; i < size; i++) {
        object->appearance[i] /= mean_length;
    }
    object->has_appearance = true;
}

static void note_sighting(const tern_tracker *t, tern_tracked_object *object, const tern_sighting *sighting) {
    int box = object->shown.detection;
    const tern_detection *d = &sighting->detections[box];
    object->last_seen = sighting->seconds;
    object->shown.score = d->score;
    object->shown.class_index = d->class_index;
    if (t->embedding_lengths[box] > 0 && d->score >= t->options.strong_score) {
        learn_appearance(t, object, sighting->embeddings[box], t->embedding_lengths[box]);
    }
}

static void confirm(tern_tracker *t, tern_tracked_object *object) {
    if (object->shown.id == 0) {
        t->last_id++;
        object->shown.id = t->last_id;
    }
}

static void correct(tern_tracker *t, const tern_sighting *sighting) {
    for (int i = 0; i < t->object_count; i++) {
        tern_tracked_object *object = &t->objects[i];
        if (object->shown.detection >= 0) {
            const tern_detection *seen = &sighting->detections[object->shown.detection];
            tern_motion_correct(&object->motion, seen->box, seen->score);
            note_sighting(t, object, sighting);
            confirm(t, object);
        }
    }
    for (int i = t->object_count - 1; i >= 0; i--) {
        if (t->objects[i].shown.id == 0) {
            forget(t, i);
        }
    }
}

/* A frame has no more boxes than the capacity, so while one of them has no track, some object was not seen. */
static void forget_longest_unseen(tern_tracker *t) {
    int stalest = 0;
    for (int i = 1; i < t->object_count; i++) {
        if (t->objects[i].last_seen < t->objects[stalest].last_seen) {
            stalest = i;
        }
    }
    forget(t, stalest);
    t->overflowed = true;
}

static void start_tracks(tern_tracker *t, const tern_sighting *sighting) {
    for (int box = 0; box < sighting->count; box++) {
        const tern_detection *d = &sighting->detections[box];
        if (t->is_taken[box] || d->score < t->options.strong_score) {
            continue;
        }
        if (t->object_count == t->options.capacity) {
            forget_longest_unseen(t);
        }
        tern_tracked_object *object = &t->objects[t->object_count];
        t->object_count++;
        *object = (tern_tracked_object){.shown.detection = box,
                                        .motion = tern_motion_start(d->box),
                                        .first_seen = sighting->seconds,
                                        .appearance = object->appearance};
        note_sighting(t, object, sighting);
        if (!t->has_started) {
            confirm(t, object);
        }
    }
}

static void list_tracks(tern_tracker *t) {
    t->track_count = 0;
    for (const tern_tracked_object *object = t->objects; object < t->objects + t->object_count; object++) {
        if (object->shown.id == 0) {
            continue;
        }
        tern_track *track = &t->tracks[t->track_count];
        t->track_count++;
        *track = object->shown;
        tern_motion_box(&object->motion, track->box);
        track->velocity[0] = (float)object->motion.terms[TERN_CENTRE_X].rate;
        track->velocity[1] = (float)object->motion.terms[TERN_CENTRE_Y].rate;
        track->seconds_unseen = t->seconds - object->last_seen;
        track->seconds_old = t->seconds - object->first_seen;
    }
}

tern_status tern_tracker_update(tern_tracker *tracker, const tern_sighting *sighting, tern_error *error) {
    TERN_TRY(check_sighting(tracker, sighting, error));
    tracker->overflowed = false;
    survey_boxes(tracker, sighting);
    predict(tracker, sighting);
    tern_match_boxes(tracker, sighting);
    correct(tracker, sighting);
    start_tracks(tracker, sighting);
    tracker->interval = tracker->has_started ? sighting->seconds - tracker->seconds : INFINITY;
    tracker->has_started = true;
    tracker->seconds = sighting->seconds;
    list_tracks(tracker);
    return TERN_OK;
}

const tern_track *tern_tracker_tracks(const tern_tracker *tracker, int *count) {
    if (count) {
        *count = tracker ? tracker->track_count : 0;
    }
    return tracker ? tracker->tracks : NULL;
}

bool tern_tracker_overflowed(const tern_tracker *tracker) {
    return tracker && tracker->overflowed;
}
