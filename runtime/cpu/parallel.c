#include "cpu/task.h"

enum { SHARES_PER_THREAD = 4 };

typedef struct sharing {
    const tern_cpu_task *task;
    tern_cpu_work *work;
    const void *context;
    int64_t count, shares;
} sharing;

static void do_share(void *context, size_t thread, size_t share) {
    const sharing *s = context;
    s->work(s->task, s->context, s->count * (int64_t)share / s->shares, s->count * (int64_t)(share + 1) / s->shares,
            (int)thread);
}

void tern_cpu_parallel(const tern_cpu_task *task, tern_cpu_work *work, const void *context, int64_t count,
                       int64_t cost) {
    bool alone = !task->pool || count * tern_min(cost, TERN_CPU_SMALL_WORK) < TERN_CPU_SMALL_WORK;
    *task->pool_awake |= !alone;
    sharing s = {task, work, context, count, alone ? 1 : tern_min(count, (int64_t)task->threads * SHARES_PER_THREAD)};
    pthreadpool_parallelize_1d_with_thread(alone ? NULL : task->pool, do_share, &s, (size_t)s.shares,
                                           PTHREADPOOL_FLAG_DISABLE_DENORMALS);
}
