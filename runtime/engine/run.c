/* Starts runs and waits for them, and turns the error flags that a run sets on the device into statuses. */
#include "engine/engine.h"

#include "base/clock.h"
#include <unistd.h>

bool tern_engine_is_orphan(const tern_engine *engine) {
    return engine->runner && !engine->runner->survives_fork && engine->process != getpid();
}

static tern_status require_own_process(const tern_engine *engine, tern_error *error) {
    if (!tern_engine_is_orphan(engine)) {
        return TERN_OK;
    }
    return tern_fail(error, TERN_RECREATE_ENGINE,
                     "this engine was created before fork(), and its threads or its GPU stayed with the parent; "
                     "create engines after forking");
}

tern_status tern_engine_require_no_run(const tern_engine *engine, tern_error *error) {
    if (!engine) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the engine is NULL");
    }
    TERN_TRY(require_own_process(engine, error));
    if (engine->running) {
        return tern_fail(error, TERN_STILL_RUNNING, "a run is in progress; end it with tern_engine_wait()");
    }
    return TERN_OK;
}

tern_status tern_engine_require_idle(const tern_engine *engine, tern_error *error) {
    if (engine && !engine->runner) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "this engine was created with plan_only, so it cannot run");
    }
    return tern_engine_require_no_run(engine, error);
}

void tern_engine_forget_outputs(const tern_engine *engine) {
    for (int port = engine->plan->first_output; port < engine->plan->port_count; port++) {
        engine->plan->ports[port].filled = false;
    }
}

static tern_status start(tern_engine *engine, tern_submission submission, tern_error *error) {
    TERN_TRY(tern_engine_require_idle(engine, error));
    for (const tern_engine_port *input = engine->plan->ports; input < engine->plan->ports + engine->plan->input_count;
         input++) {
        if (!input->filled && input->info.bytes) {
            return tern_fail(error, TERN_INVALID_ARGUMENT, "input '%s' has no value; write or bind it before running",
                             input->info.name);
        }
    }
    TERN_TRY(tern_engine_require_frames(engine, error));
    engine->log.started_ms = tern_clock_ms();
    engine->plan->has_cut_boxes = false;
    tern_engine_write_controls(engine);
    tern_engine_access_frames(engine, true);
    tern_status status = engine->backend->submit(engine->runner, &submission, error);
    engine->running = status == TERN_OK;
    if (!engine->running) {
        tern_engine_access_frames(engine, false);
        tern_log_failure(&engine->log);
    }
    return status;
}

/* The port holds 0, or the number of a guard that found an integer overflow, counting from 1. */
static tern_status check_integers(const tern_engine *engine, tern_error *error) {
    if (engine->plan->integer_overflow_port < 0) {
        return TERN_OK;
    }
    int32_t number = *(const int32_t *)tern_engine_memory(engine, engine->plan->integer_overflow_port);
    if (number == 0) {
        return TERN_OK;
    }
    return tern_fail(
        error, TERN_OUT_OF_RANGE, "%s",
        engine->plan->batch->guard_messages[tern_clamp(number, 1, engine->plan->batch->guarded_count) - 1]);
}

static tern_status check_scores(const tern_engine *engine, tern_error *error) {
    if (engine->plan->bad_scores_port < 0 ||
        *(const int32_t *)tern_engine_memory(engine, engine->plan->bad_scores_port) == 0) {
        return TERN_OK;
    }
    return tern_fail(error, TERN_WRONG_RESULT,
                     "a box has a score that is not from 0 to 1, so the model's outputs are not what its head reads "
                     "(%s); `tern describe` shows why it was taken so",
                     *engine->plan->head.fields ? engine->plan->head.fields : "a heat map");
}

tern_status tern_engine_wait(tern_engine *engine, uint64_t timeout_ns, tern_error *error) {
    if (!engine || !engine->running) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "there is no submitted run to wait for");
    }
    TERN_TRY(require_own_process(engine, error));
    tern_status status = engine->backend->wait(engine->runner, timeout_ns, error);
    if (status == TERN_STILL_RUNNING) {
        return status;
    }
    engine->running = false;
    tern_engine_access_frames(engine, false);
    if (status == TERN_OK) {
        status = check_integers(engine, error);
    }
    if (status == TERN_OK) {
        status = check_scores(engine, error);
    }
    if (status == TERN_OK) {
        tern_log_success(&engine->log, tern_clock_ms() - engine->log.started_ms);
    } else {
        tern_log_failure(&engine->log);
    }
    engine->carries_state = status == TERN_OK;
    for (int i = engine->plan->first_output; i < engine->plan->port_count; i++) {
        engine->plan->ports[i].filled = status == TERN_OK;
    }
    return status;
}

tern_status tern_engine_submit(tern_engine *engine, tern_error *error) {
    return start(engine, (tern_submission){0}, error);
}

tern_status tern_engine_submit_on(tern_engine *engine, const tern_stream *stream, tern_error *error) {
    TERN_TRY(tern_engine_require_idle(engine, error));
    if (!stream || stream->device.kind != TERN_DEVICE_CUDA) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the stream must be one of CUDA's; or use tern_engine_submit()");
    }
    if (!tern_same_device(stream->device, engine->info.device)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the stream is on %s, but the engine is on %s",
                         tern_device_text(stream->device).text, tern_device_text(engine->info.device).text);
    }
    return start(engine, (tern_submission){.stream = stream}, error);
}

tern_status tern_engine_run(tern_engine *engine, tern_error *error) {
    TERN_TRY(start(engine, (tern_submission){.caller_waits = true}, error));
    return tern_engine_wait(engine, TERN_WAIT_FOREVER, error);
}

tern_status tern_engine_profile(tern_engine *engine, double *step_ms, int count, tern_error *error) {
    TERN_TRY(tern_engine_require_idle(engine, error));
    if (!step_ms || count < engine->info.step_count) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "there must be room for the times of %d steps",
                         engine->info.step_count);
    }
    TERN_TRY(start(engine, (tern_submission){.caller_waits = true, .step_ms = step_ms}, error));
    return tern_engine_wait(engine, TERN_WAIT_FOREVER, error);
}
