// Vulkan's side of the language that the kernels are written in; see shaders/README.md.
#extension GL_EXT_control_flow_attributes : require
#ifdef HALF_STORAGE
#extension GL_EXT_shader_16bit_storage : require
#endif
#ifdef INT8_STORAGE
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_spirv_intrinsics : require
#endif

// The build writes this for each kernel: the enums, the parameters `p`, and a list of the OPERANDS.
#include "parameters.glsl"

layout(local_size_x = TERN_GPU_THREADS) in;

#define CONSTANT const int
#define SHARED shared
// clang-format off
#define UNROLLED_FOR(i, count) [[unroll]] for (int i = 0; i < (count); i++)
// clang-format on
#define COMPACT_FOR UNROLLED_FOR

// These vary between launches that share a pipeline.
layout(push_constant) uniform Launch {
    int bases[TERN_GPU_SLOTS]; // For each binding, the element that offsets count from.
    int groups, first;
}
launch;

// A grid's first axis may be as short as 65,535, so groups are numbered through two.
int group_index() {
    return int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x);
}
int thread_index() {
    return int(gl_LocalInvocationID.x);
}

// ---- Numbers ----

#define REAL(bits) uintBitsToFloat(bits)
#define BITS(real) floatBitsToUint(real)

// Compilers may assume that numbers are finite, so these look at the bits.
bool is_nan(float x) {
    return (BITS(x) & 0x7fffffffU) > 0x7f800000U;
}
bool is_finite(float x) {
    return (BITS(x) & 0x7fffffffU) < 0x7f800000U;
}

float finite_exp(float x) {
    return is_nan(x) ? x : exp(clamp(x, -87.0, 87.0));
}
float rough_divide(float a, float b) {
    return a / b;
}

// GPUs divide by multiplying with a reciprocal, so 41 / 41 can be below 1. This corrects the quotient by its exact
// remainder, which it finds from halves whose products are exact.
float divide(float a, float b) {
    precise float q = a / b, q_high = REAL(BITS(q) & 0xfffff000U), q_low = q - q_high;
    precise float b_high = REAL(BITS(b) & 0xfffff000U), b_low = b - b_high;
    precise float rest = a - q_high * b_high - q_high * b_low - q_low * b_high - q_low * b_low;
    precise float better = q + rest / b;
    return is_finite(q) && is_finite(b) && is_finite(better) && q != 0.0 ? better : q;
}

#define quotient(n, by) int(uint(n) / uint((by).value))

uint high_product(uint a, uint b) {
    uint high, low;
    umulExtended(a, b, high, low);
    return high;
}

// ---- Operands ----
// Each buffer is declared once for every type that it may be read as.

// A driver may convert to FP16 toward zero, which is a bias that grows with each layer. So this rounds the bits to the
// nearest first.
float rounded_to_half(uint bits) {
    uint size = bits & 0x7fffffffU, nearest = (size + 0xfffU + (size >> 13 & 1U)) & ~0x1fffU;
    if (nearest > BITS(65504.0)) {
        nearest = max(size, 0x7f800000U);
    }
    return REAL(nearest | (bits ^ size));
}

vec4 rounded_to_half(uvec4 x) {
    return vec4(rounded_to_half(x.x), rounded_to_half(x.y), rounded_to_half(x.z), rounded_to_half(x.w));
}

#ifdef HALF_STORAGE
#define HALF_VIEWS(slot, name, access)                     \
    layout(binding = slot) access buffer Halves##slot {    \
        float16_t halves##slot[];                          \
    };                                                     \
    layout(binding = slot) access buffer HalfQuads##slot { \
        f16vec4 half_quads##slot[];                        \
    };
#define IF_HALF(name, statement)           \
    if (p.name.type == TERN_ELEMENT_F16) { \
        statement;                         \
    } else
#else
#define HALF_VIEWS(slot, name, access)
#define IF_HALF(name, statement)
#endif

#ifdef INT8_STORAGE
// SPIR-V's OpSDot, on words of four signed bytes.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [ 6018, 6019 ],
                  id = 4450) int packed_dot_product(uint a, uint b, spirv_literal int format);
#define add_dot_product(sum, a, b) ((sum) + packed_dot_product(a, b, 0))

ivec4 split_levels(uint word) {
    return ivec4(uvec4(word) << uvec4(24, 16, 8, 0)) >> 24;
}
uint pack_int8x4(ivec4 levels) {
    uvec4 bytes = uvec4(levels & 0xff) << uvec4(0, 8, 16, 24);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}

#define DECODED(name, levels) BITS(vec4((levels) - p.name.zero) * p.name.scale)
#define ENCODED(name, x) ivec4(clamp(roundEven(REAL(uvec4(x)) * p.name.inverse) + float(p.name.zero), -128.0, 127.0))
#define INT8_VIEW(slot, name, access)                     \
    layout(binding = slot) access buffer Bytes##slot {    \
        int8_t bytes##slot[];                             \
    };                                                    \
    uint read_int8x4_##name(int at) {                     \
        return words##slot[launch.bases[slot] + at >> 2]; \
    }
#define IF_INT8(name, statement)          \
    if (p.name.type == TERN_ELEMENT_I8) { \
        statement;                        \
    } else
#else
#define INT8_VIEW(slot, name, access)
#define IF_INT8(name, statement)
#endif

#define READ_WITH(slot, name, access)                                                                 \
    layout(binding = slot) access buffer Words##slot {                                                \
        uint words##slot[];                                                                           \
    };                                                                                                \
    layout(binding = slot) access buffer Quads##slot {                                                \
        uvec4 quads##slot[];                                                                          \
    };                                                                                                \
    HALF_VIEWS(slot, name, access)                                                                    \
    INT8_VIEW(slot, name, access)                                                                     \
    uint load_##name(int at) {                                                                        \
        IF_INT8(name, return DECODED(name, int(bytes##slot[launch.bases[slot] + at])).x)              \
        IF_HALF(name, return BITS(float(halves##slot[launch.bases[slot] + at])))                      \
        return words##slot[launch.bases[slot] + at];                                                  \
    }                                                                                                 \
    uvec4 read_##name(int at, int count) {                                                            \
        if (p.name.vector_size >= 4) {                                                                \
            IF_INT8(name, return DECODED(name, split_levels(read_int8x4_##name(at))))                 \
            IF_HALF(name, return BITS(vec4(half_quads##slot[launch.bases[slot] + at >> 2])))          \
            return quads##slot[launch.bases[slot] + at >> 2];                                         \
        }                                                                                             \
        ivec3 more = at + p.name.quad_stride * min(ivec3(1, 2, 3), count - 1);                        \
        return uvec4(load_##name(at), load_##name(more.x), load_##name(more.y), load_##name(more.z)); \
    }                                                                                                 \
    vec4 read_packed_##name(int word) {                                                               \
        return REAL(quads##slot[word >> 2]);                                                          \
    }

#define READABLE(slot, name) READ_WITH(slot, name, readonly)

#define MUTABLE
#define WRITABLE(slot, name)                                                                            \
    READ_WITH(slot, name, MUTABLE)                                                                      \
    void store_##name(int at, uint x) {                                                                 \
        IF_INT8(name, bytes##slot[launch.bases[slot] + at] = int8_t(ENCODED(name, x).x))                \
        IF_HALF(name, halves##slot[launch.bases[slot] + at] = float16_t(rounded_to_half(x)))            \
        words##slot[launch.bases[slot] + at] = x;                                                       \
    }                                                                                                   \
    void write_##name(int at, uvec4 x, int count) {                                                     \
        if (p.name.vector_size >= 4) {                                                                  \
            IF_INT8(name, words##slot[launch.bases[slot] + at >> 2] = pack_int8x4(ENCODED(name, x)))    \
            IF_HALF(name, half_quads##slot[launch.bases[slot] + at >> 2] = f16vec4(rounded_to_half(x))) \
            quads##slot[launch.bases[slot] + at >> 2] = x;                                              \
            return;                                                                                     \
        }                                                                                               \
        store_##name(at, x.x);                                                                          \
        if (count > 1)                                                                                  \
            store_##name(at + p.name.quad_stride, x.y);                                                 \
        if (count > 2)                                                                                  \
            store_##name(at + 2 * p.name.quad_stride, x.z);                                             \
        if (count > 3)                                                                                  \
            store_##name(at + 3 * p.name.quad_stride, x.w);                                             \
    }                                                                                                   \
    void atomic_max_##name(int at, uint x) {                                                            \
        atomicMax(words##slot[launch.bases[slot] + at], x);                                             \
    }

OPERANDS

#define load(operand, at) load_##operand(at)
#define read(operand, at, count) read_##operand(at, count)
#define read_packed(operand, word) read_packed_##operand(word)
#define read_int8x4(operand, at) read_int8x4_##operand(at)
#define store(operand, at, x) store_##operand(at, x)
#define write(operand, at, x, count) write_##operand(at, x, count)
#define atomic_max(operand, at, x) atomic_max_##operand(at, x)
