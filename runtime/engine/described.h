/* Fills in what a caller's options leave open, from a model's description or metadata. */
#ifndef TERN_ENGINE_DESCRIBED_H
#define TERN_ENGINE_DESCRIBED_H

#include "vision/description.h"

/* Returns a copy of the options in which the open sizes of pictures are filled in. With vision options, it has the
 * description's constants and states too. What the caller gave always wins. */
const tern_engine_options *tern_complete_options(tern_job *job, const tern_model *model,
                                                 const tern_description *description, const tern_engine_options *given);

/* Whether the engine tells this input the picture's size, unless the options give it a value. */
bool tern_feeds_size(const tern_engine_options *options, const tern_tensor_info *input);

#endif
