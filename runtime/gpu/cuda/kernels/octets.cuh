/* The epilogue of the tuned kernels: bias, residual, activation, requantisation and the store. It works on an
 * *octet*, eight neighbouring filters of one pixel, so that FP16 moves 16 bytes at a time. This is included in the
 * body of a kernel's class. */
#include "activations.glsl"

typedef vector<float, 8> octet;
typedef vector<int, 8> integer_octet;

static octet make_octet(vec4 low, vec4 high) {
    return __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
}

/* Reads eight FP32 constants that are packed with the weights. Only the first `count`, from 1 to 8, are meaningful. */
octet packed_octet(int word, int count) const {
    return make_octet(read_packed(weights, word), read_packed(weights, word + (count > 4 ? 4 : 0)));
}

octet bias_octet(int index, int count) const {
    if (p.bias.present == 0) {
        return 0.0F;
    }
    return packed_octet(p.bias.at + index, count);
}

/* A caller's buffer is never FP16, so an FP16 operand is always aligned. */
template <class Operand> static bool has_half_octets(const bound<Operand> &operand) {
    return operand.is_half() && operand.layout.vector_size == 8;
}

template <class Operand> static bool has_int8_octets(const bound<Operand> &operand) {
    return operand.is_int8() && operand.layout.vector_size == 8;
}

/* Starts to load an FP16 or int8 residual. It is converted only when it is used, so that nothing waits for it
 * before. */
uvec4 prefetch_residual(int at) const {
    if (has_int8_octets(BOUND(residual))) {
        return uvec2(global<uvec2>(BOUND(residual).byte_at(at))).xyxy;
    }
    return has_half_octets(BOUND(residual)) ? uvec4(global<uvec4>(BOUND(residual).half_at(at))) : uvec4(0U);
}

/* Converts what prefetch_residual() loaded; or if that could load nothing, reads the residual now, a quad at a time. */
octet residual_octet(uvec4 prefetched, int at, int count) const {
    if (has_int8_octets(BOUND(residual))) {
        return make_octet(dequantize_int8x4(prefetched.x, p.residual), dequantize_int8x4(prefetched.y, p.residual));
    }
    if (has_half_octets(BOUND(residual))) {
        return make_octet(half4_to_float(prefetched.x, prefetched.y), half4_to_float(prefetched.z, prefetched.w));
    }
    octet x = 0.0F;
    COMPACT_FOR (quad, 2) {
        int first = count > 4 ? 4 * quad : 0;
        x = make_octet(x.hi, REAL(read(residual, at + first * p.residual.quad_stride, min(4, count - first))));
    }
    return x;
}

template <int FUNCTION, int SIZE> vector<float, SIZE> activate_all(const tern_epilogue &how, vector<float, SIZE> x) {
    UNROLLED_FOR (i, SIZE) {
        x[i] = activate(FUNCTION, x[i], how.arguments[0], how.arguments[1]);
    }
    return x;
}

/* The commonest activations are unrolled. The others share one loop, which rotates the vector because it cannot
 * index registers. */
template <int SIZE> vector<float, SIZE> activate_vector(const tern_epilogue &how, vector<float, SIZE> x) {
    int function = how.activation;
    if (function == TERN_FN_MOVE) {
        return x;
    }
    if (function == TERN_FN_CLAMP) {
        return activate_all<TERN_FN_CLAMP>(how, x);
    }
    if (function == TERN_FN_SILU) {
        return activate_all<TERN_FN_SILU>(how, x);
    }
    if (function == TERN_FN_LEAKY_RELU) {
        return activate_all<TERN_FN_LEAKY_RELU>(how, x);
    }
    if (function == TERN_FN_HARD_SWISH) {
        return activate_all<TERN_FN_HARD_SWISH>(how, x);
    }
    COMPACT_FOR (element, SIZE) {
        float next = activate(function, x[0], how.arguments[0], how.arguments[1]);
        UNROLLED_FOR (i, SIZE - 1) {
            x[i] = x[i + 1];
        }
        x[SIZE - 1] = next;
    }
    return x;
}

/* Quantize and then Dequantize. A scale of 0 means that the model has none here. */
template <int SIZE>
static vector<float, SIZE> requantize_vector(const tern_requantization &how, vector<float, SIZE> x) {
    if (how.scale == 0.0F) {
        return x;
    }
    UNROLLED_FOR (i, SIZE) {
        x[i] = (REAL(quantize_one(x[i], how.inverse, how.low, how.high, 0)) - ROUNDING_MAGIC) * how.scale;
    }
    return x;
}

/* Applies the last requantisation, and stores the first `count` elements. */
void write_octet(int at, octet x, int count) const {
    if (has_int8_octets(BOUND(result))) {
        const tern_requantization &how = p.epilogue.last;
        vector<uint, 8> quantized;
        UNROLLED_FOR (i, 8) {
            quantized[i] = quantize_one(x[i], how.inverse, how.low, how.high, p.result.zero);
        }
        global<uvec2>(BOUND(result).byte_at(at)) = uvec2(pack_int8x4(quantized.lo), pack_int8x4(quantized.hi));
        return;
    }
    x = requantize_vector(p.epilogue.last, x);
    if (has_half_octets(BOUND(result))) {
        uvec4 halves;
        UNROLLED_FOR (i, 4) {
            halves[i] = float_to_half2(x[2 * i], x[2 * i + 1]);
        }
        global<uvec4>(BOUND(result).half_at(at)) = halves;
        return;
    }
#pragma nounroll
    for (int first = 0; first < count; first += 4) {
        write(result, at + first * p.result.quad_stride, BITS(vec4(x.lo)), min(4, count - first));
        x.lo = x.hi;
    }
}

/* The sums have their bias already. `at` holds the offsets in the result and in the residual. */
void finish_octet(octet sums, uvec4 prefetched, ivec2 at, int count) {
    octet addend = 0.0F;
    sums = requantize_vector(p.epilogue.first, sums);
    if (is_present(residual)) {
        addend = residual_octet(prefetched, at.y, count);
        if (p.epilogue.residual_last == 0) {
            sums += addend;
        }
    }
    sums = activate_vector(p.epilogue, sums);
    if (is_present(residual) && p.epilogue.residual_last != 0) {
        sums = requantize_vector(p.epilogue.middle, sums);
        sums = p.epilogue.residual_multiplies != 0 ? sums * addend : sums + addend;
    }
    write_octet(at.x, sums, count);
}
