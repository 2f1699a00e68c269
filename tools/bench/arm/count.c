/* A plug-in for qemu-aarch64. It counts how often each block of code runs during one inference, and models a cache.
 *
 * Arguments: out=FILE and cache_kib=N. Counting goes from tern_engine_run() to tern_engine_read(), or
 * in a peer between two calls of close() on descriptors that no process has. The file has a line for the cache's
 * misses, and then one for each block: its count, its function, and its instructions in hexadecimal. */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- The part of qemu's interface that this uses. Debian has no header for it. ---- */

struct translation;
struct instruction;
typedef void on_translation(uint64_t plugin, struct translation *);
typedef void on_execution(unsigned cpu, void *context);
typedef void on_access(unsigned cpu, uint32_t kind, uint64_t address, void *context);
typedef void on_system_call(uint64_t plugin, unsigned cpu, int64_t number, uint64_t first_argument);
enum { NO_REGISTERS = 0, READS_AND_WRITES = 3 };

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, on_translation *);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t plugin, on_system_call *);
void qemu_plugin_register_vcpu_tb_exec_cb(struct translation *, on_execution *, int registers, void *context);
void qemu_plugin_register_vcpu_mem_cb(struct instruction *, on_access *, int registers, int kinds, void *context);
size_t qemu_plugin_tb_n_insns(struct translation *);
struct instruction *qemu_plugin_tb_get_insn(struct translation *, size_t index);
const void *qemu_plugin_insn_haddr(struct instruction *);
const char *qemu_plugin_insn_symbol(struct instruction *);
int qemu_plugin_install(uint64_t plugin, const void *about, int argc, char **argv);

#ifndef PLUGIN_VERSION
#define PLUGIN_VERSION 1
#endif
extern int qemu_plugin_version;
int qemu_plugin_version = PLUGIN_VERSION;

/* ---- Counting ---- */

enum { LINE_BYTES = 64, WAYS = 8 };

typedef struct block {
    struct block *next;
    uint64_t count;
    const char *function;
    size_t length;
    uint32_t instructions[];
} block;

static struct {
    const char *path;
    block *blocks;
    bool has_started, is_counting;
    uint64_t (*sets)[WAYS]; /* The lines that the cache holds, the latest first. It has no prefetcher. */
    uint64_t set_count, misses;
} state;

static void start(unsigned cpu, void *context) {
    (void)cpu, (void)context;
    state.is_counting |= !state.has_started;
    state.has_started = true;
}

static void stop(unsigned cpu, void *context) {
    (void)cpu, (void)context;
    FILE *file = state.is_counting ? fopen(state.path, "w") : NULL;
    state.is_counting = false;
    if (!file) {
        return;
    }
    fprintf(file, "%" PRIu64 "\n", state.misses * LINE_BYTES);
    for (const block *b = state.blocks; b; b = b->next) {
        if (b->count == 0) {
            continue;
        }
        fprintf(file, "%" PRIu64 " %s", b->count, b->function);
        for (size_t i = 0; i < b->length; i++) {
            fprintf(file, " %08" PRIx32, b->instructions[i]);
        }
        fputc('\n', file);
    }
    fclose(file);
}

static void count_block(unsigned cpu, void *context) {
    (void)cpu;
    ((block *)context)->count += state.is_counting ? 1 : 0;
}

static void touch_cache(unsigned cpu, uint32_t kind, uint64_t address, void *context) {
    (void)cpu, (void)kind, (void)context;
    if (!state.is_counting) {
        return;
    }
    const uint64_t line = address / LINE_BYTES;
    uint64_t *set = state.sets[line & (state.set_count - 1)];
    uint64_t displaced = line;
    for (int way = 0; way < WAYS; way++) {
        uint64_t held = set[way];
        set[way] = displaced;
        if (held == line) {
            return;
        }
        displaced = held;
    }
    state.misses++;
}

static void watch_for_marks(uint64_t plugin, unsigned cpu, int64_t number, uint64_t first_argument) {
    enum { CLOSE = 57, START_MARK = 1000001, STOP_MARK = 1000002 };
    (void)plugin;
    if (number == CLOSE && (uint32_t)first_argument == START_MARK) {
        start(cpu, NULL);
    } else if (number == CLOSE && (uint32_t)first_argument == STOP_MARK) {
        stop(cpu, NULL);
    }
}

static void instrument(uint64_t plugin, struct translation *code) {
    (void)plugin;
    const size_t length = qemu_plugin_tb_n_insns(code);
    block *b = calloc(1, sizeof *b + length * sizeof *b->instructions);
    if (!b) {
        abort();
    }
    const char *function = qemu_plugin_insn_symbol(qemu_plugin_tb_get_insn(code, 0));
    b->function = function && *function ? function : "?";
    b->length = length;
    b->next = state.blocks;
    state.blocks = b;
    for (size_t i = 0; i < length; i++) {
        struct instruction *instruction = qemu_plugin_tb_get_insn(code, i);
        memcpy(&b->instructions[i], qemu_plugin_insn_haddr(instruction), sizeof *b->instructions);
        qemu_plugin_register_vcpu_mem_cb(instruction, touch_cache, NO_REGISTERS, READS_AND_WRITES, NULL);
    }
    on_execution *action = count_block;
    if (strcmp(b->function, "tern_engine_run") == 0) {
        action = start;
    } else if (strcmp(b->function, "tern_engine_read") == 0) {
        action = stop;
    }
    qemu_plugin_register_vcpu_tb_exec_cb(code, action, NO_REGISTERS, b);
}

int qemu_plugin_install(uint64_t plugin, const void *about, int argc, char **argv) {
    (void)about;
    for (int i = 0; i < argc; i++) {
        const char *value = strchr(argv[i], '=') + 1;
        if (argv[i] == strstr(argv[i], "out=")) {
            state.path = strdup(value);
        } else {
            state.set_count = strtoull(value, NULL, 10) * 1024 / LINE_BYTES / WAYS;
            state.sets = calloc(state.set_count, sizeof *state.sets);
        }
    }
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, instrument);
    qemu_plugin_register_vcpu_syscall_cb(plugin, watch_for_marks);
    return 0;
}
