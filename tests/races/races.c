/* Engines side by side, under ThreadSanitizer. XNNPACK and the simulator are not instrumented.
 * Criterion's runner cannot start under this sanitizer, so this is a program of its own. */
#include "cpu/threads/thread_pool.h"
#include "support/libraries.h"
#include "support/models.h"
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RACE_FOUND = 66 }; /* The sanitizer's exit status. */

typedef struct shared_work {
    tern_thread_work *work;
    const void *context;
} shared_work;

static atomic_int helped_items;

static void do_items(const void *context, int64_t begin, int64_t end, int thread) {
    const shared_work *shared = context;
    sched_yield(); /* So that items are shared out even on one core. */
    atomic_fetch_add_explicit(&helped_items, thread > 0, memory_order_relaxed);
    shared->work(shared->context, begin, end, thread);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer's and the linker's names. */
const char *__tsan_default_options(void);
const char *__tsan_default_options(void) {
    return "halt_on_error=1";
}

void __real_tern_thread_pool_run(tern_thread_pool *pool, tern_thread_work *work, const void *context, int64_t count);
void __wrap_tern_thread_pool_run(tern_thread_pool *pool, tern_thread_work *work, const void *context, int64_t count);

void __wrap_tern_thread_pool_run(tern_thread_pool *pool, tern_thread_work *work, const void *context, int64_t count) {
    __real_tern_thread_pool_run(pool, do_items, &(shared_work){work, context}, count);
}
/* NOLINTEND(bugprone-reserved-identifier) */

typedef struct user {
    const tern_model *model; /* Or NULL, for every primitive. */
    tern_engine_options options;
    uint64_t hash;
    tern_error error;
} user;

static tern_status run_both_ways(user *u, tern_engine *engine) {
    TERN_TRY(run_pattern(engine, 0, &u->hash, &u->error));
    TERN_TRY(write_pattern(engine, 1, &u->error));
    TERN_TRY(tern_engine_submit(engine, &u->error));
    if (tern_engine_wait(engine, 0, NULL) == TERN_STILL_RUNNING) {
        TERN_TRY(tern_engine_wait(engine, TERN_WAIT_FOREVER, &u->error));
    }
    TERN_TRY(hash_output(engine, &u->hash, &u->error));
    return tern_engine_submit(engine, &u->error); /* Which destroying must wait for. */
}

static tern_status create(user *u, tern_engine **engine) {
    return u->model ? tern_engine_create(u->model, &u->options, engine, &u->error)
                    : tern_engine_create_from(every_primitive, u, &u->options, engine, &u->error);
}

static void *create_run_and_destroy(void *context) {
    tern_engine *engine;
    if (create(context, &engine) == TERN_OK) {
        run_both_ways(context, engine);
    }
    tern_engine_destroy(engine);
    return NULL;
}

static void require(bool holds, const char *problem) {
    if (holds) {
        return;
    }
    fprintf(stderr, "%s\n", problem);
    exit(1);
}

static void on_two_threads(void *(*work)(void *), void *first, void *second) {
    pthread_t other;
    require(pthread_create(&other, NULL, work, first) == 0, "could not start a thread");
    work(second);
    pthread_join(other, NULL);
}

static void side_by_side(const tern_model *model, tern_engine_options first, tern_engine_options second) {
    user users[] = {{.model = model, .options = first}, {.model = model, .options = second}};
    on_two_threads(create_run_and_destroy, &users[0], &users[1]);
    for (int i = 0; i < 2; i++) {
        require(users[i].error.status == TERN_OK, users[i].error.message);
    }
    require(users[0].hash == users[1].hash, "the two engines gave different results");
}

/* ---- Engines that share weights ---- */

typedef struct sharer {
    const tern_model *model;
    tern_engine_options options;
    tern_engine *engine; /* If it is NULL, the thread creates it. */
    uint64_t hash;
    tern_error error;
} sharer;

static const tern_state counting_runs = {"count", "next"};

static tern_engine_options at_side(tern_engine_options options, tern_input_shape *shape, int side) {
    *shape = (tern_input_shape){"x", S(1, 3, side, side)};
    options.shapes = shape;
    options.shape_count = 1;
    options.states = &counting_runs;
    options.state_count = 1;
    return options;
}

/* Adds, runs and removes plans, which come and go in the store while the other engine runs. */
static tern_status change_plans(sharer *s) {
    for (int side = 7; side < 10; side++) {
        tern_input_shape shape;
        tern_engine_options options = at_side(s->options, &shape, side);
        int plan;
        TERN_TRY(tern_engine_add_plan(s->engine, s->model, &options, &plan, &s->error));
        TERN_TRY(tern_engine_use_plan(s->engine, plan, &s->error));
        TERN_TRY(run_pattern(s->engine, 0, &s->hash, &s->error));
        TERN_TRY(tern_engine_use_plan(s->engine, 0, &s->error));
        TERN_TRY(tern_engine_remove_plan(s->engine, plan, &s->error));
    }
    return TERN_OK;
}

static void *join_and_change_plans(void *context) {
    sharer *s = context;
    tern_input_shape shape;
    tern_engine_options options = at_side(s->options, &shape, 6);
    if (s->engine || tern_engine_create(s->model, &options, &s->engine, &s->error) == TERN_OK) {
        change_plans(s);
    }
    return NULL;
}

static void *destroy(void *engine) {
    tern_engine_destroy(engine);
    return NULL;
}

static void sharing_weights(tern_engine_options options) {
    message file = open_network();
    tern_model *model;
    require(tern_model_load_memory(file.bytes, file.size, &model, NULL) == TERN_OK, "could not load the model");
    sharer first = {.model = model, .options = options};
    join_and_change_plans(&first);
    require(first.error.status == TERN_OK, first.error.message);
    require(tern_engine_reset_state(first.engine, NULL) == TERN_OK, "could not reset the state");
    sharer second = {.model = model, .options = options};
    second.options.share_weights_with = first.engine;
    on_two_threads(join_and_change_plans, &first, &second);
    require(first.error.status == TERN_OK, first.error.message);
    require(second.error.status == TERN_OK, second.error.message);
    require(first.hash == second.hash, "the engines that share weights gave different results");
    on_two_threads(destroy, first.engine, second.engine);
    tern_model_destroy(model);
}

#define ON(name, ...) ((tern_engine_options){.backend = name, __VA_ARGS__})

static void *run_once(void *engine) {
    return tern_engine_run(engine, NULL) == TERN_OK ? engine : NULL;
}

/* An engine serves one thread at a time, so this shows that the sanitizer is watching. */
static bool catches_a_shared_engine(const tern_model *model) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        tern_engine *engine;
        close(STDERR_FILENO);
        if (!tern_engine_create(model, &ON("cpu", .threads = 1), &engine, NULL) && !write_pattern(engine, 0, NULL)) {
            on_two_threads(run_once, engine, engine);
        }
        _exit(0);
    }
    return waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == RACE_FOUND;
}

int main(void) {
    message file = small_network();
    tern_model *model;
    require(tern_model_load_memory(file.bytes, file.size, &model, NULL) == TERN_OK, "could not load the model");
    require(catches_a_shared_engine(model), "the sanitizer missed a planted race");
    side_by_side(model, ON("cpu", .threads = 1), ON("cpu", .threads = 1, .background = true));
    side_by_side(NULL, ON("cpu", .threads = 2), ON("cpu", .threads = 3));
    require(helped_items > 0, "the pools' threads did nothing");
    sharing_weights(ON("cpu", .threads = 2));
    simulate("tx2", NULL);
    sharing_weights(ON("cuda", .memory_limit = 1 << 20));
    side_by_side(model, ON("cuda", .memory_limit = 1 << 20), ON("cuda", .memory_limit = 1 << 20));
    tern_model_destroy(model);
    puts("No races");
}
