/* A one-pass parser for flat JSON objects, whose members are scalars or lists of scalars. It converts only the
 * wanted member, and skips the rest. */
#include "onnx/file/json.h"

#include <stdlib.h>
#include <string.h>

#define SPACE " \t\r\n"

typedef struct reader {
    tern_job *job;
    const char *at;
} reader;

/* Skips white space, and then consumes `mark` if it comes next. */
static bool accept(reader *r, char mark) {
    r->at += strspn(r->at, SPACE);
    if (*r->at != mark) {
        return false;
    }
    r->at++;
    return true;
}

static void expect(reader *r, char mark) {
    if (!accept(r, mark)) {
        tern_refuse(r->job, "its attributes are not flat JSON: expected %c at '%.20s'", mark, r->at);
    }
}

/* Reads the rest of a string, after its opening quote, and says whether it is `name`. */
static bool read_string(reader *r, const char *name) {
    const char *start = r->at;
    while (*r->at && *r->at != '"') {
        bool is_escape = r->at[0] == '\\' && r->at[1];
        r->at += is_escape ? 2 : 1;
    }
    size_t length = (size_t)(r->at - start);
    expect(r, '"');
    return length == strlen(name) && memcmp(start, name, length) == 0;
}

static void skip_scalar(reader *r) {
    if (accept(r, '"')) {
        read_string(r, "");
    } else {
        r->at += strcspn(r->at, ",[]{}" SPACE);
    }
}

static int64_t read_integer(reader *r, const char *name) {
    char *end;
    int64_t number = strtoll(r->at, &end, 10);
    if (end == r->at || !strchr(",]}" SPACE, *end)) {
        tern_refuse(r->job, "attribute '%s' must be whole numbers, not '%.20s'", name, r->at);
    }
    r->at = end;
    return number;
}

onnx_list tern_onnx_json_integers(tern_job *job, const char *text, const char *name) {
    reader r = {job, text};
    int64_t *numbers = NULL;
    int count = 0;
    expect(&r, '{');
    while (!accept(&r, '}')) {
        expect(&r, '"');
        bool is_wanted = read_string(&r, name);
        expect(&r, ':');
        bool is_list = accept(&r, '[');
        do {
            if (is_wanted) {
                TERN_PUSH(job, numbers, count) = read_integer(&r, name);
            } else {
                skip_scalar(&r);
            }
        } while (is_list && accept(&r, ','));
        if (is_list) {
            expect(&r, ']');
        }
        accept(&r, ',');
    }
    return (onnx_list){count, numbers};
}
