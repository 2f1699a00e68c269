/* Dispatches a primitive to its reference function, through a table that is made from TERN_PRIMITIVES. */
#include "reference/reference.h"

#include "reference/primitives.h"

void tern_reference_evaluate(tern_op op, const tern_params *params, const tern_array *const *inputs,
                             const tern_array *outputs) {
#define ENTRY(NAME, name) TERN_IF_BUILT(NAME, tern_reference_##name),
    static tern_reference *const table[] = {TERN_PRIMITIVES(ENTRY)};
#undef ENTRY
    table[op](params, inputs, outputs);
}
