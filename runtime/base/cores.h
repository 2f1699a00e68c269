/* Sets of CPU cores, and what Linux says of them. */
#ifndef TERN_BASE_CORES_H
#define TERN_BASE_CORES_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

/* Reads a list such as "0,3-5". Fails if it is malformed or empty. */
bool tern_cores_parse(const char *text, cpu_set_t *cores);

/* Deals the cores out to `count` threads in turn, starting from `first_core`, and gives one thread's share. If there
 * are too few, every thread gets them all. */
cpu_set_t tern_cores_share(const cpu_set_t *cores, int first_core, int thread, int count);

/* How many cores' worth of time the control groups of this process allow it, rounded up; or CPU_SETSIZE if they set no
 * limit. `root` is put before the system's paths, and is "" outside tests. */
int tern_cores_quota(const char *root);

/* Those of the cores that have at least two thirds of the capacity of the best. They all do, if Linux does not say. */
cpu_set_t tern_big_cores(const char *root, const cpu_set_t *cores);

/* The identity of an Arm core, which is its register MIDR_EL1; or 0. */
uint32_t tern_core_identity(const char *root, int core);

/* Whether every one of the cores is known to issue its instructions in order, as an A53 and an A55 do. */
bool tern_cores_are_in_order(const char *root, const cpu_set_t *cores);

#endif
