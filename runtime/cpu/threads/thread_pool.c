/* A fork-join pool with work stealing. Each thread's queue is a range of shares in one atomic word, which is changed by
 * compare-and-swap:
 *
 *     the owner takes here ->  | begin | ... | end - 1 |  <- other threads steal here
 *
 * A thread that must wait spins briefly, and then sleeps on a futex. */
#include "cpu/threads/thread_pool.h"

#include "base/clock.h"
#include "base/util.h"
#include "cpu/processor.h"
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SHARES_PER_THREAD = 8, CACHE_LINE = 64, NO_SHARE = -1 };

/* How long a waiting thread spins. It is longer than the gap between two steps, and about what it costs to wake a
 * thread. */
static const double SPIN_MS = 0.05;

/* The shares that nobody has taken yet. */
typedef struct range {
    uint16_t begin;
    uint16_t end;
} __attribute__((aligned(4))) range;

/* A number that threads can wait to see change. */
typedef struct signal_word {
    _Alignas(CACHE_LINE) atomic_int value;
    atomic_int sleepers; /* With none, a change needs no system call. */
} signal_word;

/* One thread of the pool. Member 0 is whichever thread leads, and uses only `offered`. */
typedef struct member {
    _Alignas(CACHE_LINE) _Atomic range offered;
    tern_thread_pool *pool;
    pthread_t thread;
    cpu_set_t cores;
} member;

struct tern_thread_pool {
    int size;         /* Counting the leader. */
    int helper_count; /* Those that have been started. */
    bool is_crowded;  /* Whether threads must share cores, so that spinning would only keep another from its work. */
    atomic_bool stopping;
    atomic_int leaders_core; /* A helper that finds itself on this core does not spin. */

    /* A helper reads these only while it holds a share, so they cannot change under it. */
    tern_thread_work *work;
    const void *context;
    int64_t count;
    int64_t shares;

    signal_word round;      /* It goes up when there is new work, or when the pool stops. Helpers wait on it. */
    signal_word unfinished; /* The shares of this round that are not done yet. The leader waits on it. */
    member members[];
};

static void wake_sleepers(signal_word *word) {
    if (word->sleepers) {
        syscall(SYS_futex, &word->value, FUTEX_WAKE_PRIVATE, INT32_MAX);
    }
}

static void await_change(signal_word *word, int old_value, bool may_spin) {
    for (double end = tern_clock_ms() + SPIN_MS; may_spin && tern_clock_ms() < end; tern_cpu_relax()) {
        if (word->value != old_value) {
            return;
        }
    }
    word->sleepers++;
    while (word->value == old_value) {
        syscall(SYS_futex, &word->value, FUTEX_WAIT_PRIVATE, old_value, NULL);
    }
    word->sleepers--;
}

/* An owner takes from the beginning and others from the end, so that each thread's shares stay side by side. */
static int take_share(member *from, bool is_owner) {
    range offered = from->offered;
    while (offered.begin < offered.end) {
        range rest = offered;
        int share;
        if (is_owner) {
            share = rest.begin;
            rest.begin++;
        } else {
            rest.end--;
            share = rest.end;
        }
        /* A failed exchange reloads `offered`. */
        if (atomic_compare_exchange_weak(&from->offered, &offered, rest)) {
            return share;
        }
    }
    return NO_SHARE;
}

/* Does the thread's own shares, and then steals from each of the others in turn. */
static void do_shares(tern_thread_pool *pool, int thread) {
    for (int i = 0; i < pool->size; i++) {
        member *from = &pool->members[(thread + i) % pool->size];
        for (;;) {
            int64_t share = take_share(from, i == 0);
            if (share == NO_SHARE) {
                break;
            }
            int64_t begin = pool->count * share / pool->shares;
            int64_t end = pool->count * (share + 1) / pool->shares;
            pool->work(pool->context, begin, end, thread);
            bool was_last = atomic_fetch_sub(&pool->unfinished.value, 1) == 1;
            if (was_last) {
                wake_sleepers(&pool->unfinished);
            }
        }
    }
}

/* A helper's thread. It reads the round before it looks for work, so that it cannot sleep through a new one. */
static void *help(void *context) {
    member *self = context;
    tern_thread_pool *pool = self->pool;
    sched_setaffinity(0, sizeof self->cores, &self->cores);
    tern_cpu_flush_denormals();
    for (;;) {
        int round = pool->round.value;
        if (pool->stopping) {
            return NULL;
        }
        do_shares(pool, (int)(self - pool->members));
        bool may_spin = !pool->is_crowded && sched_getcpu() != pool->leaders_core;
        await_change(&pool->round, round, may_spin);
    }
}

static void begin_round(tern_thread_pool *pool) {
    pool->round.value++;
    wake_sleepers(&pool->round);
}

void tern_thread_pool_run(tern_thread_pool *pool, tern_thread_work *work, const void *context, int64_t count) {
    if (!pool || count < 2) {
        work(context, 0, count, 0);
        return;
    }
    int shares = (int)tern_min(count, (int64_t)pool->size * SHARES_PER_THREAD);
    pool->work = work;
    pool->context = context;
    pool->count = count;
    pool->shares = shares;
    pool->unfinished.value = shares;
    pool->leaders_core = sched_getcpu();
    for (int i = 0; i < pool->size; i++) {
        pool->members[i].offered = (range){(uint16_t)tern_divide_up((int64_t)shares * i, pool->size),
                                           (uint16_t)tern_divide_up((int64_t)shares * (i + 1), pool->size)};
    }
    begin_round(pool);
    do_shares(pool, 0);
    for (int unfinished = pool->unfinished.value; unfinished != 0; unfinished = pool->unfinished.value) {
        await_change(&pool->unfinished, unfinished, !pool->is_crowded);
    }
}

tern_thread_pool *tern_thread_pool_create(int threads, const cpu_set_t *cores, int leaders_core) {
    size_t bytes = sizeof(tern_thread_pool) + (size_t)threads * sizeof(member);
    tern_thread_pool *pool;
    if (posix_memalign((void **)&pool, CACHE_LINE, bytes) != 0) {
        return NULL;
    }
    memset(pool, 0, bytes);
    pool->size = threads;
    pool->is_crowded = threads > CPU_COUNT(cores);
    for (int i = 1; i < threads; i++) {
        member *helper = &pool->members[i];
        helper->pool = pool;
        helper->cores = tern_cores_share(cores, leaders_core, i, threads);
        if (pthread_create(&helper->thread, NULL, help, helper) != 0) {
            tern_thread_pool_destroy(pool);
            return NULL;
        }
        pool->helper_count++;
    }
    return pool;
}

void tern_thread_pool_destroy(tern_thread_pool *pool) {
    if (!pool) {
        return;
    }
    pool->stopping = true;
    begin_round(pool);
    for (int i = 1; i <= pool->helper_count; i++) {
        pthread_join(pool->members[i].thread, NULL);
    }
    free(pool);
}

int tern_thread_pool_size(const tern_thread_pool *pool) {
    return pool ? pool->size : 1;
}
