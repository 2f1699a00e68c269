/* What the self-test does on one back end, which `options` names. Each check adds its rows to the results. */
#ifndef TERN_SELFTEST_CHECKS_H
#define TERN_SELFTEST_CHECKS_H

#include "common/arguments.h"
#include "results.h"

/* Every case against the reference; where the back end has FP16, the dense ones in that too. */
void check_cases(results *r, const tern_engine_options *given, bool has_fp16, bool thorough);

void check_wrong_device(results *r, tern_engine *engine);

/* Gives the engine of the last data set, with its inputs written; or NULL if any failed. */
tern_engine *check_model(results *r, const arguments *args, const tern_engine_options *options);

/* Runs an engine whose inputs are written, again and again. */
void soak(results *r, tern_engine *engine, int seconds);

/* Writes what the model gives here as a data set, for other units to be checked against. */
void record_data_set(const arguments *args);

#endif
