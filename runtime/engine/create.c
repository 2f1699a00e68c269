/* Creates and destroys engines. Creating one tries each of the board's back ends in turn, until one opens and loads
 * every plan. */
#include "engine/assemble.h"
#include "engine/planning.h"
#include "engine/warnings.h"
#include "graph/passes/passes.h"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The state of creating one engine. */
typedef struct creation {
    tern_planning planning;
    tern_engine *engine;
    const tern_engine *sibling;                    /* Whose weights it shares; or NULL. */
    char reason[sizeof((tern_error *)0)->message]; /* What came of each back end that was tried. */
    /* The back ends that were tried in vain, in the profile's order. */
    struct failure {
        bool had_opened;
        tern_error problem;
    } failures[TERN_COUNT(((tern_board *)0)->backends)];
    int failure_count;
} creation;

static void record_warnings(tern_job *job, void *context) {
    const creation *c = context;
    tern_engine *engine = c->engine;
    engine->warnings = TERN_NEW(job, const char *, c->failure_count);
    engine->warning_count = 0;
    for (int i = 0; i < c->failure_count; i++) {
        const struct failure *failure = &c->failures[i];
        const char *passed_over = tern_warn_of_passing_over(job, &engine->choice, engine->choice.board.backends[i],
                                                            failure->had_opened, failure->problem.message);
        if (passed_over) {
            engine->warnings[engine->warning_count++] = passed_over;
        }
    }
}

/* Undoes a back end that could not load the plans. They are gone already. */
static void forget_backend(tern_engine *engine) {
    if (engine->runner) {
        engine->backend->close(engine->runner);
    }
    engine->runner = NULL;
    engine->arena_bytes = 0;
    engine->states = NULL;
    engine->state_bytes = 0;
}

static tern_status try_backend(creation *c, tern_device_kind kind, tern_error *error) {
    tern_engine *engine = c->engine;
    engine->backend = tern_backend_of(kind);
    if (!engine->backend) {
        return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "this build of tern does not have it");
    }
    if (!c->planning.options->plan_only) {
        const tern_runner *sibling = c->sibling ? c->sibling->runner : NULL;
        TERN_TRY(engine->backend->open(&engine->choice.settings, sibling, &engine->runner, error));
    }
    c->failures[c->failure_count].had_opened = true;
    int first_plan;
    tern_status status = tern_attempt(&engine->pool, record_warnings, c, error);
    if (status == TERN_OK) {
        status = tern_add_plans(&c->planning, &first_plan, error);
    }
    if (status != TERN_OK) {
        forget_backend(engine);
    }
    return status;
}

static void explain_success(creation *c, bool is_first) {
    if (c->sibling) {
        tern_append(c->reason, sizeof c->reason, "that of the engine whose weights it shares");
    } else if (c->engine->choice.settings.named) {
        tern_append(c->reason, sizeof c->reason, "asked for by name");
    } else {
        tern_append(c->reason, sizeof c->reason, "the %s in profile '%s'", is_first ? "first" : "next",
                    c->engine->choice.board.name);
    }
}

/* If all fail, the status is that of the last one that had a worse problem than being unavailable. */
static tern_status try_backends(creation *c, tern_error *error) {
    const tern_board *board = &c->engine->choice.board;
    tern_status worst = TERN_BACKEND_UNAVAILABLE;
    for (int i = 0; i < board->backend_count; i++) {
        tern_error problem;
        tern_status status = try_backend(c, board->backends[i], &problem);
        if (status != TERN_OK && c->planning.graph_has_failed) {
            return tern_fail(error, status, "%s", problem.message);
        }
        tern_append(c->reason, sizeof c->reason, "%s%s: ", i ? "; " : "", tern_device_kind_name(board->backends[i]));
        if (status == TERN_OK) {
            explain_success(c, i == 0);
            return TERN_OK;
        }
        tern_append(c->reason, sizeof c->reason, "%s", problem.message);
        c->failures[c->failure_count].problem = problem;
        c->failure_count++;
        if (status != TERN_BACKEND_UNAVAILABLE) {
            worst = status;
        }
    }
    return tern_fail(error, worst, "%s%s", c->engine->choice.settings.named ? "" : "no back end can run the model. ",
                     c->reason);
}

static void describe_engine(tern_job *job, void *context) {
    const creation *c = context;
    tern_engine *engine = c->engine;
    tern_engine_info *info = &engine->info;
    info->backend = tern_device_kind_name(info->device.kind);
    info->board = engine->choice.board.name;
    info->reason = tern_format(job, "%s", c->reason);
    info->memory_limit = engine->choice.board.memory_budget;
    info->device_name = engine->runner ? engine->runner->device_name : "not opened";
    info->software_gpu = engine->runner && engine->runner->software_gpu;
}

void tern_engine_open_cache(tern_engine *engine, const tern_engine_options *options) {
    if (options->cache_data) {
        tern_cache_read(&engine->cache, (tern_bytes){options->cache_data, options->cache_size});
    } else if (options->cache_path) {
        tern_cache_load(&engine->cache, options->cache_path);
    }
}

/* Another thread may be running the sibling, so this reads only what never changes once an engine is created. */
static tern_status follow_sibling(const creation *c, tern_error *error) {
    const tern_engine *sibling = c->sibling;
    tern_choice *choice = &c->engine->choice;
    tern_device_kind kind = TERN_DEVICE_CPU;
    while (tern_backend_of(kind) != sibling->backend) {
        kind++;
    }
    const char *problem = NULL;
    if (choice->settings.named && choice->board.backends[0] != kind) {
        problem = "is on another back end";
    } else if (choice->settings.precision != sibling->choice.settings.precision) {
        problem = "has another precision";
    } else if (c->planning.options->plan_only != (sibling->runner == NULL)) {
        problem = "differs in plan_only";
    } else if (tern_engine_is_orphan(sibling)) {
        problem = "was created before fork()";
    }
    if (problem) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "weights cannot be shared with an engine that %s", problem);
    }
    choice->board.backends[0] = kind;
    choice->board.backend_count = 1;
    choice->settings.named = true;
    return TERN_OK;
}

static tern_status join_store(const creation *c, tern_error *error) {
    tern_engine *engine = c->engine;
    if (c->sibling) {
        TERN_TRY(follow_sibling(c, error));
    }
    engine->store = c->sibling ? c->sibling->store : tern_store_create();
    if (!engine->store) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate an engine");
    }
    engine->member = tern_store_join(engine->store);
    return TERN_OK;
}

static bool has_matmuls(const tern_graph *graph) {
    enum { FEW_ROWS = 8 };
    for (int i = 0; i < graph->node_count; i++) {
        const tern_node *node = graph->nodes[i];
        const tern_value *result = node->outputs[0];
        if (node->op == TERN_OP_MATMUL && node->inputs[TERN_WEIGHTS]->constant &&
            tern_shape_product(&result->shape, 0, tern_rank(result) - 1) > FEW_ROWS) {
            return true;
        }
    }
    return false;
}

static tern_status create(creation *c, tern_error *error) {
    const tern_engine_options *options = c->planning.options;
    tern_engine *engine = c->engine;
    TERN_TRY(tern_choose(options, &engine->choice, error));
    TERN_TRY(join_store(c, error));
    tern_engine_open_cache(engine, options);
    if (options->cache_data || options->cache_path) {
        engine->choice.settings.cache = &engine->cache;
    }
    TERN_TRY(tern_build_first_graph(&c->planning, error));
    engine->choice.settings.has_int8 = tern_has_int8_gemms(c->planning.graph);
    engine->choice.settings.has_matmuls = has_matmuls(c->planning.graph);
    if (options->vision && options->vision->second_stage) {
        c->planning.graph = NULL; /* Its form depends on the back end, so each builds its own. */
    }
    TERN_TRY(try_backends(c, error));
    return tern_attempt(&engine->pool, describe_engine, c, error);
}

tern_status tern_engine_create_from(tern_graph_source *build, const void *source, const tern_engine_options *options,
                                    tern_engine **engine, tern_error *error) {
    static const tern_engine_options defaults;
    if (engine) {
        *engine = NULL;
    }
    if (!engine || !source) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the model and the place for the engine must not be NULL");
    }
    options = options ? options : &defaults;
    tern_engine *made = calloc(1, sizeof *made);
    if (!made) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate an engine");
    }
    made->process = getpid();
    made->seed = options->seed;
    made->random_state = options->seed;
    made->thresholds[0] = -1;
    made->thresholds[1] = -1;

    creation c = {.planning = {.engine = made, .build = build, .source = source, .options = options},
                  .engine = made,
                  .sibling = options->share_weights_with};
    tern_status status = create(&c, error);
    tern_pool_free(&c.planning.pool);
    if (status == TERN_OK) {
        *engine = made;
    } else {
        tern_engine_destroy(made);
    }
    return status;
}

tern_status tern_engine_create(const tern_model *model, const tern_engine_options *options, tern_engine **engine,
                               tern_error *error) {
    return tern_engine_create_from(tern_assemble, model, options, engine, error);
}

void tern_engine_destroy(tern_engine *engine) {
    if (!engine) {
        return;
    }
    /* After fork(), closing would wait for threads that are not there, or free what the parent still uses. */
    bool has_store = engine->store && !tern_engine_is_orphan(engine);
    if (has_store) {
        tern_store_lock(engine->store);
    }
    for (int number = 0; number < TERN_MAX_PLANS; number++) {
        tern_drop_plan(engine, number);
    }
    if (has_store) {
        tern_store_unlock(engine->store);
        tern_store_leave(engine->store);
        forget_backend(engine);
    }
    tern_cache_free(&engine->cache);
    tern_pool_free(&engine->pool);
    free(engine);
}
