/* Counts runs, and answers for percentiles of their latency from a histogram of a fixed size. */
#include "engine/engine.h"

#include <math.h>

static int bucket_of(double ms) {
    int exponent;
    double mantissa = frexp(fmax(ms * 1e3, 1), &exponent); /* From a half, up to 1. */
    int doubling = exponent - 1;
    int part = (int)((2 * mantissa - 1) * TERN_LATENCY_PARTS);
    return (int)tern_min(doubling * TERN_LATENCY_PARTS + part, TERN_LATENCY_DOUBLINGS * TERN_LATENCY_PARTS - 1);
}

static double upper_edge_ms(int bucket) {
    int doubling = bucket / TERN_LATENCY_PARTS;
    int part = bucket % TERN_LATENCY_PARTS;
    return ldexp(1 + (part + 1.0) / TERN_LATENCY_PARTS, doubling) / 1e3;
}

void tern_log_success(tern_run_log *log, double ms) {
    log->runs++;
    log->buckets[bucket_of(ms)]++;
    log->last_ms = ms;
    log->total_ms += ms;
    log->worst_ms = fmax(log->worst_ms, ms);
}

void tern_log_failure(tern_run_log *log) {
    log->runs++;
    log->failures++;
}

/* By the nearest rank. It errs on the slow side, as a deadline needs. */
static double percentile_ms(const tern_run_log *log, uint64_t percent) {
    uint64_t rank = ((log->runs - log->failures) * percent + 99) / 100;
    uint64_t passed = 0;
    for (int bucket = 0; bucket < TERN_COUNT(log->buckets); bucket++) {
        passed += log->buckets[bucket];
        if (passed >= rank) {
            return fmin(upper_edge_ms(bucket), log->worst_ms);
        }
    }
    return log->worst_ms;
}

tern_statistics tern_engine_statistics(const tern_engine *engine) {
    if (!engine) {
        return (tern_statistics){0};
    }
    const tern_run_log *log = &engine->log;
    uint64_t successes = log->runs - log->failures;
    return (tern_statistics){.runs = log->runs,
                             .failures = log->failures,
                             .last_ms = log->last_ms,
                             .mean_ms = successes ? log->total_ms / (double)successes : 0,
                             .median_ms = percentile_ms(log, 50),
                             .p90_ms = percentile_ms(log, 90),
                             .p99_ms = percentile_ms(log, 99),
                             .worst_ms = log->worst_ms};
}

void tern_engine_reset_statistics(tern_engine *engine) {
    if (engine) {
        engine->log = (tern_run_log){.started_ms = engine->log.started_ms};
    }
}
