/* From frames, as cameras lay them out, to the `image` primitive. Mistakes stop the job. */
#ifndef TERN_VISION_FRAMES_H
#define TERN_VISION_FRAMES_H

#include "graph/build.h"
#include "tern/vision.h"

enum { TERN_FRAME_ALIGNMENT = 4096 };

/* `input` is [channels, height, width]. */
tern_image_params tern_image_params_for(tern_job *job, const tern_frame_layout *layout,
                                        const tern_preparation *preparation, const int *input);

/* A model that takes integers does its own scaling, so it gets plain levels. */
tern_preparation tern_preparation_for_type(tern_preparation usual, tern_type type);

/* The axis of the channels in a model's input, 1 or 3; or 0 if it is not an image. */
int tern_channel_axis(const tern_shape *shape);

/* Adds the frame buffers of one input to the graph. Returns what the model takes, and in `*rows` how each row of the
 * batch is made. */
tern_value *tern_add_frames(tern_graph *graph, const tern_vision *vision, int frame, tern_type type,
                            const tern_shape *shape, const tern_image_params **rows);

#endif
