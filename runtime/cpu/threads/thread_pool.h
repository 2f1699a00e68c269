/* A work-stealing pool of threads, which help the one that leads a run.
 *
 * Work is cut into shares, and each thread is offered a range of them. A thread that finishes its own steals from the
 * end of the others'. The leader waits only for shares that have been taken, so a thread that has lost its core holds
 * up no more than the one that it is working on. Nobody spins for more than some tens of microseconds. */
#ifndef TERN_CPU_THREADS_THREAD_POOL_H
#define TERN_CPU_THREADS_THREAD_POOL_H

#include "base/cores.h"
#include <stdint.h>

typedef struct tern_thread_pool tern_thread_pool;

/* Starts `threads - 1` helpers. Helper i keeps to share i of `cores`; see tern_cores_share().
 * Returns NULL if memory or threads run out. */
tern_thread_pool *tern_thread_pool_create(int threads, const cpu_set_t *cores, int leaders_core);

/* NULL is allowed. */
void tern_thread_pool_destroy(tern_thread_pool *pool);

/* Counting the leader. A NULL pool has 1. */
int tern_thread_pool_size(const tern_thread_pool *pool);

/* Does items `begin` to `end - 1`. The leader is thread 0. */
typedef void tern_thread_work(const void *context, int64_t begin, int64_t end, int thread);

/* Returns when all `count` items are done. One thread at a time may lead. With a NULL pool it does them all itself. */
void tern_thread_pool_run(tern_thread_pool *pool, tern_thread_work *work, const void *context, int64_t count);

#endif
