/* The `map` primitive: an interpreter for its small register programs, run once for each element. Each real result
 * is rounded to FP32, unless the output is of doubles, so that folded shape arithmetic rounds as it did in the
 * exporter. */
#include "reference/primitives.h"

#include <math.h>

/* An input, a register or an immediate. The instruction that reads it knows which member counts. */
typedef struct number {
    double real;
    int64_t integer;
} number;

/* Unlike fmin() and fmax(), these two propagate a NaN. */
static double lesser(double a, double b) {
    return a < b || isnan(a) ? a : b;
}

static double greater(double a, double b) {
    return a > b || isnan(a) ? a : b;
}

/* log(1 + exp(a)), in a form that cannot overflow. */
static double softplus(double a) {
    return greater(a, 0) + log1p(exp(-fabs(a)));
}

/* The remainder with the sign of the divisor, as in Python. */
static double floored_modulo(double a, double b) {
    double remainder = fmod(a, b);
    bool signs_differ = (a < 0) != (b < 0);
    return remainder != 0 && signs_differ ? remainder + b : remainder;
}

double tern_reference_real_function(tern_function function, double a, double b, double c) {
    switch (function) {
    case TERN_FN_ADD:
        return a + b;
    case TERN_FN_SUB:
        return a - b;
    case TERN_FN_MUL:
        return a * b;
    case TERN_FN_DIV:
        return a / b;
    case TERN_FN_MIN:
        return lesser(a, b);
    case TERN_FN_MAX:
        return greater(a, b);
    case TERN_FN_POW:
        return pow(a, b);
    case TERN_FN_MOD:
        return floored_modulo(a, b);
    case TERN_FN_FMOD:
        return fmod(a, b);
    case TERN_FN_ABS:
        return fabs(a);
    case TERN_FN_FLOOR:
        return floor(a);
    case TERN_FN_CEIL:
        return ceil(a);
    case TERN_FN_ROUND:
        return nearbyint(a);
    case TERN_FN_SQRT:
        return sqrt(a);
    case TERN_FN_EXP:
        return exp(a);
    case TERN_FN_LOG:
        return log(a);
    case TERN_FN_SIN:
        return sin(a);
    case TERN_FN_COS:
        return cos(a);
    case TERN_FN_ATAN:
        return atan(a);
    case TERN_FN_ERF:
        return erf(a);
    case TERN_FN_TANH:
        return tanh(a);
    case TERN_FN_SIGMOID:
        return 1 / (1 + exp(-a));
    case TERN_FN_SOFTPLUS:
        return softplus(a);
    case TERN_FN_CLAMP:
        return lesser(greater(a, b), c);
    case TERN_FN_LEAKY_RELU:
        return a < 0 ? a * b : a;
    case TERN_FN_SILU:
        return a / (1 + exp(-a));
    case TERN_FN_MISH:
        return a * tanh(softplus(a));
    case TERN_FN_GELU:
        return a * 0.5 * erfc(-a * M_SQRT1_2);
    case TERN_FN_GELU_TANH: /* (1 + tanh(y)) / 2 is the sigmoid of 2y, which keeps its precision below 0. */
        return a / (1 + exp(-2 * sqrt(2 / M_PI) * (a + 0.044715 * a * a * a)));
    case TERN_FN_QUANTIZE: /* Quantises and dequantises, with the scale `b` and the zero point `c`. */
        return lesser(greater(nearbyintf((float)(a / b)), -c), TERN_MAX_QUANTIZED - c) * b;
    case TERN_FN_HARD_SWISH:
        return a * lesser(greater(a / 6 + 0.5, 0), 1);
    default:
        return a;
    }
}

/* Exponentiation by squaring, which wraps on overflow. A negative power truncates to 0, unless the base is 1 or -1. */
static int64_t power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1) {
        return 0;
    }
    uint64_t result = 1;
    uint64_t square = (uint64_t)base;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1) {
        if (bits & 1) {
            result *= square;
        }
        square *= square;
    }
    return (int64_t)result;
}

static int64_t integer_function(tern_function function, int64_t a, int64_t b, int64_t c) {
    /* Unsigned, so that overflow wraps. */
    uint64_t x = (uint64_t)a;
    uint64_t y = (uint64_t)b;
    /* Dividing by 0 can trap, and so can INT64_MIN / -1. Multiplying in their place gives 0 and -a. */
    bool may_trap = b == 0 || b == -1;
    int64_t remainder = may_trap ? 0 : a % b;
    switch (function) {
    case TERN_FN_ADD:
        return (int64_t)(x + y);
    case TERN_FN_SUB:
        return (int64_t)(x - y);
    case TERN_FN_MUL:
        return (int64_t)(x * y);
    case TERN_FN_DIV:
        return may_trap ? (int64_t)(x * y) : a / b;
    case TERN_FN_MIN:
        return tern_min(a, b);
    case TERN_FN_MAX:
        return tern_max(a, b);
    case TERN_FN_POW:
        return power(a, b);
    case TERN_FN_MOD:
        return remainder != 0 && (a < 0) != (b < 0) ? remainder + b : remainder;
    case TERN_FN_FMOD:
        return remainder;
    case TERN_FN_ABS:
        return (int64_t)(a < 0 ? -x : x);
    case TERN_FN_CLAMP:
        return tern_min(tern_max(a, b), c);
    case TERN_FN_LESS:
        return a < b;
    case TERN_FN_LESS_EQUAL:
        return a <= b;
    case TERN_FN_EQUAL:
        return a == b;
    case TERN_FN_AND:
        return a & b;
    case TERN_FN_OR:
        return a | b;
    case TERN_FN_XOR:
        return a ^ b;
    case TERN_FN_SHIFT_LEFT:
        return y < 64 ? (int64_t)(x << y) : 0;
    case TERN_FN_SHIFT_RIGHT:
        return y < 64 ? a >> y : 0;
    default:
        return a;
    }
}

/* Truncates a real, clamping it to the range of a signed integer type. NaN gives 0. */
static int64_t saturate(double real, tern_type type) {
    if (isnan(real)) {
        return 0;
    }
    if (real >= -(double)tern_type_lowest(type)) {
        return tern_type_highest(type);
    }
    return real <= (double)tern_type_lowest(type) ? tern_type_lowest(type) : (int64_t)real;
}

/* `width` is TERN_INT64 for constants, and TERN_INT32 when standing in for a device. */
static number execute(const tern_instruction *instruction, const number *x, tern_type width) {
    tern_function function = instruction->function;
    if (function == TERN_FN_SELECT) {
        return x[0].integer ? x[1] : x[2];
    }
    if (function == TERN_FN_TO_REAL) {
        return (number){.real = (double)x[0].integer};
    }
    if (function == TERN_FN_TO_INTEGER) {
        return (number){.integer = saturate(x[0].real, width)};
    }
    if (instruction->on_integers) {
        int64_t result = integer_function(function, x[0].integer, x[1].integer, x[2].integer);
        if (width == TERN_INT32) {
            bool shifts_all_out = function == TERN_FN_SHIFT_RIGHT && x[1].integer > 31;
            result = shifts_all_out ? 0 : (int32_t)result;
        }
        return (number){.integer = result};
    }
    if (function == TERN_FN_LESS) {
        return (number){.integer = x[0].real < x[1].real};
    }
    if (function == TERN_FN_LESS_EQUAL) {
        return (number){.integer = x[0].real <= x[1].real};
    }
    if (function == TERN_FN_EQUAL) {
        return (number){.integer = x[0].real == x[1].real};
    }
    return (number){.real = tern_reference_real_function(function, x[0].real, x[1].real, x[2].real)};
}

void tern_reference_map(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    const tern_program *program = &params->map;
    tern_type width = out->type == TERN_INT32 ? TERN_INT32 : TERN_INT64;
    TERN_EACH_INDEX (index, &out->view.shape) {
        number slots[TERN_SOURCE_IMMEDIATE] = {0}; /* The registers and the inputs. */
        number result = {0};
        for (int i = 0; i < TERN_MAP_INPUTS && in[i]; i++) {
            tern_index from = index;
            for (int axis = 0; axis < out->view.shape.rank; axis++) {
                if (dim(in[i], axis) == 1) {
                    from.at[axis] = 0;
                }
            }
            if (tern_array_is_real(in[i])) {
                slots[TERN_SOURCE_INPUT + i].real = tern_array_real(in[i], from.at);
            } else {
                slots[TERN_SOURCE_INPUT + i].integer = tern_array_integer(in[i], from.at);
            }
        }
        for (int i = 0; i < program->length; i++) {
            const tern_instruction *instruction = &program->code[i];
            number arguments[3];
            for (int j = 0; j < 3; j++) {
                if (instruction->sources[j] == TERN_SOURCE_IMMEDIATE) {
                    arguments[j] = (number){instruction->immediates[j].real, instruction->immediates[j].integer};
                } else {
                    arguments[j] = slots[instruction->sources[j]];
                }
            }
            result = execute(instruction, arguments, width);
            if (out->type != TERN_FLOAT64) {
                result.real = (float)result.real;
            }
            slots[instruction->target] = result;
        }
        if (tern_array_is_real(out)) {
            tern_array_set_real(out, index.at, result.real);
        } else {
            tern_array_set_integer(out, index.at, result.integer);
        }
    }
}
