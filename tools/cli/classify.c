/* `tern classify`: prints the top-k classes of each picture, after a softmax if the model has none. */
#include "camera.h"
#include "common/output.h"
#include "labels.h"
#include <math.h>
#include <stdlib.h>

typedef struct guess {
    int class;
    double score;
} guess;

static int best_first(const void *first, const void *second) {
    const guess *a = first;
    const guess *b = second;
    if (a->score == b->score) {
        return a->class - b->class;
    }
    return a->score < b->score ? 1 : -1;
}

/* Sorts the classes, best first. It applies softmax, unless the graph or their sum shows that the scores are already
 * probabilities. */
static guess *rank_classes(const tern_array *output, int count, bool are_probabilities) {
    guess *guesses = allocate((size_t)count, sizeof *guesses);
    double sum = 0;
    double exponentials = 0;
    for (int i = 0; i < count; i++) {
        guesses[i] = (guess){i, tern_load_real(output->type, output->data, i)};
        sum += guesses[i].score;
    }
    if (!isfinite(sum)) {
        quit(EXIT_FAILED, "the model's scores are not finite; check --mean and --std");
    }
    qsort(guesses, (size_t)count, sizeof *guesses, best_first);
    double peak = guesses[0].score;
    bool look_like_probabilities = guesses[count - 1].score >= 0 && fabs(sum - 1) < 0.01;
    if (are_probabilities || look_like_probabilities) {
        return guesses;
    }
    for (int i = 0; i < count; i++) {
        guesses[i].score = exp(guesses[i].score - peak);
        exponentials += guesses[i].score;
    }
    for (int i = 0; i < count; i++) {
        guesses[i].score /= exponentials;
    }
    return guesses;
}

static int count_classes(const tern_array *output) {
    const tern_shape *shape = &output->view.shape;
    if (!tern_array_is_real(output)) {
        quit(EXIT_MODEL_REFUSED,
             "model refused: its first output is %s, and the file does not say how that becomes "
             "scores; name the tensor before it with --tensor, or use 'tern run'",
             tern_type_name(output->type));
    }
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] > 1 && shape->dims[axis] == tern_shape_elements(shape)) {
            return (int)shape->dims[axis];
        }
    }
    quit(EXIT_BAD_USAGE, "the model's first output is %s, which is not a list of class scores; use 'tern run'",
         tern_shape_text(shape).text);
}

static const tern_labels *names;

static void report(const camera *c, const arguments *args) {
    int classes = count_classes(c->l.outputs);
    read_outputs(&c->l);
    guess *guesses = rank_classes(c->l.outputs, classes, c->l.head.gives_probabilities);
    if (!args->json && c->frames) {
        putchar('\n');
    }
    print_picture_name(c, args);
    for (int i = 0; i < classes && i < args->top; i++) {
        const char *label = label_of(names, guesses[i].class);
        if (args->json) {
            printf("%s{\"class\": %d, \"score\": %.6f, ", i ? ", " : "[", guesses[i].class, guesses[i].score);
            print_json_ending(c, args, label);
        } else {
            printf("%5.1f%%  ", 100 * guesses[i].score);
            print_text(stdout, label);
            putchar('\n');
        }
    }
    if (args->json) {
        puts("]");
    }
    free(guesses);
}

static void classify(const arguments *args) {
    camera c = open_camera(args, usual_for_classifiers());
    names = choose_labels(args, &c.l, count_classes(c.l.outputs));
    run_frames(&c, args, report);
    close_camera(&c, args);
}

const command classify_command = {
    "tern classify",
    CLASSIFY,
    "MODEL IMAGE...",
    "name what is in JPEG or PNG pictures",
    "Prints the likeliest classes of a JPEG or PNG picture. Unless the model is described, the defaults suit\n"
    "ImageNet: the middle of the picture is scaled to the model's input, and normalised. Softmax is applied\n"
    "if the model ends with neither that nor a sigmoid.\n"
    "With - for IMAGE it reads raw frames from standard input, as --frame describes.",
    classify};
