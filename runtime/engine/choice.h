/* Turns the caller's options and the board's profile into a list of back ends to try, and their settings. */
#ifndef TERN_ENGINE_CHOICE_H
#define TERN_ENGINE_CHOICE_H

#include "board/profile.h"
#include "plan/backend.h"

typedef struct tern_choice {
    tern_board board;      /* Its back ends and memory budget are replaced by the caller's, if given. */
    const char *how_known; /* How the board was recognised; or NULL if the caller chose it. */
    tern_settings settings;
} tern_choice;

tern_status tern_choose(const tern_engine_options *options, tern_choice *choice, tern_error *error);

/* Whether a back end or board is neither NULL nor "auto". */
bool tern_is_named(const char *name);

/* NULL if this build does not have it. */
const tern_backend *tern_backend_of(tern_device_kind kind);

tern_status tern_check_options(const tern_engine_options *options, tern_error *error);

#endif
