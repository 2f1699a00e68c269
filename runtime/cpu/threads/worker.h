/* The threads of one engine: a leader that runs frames in the background, and the pool that helps it. */
#ifndef TERN_CPU_THREADS_WORKER_H
#define TERN_CPU_THREADS_WORKER_H

#include "cpu/threads/thread_pool.h"
#include "plan/backend.h"
#include <pthread.h>

/* A worker of all zeros has not been started. */
typedef struct tern_worker {
    bool started;
    tern_thread_pool *pool; /* NULL with one thread. */

    tern_settings settings;
    void (*frame)(void *context);
    void *context;
    pthread_t leader;
    int creators_core;      /* Where the thread that started the worker was running. */
    pthread_mutex_t lock;   /* Guards the two flags. */
    pthread_cond_t changed; /* Broadcast when either of them changes. */
    bool busy;              /* Whether the leader is starting up, or has a frame to finish. */
    bool stopping;
    tern_status start_status;
} tern_worker;

/* Returns once the threads exist. After a failure, the worker must still be stopped. */
tern_status tern_worker_start(tern_worker *worker, const tern_settings *settings, void (*frame)(void *), void *context,
                              tern_error *error);

/* Has the leader call `frame`. */
void tern_worker_submit(tern_worker *worker);

/* Waits for the frame, and returns whether it finished in time. */
bool tern_worker_wait(tern_worker *worker, uint64_t timeout_ns);

/* Waits for any frame, and then ends the threads. */
void tern_worker_stop(tern_worker *worker);

#endif
