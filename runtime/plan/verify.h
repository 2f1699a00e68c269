/* The last check before a back end sees a plan. It trusts nothing that the planner worked out. */
#ifndef TERN_PLAN_VERIFY_H
#define TERN_PLAN_VERIFY_H

#include "plan/plan.h"

/* Only tern_verify() makes one, and back ends take nothing else. */
typedef struct tern_verified_plan tern_verified_plan;

/* Checks every operand of every step: that it is on the target's device, in bounds, aligned and laid out as the back
 * end needs; that each element is written once, before it is read; and that no live buffers overlap.
 * A failure stops the job with TERN_INTERNAL_ERROR. */
const tern_verified_plan *tern_verify(tern_job *job, const tern_plan *plan);

const tern_plan *tern_verified(const tern_verified_plan *verified);

#endif
