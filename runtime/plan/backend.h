/* What a back end gives the engine. Every slot is required. */
#ifndef TERN_PLAN_BACKEND_H
#define TERN_PLAN_BACKEND_H

#include "base/cache.h"
#include "base/cores.h"
#include "plan/verify.h"

/* What a profile may say of an Arm processor, and of a GPU's Vulkan driver. */
enum { TERN_CPU_NEON = 1, TERN_CPU_FP16 = 2, TERN_CPU_DOT_PRODUCTS = 4, TERN_CPU_I8MM = 8, TERN_CPU_IN_ORDER = 16 };
enum {
    TERN_VULKAN_FP16_STORAGE = 1,
    TERN_VULKAN_FP16_ARITHMETIC = 2,
    TERN_VULKAN_DOT_PRODUCTS = 4,
    TERN_VULKAN_MOBILE = 8,
    TERN_VULKAN_SHUFFLES = 16
};

/* A board as its profile describes it, to plan for it without opening a device. What the profile omits is 0. */
typedef struct tern_hardware {
    unsigned cpu_features;
    int core_count;
    int sm;              /* The compute capability of its CUDA GPU, as 87 for sm_87. */
    int multiprocessors; /* Of that GPU. */
    bool has_vulkan_features;
    unsigned vulkan_features;
    int64_t vulkan_range; /* The most bytes in one binding. */
} tern_hardware;

/* The caller's options, with the board's defaults filled in. */
typedef struct tern_settings {
    tern_precision precision;
    int threads;
    bool pinned; /* Whether `cores` was asked for, rather than inherited. */
    cpu_set_t cores;
    bool background;
    bool xnnpack_only;
    bool times_convolutions; /* Whether the CPU may time its own against XNNPACK's, given a cache. */
    bool is_in_order;        /* Whether all of `cores` are. */
    bool has_int8;           /* Whether the model has int8 GEMMs. */
    bool has_matmuls;        /* Whether it multiplies many rows by a constant matrix, as a transformer does. */
    bool reads_arena;        /* Whether read_arena() will be called. */
    bool named;              /* Whether the caller named the back end. */
    tern_priority priority;
    tern_cudnn_use cudnn; /* The default has been resolved to one of the other choices. */
    tern_cache *cache;    /* NULL if the caller wants none. Valid only during the call that is given it. */
    tern_hardware hardware;
    tern_tuning tuning;
    tern_progress_callback *progress; /* May be NULL. */
    void *progress_context;
} tern_settings;

static inline void tern_report_progress(const tern_settings *settings, const char *task, int done, int total) {
    if (settings->progress) {
        settings->progress(&(tern_progress){task, done, total}, settings->progress_context);
    }
}

/* One plan, made ready to run. It holds the plan's tables, but not its weights, its arena or its state. Back ends put
 * this first in a larger struct. */
typedef struct tern_executable {
    struct tern_executable *next; /* In its runner's list. */
} tern_executable;

/* An open device, with the one arena and the one state that all its executables share. Back ends put this first in a
 * larger struct. */
typedef struct tern_runner {
    char device_name[128];
    char details[768];
    bool software_gpu;
    bool survives_fork; /* Only if it has no threads and no driver. */
    bool lacks_kernels; /* Whether the FP16 or int8 kernels did not load. `details` says why. */
    bool is_hung;       /* Whether the device may never finish with the memory that it was given. */
    tern_executable *executables;
} tern_runner;

/* What preparing one plan takes, and what it reports. */
typedef struct tern_loading {
    const tern_verified_plan *plan;
    const tern_settings *settings; /* As when the runner was opened, but for the cache and the progress callback. */
    tern_pack *packs;              /* From list_packs(). */
    int pack_count;
    tern_lease *lease;  /* Its store is locked. */
    size_t spare_bytes; /* What the memory limit leaves beyond the plan and those packs. */
    /* If not NULL, the plan has the ports of this executable, which outlasts it. Otherwise it gets its own. */
    tern_executable *ports_owner;
    const size_t *port_bytes; /* How much of each port the plan uses. This lasts as long as the executable. */

    /* The back end sets these. */
    tern_executable *executable;
    const char **step_kernels; /* Has room for each step, for a static name in place of the planned kernel. */
    size_t workspace_bytes;    /* How much of `spare_bytes` a library took. */
    int fallback_count;
    char details[512];
} tern_loading;

/* Allocates a back end's executable, zeroed, and adds it to the runner's list and to `loading`. */
void *tern_add_executable(tern_job *job, tern_runner *runner, tern_loading *loading, size_t size);

/* Takes it off the list, and frees it. */
void tern_remove_executable(tern_runner *runner, tern_executable *executable);

typedef struct tern_submission {
    bool caller_waits;         /* Then the back end may do the work on the calling thread. */
    double *step_ms;           /* May be NULL. */
    const tern_stream *stream; /* On CUDA, the caller's; or NULL. */
} tern_submission;

/* The caller's memory, from which a port's frames may be read. */
typedef struct tern_frame_import {
    tern_buffer memory;
    size_t bytes;
    int port;
    int32_t spare_start; /* Of room in the port's own memory, for a device that has to copy. */
    /* The back end sets these. */
    int32_t start; /* Of the frame, among the bytes that the port has while this is in use. */
    void *state;
} tern_frame_import;

typedef struct tern_backend {
    /* What to plan for. `runner` is NULL if no device has been opened. */
    tern_target (*target)(tern_job *job, const tern_settings *settings, const tern_runner *runner);

    /* The weights and constants that a plan reads, in the pool of the digester's job. It needs no device. */
    tern_pack *(*list_packs)(tern_digester *digester, const tern_verified_plan *plan, int *count);

    /* TERN_BACKEND_UNAVAILABLE means that there is no driver or device. On failure nothing is held. If `sibling` is not
     * NULL, the two will share weights. Another thread may be using it. */
    tern_status (*open)(const tern_settings *settings, const tern_runner *sibling, tern_runner **runner,
                        tern_error *error);
    /* It must have no executables. */
    void (*close)(tern_runner *runner);

    /* Gives the arena a new size, and moves every executable there. The last run's outputs stay readable. A failure
     * changes nothing. */
    tern_status (*resize_arena)(tern_runner *runner, size_t bytes, tern_error *error);
    /* Packs whichever weights the store lacks, and makes the plan's tables. It keeps nothing of the plan, and leaves
     * the state and the other executables as they were. The arena must be large enough. Even after a failure, the
     * caller must unload any executable that it made, and end the lease. */
    tern_status (*prepare)(tern_runner *runner, tern_loading *loading, tern_error *error);
    /* Waits for any run first. */
    void (*unload)(tern_runner *runner, tern_executable *executable);
    /* For tern_lease_end(), with the runner as its context. */
    void (*free_weights)(void *runner, tern_weight_block *block);

    /* Chooses the executable that the calls below are about. It allocates nothing. */
    void (*use)(tern_runner *runner, tern_executable *executable);

    /* The host memory through which a port is written or read. */
    void *(*host_memory)(tern_runner *runner, int port);
    /* The engine has checked the buffer's device and size. NULL brings back the runner's own memory. */
    tern_status (*bind)(tern_runner *runner, int port, const tern_buffer *buffer, tern_error *error);

    /* Refuses memory that the device cannot read, with a message that follows "the buffer". It may allocate. */
    tern_status (*import_frame)(tern_runner *runner, tern_frame_import *import, tern_error *error);
    /* NULL brings back the runner's own memory. */
    void (*use_frame)(tern_runner *runner, int port, const tern_frame_import *import);
    /* Undoes import_frame(), for one that is not in use. */
    void (*release_frame)(tern_runner *runner, const tern_frame_import *import);

    /* Copies bytes out of the arena, between runs. */
    tern_status (*read_arena)(tern_runner *runner, size_t offset, size_t size, void *to, tern_error *error);

    tern_status (*submit)(tern_runner *runner, const tern_submission *submission, tern_error *error);
    tern_status (*wait)(tern_runner *runner, uint64_t timeout_ns, tern_error *error);
} tern_backend;

#endif
