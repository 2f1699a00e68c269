/* Shared libraries that are opened at run time. */
#ifndef TERN_BASE_LIBRARY_H
#define TERN_BASE_LIBRARY_H

#include <stddef.h>

/* A function, and where its address goes in a struct of pointers. */
typedef struct tern_symbol {
    const char *name;
    size_t offset;
} tern_symbol;

/* For drivers, which must never be unloaded: the handle needs no closing. NULL on failure; dlerror() says why. */
void *tern_library_open(const char *name);

/* Fills in the struct. Returns the name of the first function that is missing, or NULL. */
const char *tern_library_bind(void *library, const tern_symbol *symbols, int count, void *functions);

#endif
