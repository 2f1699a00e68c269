// The epilogue of a dense layer, on four sums: bias, residual, activation, requantisation and the store.
// tern_epilogue in graph/kinds.h gives their order.
#include "activations.glsl"

// The commonest activations are unrolled, and the others share one loop. b and c are the activation's arguments.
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

// Quantize and then Dequantize. A scale of 0 means that the model has none here.
vec4 requantize_quad(tern_requantization how, vec4 x) {
    if (how.scale == 0.0F) {
        return x;
    }
    return clamp(roundEven(x * how.inverse), vec4(how.low), vec4(how.high)) * how.scale;
}

// Only the first `count` sums exist.
void finish(vec4 sums, int bias_index, int residual_at, int result_at, int count) {
    vec4 addend = vec4(0.0F);
    if (is_present(residual)) {
        addend = REAL(read(residual, residual_at, count));
    }
    if (p.bias.present != 0) {
        sums += read_packed(weights, p.bias.at + bias_index);
    }
    sums = requantize_quad(p.epilogue.first, sums);
    if (is_present(residual) && p.epilogue.residual_last == 0) {
        sums += addend;
    }
    sums = activate_quad(p.epilogue.activation, sums, p.epilogue.arguments[0], p.epilogue.arguments[1]);
    if (is_present(residual) && p.epilogue.residual_last != 0) {
        sums = requantize_quad(p.epilogue.middle, sums);
        sums = p.epilogue.residual_multiplies != 0 ? sums * addend : sums + addend;
    }
    write(result, result_at, BITS(requantize_quad(p.epilogue.last, sums)), count);
}
