#include "camera.h"
#include "labels.h"
#include "output.h"
#include <math.h>
#include <stdlib.h>

typedef struct guess {
    int class;
    double score;
} guess;

static int best_first(const void *first, const void *second) {
    const guess *a = first, *b = second;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score) : a->class - b->class;
}

/* Applies softmax unless the scores are already probabilities. */
static guess *rank_classes(const tern_array *output, int count) {
    guess *guesses = allocate((size_t)count, sizeof *guesses);
    double sum = 0, exponentials = 0;
    for (int i = 0; i < count; i++) {
        guesses[i] = (guess){i, tern_load_real(output->type, output->data, i)};
        sum += guesses[i].score;
    }
    if (!isfinite(sum)) quit(EXIT_FAILED, "the model's scores are not finite; check --mean and --std");
    qsort(guesses, (size_t)count, sizeof *guesses, best_first);
    double peak = guesses[0].score;
    if (guesses[count - 1].score >= 0 && fabs(sum - 1) < 0.01) return guesses;
    for (int i = 0; i < count; i++) exponentials += guesses[i].score = exp(guesses[i].score - peak);
    for (int i = 0; i < count; i++) guesses[i].score /= exponentials;
    return guesses;
}

static int count_classes(const tern_array *output) {
    const tern_shape *shape = &output->view.shape;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] > 1 && shape->dims[axis] == tern_shape_elements(shape)) return (int)shape->dims[axis];
    quit(EXIT_BAD_USAGE, "the model's first output is %s, which is not a list of class scores; use 'tern run'",
         tern_shape_text(shape).text);
}

static labels names;

static void report(const camera *c, const arguments *args) {
    int classes = count_classes(c->l.outputs);
    read_outputs(&c->l);
    guess *guesses = rank_classes(c->l.outputs, classes);
    if (!args->json && c->frames) putchar('\n');
    print_picture_name(c, args);
    for (int i = 0; i < classes && i < args->top; i++) {
        const char *label = label_of(&names, guesses[i].class);
        if (args->json) {
            printf("%s{\"class\": %d, \"score\": %.6f, \"label\": ", i ? ", " : "[", guesses[i].class,
                   guesses[i].score);
            print_json_text(stdout, label);
            putchar('}');
        } else {
            printf("%5.1f%%  ", 100 * guesses[i].score);
            print_text(stdout, label);
            putchar('\n');
        }
    }
    if (args->json) puts("]");
    free(guesses);
}

static void classify(const arguments *args) {
    camera c =
        open_camera(args, (tern_preparation){TERN_FIT_CROP, 0.875F, .scale = 1.0F / 255,
                                             .mean = {0.485F, 0.456F, 0.406F}, .deviation = {0.229F, 0.224F, 0.225F}});
    int classes = count_classes(c.l.outputs);
    names = args->labels ? read_labels(args->labels, classes) : labels_in(c.l.names);
    run_frames(&c, args, report);
    print_times(&c, args);
    tern_engine_destroy(c.l.engine);
}

const command classify_command = {
    "tern classify",
    CLASSIFY,
    "MODEL IMAGE...",
    "name what is in JPEG or PNG pictures",
    "Prints the likeliest classes of a JPEG or PNG picture. The defaults suit ImageNet models: the middle\n"
    "of the picture is scaled to the model's input, and normalised. Softmax is applied if the model has none.\n"
    "With - for IMAGE it reads raw frames from standard input, as --frame describes.",
    classify};
