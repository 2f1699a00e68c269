/* The picture that a command draws its results on, and where --output sends that. */
#ifndef TERN_CLI_CANVAS_H
#define TERN_CLI_CANVAS_H

#include "camera.h"

/* Checks --output, before any long work. For raw frames, it then turns standard output into their stream. */
void open_canvas_output(const arguments *args);

/* The frame that has just run, as RGB; or NULL without --output. It lasts until finish_canvas(). */
const picture *begin_canvas(const camera *c, const arguments *args);

void finish_canvas(const camera *c, const arguments *args);

#endif
