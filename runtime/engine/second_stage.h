/* Adds a second model to a detector's graph, to run on a crop of each of the best boxes. */
#ifndef TERN_ENGINE_SECOND_STAGE_H
#define TERN_ENGINE_SECOND_STAGE_H

#include "vision/heads.h"

/* Call it after the detector's last output has been added. It completes `detector->info`. */
void tern_add_second_stage(tern_head_source *detector, const tern_engine_options *options);

#endif
