/* Adds plans to an engine: import, optimise, plan, verify and prepare, for each size of each plan's batch. */
#ifndef TERN_ENGINE_PLANNING_H
#define TERN_ENGINE_PLANNING_H

#include "engine/engine.h"

/* Set the first four members, and free `pool` afterwards. */
typedef struct tern_planning {
    tern_engine *engine;
    tern_graph_source *build;
    const void *source;
    const tern_engine_options *options;

    tern_pool pool;        /* For one graph and its plan at a time, which the engine does not keep. */
    tern_graph *graph;     /* One that is built but not yet planned; or NULL. */
    bool graph_has_failed; /* Then no back end is to blame. */
} tern_planning;

/* Builds the first graph ahead of tern_add_plans(), so that a back end can be opened to suit it. */
tern_status tern_build_first_graph(tern_planning *planning, tern_error *error);

/* Adds all the plans that the options list, or else none. The plan in use stays so; or if there is none, the first of
 * these becomes it. */
tern_status tern_add_plans(tern_planning *planning, int *first, tern_error *error);

/* Frees a plan, and whichever weights only it used. The store must be locked. */
void tern_drop_plan(tern_engine *engine, int number);

/* Shrinks the arena to what the remaining plans need, if the device can. */
void tern_trim_arena(tern_engine *engine);

/* Sets the sizes in `info`, leaving out the cache. The store must be locked. */
void tern_count_memory(const tern_engine *engine, tern_engine_info *info);

/* Brings the engine's own sizes up to date, with the cache. The store must be locked. */
void tern_update_sizes(tern_engine *engine);

#endif
