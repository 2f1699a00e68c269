/* XNNPACK shares out its loops through pthreadpool's interface, whose own threads all wait for the slowest. So tern
 * implements that interface on its own pool. */
#ifndef TERN_CPU_THREADS_XNNPACK_THREADS_H
#define TERN_CPU_THREADS_XNNPACK_THREADS_H

#include "cpu/threads/thread_pool.h"
#include <pthreadpool.h>

/* The pool as XNNPACK takes it. NULL stays NULL. */
pthreadpool_t tern_cpu_pool_for_xnnpack(tern_thread_pool *pool);

#endif
