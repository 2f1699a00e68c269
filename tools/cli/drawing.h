/* Drawing results on a picture. Each class, or each track, has a colour. */
#ifndef TERN_CLI_DRAWING_H
#define TERN_CLI_DRAWING_H

#include "picture.h"
#include "tern/track.h"

/* `rotated` may be NULL. */
void draw_detection(const picture *p, const tern_detection *detection, const tern_rotated_box *rotated,
                    const char *label);
void draw_track(const picture *p, const tern_track *track, const char *label);

/* A line between two points, each of which is x and then y. */
void draw_stretch_of_trail(const picture *p, const float *from, const float *to, int64_t id);

void draw_key_points(const picture *p, const tern_key_point *points, int count, int class_index);

/* The masks and maps have `pitch` values in a row. */
void draw_mask(const picture *p, const uint8_t *mask, int pitch, int class_index);
void draw_classes(const picture *p, const float *classes, int pitch);
void draw_depths(const picture *p, const float *depths, int pitch, float least, float most);

/* Converts a raw frame of the picture's size. */
void draw_frame(const picture *p, const tern_frame_layout *layout, const uint8_t *frame);

#endif
