/* An engine's count of its runs, and a histogram of their latencies. */
#ifndef TERN_ENGINE_STATISTICS_H
#define TERN_ENGINE_STATISTICS_H

#include "tern/tern.h"

/* The buckets are log-linear, as HdrHistogram's are: each doubling of the time, from a microsecond to over an hour, is
 * cut into equal parts. */
enum { TERN_LATENCY_DOUBLINGS = 32, TERN_LATENCY_PARTS = 32 };

typedef struct tern_run_log {
    uint64_t runs, failures;
    double started_ms; /* Of the run in progress. */
    double last_ms, worst_ms, total_ms;
    uint64_t buckets[TERN_LATENCY_DOUBLINGS * TERN_LATENCY_PARTS];
} tern_run_log;

void tern_log_success(tern_run_log *log, double ms);
void tern_log_failure(tern_run_log *log);

#endif
