/* The planner's working state, shared by its forward and backward sweeps.
 *
 * A view, reshape or concat costs nothing if strides can express it. Planning takes three sweeps:
 *
 * 1. A forward sweep finds the order of axes that each tensor falls into by itself.
 * 2. A backward sweep gives a tensor a *destination*, which is its place in the concat or output that it ends up in.
 * 3. A second forward sweep has producers write straight to the destinations that suit them, and adds a copy wherever
 *    a step cannot use what it is given. */
#ifndef TERN_PLAN_LAYOUT_H
#define TERN_PLAN_LAYOUT_H

#include "plan/plan.h"

/* Where a tensor lies: in which buffer, as which type, and with which strides. */
typedef struct tern_place {
    tern_type type; /* TERN_TYPE_UNKNOWN if there is no place. */
    int buffer;
    tern_view view;
} tern_place;

typedef struct tern_planner {
    const tern_graph *graph;
    tern_job *job;
    tern_plan *plan;
    const char *step_name; /* For the steps that are being added. */
    bool is_dry_run;       /* Then steps are only counted, since they are large. */
    int step_room;         /* The capacity of `plan->steps`. */
    /* These are indexed by a value's id. */
    const tern_type *types;               /* From tern_choose_types(). */
    const int *crops;                     /* From tern_find_crops(). */
    const int *sources;                   /* The value that it is a view or a reshape of, or itself. */
    const tern_node *const *last_readers; /* Of a source or any view of it. NULL if one is an output. */
    tern_place *places;                   /* Where it is. */
    tern_place *destinations;             /* Where it had best be written. */
    tern_place *copies;                   /* Its latest copy in another layout or type. */
} tern_planner;

/* For each value, the low-precision type that it is stored in; or TERN_TYPE_UNKNOWN to keep its own. Weights that must
 * stay in full precision have FP32. */
tern_type *tern_choose_types(const tern_graph *graph, const tern_target *target);

/* For each value, the crop of a second stage that it alone serves, from 1 to TERN_MAX_CROPS; or 0. */
const int *tern_find_crops(const tern_graph *graph);

static inline tern_type tern_stored_type(const tern_planner *p, const tern_value *value) {
    return p->types[value->id] ? p->types[value->id] : tern_device_type(value->type);
}

/* A new buffer in the arena. */
tern_place tern_new_place(tern_planner *p, const tern_value *value, tern_order order);
tern_place tern_new_place_as(tern_planner *p, const tern_value *value, tern_order order, tern_type type);

/* Whether writing to `destination` moves along memory as a tensor laid out like `natural` does. */
bool tern_destination_suits(const tern_place *destination, const tern_view *natural);

/* Whether a value's producer might as well write it in any order. The copy that this spares would be as slow. */
static inline bool tern_can_transpose(const tern_value *value) {
    const tern_node *node = value->producer;
    return node && value->uses == 1 && (node->op == TERN_OP_MAP || node->op == TERN_OP_DECODE_BOXES);
}

/* Fills `destinations`, given the places that the first sweep found. */
void tern_propagate_destinations(tern_planner *p, const tern_place *natural);

/* The place of a graph output. */
tern_place tern_output_place(const tern_graph *graph, int output);

#endif
