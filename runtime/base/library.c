/* Opens shared libraries with dlopen(), and fills tables of function pointers with dlsym(). */
#include "base/library.h"

#include <dlfcn.h>
#include <string.h>

void *tern_library_open(const char *name) {
    return dlopen(name, RTLD_NOW | RTLD_LOCAL);
}

const char *tern_library_bind(void *library, const tern_symbol *symbols, int count, void *functions) {
    for (int i = 0; i < count; i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function) {
            return symbols[i].name;
        }
        memcpy((char *)functions + symbols[i].offset, &function, sizeof function);
    }
    return NULL;
}
