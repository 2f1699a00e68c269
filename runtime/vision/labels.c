/* The names of classes, from a file of lines or from a model's metadata. Every front end gets them here. */
#include "base/file.h"
#include "base/job.h"
#include "tern/vision.h"
#include <stdlib.h>
#include <string.h>

#define SPACE " \t\r\n"

enum { MOST_BYTES = 16 << 20, MOST_CLASSES = 1 << 20 };

struct tern_labels {
    tern_pool pool;
    const char **names; /* NULL where a class has none. */
    int count;
};

typedef struct loading {
    tern_labels *labels;
    const char *path; /* NULL for metadata. */
    tern_bytes text;
    int class_count;
} loading;

/* ---- UTF-8, which the C library handles only in some locales ---- */

/*     U+0000 to U+007F      0xxxxxxx
 *     U+0080 to U+07FF      110xxxxx 10xxxxxx
 *     U+0800 to U+FFFF      1110xxxx 10xxxxxx 10xxxxxx
 *     U+10000 to U+10FFFF   11110xxx 10xxxxxx 10xxxxxx 10xxxxxx */
enum { LONGEST_CHARACTER = 4, LAST_CODE = 0x10ffff };
enum { CONTINUATION_MARK = 0x80, CONTINUATION_BITS = 6, CONTINUATION_MASK = 0x3f };

/* By a character's length in bytes, the least code that needs so many. */
static const uint32_t least_code[LONGEST_CHARACTER + 1] = {0, 0, 0x80, 0x800, 0x10000};

/* UTF-16 writes a code above U+FFFF as two surrogates, each with ten of its bits. They are no characters themselves. */
enum { HIGH_SURROGATES = 0xd800, LOW_SURROGATES = 0xdc00, SURROGATE_BITS = 10, SURROGATE_MASK = 0x3ff };

static bool is_high_surrogate(uint32_t code) {
    return code >> SURROGATE_BITS == HIGH_SURROGATES >> SURROGATE_BITS;
}

static bool is_low_surrogate(uint32_t code) {
    return code >> SURROGATE_BITS == LOW_SURROGATES >> SURROGATE_BITS;
}

static bool is_character(uint32_t code) {
    return code <= LAST_CODE && !is_high_surrogate(code) && !is_low_surrogate(code);
}

/* The length of the well-formed character at the start of a text, or 0. */
static int character_length(const char *text) {
    const unsigned char *bytes = (const unsigned char *)text;
    int leading_ones = __builtin_clz(~((uint32_t)bytes[0] << 24));
    if (leading_ones == 0) {
        return 1;
    }
    if (leading_ones == 1 || leading_ones > LONGEST_CHARACTER) {
        return 0;
    }
    int length = leading_ones;
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & ~CONTINUATION_MASK) != CONTINUATION_MARK) {
            return 0;
        }
        code = code << CONTINUATION_BITS | (uint32_t)(bytes[i] & CONTINUATION_MASK);
    }
    bool is_overlong = code < least_code[length];
    return !is_overlong && is_character(code) ? length : 0;
}

static bool is_utf8(const char *text) {
    while (*text && character_length(text)) {
        text += character_length(text);
    }
    return *text == '\0';
}

/* Writes a character in UTF-8, or '?' if a C string cannot hold it. Returns the end of what it wrote. */
static char *put_character(char *to, uint32_t code) {
    if (code == 0 || !is_character(code)) {
        code = '?';
    }
    int length = 1;
    while (length < LONGEST_CHARACTER && code >= least_code[length + 1]) {
        length++;
    }
    for (int i = length - 1; i > 0; i--) {
        to[i] = (char)(CONTINUATION_MARK | (code & CONTINUATION_MASK));
        code >>= CONTINUATION_BITS;
    }
    uint32_t leading_ones = length == 1 ? 0 : 0xff00U >> length;
    to[0] = (char)(leading_ones | code);
    return to + length;
}

/* ---- Files ---- */

static bool starts_with(const char *text, const char *start) {
    return strncasecmp(text, start, strlen(start)) == 0;
}

static bool ends_with(const char *text, const char *ending) {
    return strlen(text) >= strlen(ending) && strcasecmp(text + strlen(text) - strlen(ending), ending) == 0;
}

static bool has_line_starting(const char *text, const char *start) {
    while (*text && !starts_with(text, start)) {
        text += strcspn(text, "\r\n");
        text += strspn(text, "\r\n");
    }
    return *text != '\0';
}

/* Names the kind of a file that is not a plain list; or returns NULL. Such files are often given by mistake, and might
 * happen to have a line for each class. */
static const char *other_kind_of(const char *path, const char *text) {
    text += strspn(text, SPACE);
    if (starts_with(text, "version https://git-lfs")) {
        return "a Git LFS pointer, so run 'git lfs pull'";
    }
    if (ends_with(path, ".yaml") || ends_with(path, ".yml") || has_line_starting(text, "names:")) {
        return "YAML";
    }
    bool opens_list = starts_with(text, "[\"") || strspn(text, "[\r\n") > 1;
    if (ends_with(path, ".json") || *text == '{' || opens_list) {
        return "JSON";
    }
    if (starts_with(text, "<!doctype") || starts_with(text, "<html") || starts_with(text, "<?xml")) {
        return "a web page or XML";
    }
    return has_line_starting(text, "item {") ? "a TensorFlow label map" : NULL;
}

static char *trimmed(char *line) {
    line += strspn(line, SPACE);
    for (size_t length = strlen(line); length > 0 && strchr(SPACE, line[length - 1]); length--) {
        line[length - 1] = '\0';
    }
    return line;
}

static char *text_of_file(tern_job *job, const loading *request) {
    if (request->text.size > MOST_BYTES) {
        tern_stop(job, TERN_FILE_ERROR, "'%s' is too large for a list of labels: the limit is %d MiB", request->path,
                  MOST_BYTES >> 20);
    }
    if (memchr(request->text.data, 0, request->text.size)) {
        tern_stop(job, TERN_FILE_ERROR, "'%s' is not UTF-8 text; if it is UTF-16, save it again as UTF-8",
                  request->path);
    }
    char *text = tern_copy_text(job, (const char *)request->text.data, request->text.size);
    if (!is_utf8(text)) {
        tern_stop(job, TERN_FILE_ERROR,
                  "'%s' is not UTF-8 text; it may be Latin-1 or another code page, so save it as UTF-8", request->path);
    }
    const char *byte_order_mark = "\xef\xbb\xbf";
    return starts_with(text, byte_order_mark) ? text + strlen(byte_order_mark) : text;
}

/* Blank lines are skipped. If one stood for a class, the count shows it. */
static void read_lines(tern_job *job, void *context) {
    const loading *request = context;
    tern_labels *labels = request->labels;
    char *rest = text_of_file(job, request);
    const char *kind = other_kind_of(request->path, rest);
    if (kind) {
        tern_stop(job, TERN_FILE_ERROR, "'%s' is %s; labels must be plain text, with one name on each line",
                  request->path, kind);
    }
    while (rest) {
        const char *name = trimmed(strsep(&rest, "\r\n"));
        if (*name) {
            TERN_PUSH(job, labels->names, labels->count) = name;
        }
    }
    if (request->class_count && labels->count != request->class_count) {
        tern_stop(job, TERN_FILE_ERROR,
                  "'%s' has %d labels, but the model has %d classes; it needs one name on each line, and no heading",
                  request->path, labels->count, request->class_count);
    }
}

/* ---- Metadata ---- */

/* Takes so many hexadecimal digits off a text. Fails, and takes none, if it has fewer. */
static bool take_digits(char **text, size_t count, uint32_t *code) {
    char digits[9] = "";
    memcpy(digits, *text, strnlen(*text, count));
    if (strspn(digits, "0123456789abcdefABCDEF") < count) {
        return false;
    }
    *code = (uint32_t)strtoul(digits, NULL, 16);
    *text += count;
    return true;
}

/* Takes an escape in hexadecimal off a text, where `*from` is at the letter after the backslash. Python writes \xe9,
 * \u00e9 or \U0001f600, and JSON writes the last as a pair of surrogates. */
static bool take_code(char **from, uint32_t *code) {
    const char *letters = "xuU"; /* With 2, 4 and 8 digits. */
    const char *letter = strchr(letters, **from);
    if (!letter) {
        return false;
    }
    size_t digits = (size_t)2 << (letter - letters);
    char *next = *from + 1;
    if (!take_digits(&next, digits, code)) {
        return false;
    }
    *from = next;
    if (is_high_surrogate(*code) && strncmp(next, "\\u", 2) == 0) {
        uint32_t low;
        next += 2;
        if (take_digits(&next, 4, &low) && is_low_surrogate(low)) {
            *code = 0x10000 + ((*code & SURROGATE_MASK) << SURROGATE_BITS | (low & SURROGATE_MASK));
            *from = next;
        }
    }
    return true;
}

/* Undoes the escapes of a quoted string in place, which never makes it longer. Returns what follows it, or NULL if it
 * does not end. */
static char *unquote(char *start) {
    static const char letters[] = "bfnrt";
    static const char meanings[] = "\b\f\n\r\t";
    char quote = *start;
    char *to = start;
    char *from = start + 1;
    while (*from && *from != quote) {
        uint32_t code;
        if (*from != '\\' || from[1] == '\0') {
            *to++ = *from++;
            continue;
        }
        from++;
        if (take_code(&from, &code)) {
            to = put_character(to, code);
            continue;
        }
        const char *letter = strchr(letters, *from);
        const char *meant = letter ? &meanings[letter - letters] : from;
        *to++ = *meant;
        from++;
    }
    *to = '\0';
    return *from ? from + 1 : NULL;
}

/* Takes a quoted string or a bare word, and the mark after it. Returns NULL if there is neither. */
static const char *take_item(tern_job *job, char **text, char *mark) {
    char *item = *text + strspn(*text, SPACE);
    bool is_quoted = *item == '\'' || *item == '"';
    char *end = is_quoted ? unquote(item) : item + strcspn(item, ":,]})" SPACE);
    if (!end || end == item) {
        return NULL;
    }
    if (!is_quoted) {
        item = tern_copy_text(job, item, (size_t)(end - item));
    }
    end += strspn(end, SPACE);
    *mark = *end;
    *text = *end ? end + 1 : end;
    return item;
}

static void name_class(tern_job *job, tern_labels *labels, long class_index, const char *name) {
    while (labels->count <= class_index) {
        TERN_PUSH(job, labels->names, labels->count) = NULL;
    }
    labels->names[class_index] = name;
}

/* Whether a text starts, after any spaces, with a closing bracket or with its own end. */
static bool is_at_close(const char *text) {
    return strchr("]})", text[strspn(text, SPACE)]) != NULL;
}

/* Reads Python's or JSON's ['cat', 'dog'] or {0: 'cat', 1: 'dog'}. Fails unless the text is one whole such thing. */
static bool read_entries(tern_job *job, tern_labels *labels, char *text) {
    text += strspn(text, SPACE);
    bool has_keys = *text == '{';
    if (!*text || !strchr("{[(", *text)) {
        return false;
    }
    text++;
    char mark = ',';
    for (long position = 0; mark == ',' && !is_at_close(text); position++) {
        const char *item = take_item(job, &text, &mark);
        long class_index = position;
        if (item && has_keys) {
            char *end;
            class_index = strtol(item, &end, 10);
            bool is_number = end != item && *end == '\0';
            item = mark == ':' && is_number ? take_item(job, &text, &mark) : NULL;
        }
        if (!item || class_index < 0 || class_index >= MOST_CLASSES) {
            return false;
        }
        name_class(job, labels, class_index, item);
    }
    /* After a trailing comma the bracket is still to come. Otherwise it was the last item's mark. */
    const char *closing = mark == ',' ? text + strspn(text, SPACE) : &mark;
    return *closing && strchr("]})", *closing);
}

/* Other tools may keep anything under the key "names". Half a list might name the wrong classes, so it names none. */
static void read_metadata(tern_job *job, void *context) {
    const loading *request = context;
    char *text = tern_copy_text(job, (const char *)request->text.data, request->text.size);
    if (!is_utf8(text) || !read_entries(job, request->labels, text)) {
        request->labels->count = 0;
    }
}

/* ---- The API ---- */

static tern_status load(const tern_model *model, loading *request, tern_error *error) {
    if (request->path) {
        TERN_TRY(tern_file_map(request->path, &request->text, error));
        tern_status status = tern_attempt(&request->labels->pool, read_lines, request, error);
        tern_file_unmap(request->text);
        return status;
    }
    const char *names = tern_model_metadata(model, "names");
    request->text = (tern_bytes){(const uint8_t *)names, names ? strlen(names) : 0};
    return names ? tern_attempt(&request->labels->pool, read_metadata, request, error) : TERN_OK;
}

tern_status tern_labels_load(const tern_model *model, const char *path, int class_count, tern_labels **labels,
                             tern_error *error) {
    if (!labels) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the place for the labels is NULL");
    }
    *labels = calloc(1, sizeof **labels);
    if (!*labels) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate the labels");
    }
    tern_status status = load(model, &(loading){.labels = *labels, .path = path, .class_count = class_count}, error);
    if (status != TERN_OK) {
        tern_labels_destroy(*labels);
        *labels = NULL;
    }
    return status;
}

void tern_labels_destroy(tern_labels *labels) {
    if (labels) {
        tern_pool_free(&labels->pool);
        free(labels);
    }
}

int tern_labels_count(const tern_labels *labels) {
    return labels ? labels->count : 0;
}

const char *tern_labels_name(const tern_labels *labels, int class_index) {
    return class_index >= 0 && class_index < tern_labels_count(labels) ? labels->names[class_index] : NULL;
}
