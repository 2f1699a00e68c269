/* The planner's working state, shared by its forward and backward sweeps.
 *
 * A view, reshape or concat costs nothing if strides can express it. A first forward sweep finds the order of axes
 * that each tensor falls into by itself. A backward sweep then offers tensors homes inside the concats and outputs
 * that they end up in. The second forward sweep takes the homes that suit, and copies wherever a step cannot use what
 * it is given. */
#ifndef TERN_PLAN_LAYOUT_H
#define TERN_PLAN_LAYOUT_H

#include "plan/plan.h"

typedef struct tern_place {
    bool known;
    int buffer;
    tern_view view;
} tern_place;

typedef struct tern_planner {
    const tern_graph *graph;
    tern_job *job;
    tern_plan *plan;
    const char *step_name;
    /* By value: */
    tern_place *places;
    tern_place *homes;
    tern_place *copies; /* The latest copy in another layout. */
    int *packed_by;     /* One more than the latest step that prepacked it. */
} tern_planner;

/* A new buffer in the arena. */
tern_place tern_new_place(tern_planner *p, const tern_value *value, tern_order order);

/* Whether writing to `home` moves along memory as a tensor laid out like `natural` does. */
bool tern_home_suits(const tern_place *home, const tern_view *natural);

/* Fills `homes`, given the places that the first sweep found. */
void tern_offer_homes(tern_planner *p, const tern_place *natural);

/* The place of a graph output. */
tern_place tern_output_place(const tern_graph *graph, int output);

#endif
