/* Adds a second model to a detector's graph, to run on a crop of each of the best boxes. */
#ifndef TERN_ENGINE_SECOND_STAGE_H
#define TERN_ENGINE_SECOND_STAGE_H

#include "vision/heads.h"

/* The options for importing the detector, whose `fp32_nodes` must not name the second model's. */
const tern_engine_options *tern_options_for_first_stage(tern_job *job, const tern_model *model,
                                                        const tern_engine_options *options);

/* Call it after the detector's last output has been added. It completes `detector->info`. */
void tern_add_second_stage(tern_head_source *detector, const tern_engine_options *options);

#endif
