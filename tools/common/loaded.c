/* Loads a model and creates an engine as the command line asks, with inputs from .npy files, constants or noise. */
#include "loaded.h"

#include "base/clock.h"
#include "engine/engine.h"
#include "npy.h"
#include "onnx/file/model.h"
#include "output.h"
#include "progress.h"
#include "shapes.h"
#include "vision/description.h"
#include <stdlib.h>
#include <string.h>

/* Names and paths may both hold '=', so the longest name that fits wins. */
int input_named_by(const tern_model *model, const char *option, const char *argument, const char **path) {
    int count = tern_model_input_count(model);
    int found = -1;
    char names[1024] = "";
    *path = argument;
    for (int i = 0; i < count; i++) {
        const char *name = tern_model_input(model, i)->name;
        size_t length = strlen(name);
        bool matches = strncmp(argument, name, length) == 0 && argument[length] == '=';
        if (matches && argument + length >= *path) {
            found = i;
            *path = argument + length + 1;
        }
        tern_append(names, sizeof names, "%s'%s'", i ? ", " : "", name);
    }
    if (found < 0 && (count != 1 || strchr(argument, '='))) {
        quit(EXIT_BAD_USAGE, "--%s %s must be NAME=FILE, for one of the model's inputs; it has %s", option, argument,
             count ? names : "no inputs");
    }
    return found < 0 ? 0 : found;
}

/* Parses numbers with commas between them, into the input's own shape. One number may stand for all. */
static tern_array read_numbers(const tern_tensor_info *input, const char *text) {
    int64_t count = 1;
    for (const char *comma = text; (comma = strchr(comma, ',')); comma++) {
        count++;
    }
    tern_shape shape;
    if (!tern_shape_for_list(&input->shape, count, &shape)) {
        quit(EXIT_BAD_USAGE, "input '%s' is %s, so it does not take %lld numbers", input->name,
             tern_shape_text(&input->shape).text, (long long)count);
    }
    bool is_real = tern_type_is_real(input->type);
    tern_array array = tern_array_dense(is_real ? TERN_FLOAT64 : TERN_INT64,
                                        allocate((size_t)tern_shape_elements(&shape), sizeof(double)), &shape);
    for (int64_t i = 0; i < tern_shape_elements(&shape); i++) {
        char *end;
        if (is_real) {
            ((double *)array.data)[i] = strtod(text, &end);
        } else {
            ((int64_t *)array.data)[i] = strtoll(text, &end, 10);
        }
        if (end == text || (*end && *end != ',')) {
            quit(EXIT_BAD_USAGE, "input '%s' is %s, so its constant must be %s or a .npy file, not '%s'", input->name,
                 tern_type_name(input->type), is_real ? "numbers" : "whole numbers", text);
        }
        if (*end) {
            text = end + 1;
        }
    }
    return array;
}

static tern_constant_input read_constant(const tern_model *model, const char *argument) {
    const char *text;
    const tern_tensor_info *input = tern_model_input(model, input_named_by(model, "constant", argument, &text));
    bool is_file = strlen(text) > strlen(".npy") && strcasecmp(text + strlen(text) - strlen(".npy"), ".npy") == 0;
    tern_array given = is_file ? read_npy(text) : read_numbers(input, text);
    size_t count = (size_t)tern_shape_elements(&given.view.shape);
    tern_array dense = tern_array_dense(given.type, allocate(count, tern_type_size(given.type)), &given.view.shape);
    tern_array_copy(&dense, &given);
    return (tern_constant_input){input->name, dense.type, dense.view.shape, dense.data};
}

void add_constants(tern_engine_options *options, const arguments *args, const tern_model *model) {
    tern_constant_input *constants = allocate((size_t)args->constant_count, sizeof *constants);
    for (int i = 0; i < args->constant_count; i++) {
        constants[i] = read_constant(model, args->constants[i]);
    }
    options->constants = constants;
    options->constant_count = args->constant_count;
}

bool is_fixed(const tern_engine_options *options, const char *name) {
    for (int i = 0; i < options->constant_count; i++) {
        if (strcmp(options->constants[i].name, name) == 0) {
            return true;
        }
    }
    return false;
}

static _Noreturn void ask_for_file(const tern_tensor_info *input) {
    quit(EXIT_BAD_USAGE, "input '%s' (%s %s) has no value; add --input %s=FILE.npy", input->name,
         tern_type_name(input->type), tern_shape_text(&input->shape).text, input->name);
}

const tern_tensor_info *find_unfed_input(const loaded *l) {
    for (int i = 0; i < tern_engine_input_count(l->engine); i++) {
        if (!l->files[i].data) {
            return tern_engine_input(l->engine, i);
        }
    }
    return NULL;
}

/* Whether the model's description may supply other inputs beside the frames. Which ones shows only once the engine
 * exists. */
static bool is_described(const tern_model *model, const tern_engine_options *options) {
    return options->vision && tern_model_metadata(model, TERN_DESCRIPTION_KEY);
}

static tern_array *read_files(const arguments *args, const tern_engine_options *options, const tern_model *model,
                              bool needs_files) {
    tern_array *files = allocate((size_t)tern_model_input_count(model), sizeof *files);
    for (int i = 0; i < args->input_count; i++) {
        const char *path;
        int input = input_named_by(model, "input", args->inputs[i], &path);
        if (files[input].data) {
            quit(EXIT_BAD_USAGE, "input '%s' is given twice", tern_model_input(model, input)->name);
        }
        files[input] = read_npy(path);
    }
    for (int i = 0; i < tern_model_input_count(model) && needs_files; i++) {
        const tern_tensor_info *input = tern_model_input(model, i);
        bool is_frame = options->vision && options->vision->frames->name == input->name;
        if (!files[i].data && !is_frame && !is_fixed(options, input->name) && !is_described(model, options)) {
            ask_for_file(input);
        }
    }
    return files;
}

/* When load_model() was last called. The time to load is measured from then. */
static double started_ms;

tern_model *load_model(const arguments *args) {
    tern_error error;
    tern_model *model;
    started_ms = tern_clock_ms();
    check(tern_model_load_file(args->operands[0], &model, &error), &error);
    for (int i = 0; i < model->mapping_count; i++) {
        protect_input(model->mappings[i].path);
    }
    return model;
}

static tern_engine_options options_for(const arguments *args, const tern_model *model, bool needs_files,
                                       tern_array **files) {
    tern_engine_options options = args->engine;
    add_constants(&options, args, model);
    *files = read_files(args, &options, model, needs_files);
    list_plans(&options, model, *files);
    return options;
}

tern_status find_head(const arguments *args, const tern_model *model, tern_head_info *head, tern_error *error) {
    tern_array *files;
    tern_engine_options options = options_for(args, model, false, &files);
    return tern_model_head(model, &options, head, error);
}

static void print_warnings(const tern_engine_info *info) {
    for (int i = 0; i < info->warning_count; i++) {
        fputs("tern: warning: ", stderr);
        print_text(stderr, info->warnings[i]);
        fputc('\n', stderr);
    }
}

loaded load_engine(const arguments *args, tern_model *model, bool needs_files) {
    tern_error error;
    tern_array *files;
    tern_engine_options options = options_for(args, model, needs_files, &files);
    loaded l = {.files = allocate((size_t)tern_model_input_count(model), sizeof *l.files)};
    options.progress = note_progress;
    tern_status status = tern_engine_create(model, &options, &l.engine, &error);
    end_progress();
    check(status, &error);
    choose_plan(l.engine, model, files, args->batch);
    /* The engine's inputs are in the model's order, less those that it feeds itself. */
    for (int i = 0, next = 0; i < tern_model_input_count(model); i++) {
        const char *name = tern_model_input(model, i)->name;
        const tern_tensor_info *input = tern_engine_input(l.engine, next);
        if (input && strcmp(input->name, name) == 0) {
            l.files[next++] = files[i];
        } else if (files[i].data) {
            quit(EXIT_BAD_USAGE,
                 "input '%s' is fed from frames, state, a constant or the picture's size, so it takes no file", name);
        }
    }
    const tern_tensor_info *unfed = needs_files ? find_unfed_input(&l) : NULL;
    if (unfed) {
        ask_for_file(unfed);
    }
    check(tern_labels_load(model, NULL, 0, &l.labels, &error), &error);
    tern_model_destroy(model);
    l.info = tern_engine_describe(l.engine);
    l.has_state = l.engine->state_count > 0;
    l.head = *tern_engine_head(l.engine);
    print_warnings(l.info);
    l.load_ms = tern_clock_ms() - started_ms;
    return l;
}

loaded load_decoder(const arguments *args, tern_model *model) {
    tern_error error;
    tern_engine_options options = args->engine;
    add_constants(&options, args, model);
    options.progress = note_progress;
    loaded l = {0};
    tern_status status = tern_decoder_create(model, &options, &args->decoder, &l.decoder, &error);
    end_progress();
    check(status, &error);
    tern_model_destroy(model);
    l.engine = (tern_engine *)tern_decoder_engine(l.decoder);
    l.info = tern_engine_describe(l.engine);
    print_warnings(l.info);
    l.load_ms = tern_clock_ms() - started_ms;
    return l;
}

/* NumPy's defaults are float64 and int64, so a file of the same kind is converted. */
static void fill_from_file(const tern_tensor_info *input, const tern_array *to, const tern_array *file) {
    if (tern_array_is_real(to) != tern_array_is_real(file)) {
        quit(EXIT_BAD_USAGE, "input '%s' is %s, but its file holds %s; convert it with astype() before saving",
             input->name, tern_type_name(input->type), tern_type_name(file->type));
    }
    if (!tern_array_is_real(file) && file->type != to->type) {
        TERN_EACH_INDEX (index, &file->view.shape) {
            int64_t value = tern_array_integer(file, index.at);
            if (value < tern_type_lowest(to->type) || value > tern_type_highest(to->type)) {
                quit(EXIT_BAD_USAGE, "input '%s' is %s, but its file holds %lld", input->name,
                     tern_type_name(input->type), (long long)value);
            }
        }
    }
    tern_array_copy(to, file);
}

static tern_array host_tensor(const tern_tensor_info *info) {
    return tern_array_dense(info->type, allocate(info->bytes, 1), &info->shape);
}

void make_host_tensors(loaded *l) {
    l->inputs = allocate((size_t)tern_engine_input_count(l->engine), sizeof *l->inputs);
    l->outputs = allocate((size_t)tern_engine_output_count(l->engine), sizeof *l->outputs);
    for (int i = 0; i < tern_engine_input_count(l->engine); i++) {
        l->inputs[i] = host_tensor(tern_engine_input(l->engine, i));
        if (l->files[i].data) {
            fill_from_file(tern_engine_input(l->engine, i), &l->inputs[i], &l->files[i]);
        }
    }
    for (int i = 0; i < tern_engine_output_count(l->engine); i++) {
        l->outputs[i] = host_tensor(tern_engine_output(l->engine, i));
    }
}

void fill_with_noise(const loaded *l) {
    for (int input = 0; input < tern_engine_input_count(l->engine); input++) {
        const tern_array *array = &l->inputs[input];
        unsigned short seed[3] = {1, 2, 3};
        if (l->files[input].data || !tern_array_is_real(array)) {
            continue;
        }
        for (int64_t i = 0, count = tern_shape_elements(&array->view.shape); i < count; i++) {
            tern_store_real(array->type, array->data, i, erand48(seed));
        }
    }
}

void write_inputs(const loaded *l) {
    tern_error error;
    for (int i = 0; i < tern_engine_input_count(l->engine); i++) {
        check(tern_engine_write(l->engine, i, l->inputs[i].data, tern_engine_input(l->engine, i)->bytes, &error),
              &error);
    }
}

void read_outputs(const loaded *l) {
    tern_error error;
    for (int i = 0; i < tern_engine_output_count(l->engine); i++) {
        tern_shape shape;
        check(tern_engine_output_shape(l->engine, i, &shape, &error), &error);
        check(tern_engine_read(l->engine, i, l->outputs[i].data, tern_engine_output(l->engine, i)->bytes, &error),
              &error);
        l->outputs[i].view = tern_view_dense(&shape);
    }
}

double infer(const loaded *l) {
    tern_error error;
    double start = tern_clock_ms();
    write_inputs(l);
    check(tern_engine_run(l->engine, &error), &error);
    read_outputs(l);
    return tern_clock_ms() - start;
}

bool check_finite(const loaded *l) {
    static bool has_warned;
    int output = tern_engine_non_finite_output(l->engine);
    if (output < 0 || has_warned) {
        return output < 0;
    }
    has_warned = true;
    fputs("tern: warning: output '", stderr);
    print_text(stderr, tern_engine_output(l->engine, output)->name);
    fprintf(stderr, "' has an infinity or a NaN%s\n",
            l->info->precision == TERN_PRECISION_FP16 ? "; 'tern compare' finds the layer that overflows FP16" : "");
    return false;
}
