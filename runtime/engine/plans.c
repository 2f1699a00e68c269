/* Choosing among an engine's plans and batches, and adding and removing plans. */
#include "engine/assemble.h"
#include "engine/planning.h"

static int number_of(const tern_engine *engine, const tern_engine_plan *plan) {
    int number = 0;
    while (engine->plans[number] != plan) {
        number++;
    }
    return number;
}

/* Copies what depends on the batch into the engine's own description. */
static void describe_batch(tern_engine *engine) {
    const tern_engine_plan *plan = engine->plan;
    const tern_engine_info *own = &plan->batch->info;
    tern_engine_info *info = &engine->info;
    info->device = own->device;
    info->precision = own->precision;
    info->threads = own->threads;
    info->step_count = own->step_count;
    info->peak_live_bytes = own->peak_live_bytes;
    info->dispatch_count = own->dispatch_count;
    info->finishing_dispatch_count = own->finishing_dispatch_count;
    info->details = own->details;
    info->fallback_count = own->fallback_count;
    info->warnings = own->warnings;
    info->warning_count = own->warning_count + (engine->cache_warning[0] ? 1 : 0);
    info->is_quantised = own->is_quantised;
    info->class_count = plan->head.class_count;
    info->plan = number_of(engine, plan);
    info->most_batch = plan->most_batch;
    info->batch = plan->most_batch ? plan->most_batch - (int)(plan->batch - plan->batches) : 0;
}

static void give_ports_their_shapes(tern_engine_plan *plan) {
    for (int i = 0; i < plan->port_count; i++) {
        tern_engine_port *port = &plan->ports[i];
        const tern_port_shape *shape = &plan->batch->shapes[i];
        port->is_present = shape->is_present;
        if (!shape->is_present) {
            continue;
        }
        if (!port->bound && !tern_shape_equal(&port->info.shape, &shape->info.shape)) {
            port->filled = false;
        }
        port->info = shape->info;
        port->count_port = shape->count_port;
    }
    tern_engine_find_controls(plan);
}

void tern_engine_select(tern_engine *engine, tern_engine_plan *plan, tern_engine_batch *batch) {
    engine->plan = plan;
    if (plan->batch != batch) {
        plan->batch = batch;
        give_ports_their_shapes(plan);
    }
    if (engine->runner) {
        engine->backend->use(engine->runner, batch->executable);
    }
    describe_batch(engine);
}

/* Outputs may lie in the arena, which the next plan or batch will overwrite. */
static void switch_to(tern_engine *engine, tern_engine_plan *plan, tern_engine_batch *batch) {
    if (batch != engine->plan->batch) {
        tern_engine_forget_outputs(engine);
        engine->plan->has_cut_boxes = false;
        tern_engine_select(engine, plan, batch);
    }
}

static tern_status require_plan(const tern_engine *engine, int plan, tern_error *error) {
    TERN_TRY(tern_engine_require_no_run(engine, error));
    if (plan < 0 || plan >= TERN_MAX_PLANS || !engine->plans[plan]) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the engine has no plan %d", plan);
    }
    return TERN_OK;
}

tern_status tern_engine_use_plan(tern_engine *engine, int plan, tern_error *error) {
    TERN_TRY(require_plan(engine, plan, error));
    switch_to(engine, engine->plans[plan], engine->plans[plan]->batch);
    return TERN_OK;
}

tern_status tern_engine_set_batch(tern_engine *engine, int rows, tern_error *error) {
    TERN_TRY(tern_engine_require_no_run(engine, error));
    tern_engine_plan *plan = engine->plan;
    if (plan->most_batch == 0) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "this plan's batch is fixed; create it with most_batch");
    }
    if (rows < 1 || rows > plan->most_batch) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the batch must be from 1 to %d rows, not %d", plan->most_batch,
                         rows);
    }
    switch_to(engine, plan, &plan->batches[plan->most_batch - rows]);
    return TERN_OK;
}

tern_status tern_engine_add_plan_from(tern_engine *engine, tern_graph_source *build, const void *source,
                                      const tern_engine_options *options, int *plan, tern_error *error) {
    static const tern_engine_options defaults;
    TERN_TRY(tern_engine_require_no_run(engine, error));
    if (!source || !plan) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "the model and the place for the plan's number must not be NULL");
    }
    tern_planning planning = {engine, build, source, .options = options ? options : &defaults};
    TERN_TRY(tern_check_options(planning.options, error));
    if (engine->cache.size == 0) {
        tern_engine_open_cache(engine, planning.options);
    }
    if (engine->choice.settings.reads_arena) {
        tern_engine_forget_outputs(engine); /* Tuning overwrites the inner tensors. */
    }
    tern_status status = tern_add_plans(&planning, plan, error);
    tern_pool_free(&planning.pool);
    return status;
}

tern_status tern_engine_add_plan(tern_engine *engine, const tern_model *model, const tern_engine_options *options,
                                 int *plan, tern_error *error) {
    return tern_engine_add_plan_from(engine, tern_assemble, model, options, plan, error);
}

tern_status tern_engine_remove_plan(tern_engine *engine, int plan, tern_error *error) {
    TERN_TRY(require_plan(engine, plan, error));
    if (engine->plans[plan] == engine->plan) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "plan %d is in use; choose another first", plan);
    }
    if (engine->choice.settings.reads_arena) {
        tern_engine_forget_outputs(engine); /* A GPU's inner tensors do not follow the arena. */
    }
    tern_store_lock(engine->store);
    tern_drop_plan(engine, plan);
    tern_trim_arena(engine);
    tern_update_sizes(engine);
    tern_store_unlock(engine->store);
    return TERN_OK;
}
