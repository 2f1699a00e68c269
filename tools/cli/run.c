/* `tern run`: runs a model once, and writes its outputs as .npy files, with a report in JSON. */
#include "camera.h"
#include "common/npy.h"
#include "common/output.h"
#include "report.h"

static void write_report(const char *path, const loaded *l, double run_ms) {
    new_file file = begin_file(path);
    fputc('{', file.stream);
    print_json_backend(file.stream, l->info);
    fprintf(file.stream,
            ",\n \"load_ms\": %.3f, \"run_ms\": %.3f, \"overflowed\": %s, \"finite\": %s,\n \"outputs\": [", l->load_ms,
            run_ms, tern_engine_overflowed(l->engine) ? "true" : "false", check_finite(l) ? "true" : "false");
    for (int i = 0; i < tern_engine_output_count(l->engine); i++) {
        fprintf(file.stream, "%s\n  {\"file\": \"output_%d.npy\", ", i ? "," : "", i);
        print_json_tensor(file.stream, tern_engine_output(l->engine, i), &l->outputs[i].view.shape);
        fputc('}', file.stream);
    }
    fputs("]}\n", file.stream);
    finish_file(file);
}

static const char *output_path(const arguments *args, int output) {
    return format_text("%s/output_%d.npy", args->output_dir, output);
}

static void run(const arguments *args) {
    loaded l = load_as_asked(args, true);
    if (args->frame.width) {
        read_one_frame(&l);
    }
    const char *report = format_text("%s/report.json", args->output_dir);
    check_output_path(report);
    for (int i = 0; i < tern_engine_output_count(l.engine); i++) {
        check_output_path(output_path(args, i));
    }
    make_host_tensors(&l);
    double run_ms = infer(&l);

    make_folders(args->output_dir);
    withdraw_file(report); /* A report vouches for the files beside it, so an old one goes before they change. */
    for (int i = 0; i < tern_engine_output_count(l.engine); i++) {
        const tern_array *output = &l.outputs[i];
        write_npy(output_path(args, i), output->type, &output->view.shape, output->data);
        printf("output_%d.npy  %s %s  ", i, tern_type_name(output->type), tern_shape_text(&output->view.shape).text);
        print_text(stdout, tern_engine_output(l.engine, i)->name);
        putchar('\n');
    }
    write_report(report, &l, run_ms);
    print_vision(stdout, &l.head);
    printf("ran on %s in %.3g ms\n", l.info->backend, run_ms);
    if (tern_engine_overflowed(l.engine)) {
        fputs("tern: some rows were dropped; raise --max-rows to keep them\n", stderr);
    }
    tern_engine_destroy(l.engine);
}

const command run_command = {
    "tern run",
    RUN,
    "MODEL [--input NAME=FILE.npy]... --output-dir DIR",
    "run a model on .npy files and write its outputs",
    "Runs the model once. Writes DIR/output_0.npy and so on, in the model's order and types, and then\n"
    "DIR/report.json, which says what ran. Open dimensions are taken from the input files. With --frame, the\n"
    "first input is one raw frame from standard input. One input's file may be a JPEG or PNG picture.",
    run};
