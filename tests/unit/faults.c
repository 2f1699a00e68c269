/* Fails each call in turn, while a model is loaded and run. Either there is an error or the numbers are right; nothing
 * is left behind; and a new engine works. --verbose gives the counts. */
#include "support/configurations.h"
#include "support/libraries.h"
#include "support/models.h"
#include "support/vulkan_spy.h"
#include <criterion/logging.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static tern_error error;
static tern_engine *engine;
static simulator_state *simulator;
static char folder[] = "/tmp/tern-faults-XXXXXX", model_path[64], cache_path[64];

#define OK(call) cr_assert_eq(call, TERN_OK, "%s", error.message)

static void write_model(void) {
    message file = small_network();
    cr_assert(mkdtemp(folder));
    tern_append(model_path, sizeof model_path, "%s/model.onnx", folder);
    tern_append(cache_path, sizeof cache_path, "%s/cache", folder);
    FILE *stream = fopen(model_path, "wb");
    cr_assert(stream && fwrite(file.bytes, file.size, 1, stream) == 1 && fclose(stream) == 0);
}

static void remove_files(void) {
    unlink(model_path);
    unlink(cache_path);
    cr_expect_eq(rmdir(folder), 0, "a temporary file was left");
}

TestSuite(faults, .init = write_model, .fini = remove_files);

typedef struct sweep {
    tern_engine_options options;
    tern_graph_source *graph;       /* In place of the file. */
    tern_status (*first_use)(void); /* Or NULL. */

    int *calls, *failing_call;
    const char **failed;
    tern_status at_load, in_run; /* What a failure gives. */
} sweep;

#define FAILING(what) .calls = &(what).calls, .failing_call = &(what).failing_call, .failed = &(what).failed

static tern_status load(const sweep *s) {
    if (s->graph) {
        return tern_engine_create_from(s->graph, s, &s->options, &engine, &error);
    }
    tern_model *model;
    unlink(cache_path);
    TERN_TRY(tern_model_load_file(model_path, &model, &error));
    tern_status status = tern_engine_create(model, &s->options, &engine, &error);
    tern_model_destroy(model);
    return status;
}

static tern_status use(const sweep *s, uint64_t *hash) {
    double step_ms[64];
    if (s->first_use) {
        TERN_TRY(s->first_use());
    }
    TERN_TRY(write_pattern(engine, 1, &error));
    TERN_TRY(tern_engine_profile(engine, step_ms, TERN_COUNT(step_ms), &error));
    return run_pattern(engine, 2, hash, &error);
}

static void destroy_engine(const char *failed) {
    tern_engine_destroy(engine);
    engine = NULL;
    if (simulator) {
        simulator->dead = CUDA_SUCCESS; /* As restarting the process would. */
    }
    cr_assert(!threads_and_mappings && !spy.instances &&
                  (!simulator || (!simulator->objects && !simulator->context_depth)),
              "something is left after %s failed", failed);
}

static uint64_t without_faults(const sweep *s) {
    uint64_t hash;
    OK(load(s));
    OK(use(s, &hash));
    destroy_engine("nothing");
    return hash;
}

static void expect_status(const sweep *s, tern_status status, tern_status expected) {
    if (*s->failed && strcmp(*s->failed, "mmap") == 0) {
        expected = TERN_FILE_ERROR;
    }
    cr_assert(*s->failed && status == expected && error.status == expected && error.message[0],
              "call %d, %s, gave '%s': %s", *s->failing_call, *s->failed, tern_status_name(status), error.message);
}

typedef struct outcomes {
    int refusals, broken_runs, survivals;
} outcomes;

/* Returns the function that failed, or NULL if there were not that many calls. */
static const char *fail_one(const sweep *s, int call, uint64_t expected, outcomes *counts) {
    uint64_t hash = 0;
    *s->calls = 0;
    *s->failed = NULL;
    *s->failing_call = call;
    tern_status status = load(s);
    bool loaded = status == TERN_OK;
    if (loaded) {
        status = use(s, &hash);
    }
    if (!loaded) {
        counts->refusals++;
        expect_status(s, status, s->at_load);
        cr_assert_null(engine);
    } else if (status != TERN_OK) {
        counts->broken_runs++;
        expect_status(s, status, s->in_run);
        expect_status(s, run_pattern(engine, 0, &hash, &error), s->in_run);
    } else {
        counts->survivals += *s->failed != NULL;
        cr_assert_eq(hash, expected, "the numbers are wrong after call %d, %s, failed", call, *s->failed);
    }
    *s->failing_call = 0;
    const char *failed = *s->failed;
    destroy_engine(failed ? failed : "nothing");
    *s->failed = NULL;
    return failed;
}

static void fail_in_turn(sweep s) {
    outcomes counts = {0};
    uint64_t expected = without_faults(&s);
    const char *previous = NULL;
    const char *failed;
    int stride = simulator ? test_sampling() / 2 + 1 : 1; /* Each load on the simulator decodes its kernels again. */
    for (int call = 1; (failed = fail_one(&s, call, expected, &counts)); call += stride, previous = failed) {
        if (failed != previous) { /* In a series, the next attempt is new engine enough. */
            cr_assert_eq(without_faults(&s), expected, "a new engine is wrong after call %d failed", call);
        }
    }
    expect_no_leaks();
    cr_log_info("%s: %d failures refused the load, %d ended a run, and %d did no harm", criterion_current_test->name,
                counts.refusals, counts.broken_runs, counts.survivals);
    cr_assert(counts.refusals > 0 && (counts.broken_runs > 0) == (s.in_run != TERN_OK));
}

#define SYSTEM FAILING(system_fault), .at_load = TERN_OUT_OF_MEMORY
#define GPU(what) FAILING(what), .at_load = TERN_BACKEND_UNAVAILABLE, .in_run = TERN_RECREATE_ENGINE
#define ON_CUDA .backend = "cuda", .memory_limit = 1 << 20 /* Which keeps cuDNN's workspace small. */

Test(faults, allocations_and_threads) {
    fail_in_turn((sweep){{.backend = "cpu", .threads = 3, .cache_path = cache_path}, SYSTEM});
}

Test(faults, memory_that_stays_exhausted) {
    system_fault.lasts = true;
    fail_in_turn((sweep){{.backend = "cpu", .threads = 1, .background = true}, SYSTEM});
}

Test(faults, allocations_for_every_primitive) {
    fail_in_turn((sweep){{.backend = "cpu", .threads = 1}, every_primitive, SYSTEM});
}

Test(faults, allocations_on_cuda) {
    simulator = simulate("tx2", NULL);
    fail_in_turn((sweep){{ON_CUDA, .cache_path = cache_path}, SYSTEM});
}

Test(faults, cuda_and_cudnn_8) {
    simulator = simulate("tx2", NULL);
    fail_in_turn((sweep){{ON_CUDA, .cache_data = ""}, GPU(*simulator)});
}

static tern_status run_in_a_stream(void) {
    TERN_TRY(write_pattern(engine, 0, &error));
    TERN_TRY(tern_engine_bind_output(engine, 0, NULL, &error));
    TERN_TRY(tern_engine_submit_on(engine, &(tern_stream){{TERN_DEVICE_CUDA, 0}, NULL}, &error));
    return tern_engine_wait(engine, TERN_WAIT_FOREVER, &error);
}

/* Without a graph, a run calls cuDNN itself. */
Test(faults, cuda_and_cudnn_9_without_graphs) {
    simulator = simulate("orin", NULL);
    simulator->no_graphs = true;
    fail_in_turn((sweep){{ON_CUDA, .cudnn = TERN_CUDNN_FORCE}, .first_use = run_in_a_stream, GPU(*simulator)});
}

Test(faults, a_dead_cuda_context) {
    simulator = simulate("xavier", NULL);
    simulator->failure = CUDA_ERROR_ILLEGAL_ADDRESS;
    fail_in_turn(
        (sweep){{ON_CUDA}, FAILING(*simulator), .at_load = TERN_RESTART_PROCESS, .in_run = TERN_RESTART_PROCESS});
}

/* Each load compiles its kernels again, so this has the smallest. */
static void two_copies(tern_graph *g, const void *source, const tern_engine_options *options) {
    (void)source, (void)options;
    tern_graph_output(g, "y", tern_concat(g, (tern_value *[]){real_input(g, S(4)), counting(g, S(4))}, 2, 0));
    tern_graph_finish(g);
}

/* A discrete GPU without coherent memory takes the most calls, and each option adds some. */
static tern_engine_options on_vulkan(void) {
    spy = (vulkan_spy){.discrete = true, .incoherent = true, .hasty = true};
    return (tern_engine_options){
        .backend = "vulkan", .precision = TERN_PRECISION_FP16, .gpu_priority = TERN_PRIORITY_LOW, .cache_data = ""};
}

Test(faults, allocations_on_vulkan) {
    fail_in_turn((sweep){on_vulkan(), two_copies, SYSTEM});
}

Test(faults, vulkan) {
    fail_in_turn((sweep){on_vulkan(), two_copies, GPU(spy.fault)});
}

enum { RECOVERED, MUST_RESTART, NO_SUCH_CALL, BROKEN };

/* cpuinfo reads the processor's description once for each process, so each attempt needs a process of its own. */
static int first_engine_after_failing(int call) {
    sweep s = {.options = {.backend = "cpu", .threads = 1}};
    uint64_t hash;
    system_fault.failing_call = call;
    tern_status status = load(&s);
    system_fault.failing_call = 0;
    tern_engine_destroy(engine);
    if (!system_fault.failed) {
        return NO_SUCH_CALL;
    }
    if (status == TERN_RESTART_PROCESS) {
        return MUST_RESTART;
    }
    return load(&s) == TERN_OK && use(&s, &hash) == TERN_OK ? RECOVERED : BROKEN;
}

Test(faults, allocations_of_the_first_engine) {
    int counts[BROKEN] = {0};
    for (int call = 1, status; !counts[NO_SUCH_CALL]; call++) {
        pid_t child = fork();
        if (child == 0) {
            _exit(first_engine_after_failing(call));
        }
        cr_assert(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) < BROKEN,
                  "after call %d failed, the process ended with %#x", call, status);
        counts[WEXITSTATUS(status)]++;
    }
    cr_log_info("%d failures need a new process, and %d do not", counts[MUST_RESTART], counts[RECOVERED]);
    cr_assert(counts[MUST_RESTART] > 0 && counts[RECOVERED] > 0);
}
