/* From a model to an engine's plans. The largest batch of a plan is loaded first, and it gets the plan's ports. The
 * smaller ones are then fitted to those. */
#include "engine/planning.h"

#include "engine/record.h"
#include "graph/passes/passes.h"
#include "plan/describe.h"
#include "reference/reference.h"
#include <stdlib.h>
#include <string.h>

/* The state of loading one size of one plan's batch. */
typedef struct batch_loading {
    tern_planning *planning;
    int index; /* Of the plan, among those that the options list. */
    int rows;  /* 0 if the plan has no `most_batch`. */
    tern_settings settings;
    tern_engine_plan *plan;
    tern_engine_batch *batch;
    tern_graph *graph;
    tern_digester digester;
    tern_loading loading;
} batch_loading;

static tern_plan_shapes shapes_of(const tern_engine_options *options, int index) {
    if (index > 0) {
        return options->more_plans[index - 1];
    }
    return (tern_plan_shapes){options->shapes, options->shape_count, NULL, options->most_batch};
}

/* NULL until a back end is being tried. */
static const char *backend_name(const tern_engine *engine) {
    const tern_board *board = &engine->choice.board;
    for (int i = 0; i < board->backend_count && engine->backend; i++) {
        if (tern_backend_of(board->backends[i]) == engine->backend) {
            return tern_device_kind_name(board->backends[i]);
        }
    }
    return NULL;
}

/* The options with one plan's shapes, with `most_batch` as the rows that the graph is to have, and with the back end
 * that it is for. */
static const tern_engine_options *options_for(tern_job *job, const batch_loading *b) {
    tern_plan_shapes own = shapes_of(b->planning->options, b->index);
    tern_engine_options *options = TERN_NEW(job, tern_engine_options, 1);
    *options = *b->planning->options;
    options->shapes = own.shapes;
    options->shape_count = own.shape_count;
    options->most_batch = b->rows;
    options->backend = backend_name(b->planning->engine);
    if (!options->vision) {
        return options;
    }
    tern_vision *vision = TERN_NEW(job, tern_vision, 1);
    *vision = *options->vision;
    tern_frame_input *frames = TERN_NEW(job, tern_frame_input, vision->frame_count);
    for (int i = 0; i < vision->frame_count; i++) {
        frames[i] = own.frames ? own.frames[i] : vision->frames[i];
        if (frames[i].layout_count == own.most_batch) {
            frames[i].layout_count = b->rows;
        }
    }
    vision->frames = frames;
    options->vision = vision;
    return options;
}

/* The memory that the graph and the plans may take beside an engine of this size, or 0 for any amount. They get an
 * allowance on top of the budget, so that a tight one does not refuse a small model just for the cost of loading it. */
static size_t loading_limit(const tern_engine *engine, size_t engine_bytes) {
    const size_t allowance = 16 << 20;
    size_t limit = engine->choice.board.memory_budget;
    bool is_unlimited = limit == 0 || limit > SIZE_MAX - allowance;
    if (is_unlimited) {
        return 0;
    }
    return limit - (engine_bytes < limit ? engine_bytes : limit) + allowance;
}

static void build_graph(tern_job *job, void *context) {
    const batch_loading *b = context;
    tern_planning *p = b->planning;
    p->pool.limit = loading_limit(p->engine, p->engine->info.total_bytes);
    tern_graph *graph = tern_graph_create(job, tern_reference_evaluate);
    p->build(graph, p->source, options_for(job, b));
    tern_optimize(graph);
    p->graph = graph;
}

static tern_status ensure_graph(batch_loading *b, tern_error *error) {
    tern_planning *p = b->planning;
    if (p->graph) {
        return TERN_OK;
    }
    tern_pool_free(&p->pool);
    tern_status status = tern_attempt(&p->pool, build_graph, b, error);
    p->graph_has_failed = status != TERN_OK;
    return status;
}

tern_status tern_build_first_graph(tern_planning *planning, tern_error *error) {
    return ensure_graph(&(batch_loading){.planning = planning, .rows = planning->options->most_batch}, error);
}

/* ---- Counting memory ---- */

static bool reads_block(const tern_engine *engine, const tern_weight_block *block) {
    for (int number = 0; number < TERN_MAX_PLANS; number++) {
        const tern_engine_plan *plan = engine->plans[number];
        for (int i = 0; plan && i < plan->batch_count; i++) {
            if (tern_lease_holds(&plan->batches[i].lease, block)) {
                return true;
            }
        }
    }
    return false;
}

static void add_up(tern_engine_info *info) {
    info->total_bytes = info->weight_bytes + info->table_bytes + info->arena_bytes + info->io_bytes;
}

void tern_count_memory(const tern_engine *engine, tern_engine_info *info) {
    info->weight_bytes = engine->state_bytes;
    info->shared_weight_bytes = 0;
    for (const tern_weight_block *block = tern_store_blocks(engine->store); block; block = block->next) {
        size_t *sum = block->maker == engine->member ? &info->weight_bytes : &info->shared_weight_bytes;
        *sum += reads_block(engine, block) ? tern_block_bytes(block) : 0;
    }
    info->arena_bytes = engine->arena_bytes;
    info->table_bytes = 0;
    info->io_bytes = 0;
    info->plan_count = 0;
    for (int number = 0; number < TERN_MAX_PLANS; number++) {
        const tern_engine_plan *plan = engine->plans[number];
        info->plan_count += plan ? 1 : 0;
        for (int i = 0; plan && i < plan->batch_count; i++) {
            info->table_bytes += plan->batches[i].info.table_bytes;
            info->io_bytes += plan->batches[i].info.io_bytes;
        }
    }
    add_up(info);
}

/* The engine's copy of the cache counts against the memory limit. Nothing needs it, so it goes if there is no room. */
void tern_update_sizes(tern_engine *engine) {
    tern_engine_info *info = &engine->info;
    size_t limit = engine->choice.board.memory_budget;
    tern_count_memory(engine, info);
    if (limit && info->total_bytes + engine->cache.size > limit) {
        tern_cache_free(&engine->cache);
    }
    info->table_bytes += engine->cache.size;
    add_up(info);
}

/* Stops the job unless the limit has room for the engine with this batch and these new weights. */
static void check_memory(tern_job *job, batch_loading *b, size_t new_weight_bytes) {
    const tern_engine *engine = b->planning->engine;
    tern_engine_info info;
    tern_count_memory(engine, &info);
    info.weight_bytes += new_weight_bytes;
    if (info.arena_bytes < b->batch->info.arena_bytes) {
        info.arena_bytes = b->batch->info.arena_bytes;
    }
    add_up(&info);
    size_t limit = engine->choice.board.memory_budget;
    if (limit && info.total_bytes > limit) {
        tern_stop(job, TERN_OUT_OF_MEMORY,
                  "the model needs %zu bytes (weights %zu, tables %zu, arena %zu, inputs and outputs %zu), "
                  "which is %zu more than the limit of %zu; raise the limit, or use smaller inputs",
                  info.total_bytes, info.weight_bytes, info.table_bytes, info.arena_bytes, info.io_bytes,
                  info.total_bytes - limit, limit);
    }
    b->loading.spare_bytes = limit ? limit - info.total_bytes : SIZE_MAX;
    b->planning->pool.limit = loading_limit(engine, info.total_bytes);
}

/* ---- Loading one batch ---- */

static bool is_same_port(const tern_engine_port *known, const tern_port *port) {
    const tern_port_role *a = &known->role;
    const tern_port_role *b = &port->role;
    return a->kind == b->kind && a->frame == b->frame && a->row == b->row && strcmp(known->info.name, port->name) == 0;
}

/* Moves a smaller batch's inputs and outputs to the plan's ports, among which they come in the same order. */
static void fit_to_ports(tern_job *job, const tern_graph *graph, const tern_engine_plan *owner, tern_plan *plan) {
    int next = 0;
    for (int i = 0; i < plan->port_count; i++) {
        const tern_port *port = tern_graph_port(graph, i);
        tern_plan_buffer *buffer = &plan->buffers[i];
        bool is_input = buffer->region == TERN_REGION_INPUT;
        int end = is_input ? owner->first_output : owner->port_count;
        next = is_input ? next : (int)tern_max(next, owner->first_output);
        while (next < end && !is_same_port(&owner->ports[next], port)) {
            next++;
        }
        if (next == end || buffer->bytes > owner->ports[next].most_bytes) {
            tern_refuse(job, "'%s' needs more room than it has in the largest batch; list the batches as plans instead",
                        port->name);
        }
        buffer->port = next;
        if (!tern_is_in_arena(plan, i)) {
            buffer->offset = owner->ports[next].offset;
        }
        next++;
    }
    plan->input_bytes = owner->input_bytes;
    plan->output_bytes = owner->output_bytes;
}

static bool is_largest(const batch_loading *b) {
    return b->batch == b->plan->batches;
}

static void make_plan(tern_job *job, void *context) {
    batch_loading *b = context;
    tern_engine *engine = b->planning->engine;
    tern_target target = engine->backend->target(job, &b->settings, engine->runner);
    target.keeps_tensors = b->settings.reads_arena;
    b->digester = (tern_digester){.job = job};
    if (!tern_store_is_empty(engine->store)) {
        target.store = engine->store;
        target.digester = &b->digester;
    }
    b->graph->job = job;
    if (target.specialise) {
        target.specialise(b->graph, &target);
    }
    tern_plan *plan = tern_plan_steps(b->graph, &target);
    tern_plan_memory(job, plan);
    tern_describe_plan(plan, &b->batch->info);
    if (!is_largest(b)) {
        fit_to_ports(job, b->graph, b->plan, plan);
        b->batch->info.io_bytes = 0;
    }
    b->loading.plan = tern_verify(job, plan);
    b->loading.step_kernels = TERN_NEW(job, const char *, plan->step_count);
}

static void record_state(tern_job *job, void *context) {
    const batch_loading *b = context;
    tern_record_state(job, b->planning->engine, b->graph, tern_verified(b->loading.plan));
}

static void record_ports(tern_job *job, void *context) {
    const batch_loading *b = context;
    const tern_plan *plan = tern_verified(b->loading.plan);
    if (is_largest(b)) {
        tern_record_ports(job, b->graph, plan, b->plan);
    }
    tern_record_shapes(job, b->graph, plan, b->plan, b->batch);
}

/* Leaves the list of packs in the job's pool. */
static void list_packs(tern_job *job, void *context) {
    batch_loading *b = context;
    const tern_engine *engine = b->planning->engine;
    tern_loading *loading = &b->loading;
    b->digester.job = job;
    loading->packs = engine->backend->list_packs(&b->digester, loading->plan, &loading->pack_count);
    check_memory(job, b, tern_store_missing_bytes(job, engine->store, loading->packs, loading->pack_count));
    if (!engine->runner) {
        tern_store_place(job, loading->lease, loading->packs, loading->pack_count);
    }
}

/* Stops the job if its pool is already past the limit that check_memory() left. */
static void check_pool(tern_job *job, void *context) {
    (void)context;
    tern_make_room(job, 0);
}

static tern_status resize_arena(tern_engine *engine, size_t bytes, tern_error *error) {
    if (engine->runner) {
        TERN_TRY(engine->backend->resize_arena(engine->runner, bytes, error));
    }
    engine->arena_bytes = bytes;
    return TERN_OK;
}

static tern_status prepare(batch_loading *b, tern_pool *pool, tern_error *error) {
    tern_engine *engine = b->planning->engine;
    TERN_TRY(tern_attempt(pool, list_packs, b, error));
    TERN_TRY(tern_attempt(&b->planning->pool, check_pool, NULL, error));
    /* Even a plan that needs no arena gets one, so that every back end has an address for it. */
    bool has_arena = engine->runner && engine->runner->executables;
    if (!has_arena || b->batch->info.arena_bytes > engine->arena_bytes) {
        size_t bytes = b->batch->info.arena_bytes;
        TERN_TRY(resize_arena(engine, bytes > engine->arena_bytes ? bytes : engine->arena_bytes, error));
    }
    if (!engine->runner) {
        return TERN_OK;
    }
    b->loading.ports_owner = is_largest(b) ? NULL : b->plan->batches[0].executable;
    b->loading.port_bytes = b->batch->port_bytes;
    tern_status status = engine->backend->prepare(engine->runner, &b->loading, error);
    b->batch->executable = b->loading.executable;
    return status;
}

static void record_batch(tern_job *job, void *context) {
    const batch_loading *b = context;
    const char *path = b->planning->options->cache_path;
    if (path && !tern_cache_may_replace(path)) {
        b->graph->job = job;
        tern_warn(b->graph, tern_format(job, "'%s' is not a cache, so it is left alone and nothing is cached", path));
    }
    tern_record_batch(job, b->planning->engine, b->graph, &b->loading, b->batch);
}

static tern_status load_batch(batch_loading *b, tern_error *error) {
    tern_planning *p = b->planning;
    tern_engine *engine = p->engine;
    TERN_TRY(ensure_graph(b, error));
    b->graph = p->graph;
    p->graph = NULL; /* Planning specialises it for this back end. */
    b->batch->lease = (tern_lease){.store = engine->store, .member = engine->member};
    b->loading = (tern_loading){.settings = &b->settings, .lease = &b->batch->lease};
    TERN_TRY(tern_attempt(&p->pool, make_plan, b, error));
    TERN_TRY(tern_attempt(&engine->pool, record_state, b, error));
    TERN_TRY(tern_attempt(&b->plan->pool, record_ports, b, error));

    tern_pool packs = {0};
    tern_status status = prepare(b, &packs, error);
    tern_pool_free(&packs);
    return status == TERN_OK ? tern_attempt(&b->plan->pool, record_batch, b, error) : status;
}

/* ---- Loading plans ---- */

static void allocate_batches(tern_job *job, void *context) {
    tern_engine_plan *plan = context;
    int count = (int)tern_max(plan->most_batch, 1);
    plan->batches = TERN_NEW(job, tern_engine_batch, count);
    plan->batch_count = count;
}

static void start_plan(tern_job *job, void *context) {
    const tern_engine *engine = context;
    tern_engine_start_controls(engine);
    tern_engine_start_cameras(job, engine);
}

/* Says which plan and which batch a failure is about, if there is any doubt. */
static tern_status blame(const batch_loading *b, const tern_error *problem, tern_error *error) {
    char subject[64] = "";
    if (b->index > 0) {
        tern_append(subject, sizeof subject, "in plan %d, ", b->index);
    }
    if (!is_largest(b)) {
        tern_append(subject, sizeof subject, "at a batch of %d, ", b->rows);
    }
    return tern_fail(error, problem->status, "%s%s", subject, problem->message);
}

/* Leaves the new plan in use. */
static tern_status load_plan(tern_planning *p, int index, int number, tern_error *error) {
    tern_engine *engine = p->engine;
    tern_engine_plan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate a plan");
    }
    engine->plans[number] = plan;
    plan->most_batch = shapes_of(p->options, index).most_batch;
    TERN_TRY(tern_attempt(&plan->pool, allocate_batches, plan, error));

    batch_loading b = {.planning = p, .index = index, .settings = engine->choice.settings, .plan = plan};
    b.settings.cache = p->options->cache_data || p->options->cache_path ? &engine->cache : NULL;
    b.settings.progress = p->options->progress;
    b.settings.progress_context = p->options->progress_context;
    for (int i = 0; i < plan->batch_count; i++) {
        tern_error problem;
        b.batch = &plan->batches[i];
        b.rows = plan->most_batch ? plan->most_batch - i : 0;
        if (load_batch(&b, &problem) != TERN_OK) {
            return blame(&b, &problem, error);
        }
    }
    tern_engine_select(engine, plan, plan->batches);
    return engine->runner ? tern_attempt(&plan->pool, start_plan, engine, error) : TERN_OK;
}

void tern_drop_plan(tern_engine *engine, int number) {
    tern_engine_plan *plan = engine->plans[number];
    if (!plan) {
        return;
    }
    /* After fork(), unloading would wait for threads that are not there, or free what the parent still uses. */
    for (int i = plan->batch_count - 1; i >= 0 && !tern_engine_is_orphan(engine); i--) {
        tern_engine_batch *batch = &plan->batches[i];
        if (batch->executable) {
            engine->backend->unload(engine->runner, batch->executable);
        }
        if (engine->runner && engine->runner->is_hung) {
            tern_lease_abandon(&batch->lease);
        }
        tern_lease_end(&batch->lease, engine->runner ? engine->backend->free_weights : NULL, engine->runner);
    }
    tern_engine_close_cameras(plan);
    tern_pool_free(&plan->pool);
    free(plan);
    engine->plans[number] = NULL;
}

void tern_trim_arena(tern_engine *engine) {
    size_t needed = 0;
    for (int number = 0; number < TERN_MAX_PLANS; number++) {
        const tern_engine_plan *plan = engine->plans[number];
        for (int i = 0; plan && i < plan->batch_count; i++) {
            size_t bytes = plan->batches[i].info.arena_bytes;
            needed = bytes > needed ? bytes : needed;
        }
    }
    if (needed < engine->arena_bytes) {
        resize_arena(engine, needed, NULL); /* If this fails, the larger one stays, and is counted. */
    }
}

static tern_status find_free_numbers(const tern_engine *engine, int count, int *numbers, tern_error *error) {
    int found = 0;
    for (int number = 0; number < TERN_MAX_PLANS && found < count; number++) {
        if (!engine->plans[number]) {
            numbers[found] = number;
            found++;
        }
    }
    if (found == count) {
        return TERN_OK;
    }
    tern_set_error(error, TERN_INVALID_ARGUMENT, "an engine may have only %d plans; remove one first", TERN_MAX_PLANS);
    return TERN_INVALID_ARGUMENT;
}

static void save_cache(tern_engine *engine, const char *path) {
    int problem = path ? tern_cache_save(&engine->cache, path) : 0;
    engine->cache_warning[0] = '\0';
    if (problem) {
        tern_append(engine->cache_warning, sizeof engine->cache_warning,
                    "the cache '%.500s' could not be written (%s), so each load will be slow", path, strerror(problem));
    }
}

tern_status tern_add_plans(tern_planning *p, int *first, tern_error *error) {
    tern_engine *engine = p->engine;
    tern_engine_plan *in_use = engine->plan;
    int count = 1 + p->options->more_plan_count;
    int numbers[TERN_MAX_PLANS] = {0};
    TERN_TRY(find_free_numbers(engine, count, numbers, error));

    tern_store_lock(engine->store);
    tern_status status = TERN_OK;
    for (int i = 0; i < count && status == TERN_OK; i++) {
        status = load_plan(p, i, numbers[i], error);
    }
    if (status == TERN_OK) {
        *first = numbers[0];
        in_use = in_use ? in_use : engine->plans[*first];
        save_cache(engine, p->options->cache_path);
    }
    for (int i = 0; i < count && status != TERN_OK; i++) {
        tern_drop_plan(engine, numbers[i]);
    }
    engine->plan = NULL;
    if (in_use) {
        tern_engine_select(engine, in_use, in_use->batch);
        tern_trim_arena(engine);
        tern_update_sizes(engine);
    }
    tern_store_unlock(engine->store);
    return status;
}
