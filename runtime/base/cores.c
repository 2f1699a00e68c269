#include "base/cores.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Returns -1 if there is no core number at `*text`. */
static long read_core(const char **text) {
    *text += strspn(*text, " \t");
    if (!isdigit((unsigned char)**text)) return -1;
    char *end;
    long core = strtol(*text, &end, 10);
    *text = end + strspn(end, " \t");
    return core < CPU_SETSIZE ? core : -1;
}

bool tern_cores_parse(const char *text, cpu_set_t *cores) {
    CPU_ZERO(cores);
    for (;; text++) {
        long first = read_core(&text), last = first;
        if (*text == '-') {
            text++;
            last = read_core(&text);
        }
        if (first < 0 || last < first) return false;
        for (long core = first; core <= last; core++) CPU_SET((size_t)core, cores);
        if (*text != ',') return *text == '\0';
    }
}
