/* `tern bench`: measures latency (median, 99th percentile and worst), start-up time and memory, and optionally each
 * step's time. */
#include "camera.h"
#include "common/output.h"
#include "common/process.h"
#include "report.h"
#include "trace.h"
#include <stdlib.h>

enum { WARM_UP_RUNS = 2, MOST_PROFILED_RUNS = 200, MOST_TRACED_RUNS = 20 };

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a;
    double y = *(const double *)b;
    if (x < y) {
        return -1;
    }
    return x > y ? 1 : 0;
}

/* This leaves the times sorted, which the percentiles rely on. */
static double median(double *times, int count) {
    qsort(times, (size_t)count, sizeof *times, ascending);
    return (times[(count - 1) / 2] + times[count / 2]) / 2;
}

/* Returns each step's median time. Until the end, `medians` holds the times of one run. */
static double *profile_steps(const loaded *l, int runs) {
    size_t steps = (size_t)l->info->step_count;
    double *medians = allocate(steps, sizeof *medians);
    double *times = allocate(steps * (size_t)runs, sizeof *times);
    tern_error error;
    for (int run = 0; run < runs; run++) {
        check(tern_engine_profile(l->engine, medians, (int)steps, &error), &error);
        for (size_t step = 0; step < steps; step++) {
            times[step * (size_t)runs + (size_t)run] = medians[step];
        }
    }
    for (size_t step = 0; step < steps; step++) {
        medians[step] = median(times + step * (size_t)runs, runs);
    }
    free(times);
    return medians;
}

static void bench(const arguments *args) {
    loaded l = load_as_asked(args, false);
    if (args->trace) {
        check_output_path(args->trace);
    }
    size_t resident = process_bytes("VmRSS:");
    make_host_tensors(&l);
    fill_with_noise(&l);
    size_t size;
    uint8_t *frame = tern_engine_frame_buffer(l.engine, 0, 0, 0, &size);
    unsigned short seed[3] = {1, 2, 3};
    for (size_t i = size; i > 0; i--) {
        frame[i - 1] = (uint8_t)nrand48(seed);
    }
    tern_error error;
    if (tern_engine_head(l.engine)->max_detections) {
        check(tern_engine_set_thresholds(l.engine, args->score, args->overlap, &error), &error);
    }

    double first_result = l.load_ms + infer(&l);
    check_finite(&l);
    double *times = allocate((size_t)args->runs, sizeof *times);
    for (int i = 0; i < WARM_UP_RUNS; i++) {
        infer(&l);
    }
    for (int i = 0; i < args->runs; i++) {
        times[i] = infer(&l);
    }
    double median_ms = median(times, args->runs);
    double p99 = times[tern_divide_up(99LL * args->runs, 100) - 1];
    double worst = times[args->runs - 1];
    double *step_ms = args->profile ? profile_steps(&l, (int)tern_min(args->runs, MOST_PROFILED_RUNS)) : NULL;
    if (args->trace) {
        write_trace(args->trace, &l, (int)tern_min(args->runs, MOST_TRACED_RUNS));
    }

    if (args->json) {
        putchar('{');
        print_json_backend(stdout, l.info);
        printf(",\n \"runs\": %d, \"median_ms\": %.5f, \"p99_ms\": %.5f, \"worst_ms\": %.5f, \"load_ms\": %.3f, "
               "\"first_result_ms\": %.3f,\n ",
               args->runs, median_ms, p99, worst, l.load_ms, first_result);
        print_json_memory(l.info);
        printf(",\n \"resident_bytes\": %zu, \"peak_resident_bytes\": %zu%s", resident, process_bytes("VmHWM:"),
               step_ms ? ",\n " : "");
        if (step_ms) {
            print_json_steps(l.engine, step_ms);
        }
        puts("}");
    } else {
        print_backend(stdout, l.info);
        print_vision(stdout, &l.head);
        printf("latency   median %.3f ms, p99 %.3f ms, worst %.3f ms, over %d runs\n", median_ms, p99, worst,
               args->runs);
        printf("start     first result after %.1f ms, of which %.1f ms is loading\n", first_result, l.load_ms);
        print_memory(l.info);
        printf("process   %.1f MiB resident after loading, %.1f MiB at its peak\n", mebibytes(resident),
               mebibytes(process_bytes("VmHWM:")));
        if (step_ms) {
            print_steps(l.engine, step_ms);
        }
    }
    free(times);
    free(step_ms);
    tern_engine_destroy(l.engine);
}

const command bench_command = {
    "tern bench",
    BENCH,
    "MODEL",
    "measure latency, start-up time and memory",
    "Times runs from writing the inputs to reading the outputs, after three that warm up. Inputs without\n"
    "a file get seeded noise from 0 to 1, or zeros if they are integers. With --frame, the first input is a\n"
    "frame of noise in the engine's own buffer.",
    bench};
