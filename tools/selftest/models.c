/* Checks the user's own model against ONNX test data sets, and records new ones as TensorProto files. */
#include "checks.h"
#include "common/loaded.h"
#include "common/output.h"
#include "common/shapes.h"
#include "onnx/file/data_set.h"
#include <libgen.h>
#include <string.h>
#include <unistd.h>

typedef struct model_check {
    const arguments *args;
    tern_engine_options options;
    tern_model *model;
    tern_engine *engine;
    int set;
    bool finished;
} model_check;

static const char *data_folder(const arguments *args) {
    return args->data ? args->data : dirname(format_text("%s", args->operands[0]));
}

/* Returns an array for each of the model's inputs. That of an input which is fixed at load is empty, since a data
 * set has no file for it. */
static tern_array *read_inputs(tern_job *job, const char *folder, const tern_model *model,
                               const tern_engine_options *options) {
    int all = tern_model_input_count(model);
    int count = 0;
    const tern_tensor_info **inputs = TERN_NEW(job, const tern_tensor_info *, all);
    for (int i = 0; i < all; i++) {
        if (!is_fixed(options, tern_model_input(model, i)->name)) {
            inputs[count++] = tern_model_input(model, i);
        }
    }
    const tern_array *given = tern_data_set_read(job, folder, "input", inputs, count, count);
    tern_array *arrays = TERN_NEW(job, tern_array, all);
    for (int i = 0; i < all; i++) {
        if (!is_fixed(options, tern_model_input(model, i)->name)) {
            arrays[i] = *given++;
        }
    }
    return arrays;
}

/* Checks one data set, or sets `finished` if there is no such set. Each may have shapes of its own, so each gets its
 * own engine. */
static void check_set(tern_job *job, void *context) {
    model_check *c = context;
    const char *folder = tern_data_set_folder(job, data_folder(c->args), c->set);
    c->finished = !folder;
    if (c->finished) {
        return;
    }
    tern_engine_options options = c->options;
    add_constants(&options, c->args, c->model);
    list_plans(&options, c->model, read_inputs(job, folder, c->model, &options));
    tern_error error;
    tern_engine_destroy(c->engine);
    tern_require(job, tern_engine_create(c->model, &options, &c->engine, &error), &error);
    tern_require(job, tern_engine_check(c->engine, folder, c->args->tolerance, &error), &error);
}

tern_engine *check_model(results *r, const arguments *args, const tern_engine_options *options) {
    model_check c = {.args = args, .options = *options};
    tern_error error;
    tern_status status = tern_model_load_file(args->operands[0], &c.model, &error);
    for (; status == TERN_OK && !c.finished; c.set++) {
        tern_pool pool = {0};
        status = tern_attempt(&pool, check_set, &c, &error);
        tern_pool_free(&pool);
    }
    tern_model_destroy(c.model);
    if (status == TERN_OK) {
        int sets = c.set - 1; /* The last attempt found no set. */
        add_result(r, args->operands[0], PASSED, format_text("%d data set%s", sets, sets == 1 ? "" : "s"));
        return c.engine;
    }
    add_result(r, args->operands[0], FAILED, error.message);
    tern_engine_destroy(c.engine);
    return NULL;
}

/* ---- Recording, in protobuf's wire format ---- */

enum { WIRE_TYPE_BITS = 3, LENGTH_DELIMITED = 2 };

static void put_varint(FILE *file, uint64_t number) {
    for (; number >= 0x80; number >>= 7) {
        fputc((int)(number & 0x7f) | 0x80, file);
    }
    fputc((int)number, file);
}

static void put_number(FILE *file, unsigned field, uint64_t number) {
    put_varint(file, field << WIRE_TYPE_BITS);
    put_varint(file, number);
}

static void put_bytes(FILE *file, unsigned field, const void *data, size_t size) {
    put_varint(file, field << WIRE_TYPE_BITS | LENGTH_DELIMITED);
    put_varint(file, size);
    fwrite(data, 1, size, file);
}

static void write_tensor(const char *folder, const char *kind, int number, const char *name, const tern_array *array) {
    enum { DIMS = 1, TYPE = 2, NAME = 8, RAW = 9 }; /* TensorProto's fields. */
    const tern_shape *shape = &array->view.shape;
    new_file file = begin_file(format_text("%s/%s_%d.pb", folder, kind, number));
    for (int axis = 0; axis < shape->rank; axis++) {
        put_number(file.stream, DIMS, (uint64_t)shape->dims[axis]);
    }
    put_number(file.stream, TYPE, array->type);
    put_bytes(file.stream, NAME, name, strlen(name));
    put_bytes(file.stream, RAW, array->data, (size_t)tern_shape_elements(shape) * tern_type_size(array->type));
    finish_file(file);
}

/* A model may list one output twice. The repeat goes unnamed, and so is matched by its number. */
static const char *output_name(const tern_engine *engine, int output) {
    const char *name = tern_engine_output(engine, output)->name;
    return tern_engine_find_output(engine, name) == output ? name : "";
}

void record_data_set(const arguments *args) {
    loaded l = load(args, false);
    make_host_tensors(&l);
    fill_with_noise(&l);
    infer(&l);

    const char *folder;
    int set = 0;
    do {
        folder = format_text("%s/test_data_set_%d", data_folder(args), set);
        set++;
    } while (access(folder, F_OK) == 0);
    /* The folder takes its name only once it is whole. */
    const char *partial = format_text("%s.%d.partial", folder, (int)getpid());
    make_folders(partial);
    for (int i = 0; i < tern_engine_input_count(l.engine); i++) {
        write_tensor(partial, "input", i, tern_engine_input(l.engine, i)->name, &l.inputs[i]);
    }
    for (int i = 0; i < tern_engine_output_count(l.engine); i++) {
        write_tensor(partial, "output", i, output_name(l.engine, i), &l.outputs[i]);
    }
    if (rename(partial, folder) != 0) {
        quit(EXIT_FAILED, "cannot write '%s': %m", folder);
    }
    printf("wrote %s from a run on %s\n", folder, l.info->backend);
    tern_engine_destroy(l.engine);
}
