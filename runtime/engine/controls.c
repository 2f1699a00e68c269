/* The inputs that the engine fills itself, other than frames: thresholds, sizes, whether state carries on, and the key
 * for random numbers. */
#include "engine/engine.h"

#include <string.h>

int tern_engine_find_port(const tern_engine *engine, tern_port_kind kind) {
    for (int port = engine->input_count; port < engine->port_count; port++) {
        if (engine->ports[port].role.kind == kind) {
            return port;
        }
    }
    return -1;
}

void tern_engine_carry_state(const tern_engine *engine, bool carries) {
    if (engine->carries_port >= 0) {
        *(int32_t *)tern_engine_memory(engine, engine->carries_port) = carries;
    }
}

/* Each run gets the next number from SplitMix64. */
void tern_engine_draw_key(tern_engine *engine) {
    if (engine->random_port < 0) {
        return;
    }
    engine->random_state += 0x9e3779b97f4a7c15U;
    uint64_t key = engine->random_state;
    key = (key ^ (key >> 30)) * 0xbf58476d1ce4e5b9U;
    key = (key ^ (key >> 27)) * 0x94d049bb133111ebU;
    key ^= key >> 31;
    memcpy(tern_engine_memory(engine, engine->random_port), &key, sizeof key);
}

void tern_engine_start_controls(tern_engine *engine) {
    engine->random_port = tern_engine_find_port(engine, TERN_PORT_RANDOM_KEY);
    engine->carries_port = tern_engine_find_port(engine, TERN_PORT_CARRIES);
    for (int port = engine->input_count; port < engine->first_output; port++) {
        const tern_port_role *role = &engine->ports[port].role;
        void *memory = tern_engine_memory(engine, port);
        memset(memory, 0, engine->ports[port].info.bound_bytes);
        if (role->kind == TERN_PORT_THRESHOLDS || role->kind == TERN_PORT_SIZE) {
            memcpy(memory, role->initial, sizeof role->initial);
        }
    }
}

tern_status tern_engine_reset_state(tern_engine *engine, tern_error *error) {
    TERN_TRY(tern_engine_require_idle(engine, error));
    tern_engine_carry_state(engine, false);
    return TERN_OK;
}

tern_status tern_engine_set_thresholds(tern_engine *engine, float score, float overlap, tern_error *error) {
    TERN_TRY(tern_engine_require_idle(engine, error));
    int port = tern_engine_find_port(engine, TERN_PORT_THRESHOLDS);
    if (port < 0) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "this engine was created without a head that finds boxes");
    }
    if (!(score <= 1 && overlap <= 1)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the thresholds are %g and %g, but must be at most 1", score,
                         overlap);
    }
    float *thresholds = tern_engine_memory(engine, port);
    if (score >= 0) {
        thresholds[0] = score;
    }
    if (overlap >= 0) {
        thresholds[1] = overlap;
    }
    return TERN_OK;
}
