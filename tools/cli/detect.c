#include "camera.h"
#include "labels.h"
#include "output.h"
#include <math.h>
#include <stdlib.h>

enum { MOST_DETECTIONS = 300 };

static labels names;

/* JSON has no NaN. */
static double or_zero(float x) { return isfinite(x) ? x : 0; }

static void print_json(const tern_detection *d, bool tracks) {
    printf("{\"class\": %d, \"score\": %.6f, \"box\": [%.2f, %.2f, %.2f, %.2f], ", d->class_index, or_zero(d->score),
           or_zero(d->box[0]), or_zero(d->box[1]), or_zero(d->box[2]), or_zero(d->box[3]));
    if (tracks) printf("\"displacement\": [%.2f, %.2f], ", or_zero(d->displacement[0]), or_zero(d->displacement[1]));
    fputs("\"label\": ", stdout);
    print_json_text(stdout, label_of(&names, d->class_index));
    putchar('}');
}

static void print_row(int64_t frame, const tern_detection *d) {
    printf("%5lld %5.1f%% %7.1f %7.1f %7.1f %7.1f  ", (long long)frame, 100 * d->score, d->box[0], d->box[1], d->box[2],
           d->box[3]);
    print_text(stdout, label_of(&names, d->class_index));
    putchar('\n');
}

static void report(const camera *c, const arguments *args) {
    tern_detection found[MOST_DETECTIONS];
    tern_error error;
    int count;
    check(tern_engine_detections(c->l.engine, 0, found, MOST_DETECTIONS, &count, &error), &error);
    if (args->json) putchar('[');
    if (!args->json && c->frames == 0) puts("frame  score    left     top   right  bottom  class");
    for (int i = 0; i < count; i++) {
        if (args->json && i) fputs(", ", stdout);
        args->json ? print_json(&found[i], args->head.family == TERN_HEAD_CENTERNET) : print_row(c->frames, &found[i]);
    }
    if (args->json) puts("]");
    if (!args->json && !count) printf("%5lld  nothing scored above the threshold\n", (long long)c->frames);
    if (tern_engine_overflowed(c->l.engine))
        fputs("tern: there were too many candidates, so the worst were dropped; raise --score\n", stderr);
    while (args->output && count--)
        draw_detection(&c->still, &found[count], label_of(&names, found[count].class_index));
}

static void detect(const arguments *args) {
    if (!args->head.family) quit(EXIT_BAD_USAGE, "give --head yolov5, yolov8, yolox, centernet or decoded");
    if (args->output) is_png_name(args->output);
    camera c = open_camera(args, tern_usual_preparation(args->head.family));
    names = args->labels ? read_labels(args->labels, c.l.info->class_count) : labels_in(c.l.names);
    tern_error error;
    check(tern_engine_set_thresholds(c.l.engine, args->score, args->overlap, &error), &error);
    run_frames(&c, args, report);
    if (args->output) write_picture(args->output, &c.still);
    print_times(&c, args);
    tern_engine_destroy(c.l.engine);
}

const command detect_command = {
    "tern detect",
    DETECT,
    "MODEL IMAGE --head FAMILY",
    "find objects in a picture, or in frames from a camera",
    "Prints the boxes that a detector finds in a JPEG or PNG picture, in the picture's pixels. With - for IMAGE it\n"
    "reads raw frames from standard input, as --frame describes. The head decides how a frame is prepared.",
    detect};
