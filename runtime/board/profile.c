/* Parses board profiles, which are INI files. inih splits the text into entries, and the table `keys` gives each key
 * a function that checks and stores its value. */
#include "board/profile.h"

#include "base/file.h"
#include "plan/plan.h"
#include <ini.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FORMAT = 1, MAX_PROFILE_BYTES = 64 * 1024, MAX_MEBIBYTES = 1 << 24, MIN_SM = 53, MAX_SM = 999 };

bool tern_backend_kind(const char *name, size_t length, tern_device_kind *kind) {
    for (int i = 0; i < TERN_BACKEND_KINDS; i++) {
        *kind = (tern_device_kind)i;
        const char *known = tern_device_kind_name(*kind);
        if (strlen(known) == length && strncasecmp(name, known, length) == 0) {
            return true;
        }
    }
    return false;
}

tern_cudnn_use tern_cudnn_use_named(const char *name) {
    static const char *const names[] = {
        [TERN_CUDNN_AUTO] = "auto", [TERN_CUDNN_OFF] = "off", [TERN_CUDNN_FORCE] = "force"};
    int use = TERN_CUDNN_FORCE;
    while (use != TERN_CUDNN_DEFAULT && strcasecmp(name, names[use]) != 0) {
        use--;
    }
    return (tern_cudnn_use)use;
}

/* Returns -1 unless the text is a whole number from 0 to `maximum`. */
static long read_number(const char *text, long maximum) {
    char *end;
    long number = strtol(text, &end, 10);
    return *text && !*end && number >= 0 && number <= maximum ? number : -1;
}

static bool read_format(tern_board *board, const char *value) {
    (void)board;
    return read_number(value, FORMAT) == FORMAT;
}

/* Copies a value with its tabs as spaces. Fails if it is empty or does not fit. */
static bool read_text(char *text, size_t capacity, const char *value) {
    text[0] = '\0';
    tern_append(text, capacity, "%s", value);
    /* tern_append() has replaced each tab with '?', so they are found in the original. */
    for (size_t i = 0; text[i]; i++) {
        if (value[i] == '\t') {
            text[i] = ' ';
        }
    }
    return *value && strlen(value) < capacity;
}

static bool read_name(tern_board *board, const char *value) {
    return read_text(board->name, sizeof board->name, value);
}

static bool read_socs(tern_board *board, const char *value) {
    return read_text(board->socs, sizeof board->socs, value);
}

static bool read_modules(tern_board *board, const char *value) {
    return read_text(board->modules, sizeof board->modules, value);
}

static bool read_backends(tern_board *board, const char *value) {
    const char *separators = ", \t";
    unsigned seen = 0;
    value += strspn(value, separators);
    while (*value) {
        size_t length = strcspn(value, separators);
        tern_device_kind kind;
        if (!tern_backend_kind(value, length, &kind) || (seen & (1U << kind))) {
            return false;
        }
        seen |= 1U << kind;
        board->backends[board->backend_count] = kind;
        board->backend_count++;
        value += length;
        value += strspn(value, separators);
    }
    return seen != 0;
}

static bool read_memory(tern_board *board, const char *value) {
    long mebibytes = read_number(value, MAX_MEBIBYTES);
    board->memory_budget = (size_t)mebibytes << 20;
    return mebibytes >= 0;
}

static bool read_threads(tern_board *board, const char *value) {
    board->threads = (int)read_number(value, TERN_MAX_THREADS);
    return board->threads >= 0;
}

static bool read_cores(tern_board *board, const char *value) {
    board->uses_all_cores = strcasecmp(value, "all") == 0;
    return board->uses_all_cores || strcasecmp(value, "big") == 0 || tern_cores_parse(value, &board->cores);
}

static bool read_convolutions(tern_board *board, const char *value) {
    board->xnnpack_only = strcasecmp(value, "xnnpack") == 0;
    board->times_convolutions = strcasecmp(value, "timed") == 0;
    return board->xnnpack_only || board->times_convolutions || strcasecmp(value, "auto") == 0;
}

/* Reads a list of some of the words, as a bit for each. */
static bool read_features(const char *value, const char *const *words, int count, unsigned *features) {
    const char *separators = ", \t";
    value += strspn(value, separators);
    while (*value) {
        size_t length = strcspn(value, separators);
        int i = 0;
        while (i < count && (strlen(words[i]) != length || strncasecmp(value, words[i], length) != 0)) {
            i++;
        }
        if (i == count) {
            return false;
        }
        *features |= 1U << i;
        value += length;
        value += strspn(value, separators);
    }
    return true;
}

static bool read_cpu_features(tern_board *board, const char *value) {
    static const char *const words[] = {"neon", "fp16", "dotprod", "i8mm", "in-order"};
    unsigned *features = &board->hardware.cpu_features;
    return read_features(value, words, TERN_COUNT(words), features) && (*features & TERN_CPU_NEON);
}

static bool read_core_count(tern_board *board, const char *value) {
    board->hardware.core_count = (int)read_number(value, CPU_SETSIZE);
    return board->hardware.core_count >= 1;
}

static bool read_vulkan_features(tern_board *board, const char *value) {
    static const char *const words[] = {"fp16-storage", "fp16-arithmetic", "dotprod", "mobile", "shuffle"};
    board->hardware.has_vulkan_features = true;
    return strcasecmp(value, "none") == 0 ||
           (*value && read_features(value, words, TERN_COUNT(words), &board->hardware.vulkan_features));
}

static bool read_binding(tern_board *board, const char *value) {
    enum { LEAST_MEBIBYTES = 128 };
    long mebibytes = read_number(value, MAX_MEBIBYTES);
    board->hardware.vulkan_range = tern_min(mebibytes * (1L << 20), INT32_MAX);
    return mebibytes >= LEAST_MEBIBYTES;
}

static bool read_sm(tern_board *board, const char *value) {
    board->hardware.sm = (int)read_number(value, MAX_SM);
    return board->hardware.sm >= MIN_SM;
}

static bool read_multiprocessors(tern_board *board, const char *value) {
    enum { MOST_MULTIPROCESSORS = 1024 };
    board->hardware.multiprocessors = (int)read_number(value, MOST_MULTIPROCESSORS);
    return board->hardware.multiprocessors >= 1;
}

static bool read_cudnn(tern_board *board, const char *value) {
    board->cudnn = tern_cudnn_use_named(value);
    return board->cudnn != TERN_CUDNN_DEFAULT;
}

static const struct key {
    const char *section;
    const char *name;
    bool (*read)(tern_board *board, const char *value); /* Fails if the value is not valid. */
    const char *expected;                               /* Completes "must be" in the message for such a value. */
} keys[] = {
    {"board", "format", read_format, "1, the only format that this release reads"},
    {"board", "name", read_name, "a name of 1 to 63 bytes"},
    {"board", "soc", read_socs, "device-tree entries such as nvidia,tegra234, in 1 to 127 bytes"},
    {"board", "modules", read_modules, "parts of device-tree entries such as p3767-0000, in 1 to 127 bytes"},
    {"board", "backends", read_backends, "a list of cuda, vulkan and cpu, each at most once"},
    {"board", "memory_mib", read_memory, "a whole number of MiB, or 0 for no budget"},
    {"cpu", "threads", read_threads, "a number up to 256, or 0 for one on each core"},
    {"cpu", "cores", read_cores, "a list such as 0,3-5, big or all"},
    {"cpu", "convolutions", read_convolutions, "auto, timed or xnnpack"},
    {"cpu", "features", read_cpu_features, "neon, and any of fp16, dotprod, i8mm and in-order"},
    {"cpu", "count", read_core_count, "a number of cores from 1 to 1024"},
    {"vulkan", "features", read_vulkan_features,
     "none, or any of fp16-storage, fp16-arithmetic, dotprod, shuffle and mobile"},
    {"vulkan", "binding_mib", read_binding, "a whole number of MiB from 128 on"},
    {"cuda", "sm", read_sm, "a number from 53 on, as 87 is for sm_87"},
    {"cuda", "multiprocessors", read_multiprocessors, "a number from 1 to 1024"},
    {"cuda", "cudnn", read_cudnn, "auto, off or force"},
};

typedef struct parser {
    tern_board *board;
    unsigned seen; /* A bit for each row of `keys`. */
    char problem[768];
} parser;

/* inih calls this for each entry. It returns 0 if the entry is wrong. */
static int read_entry(void *context, const char *section, const char *name, const char *value) {
    parser *p = context;
    for (int i = 0; i < TERN_COUNT(keys); i++) {
        if (strcasecmp(section, keys[i].section) != 0 || strcasecmp(name, keys[i].name) != 0) {
            continue;
        }
        if (p->seen & (1U << i)) {
            tern_append(p->problem, sizeof p->problem, "%s is given twice", name);
        } else if (!keys[i].read(p->board, value)) {
            tern_append(p->problem, sizeof p->problem, "%s is '%.80s', but must be %s", name, value, keys[i].expected);
        }
        p->seen |= 1U << i;
        return !*p->problem;
    }
    tern_append(p->problem, sizeof p->problem, "there is no key '%.80s' in [%s]; the keys are", name, section);
    for (int i = 0; i < TERN_COUNT(keys); i++) {
        tern_append(p->problem, sizeof p->problem, "%s [%s] %s", i ? "," : "", keys[i].section, keys[i].name);
    }
    return false;
}

tern_status tern_board_parse(const char *text, size_t size, const char *origin, tern_board *board, tern_error *error) {
    if (size > MAX_PROFILE_BYTES) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "%s is too large for a board profile: the limit is %d bytes",
                         origin, MAX_PROFILE_BYTES);
    }
    if (memchr(text, 0, size)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "%s holds a zero byte, so it is not UTF-8 text; if it is UTF-16, save it again as UTF-8",
                         origin);
    }
    char *copy = strndup(text, size);
    if (!copy) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate %zu bytes", size);
    }
    for (char *end = strchr(copy, '\r'); end; end = strchr(end, '\r')) {
        *end = end[1] == '\n' ? ' ' : '\n'; /* inih knows only LF. */
    }
    *board = (tern_board){.name = "custom", .cudnn = TERN_CUDNN_AUTO};
    parser p = {.board = board};
    int line = ini_parse_string(copy, read_entry, &p);
    free(copy);
    if (line) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "%s, line %d: %s", origin, line,
                         *p.problem ? p.problem : "expected [section], key = value or a comment");
    }
    if (!board->backend_count) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "%s lists no back ends; add 'backends = cpu' under [board], on a line of its own", origin);
    }
    return TERN_OK;
}

tern_status tern_board_find(const char *name_or_path, tern_board *board, tern_error *error) {
    char known[512] = "";
    for (const tern_board_file *file = tern_board_files; file->name; file++) {
        if (strcasecmp(file->name, name_or_path) == 0) {
            return tern_board_parse(file->text, strlen(file->text), file->name, board, error);
        }
        tern_append(known, sizeof known, "%s%s", *known ? ", " : "", file->name);
    }
    if (access(name_or_path, F_OK) != 0) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "board '%s' is neither a file nor a built-in profile (%s)",
                         name_or_path, known);
    }
    tern_bytes file;
    TERN_TRY(tern_file_map(name_or_path, &file, error));
    tern_status status = tern_board_parse((const char *)file.data, file.size, name_or_path, board, error);
    tern_file_unmap(file);
    return status;
}
