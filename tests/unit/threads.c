/* The pool of threads, and the cores that it may use. */
#include "base/error.h"
#include "base/util.h"
#include "cpu/threads/thread_pool.h"
#include <criterion/criterion.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { ITEMS = 1000 };

static atomic_int visits[ITEMS], items_done, helpers_items;

static tern_thread_pool *new_pool(int threads) {
    cpu_set_t cores;
    sched_getaffinity(0, sizeof cores, &cores);
    return tern_thread_pool_create(threads, &cores, sched_getcpu());
}

static void visit(const void *context, int64_t begin, int64_t end, int thread) {
    (void)context, (void)thread;
    for (int64_t i = begin; i < end; i++) {
        visits[i]++;
    }
}

Test(threads, every_item_is_done_once) {
    for (int threads = 2; threads <= 5; threads++) {
        tern_thread_pool *pool = new_pool(threads);
        int wrong = 0;
        for (int round = 0; round < 3000; round++) {
            int count = round * 37 % ITEMS / (round % 2 ? 1 : 100);
            tern_thread_pool_run(pool, visit, NULL, count);
            for (int i = 0; i < ITEMS; i++) {
                wrong += atomic_exchange(&visits[i], 0) != (i < count);
            }
        }
        cr_assert_eq(wrong, 0);
        tern_thread_pool_destroy(pool);
    }
}

/* The helper stalls in its first share until everything else is done. The leader does not start until it has. */
static void stall_helper(const void *context, int64_t begin, int64_t end, int thread) {
    (void)context;
    if (thread > 0) {
        helpers_items += (int)(end - begin);
    }
    while (thread == 0 && helpers_items == 0) {
        usleep(100);
    }
    while (thread > 0 && items_done + helpers_items < ITEMS) {
        usleep(100);
    }
    if (thread == 0) {
        items_done += (int)(end - begin);
    }
}

Test(threads, one_that_stalls_holds_up_only_its_share, .timeout = 60) {
    tern_thread_pool *pool = new_pool(2);
    tern_thread_pool_run(pool, stall_helper, NULL, ITEMS);
    cr_assert_leq(helpers_items, ITEMS / 8);
    tern_thread_pool_destroy(pool);
}

Test(threads, cores_are_dealt_out_from_the_creators) {
    cpu_set_t cores;
    cpu_set_t expected;
    tern_cores_parse("0,3-6", &cores);
    static const char *const shares[] = {"3,4,6", "0,5"};
    for (int thread = 0; thread < 2; thread++) {
        cpu_set_t share = tern_cores_share(&cores, 4, thread, 2);
        cr_assert(tern_cores_parse(shares[thread], &expected) && CPU_EQUAL(&share, &expected));
    }
    expected = tern_cores_share(&cores, 4, 5, 6);
    cr_assert(CPU_EQUAL(&cores, &expected));
}

static void shell(const char *root, const char *script) {
    char command[512] = "";
    tern_append(command, sizeof command, "cd %s && %s", root, script);
    cr_assert_eq(system(command), 0); /* NOLINT(bugprone-command-processor) */
}

Test(threads, a_containers_quota_is_the_least_of_its_groups) {
    char root[] = "/tmp/tern-groups-XXXXXX";
    cr_assert(mkdtemp(root));
    cr_assert_eq(tern_cores_quota(root), CPU_SETSIZE);
    shell(root,
          "mkdir -p proc/self sys/fs/cgroup/robot/vision sys/fs/cgroup/cpu && echo 0::/robot/vision >proc/self/cgroup");
    shell(root,
          "echo max 100000 >sys/fs/cgroup/robot/vision/cpu.max && echo 250000 100000 >sys/fs/cgroup/robot/cpu.max");
    cr_assert_eq(tern_cores_quota(root), 3);
    shell(root,
          "echo 4:cpu,cpuacct:/docker/1 >proc/self/cgroup && cd sys/fs/cgroup/cpu && echo 50000 >cpu.cfs_period_us");
    shell(root, "echo -1 >sys/fs/cgroup/cpu/cpu.cfs_quota_us");
    cr_assert_eq(tern_cores_quota(root), CPU_SETSIZE);
    shell(root, "echo 100000 >sys/fs/cgroup/cpu/cpu.cfs_quota_us");
    cr_assert_eq(tern_cores_quota(root), 2);
    shell(root, "rm -r proc sys");
    rmdir(root);
}

Test(threads, big_and_little_cores_are_told_apart) {
    char root[] = "/tmp/tern-cores-XXXXXX";
    cpu_set_t all;
    cpu_set_t little;
    cpu_set_t expected;
    cr_assert(mkdtemp(root) && tern_cores_parse("0-3", &all) && tern_cores_parse("0-1", &little) &&
              tern_cores_parse("2-3", &expected));
    cpu_set_t big = tern_big_cores(root, &all);
    cr_assert(CPU_EQUAL(&big, &all) && !tern_cores_are_in_order(root, &all));

    shell(root, "for i in 0 1 2 3; do mkdir -p sys/devices/system/cpu/cpu$i/regs/identification; done");
    shell(root,
          "cd sys/devices/system/cpu && for c in 0:414:412fd050 1:414:412fd050 2:870:414fd0b0 3:1024:414fd0b0; do "
          "IFS=:; set -- $c; echo $2 >cpu$1/cpu_capacity; echo 0x00000000$3 >cpu$1/regs/identification/midr_el1; done");
    big = tern_big_cores(root, &all);
    cr_assert(CPU_EQUAL(&big, &expected));
    big = tern_big_cores(root, &little);
    cr_assert(CPU_EQUAL(&big, &little));
    cr_assert(tern_cores_are_in_order(root, &little) && !tern_cores_are_in_order(root, &all));
    shell(root, "rm -r sys");
    rmdir(root);
}
