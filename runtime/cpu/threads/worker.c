/* The leader's thread. It and its caller hand each frame back and forth with a mutex and a condition variable. */
#include "cpu/threads/worker.h"

#include <signal.h>
#include <string.h>
#include <time.h>

/* The kernel silently drops cores that the process may not use, so the set is read back. */
static bool pin_to_exactly(const cpu_set_t *cores) {
    cpu_set_t granted;
    return sched_setaffinity(0, sizeof *cores, cores) == 0 && sched_getaffinity(0, sizeof granted, &granted) == 0 &&
           CPU_EQUAL(&granted, cores);
}

/* The leader makes the pool, so that the helpers block signals as it does. Its own share of the cores has the one that
 * the engine's creator was on, since a caller that leads a run in its place is likely to be there. */
static tern_status set_up_leader(tern_worker *worker) {
    const tern_settings *settings = &worker->settings;
    if (settings->pinned && !pin_to_exactly(&settings->cores)) {
        return TERN_INVALID_ARGUMENT;
    }
    if (settings->threads == 1) {
        return TERN_OK;
    }
    cpu_set_t own = tern_cores_share(&settings->cores, worker->creators_core, 0, settings->threads);
    sched_setaffinity(0, sizeof own, &own);
    worker->pool = tern_thread_pool_create(settings->threads, &settings->cores, worker->creators_core);
    return worker->pool ? TERN_OK : TERN_OUT_OF_MEMORY;
}

/* The leader's thread: it reports that it is idle, waits for a frame, and runs it. */
static void *lead(void *context) {
    tern_worker *worker = context;
    worker->start_status = set_up_leader(worker);
    for (;;) {
        pthread_mutex_lock(&worker->lock);
        worker->busy = false;
        pthread_cond_broadcast(&worker->changed);
        while (!worker->busy && !worker->stopping) {
            pthread_cond_wait(&worker->changed, &worker->lock);
        }
        bool has_work = worker->busy;
        pthread_mutex_unlock(&worker->lock);
        if (!has_work) {
            return NULL;
        }
        worker->frame(worker->context);
    }
}

tern_status tern_worker_start(tern_worker *worker, const tern_settings *settings, void (*frame)(void *), void *context,
                              tern_error *error) {
    *worker = (tern_worker){.settings = *settings,
                            .frame = frame,
                            .context = context,
                            .creators_core = sched_getcpu(),
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .busy = true};
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&worker->changed, &attributes);
    pthread_condattr_destroy(&attributes);

    /* The application's signals are for its own threads, so the leader is made with all of them blocked. */
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int failure = pthread_create(&worker->leader, NULL, lead, worker);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (failure) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not start a thread: %s", strerror(failure));
    }

    worker->started = true;
    tern_worker_wait(worker, TERN_WAIT_FOREVER);
    if (worker->start_status == TERN_INVALID_ARGUMENT) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "some of the cores asked for are offline, absent or closed to this process; 'taskset -cp $$' "
                         "lists the usable ones");
    }
    if (worker->start_status != TERN_OK) {
        return tern_fail(error, worker->start_status, "could not start %d threads", settings->threads);
    }
    return TERN_OK;
}

static void raise_flag(tern_worker *worker, bool *flag) {
    pthread_mutex_lock(&worker->lock);
    *flag = true;
    pthread_cond_broadcast(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
}

void tern_worker_submit(tern_worker *worker) {
    raise_flag(worker, &worker->busy);
}

bool tern_worker_wait(tern_worker *worker, uint64_t timeout_ns) {
    const uint64_t second = 1000000000;
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    uint64_t nanoseconds = (uint64_t)deadline.tv_nsec + timeout_ns % second;
    deadline.tv_sec += (time_t)(timeout_ns / second + nanoseconds / second);
    deadline.tv_nsec = (long)(nanoseconds % second);

    pthread_mutex_lock(&worker->lock);
    bool timed_out = timeout_ns == 0;
    while (worker->busy && !timed_out) {
        int failure = timeout_ns == TERN_WAIT_FOREVER
                          ? pthread_cond_wait(&worker->changed, &worker->lock)
                          : pthread_cond_timedwait(&worker->changed, &worker->lock, &deadline);
        timed_out = failure != 0;
    }
    bool finished = !worker->busy;
    pthread_mutex_unlock(&worker->lock);
    return finished;
}

void tern_worker_stop(tern_worker *worker) {
    if (!worker->started) {
        return;
    }
    raise_flag(worker, &worker->stopping);
    pthread_join(worker->leader, NULL);
    tern_thread_pool_destroy(worker->pool);
    pthread_cond_destroy(&worker->changed);
}
