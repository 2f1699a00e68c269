/* One step of a plan on seeded noise, so that a back end can check a tuned kernel against the plain one.
 *
 * The weights are noise too. So a verdict holds for every layer of the same shape, and no faint weights or large bias
 * can hide an error. The back end supplies the memory, and runs the kernels. */
#ifndef TERN_GPU_TRIAL_H
#define TERN_GPU_TRIAL_H

#include "gpu/program.h"

/* Memory from the job's pool that is used again and again. Zero is empty. */
typedef struct tern_gpu_room {
    void *data;
    int64_t bytes;
} tern_gpu_room;

/* Makes sure of `bytes`. Returns whether that took new memory, which loses the contents. */
bool tern_gpu_grow_room(tern_job *job, tern_gpu_room *room, int64_t bytes);

/* Set the first two members, and leave the rest as zero. */
typedef struct tern_gpu_trial {
    tern_job *job;
    const tern_plan *plan;

    tern_step step; /* With noise for its weights and bias. */
    tern_array weights;
    tern_array bias;
    float scale;            /* Of those weights. */
    tern_gpu_room noise[3]; /* By the size of an element. */
} tern_gpu_trial;

/* A step's epilogue, with any clamp widened to let most sums through, since a tight one would hide errors. */
tern_epilogue tern_gpu_revealing_epilogue(const tern_step *step);

/* Sets `trial->step` to the plan's step of this index, with this epilogue. */
void tern_gpu_select_trial(tern_gpu_trial *trial, int index, tern_epilogue epilogue);

/* From an operand's lowest element to its highest. */
typedef struct tern_gpu_span {
    int buffer;
    int64_t offset; /* In bytes, from the buffer's start. */
    int64_t count, bytes;
} tern_gpu_span;

tern_gpu_span tern_gpu_span_of(const tern_operand *operand);

/* Puts values in a span of the back end's memory. */
typedef void tern_gpu_span_writer(void *context, tern_gpu_span span, const void *values);

/* Fills the step's operands with the same noise each time. Constants keep their values. */
void tern_gpu_seed_operands(tern_gpu_trial *trial, tern_gpu_span_writer *write_span, void *context);

/* Compares two copies of the span of the step's first output. */
bool tern_gpu_results_agree(const tern_gpu_trial *trial, tern_precision precision, const void *expected_values,
                            const void *actual_values);

#endif
