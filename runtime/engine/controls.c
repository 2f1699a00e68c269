/* The engine's own inputs, which callers set through functions: frames, thresholds, whether state carries on, and
 * randomness. */
#include "engine/engine.h"
#include "vision/frames.h"
#include "vision/heads.h"
#include <string.h>

static int find_control(const tern_engine *engine, tern_port_kind kind, int frame, int row) {
    for (int port = engine->input_count; port < engine->first_output; port++) {
        const tern_port_role *role = &engine->ports[port].role;
        if (role->kind == kind && role->frame == frame && role->row == row) return port;
    }
    return -1;
}

static void *memory_of(const tern_engine *engine, int port) {
    return engine->backend->host_memory(engine->runner, port);
}

static int32_t buffer_offset(const tern_engine *engine, int port, int buffer) {
    return (int32_t)(-(uintptr_t)memory_of(engine, port) % TERN_FRAME_ALIGNMENT +
                     buffer * tern_round_up(engine->ports[port].role.frame_bytes, TERN_FRAME_ALIGNMENT));
}

void tern_engine_carry_state(const tern_engine *engine, bool carries) {
    if (engine->carries_port >= 0) *(int32_t *)memory_of(engine, engine->carries_port) = carries;
}

/* The steps of SplitMix64. */
void tern_engine_draw_key(tern_engine *engine) {
    if (engine->random_port < 0) return;
    uint64_t key = engine->random_state += 0x9e3779b97f4a7c15U;
    key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9U;
    key = (key ^ key >> 27) * 0x94d049bb133111ebU;
    key ^= key >> 31;
    memcpy(memory_of(engine, engine->random_port), &key, sizeof key);
}

void tern_engine_start_controls(tern_engine *engine) {
    engine->random_port = find_control(engine, TERN_PORT_RANDOM_KEY, 0, 0);
    engine->carries_port = find_control(engine, TERN_PORT_CARRIES, 0, 0);
    for (int port = engine->input_count; port < engine->first_output; port++) {
        const tern_port_role *role = &engine->ports[port].role;
        void *memory = memset(memory_of(engine, port), 0, engine->ports[port].info.bound_bytes);
        if (role->kind == TERN_PORT_THRESHOLDS) memcpy(memory, role->initial, sizeof role->initial);
        if (role->kind == TERN_PORT_FRAME_START) *(int32_t *)memory = buffer_offset(engine, port - 1, 0);
    }
}

tern_status tern_engine_reset_state(tern_engine *engine, tern_error *error) {
    TERN_TRY(tern_engine_require_idle(engine, error));
    tern_engine_carry_state(engine, false);
    return TERN_OK;
}

static int find_frames(const tern_engine *engine, int frame, int row, int buffer) {
    int port = engine && engine->runner ? find_control(engine, TERN_PORT_FRAMES, frame, row) : -1;
    return port >= 0 && buffer >= 0 && buffer < engine->ports[port].role.buffer_count ? port : -1;
}

void *tern_engine_frame_buffer(const tern_engine *engine, int frame, int row, int buffer, size_t *size) {
    int port = find_frames(engine, frame, row, buffer);
    if (size) *size = port < 0 ? 0 : (size_t)engine->ports[port].role.frame_bytes;
    return port < 0 ? NULL : (char *)memory_of(engine, port) + buffer_offset(engine, port, buffer);
}

tern_status tern_engine_use_frame(tern_engine *engine, int frame, int row, int buffer, tern_error *error) {
    TERN_TRY(tern_engine_require_idle(engine, error));
    int port = find_frames(engine, frame, row, buffer);
    if (port < 0)
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the engine has no buffer %d for row %d of frame input %d",
                         buffer, row, frame);
    *(int32_t *)memory_of(engine, port + 1) = buffer_offset(engine, port, buffer);
    return TERN_OK;
}

static tern_status find_thresholds(const tern_engine *engine, int *port, tern_error *error) {
    TERN_TRY(tern_engine_require_idle(engine, error));
    *port = find_control(engine, TERN_PORT_THRESHOLDS, 0, 0);
    return *port >= 0 ? TERN_OK : tern_fail(error, TERN_INVALID_ARGUMENT, "this engine was created without a head");
}

tern_status tern_engine_set_thresholds(tern_engine *engine, float score, float overlap, tern_error *error) {
    int port;
    TERN_TRY(find_thresholds(engine, &port, error));
    if (!(score <= 1 && overlap <= 1))
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the thresholds are %g and %g, but must be at most 1", score,
                         overlap);
    float *thresholds = memory_of(engine, port);
    if (score >= 0) thresholds[0] = score;
    if (overlap >= 0) thresholds[1] = overlap;
    return TERN_OK;
}

tern_status tern_engine_detections(const tern_engine *engine, int row, tern_detection *detections, int capacity,
                                   int *count, tern_error *error) {
    tern_shape shape;
    TERN_TRY(find_thresholds(engine, &(int){0}, error));
    TERN_TRY(tern_engine_readable_shape(engine, 0, &shape, error));
    if (row < 0 || row >= shape.dims[0])
        return tern_fail(error, TERN_INVALID_ARGUMENT, "there is no row %d; the batch has %lld", row,
                         (long long)shape.dims[0]);
    if (!count || capacity < 0 || (capacity && !detections))
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the places for the boxes and their count must not be NULL");
    const float *from = (float *)memory_of(engine, engine->first_output) + row * shape.dims[1] * TERN_DETECTION_FIELDS;
    for (*count = 0; *count < tern_min(capacity, shape.dims[1]) && from[4] > 0; from += TERN_DETECTION_FIELDS)
        detections[(*count)++] = (tern_detection){{from[0], from[1], from[2], from[3]},
                                                  from[4],
                                                  from[5] >= 0 && from[5] < 1e9F ? (int)from[5] : -1,
                                                  {from[6], from[7]}};
    return TERN_OK;
}
