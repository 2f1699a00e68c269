/* Autotuning: runs several ways to do one step on the device, to see which agree and which is fastest.
 *
 * The step's operands and weights are seeded noise; see gpu/trial.h. Tuning uses the engine's arena and the plan's
 * ports. Other plans may be using the weights and the state, so it has memory of its own for those:
 *
 *     trial memory:  | one step's weights | its tables | state |
 */
#ifndef TERN_GPU_CUDA_AUTOTUNE_H
#define TERN_GPU_CUDA_AUTOTUNE_H

#include "gpu/cuda/schedule.h"
#include "gpu/cuda/weights.h"

/* One way to do the step. */
typedef struct tern_cuda_candidate {
    const tern_gpu_program *program;
    tern_cuda_task *tasks;
    int task_count;
} tern_cuda_candidate;

/* Set the first six members, and leave the rest as zero. */
typedef struct tern_cuda_tuner {
    tern_job *job;
    const tern_plan *plan;
    const tern_gpu_program *program; /* With each step's first variant. */
    const tern_settings *settings;
    tern_cuda_schedule *schedule;
    const CUdeviceptr *constants; /* The address of each, which has been uploaded. */

    /* Where the candidates' memory is. The weights of the step that is being tuned start at `trial_weights`. */
    tern_cuda_addresses addresses;
    CUdeviceptr trial_weights;

    int index; /* Of the step that is being tuned. */
    tern_gpu_trial trial;
    tern_cuda_candidate candidates[TERN_MOST_CANDIDATES];
    int candidate_count;
    tern_gpu_room expected; /* The trusted variant's result. */
    tern_gpu_room actual;   /* A candidate's result. */
    tern_gpu_room staging;  /* Where constants are packed before they are uploaded. */
    double busy_ms;         /* How long the device has been warming up. */
} tern_cuda_tuner;

typedef enum tern_cuda_outcome { TERN_AGREES, TERN_DISAGREES, TERN_DOES_NOT_START } tern_cuda_outcome;

/* Reserves the trial memory, which tern_cuda_end_tuning() frees. */
void tern_cuda_begin_tuning(tern_cuda_tuner *tuner);

/* Selects a step, with this epilogue, and runs the variant that the others must agree with. */
void tern_cuda_begin_comparison(tern_cuda_tuner *tuner, int index, tern_epilogue epilogue, int trusted_variant);

/* Gives a variant's tasks. Its weights are uploaded, unless the last variant's serve. */
tern_cuda_candidate tern_cuda_candidate_for(tern_cuda_tuner *tuner, int variant, bool has_own_weights);

/* Runs a candidate as a graph, as a run would. If it agrees, it joins those to be timed. */
tern_cuda_outcome tern_cuda_try(tern_cuda_tuner *tuner, tern_cuda_candidate candidate);

/* Times the candidates that agreed, and returns the index of the fastest among them. They all run on the weights
 * that were uploaded last. */
int tern_cuda_fastest(tern_cuda_tuner *tuner);

/* Where an operand's first element is, if it is in the engine's own memory. */
CUdeviceptr tern_cuda_operand_address(const tern_cuda_tuner *tuner, const tern_operand *operand);

#endif
