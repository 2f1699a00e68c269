/* From frames, as cameras lay them out, to the `image` primitive. Mistakes stop the job. */
#ifndef TERN_VISION_FRAMES_H
#define TERN_VISION_FRAMES_H

#include "graph/build.h"
#include "tern/vision.h"

enum { TERN_FRAME_ALIGNMENT = 4096 };

/* `input` is [channels, height, width]. */
tern_image_params tern_image_params_for(tern_job *job, const tern_frame_layout *layout,
                                        const tern_preparation *preparation, const int *input);

/* Where a part of a frame goes in an input whose `size` is [height, width]. */
tern_image_window tern_fit_window(const tern_preparation *preparation, const int *size, tern_rectangle part);

/* The same preparation, for levels with another number of bits. */
tern_preparation tern_preparation_at_depth(tern_preparation preparation, int from_bits, int to_bits);

/* A model that takes integers does its own scaling, so it gets plain levels. For any other, 16-bit levels get the range
 * that 8-bit ones would. */
tern_preparation tern_preparation_for(tern_preparation usual, tern_pixel_format format, tern_type type);

/* The axis of the channels in a model's input, 1 or 3; or 0 if it is not an image. */
int tern_channel_axis(const tern_shape *shape);

/* Joins a result of `image` for each row of the batch, into a model's input of this type and shape. */
tern_value *tern_images_as_input(tern_graph *graph, tern_value *const *images, tern_type type, const tern_shape *shape);

typedef struct tern_frame_row {
    int port; /* Among the graph's inputs. */
    tern_value *image;
} tern_frame_row;

typedef struct tern_frames {
    const tern_frame_input *input;
    tern_value *value; /* What the model takes. */
    tern_frame_row *rows;
    int row_count;
} tern_frames;

/* Adds the frame buffers of one input to the graph. */
tern_frames tern_add_frames(tern_graph *graph, const tern_vision *vision, int frame, tern_type type,
                            const tern_shape *shape);

const tern_frame_layout *tern_layout_of(const tern_frame_input *input, int row);

/* Each row needs this call. Its preparation may follow from the head, which is known only after the import. */
void tern_prepare_row(tern_graph *graph, const tern_frames *frames, int row, tern_preparation preparation);

#endif
