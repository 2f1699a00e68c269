/* Reads a model's description, which is INI text. The inih library splits it into entries, and this checks each. */
#include "vision/description.h"

#include <ini.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_BYTES = 16 << 10, MOST_LINE_BYTES = 1000 };

const char *const tern_head_words[] = {"none", "yolov5", "yolov8",  "yolox", "centernet", "decoded", "rtdetr",
                                       "detr", "ssd",    "classes", "depth", "auto",      NULL};
_Static_assert(TERN_COUNT(tern_head_words) == TERN_HEAD_FAMILY_COUNT + 1, "each family has a word, and NULL follows");
const char *const tern_fit_words[] = {"stretch", "letterbox", "corner", "crop", NULL};
const char *const tern_order_words[] = {"rgb", "bgr", NULL};
const char *const tern_units_words[] = {"", "pixels", "shares", "cells", NULL};
const char *const tern_shrinking_words[] = {"", "bilinear", "antialiased", NULL};

int tern_find_word(const char *const *words, const char *text) {
    for (int i = 0; words[i] && *text; i++) {
        if (strcasecmp(words[i], text) == 0) {
            return i;
        }
    }
    return -1;
}

/* ---- Values ---- */

/* Reads finite numbers with commas between them. Returns how many, or 0 if the text is not at most `most` of those.
 * The application's locale may have a decimal comma, so it is not used. */
static int read_numbers(const char *text, double *numbers, int most) {
    locale_t c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    int count = 0;
    bool reached_end = false;
    while (c_locale && count < most) {
        char *end;
        numbers[count] = strtod_l(text, &end, c_locale);
        if (end == text || !isfinite((float)numbers[count])) {
            break;
        }
        count++;
        end += strspn(end, " \t");
        reached_end = *end == '\0';
        if (*end != ',') {
            break;
        }
        text = end + 1;
    }
    if (c_locale) {
        freelocale(c_locale);
    }
    return reached_end ? count : 0;
}

/* Reads exactly `count` numbers, at most three, each from `least` to `most`. */
static bool read_floats(const char *text, float *floats, int count, double least, double most) {
    double numbers[3];
    bool fits = read_numbers(text, numbers, count) == count;
    for (int i = 0; i < count && fits; i++) {
        floats[i] = (float)numbers[i];
        fits = floats[i] >= least && floats[i] <= most;
    }
    return fits;
}

/* Gives -1 unless the text is just a number from 0 to `most`. */
static int read_whole_number(const char *text, int most) {
    char *end;
    long number = strtol(text, &end, 10);
    bool is_only_digits = *text >= '0' && *text <= '9' && *end == '\0';
    return is_only_digits && number <= most ? (int)number : -1;
}

static bool read_size(tern_description *description, char *text) {
    const char *width = strsep(&text, "xX");
    description->width = read_whole_number(width, TERN_MAX_FRAME_SIDE);
    description->height = text ? read_whole_number(text, TERN_MAX_FRAME_SIDE) : -1;
    return description->width > 0 && description->height > 0;
}

/* ---- Keys ---- */

typedef enum key {
    FORMAT,
    FAMILY,
    FIELDS,
    UNITS,
    COLUMNS,
    NMS,
    SIZE,
    BITS,
    FIT,
    CROP,
    PADDING,
    ORDER,
    SCALE,
    MEAN,
    DEVIATION,
    SHRINK,
    KEY_COUNT
} key;

static const struct key_text {
    const char *section;
    const char *name;
    const char *expected; /* What its value must be, for messages. */
} keys[KEY_COUNT] = {[FORMAT] = {"description", "format", "1, the only format that this release reads"},
                     [FAMILY] = {"head", "family", "none, or a head such as yolov8"},
                     [FIELDS] = {"head", "fields", "a list such as x1,y1,x2,y2,score,class"},
                     [UNITS] = {"head", "units", "pixels, shares or cells"},
                     [COLUMNS] = {"head", "columns", "first or last"},
                     [NMS] = {"head", "nms", "yes or no"},
                     [SIZE] = {"picture", "size", "a width and a height, such as 640x480"},
                     [BITS] = {"picture", "bits", "8 or 16"},
                     [FIT] = {"picture", "fit", "stretch, letterbox, corner or crop"},
                     [CROP] = {"picture", "crop", "above 0 and at most 1"},
                     [PADDING] = {"picture", "padding", "a level from 0 to 65535"},
                     [ORDER] = {"picture", "order", "rgb or bgr"},
                     [SCALE] = {"picture", "scale", "a positive number"},
                     [MEAN] = {"picture", "mean", "three numbers"},
                     [DEVIATION] = {"picture", "std", "three positive numbers"},
                     [SHRINK] = {"picture", "shrink", "bilinear or antialiased"}};

/* inih holds no resources while it calls back, so a refusal may jump out of it. */
typedef struct parser {
    tern_job *job;
    tern_description *description;
    bool has[KEY_COUNT];
} parser;

static bool read_switch(const char *text, const char *off, const char *on, bool *value) {
    *value = strcasecmp(text, on) == 0;
    return *value || strcasecmp(text, off) == 0;
}

/* Stores one key's value in the description. Returns false if it is not one that the key takes. */
static bool read_value(const parser *p, key which, const char *text) {
    const double tiny = 1e-30;
    const double huge = 1e30;
    tern_description *description = p->description;
    tern_preparation *preparation = &description->preparation;
    int word = -1;
    switch (which) {
    case FORMAT:
        return read_whole_number(text, TERN_DESCRIPTION_FORMAT) == TERN_DESCRIPTION_FORMAT;
    case FAMILY:
        word = tern_find_word(tern_head_words, text);
        description->family = (tern_head_family)word;
        return word >= 0 && word != TERN_HEAD_AUTO;
    case FIELDS: {
        const char *problem = tern_parse_fields(p->job, text, &description->fields);
        if (problem) {
            tern_refuse(p->job, "in [head] fields, %s", problem);
        }
        return true;
    }
    case UNITS:
        word = tern_find_word(tern_units_words, text);
        description->fields.units = (tern_box_units)word;
        return word >= 0;
    case COLUMNS:
        return read_switch(text, "last", "first", &description->fields.has_columns_first);
    case NMS:
        return read_switch(text, "no", "yes", &description->fields.needs_nms);
    case SIZE:
        return read_size(description, tern_copy_text(p->job, text, strlen(text)));
    case BITS:
        description->bits = read_whole_number(text, 16);
        return description->bits == 8 || description->bits == 16;
    case FIT:
        word = tern_find_word(tern_fit_words, text);
        preparation->fit = (tern_fit)word;
        return word >= 0;
    case CROP:
        return read_floats(text, &preparation->crop_share, 1, tiny, 1);
    case PADDING:
        return read_floats(text, &preparation->padding, 1, 0, UINT16_MAX);
    case ORDER:
        return read_switch(text, "rgb", "bgr", &preparation->bgr);
    case SCALE:
        return read_floats(text, &preparation->scale, 1, tiny, huge);
    case MEAN:
        return read_floats(text, preparation->mean, 3, -huge, huge);
    case DEVIATION:
        return read_floats(text, preparation->deviation, 3, tiny, huge);
    case SHRINK:
        word = tern_find_word(tern_shrinking_words, text);
        preparation->shrinking = (tern_shrinking)word;
        return word >= 0;
    case KEY_COUNT:
        break;
    }
    return false;
}

/* Whether the text is a word and then a number, as in "output 2". */
static bool read_source(const char *text, const char *word, int *number) {
    size_t length = strlen(word);
    *number = strncasecmp(text, word, length) == 0 ? read_whole_number(text + length, INT16_MAX) : -1;
    return *number >= 0;
}

/* Reads an entry of [inputs], whose key is the number of an input. */
static void read_input(const parser *p, const char *name, const char *text) {
    tern_description *description = p->description;
    tern_described_input input = {.input = read_whole_number(name, INT16_MAX)};
    if (input.input < 1 || description->input_count == TERN_MOST_DESCRIBED_INPUTS) {
        tern_refuse(p->job, "[inputs] has '%.40s', but its keys must be the numbers of at most %d inputs, from 1 on",
                    name, TERN_MOST_DESCRIBED_INPUTS);
    }
    for (int i = 0; i < description->input_count; i++) {
        if (description->inputs[i].input == input.input) {
            tern_refuse(p->job, "[inputs] %d is given twice", input.input);
        }
    }
    if (read_source(text, "input ", &input.source)) {
        input.feed = TERN_FEED_FROM_INPUT;
    } else if (read_source(text, "output ", &input.source)) {
        input.feed = TERN_FEED_FROM_OUTPUT;
    } else {
        input.number_count = read_numbers(text, input.numbers, TERN_MOST_DESCRIBED_NUMBERS);
    }
    if (input.feed == TERN_FEED_NUMBERS && input.number_count == 0) {
        tern_refuse(p->job, "[inputs] %d is '%.80s', but must be up to %d numbers, 'input N' or 'output N'",
                    input.input, text, TERN_MOST_DESCRIBED_NUMBERS);
    }
    description->inputs[description->input_count] = input;
    description->input_count++;
}

/* Returns KEY_COUNT if there is no such key. */
static key find_key(const char *section, const char *name) {
    for (key which = FORMAT; which < KEY_COUNT; which++) {
        if (strcasecmp(section, keys[which].section) == 0 && strcasecmp(name, keys[which].name) == 0) {
            return which;
        }
    }
    return KEY_COUNT;
}

/* inih calls this for each entry, and takes 1 for success. */
static int read_entry(void *context, const char *section, const char *name, const char *text) {
    parser *p = context;
    key which = find_key(section, name);
    if (which != FORMAT && !p->has[FORMAT]) {
        tern_refuse(p->job, "it must start with [description] format");
    }
    if (strcasecmp(section, "inputs") == 0) {
        read_input(p, name, text);
        return 1;
    }
    if (which == KEY_COUNT) {
        tern_refuse(p->job, "there is no key '%.80s' in [%.40s]", name, section);
    }
    if (p->has[which]) {
        tern_refuse(p->job, "[%s] %s is given twice", keys[which].section, keys[which].name);
    }
    if (!read_value(p, which, text)) {
        tern_refuse(p->job, "[%s] %s is '%.80s', but must be %s", keys[which].section, keys[which].name, text,
                    keys[which].expected);
    }
    p->has[which] = true;
    return 1;
}

/* No key has a default, so that a description that was cut short is never taken for a whole one. */
static void require_keys(const parser *p) {
    tern_head_family family = p->description->family;
    for (key which = FORMAT; which < KEY_COUNT; which++) {
        bool is_about_tables = which >= FIELDS && which <= NMS;
        bool is_wanted = !is_about_tables || tern_family_has_fields(family);
        if (p->has[which] != is_wanted) {
            tern_refuse(p->job, is_wanted ? "[%s] %s is missing" : "[%s] %s is only for a head that reads tables",
                        keys[which].section, keys[which].name);
        }
    }
}

/* A copy whose lines all end in LF, since inih knows no other ending. A very long line is refused, since inih would
 * take the rest of it for another. */
static char *with_plain_lines(tern_job *job, const char *text) {
    if (strnlen(text, MOST_BYTES + 1) > MOST_BYTES) {
        tern_refuse(job, "it has more than the limit of %d bytes", MOST_BYTES);
    }
    char *copy = tern_copy_text(job, text, strlen(text));
    for (char *line = copy; *line; line++) {
        size_t length = strcspn(line, "\r\n");
        if (length > MOST_LINE_BYTES) {
            tern_refuse(job, "the line '%.40s' has more than the limit of %d bytes", line, MOST_LINE_BYTES);
        }
        line += length;
        if (*line == '\0') {
            break;
        }
        bool is_crlf = line[0] == '\r' && line[1] == '\n';
        *line = is_crlf ? ' ' : '\n';
    }
    return copy;
}

const tern_description *tern_read_description(tern_job *job, const char *text) {
    parser p = {.job = job, .description = TERN_NEW(job, tern_description, 1)};
    if (!text) {
        return p.description;
    }
    const char *subject = job->subject;
    job->subject = "the model's description (its metadata '" TERN_DESCRIPTION_KEY "')";
    int line = ini_parse_string(with_plain_lines(job, text), read_entry, &p);
    if (line) {
        tern_refuse(job, "line %d is not a [section], a key = value or a comment", line);
    }
    require_keys(&p);
    job->subject = subject;
    p.description->is_present = true;
    return p.description;
}
