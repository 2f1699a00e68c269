/* The self-test's report: a table that grows as checks end, or one JSON object. */
#ifndef TERN_SELFTEST_RESULTS_H
#define TERN_SELFTEST_RESULTS_H

#include "tern/tern.h"
#include "unit.h"

typedef enum outcome { PASSED, FAILED, SKIPPED } outcome;

typedef struct results {
    bool json;
    const char *backend; /* The back end that the next checks run on. */
    int counts[3];       /* By outcome. */
    double since_ms;     /* When the last check ended. */
} results;

results begin_results(bool json, const char *board);

/* Prints one row. A check is timed from the end of the one before. */
void add_result(results *r, const char *check, outcome what, const char *message);
void add_result_with_readings(results *r, const char *check, outcome what, const char *message, const readings *taken);

/* Adds a pass, or a failure with the error's message. Returns whether it passed. */
bool add_status(results *r, const char *check, tern_status status, const tern_error *error);

/* Prints the summary, and returns whether the unit passed. */
bool finish_results(const results *r);

#endif
