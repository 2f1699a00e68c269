/* The process as a whole: its start, its end, and its memory. */
#ifndef TERN_COMMON_PROCESS_H
#define TERN_COMMON_PROCESS_H

#include <stddef.h>

/* The bytes that a field of /proc/self/status gives, such as "VmRSS:"; or 0 if there is none. */
size_t process_bytes(const char *field);

/* Selects UTF-8, which print_text() needs to tell characters from stray bytes. */
void begin_process(void);

/* Quits if anything printed was lost. */
void finish_printing(void);

#endif
