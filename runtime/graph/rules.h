/* What tern_graph_add() does to a new node, in this order. */
#ifndef TERN_GRAPH_RULES_H
#define TERN_GRAPH_RULES_H

#include "graph/graph.h"

/* Checks the operands against the parameters and creates the outputs. */
void tern_infer_outputs(tern_graph *graph, tern_node *node);

/* Passes the row counts of the inputs on to the outputs, or refuses a use that would read rows past a count. */
void tern_follow_counts(tern_graph *graph, tern_node *node);

enum { TERN_STEPS_TO_STORE = 4 }; /* The folding steps that each element of a new constant costs. */

/* Estimates the folding steps (see tern_spend()) that the reference needs to evaluate a node. */
double tern_folding_cost(const tern_node *node);

/* Turns the outputs into constants if they can be known now, and says whether it did. */
bool tern_fold(tern_graph *graph, tern_node *node);

#endif
