/* Warnings that an engine gives right results, but more slowly than its user would expect. */
#ifndef TERN_ENGINE_WARNINGS_H
#define TERN_ENGINE_WARNINGS_H

#include "engine/choice.h"

/* Why a back end of the profile was passed over, in the job's pool; or NULL if nobody would expect it to be used. */
const char *tern_warn_of_passing_over(tern_job *job, const tern_choice *choice, tern_device_kind kind, bool had_opened,
                                      const char *problem);

/* Which kernels gave way to slower ones; or NULL if none did. */
const char *tern_warn_of_fallbacks(tern_job *job, const tern_runner *runner, const tern_engine_info *info);

#endif
