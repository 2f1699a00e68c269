/* A dense layer's epilogue in FP16 arithmetic, for Armv8.2. Only the bias is added in FP32. */
#include "arch/aarch64/epilogue.h"
#include "arch/aarch64/half.h"
#include <math.h>

enum { PANEL_VECTORS = TERN_PANEL / HALF_LANES };

/* 1 + exp(-x), as 1 + 2^n * 2^r with n whole and r from -1/2 to 1/2. At its two limits, 2^n is 0 and infinity. */
SPECIALISED halves one_plus_exp_of_minus(halves x) {
    enum { EXPONENT_BIAS = 15, MANTISSA_BITS = 10 };
    const halves magic = halves_splat(1024 + EXPONENT_BIAS); /* Adding it leaves the biased n in the low bits. */
    halves power =
        halves_clamp(x * halves_splat((float)-M_LOG2E), halves_splat(-EXPONENT_BIAS), halves_splat(EXPONENT_BIAS + 1));
    halves biased_n = power + magic;
    halves r = power - (biased_n - magic);
    halves two_to_n = (halves)vshlq_n_u16((uint16x8_t)biased_n, MANTISSA_BITS);
    halves two_to_r = vfmaq_f16(halves_splat(0.2422F), r, halves_splat(0.0555F));
    two_to_r = vfmaq_f16(halves_splat(0.6931F), r, two_to_r);
    two_to_r = vfmaq_f16(halves_splat(1), r, two_to_r);
    return vfmaq_f16(halves_splat(1), two_to_n, two_to_r);
}

SPECIALISED halves activate(tern_function function, halves x, halves b, halves c) {
    switch (function) {
    case TERN_FN_CLAMP:
        return halves_clamp(x, b, c);
    case TERN_FN_SILU:
        return x / one_plus_exp_of_minus(x);
    case TERN_FN_HARD_SWISH: /* Adding 3 first is exact near -3, where the result is small. */
        return x * (halves_clamp(x + halves_splat(3), halves_splat(0), halves_splat(6)) * halves_splat(1 / 6.0F));
    case TERN_FN_LEAKY_RELU:
        return vbslq_f16(vcltzq_f16(x), x * b, x);
    default:
        return x;
    }
}

typedef enum residual_place { NO_RESIDUAL, BEFORE_ACTIVATION, AFTER_ACTIVATION } residual_place;

/* One panel of columns, in each of some rows. */
typedef struct strip {
    const tern_layer_output *out;
    const float *sums;
    int64_t sums_stride;
    int64_t column, first, rows;
} strip;

SPECIALISED void finish_strip(tern_function function, residual_place place, strip s) {
    const tern_rows result = s.out->result;
    const tern_rows residual = s.out->residual;
    const halves b = halves_splat(s.out->epilogue->arguments[0]);
    const halves c = halves_splat(s.out->epilogue->arguments[1]);
    const int64_t column_bytes = s.column * (int64_t)sizeof(float16_t);
    vec bias[2 * PANEL_VECTORS];
    UNROLLED_FOR (int64_t i = 0; i < TERN_COUNT(bias); i++) {
        bias[i] = vec_load(s.out->bias + s.column + i * VEC_LANES);
    }
    const float *sums = s.sums + s.column;
    for (int64_t row = s.first; row < s.first + s.rows; row++, sums += s.sums_stride) {
        halves x[PANEL_VECTORS];
        UNROLLED_FOR (int64_t i = 0; i < PANEL_VECTORS; i++) {
            const float *own = sums + i * HALF_LANES;
            const int64_t residual_at = row * residual.stride + column_bytes + i * (int64_t)sizeof(halves);
            x[i] = halves_of(vec_load(own) + bias[2 * i], vec_load(own + VEC_LANES) + bias[2 * i + 1]);
            if (place == BEFORE_ACTIVATION) {
                x[i] += halves_load(residual.data + residual_at);
            }
            x[i] = activate(function, x[i], b, c);
            if (place == AFTER_ACTIVATION) {
                x[i] += halves_load(residual.data + residual_at);
            }
        }
        UNROLLED_FOR (int64_t i = 0; i < PANEL_VECTORS; i++) {
            halves_store(result.data + row * result.stride + column_bytes + i * (int64_t)sizeof(halves), x[i]);
        }
    }
}

SPECIALISED void finish_with(tern_function function, strip s) {
    if (!s.out->residual.data) {
        finish_strip(function, NO_RESIDUAL, s);
    } else if (s.out->epilogue->residual_last) {
        finish_strip(function, AFTER_ACTIVATION, s);
    } else {
        finish_strip(function, BEFORE_ACTIVATION, s);
    }
}

tern_finish_kernel tern_finish_halves;

void tern_finish_halves(const tern_layer_output *out, const float *sums, int64_t sums_stride, int64_t first,
                        int64_t rows) {
    const int64_t columns = finish_partial_panel(out, sums, sums_stride, first, rows);
    for (strip s = {out, sums, sums_stride, 0, first, rows}; s.column < columns; s.column += TERN_PANEL) {
        switch (out->epilogue->activation) {
        case TERN_FN_CLAMP:
            finish_with(TERN_FN_CLAMP, s);
            break;
        case TERN_FN_SILU:
            finish_with(TERN_FN_SILU, s);
            break;
        case TERN_FN_HARD_SWISH:
            finish_with(TERN_FN_HARD_SWISH, s);
            break;
        case TERN_FN_LEAKY_RELU:
            finish_with(TERN_FN_LEAKY_RELU, s);
            break;
        default:
            finish_with(TERN_FN_MOVE, s);
        }
    }
}
