/* From a model to an engine: import, optimise, then plan and prepare on each back end in turn until one works. */
#include "engine/assemble.h"
#include "engine/choice.h"
#include "engine/engine.h"
#include "engine/warnings.h"
#include "graph/passes/passes.h"
#include "onnx/import/import.h"
#include "plan/describe.h"
#include "reference/reference.h"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The state of creating one engine. */
typedef struct creation {
    tern_graph_source *build;
    const void *source;
    const tern_engine_options *options;
    tern_choice choice;
    tern_engine *engine;
    tern_pool pool; /* For the graph and the plans, which the engine does not keep. */
    tern_graph *graph;
    bool is_specialised; /* Then the graph suits only the back end that was tried last. */
    const tern_verified_plan *plan;
    char reason[sizeof((tern_error *)0)->message]; /* What came of each back end that was tried. */
    /* The back ends that were tried in vain, in the profile's order. */
    struct failure {
        bool had_opened;
        tern_error problem;
    } failures[TERN_COUNT(((tern_board *)0)->backends)];
    int failure_count;
    int cache_error; /* An errno, if the cache could not be written. */
} creation;

/* The memory that the graph and the plans may take beside an engine of this size, or 0 for any amount. They get an
 * allowance on top of the budget, so that a tight one does not refuse a small model just for the cost of loading it. */
static size_t loading_limit(const creation *c, size_t engine_bytes) {
    const size_t allowance = 16 << 20;
    size_t limit = c->choice.board.memory_budget;
    bool is_unlimited = limit == 0 || limit > SIZE_MAX - allowance;
    return is_unlimited ? 0 : limit - engine_bytes + allowance;
}

static void build_graph(tern_job *job, void *context) {
    creation *c = context;
    c->pool.limit = loading_limit(c, 0);
    c->graph = tern_graph_create(job, tern_reference_evaluate);
    c->build(c->graph, c->source, c->options);
    tern_optimize(c->graph);
    c->choice.settings.has_int8 = tern_has_int8_gemms(c->graph);
    const char *path = c->options->cache_path;
    if (path && !tern_cache_may_replace(path)) {
        tern_warn(c->graph, tern_format(job, "'%s' is not a cache, so it is left alone and nothing is cached", path));
    }
}

static void make_plan(tern_job *job, void *context) {
    creation *c = context;
    tern_engine *engine = c->engine;
    tern_target target = engine->backend->target(job, &c->choice.settings, engine->runner);
    target.keeps_tensors = c->options->keep_inner_tensors;
    c->graph->job = job;
    c->is_specialised = target.specialise != NULL;
    if (target.specialise) {
        target.specialise(c->graph, &target);
    }
    tern_plan *plan = tern_plan_steps(c->graph, &target);
    tern_plan_memory(job, plan);

    const tern_engine_info *info = &engine->info;
    size_t limit = c->choice.board.memory_budget;
    tern_describe_memory(plan, &engine->info);
    if (limit && info->total_bytes > limit) {
        tern_stop(job, TERN_OUT_OF_MEMORY,
                  "the model needs %zu bytes (weights %zu, tables %zu, arena %zu, inputs and outputs %zu), "
                  "which is %zu more than the limit of %zu; raise the limit, or use smaller inputs",
                  info->total_bytes, info->weight_bytes, info->table_bytes, info->arena_bytes, info->io_bytes,
                  info->total_bytes - limit, limit);
    }
    c->pool.limit = loading_limit(c, info->total_bytes);
    tern_make_room(job, 0); /* Stops the job if the pool is already past its new limit. */
    if (engine->runner) {
        engine->runner->spare_bytes = limit ? limit - info->total_bytes : SIZE_MAX;
    }
    c->plan = tern_verify(job, plan);
}

static tern_status try_backend(creation *c, tern_device_kind kind, tern_error *error) {
    tern_engine *engine = c->engine;
    const tern_backend *backend = tern_backend_of(kind);
    engine->backend = backend;
    if (!backend) {
        return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "this build of tern does not have it");
    }
    if (c->is_specialised) {
        tern_pool_free(&c->pool);
        TERN_TRY(tern_attempt(&c->pool, build_graph, c, error));
        c->is_specialised = false;
    }
    if (!c->options->plan_only) {
        TERN_TRY(backend->open(&c->choice.settings, &engine->runner, error));
    }
    c->failures[c->failure_count].had_opened = true;
    tern_status status = tern_attempt(&c->pool, make_plan, c, error);
    if (status == TERN_OK && engine->runner) {
        status = backend->prepare(engine->runner, c->plan, error);
    }
    if (status != TERN_OK && engine->runner) {
        backend->close(engine->runner);
        engine->runner = NULL;
    }
    return status;
}

static void explain_success(creation *c, bool is_first) {
    if (c->choice.settings.named) {
        tern_append(c->reason, sizeof c->reason, "asked for by name");
    } else {
        tern_append(c->reason, sizeof c->reason, "the %s in profile '%s'", is_first ? "first" : "next",
                    c->choice.board.name);
    }
}

/* If all fail, the status is that of the last one that had a worse problem than being unavailable. */
static tern_status try_backends(creation *c, tern_error *error) {
    const tern_board *board = &c->choice.board;
    tern_status worst = TERN_BACKEND_UNAVAILABLE;
    for (int i = 0; i < board->backend_count; i++) {
        tern_error problem;
        tern_status status = try_backend(c, board->backends[i], &problem);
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
    return tern_fail(error, worst, "%s%s", c->choice.settings.named ? "" : "no back end can run the model. ",
                     c->reason);
}

static tern_engine_port record_port(tern_job *job, const tern_port *port, int first_output) {
    size_t elements = (size_t)tern_elements(port->value);
    tern_type bound_type = tern_device_type(port->type);
    bool counted = port->count_port >= 0;
    return (tern_engine_port){.info = {.name = tern_copy_text(job, port->name, strlen(port->name)),
                                       .type = port->type,
                                       .shape = port->value->shape,
                                       .bytes = elements * tern_type_size(port->type),
                                       .bound_type = bound_type,
                                       .bound_bytes = elements * tern_type_size(bound_type),
                                       .variable_axis = counted ? port->count_axis : -1},
                              .count_port = counted ? first_output + port->count_port : -1,
                              .role = port->role};
}

static void record_runner(tern_engine *engine) {
    static const tern_runner unopened = {.device_name = "not opened"};
    const tern_runner *runner = engine->runner ? engine->runner : &unopened;
    tern_engine_info *info = &engine->info;
    info->device_name = runner->device_name;
    info->details = runner->details;
    info->software_gpu = runner->software_gpu;
    info->fallback_count = runner->fallback_count;
    info->table_bytes += runner->workspace_bytes;
    info->total_bytes += runner->workspace_bytes;
    for (int i = 0; i < info->step_count && runner->step_kernels; i++) {
        if (runner->step_kernels[i]) {
            engine->steps[i].kernel = runner->step_kernels[i];
        }
    }
}

static const char **copy_texts(tern_job *job, const char *const *texts, int count) {
    const char **copies = TERN_NEW(job, const char *, count);
    for (int i = 0; i < count; i++) {
        copies[i] = tern_format(job, "%s", texts[i]);
    }
    return copies;
}

static void record_inner_tensors(tern_job *job, const tern_plan *plan, tern_engine *engine) {
    engine->inner = TERN_NEW(job, tern_engine_inner_tensor, plan->tensor_count);
    engine->inner_count = plan->tensor_count;
    for (int i = 0; i < plan->tensor_count; i++) {
        const tern_named_tensor *tensor = &plan->tensors[i];
        const tern_plan_buffer *buffer = &plan->buffers[tensor->operand.buffer];
        tern_inner_info info = {tern_format(job, "%s", tensor->name), tensor->operand.type, tensor->operand.view.shape,
                                tensor->step};
        engine->inner[i] = (tern_engine_inner_tensor){info, tensor->operand, buffer->offset, buffer->bytes};
    }
}

static void record_warnings(tern_job *job, const creation *c) {
    enum { OTHER_WARNINGS = 2 }; /* One about fallbacks, and one about the cache. */
    const tern_graph *graph = c->graph;
    const char **warnings = TERN_NEW(job, const char *, c->failure_count + OTHER_WARNINGS + graph->warning_count);
    int count = 0;
    for (int i = 0; i < c->failure_count; i++) {
        const struct failure *failure = &c->failures[i];
        const char *passed_over = tern_warn_of_passing_over(job, &c->choice, c->choice.board.backends[i],
                                                            failure->had_opened, failure->problem.message);
        if (passed_over) {
            warnings[count++] = passed_over;
        }
    }
    const char *fell_back = tern_warn_of_fallbacks(job, c->engine->runner);
    if (fell_back) {
        warnings[count++] = fell_back;
    }
    if (c->cache_error) {
        warnings[count++] = tern_format(job, "the cache '%.500s' could not be written (%s), so each load will be slow",
                                        c->options->cache_path, strerror(c->cache_error));
    }
    for (int i = 0; i < graph->warning_count; i++) {
        warnings[count++] = tern_format(job, "%s", graph->warnings[i]);
    }
    c->engine->info.warnings = warnings;
    c->engine->info.warning_count = count;
}

static void record_states(tern_job *job, const creation *c) {
    tern_engine *engine = c->engine;
    const tern_graph *graph = c->graph;
    engine->state_count = c->options->state_count;
    engine->states = TERN_NEW(job, tern_tensor_info, engine->state_count);
    int first_state = graph->output_count - engine->state_count; /* The states are the graph's last outputs. */
    for (int i = 0; i < engine->state_count; i++) {
        const tern_value *stored = graph->outputs[first_state + i].stored;
        const char *name = c->options->states[i].input;
        engine->states[i] = (tern_tensor_info){
            .name = tern_copy_text(job, name, strlen(name)), .type = stored->type, .shape = stored->shape};
    }
}

static bool is_quantised(const tern_graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        const tern_node *node = graph->nodes[i];
        bool quantises = tern_op_is_dense(node->op) && node->params.dense.epilogue.last.scale != 0;
        for (int j = 0; node->op == TERN_OP_MAP && j < node->params.map.length; j++) {
            quantises = quantises || node->params.map.code[j].function == TERN_FN_QUANTIZE;
        }
        if (quantises) {
            return true;
        }
    }
    return false;
}

/* Copies what the engine tells its caller into the engine's own pool. */
static void record_engine(tern_job *job, void *context) {
    const creation *c = context;
    const tern_graph *graph = c->graph;
    const tern_plan *plan = tern_verified(c->plan);
    tern_engine *engine = c->engine;
    engine->input_count = graph->input_count - graph->own_input_count;
    engine->first_output = graph->input_count;
    engine->output_count = graph->visible_output_count;
    engine->port_count = plan->port_count;
    engine->has_cut_boxes = TERN_NEW(job, bool, 1);
    engine->guard_messages = copy_texts(job, graph->guard_messages, graph->guarded_count);
    engine->guarded_count = graph->guarded_count;
    engine->ports = TERN_NEW(job, tern_engine_port, plan->port_count);
    for (int i = 0; i < plan->port_count; i++) {
        const tern_port *port = i < graph->input_count ? &graph->inputs[i] : &graph->outputs[i - graph->input_count];
        engine->ports[i] = record_port(job, port, graph->input_count);
    }
    engine->overflow_port = tern_engine_find_port(engine, TERN_PORT_ROWS_DROPPED);
    engine->bad_scores_port = tern_engine_find_port(engine, TERN_PORT_BAD_SCORES);
    engine->integer_overflow_port = tern_engine_find_port(engine, TERN_PORT_FAILED_GUARD);
    engine->steps = TERN_NEW(job, tern_step_info, plan->step_count);
    for (int i = 0; i < plan->step_count; i++) {
        engine->steps[i] = tern_describe_step(job, &plan->steps[i]);
    }
    record_inner_tensors(job, plan, engine);

    tern_engine_info *info = &engine->info;
    info->backend = tern_device_kind_name(plan->target.device.kind);
    info->board = tern_format(job, "%s", c->choice.board.name);
    info->reason = tern_format(job, "%s", c->reason);
    info->device = plan->target.device;
    info->precision = plan->target.precision;
    info->memory_limit = c->choice.board.memory_budget;
    engine->head = graph->head;
    info->class_count = graph->head.class_count;
    info->is_quantised = is_quantised(graph);
    record_warnings(job, c);
    record_states(job, c);
    info->threads = plan->target.threads;
    record_runner(engine);
    if (!engine->runner) {
        return;
    }
    tern_engine_start_controls(engine);
    tern_engine_start_cameras(job, engine);
}

static void open_cache(creation *c) {
    const tern_engine_options *options = c->options;
    if (options->cache_data) {
        tern_cache_read(&c->engine->cache, (tern_bytes){options->cache_data, options->cache_size});
    } else if (options->cache_path) {
        tern_cache_load(&c->engine->cache, options->cache_path);
    }
    if (options->cache_data || options->cache_path) {
        c->choice.settings.cache = &c->engine->cache;
    }
}

/* The engine's copy of the cache counts against the memory limit. Nothing needs it, so it goes if there is no room. */
static void keep_cache(tern_engine *engine) {
    tern_engine_info *info = &engine->info;
    if (info->memory_limit && info->total_bytes + engine->cache.size > info->memory_limit) {
        tern_cache_free(&engine->cache);
    }
    info->table_bytes += engine->cache.size;
    info->total_bytes += engine->cache.size;
}

tern_status tern_engine_create_from(tern_graph_source *build, const void *source, const tern_engine_options *options,
                                    tern_engine **engine, tern_error *error) {
    if (engine) {
        *engine = NULL;
    }
    if (!engine || !source) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the model and the place for the engine must not be NULL");
    }
    static const tern_engine_options defaults;
    creation c = {.build = build, .source = source, .options = options ? options : &defaults};
    TERN_TRY(tern_choose(c.options, &c.choice, error));
    c.engine = calloc(1, sizeof *c.engine);
    if (!c.engine) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate an engine");
    }

    c.engine->process = getpid();
    c.engine->seed = c.options->seed;
    c.engine->random_state = c.options->seed;
    open_cache(&c);
    tern_status status = tern_attempt(&c.pool, build_graph, &c, error);
    if (status == TERN_OK) {
        status = try_backends(&c, error);
    }
    if (status == TERN_OK && c.options->cache_path) {
        c.cache_error = tern_cache_save(&c.engine->cache, c.options->cache_path);
    }
    if (status == TERN_OK) {
        status = tern_attempt(&c.engine->pool, record_engine, &c, error);
    }
    if (status == TERN_OK) {
        keep_cache(c.engine);
    }
    tern_pool_free(&c.pool);
    if (status == TERN_OK) {
        *engine = c.engine;
    } else {
        tern_engine_destroy(c.engine);
    }
    return status;
}

tern_status tern_engine_create(const tern_model *model, const tern_engine_options *options, tern_engine **engine,
                               tern_error *error) {
    return tern_engine_create_from(tern_assemble, model, options, engine, error);
}

static void assemble_only(tern_job *job, void *context) {
    creation *c = context;
    c->graph = tern_graph_create(job, tern_reference_evaluate);
    tern_assemble_to_inspect(c->graph, c->source, c->options);
}

tern_status tern_model_head(const tern_model *model, const tern_engine_options *options, tern_head_info *head,
                            tern_error *error) {
    if (!model || !options || !head) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "the model, the options and the place for the head must not be NULL");
    }
    creation c = {.source = model, .options = options};
    TERN_TRY(tern_choose(options, &c.choice, error));
    tern_status status = tern_attempt(&c.pool, assemble_only, &c, error);
    if (status == TERN_OK) {
        *head = c.graph->head;
    }
    tern_pool_free(&c.pool);
    return status;
}

static void check_operators(tern_job *job, void *context) {
    const creation *c = context;
    tern_onnx_check_operators(tern_graph_create(job, tern_reference_evaluate), c->source, c->options);
}

static tern_status open_and_close(const tern_choice *choice, tern_error *error) {
    tern_device_kind kind = choice->board.backends[0];
    const tern_backend *backend = tern_backend_of(kind);
    tern_error problem = {TERN_BACKEND_UNAVAILABLE, "this build of tern does not have it"};
    tern_runner *runner;
    if (!backend || backend->open(&choice->settings, &runner, &problem) != TERN_OK) {
        return tern_fail(error, problem.status, "%s: %s", tern_device_kind_name(kind), problem.message);
    }
    backend->close(runner);
    return TERN_OK;
}

tern_status tern_model_probe(const tern_model *model, const tern_engine_options *options, tern_error *error) {
    static const tern_engine_options defaults;
    if (!model) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the model must not be NULL");
    }
    creation c = {.source = model, .options = options ? options : &defaults};
    TERN_TRY(tern_choose(c.options, &c.choice, error));
    tern_status status = tern_attempt(&c.pool, check_operators, &c, error);
    tern_pool_free(&c.pool);
    return status == TERN_OK && c.choice.settings.named ? open_and_close(&c.choice, error) : status;
}

void tern_engine_destroy(tern_engine *engine) {
    if (!engine) {
        return;
    }
    /* After fork(), closing would wait for threads that are not there, or free what the parent still uses. */
    if (engine->runner && !tern_engine_is_orphan(engine)) {
        engine->backend->close(engine->runner);
    }
    tern_engine_close_cameras(engine);
    tern_cache_free(&engine->cache);
    tern_pool_free(&engine->pool);
    free(engine);
}
