/* Telling the user how far a long load is. A short one prints nothing. */
#ifndef TERN_COMMON_PROGRESS_H
#define TERN_COMMON_PROGRESS_H

#include "tern/tern.h"

/* A tern_progress_callback. From then on, a thread prints the latest progress to stderr every few seconds. */
void note_progress(const tern_progress *progress, void *context);

/* Call this once the engine has been created. */
void end_progress(void);

#endif
