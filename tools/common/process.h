#ifndef TERN_COMMON_PROCESS_H
#define TERN_COMMON_PROCESS_H

#include <stddef.h>

/* A line of /proc/self/status, such as "VmRSS:"; or 0. */
size_t process_bytes(const char *field);

/* Sets up text output. */
void begin_process(void);

/* Quits if anything printed was lost. */
void finish_printing(void);

#endif
