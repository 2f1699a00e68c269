/* The parallel-for of a task. Work that is too small to be worth waking other threads stays on the calling one. */
#include "cpu/task.h"

typedef struct task_work {
    const tern_cpu_task *task;
    tern_cpu_work *work;
    const void *context;
} task_work;

static void do_items(const void *context, int64_t begin, int64_t end, int thread) {
    const task_work *w = context;
    w->work(w->task, w->context, begin, end, thread);
}

void tern_cpu_parallel(const tern_cpu_task *task, tern_cpu_work *work, const void *context, int64_t count,
                       int64_t cost) {
    /* Capping the cost keeps the multiplication from overflowing. */
    bool is_small = count * tern_min(cost, TERN_CPU_SMALL_WORK) < TERN_CPU_SMALL_WORK;
    tern_thread_pool_run(is_small ? NULL : task->pool, do_items, &(task_work){task, work, context}, count);
}
