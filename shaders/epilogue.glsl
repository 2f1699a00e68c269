// What a dense layer does with four sums: bias, residual, activation, roundings and the store.
#include "activations.glsl"

// The commonest functions have straight code of their own.
vec4 activate_quad(int function, vec4 x, float b, float c) {
    if (function == TERN_FN_CLAMP) {
        UNROLLED_FOR (i, 4) {
            x[i] = activate(TERN_FN_CLAMP, x[i], b, c);
        }
    } else if (function == TERN_FN_SILU) {
        UNROLLED_FOR (i, 4) {
            x[i] = activate(TERN_FN_SILU, x[i], b, c);
        }
    } else if (function != TERN_FN_MOVE) {
        COMPACT_FOR (i, 4) {
            x = REAL(rotated(BITS(x), BITS(activate(function, x.x, b, c))));
        }
    }
    return x;
}

vec4 round_quad(tern_rounding how, vec4 x) {
    if (how.scale == 0.0F) {
        return x;
    }
    return clamp(roundEven(x * how.inverse), vec4(how.low), vec4(how.high)) * how.scale;
}

void finish(vec4 sums, int bias_index, int residual_at, int result_at, int count) {
    vec4 addend = vec4(0.0F);
    if (is_present(residual)) {
        addend = REAL(read(residual, residual_at, count));
    }
    if (p.bias.present != 0) {
        sums += read_packed(weights, p.bias.at + bias_index);
    }
    sums = round_quad(p.epilogue.first, sums);
    if (is_present(residual) && p.epilogue.residual_last == 0) {
        sums += addend;
    }
    sums = activate_quad(p.epilogue.activation, sums, p.epilogue.arguments[0], p.epilogue.arguments[1]);
    if (is_present(residual) && p.epilogue.residual_last != 0) {
        sums = round_quad(p.epilogue.middle, sums) + addend;
    }
    write(result, result_at, BITS(round_quad(p.epilogue.last, sums)), count);
}
