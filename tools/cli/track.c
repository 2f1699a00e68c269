/* `tern track`: follows a detector's boxes through a video's frames, or those of a MOTChallenge file. */
#include "canvas.h"
#include "common/output.h"
#include "drawing.h"
#include "labels.h"
#include "mot.h"
#include "then.h"
#include "trails.h"
#include <math.h>
#include <stdlib.h>

static tern_tracker *tracker;
static tern_error error;

static void start_tracker(const arguments *args, int most_boxes, int embedding_size) {
    enum { LEAST_CAPACITY = 512 };
    tern_tracker_options options = {.capacity = (int)tern_clamp(2L * most_boxes, LEAST_CAPACITY, TERN_MAX_TRACKS),
                                    .embedding_size = embedding_size,
                                    .memory_seconds = args->forget,
                                    .class_agnostic = args->head.class_agnostic};
    check(tern_tracker_create(&options, &tracker, &error), &error);
    check(tern_tracker_set_strong_score(tracker, args->strong_score, &error), &error);
}

static const tern_track *update(const arguments *args, int64_t frame, tern_sighting sighting, int *count) {
    sighting.seconds = (double)frame / args->rate;
    check(tern_tracker_update(tracker, &sighting, &error), &error);
    if (tern_tracker_overflowed(tracker)) {
        fprintf(stderr, "tern: warning: at frame %lld, unseen objects were forgotten early, for want of room\n",
                (long long)frame);
    }
    return tern_tracker_tracks(tracker, count);
}

/* ---- Boxes from a file ---- */

/* The boxes of one frame lie together. Returns how many there are from `first` on. */
static size_t count_in_frame(const mot_box *first, const mot_box *end) {
    const mot_box *box = first;
    while (box < end && box->frame == first->frame) {
        box++;
    }
    return (size_t)(box - first);
}

static int most_in_a_frame(const arguments *args, const mot_box *boxes, const mot_box *end) {
    size_t most = 0;
    for (size_t count = 0; boxes < end; boxes += count) {
        count = count_in_frame(boxes, end);
        if (count > TERN_MAX_TRACKS) {
            quit(EXIT_FAILED, "line %lld of '%s' is past the limit of %d boxes in a frame",
                 (long long)boxes[TERN_MAX_TRACKS].line, args->detections, TERN_MAX_TRACKS);
        }
        most = count > most ? count : most;
    }
    return (int)most;
}

static void track_frame_of_file(const arguments *args, int64_t frame, const tern_detection *boxes, size_t box_count) {
    int count;
    const tern_track *tracks =
        update(args, frame, (tern_sighting){.detections = boxes, .count = (int)box_count}, &count);
    for (int i = 0; i < count; i++) {
        if (tracks[i].detection >= 0) {
            print_mot_track(frame, &tracks[i]);
        }
    }
}

/* The least step from one of the file's frames to the next. */
static int64_t frame_step(const mot_box *boxes, const mot_box *end) {
    int64_t step = INT32_MAX;
    for (const mot_box *box = boxes; box + 1 < end; box++) {
        step = box[1].frame > box->frame ? tern_min(step, box[1].frame - box->frame) : step;
    }
    return step;
}

/* The whole file is read first, so that a bad line leaves no half of a result.
 *
 * The text cannot tell a frame that was dropped from one with nothing in it. A short gap is taken as the first, and a
 * long one as the second. */
static void track_file(const arguments *args) {
    size_t total;
    mot_box *boxes = read_mot(args->detections, &total);
    const mot_box *end = boxes + total;
    int most = most_in_a_frame(args, boxes, end);
    tern_detection *detections = allocate((size_t)most, sizeof *detections);
    enum { MOST_DROPPED_STEPS = 4 };
    const int64_t step = frame_step(boxes, end);
    start_tracker(args, most, 0);
    if (total == 0) {
        fputs("tern: warning: the file of detections has no boxes\n", stderr);
    }
    for (const mot_box *first = boxes; first < end;) {
        size_t count = count_in_frame(first, end);
        for (size_t i = 0; i < count; i++) {
            detections[i] = first[i].detection;
        }
        track_frame_of_file(args, first->frame, detections, count);
        const mot_box *next = first + count;
        if (next < end && next->frame - first->frame > MOST_DROPPED_STEPS * step) {
            track_frame_of_file(args, first->frame + step, NULL, 0);
        }
        first = next;
    }
    free(detections);
    free(boxes);
}

/* ---- Boxes from a model ---- */

static const tern_labels *names;

static void print_track(const camera *c, const arguments *args, const tern_track *t, const second_opinion *opinion) {
    if (args->json) {
        printf("{\"id\": %lld, \"class\": %d, \"score\": %.6f, \"box\": [%.2f, %.2f, %.2f, %.2f], ", (long long)t->id,
               t->class_index, t->score, t->box[0], t->box[1], t->box[2], t->box[3]);
        printf("\"velocity\": [%.2f, %.2f], ", t->velocity[0], t->velocity[1]);
        print_json_second_opinion(opinion);
        print_json_ending(c, args, label_of(names, t->class_index));
        return;
    }
    printf("%5lld %5lld %5.1f%% %7.1f %7.1f %7.1f %7.1f %7.1f %7.1f  ", (long long)c->frames, (long long)t->id,
           100 * t->score, t->box[0], t->box[1], t->box[2], t->box[3], t->velocity[0], t->velocity[1]);
    print_text(stdout, label_of(names, t->class_index));
    print_second_opinion(opinion);
    putchar('\n');
}

static const tern_track *track_frame(const camera *c, const arguments *args, int *count) {
    int most = c->l.head.max_detections;
    tern_detection *boxes = allocate((size_t)most, sizeof *boxes);
    const float **embeddings = args->reidentifies ? allocate((size_t)most, sizeof *embeddings) : NULL;
    tern_sighting sighting = {.detections = boxes, .embeddings = embeddings};
    check(tern_engine_detections(c->l.engine, 0, boxes, most, &sighting.count, &error), &error);
    for (int i = 0; i < sighting.count && embeddings; i++) {
        bool is_strong = boxes[i].score >= args->strong_score;
        embeddings[i] = read_second_result(&c->l, i, boxes[i].class_index, is_strong).values;
    }
    if (tern_engine_overflowed(c->l.engine)) {
        fprintf(stderr, "tern: warning: frame %lld overflowed, so its worst boxes were dropped; raise %s\n",
                (long long)c->frames, sighting.count == most ? "--max-boxes" : "--max-candidates");
    }
    const tern_track *tracks = update(args, c->frames, sighting, count);
    free((void *)embeddings);
    free(boxes);
    return tracks;
}

static void report(const camera *c, const arguments *args) {
    int count;
    const tern_track *tracks = track_frame(c, args, &count);
    const picture *canvas = begin_canvas(c, args);
    if (canvas) {
        draw_trails(canvas, tracks, count);
    }
    const char *separator = "";
    fputs(args->json ? "[" : "", stdout);
    for (const tern_track *t = tracks; t < tracks + count; t++) {
        if (t->detection < 0) {
            continue;
        }
        second_opinion opinion = read_second_opinion(args, &c->l, t->detection, t->class_index);
        fputs(separator, stdout);
        separator = args->json ? ", " : "";
        print_track(c, args, t, &opinion);
        if (canvas) {
            draw_track(canvas, t, opinion.is_present ? second_label(&opinion) : label_of(names, t->class_index));
        }
    }
    fputs(args->json ? "]\n" : "", stdout);
    finish_canvas(c, args);
}

static void track_frames(const arguments *args) {
    if (args->output) {
        open_canvas_output(args);
    }
    /* Weaker boxes must reach the tracker too. */
    arguments for_detector = *args;
    for_detector.score = fminf(args->strong_score, TERN_WEAKEST_TRACKED_SCORE);
    camera c = open_camera(&for_detector, NULL);
    if (c.l.head.max_detections == 0) {
        quit(EXIT_BAD_USAGE, "this model gives a map, and no boxes to track; use 'tern detect'");
    }
    names = choose_labels(args, &c.l, c.l.info->class_count);
    start_tracker(args, c.l.head.max_detections, args->reidentifies ? c.l.head.second_stage.value_count : 0);
    if (!args->json) {
        puts("frame    id  score    left     top   right  bottom  x px/s  y px/s  class");
    }
    run_frames(&c, &for_detector, report);
    close_camera(&c, args);
}

static void track(const arguments *args) {
    if (args->detections) {
        track_file(args);
    } else {
        track_frames(args);
    }
    tern_tracker_destroy(tracker);
}

const command track_command = {
    "tern track",
    TRACK,
    "MODEL IMAGE...",
    "follow objects from frame to frame",
    "Gives each object that a detector finds an id and a velocity, through pictures that are a video's frames,\n"
    "or with - for IMAGE through raw frames on standard input. --output draws the tracks and their trails.\n"
    "With --detections it takes no model and no pictures: it reads boxes in MOTChallenge's text, and prints\n"
    "the tracks in the same form.",
    track};
