/* What a plan tells its user. */
#ifndef TERN_PLAN_DESCRIBE_H
#define TERN_PLAN_DESCRIBE_H

#include "plan/plan.h"

/* The texts are copied into the job's pool. */
tern_step_info tern_describe_step(tern_job *job, const tern_step *step);

/* Fills in the counts of steps and launches, and the sizes of all but the weights. They must start as zero. */
void tern_describe_plan(const tern_plan *plan, tern_engine_info *info);

/* Twice the multiply-adds of a dense layer, attention or a recurrent layer; 0 for any other step. */
uint64_t tern_step_flops(const tern_step *step);

#endif
