/* What an engine says about itself. */
#include "engine/engine.h"

#include <string.h>

const char *tern_version(void) {
    return TERN_VERSION;
}

int tern_engine_input_count(const tern_engine *engine) {
    return engine ? engine->plan->input_count : 0;
}

int tern_engine_output_count(const tern_engine *engine) {
    return engine ? engine->plan->output_count : 0;
}

const tern_tensor_info *tern_engine_input(const tern_engine *engine, int index) {
    return index >= 0 && index < tern_engine_input_count(engine) ? &engine->plan->ports[index].info : NULL;
}

const tern_tensor_info *tern_engine_output(const tern_engine *engine, int index) {
    return index >= 0 && index < tern_engine_output_count(engine)
               ? &engine->plan->ports[engine->plan->first_output + index].info
               : NULL;
}

static int find(const tern_engine_port *ports, int count, const char *name) {
    for (int i = 0; i < count && name; i++) {
        if (strcmp(ports[i].info.name, name) == 0) {
            return i;
        }
    }
    return -1;
}

int tern_engine_find_input(const tern_engine *engine, const char *name) {
    return engine ? find(engine->plan->ports, engine->plan->input_count, name) : -1;
}

int tern_engine_find_output(const tern_engine *engine, const char *name) {
    return engine ? find(engine->plan->ports + engine->plan->first_output, engine->plan->output_count, name) : -1;
}

const void *tern_engine_cache(const tern_engine *engine, size_t *size) {
    if (size) {
        *size = engine ? engine->cache.size : 0;
    }
    return engine ? engine->cache.data : NULL;
}

const tern_engine_info *tern_engine_describe(const tern_engine *engine) {
    return engine ? &engine->info : NULL;
}

const tern_step_info *tern_engine_step(const tern_engine *engine, int index) {
    return engine && index >= 0 && index < engine->info.step_count ? &engine->plan->batch->steps[index] : NULL;
}
