/* Sets of CPU cores. */
#ifndef TERN_BASE_CORES_H
#define TERN_BASE_CORES_H

#include <sched.h>
#include <stdbool.h>

/* Reads a list such as "0,3-5". Fails if it is malformed or empty. */
bool tern_cores_parse(const char *text, cpu_set_t *cores);

#endif
