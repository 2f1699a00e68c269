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
    tern_type type; /* TERN_TYPE_UNKNOWN if there is no place. */
    int buffer;
    tern_view view;
} tern_place;

typedef struct tern_planner {
    const tern_graph *graph;
    tern_job *job;
    tern_plan *plan;
    const char *step_name;
    /* By value: */
    const bool *halves;
    tern_place *places;
    tern_place *homes;
    tern_place *copies; /* The latest copy in another layout. */
    int *packed_by;     /* One more than the latest step that prepacked it. */
} tern_planner;

/* By value, whether it is stored in FP16. */
bool *tern_choose_halves(const tern_graph *graph, tern_precision precision);

static inline tern_type tern_stored_type(const tern_planner *p, const tern_value *value) {
    return p->halves[value->id] ? TERN_FLOAT16 : tern_device_type(value->type);
}

/* A new buffer in the arena. */
tern_place tern_new_place(tern_planner *p, const tern_value *value, tern_order order);

/* Whether writing to `home` moves along memory as a tensor laid out like `natural` does. */
bool tern_home_suits(const tern_place *home, const tern_view *natural);

/* Fills `homes`, given the places that the first sweep found. */
void tern_offer_homes(tern_planner *p, const tern_place *natural);

/* The place of a graph output. */
tern_place tern_output_place(const tern_graph *graph, int output);

#endif
