/* The small programs that the `map` primitive runs on every element. */
#ifndef TERN_GRAPH_PROGRAM_H
#define TERN_GRAPH_PROGRAM_H

#include "graph/kinds.h"
#include <stdbool.h>
#include <stdint.h>

typedef union tern_word {
    float real;
    int32_t integer;
} tern_word;

typedef struct tern_instruction {
    tern_function function;
    int on_integers;         /* Whether the arguments are integers, leaving aside select's condition. */
    int target;              /* The register that takes the result. */
    int sources[3];          /* Where each argument comes from; see TERN_SOURCE_INPUT. */
    tern_word immediates[3]; /* For each argument whose source is TERN_SOURCE_IMMEDIATE. */
} tern_instruction;

/* Straight-line code, whose result is that of the last instruction. */
typedef struct tern_program {
    int length;
    tern_instruction code[TERN_MAP_INSTRUCTIONS];
} tern_program;

const char *tern_function_name(tern_function function);
int tern_function_arguments(tern_function function);
bool tern_function_compares(tern_function function);

/* Whether a function is defined on integers, or on reals. */
bool tern_function_accepts(tern_function function, bool integers);

bool tern_instruction_gives_integer(const tern_instruction *instruction);

#endif
