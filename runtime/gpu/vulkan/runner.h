/* The Vulkan back end's state, shared by its loading, its recording and its tuning. */
#ifndef TERN_GPU_VULKAN_RUNNER_H
#define TERN_GPU_VULKAN_RUNNER_H

#include "gpu/trial.h"
#include "gpu/vulkan/pipelines.h"

/* A caller's frame, and the commands that copy it into the inputs. */
typedef struct tern_vulkan_import {
    tern_vulkan_buffer buffer;
    VkCommandBuffer copy;
    int port;
    bool is_chosen;
    struct tern_vulkan_import *next;
} tern_vulkan_import;

/* A plan's inputs and outputs. A zeroed one is empty. */
typedef struct tern_vulkan_ports {
    tern_vulkan_buffer host_inputs, host_outputs; /* What the host writes and reads. */
    /* What kernels read and write. A GPU that shares the host's memory has neither, and uses the two above. */
    tern_vulkan_buffer device_inputs, device_outputs;
    char **addresses; /* Of each port, on the host. */
    tern_vulkan_import *imports;
} tern_vulkan_ports;

/* What is kept of a launch, so that it can be recorded again when the arena moves. */
typedef struct tern_vulkan_dispatch {
    tern_gpu_arguments arguments;
    /* By slot. The buffer is left as NULL for the arena, and the range as 0 for a slot that is not used. */
    VkDescriptorBufferInfo ranges[TERN_GPU_SLOTS];
    int step;
    int wave;
    double flops;
} tern_vulkan_dispatch;

/* The commands of one run. Each part is a submission of its own, so that none lasts long enough for a driver's
 * watchdog. A zeroed recording is empty. */
typedef struct tern_vulkan_recording {
    VkCommandBuffer *parts;
    int part_count;
} tern_vulkan_recording;

/* All that names the arena's buffer. In the timed recording no steps overlap. */
typedef struct tern_vulkan_commands {
    VkDescriptorPool descriptors;
    tern_vulkan_recording plain, timed;
} tern_vulkan_commands;

/* A program that is ready to run. A zeroed one is empty. */
typedef struct tern_vulkan_program {
    tern_vulkan_pipelines pipelines;
    tern_vulkan_dispatch *dispatches; /* As many as the pipelines have launches. */
    const tern_vulkan_ports *ports;
    tern_vulkan_commands commands;
    tern_vulkan_commands moved; /* For a new arena, until every program has them. */
    VkQueryPool timestamps;     /* One before the first step, and one after each; or none, if the device has none. */
    uint64_t *ticks;
    int step_count;
} tern_vulkan_program;

typedef struct tern_vulkan_executable {
    tern_executable base;
    tern_vulkan_program program;
    tern_vulkan_ports *ports; /* `own_ports`, or another executable's. */
    tern_vulkan_ports own_ports;
    const size_t *port_bytes;
} tern_vulkan_executable;

typedef struct tern_vulkan_runner {
    tern_runner base;
    tern_vulkan_device device;
    bool shares_memory; /* Whether the GPU has the host's memory. */
    bool reads_arena;
    tern_vulkan_buffer arena, state;
    tern_vulkan_executable *current;
    double *step_ms;
    VkResult failure; /* Once set, nothing more is submitted. */

    /* What loading holds. It is here so that it is released if the job stops. */
    tern_vulkan_buffer staging;
    tern_vulkan_buffer trial_state; /* The candidates run whole, so they must not be given the real one. */
    tern_vulkan_buffer check_memory;
    tern_vulkan_program candidates[TERN_MOST_VARIANTS];
} tern_vulkan_runner;

/* ---- loading.c ---- */

tern_status tern_vulkan_prepare(tern_runner *runner, tern_loading *loading, tern_error *error);
tern_status tern_vulkan_resize_arena(tern_runner *runner, size_t bytes, tern_error *error);
void tern_vulkan_unload(tern_runner *runner, tern_executable *base);
void tern_vulkan_free_weights(void *runner, tern_weight_block *block);

/* ---- recording.c ---- */

/* Compiles and records a lowering of the plan that is being loaded, whose packs have their places. Destroy the result
 * afterwards, even if this fails. */
tern_status tern_vulkan_build(const tern_vulkan_runner *runner, const tern_loading *loading,
                              const tern_gpu_program *lowered, const tern_vulkan_buffer *state,
                              tern_vulkan_program *program, tern_error *error);

/* Records a program for an arena. Destroy the commands afterwards, even if this fails. */
tern_status tern_vulkan_record(const tern_vulkan_runner *runner, const tern_vulkan_program *program,
                               const tern_vulkan_buffer *arena, tern_vulkan_commands *commands, tern_error *error);

/* These leave what they destroy zeroed. What a hung device still uses is left to the driver. */
void tern_vulkan_destroy_commands(const tern_vulkan_device *device, tern_vulkan_commands *commands);
void tern_vulkan_destroy(const tern_vulkan_device *device, tern_vulkan_program *program);

/* Gives each step's time, once a timed recording has ended. */
VkResult tern_vulkan_read_timestamps(const tern_vulkan_device *device, const tern_vulkan_program *program,
                                     double *step_ms);

/* ---- imports.c ---- */

tern_status tern_vulkan_import_frame(tern_runner *runner, tern_frame_import *frame, tern_error *error);
void tern_vulkan_use_frame(tern_runner *runner, int port, const tern_frame_import *frame);
void tern_vulkan_release_frame(tern_runner *runner, const tern_frame_import *frame);

/* Submits the copies that the next run needs. */
VkResult tern_vulkan_fetch_frames(const tern_vulkan_runner *runner);

void tern_vulkan_free_imports(const tern_vulkan_device *device, tern_vulkan_ports *ports);

/* ---- checking.c ---- */

/* Set the first four members, and leave the rest as zero. */
typedef struct tern_vulkan_checker {
    tern_job *job;
    tern_vulkan_runner *runner;
    const tern_loading *loading;     /* Its constants must have been uploaded. */
    const tern_gpu_program *program; /* With each step's first variant. */

    tern_gpu_trial trial;
    tern_plan moved; /* The plan, with the buffers of the step that is being checked moved into the check's memory. */
    tern_gpu_room expected, actual;
} tern_vulkan_checker;

void tern_vulkan_begin_checks(tern_vulkan_checker *checker);

/* Whether a variant of the step at `index` gives what the plain kernel does. */
bool tern_vulkan_variant_agrees(tern_vulkan_checker *checker, int index, int variant);

/* ---- tuning.c ---- */

/* For each step, the variant that timing or the rules choose, or TERN_VARIANT_PLAIN if that fails its check. A software
 * driver gets NULL, for the first of each. The weights must have been uploaded. */
const int *tern_vulkan_tune(tern_job *job, tern_vulkan_runner *runner, const tern_loading *loading,
                            const tern_gpu_program *program);

#endif
