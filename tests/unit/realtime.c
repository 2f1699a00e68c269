/* What a control loop relies on: no allocation, no system call, its own cores, and the same bits every time. */
#include "support/models.h"
#include <dirent.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sanitizer/allocator_interface.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { ELEMENTS = CHANNELS * SIDE * SIDE };

typedef struct loop {
    tern_engine *engine;
    float input[ELEMENTS], output[ELEMENTS], spare[ELEMENTS];
} loop;

static loop *start_loop(tern_engine_options options) {
    loop *l = calloc(1, sizeof *l);
    tern_error error;
    options.backend = "cpu";
    cr_assert_eq(tern_engine_create_from(every_primitive, l, &options, &l->engine, &error), TERN_OK, "%s",
                 error.message);
    for (int i = 0; i < ELEMENTS; i++) {
        l->input[i] = (float)(i * 37 % 101) / 25 - 2;
    }
    for (int op = 0; op < TERN_PRIMITIVE_COUNT; op++) {
        int step = 0;
        while (tern_engine_step(l->engine, step) &&
               strcmp(tern_engine_step(l->engine, step)->primitive, tern_op_name((tern_op)op)) != 0) {
            step++;
        }
        cr_assert(tern_engine_step(l->engine, step), "the model has no %s", tern_op_name((tern_op)op));
    }
    return l;
}

static void end_loop(loop *l) {
    tern_engine_destroy(l->engine);
    free(l);
}

/* Uses every call that a loop might. Criterion's assertions allocate, so this only reports success. */
static bool run_frames(loop *l) {
    tern_engine *e = l->engine;
    tern_buffer input = {.address = l->input, .size = sizeof l->input};
    tern_buffer output = {.address = l->spare, .size = sizeof l->spare};
    return !(tern_engine_write(e, 0, l->input, sizeof l->input, NULL) || tern_engine_run(e, NULL) ||
             tern_engine_read(e, 0, l->output, sizeof l->output, NULL) || tern_engine_bind_input(e, 0, &input, NULL) ||
             tern_engine_bind_output(e, 0, &output, NULL) || tern_engine_submit(e, NULL) ||
             tern_engine_wait(e, TERN_WAIT_FOREVER, NULL) || tern_engine_bind_input(e, 0, NULL, NULL) ||
             tern_engine_bind_output(e, 0, NULL, NULL));
}

static atomic_int allocations;

static void count_allocation(const volatile void *memory, size_t size) {
    (void)memory, (void)size, allocations++;
}
static void ignore_release(const volatile void *memory) {
    (void)memory;
}

/* The sanitizer's hook sees every allocator call in the process, on any thread, XNNPACK's and the C library's too. */
Test(realtime, no_run_allocates) {
    cr_assert(__sanitizer_install_malloc_and_free_hooks(count_allocation, ignore_release));
    for (int threads = 1; threads <= 2; threads++) {
        allocations = 0;
        loop *l = start_loop((tern_engine_options){.threads = threads});
        int while_loading = atomic_exchange(&allocations, 0);
        bool ran = run_frames(l);
        int while_running = allocations;
        cr_assert(ran && while_loading > 0);
        cr_assert_eq(while_running, 0, "%d allocations with %d threads", while_running, threads);
        end_loop(l);
    }
}

/* Returns how a child process ended that may make no system call but exit. */
static int run_without_system_calls(loop *l, bool planted_call) {
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL)};
    pid_t child = fork();
    if (child == 0) {
        bool ran = run_frames(l); /* The sanitizer maps memory for each new size of stack frame. */
        prctl(PR_SET_DUMPABLE, 0);
        if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){TERN_COUNT(rules), rules})) {
            _exit(77);
        }
        if (planted_call) {
            sched_yield();
        }
        syscall(SYS_exit_group, !(ran && run_frames(l)));
    }
    int status;
    cr_assert_eq(waitpid(child, &status, 0), child);
    return status;
}

Test(realtime, one_thread_makes_no_system_call) {
    loop *l = start_loop((tern_engine_options){.threads = 1});
    int status = run_without_system_calls(l, false);
    int control = run_without_system_calls(l, true);
    end_loop(l);
    if (WIFEXITED(status) && WEXITSTATUS(status) == 77) {
        cr_skip_test("this system has no seccomp filters");
    }
    cr_assert(WIFSIGNALED(control));
    cr_assert_eq(status, 0, "the child ended with %#x", status);
}

static int threads_confined_to(int core) {
    DIR *tasks = opendir("/proc/self/task");
    if (!tasks) {
        abort();
    }
    int count = 0;
    for (struct dirent *task; (task = readdir(tasks));) {
        cpu_set_t cores;
        pid_t id = (pid_t)strtol(task->d_name, NULL, 10);
        count += id > 0 && sched_getaffinity(id, sizeof cores, &cores) == 0 && CPU_COUNT(&cores) == 1 &&
                 CPU_ISSET(core, &cores);
    }
    closedir(tasks);
    return count;
}

Test(realtime, threads_stay_on_their_cores) {
    int core = sched_getcpu();
    int before = threads_confined_to(core);
    char list[16] = "";
    tern_append(list, sizeof list, "%d", core);
    loop *l = start_loop((tern_engine_options){.threads = 2, .cores = list});
    cr_assert_eq(threads_confined_to(core), before + 2);
    end_loop(l);
}

Test(realtime, each_thread_gets_a_core_of_its_own) {
    cpu_set_t allowed;
    int cores[2];
    int found = 0;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int core = 0; core < CPU_SETSIZE && found < 2; core++) {
        if (CPU_ISSET(core, &allowed)) {
            cores[found++] = core;
        }
    }
    if (found < 2) {
        cr_skip_test("this needs two cores");
    }
    char list[32] = "";
    tern_append(list, sizeof list, "%d,%d", cores[0], cores[1]);
    loop *l = start_loop((tern_engine_options){.cores = list, .threads = 2});
    /* Each thread moves itself once it has started, so for a moment both may have one core. */
    bool are_apart = false;
    for (int tries = 0; tries < 1000 && !are_apart; tries++) {
        usleep(1000);
        are_apart = threads_confined_to(cores[0]) == 1 && threads_confined_to(cores[1]) == 1;
    }
    cr_assert(are_apart);
    end_loop(l);
}

Test(realtime, after_a_fork_an_engine_works_or_says_why_not) {
    loop *alone = start_loop((tern_engine_options){.threads = 1});
    loop *shared = start_loop((tern_engine_options){.threads = 2});
    cr_assert(run_frames(shared));
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        bool as_expected = run_frames(alone) && tern_engine_run(shared->engine, NULL) == TERN_RECREATE_ENGINE;
        end_loop(shared);
        _exit(!as_expected);
    }
    int status;
    cr_assert(waitpid(child, &status, 0) == child && status == 0);
    cr_assert(run_frames(shared));
    end_loop(alone);
    end_loop(shared);
}

Test(realtime, threads_sleep_between_frames) {
    loop *l = start_loop((tern_engine_options){.threads = 3});
    clock_t idle = CLOCKS_PER_SEC;
    for (int frame = 0; frame < 3; frame++) {
        cr_assert(run_frames(l));
        clock_t before = clock();
        usleep(50000);
        idle = tern_min(idle, clock() - before);
    }
    cr_assert_lt(idle, CLOCKS_PER_SEC / 500);
    end_loop(l);
}

static void *keep_running(void *context) {
    bool ran = true;
    for (int frame = 0; frame < 5; frame++) {
        ran = ran && run_frames(context);
    }
    return ran ? context : NULL;
}

Test(realtime, engines_side_by_side_give_the_same_bits) {
    loop *detector = start_loop((tern_engine_options){.threads = 2});
    loop *policy = start_loop((tern_engine_options){.threads = 1});
    pthread_t other;
    void *result;
    cr_assert_eq(pthread_create(&other, NULL, keep_running, detector), 0);
    cr_assert(keep_running(policy));
    cr_assert(pthread_join(other, &result) == 0 && result);
    cr_assert_neq(policy->output[ELEMENTS / 2], policy->output[ELEMENTS - 1]);
    cr_assert_arr_eq(detector->output, policy->output, sizeof policy->output);
    cr_assert_arr_eq(detector->spare, policy->output, sizeof policy->output);
    end_loop(detector);
    end_loop(policy);
}
