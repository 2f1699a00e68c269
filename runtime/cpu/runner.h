/* The CPU back end's state, shared by its loading and its runs. */
#ifndef TERN_CPU_RUNNER_H
#define TERN_CPU_RUNNER_H

#include "cpu/task.h"
#include "cpu/threads/worker.h"

enum { TERN_CPU_ALIGNMENT = 64 };

/* Where a buffer is. The arena moves when it grows, and a port when it is bound, so the start of its region is looked
 * up in each run. */
typedef struct tern_cpu_place {
    char *const *region;
    size_t offset;
} tern_cpu_place;

typedef struct tern_cpu_port {
    char *address;       /* Where runs find it now. */
    char *input_memory;  /* NULL for an output, which lies in the arena unless it is bound. */
    size_t arena_offset; /* Of such an output, in the executable that is in use. */
    bool is_bound;
} tern_cpu_port;

typedef struct tern_cpu_executable {
    tern_executable base;
    tern_cpu_task *tasks;
    int task_count;
    tern_cpu_place *places; /* By buffer. */

    tern_cpu_port *ports;
    bool owns_ports;
    char *inputs; /* The memory of the input ports, if it owns them. */
    /* The plan's outputs: the number of each one's port, and its offset in the arena. */
    struct tern_cpu_output {
        int port;
        size_t arena_offset;
    } *outputs;
    int output_count;
} tern_cpu_executable;

typedef struct tern_cpu_runner {
    tern_runner base;
    tern_settings settings;
    tern_cpu_options options;
    tern_worker worker;
    bool in_background;                  /* Whether the worker has the current run. */
    double *step_ms;                     /* Where the current run records the time of each step, or NULL. */
    bool wants_crop[1 + TERN_MAX_CROPS]; /* In the current run, by tern_step.crop. */

    char *arena;
    size_t arena_bytes;
    char *state;
    tern_cpu_executable *current;
} tern_cpu_runner;

/* ---- backend.c ---- */

const tern_cpu_primitive *tern_cpu_method_for(const tern_step *step, const tern_cpu_options *options);

/* ---- described.c ---- */

/* Replaces the options' kernels with ones that can be planned for, but not run. */
void tern_cpu_describe_kernels(tern_job *job, unsigned features, tern_cpu_options *options);

/* ---- reuse.c ---- */

int tern_cpu_method_for_reuse(const tern_step *step, const tern_target *target);

/* ---- contest.c ---- */

/* Returns NULL unless the settings ask for convolutions to be timed. */
struct tern_cpu_timing *tern_cpu_begin_timing(tern_job *job, const tern_settings *settings);

/* Whether XNNPACK may yet be given a step that has a method of tern's own. */
bool tern_cpu_is_contested(const tern_step *step, const tern_cpu_options *options);

/* Decides such a step. */
bool tern_cpu_xnnpack_wins(const tern_step *step, const tern_target *target);

/* ---- loading.c ---- */

/* Aligned memory for tensors, which the caller frees; or NULL. Its pages are not touched. */
char *tern_cpu_allocate(size_t bytes);

/* The key under which the store has a step's packed weights. */
tern_digest tern_cpu_weights_key(tern_digester *digester, const tern_step *step);

tern_pack *tern_cpu_list_packs(tern_digester *digester, const tern_verified_plan *verified, int *count);
tern_status tern_cpu_prepare(tern_runner *runner, tern_loading *loading, tern_error *error);
void tern_cpu_unload(tern_runner *runner, tern_executable *base);

#endif
