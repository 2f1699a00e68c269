/* A timeline of runs, in Chrome's trace event format. */
#ifndef TERN_CLI_TRACE_H
#define TERN_CLI_TRACE_H

#include "common/loaded.h"

/* Runs the engine so many times, and writes when each part of each run began and ended. */
void write_trace(const char *path, const loaded *l, int runs);

#endif
