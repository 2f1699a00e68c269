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

bool tern_function_accepts(tern_function function, bool integers) {
    if (function >= TERN_FN_AND && function <= TERN_FN_TO_REAL) {
        return integers;
    }
    return !integers || function <= TERN_FN_ABS || function == TERN_FN_CLAMP || function == TERN_FN_SELECT ||
           tern_function_compares(function);
}

bool tern_instruction_gives_integer(const tern_instruction *instruction) {
    if (instruction->function == TERN_FN_TO_REAL) {
        return false;
    }
    return instruction->on_integers || instruction->function == TERN_FN_TO_INTEGER ||
           tern_function_compares(instruction->function);
}
