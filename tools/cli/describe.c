/* `tern describe`: what tern takes a model to be, printed or written into a copy of it. */
#include "common/output.h"
#include "common/shapes.h"
#include "framing.h"
#include "metadata.h"
#include "onnx/file/model.h"
#include "report.h"
#include "vision/description.h"
#include "vision/frames.h"
#include <stdlib.h>
#include <string.h>

/* What the command has found out about the model. */
typedef struct finding {
    const arguments *args;
    const tern_model *model;
    const tern_description *existing; /* What the file already holds. */
    tern_frame_layout layout;
    tern_head_info head;
    tern_labels *labels;
    tern_engine *engine; /* It is only planned, and never runs. */
} finding;

/* ---- Finding ---- */

static bool takes_pictures(const tern_model *model) {
    const tern_tensor_info *first = tern_model_input(model, 0);
    if (!first || first->shape.rank != 4) {
        return first && first->shape.rank == TERN_OPEN;
    }
    tern_shape shape = first->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = shape.dims[axis] == TERN_OPEN ? 3 : shape.dims[axis];
    }
    return tern_channel_axis(&shape) != 0;
}

/* Plans the model as every other program will load it, so that what is written is known to load. */
static tern_status plan(finding *f, tern_head head, tern_error *error) {
    tern_frame_input frame = {.layouts = &f->layout};
    if (f->head.preparation_basis) {
        frame.preparation = &f->head.preparation;
    }
    tern_engine_options options = f->args->engine;
    add_constants(&options, f->args, f->model);
    list_plans(&options, f->model, allocate((size_t)f->model->input_count, sizeof(tern_array)));
    options.vision = &(tern_vision){.frames = &frame, .frame_count = 1, .head = head};
    options.backend = "cpu";
    options.plan_only = true;
    options.memory_limit = SIZE_MAX;
    return tern_engine_create(f->model, &options, &f->engine, error);
}

/* The length of the first output, if that is one list for each picture; otherwise 0. */
static int listed_classes(const tern_engine *engine) {
    const tern_tensor_info *output = tern_engine_output(engine, 0);
    int64_t classes = output->shape.rank > 0 ? tern_shape_product(&output->shape, 1, output->shape.rank) : 0;
    bool is_list = output->shape.rank > 1 && output->shape.dims[1] == classes && output->variable_axis < 0;
    return is_list && tern_engine_output_count(engine) == 1 ? (int)classes : 0;
}

static tern_status find_with(finding *f, tern_head head, tern_error *error) {
    arguments args = *f->args;
    args.head = head;
    TERN_TRY(find_vision(&args, f->model, 0, f->layout, usual_for_classifiers(), &f->head, error));
    TERN_TRY(plan(f, head, error));
    f->head.preparation = tern_engine_head(f->engine)->preparation;
    return TERN_OK;
}

/* A model that fits no head is taken for a classifier if it gives just a list. */
static tern_status find(finding *f, tern_error *error) {
    const arguments *args = f->args;
    bool may_have_none = !args->names_head && !args->head.fields;
    if (may_have_none && f->existing->is_present && f->existing->family == TERN_HEAD_NONE) {
        return find_with(f, (tern_head){0}, error);
    }
    tern_status status = find_with(f, args->head, error);
    if (status != TERN_MODEL_REFUSED || !may_have_none || f->head.family) {
        return status;
    }
    tern_error ignored;
    if (find_with(f, (tern_head){0}, &ignored) == TERN_OK && listed_classes(f->engine)) {
        return TERN_OK;
    }
    f->head = (tern_head_info){0};
    return status;
}

/* ---- The description's text ---- */

/* Prints a number with the fewest digits, from six up, that read back as the same number. */
static void print_number(FILE *text, double number, bool is_single) {
    char digits[32];
    for (int precision = 6; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, number);
        double read = strtod(digits, NULL);
        if (is_single ? (float)read == (float)number : read == number) {
            break;
        }
    }
    fputs(digits, text);
}

/* A preparation uses 0 for "the default", so `in_place_of_zero` is printed for that. */
static void print_floats(FILE *text, const char *key, const float *numbers, int count, float in_place_of_zero) {
    fprintf(text, "%s = ", key);
    for (int i = 0; i < count; i++) {
        print_number(text, numbers[i] != 0 ? numbers[i] : in_place_of_zero, true);
        fputc(i + 1 < count ? ',' : '\n', text);
    }
}

static void print_input(FILE *text, const tern_described_input *input) {
    fprintf(text, "%d = ", input->input);
    if (input->feed != TERN_FEED_NUMBERS) {
        fprintf(text, "%s %d\n", input->feed == TERN_FEED_FROM_INPUT ? "input" : "output", input->source);
    }
    for (int i = 0; i < input->number_count; i++) {
        print_number(text, input->numbers[i], false);
        fputc(i + 1 < input->number_count ? ',' : '\n', text);
    }
}

static tern_described_input describe_constant(const tern_constant_input *constant, int input) {
    int64_t count = tern_shape_elements(&constant->shape);
    if (count < 1 || count > TERN_MOST_DESCRIBED_NUMBERS) {
        quit(EXIT_BAD_USAGE, "input '%s' has %lld numbers, but a description holds from 1 to %d for each input",
             constant->name, (long long)count, TERN_MOST_DESCRIBED_NUMBERS);
    }
    tern_described_input described = {.input = input, .number_count = (int)count};
    for (int i = 0; i < count; i++) {
        described.numbers[i] = tern_load_real(constant->type, constant->data, i);
    }
    return described;
}

static tern_described_input describe_state(const tern_model *model, const tern_state *state, int input) {
    for (int i = 0; i < model->input_count; i++) {
        if (strcmp(model->inputs[i].name, state->source) == 0) {
            return (tern_described_input){.input = input, .feed = TERN_FEED_FROM_INPUT, .source = i};
        }
    }
    for (int i = 0; i < model->output_count; i++) {
        if (strcmp(model->outputs[i], state->source) == 0) {
            return (tern_described_input){.input = input, .feed = TERN_FEED_FROM_OUTPUT, .source = i};
        }
    }
    quit(EXIT_BAD_USAGE, "a description feeds a state from an input or an output, and '%s' is neither", state->source);
}

/* Describes an input from the options, or else from the description that the file had. Returns false if neither
 * mentions it. */
static bool describe_input(const finding *f, int input, tern_described_input *described) {
    const char *name = f->model->inputs[input].name;
    tern_engine_options options = f->args->engine;
    add_constants(&options, f->args, f->model);
    for (int i = 0; i < options.constant_count; i++) {
        if (strcmp(options.constants[i].name, name) == 0) {
            *described = describe_constant(&options.constants[i], input);
            return true;
        }
    }
    for (int i = 0; i < options.state_count; i++) {
        if (strcmp(options.states[i].input, name) == 0) {
            *described = describe_state(f->model, &options.states[i], input);
            return true;
        }
    }
    for (int i = 0; i < f->existing->input_count; i++) {
        if (f->existing->inputs[i].input == input) {
            *described = f->existing->inputs[i];
            return true;
        }
    }
    return false;
}

static const char *description_text(const finding *f) {
    const tern_head_info *head = &f->head;
    const tern_preparation *p = &head->preparation;
    char *result = NULL;
    size_t size = 0;
    FILE *text = open_memstream(&result, &size);
    if (!text) {
        quit(EXIT_FAILED, "out of memory");
    }
    fprintf(text, "[description]\nformat = %d\n\n[head]\nfamily = %s\n", TERN_DESCRIPTION_FORMAT,
            tern_head_words[head->family]);
    if (*head->fields) {
        fprintf(text, "fields = %s\nunits = %s\ncolumns = %s\nnms = %s\n", head->fields, tern_units_words[head->units],
                head->has_columns_first ? "first" : "last", head->needs_nms ? "yes" : "no");
    }
    fputs("\n[inputs]\n", text);
    for (int input = 1; input < f->model->input_count; input++) {
        tern_described_input described;
        if (describe_input(f, input, &described)) {
            print_input(text, &described);
        }
    }
    fprintf(text, "\n[picture]\nsize = %dx%d\nbits = %d\nfit = %s\n", head->width, head->height,
            f->layout.format == TERN_PIXELS_GREY16 ? 16 : 8, tern_fit_words[p->fit]);
    print_floats(text, "crop", &p->crop_share, 1, 1);
    print_floats(text, "padding", &p->padding, 1, 0);
    fprintf(text, "order = %s\n", tern_order_words[p->bgr ? 1 : 0]);
    print_floats(text, "scale", &p->scale, 1, 1);
    print_floats(text, "mean", p->mean, 3, 0);
    print_floats(text, "std", p->deviation, 3, 1);
    fprintf(text, "shrink = %s\n", tern_shrinking_words[p->shrinking]);
    fclose(text);
    return result;
}

/* Writes the labels as a dictionary that Python's literal_eval() can read, since Ultralytics' own tools use that. */
static const char *names_text(const tern_labels *labels) {
    char *result = NULL;
    size_t size = 0;
    FILE *text = open_memstream(&result, &size);
    if (!text) {
        quit(EXIT_FAILED, "out of memory");
    }
    fputc('{', text);
    for (int i = 0; i < tern_labels_count(labels); i++) {
        fprintf(text, "%s%d: ", i ? ", " : "", i);
        print_json_text(text, tern_labels_name(labels, i));
    }
    fputc('}', text);
    fclose(text);
    return result;
}

typedef struct reading {
    const char *text;
    const tern_description *description;
} reading;

static void read_in_job(tern_job *job, void *context) {
    reading *r = context;
    r->description = tern_read_description(job, r->text);
}

static const tern_description *read_description(const char *text) {
    static tern_pool pool;
    reading r = {.text = text};
    tern_error error;
    check(tern_attempt(&pool, read_in_job, &r, &error), &error);
    return r.description;
}

static void write_copy(const finding *f) {
    if (f->head.preparation_basis == TERN_BASIS_USUAL && !f->head.family) {
        quit(EXIT_MODEL_REFUSED,
             "model refused: nothing shows how it takes its pictures; say so with --prepare imagenet "
             "or another, or with --fit, --order, --scale, --mean and --std");
    }
    metadata_entry entries[] = {{TERN_DESCRIPTION_KEY, description_text(f)}, {"names", NULL}};
    read_description(entries[0].value); /* This quits if the new text is past a limit of the format. */
    if (f->args->labels) {
        entries[1].value = names_text(f->labels);
    }
    write_with_metadata(f->model, entries, f->args->labels ? 2 : 1, f->args->output);
}

/* ---- Printing ---- */

static const char *how_fed(const finding *f, int input) {
    tern_described_input described;
    if (!f->engine || tern_engine_find_input(f->engine, f->model->inputs[input].name) >= 0) {
        return "the caller";
    }
    if (input == 0) {
        return "pictures";
    }
    if (!describe_input(f, input, &described)) {
        return "the picture's size";
    }
    return described.feed == TERN_FEED_NUMBERS ? "a constant" : "the run before";
}

static void print_as_text(const finding *f) {
    for (int i = 0; i < f->model->input_count; i++) {
        const tern_tensor_info *input = &f->model->inputs[i];
        printf("input     %s %s  ", tern_type_name(input->type), tern_shape_text(&input->shape).text);
        print_text(stdout, input->name);
        printf(f->engine ? ", from %s\n" : "\n", how_fed(f, i));
    }
    for (int i = 0; i < f->model->output_count; i++) {
        fputs("output    ", stdout);
        print_text(stdout, f->model->outputs[i]);
        putchar('\n');
    }
    if (f->engine && !f->head.family) {
        printf("head      none%s\n", listed_classes(f->engine) ? ": a classifier" : "");
    }
    print_vision(stdout, &f->head);
    int count = tern_labels_count(f->labels);
    if (count && tern_labels_name(f->labels, 0)) {
        printf("labels    %d, starting with '", count);
        print_text(stdout, tern_labels_name(f->labels, 0));
        puts("'");
    }
}

static void print_as_json(const finding *f) {
    fputs("{\"inputs\": [", stdout);
    for (int i = 0; i < f->model->input_count; i++) {
        printf("%s{\"from\": \"%s\", ", i ? ", " : "", how_fed(f, i));
        print_json_tensor(stdout, &f->model->inputs[i], &f->model->inputs[i].shape);
        putchar('}');
    }
    printf("],\n \"head\": \"%s\", \"fields\": \"%s\", \"units\": \"%s\",\n \"description\": ",
           tern_head_words[f->head.family], f->head.fields, tern_units_words[f->head.units]);
    print_json_text(stdout, f->engine ? description_text(f) : "");
    fputs(",\n \"labels\": [", stdout);
    for (int i = 0; i < tern_labels_count(f->labels); i++) {
        const char *name = tern_labels_name(f->labels, i);
        fputs(i ? ", " : "", stdout);
        print_json_text(stdout, name ? name : "");
    }
    puts("]}");
}

/* ---- The command ---- */

/* Chooses 8-bit or 16-bit frames. A 16-bit camera's grey levels are 257 times as large, so for a model with one
 * channel a scale alone would be ambiguous. */
static tern_frame_layout layout_for(const finding *f) {
    const tern_shape *shape = &f->model->inputs->shape;
    bool is_grey = shape->rank == 4 && shape->dims[1] != 3 && (shape->dims[1] == 1 || shape->dims[3] == 1);
    int bits = f->args->bits ? f->args->bits : f->existing->bits;
    if (is_grey && f->args->scale && bits == 0) {
        quit(EXIT_BAD_USAGE, "the model has one channel, so say whether --scale is for --bits 8 or --bits 16");
    }
    return (tern_frame_layout){.format = bits == 16 ? TERN_PIXELS_GREY16 : TERN_PIXELS_RGB, .width = 1, .height = 1};
}

static void describe(const arguments *args) {
    tern_error error;
    finding f = {.args = args, .model = load_model(args)};
    f.existing = read_description(tern_model_metadata(f.model, TERN_DESCRIPTION_KEY));
    tern_status status = TERN_OK;
    if (args->output) {
        check_output_path(args->output);
    }
    if (takes_pictures(f.model)) {
        f.layout = layout_for(&f);
        status = find(&f, &error);
    } else if (args->output) {
        quit(EXIT_BAD_USAGE, "the model's first input is not a batch of pictures, so there is nothing to describe");
    }
    if (status != TERN_OK && !args->json) {
        print_vision(stdout, &f.head);
        fflush(stdout);
    }
    check(status, &error);

    int classes = f.engine && !f.head.family ? listed_classes(f.engine) : f.head.class_count;
    check(tern_labels_load(f.model, args->labels, classes, &f.labels, &error), &error);
    if (args->output) {
        write_copy(&f);
    }
    if (args->json) {
        print_as_json(&f);
    } else {
        print_as_text(&f);
    }
    tern_engine_destroy(f.engine);
}

const command describe_command = {
    "tern describe",
    DESCRIBE,
    "MODEL",
    "show what a model is taken to be, or write that into a copy",
    "Shows a model's head, how its pictures are prepared, its other inputs and its labels, and what settled\n"
    "each. The options settle what is in doubt. With --output it writes a copy whose metadata holds all of\n"
    "that, so that the library, the commands and the integrations need no options for it.",
    describe};
