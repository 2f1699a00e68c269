/* What a back end gives the engine. Every slot is required. */
#ifndef TERN_PLAN_BACKEND_H
#define TERN_PLAN_BACKEND_H

#include "base/cache.h"
#include "base/cores.h"
#include "plan/verify.h"

/* The caller's options, with the board's defaults filled in. */
typedef struct tern_settings {
    tern_precision precision;
    int threads;
    bool pinned; /* Whether `cores` was asked for, rather than inherited. */
    cpu_set_t cores;
    bool background;
    bool xnnpack_only;
    bool has_int8;    /* Whether the model has int8 GEMMs. */
    bool reads_arena; /* Whether read_arena() will be called. */
    bool named;       /* Whether the caller named the back end. */
    tern_priority priority;
    tern_cudnn_use cudnn; /* The default has been resolved to one of the other choices. */
    tern_cache *cache;    /* NULL if the caller wants none. Valid until the back end has prepared. */
    int sm;               /* The compute capability of the board's CUDA GPU, to plan without opening it; or 0. */
    tern_tuning tuning;
    tern_progress_callback *progress; /* May be NULL. */
    void *progress_context;
} tern_settings;

static inline void tern_report_progress(const tern_settings *settings, const char *task, int done, int total) {
    if (settings->progress) {
        settings->progress(&(tern_progress){task, done, total}, settings->progress_context);
    }
}

/* An open device and, once prepared, one plan made ready to run on it. Back ends put this first in a larger struct. */
typedef struct tern_runner {
    char device_name[128];
    char details[768];
    bool software_gpu;
    bool survives_fork;     /* Only if it has no threads and no driver. */
    size_t spare_bytes;     /* What the memory limit leaves beyond the plan. The engine sets it before preparing. */
    size_t workspace_bytes; /* How much of that the back end took. */
    int fallback_count;
    bool lacks_kernels;        /* Whether the FP16 or int8 kernels did not load. `details` says why. */
    const char **step_kernels; /* If not NULL, for each step a static name in place of the planned kernel, or NULL. */
} tern_runner;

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

    /* TERN_BACKEND_UNAVAILABLE means that there is no driver or device. On failure nothing is held. */
    tern_status (*open)(const tern_settings *settings, tern_runner **runner, tern_error *error);
    /* The last call that may allocate. It keeps nothing of the plan. After a failure the runner can only be closed. */
    tern_status (*prepare)(tern_runner *runner, const tern_verified_plan *plan, tern_error *error);
    /* Waits for any run first. */
    void (*close)(tern_runner *runner);

    /* Ports are the plan's first buffers. This is the host memory through which one is written or read. */
    void *(*host_memory)(tern_runner *runner, int port);
    /* The engine has checked the buffer's device and size. NULL brings back the runner's own memory. */
    tern_status (*bind)(tern_runner *runner, int port, const tern_buffer *buffer, tern_error *error);

    /* Refuses memory that the device cannot read, with a message that follows "the buffer". It may allocate. */
    tern_status (*import_frame)(tern_runner *runner, tern_frame_import *import, tern_error *error);
    /* NULL brings back the runner's own memory. */
    void (*use_frame)(tern_runner *runner, int port, const tern_frame_import *import);

    /* Copies bytes out of the arena, between runs. */
    tern_status (*read_arena)(tern_runner *runner, size_t offset, size_t size, void *to, tern_error *error);

    tern_status (*submit)(tern_runner *runner, const tern_submission *submission, tern_error *error);
    tern_status (*wait)(tern_runner *runner, uint64_t timeout_ns, tern_error *error);
} tern_backend;

#endif
