/* Runs a model once on zeros, and prints the size of each output. */
#include <stdio.h>
#include <stdlib.h>
#include <tern/tern.h>

static tern_error error;

static void check(tern_status status) {
    if (status == TERN_OK) {
        return;
    }
    fprintf(stderr, "%s: %s\n", tern_status_name(status), error.message);
    exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: minimal MODEL.onnx\n", stderr);
        return EXIT_FAILURE;
    }
    tern_model *model;
    tern_engine *engine;
    check(tern_model_load_file(argv[1], &model, &error));
    check(tern_engine_create(model, NULL, &engine, &error));
    tern_model_destroy(model);

    for (int i = 0; i < tern_engine_input_count(engine); i++) {
        size_t bytes = tern_engine_input(engine, i)->bytes;
        void *zeros = calloc(1, bytes);
        check(tern_engine_write(engine, i, zeros, bytes, &error));
        free(zeros);
    }
    check(tern_engine_run(engine, &error));
    for (int i = 0; i < tern_engine_output_count(engine); i++) {
        tern_shape shape;
        check(tern_engine_output_shape(engine, i, &shape, &error));
        printf("output %d: %lld values from %s\n", i, (long long)tern_shape_elements(&shape),
               tern_engine_describe(engine)->backend);
    }
    tern_engine_destroy(engine);
    return EXIT_SUCCESS;
}
