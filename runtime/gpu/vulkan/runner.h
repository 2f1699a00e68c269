/* The Vulkan back end's state, shared by its loading, its recording and its tuning. */
#ifndef TERN_GPU_VULKAN_RUNNER_H
#define TERN_GPU_VULKAN_RUNNER_H

#include "gpu/vulkan/pipelines.h"

/* The commands of one run. Each part is a submission of its own, so that none lasts long enough for a driver's
 * watchdog. A zeroed recording is empty. */
typedef struct tern_vulkan_recording {
    VkCommandBuffer *parts;
    int part_count;
} tern_vulkan_recording;

/* A program that is ready to run. In the timed recording no steps overlap. */
typedef struct tern_vulkan_executable {
    tern_vulkan_pipelines pipelines;
    tern_vulkan_recording plain, timed;
} tern_vulkan_executable;

/* A caller's frame, and the commands that copy it into the inputs. */
typedef struct tern_vulkan_import {
    tern_vulkan_buffer buffer;
    VkCommandBuffer copy;
    int port;
    bool is_chosen;
    struct tern_vulkan_import *next;
} tern_vulkan_import;

typedef struct tern_vulkan_runner {
    tern_runner base;
    tern_vulkan_device device;
    tern_settings settings;
    tern_vulkan_buffer spaces[TERN_SPACE_COUNT], staging;
    /* What the host writes and reads. A GPU that shares the host's memory uses these in place of two of the spaces. */
    tern_vulkan_buffer host_inputs, host_outputs;
    bool shares_memory;
    char **port_addresses;
    tern_vulkan_import *imports;
    tern_vulkan_executable executable;
    tern_vulkan_executable candidates[TERN_MOST_VARIANTS]; /* The autotuner's candidates. */

    VkQueryPool timestamps; /* One before the first step, and one after each; or none, if the device has none. */
    uint64_t *ticks;
    int step_count;
    double *step_ms;
    VkResult failure; /* Once set, nothing more is submitted. */
} tern_vulkan_runner;

/* ---- recording.c ---- */

/* Compiles and records a program. Destroy the executable afterwards, even if this fails. */
tern_status tern_vulkan_build(tern_vulkan_runner *runner, const tern_plan *plan, const tern_gpu_program *program,
                              tern_vulkan_executable *executable, tern_error *error);

/* Leaves the executable zeroed. What a hung device still uses is left to the driver. */
void tern_vulkan_destroy(const tern_vulkan_device *device, tern_vulkan_executable *executable);

/* Gives each step's time, once a timed recording has ended. */
VkResult tern_vulkan_read_timestamps(const tern_vulkan_runner *runner, double *step_ms);

/* ---- imports.c ---- */

tern_status tern_vulkan_import_frame(tern_runner *runner, tern_frame_import *frame, tern_error *error);
void tern_vulkan_use_frame(tern_runner *runner, int port, const tern_frame_import *frame);

/* Submits the copies that the next run needs. */
VkResult tern_vulkan_fetch_frames(const tern_vulkan_runner *runner);

void tern_vulkan_free_imports(tern_vulkan_runner *runner);

/* ---- tuning.c ---- */

/* For each step, the fastest of its variants; or NULL where rules choose. The weights must have been uploaded. */
const int *tern_vulkan_tune(tern_job *job, tern_vulkan_runner *runner, const tern_verified_plan *plan,
                            const tern_gpu_program *program);

#endif
