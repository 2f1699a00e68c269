/* How large the elements of each value may be, which says whether FP16 has the range for them. */
#ifndef TERN_PLAN_RANGES_H
#define TERN_PLAN_RANGES_H

#include "graph/graph.h"

typedef struct tern_range {
    double peak; /* The largest finite magnitude. */
    /* Whether no data can pass the peak. If not, it is an estimate, for inputs and layers that reach a few hundred. */
    bool is_bound;
} tern_range;

/* Of a dense layer's constant weights. */
typedef struct tern_weight_range {
    bool is_known;
    double peak;
    double gain; /* The largest Euclidean norm of a filter. */
} tern_weight_range;

/* Both are indexed by a value's id. */
typedef struct tern_ranges {
    tern_range *values;
    tern_weight_range *weights;
} tern_ranges;

/* Covers every value that a node reads or writes, but for the weights of dense layers, which are in `weights`. */
tern_ranges tern_find_ranges(const tern_graph *graph);

/* Whether FP16 neither overflows on such values nor has to make them subnormal. */
bool tern_half_holds(tern_range range);

#endif
