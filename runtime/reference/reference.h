/* Every primitive as plain loops. These fold constants and judge the back ends, so they are simple, not quick. */
#ifndef TERN_REFERENCE_REFERENCE_H
#define TERN_REFERENCE_REFERENCE_H

#include "graph/graph.h"

/* The operands must have passed the primitive's shape rule. They may have any strides and storage types. */
tern_evaluator tern_reference_evaluate;

#endif
