/* A device holds a uint32 as the signed integer with the same bits. What depends on the sign is rewritten here. */
#ifndef TERN_GRAPH_UNSIGNED_H
#define TERN_GRAPH_UNSIGNED_H

#include "graph/build.h"

bool tern_depends_on_sign(tern_function function);

/* For such a function. Its arguments are as for tern_apply(). */
tern_value *tern_apply_unsigned(tern_graph *g, tern_function function, tern_value *a, tern_value *b, tern_value *c);

tern_value *tern_real_to_unsigned(tern_graph *g, tern_value *x);

/* Signed integers that are in the same order, and the way back. */
tern_value *tern_to_signed_order(tern_graph *g, tern_value *x);
tern_value *tern_from_signed_order(tern_graph *g, tern_value *x);

#endif
