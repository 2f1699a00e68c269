/* The pointwise functions of `map`, on 32-bit integers. Addition and multiplication are done unsigned, so that
 * overflow wraps. */
#include "arch/vector.h"

/* The arguments, seen as signed integers. */
#define A ((ivec)a)
#define B ((ivec)b)

SPECIALISED vec lesser(vec a, vec b) {
    return vec_select(A < B, a, b);
}
SPECIALISED vec greater(vec a, vec b) {
    return vec_select(A > B, a, b);
}

/* Dividing by 0, or INT32_MIN by -1, can trap. For both divisors the quotient that is wanted is a * b, and the
 * remainder is 0, so those lanes divide by 1 instead. */
SPECIALISED ivec may_trap(vec b) {
    return (B == 0) | (B == -1);
}
SPECIALISED ivec safe_divisor(vec b) {
    return (ivec)vec_select(may_trap(b), (vec)((ivec){0} + 1), b);
}

/* The remainder with the divisor's sign, as in Python. */
SPECIALISED ivec floored_modulo(vec a, vec b) {
    ivec remainder = A % safe_divisor(b);
    return remainder + (B & (remainder != 0) & ((A ^ B) < 0));
}

/* Exponentiation by squaring. A negative power truncates to 0, unless the base is 1 or -1. */
SPECIALISED uvec power(vec a, vec b) {
    uvec result = (uvec){0} + 1;
    uvec square = (uvec)a;
    for (int bit = 0; bit < 32; bit++, square *= square) {
        result = (uvec)vec_select((B >> bit & 1) != 0, (vec)(result * square), (vec)result);
    }
    return result & (uvec)((B >= 0) | (A == 1) | (A == -1));
}

/* X(NAME, arguments, expression) */
#define INTEGER_FUNCTIONS(X)                                                                 \
    X(MOVE, 1, a)                                                                            \
    X(ADD, 2, (uvec)a + (uvec)b)                                                             \
    X(SUB, 2, (uvec)a - (uvec)b)                                                             \
    X(MUL, 2, (uvec)a *(uvec)b)                                                              \
    X(DIV, 2, vec_select(may_trap(b), (vec)((uvec)a * (uvec)b), (vec)(A / safe_divisor(b)))) \
    X(MIN, 2, lesser(a, b))                                                                  \
    X(MAX, 2, greater(a, b))                                                                 \
    X(POW, 2, power(a, b))                                                                   \
    X(MOD, 2, floored_modulo(a, b))                                                          \
    X(FMOD, 2, A % safe_divisor(b))                                                          \
    X(ABS, 1, vec_select(A < 0, (vec)(-(uvec)a), a))                                         \
    X(CLAMP, 3, lesser(greater(a, b), c))                                                    \
    X(LESS, 2, -(A < B))                                                                     \
    X(LESS_EQUAL, 2, -(A <= B))                                                              \
    X(EQUAL, 2, -(A == B))                                                                   \
    X(SELECT, 3, vec_select(A != 0, b, c))                                                   \
    X(AND, 2, (A) & (B))                                                                     \
    X(OR, 2, A | B)                                                                          \
    X(XOR, 2, A ^ B)                                                                         \
    X(SHIFT_LEFT, 2, (ivec)((uvec)a << ((uvec)b & 31)) & ((uvec)b < 32))                     \
    X(SHIFT_RIGHT, 2, (A >> (B & 31)) & ((uvec)b < 32))                                      \
    X(TO_REAL, 1, __builtin_convertvector(A, vec))

#define DEFINE(NAME, arity, expression) VEC_FUNCTION(integer_##NAME, expression)
INTEGER_FUNCTIONS(DEFINE)

#define CASE(NAME, arity, expression)                               \
    case TERN_FN_##NAME:                                            \
        vec_each(integer_##NAME, arity, result, arguments, extent); \
        break;

void FOR_ISA(tern_on_integers)(tern_function function, tern_block result, const tern_block *arguments,
                               tern_extent extent) {
    switch (function) {
        INTEGER_FUNCTIONS(CASE)
    default:
        break; /* The graph allows no others on integers. */
    }
}
