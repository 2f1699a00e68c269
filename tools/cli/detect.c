/* `tern detect`: prints what a model's head finds in each picture or frame, and draws it if asked. That is boxes,
 * with any masks, key points or rotation; or a map of classes or depths. */
#include "canvas.h"
#include "common/output.h"
#include "drawing.h"
#include "labels.h"
#include "then.h"
#include <math.h>
#include <stdlib.h>

static const tern_labels *names;
static tern_error error;

/* JSON has no NaN or infinity. */
static double or_zero(float x) {
    return isfinite(x) ? x : 0;
}

static size_t pixels_in(const camera *c) {
    return (size_t)c->layout.width * (size_t)c->layout.height;
}

/* ---- Boxes ---- */

/* A detection, and whatever the head's task adds. */
typedef struct object {
    const tern_head_info *head;
    tern_detection detection;
    tern_rotated_box rotated;
    tern_key_point *points;
    size_t area;
    second_opinion second;
} object;

static void print_json(const camera *c, const arguments *args, const object *o) {
    const tern_detection *d = &o->detection;
    const tern_rotated_box *r = &o->rotated;
    printf("{\"class\": %d, \"score\": %.6f, \"box\": [%.2f, %.2f, %.2f, %.2f], ", d->class_index, or_zero(d->score),
           or_zero(d->box[0]), or_zero(d->box[1]), or_zero(d->box[2]), or_zero(d->box[3]));
    if (o->head->family == TERN_HEAD_CENTERNET) {
        printf("\"displacement\": [%.2f, %.2f], ", or_zero(d->displacement[0]), or_zero(d->displacement[1]));
    }
    if (o->head->task == TERN_TASK_MASKS) {
        printf("\"area\": %zu, ", o->area);
    }
    if (o->head->task == TERN_TASK_ROTATED_BOXES) {
        printf("\"rotated\": [%.2f, %.2f, %.2f, %.2f, %.4f], ", or_zero(r->x), or_zero(r->y), or_zero(r->width),
               or_zero(r->height), or_zero(r->angle));
    }
    for (int i = 0; i < o->head->key_point_count; i++) {
        printf("%s[%.2f, %.2f, %.4f]", i ? ", " : "\"keypoints\": [", or_zero(o->points[i].x), or_zero(o->points[i].y),
               or_zero(o->points[i].score));
    }
    if (o->head->key_point_count) {
        fputs("], ", stdout);
    }
    print_json_second_opinion(&o->second);
    print_json_ending(c, args, label_of(names, d->class_index));
}

static void print_row(int64_t frame, const object *o) {
    const tern_detection *d = &o->detection;
    printf("%5lld %5.1f%% %7.1f %7.1f %7.1f %7.1f  ", (long long)frame, 100 * d->score, d->box[0], d->box[1], d->box[2],
           d->box[3]);
    print_text(stdout, label_of(names, d->class_index));
    if (o->head->task == TERN_TASK_MASKS) {
        printf(", a mask of %zu pixels", o->area);
    }
    if (o->head->task == TERN_TASK_KEY_POINTS) {
        printf(", with %d key points", o->head->key_point_count);
    }
    if (o->head->task == TERN_TASK_ROTATED_BOXES) {
        printf(", %.1f by %.1f at %.0f degrees", o->rotated.width, o->rotated.height, o->rotated.angle * 180 / M_PI);
    }
    print_second_opinion(&o->second);
    putchar('\n');
}

/* Masks are drawn as they are read, so that they lie under every box. */
static object read_object(const camera *c, tern_detection detection, int number, const picture *canvas) {
    const tern_engine *engine = c->l.engine;
    object o = {.head = tern_engine_head(engine), .detection = detection};
    o.points = allocate((size_t)o.head->key_point_count, sizeof *o.points);
    if (o.head->task == TERN_TASK_KEY_POINTS) {
        check(tern_engine_key_points(engine, 0, number, o.points, o.head->key_point_count, &error), &error);
    }
    if (o.head->task == TERN_TASK_ROTATED_BOXES) {
        check(tern_engine_rotated_box(engine, 0, number, &o.rotated, &error), &error);
    }
    if (o.head->task != TERN_TASK_MASKS) {
        return o;
    }
    uint8_t *mask = canvas ? allocate(pixels_in(c), 1) : NULL;
    check(tern_engine_mask(engine, 0, number, mask, pixels_in(c), &o.area, &error), &error);
    if (canvas) {
        draw_mask(canvas, mask, c->layout.width, detection.class_index);
    }
    free(mask);
    return o;
}

static void draw_object(const picture *canvas, const object *o) {
    int class_index = o->detection.class_index;
    draw_key_points(canvas, o->points, o->head->key_point_count, class_index);
    const tern_rotated_box *rotated = o->head->task == TERN_TASK_ROTATED_BOXES ? &o->rotated : NULL;
    if (o->second.is_present) {
        tern_detection relabelled = o->detection;
        relabelled.score = o->second.score;
        draw_detection(canvas, &relabelled, rotated, second_label(&o->second));
    } else {
        draw_detection(canvas, &o->detection, rotated, label_of(names, class_index));
    }
}

static void report_boxes(const camera *c, const arguments *args, const picture *canvas) {
    int most = c->l.head.max_detections;
    tern_detection *found = allocate((size_t)most, sizeof *found);
    object *objects = allocate((size_t)most, sizeof *objects);
    int count;
    check(tern_engine_detections(c->l.engine, 0, found, most, &count, &error), &error);
    if (!args->json && (c->frames == 0 || c->still.pixels)) {
        puts("frame  score    left     top   right  bottom  class");
    }
    for (int i = 0; i < count; i++) {
        objects[i] = read_object(c, found[i], i, canvas);
        objects[i].second = read_second_opinion(args, &c->l, i, found[i].class_index);
        if (args->json && i) {
            fputs(", ", stdout);
        }
        if (args->json) {
            print_json(c, args, &objects[i]);
        } else {
            print_row(c->frames, &objects[i]);
        }
    }
    if (!args->json && !count) {
        printf("%5lld  nothing scored above the threshold\n", (long long)c->frames);
    }
    if (tern_engine_overflowed(c->l.engine)) {
        fprintf(stderr, "tern: warning: frame %lld overflowed, so its worst boxes were dropped; raise --score or %s\n",
                (long long)c->frames, count == most ? "--max-boxes" : "--max-candidates");
    }
    /* The best detections are drawn last, so that they lie on top. */
    for (int i = count - 1; i >= 0; i--) {
        if (canvas) {
            draw_object(canvas, &objects[i]);
        }
        free(objects[i].points);
    }
    free(found);
    free(objects);
}

/* ---- Maps ---- */

static void print_classes(const camera *c, const arguments *args, const float *classes) {
    enum { MOST_CLASSES = 1 << 16 };
    size_t *areas = allocate(MOST_CLASSES, sizeof *areas);
    for (size_t i = 0; i < pixels_in(c); i++) {
        if (classes[i] >= 0 && classes[i] < MOST_CLASSES) {
            areas[(int)classes[i]]++;
        }
    }
    for (int i = 0, printed = 0; i < MOST_CLASSES; i++) {
        if (!areas[i]) {
            continue;
        }
        if (args->json) {
            printf("%s{\"class\": %d, \"area\": %zu, ", printed > 0 ? ", " : "", i, areas[i]);
            printed++;
            print_json_ending(c, args, label_of(names, i));
        } else {
            printf("%5lld %9zu pixels  ", (long long)c->frames, areas[i]);
            print_text(stdout, label_of(names, i));
            putchar('\n');
        }
    }
    free(areas);
}

static void report_map(const camera *c, const arguments *args, const picture *canvas) {
    float *values = allocate(pixels_in(c), sizeof *values);
    float least = INFINITY;
    float most = -INFINITY;
    check(tern_engine_pixel_map(c->l.engine, 0, values, pixels_in(c), &error), &error);
    if (tern_engine_head(c->l.engine)->task == TERN_TASK_CLASS_MAP) {
        print_classes(c, args, values);
        if (canvas) {
            draw_classes(canvas, values, c->layout.width);
        }
    } else {
        for (size_t i = 0; i < pixels_in(c); i++) {
            if (values[i] == -1) { /* The model's input does not cover this pixel. */
                continue;
            }
            least = fminf(least, values[i]);
            most = fmaxf(most, values[i]);
        }
        printf(args->json ? "{\"least\": %g, \"most\": %g}" : "depths from %g to %g\n", or_zero(least), or_zero(most));
        if (canvas) {
            draw_depths(canvas, values, c->layout.width, least, most);
        }
    }
    free(values);
}

/* ---- The command ---- */

static void report(const camera *c, const arguments *args) {
    const picture *canvas = begin_canvas(c, args);
    print_picture_name(c, args);
    if (args->json) {
        putchar('[');
    }
    if (tern_engine_head(c->l.engine)->max_detections) {
        report_boxes(c, args, canvas);
    } else {
        report_map(c, args, canvas);
    }
    if (args->json) {
        puts("]");
    }
    finish_canvas(c, args);
}

static void detect(const arguments *args) {
    if (args->output) {
        open_canvas_output(args);
    }
    camera c = open_camera(args, NULL);
    names = choose_labels(args, &c.l, c.l.info->class_count);
    run_frames(&c, args, report);
    close_camera(&c, args);
}

const command detect_command = {
    "tern detect",
    DETECT,
    "MODEL IMAGE...",
    "find objects in pictures, or in frames from a camera",
    "Prints the boxes, masks, key points or map that a model finds in JPEG or PNG pictures, in each picture's\n"
    "pixels. With - for IMAGE it reads raw frames from standard input, as --frame describes. The head and the\n"
    "preparation come from the model's description, graph or metadata. If those leave a doubt it is refused,\n"
    "and the options below settle it. `tern describe` writes them into the file.",
    detect};
