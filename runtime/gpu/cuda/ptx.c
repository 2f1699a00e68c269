/* Gives an embedded image's PTX as it was compiled. The build has delta-coded its registers' numbers, as
 * cmake/relative_registers.py describes, and compressed it together with other images. */
#include "gpu/cuda/images.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LETTERS = 26, MOST_DIGITS = 12 };

/* Returns the length of the result. With `to` as NULL, it only measures. */
static size_t restore_registers(const char *from, char *to) {
    long previous[LETTERS][LETTERS + 1] = {0}; /* By the one or two letters of a register's kind. */
    size_t length = 0;
    while (*from) {
        const bool is_name = *from == '%';
        const size_t letters = is_name ? strspn(from + 1, "abcdefghijklmnopqrstuvwxyz") : 0;
        const size_t unchanged = is_name ? 1 + letters : strcspn(from, "%");
        const char *start = from;
        if (to) {
            memcpy(to + length, from, unchanged);
        }
        from += unchanged;
        length += unchanged;
        if (letters < 1 || letters > 2 || (*from != '+' && *from != '-')) {
            continue;
        }
        long *number = &previous[start[1] - 'a'][letters == 2 ? start[2] - 'a' : LETTERS];
        char *end;
        *number += strtol(from, &end, 10);
        from = end;
        length += (size_t)snprintf(to ? to + length : NULL, to ? MOST_DIGITS : 0, "%ld", *number);
    }
    return length;
}

tern_bytes tern_cuda_unpack_ptx(tern_job *job, const tern_cuda_image *image) {
    const char *coded = (const char *)tern_unpack(job, &image->contents).data;
    for (int i = 0; i < image->place; i++) {
        coded += strlen(coded) + 1;
    }
    const size_t length = restore_registers(coded, NULL);
    char *text = TERN_NEW(job, char, (int64_t)length + MOST_DIGITS);
    restore_registers(coded, text);
    return (tern_bytes){(const uint8_t *)text, length};
}
