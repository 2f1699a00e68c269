/* The inputs that the engine fills itself, other than frames: thresholds, sizes, whether state carries on, and the key
 * for random numbers. */
#include "engine/engine.h"

#include <string.h>

static int find_port(const tern_engine_plan *plan, tern_port_kind kind) {
    for (int port = plan->input_count; port < plan->port_count; port++) {
        if (plan->ports[port].role.kind == kind && plan->ports[port].is_present) {
            return port;
        }
    }
    return -1;
}

void tern_engine_find_controls(tern_engine_plan *plan) {
    plan->overflow_port = find_port(plan, TERN_PORT_ROWS_DROPPED);
    plan->bad_scores_port = find_port(plan, TERN_PORT_BAD_SCORES);
    plan->integer_overflow_port = find_port(plan, TERN_PORT_FAILED_GUARD);
    plan->carries_port = find_port(plan, TERN_PORT_CARRIES);
    plan->random_port = find_port(plan, TERN_PORT_RANDOM_KEY);
    plan->thresholds_port = find_port(plan, TERN_PORT_THRESHOLDS);
}

void tern_engine_start_controls(const tern_engine *engine) {
    const tern_engine_plan *plan = engine->plan;
    for (int port = plan->input_count; port < plan->first_output; port++) {
        const tern_port_role *role = &plan->ports[port].role;
        void *memory = tern_engine_memory(engine, port);
        memset(memory, 0, plan->ports[port].most_bytes);
        if (role->kind == TERN_PORT_THRESHOLDS || role->kind == TERN_PORT_SIZE) {
            memcpy(memory, role->initial, sizeof role->initial);
        }
    }
}

/* Each run gets the next number from SplitMix64. */
static uint64_t draw_key(tern_engine *engine) {
    engine->random_state += 0x9e3779b97f4a7c15U;
    uint64_t key = engine->random_state;
    key = (key ^ (key >> 30)) * 0xbf58476d1ce4e5b9U;
    key = (key ^ (key >> 27)) * 0x94d049bb133111ebU;
    return key ^ (key >> 31);
}

void tern_engine_write_controls(tern_engine *engine) {
    const tern_engine_plan *plan = engine->plan;
    if (plan->carries_port >= 0) {
        *(int32_t *)tern_engine_memory(engine, plan->carries_port) = engine->carries_state;
    }
    if (plan->random_port >= 0) {
        uint64_t key = draw_key(engine);
        memcpy(tern_engine_memory(engine, plan->random_port), &key, sizeof key);
    }
    for (int i = 0; i < TERN_COUNT(engine->thresholds) && plan->thresholds_port >= 0; i++) {
        float *thresholds = tern_engine_memory(engine, plan->thresholds_port);
        if (engine->thresholds[i] >= 0) {
            thresholds[i] = engine->thresholds[i];
        }
    }
}

tern_status tern_engine_reset_state(tern_engine *engine, tern_error *error) {
    TERN_TRY(tern_engine_require_idle(engine, error));
    engine->carries_state = false;
    return TERN_OK;
}

tern_status tern_engine_set_thresholds(tern_engine *engine, float score, float overlap, tern_error *error) {
    TERN_TRY(tern_engine_require_idle(engine, error));
    if (engine->plan->thresholds_port < 0) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "this engine was created without a head that finds boxes");
    }
    if (!(score <= 1 && overlap <= 1)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the thresholds are %g and %g, but must be at most 1", score,
                         overlap);
    }
    if (score >= 0) {
        engine->thresholds[0] = score;
    }
    if (overlap >= 0) {
        engine->thresholds[1] = overlap;
    }
    return TERN_OK;
}
