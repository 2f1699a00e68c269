/* The enumerations in primitives' parameters. This includes nothing, so CUDA kernels can use it too. */
#ifndef TERN_GRAPH_KINDS_H
#define TERN_GRAPH_KINDS_H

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

typedef enum tern_reduction {
    TERN_REDUCE_SUM,
    TERN_REDUCE_PRODUCT,
    TERN_REDUCE_MAX,
    TERN_REDUCE_MIN,
    TERN_REDUCE_MEAN,    /* Reals only. */
    TERN_REDUCE_ARG_MAX, /* The first of equals; NaN counts as the largest. */
    TERN_REDUCE_ARG_MIN,
    TERN_REDUCE_NONE /* For scatter, where the last update wins. */
} tern_reduction;

typedef enum tern_pool_kind { TERN_POOL_MAX, TERN_POOL_AVERAGE, TERN_POOL_AVERAGE_WITH_PADS } tern_pool_kind;

typedef enum tern_pad_mode { TERN_PAD_CONSTANT, TERN_PAD_EDGE, TERN_PAD_REFLECT, TERN_PAD_WRAP } tern_pad_mode;

typedef enum tern_interpolation { TERN_NEAREST, TERN_LINEAR, TERN_CUBIC } tern_interpolation;

enum { TERN_MAX_BIN_SAMPLES = 1024 };

#endif
