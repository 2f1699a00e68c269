/* The tracker through its public API, and the assignment that it rests on. */
#include "tern/track.h"
#include "support/configurations.h"
#include "support/faults.h"
#include "track/assignment.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

static tern_error error;
static tern_tracker *tracker;
static const tern_track *tracks;
static int track_count;

static void destroy_tracker(void) {
    tern_tracker_destroy(tracker);
}

TestSuite(track, .fini = destroy_tracker);

#define OK(call) cr_assert_eq(call, TERN_OK, "%s", error.message)
#define INVALID(call, text) expect_error(call, &error, TERN_INVALID_ARGUMENT, text)

static void start(tern_tracker_options options) {
    tern_tracker_destroy(tracker);
    OK(tern_tracker_create(&options, &tracker, &error));
}

/* A box of 40 by 80, whose left edge is at `x`. */
static tern_detection box_at(double x, float score) {
    return (tern_detection){.box = {(float)x, 100, (float)x + 40, 180}, .score = score};
}

static void see(tern_sighting sighting) {
    OK(tern_tracker_update(tracker, &sighting, &error));
    tracks = tern_tracker_tracks(tracker, &track_count);
}

static void see_one(double seconds, tern_detection box) {
    see((tern_sighting){seconds, &box, .count = 1});
}

/* 0 if the box has no track. */
static int64_t id_of(int box) {
    for (int i = 0; i < track_count; i++) {
        if (tracks[i].detection == box) {
            return tracks[i].id;
        }
    }
    return 0;
}

/* ---- Assignment ---- */

enum { MOST_SIDE = 6 };

/* Dynamic programming over the sets of columns that are taken. */
static double best_sum(const tern_assignment *p) {
    double best[1 << MOST_SIDE] = {0};
    const int all = (1 << p->column_count) - 1;
    for (int row = 0; row < p->row_count; row++) {
        for (int set = all; set > 0; set--) {
            for (int column = 0; column < p->column_count; column++) {
                if (set >> column & 1) {
                    best[set] = fmax(best[set], best[set ^ 1 << column] + p->gains[row * p->column_count + column]);
                }
            }
        }
    }
    return best[all];
}

static void solve_random_problems(tern_job *job, void *context) {
    (void)context;
    tern_assignment p = tern_assignment_create(job, MOST_SIDE);
    unsigned short seed[3] = {4, 5, 6};
    for (int trial = 0; trial < 3000; trial++) {
        p.row_count = (int)(nrand48(seed) % (MOST_SIDE + 1));
        p.column_count = (int)(nrand48(seed) % (MOST_SIDE + 1));
        for (int i = 0; i < p.row_count * p.column_count; i++) {
            p.gains[i] = trial % 2 ? (float)erand48(seed) - 0.3F : (float)(nrand48(seed) % 4 - 1); /* With ties. */
        }
        tern_assignment_solve(&p);
        double sum = 0;
        int taken = 0;
        for (int row = 0; row < p.row_count; row++) {
            int column = p.column_of[row];
            if (column != TERN_UNPAIRED) {
                cr_assert(!(taken >> column & 1) && p.gains[row * p.column_count + column] > 0);
                taken |= 1 << column;
                sum += p.gains[row * p.column_count + column];
            }
        }
        cr_assert_float_eq(sum, best_sum(&p), 1e-6, "in trial %d", trial);
    }
}

Test(track, the_assignment_is_optimal) {
    tern_pool pool = {0};
    OK(tern_attempt(&pool, solve_random_problems, NULL, &error));
    tern_pool_free(&pool);
}

/* ---- Following ---- */

Test(track, velocities_are_in_pixels_a_second_at_any_intervals) {
    const double gaps[] = {0.033, 0.1, 0.01, 0.3};
    double seconds = 1.7e9; /* As from the epoch. */
    double x = 0;
    start((tern_tracker_options){0});
    for (int frame = 0; frame < 40; frame++) {
        see_one(seconds, box_at(x, 0.9F));
        cr_assert(track_count == 1 && id_of(0) == 1, "at frame %d", frame);
        seconds += gaps[frame % 4];
        x += 150 * gaps[frame % 4];
    }
    cr_assert_float_eq(tracks->velocity[0], 150, 1);
    cr_assert_float_eq(tracks->velocity[1], 0, 1e-3);
}

Test(track, a_box_that_clears_its_own_width_in_a_frame_is_followed) {
    start((tern_tracker_options){0});
    for (int frame = 0; frame < 5; frame++) {
        see_one(frame * 0.2, box_at(50.0 * frame, 0.9F));
        cr_assert_eq(id_of(0), 1, "at frame %d", frame);
    }
}

Test(track, a_slow_camera_is_followed_but_a_pause_is_not) {
    start((tern_tracker_options){0});
    for (int frame = 0; frame < 4; frame++) {
        see_one(1.5 * frame, box_at(frame, 0.9F));
        cr_assert_eq(id_of(0), 1, "at frame %d", frame);
    }
    see_one(60, box_at(4, 0.9F));
    cr_assert_eq(track_count, 0);
}

static int64_t id_after_hiding(tern_tracker_options options, double hidden_seconds) {
    start(options);
    for (int frame = 0; frame <= 30; frame++) {
        see_one(frame / 30.0, box_at(100 * frame / 30.0, 0.9F));
    }
    see((tern_sighting){.seconds = 1.25});
    cr_assert(track_count == 1 && tracks->detection == -1 && tracks->seconds_unseen == 0.25);
    cr_assert_float_eq(tracks->box[0], 125, 3);
    for (int frame = 0; frame < 2; frame++) {
        double seconds = 1 + hidden_seconds + frame / 30.0;
        see_one(seconds, box_at(100 * seconds, 0.9F));
    }
    return id_of(0);
}

Test(track, a_hidden_object_keeps_its_id_for_a_time) {
    cr_assert_eq(id_after_hiding((tern_tracker_options){0}, 0.9), 1);
    cr_assert_eq(id_after_hiding((tern_tracker_options){0}, 1.1), 2);
    cr_assert_eq(id_after_hiding((tern_tracker_options){.memory_seconds = 2}, 1.1), 1);
}

Test(track, a_weak_box_keeps_a_track_going_but_starts_none) {
    start((tern_tracker_options){0});
    see_one(0, box_at(0, 0.9F));
    for (int frame = 1; frame < 4; frame++) {
        see((tern_sighting){frame / 30.0, (tern_detection[]){box_at(300, 0.3F), box_at(frame, 0.15F)}, .count = 2});
        cr_assert(track_count == 1 && id_of(1) == 1);
    }
    see_one(0.2, box_at(5, 0.05F));
    cr_assert_eq(id_of(0), 0);
}

Test(track, a_box_in_one_frame_gets_no_id) {
    start((tern_tracker_options){0});
    see((tern_sighting){0});
    see_one(0.1, box_at(0, 0.9F));
    cr_assert_eq(track_count, 0);
    see_one(0.2, box_at(900, 0.9F));
    cr_assert_eq(track_count, 0);
    see_one(0.3, box_at(900, 0.9F));
    cr_assert(track_count == 1 && id_of(0) == 1);
    tern_tracker_reset(tracker);
    see_one(0, box_at(900, 0.9F));
    cr_assert(track_count == 1 && id_of(0) == 2);
}

Test(track, classes_are_kept_apart_unless_asked) {
    for (int is_agnostic = 0; is_agnostic < 2; is_agnostic++) {
        tern_detection box = box_at(0, 0.9F);
        start((tern_tracker_options){.class_agnostic = is_agnostic});
        see_one(0, box);
        box.class_index = 3;
        see_one(0.1, box);
        cr_assert_eq(id_of(0), is_agnostic);
    }
}

/* Two objects stand close, are hidden, and come back having changed places. */
Test(track, embeddings_tell_neighbours_apart) {
    const float first[] = {5, 1, 0};
    const float second[] = {0, 0.1F, 0.4F};
    const tern_detection boxes[] = {box_at(0, 0.9F), box_at(25, 0.9F)};
    for (int has_embeddings = 0; has_embeddings < 2; has_embeddings++) {
        start((tern_tracker_options){.embedding_size = 3});
        for (int frame = 0; frame < 10; frame++) {
            see((tern_sighting){frame / 30.0, boxes, 2, .embeddings = (const float *[]){first, second}});
        }
        see((tern_sighting){0.9, boxes, 2, .embeddings = has_embeddings ? (const float *[]){second, first} : NULL});
        cr_assert(id_of(0) == 1 + has_embeddings && id_of(1) == 2 - has_embeddings);
    }
}

/* The camera turns by just the distance between two objects that stand still. */
Test(track, the_cameras_motion_is_taken_out) {
    const float turn[] = {1, 0, 200, 0, 1, 0};
    for (int is_given = 0; is_given < 2; is_given++) {
        start((tern_tracker_options){0});
        see((tern_sighting){0, (tern_detection[]){box_at(0, 0.9F), box_at(200, 0.9F)}, .count = 2});
        see((tern_sighting){0.03, (tern_detection[]){box_at(200, 0.9F), box_at(400, 0.9F)}, 2,
                            .camera_motion = is_given ? turn : NULL});
        cr_assert_eq(id_of(0), is_given ? 1 : 2);
        cr_assert_float_eq(tracks->velocity[0], 0, 1e-3);
    }
}

/* ---- Limits and mistakes ---- */

Test(track, at_its_capacity_the_longest_unseen_gives_way) {
    start((tern_tracker_options){.capacity = 2});
    see((tern_sighting){0, (tern_detection[]){box_at(0, 0.9F), box_at(500, 0.9F)}, .count = 2});
    cr_assert_not(tern_tracker_overflowed(tracker));
    see((tern_sighting){0.1, (tern_detection[]){box_at(2000, 0.9F), box_at(500, 0.9F)}, .count = 2});
    cr_assert(tern_tracker_overflowed(tracker) && track_count == 1 && id_of(1) == 2);
    INVALID(tern_tracker_update(tracker, &(tern_sighting){1, (tern_detection[3]){0}, .count = 3}, &error),
            "capacity is 2");
}

static tern_status try_sighting(tern_sighting sighting) {
    return tern_tracker_update(tracker, &sighting, &error);
}

Test(track, a_bad_frame_changes_nothing) {
    const tern_detection good = box_at(0, 0.9F);
    start((tern_tracker_options){.embedding_size = 1});
    see_one(5, good);
    INVALID(try_sighting((tern_sighting){5, &good, .count = 1}), "reset the tracker");
    INVALID(try_sighting((tern_sighting){NAN, &good, .count = 1}), "finite");
    INVALID(try_sighting((tern_sighting){9, (tern_detection[]){good, box_at(NAN, 1)}, .count = 2}), "box 1 is");
    INVALID(try_sighting((tern_sighting){9, &(tern_detection){.box = {9, 9, 4, 4}}, .count = 1}), "box 0 is");
    INVALID(try_sighting((tern_sighting){9, (tern_detection[]){box_at(0, 7)}, .count = 1}), "scores 7");
    INVALID(try_sighting((tern_sighting){9, &good, 1, .embeddings = (const float *[]){&(float){INFINITY}}}), "finite");
    INVALID(try_sighting((tern_sighting){9, .camera_motion = (float[6]){0}}), "camera's motion");
    INVALID(try_sighting((tern_sighting){9, .count = 1}), "NULL");
    see_one(5.1, good);
    cr_assert_eq(id_of(0), 1);
    tern_tracker *none;
    INVALID(tern_tracker_create(&(tern_tracker_options){.capacity = 4097}, &none, &error), "capacity");
    INVALID(tern_tracker_create(&(tern_tracker_options){.strong_score = NAN}, &none, &error), "strong_score");
    cr_assert_null(none);
}

Test(track, any_allocation_may_fail) {
    for (int call = 1; !tracker; call++) {
        system_fault = (fault){.failing_call = call};
        tern_status status = tern_tracker_create(&(tern_tracker_options){.embedding_size = 128}, &tracker, &error);
        bool has_failed = system_fault.failed != NULL;
        system_fault = (fault){0};
        cr_assert(status == (has_failed ? TERN_OUT_OF_MEMORY : TERN_OK) && (tracker == NULL) == has_failed);
    }
}

static void check_tracks(int box_count) {
    int64_t taken = 0;
    for (int i = 0; i < track_count; i++) {
        const tern_track *t = &tracks[i];
        cr_assert(i == 0 || t->id > tracks[i - 1].id);
        cr_assert(isfinite(t->box[0] + t->box[1] + t->box[2] + t->box[3] + t->velocity[0] + t->velocity[1]));
        cr_assert(t->box[2] >= t->box[0] && t->box[3] >= t->box[1] && t->detection < box_count);
        int64_t own = t->detection < 0 ? 0 : 1L << t->detection;
        cr_assert_not(taken & own);
        taken |= own;
    }
}

Test(track, wild_frames_give_sound_tracks_and_allocate_nothing) {
    enum { CAPACITY = 12 };
    unsigned short seed[3] = {7, 8, 9};
    double seconds = 0;
    start((tern_tracker_options){.capacity = CAPACITY, .embedding_size = 2, .memory_seconds = 20});
    for (int frame = 0; frame < 3000; frame++) {
        tern_detection boxes[CAPACITY];
        const float *embeddings[CAPACITY];
        float range = powf(10, (float)(frame / 100 % 9 - 3));
        for (int i = 0; i < CAPACITY; i++) {
            float x = range * (float)erand48(seed);
            float side = range * (float)(nrand48(seed) % 4) / 4;
            boxes[i] = (tern_detection){.box = {x, 0, x + side, side}, .score = (float)erand48(seed)};
            embeddings[i] = i % 3 ? boxes[i].box + i % 3 : NULL;
        }
        float zoom = powf(10, (float)erand48(seed) * 2 - 1);
        const float motion[] = {zoom, 0, range, 0, zoom, 0};
        seconds += pow(10, erand48(seed) * 7 - 6);
        int count = (int)(nrand48(seed) % (CAPACITY + 1));
        int calls = system_fault.calls;
        tern_status status =
            try_sighting((tern_sighting){seconds, boxes, count, embeddings, frame % 7 ? NULL : motion});
        calls = system_fault.calls - calls;
        cr_assert(status == TERN_OK && calls == 0, "%s", error.message);
        tracks = tern_tracker_tracks(tracker, &track_count);
        check_tracks(count);
    }
}
