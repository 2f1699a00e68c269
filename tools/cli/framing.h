/* Engines with an input that is fed from frames. */
#ifndef TERN_CLI_FRAMING_H
#define TERN_CLI_FRAMING_H

#include "loaded.h"

/* As --frame and its companions describe it. */
tern_frame_layout stream_layout(const arguments *args);

/* For the model's first input. Its preparation is the head's, the model's own, or else `usual`; but for what the
 * arguments change. */
loaded load_for_frames(const arguments *args, tern_frame_layout layout, tern_preparation usual);

/* As load(), but an input is fed from frames with --frame, or if its file is a picture; and --head adds one. */
loaded load_as_asked(const arguments *args, bool needs_files);

#endif
