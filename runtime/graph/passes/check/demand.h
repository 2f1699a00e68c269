/* Finds which elements of a value can reach an output in one run. A Where, an untaken branch, a loop's spare
 * iteration and the rows past a count all throw elements away, and a fault in one of those is no reason to fail the
 * run. */
#ifndef TERN_GRAPH_PASSES_CHECK_DEMAND_H
#define TERN_GRAPH_PASSES_CHECK_DEMAND_H

#include "graph/graph.h"

/* Adds nodes that find those elements during a run, for the values that `is_wanted` marks by id.
 *
 * Returns a mask for each of those, by id: booleans with no count, of the value's rank, that broadcast to its shape.
 * A mask is NULL if every element may matter. Where the way to the outputs is too tangled to follow, it errs towards
 * saying that an element matters. */
tern_value **tern_find_demands(tern_graph *graph, const bool *is_wanted);

#endif
