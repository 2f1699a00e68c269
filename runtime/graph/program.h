/* The small programs that the `map` primitive runs on every element. */
#ifndef TERN_GRAPH_PROGRAM_H
#define TERN_GRAPH_PROGRAM_H

#include <stdbool.h>
#include <stdint.h>

/* X(NAME, name, arguments). With arguments a, b, c:
 *
 * min, max       NaN if either is NaN
 * div, fmod, mod on integers: toward zero, sign of a, sign of b; all are 0 when b is 0
 * clamp          min(max(a, b), c)
 * leaky_relu     a < 0 ? a * b : a
 * round          ties to even
 * less...equal   give integer 0 or 1
 * select         a ? b : c, where a is always an integer
 * shift_*        integers only, like and, or and xor; 0 if b is not in 0..31 (0..63 in constants)
 * to_real        from an integer
 * to_integer     from a real, toward zero and saturating; NaN gives 0 */
#define TERN_FUNCTIONS(X)          \
    X(MOVE, move, 1)               \
    X(ADD, add, 2)                 \
    X(SUB, sub, 2)                 \
    X(MUL, mul, 2)                 \
    X(DIV, div, 2)                 \
    X(MIN, min, 2)                 \
    X(MAX, max, 2)                 \
    X(POW, pow, 2)                 \
    X(MOD, mod, 2)                 \
    X(FMOD, fmod, 2)               \
    X(ABS, abs, 1)                 \
    X(FLOOR, floor, 1)             \
    X(CEIL, ceil, 1)               \
    X(ROUND, round, 1)             \
    X(SQRT, sqrt, 1)               \
    X(EXP, exp, 1)                 \
    X(LOG, log, 1)                 \
    X(SIN, sin, 1)                 \
    X(COS, cos, 1)                 \
    X(ATAN, atan, 1)               \
    X(ERF, erf, 1)                 \
    X(TANH, tanh, 1)               \
    X(SIGMOID, sigmoid, 1)         \
    X(SOFTPLUS, softplus, 1)       \
    X(CLAMP, clamp, 3)             \
    X(LEAKY_RELU, leaky_relu, 2)   \
    X(SILU, silu, 1)               \
    X(MISH, mish, 1)               \
    X(GELU, gelu, 1)               \
    X(HARD_SWISH, hard_swish, 1)   \
    X(LESS, less, 2)               \
    X(LESS_EQUAL, less_equal, 2)   \
    X(EQUAL, equal, 2)             \
    X(SELECT, select, 3)           \
    X(AND, and, 2)                 \
    X(OR, or, 2)                   \
    X(XOR, xor, 2)                 \
    X(SHIFT_LEFT, shift_left, 2)   \
    X(SHIFT_RIGHT, shift_right, 2) \
    X(TO_REAL, to_real, 1)         \
    X(TO_INTEGER, to_integer, 1)

typedef enum tern_function {
#define TERN_ENUMERATE(NAME, name, arguments) TERN_FN_##NAME,
    TERN_FUNCTIONS(TERN_ENUMERATE)
#undef TERN_ENUMERATE
        TERN_FUNCTION_COUNT
} tern_function;

/* Three inputs and the output fit Vulkan's minimum of four storage buffers. */
enum { TERN_MAP_INPUTS = 3, TERN_MAP_INSTRUCTIONS = 16, TERN_MAP_REGISTERS = 4 };

/* Where an argument comes from: a register below TERN_SOURCE_INPUT, or an input from there on, or the instruction. */
enum { TERN_SOURCE_INPUT = TERN_MAP_REGISTERS, TERN_SOURCE_IMMEDIATE = TERN_SOURCE_INPUT + TERN_MAP_INPUTS };

typedef union tern_word {
    float real;
    int32_t integer;
} tern_word;

typedef struct tern_instruction {
    tern_function function;
    int on_integers; /* Whether the arguments are integers, leaving aside select's condition. */
    int target;      /* A register. */
    int sources[3];
    tern_word immediates[3];
} tern_instruction;

/* The result is that of the last instruction. */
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
