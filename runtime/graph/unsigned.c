/* Emulates uint32 arithmetic with signed 32-bit operations. Comparisons flip the top bit of both operands, which
 * maps unsigned order on to signed order. Shifts, division and conversions each have a sequence of their own. */
#include "graph/unsigned.h"

static tern_value *as_signed(tern_graph *g, tern_value *x) {
    return tern_cast(g, x, TERN_INT32);
}
static tern_value *as_unsigned(tern_graph *g, tern_value *x) {
    return tern_cast(g, x, TERN_UINT32);
}

tern_value *tern_to_signed_order(tern_graph *g, tern_value *x) {
    return x ? tern_with(g, TERN_FN_XOR, as_signed(g, x), INT32_MIN) : NULL;
}

tern_value *tern_from_signed_order(tern_graph *g, tern_value *x) {
    return as_unsigned(g, tern_with(g, TERN_FN_XOR, x, INT32_MIN));
}

/* A logical shift: the arithmetic shift copies the sign into the top bits, so those are then cleared. */
static tern_value *shift_right(tern_graph *g, tern_value *a, tern_value *b) {
    b = as_signed(g, b);
    tern_value *sign_copies = tern_binary(g, TERN_FN_SHIFT_RIGHT, tern_scalar(g, TERN_INT32, INT32_MIN), b);
    tern_value *kept_bits = tern_with(g, TERN_FN_XOR, tern_with(g, TERN_FN_SHIFT_LEFT, sign_copies, 1), -1);
    tern_value *shifted = tern_binary(g, TERN_FN_SHIFT_RIGHT, as_signed(g, a), b);
    return as_unsigned(g, tern_binary(g, TERN_FN_AND, shifted, kept_bits));
}

/* Unsigned division from signed division. Half of `a` is not negative as a signed number, so it can be divided, and
 * twice that quotient is at most 1 too small. A divisor with its top bit set goes at most once, so its estimate is
 * 0. The remainder then says whether to add 1. */
static tern_value *divide(tern_graph *g, tern_value *a, tern_value *b) {
    tern_value *divisor = as_signed(g, b);
    tern_value *zero = tern_scalar(g, TERN_UINT32, 0);
    tern_value *half = tern_div(g, as_signed(g, tern_with(g, TERN_FN_SHIFT_RIGHT, a, 1)), divisor);
    tern_value *estimate = tern_with(g, TERN_FN_SHIFT_LEFT, as_unsigned(g, half), 1);
    estimate = tern_where(g, tern_with(g, TERN_FN_LESS, divisor, 0), zero, estimate);
    tern_value *goes_again = tern_binary(g, TERN_FN_LESS_EQUAL, b, tern_sub(g, a, tern_mul(g, estimate, b)));
    return tern_where(g, b, tern_add(g, estimate, as_unsigned(g, goes_again)), zero);
}

/* Converts the two 16-bit halves apart. Each is exact in FP32, so the sum rounds only once. */
static tern_value *to_real(tern_graph *g, tern_value *a) {
    enum { HALF_BITS = 16, HALF_RANGE = 1 << HALF_BITS };
    tern_value *high = tern_unary(g, TERN_FN_TO_REAL, as_signed(g, tern_with(g, TERN_FN_SHIFT_RIGHT, a, HALF_BITS)));
    tern_value *low = tern_unary(g, TERN_FN_TO_REAL, as_signed(g, tern_with(g, TERN_FN_AND, a, HALF_RANGE - 1)));
    return tern_add(g, tern_with(g, TERN_FN_MUL, high, HALF_RANGE), low);
}

/* A real from 2^31 up is first lowered by 2^32, which gives the signed integer with the same bits. */
tern_value *tern_real_to_unsigned(tern_graph *g, tern_value *x) {
    x = tern_where(g, tern_with(g, TERN_FN_LESS, x, 0x1p31), x, tern_with(g, TERN_FN_SUB, x, 0x1p32));
    return as_unsigned(g, as_signed(g, x));
}

bool tern_depends_on_sign(tern_function function) {
    switch (function) {
    case TERN_FN_ABS:
    case TERN_FN_SHIFT_RIGHT:
    case TERN_FN_DIV:
    case TERN_FN_MOD:
    case TERN_FN_FMOD:
    case TERN_FN_TO_REAL:
    case TERN_FN_LESS:
    case TERN_FN_LESS_EQUAL:
    case TERN_FN_MIN:
    case TERN_FN_MAX:
    case TERN_FN_CLAMP:
        return true;
    default:
        return false;
    }
}

tern_value *tern_apply_unsigned(tern_graph *g, tern_function function, tern_value *a, tern_value *b, tern_value *c) {
    if (function == TERN_FN_ABS) {
        return a;
    }
    if (function == TERN_FN_TO_REAL) {
        return to_real(g, a);
    }
    if (tern_is_real(b) || (c && tern_is_real(c))) {
        tern_refuse(g->job, "%s cannot mix uint32 and reals", tern_function_name(function));
    }
    b = as_unsigned(g, b);
    if (function == TERN_FN_SHIFT_RIGHT) {
        return shift_right(g, a, b);
    }
    if (function == TERN_FN_DIV) {
        return divide(g, a, b);
    }
    if (function == TERN_FN_MOD || function == TERN_FN_FMOD) {
        return tern_where(g, b, tern_sub(g, a, tern_mul(g, divide(g, a, b), b)), tern_scalar(g, TERN_UINT32, 0));
    }
    tern_value *result =
        tern_apply(g, function, tern_to_signed_order(g, a), tern_to_signed_order(g, b), tern_to_signed_order(g, c));
    return tern_function_compares(function) ? result : tern_from_signed_order(g, result);
}
