/* Finding out what this machine is. */
#ifndef TERN_ENGINE_MACHINE_H
#define TERN_ENGINE_MACHINE_H

#include "board/profile.h"

/* Gives the built-in profile that suits it, and a static text that says how it was recognised. Asking the GPU starts
 * CUDA, so on a PC that is done only if `may_use_cuda`. */
tern_status tern_recognise_board(bool may_use_cuda, tern_board *board, const char **how, tern_error *error);

#endif
