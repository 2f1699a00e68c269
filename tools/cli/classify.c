#include "labels.h"
#include "loaded.h"
#include "output.h"
#include "report.h"
#include <errno.h>
#include <math.h>
#include <stb_image.h>
#include <stb_image_resize2.h>
#include <stdlib.h>
#include <string.h>

/* The model's input, seen as [1, height, width, channels]. */
static tern_array as_picture(const loaded *l) {
    if (tern_engine_input_count(l->engine) != 1)
        quit(EXIT_BAD_USAGE, "a classifier has one input, and this model has %d; use 'tern run'",
             tern_engine_input_count(l->engine));
    const tern_shape *shape = &l->inputs[0].view.shape;
    for (int axis = 1; axis <= 3 && shape->rank == 4 && shape->dims[0] == 1 && tern_shape_elements(shape); axis += 2)
        if (shape->dims[axis] == 1 || shape->dims[axis] == 3)
            return tern_array_permute(l->inputs, axis == 1 ? TERN_CHANNELS_LAST : TERN_ROW_MAJOR);
    quit(EXIT_BAD_USAGE, "the model's input is %s, which is not one grey or colour picture; use 'tern run'",
         tern_shape_text(shape).text);
}

/* Cuts the model's aspect ratio from the middle of the picture, and scales it. */
static uint8_t *read_cropped(const arguments *args, int width, int height, int channels) {
    FILE *file = fopen(args->operands[1], "rb");
    if (!file) quit(EXIT_FAILED, "cannot read '%s': %s", args->operands[1], strerror(errno));
    int full_width, full_height;
    uint8_t *full = stbi_load_from_file(file, &full_width, &full_height, NULL, channels);
    fclose(file);
    if (!full)
        quit(EXIT_FAILED, "cannot read '%s' as a JPEG or PNG of at most 16384 pixels a side: %s", args->operands[1],
             stbi_failure_reason());

    double scale = args->crop * fmin((double)full_width / width, (double)full_height / height);
    int kept_width = (int)tern_clamp(lround(width * scale), 1, full_width),
        kept_height = (int)tern_clamp(lround(height * scale), 1, full_height);
    const uint8_t *corner =
        full + ((int64_t)(full_height - kept_height) / 2 * full_width + (full_width - kept_width) / 2) * channels;
    uint8_t *pixels = stbir_resize(corner, kept_width, kept_height, full_width * channels, NULL, width, height, 0,
                                   channels == 1 ? STBIR_1CHANNEL : STBIR_RGB, STBIR_TYPE_UINT8, STBIR_EDGE_CLAMP,
                                   STBIR_FILTER_CATMULLROM);
    if (!pixels) quit(EXIT_FAILED, "out of memory");
    stbi_image_free(full);
    return pixels;
}

/* A model that takes integers does its own scaling. */
static void fill_input(const arguments *args, const tern_array *input) {
    const int64_t *dims = input->view.shape.dims;
    uint8_t *pixels = read_cropped(args, (int)dims[2], (int)dims[1], (int)dims[3]), *next = pixels;
    TERN_EACH_INDEX (index, &input->view.shape) {
        double value = *next++;
        if (tern_array_is_real(input)) value = (value / 255 - args->mean[index.at[3]]) / args->deviation[index.at[3]];
        tern_array_set_real(input, index.at, input->type == TERN_INT8 ? value - 128 : value);
    }
    free(pixels);
}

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

static void classify(const arguments *args) {
    loaded l = load(args, false);
    make_host_tensors(&l);
    tern_array picture = as_picture(&l);
    int classes = count_classes(l.outputs);
    const char **labels = args->labels ? read_labels(args->labels, classes) : NULL;
    fill_input(args, &picture);
    double run_ms = infer(&l);

    guess *guesses = rank_classes(l.outputs, classes);
    for (int i = 0; i < classes && i < args->top; i++) {
        const char *label = labels ? labels[guesses[i].class] : format_text("class %d", guesses[i].class);
        if (args->json) {
            printf("%s{\"class\": %d, \"score\": %.6f, \"label\": ", i ? ",\n " : "[", guesses[i].class,
                   guesses[i].score);
            print_json_text(stdout, label);
            putchar('}');
        } else {
            printf("%5.1f%%  ", 100 * guesses[i].score);
            print_text(stdout, label);
            putchar('\n');
        }
    }
    if (args->json) {
        puts("]");
    } else {
        putchar('\n');
        print_backend(l.info);
        printf("time      %.1f ms to run, after %.0f ms to load\n", run_ms, l.load_ms);
    }
    free(guesses);
    tern_engine_destroy(l.engine);
}

const command classify_command = {
    "tern classify",
    CLASSIFY,
    "MODEL IMAGE",
    "name what is in a JPEG or PNG picture",
    "Prints the likeliest classes of a JPEG or PNG picture. The defaults suit ImageNet models: the middle\n"
    "of the picture is scaled to the model's input, and normalised. Softmax is applied if the model has none.",
    classify};
