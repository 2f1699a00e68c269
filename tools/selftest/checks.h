/* What the self-test does on one back end, which `options` names. Each check adds its rows to the results. */
#ifndef TERN_SELFTEST_CHECKS_H
#define TERN_SELFTEST_CHECKS_H

#include "common/arguments.h"
#include "results.h"

/* Compares every case with the reference. If the back end has FP16, the dense and attention cases run in that too. */
void check_cases(results *r, const tern_engine_options *given, bool has_fp16, bool thorough);

/* Checks that the engine refuses to bind a buffer that is on another device. */
void check_wrong_device(results *r, tern_engine *engine);

/* Checks the user's model against each of its data sets. Returns the engine of the last, with its inputs written; or
 * NULL if any failed. */
tern_engine *check_model(results *r, const arguments *args, const tern_engine_options *options);

/* A soak test: runs an engine again and again, and reports any drift. Its inputs must be written. */
void soak(results *r, tern_engine *engine, int seconds);

/* Writes what the model gives here as a data set, for other units to be checked against. */
void record_data_set(const arguments *args);

#endif
