/* A device holds a uint32 as the signed integer with the same bits. What depends on the sign is rewritten here. */
#ifndef TERN_GRAPH_UNSIGNED_H
#define TERN_GRAPH_UNSIGNED_H

#include "graph/build.h"

/* Whether a function gives other bits on unsigned integers than on signed ones. */
bool tern_depends_on_sign(tern_function function);

/* tern_apply() for such a function on uint32. */
tern_value *tern_apply_unsigned(tern_graph *g, tern_function function, tern_value *a, tern_value *b, tern_value *c);

tern_value *tern_real_to_unsigned(tern_graph *g, tern_value *x);

/* Maps uint32 to int32 in a way that keeps their order, and back. */
tern_value *tern_to_signed_order(tern_graph *g, tern_value *x);
tern_value *tern_from_signed_order(tern_graph *g, tern_value *x);

#endif
