/* Prints the progress of a long load, from a thread that wakes every few seconds. */
#include "progress.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

enum { SECONDS_BETWEEN_LINES = 3 };

/* The printing needs its own thread, because a driver may compile for a long time between two callbacks. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t ended;
    pthread_t printer;
    bool printing;
    tern_progress latest;
} state = {.lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER};

static void *print_now_and_then(void *unused) {
    const char *advice = "; with --cache FILE, this happens only once";
    struct timespec next;
    pthread_mutex_lock(&state.lock);
    while (state.printing) {
        clock_gettime(CLOCK_REALTIME, &next);
        next.tv_sec += SECONDS_BETWEEN_LINES;
        if (pthread_cond_timedwait(&state.ended, &state.lock, &next) != ETIMEDOUT) {
            continue;
        }
        fprintf(stderr, "tern: %s, %d of %d%s\n", state.latest.task, state.latest.done + 1, state.latest.total, advice);
        advice = "";
    }
    pthread_mutex_unlock(&state.lock);
    return unused;
}

void note_progress(const tern_progress *progress, void *context) {
    (void)context;
    pthread_mutex_lock(&state.lock);
    state.latest = *progress;
    if (!state.printing) {
        state.printing = pthread_create(&state.printer, NULL, print_now_and_then, NULL) == 0;
    }
    pthread_mutex_unlock(&state.lock);
}

void end_progress(void) {
    pthread_mutex_lock(&state.lock);
    bool was_printing = state.printing;
    state.printing = false;
    pthread_cond_signal(&state.ended);
    pthread_mutex_unlock(&state.lock);
    if (was_printing) {
        pthread_join(state.printer, NULL);
    }
}
