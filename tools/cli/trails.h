/* The paths that tracked objects have taken. */
#ifndef TERN_CLI_TRAILS_H
#define TERN_CLI_TRAILS_H

#include "picture.h"
#include "tern/track.h"

/* Call it for every frame, with all the tracks. It adds to the trail of each that was seen, and draws that. */
void draw_trails(const picture *canvas, const tern_track *tracks, int count);

#endif
