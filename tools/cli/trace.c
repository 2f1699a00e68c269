/* Records runs first and writes them afterwards, so that writing leaves no gaps between them. The timeline has two
 * tracks. The host's has the calls that a program makes, by the monotonic clock. The device's has each run's steps, by
 * the device's own clock, which is set so that the last step ends when the host saw the run end. */
#include "trace.h"

#include "base/clock.h"
#include "common/output.h"
#include <math.h>
#include <stdlib.h>

enum { HOST_TRACK = 1, DEVICE_TRACK };
enum { WRITING, RUNNING, READING, CALL_COUNT };

typedef struct traced_run {
    double edges_ms[CALL_COUNT + 1]; /* When each call began, and when the last one ended. */
    double *step_ms;
} traced_run;

static void record(const loaded *l, traced_run *run) {
    tern_error error;
    run->edges_ms[WRITING] = tern_clock_ms();
    write_inputs(l);
    run->edges_ms[RUNNING] = tern_clock_ms();
    check(tern_engine_profile(l->engine, run->step_ms, l->info->step_count, &error), &error);
    run->edges_ms[READING] = tern_clock_ms();
    read_outputs(l);
    run->edges_ms[CALL_COUNT] = tern_clock_ms();
}

/* The format has microseconds. Both ends are rounded alike, so that neighbours never overlap. */
static void begin_event(FILE *file, int track, double start_ms, double end_ms, const char *name) {
    double start_ns = round(start_ms * 1e6);
    double end_ns = round(end_ms * 1e6);
    fprintf(file, ",\n {\"ph\": \"X\", \"pid\": 1, \"tid\": %d, \"ts\": %.3f, \"dur\": %.3f, \"name\": ", track,
            start_ns / 1e3, (end_ns - start_ns) / 1e3);
    print_json_text(file, name);
}

static void write_steps(FILE *file, const loaded *l, const traced_run *run, int number, double origin_ms) {
    double start = run->edges_ms[READING] - origin_ms;
    for (int i = 0; i < l->info->step_count; i++) {
        start -= run->step_ms[i];
    }
    for (int i = 0; i < l->info->step_count; i++) {
        const tern_step_info *step = tern_engine_step(l->engine, i);
        double end = start + run->step_ms[i];
        begin_event(file, DEVICE_TRACK, start, end, *step->name ? step->name : step->primitive);
        fprintf(
            file, ", \"cat\": \"%s\", \"args\": {\"run\": %d, \"kernel\": \"%s\", \"flops\": %llu, \"bytes\": %llu, ",
            step->primitive, number, step->kernel, (unsigned long long)step->flops, (unsigned long long)step->bytes);
        fputs("\"detail\": ", file);
        print_json_text(file, step->detail);
        fputs("}}", file);
        start = end;
    }
}

static void write_calls(FILE *file, const traced_run *run, int number, double origin_ms) {
    static const char *const names[] = {"write inputs", "run", "read outputs"};
    for (int call = 0; call < CALL_COUNT; call++) {
        begin_event(file, HOST_TRACK, run->edges_ms[call] - origin_ms, run->edges_ms[call + 1] - origin_ms,
                    names[call]);
        fprintf(file, ", \"cat\": \"host\", \"args\": {\"run\": %d}}", number);
    }
}

static void name_track(FILE *file, int track, const char *name) {
    fprintf(file,
            ",\n {\"ph\": \"M\", \"pid\": 1, \"tid\": %d, \"name\": \"thread_name\", \"args\": {\"name\": \"%s\"}}",
            track, name);
}

void write_trace(const char *path, const loaded *l, int runs) {
    traced_run *traced = allocate((size_t)runs, sizeof *traced);
    double *step_ms = allocate((size_t)runs * (size_t)l->info->step_count, sizeof *step_ms);
    for (int run = 0; run < runs; run++) {
        traced[run].step_ms = step_ms + (int64_t)run * l->info->step_count;
        record(l, &traced[run]);
    }
    new_file file = begin_file(path);
    fprintf(file.stream,
            "{\"traceEvents\": [\n {\"ph\": \"M\", \"pid\": 1, \"name\": \"process_name\", \"args\": {\"name\": \"tern "
            "on %s\"}}",
            l->info->backend);
    name_track(file.stream, HOST_TRACK, "calls");
    name_track(file.stream, DEVICE_TRACK, "steps");
    for (int run = 0; run < runs; run++) {
        write_calls(file.stream, &traced[run], run, traced->edges_ms[WRITING]);
        write_steps(file.stream, l, &traced[run], run, traced->edges_ms[WRITING]);
    }
    fputs("]}\n", file.stream);
    finish_file(file);
    free(step_ms);
    free(traced);
}
