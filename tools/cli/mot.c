/* Reads and writes MOTChallenge's text. */
#include "mot.h"

#include "common/output.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { FRAME, ID, LEFT, TOP, WIDTH, HEIGHT, SCORE, FIELD_COUNT };
enum { LONGEST_LINE = 65536 }; /* Some files follow each box with an embedding. */

static const char spaces[] = " \t\r\n";

typedef struct reader {
    const char *path;
    FILE *file;
    int64_t line;
    char text[LONGEST_LINE + 1];
} reader;

static _Noreturn void refuse(const reader *r, const char *problem) {
    quit(EXIT_FAILED, "line %lld of '%s' %s", (long long)r->line, r->path, problem);
}

/* A line ends with LF, CR LF or CR. Returns false at the end of the file. */
static bool read_line(reader *r) {
    size_t length = 0;
    int c = getc_unlocked(r->file);
    bool has_line = c != EOF;
    r->line++;
    for (; c != EOF && c != '\n' && c != '\r'; c = getc_unlocked(r->file)) {
        if (c == '\0') {
            refuse(r, "has a null byte; the file must be plain text, and not UTF-16");
        }
        if (length == LONGEST_LINE) {
            refuse(r, "is longer than 65,536 bytes");
        }
        r->text[length] = (char)c;
        length++;
    }
    r->text[length] = '\0';
    int next = c == '\r' ? getc_unlocked(r->file) : '\n';
    if (next != '\n') {
        ungetc(next, r->file);
    }
    if (ferror(r->file)) {
        quit(EXIT_FAILED, "cannot read '%s': %m", r->path);
    }
    return has_line;
}

/* Commas separate the fields, or in a line that has none, spaces do. */
static void read_fields(const reader *r, const char *text, double *fields) {
    static const char *const names[] = {"frame", "id", "left", "top", "width", "height", "score"};
    bool has_commas = strchr(text, ',') != NULL;
    for (int i = 0; i < FIELD_COUNT; i++) {
        char *end;
        fields[i] = strtod(text, &end);
        const char *after = end + strspn(end, spaces);
        bool is_separated = has_commas ? *after == ',' : after > end;
        if (end == text && *after == '\0') {
            refuse(r, format_text("has %d fields, but a box needs frame, id, left, top, width, height and score", i));
        }
        if (end == text || !(is_separated || *after == '\0') || !isfinite(fields[i])) {
            refuse(r, format_text("has no number for its %s, at '%.20s'", names[i], text));
        }
        text = *after == ',' ? after + 1 : after;
    }
}

static mot_box box_from(const reader *r, const double *fields) {
    const double last_frame = 1e9;
    const double furthest = 5e5;
    if (fields[FRAME] < 0 || fields[FRAME] > last_frame || fields[FRAME] != floor(fields[FRAME])) {
        refuse(r, "has a frame that is not a whole number from 0 to a billion");
    }
    for (int i = LEFT; i <= HEIGHT; i++) {
        if (fabs(fields[i]) > furthest || (i >= WIDTH && fields[i] < 0)) {
            refuse(r, "has a negative size, or a place or a size past 500,000 pixels");
        }
    }
    if (fields[SCORE] < 0 || fields[SCORE] > 1) {
        refuse(r, format_text("has a score of %g, but scores must be from 0 to 1", fields[SCORE]));
    }
    tern_detection d = {.box = {(float)fields[LEFT], (float)fields[TOP], (float)(fields[LEFT] + fields[WIDTH]),
                                (float)(fields[TOP] + fields[HEIGHT])},
                        .score = (float)fields[SCORE]};
    return (mot_box){(int64_t)fields[FRAME], r->line, d};
}

static int by_frame_and_line(const void *first, const void *second) {
    const mot_box *a = first;
    const mot_box *b = second;
    int64_t difference = a->frame != b->frame ? a->frame - b->frame : a->line - b->line;
    return (int)tern_clamp(difference, -1, 1);
}

/* Leaves out spaces, and the byte order mark that Windows' editors write. */
static const char *start_of(const reader *r) {
    static const char mark[] = "\xef\xbb\xbf";
    const char *text = r->text;
    if (r->line == 1 && strncmp(text, mark, strlen(mark)) == 0) {
        text += strlen(mark);
    }
    return text + strspn(text, spaces);
}

mot_box *read_mot(const char *path, size_t *count) {
    static reader r;
    r.path = path;
    r.file = strcmp(path, "-") == 0 ? stdin : fopen(path, "r");
    if (!r.file) {
        quit(EXIT_FAILED, "cannot open '%s': %m", path);
    }
    size_t room = 1024;
    mot_box *boxes = allocate(room, sizeof *boxes);
    *count = 0;
    while (read_line(&r)) {
        const char *text = start_of(&r);
        if (*text == '\0' || *text == '#') {
            continue;
        }
        if (*count == room) {
            room *= 2;
            mot_box *larger = memcpy(allocate(room, sizeof *boxes), boxes, *count * sizeof *boxes);
            free(boxes);
            boxes = larger;
        }
        double fields[FIELD_COUNT];
        read_fields(&r, text, fields);
        boxes[*count] = box_from(&r, fields);
        (*count)++;
    }
    fclose(r.file);
    qsort(boxes, *count, sizeof *boxes, by_frame_and_line);
    return boxes;
}

void print_mot_track(int64_t frame, const tern_track *track) {
    const float *box = track->box;
    printf("%lld,%lld,%.2f,%.2f,%.2f,%.2f,%.4f,-1,-1,-1\n", (long long)frame, (long long)track->id, box[0], box[1],
           box[2] - box[0], box[3] - box[1], track->score);
}
