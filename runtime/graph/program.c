/* Facts about the pointwise functions that graph/kinds.h lists. */
#include "graph/program.h"

static const struct {
    const char *name;
    int arguments;
} functions[] = {
#define DESCRIBE(NAME, name, arguments) {#name, arguments},
    TERN_FUNCTIONS(DESCRIBE)
#undef DESCRIBE
};

const char *tern_function_name(tern_function function) {
    return functions[function].name;
}

int tern_function_arguments(tern_function function) {
    return functions[function].arguments;
}

bool tern_function_compares(tern_function function) {
    return function == TERN_FN_LESS || function == TERN_FN_LESS_EQUAL || function == TERN_FN_EQUAL;
}

/* The ranges here rely on the order of TERN_FUNCTIONS. */
bool tern_function_accepts(tern_function function, bool integers) {
    bool is_only_for_integers = function >= TERN_FN_AND && function <= TERN_FN_TO_REAL;
    if (is_only_for_integers) {
        return integers;
    }
    bool is_arithmetic = function <= TERN_FN_ABS;
    return !integers || is_arithmetic || function == TERN_FN_CLAMP || function == TERN_FN_SELECT ||
           tern_function_compares(function);
}

bool tern_instruction_gives_integer(const tern_instruction *instruction) {
    if (instruction->function == TERN_FN_TO_REAL) {
        return false;
    }
    return instruction->on_integers || instruction->function == TERN_FN_TO_INTEGER ||
           tern_function_compares(instruction->function);
}
