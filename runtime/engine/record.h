/* Copies what an engine keeps of a graph and its plan, which are freed once they are loaded. Each copy goes into the
 * job's pool. */
#ifndef TERN_ENGINE_RECORD_H
#define TERN_ENGINE_RECORD_H

#include "engine/engine.h"

/* The engine's first plan sets its state. Any later one with another state stops the job. */
void tern_record_state(tern_job *job, tern_engine *engine, const tern_graph *graph, const tern_plan *plan);

/* Makes a plan's ports, from its largest batch. */
void tern_record_ports(tern_job *job, const tern_graph *graph, const tern_plan *plan, tern_engine_plan *kept);

/* Notes what one batch has in those ports. */
void tern_record_shapes(tern_job *job, const tern_graph *graph, const tern_plan *plan, const tern_engine_plan *kept,
                        tern_engine_batch *batch);

/* Notes a batch's steps, details and warnings, once it is prepared. */
void tern_record_batch(tern_job *job, const tern_engine *engine, const tern_graph *graph, const tern_loading *loading,
                       tern_engine_batch *batch);

#endif
