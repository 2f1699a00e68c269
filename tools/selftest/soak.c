/* The soak test, which looks for drift over a long run, in ten windows of time. It fails if results change or memory
 * grows. Latency follows the board's temperature, so it is only reported. */
#include "base/clock.h"
#include "base/table.h"
#include "checks.h"
#include "common/output.h"
#include "common/process.h"
#include "engine/engine.h"
#include <math.h>
#include <stdlib.h>

enum { WINDOWS = 10, MOST_GROWTH_BYTES = 4 << 20 };

typedef struct window {
    int64_t runs;
    int64_t changed; /* Runs whose outputs differ from the very first run's. */
    double mean_ms;
    double worst_ms;
    size_t resident;
} window;

typedef struct soaking {
    tern_engine *engine;
    void *output; /* With room for the largest. */
    uint64_t first_hash;
} soaking;

/* Times one run, and hashes all of its outputs. */
static tern_status run_once(const soaking *s, uint64_t *hash, double *ms, tern_error *error) {
    /* A policy that samples its actions, or has state, repeats itself only if each run is like the first. */
    s->engine->random_state = s->engine->seed;
    TERN_TRY(tern_engine_reset_state(s->engine, error));
    double start = tern_clock_ms();
    TERN_TRY(tern_engine_run(s->engine, error));
    *ms = tern_clock_ms() - start;
    *hash = TERN_HASH_START;
    const tern_tensor_info *info;
    for (int i = 0; (info = tern_engine_output(s->engine, i)); i++) {
        tern_shape shape;
        TERN_TRY(tern_engine_output_shape(s->engine, i, &shape, error));
        TERN_TRY(tern_engine_read(s->engine, i, s->output, info->bytes, error));
        *hash = tern_hash(*hash, s->output, (size_t)tern_shape_elements(&shape) * tern_type_size(info->type));
    }
    return TERN_OK;
}

static tern_status run_window(const soaking *s, double duration_ms, window *w, tern_error *error) {
    *w = (window){0};
    const double end = tern_clock_ms() + duration_ms;
    while (w->runs == 0 || tern_clock_ms() < end) {
        double ms;
        uint64_t hash;
        TERN_TRY(run_once(s, &hash, &ms, error));
        if (hash != s->first_hash) {
            w->changed++;
        }
        w->runs++;
        w->mean_ms += (ms - w->mean_ms) / (double)w->runs;
        w->worst_ms = fmax(w->worst_ms, ms);
    }
    w->resident = process_bytes("VmRSS:");
    return TERN_OK;
}

static void report(results *r, int number, const window *w, const window *first) {
    char name[32] = "";
    char message[256] = "";
    double growth = (double)w->resident - (double)first->resident;
    tern_append(name, sizeof name, "soak %d of %d", number, WINDOWS);
    tern_append(
        message, sizeof message,
        "%lld runs, %lld with changed results; mean %.3f ms (%+.1f%%), worst %.3f ms; %.1f MiB resident (%+.1f)",
        (long long)w->runs, (long long)w->changed, w->mean_ms, 100 * (w->mean_ms / first->mean_ms - 1), w->worst_ms,
        mebibytes(w->resident), growth / (1 << 20));
    const readings taken = take_readings();
    add_result_with_readings(r, name, w->changed || growth > MOST_GROWTH_BYTES ? FAILED : PASSED, message, &taken);
}

void soak(results *r, tern_engine *engine, int seconds) {
    size_t largest = 0;
    for (int i = 0; i < tern_engine_output_count(engine); i++) {
        largest = (size_t)tern_max((int64_t)largest, (int64_t)tern_engine_output(engine, i)->bytes);
    }
    soaking s = {engine, allocate(largest, 1), 0};
    tern_error error;
    window windows[WINDOWS];
    tern_status status = run_once(&s, &s.first_hash, &(double){0}, &error);
    for (int i = 0; i < WINDOWS && status == TERN_OK; i++) {
        status = run_window(&s, 1000.0 * seconds / WINDOWS, &windows[i], &error);
        if (status == TERN_OK) {
            report(r, i + 1, &windows[i], windows);
        }
    }
    if (status != TERN_OK) {
        add_status(r, "soak", status, &error);
    }
    free(s.output);
}
