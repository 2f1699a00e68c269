/* Reads the process's memory use from /proc, sets its locale, and checks that its output was written. */
#include "process.h"

#include "output.h"
#include <locale.h>
#include <stdlib.h>
#include <string.h>

size_t process_bytes(const char *field) {
    FILE *status = fopen("/proc/self/status", "r");
    size_t kibibytes = 0;
    for (char line[256]; status && fgets(line, sizeof line, status);) {
        if (strncmp(line, field, strlen(field)) == 0) {
            kibibytes = strtoul(line + strlen(field), NULL, 10);
        }
    }
    if (status) {
        fclose(status);
    }
    return kibibytes * 1024;
}

void begin_process(void) {
    setlocale(LC_CTYPE, "C.UTF-8");
}

void finish_printing(void) {
    if (fflush(stdout) != 0 || ferror(stdout)) {
        quit(EXIT_FAILED, "cannot write to standard output: %m");
    }
}
