/* Engines with an input that is fed from frames. */
#ifndef TERN_CLI_FRAMING_H
#define TERN_CLI_FRAMING_H

#include "common/loaded.h"

/* The layout of raw frames, from --frame, --colour and --gstreamer. */
tern_frame_layout stream_layout(const arguments *args);

/* The preparation that ImageNet's classifiers take, with a centre crop. */
const tern_preparation *usual_for_classifiers(void);

/* Finds the model's head and preparation, as the arguments settle them, for frames of a layout. `usual` is the
 * preparation for a model with no head that says nothing of its pictures, and may be NULL. The preparation's basis
 * is TERN_BASIS_NONE if it is still in doubt. */
tern_status find_vision(const arguments *args, const tern_model *model, int input, tern_frame_layout layout,
                        const tern_preparation *usual, tern_head_info *head, tern_error *error);

/* Loads an engine whose first input takes frames, prepared as find_vision() says. */
loaded load_for_frames(const arguments *args, tern_frame_layout layout, const tern_preparation *usual);

/* As load(), but an input is fed from frames with --frame, or if its file is a picture; and --head adds one. */
loaded load_as_asked(const arguments *args, bool needs_files);

#endif
