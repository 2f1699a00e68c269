/* Which built-in profile suits this machine. */
#ifndef TERN_BOARD_RECOGNISE_H
#define TERN_BOARD_RECOGNISE_H

#include "base/file.h"
#include "board/profile.h"

/* `compatible` is the device tree's list of that name, each entry ending in a zero. A profile that lists modules wins
 * over one that has only the SoC. */
bool tern_board_from_device_tree(tern_bytes compatible, tern_board *board);

/* Takes the profile of a whole family, from an integrated GPU's architecture. */
bool tern_board_from_gpu(int sm, tern_board *board);

#endif
