/* What can be known of a model without creating an engine. */
#include "engine/assemble.h"
#include "engine/choice.h"
#include "onnx/import/import.h"
#include "reference/reference.h"

/* The state of answering one question. */
typedef struct question {
    const tern_model *model;
    const tern_engine_options *options;
    tern_choice choice;
    tern_pool pool;
    tern_graph *graph;
} question;

static void assemble_only(tern_job *job, void *context) {
    question *c = context;
    c->graph = tern_graph_create(job, tern_reference_evaluate);
    tern_assemble_to_inspect(c->graph, c->model, c->options);
}

tern_status tern_model_head(const tern_model *model, const tern_engine_options *options, tern_head_info *head,
                            tern_error *error) {
    if (!model || !options || !head) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "the model, the options and the place for the head must not be NULL");
    }
    question c = {.model = model, .options = options};
    TERN_TRY(tern_choose(options, &c.choice, error));
    tern_status status = tern_attempt(&c.pool, assemble_only, &c, error);
    if (status == TERN_OK) {
        *head = c.graph->head;
    }
    tern_pool_free(&c.pool);
    return status;
}

static void check_operators(tern_job *job, void *context) {
    const question *c = context;
    tern_onnx_check_operators(tern_graph_create(job, tern_reference_evaluate), c->model, c->options);
}

static tern_status open_and_close(const tern_choice *choice, tern_error *error) {
    tern_device_kind kind = choice->board.backends[0];
    const tern_backend *backend = tern_backend_of(kind);
    tern_error problem = {TERN_BACKEND_UNAVAILABLE, "this build of tern does not have it"};
    tern_runner *runner;
    if (!backend || backend->open(&choice->settings, NULL, &runner, &problem) != TERN_OK) {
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
    question c = {.model = model, .options = options ? options : &defaults};
    TERN_TRY(tern_choose(c.options, &c.choice, error));
    tern_status status = tern_attempt(&c.pool, check_operators, &c, error);
    tern_pool_free(&c.pool);
    return status == TERN_OK && c.choice.settings.named ? open_and_close(&c.choice, error) : status;
}
