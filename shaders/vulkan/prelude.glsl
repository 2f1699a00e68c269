// Vulkan's side of the language that the kernels are written in. shaders/README.md lists the language, and shows
// what the macros here expand to for one kernel.
#extension GL_EXT_control_flow_attributes : require
#ifdef HALF_STORAGE
#extension GL_EXT_shader_16bit_storage : require
#endif
#ifdef INT8_STORAGE
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_spirv_intrinsics : require
#endif

// cmake/glsl_parameters.cmake writes this for each kernel. It has the enums, the parameters `p`, read_parameters(),
// and the macro OPERANDS.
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
    int groups;                // How many thread groups have work.
    int first;                 // Where this launch starts, in work that takes several.
}
launch;

// A grid's first axis may be as short as 65,535, so groups are numbered through two.
int group_index() {
    return int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x);
}

// Vulkan does not promise that a subgroup's threads are neighbours, so a kernel that shuffles numbers them itself. Its
// pipeline asks for full subgroups.
int thread_index() {
#ifdef SUBGROUP_SHUFFLES
    return int(gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID);
#else
    return int(gl_LocalInvocationID.x);
#endif
}

// ---- Numbers ----

#define REAL(bits) uintBitsToFloat(bits)
#define BITS(real) floatBitsToUint(real)

// Compilers may assume that numbers are finite, so these look at the bits. They use abs() and not a mask, since Mali
// does bitwise operations at a quarter of its rate.
bool is_nan(float x) {
    return BITS(abs(x)) > 0x7f800000U;
}

bool is_finite(float x) {
    return BITS(abs(x)) < 0x7f800000U;
}

// The clamp keeps the result a normal FP32 number.
float finite_exp(float x) {
    return is_nan(x) ? x : exp(clamp(x, -87.0, 87.0));
}

float rough_divide(float a, float b) {
    return a / b;
}

// GPUs divide by multiplying with a reciprocal, so 41 / 41 can be below 1. This corrects the quotient by its exact
// remainder. It splits q and b into high and low bits, as Dekker's multiplication does, so that each product is
// exact.
float divide(float a, float b) {
    if (b == 0.0) { // Vulkan leaves this open, and for a constant divisor one driver gives 0.
        return a * REAL((BITS(b) & 0x80000000U) | 0x7f800000U);
    }
    precise float q = a / b;
    precise float q_high = REAL(BITS(q) & 0xfffff000U);
    precise float q_low = q - q_high;
    precise float b_high = REAL(BITS(b) & 0xfffff000U);
    precise float b_low = b - b_high;
    precise float remainder = a - q_high * b_high - q_high * b_low - q_low * b_high - q_low * b_low;
    precise float corrected = q + remainder / b;
    return is_finite(q) && is_finite(b) && is_finite(corrected) && q != 0.0 ? corrected : q;
}

// The divisor is a specialisation constant, so the driver can make its own multiplier and shift.
#define quotient(n, by) int(uint(n) / uint((by).value))

uint high_product(uint a, uint b) {
    uint high;
    uint low;
    umulExtended(a, b, high, low);
    return high;
}

// One of the eight 4-bit numbers in a word.
float level_at(uint word, int position) {
    return float((word >> (4 * position)) & 0xfU);
}

// ---- FP16 and int8 ----

// A driver may convert to FP16 toward zero, which is a bias that grows with each layer. So this first rounds off the 13
// bits of the mantissa that FP16 lacks, to the nearest, with ties to even. It is Veltkamp's splitting: a sum with 2^13
// times the number has no room for those bits.
float rounded_to_half(uint bits) {
    const float least_overflow = 65520.0;
    float x = REAL(bits);
    precise float sum = x * 8193.0;
    precise float nearest = sum - (sum - x);
    precise float infinity_or_nan = x * REAL(0x7f800000U);
    return abs(x) < least_overflow ? nearest : infinity_or_nan;
}

vec4 rounded_to_half(uvec4 x) {
    return vec4(rounded_to_half(x.x), rounded_to_half(x.y), rounded_to_half(x.z), rounded_to_half(x.w));
}

#ifdef INT8_STORAGE
// SPIR-V's OpSDot (4450) on words of four signed bytes. It needs the capabilities DotProductInput4x8BitPacked (6018)
// and DotProduct (6019).
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [ 6018, 6019 ],
                  id = 4450) int packed_dot_product(uint a, uint b, spirv_literal int format);
#define add_dot_product(sum, a, b) ((sum) + packed_dot_product(a, b, 0))

// Each byte goes to the top of a word, and an arithmetic shift back down extends its sign.
ivec4 unpack_int8x4(uint word) {
    return ivec4(uvec4(word) << uvec4(24, 16, 8, 0)) >> 24;
}

uint pack_int8x4(ivec4 quantized) {
    uvec4 bytes = uvec4(quantized & 0xff) << uvec4(0, 8, 16, 24);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}

// Between int8 and the bits of FP32. Both take one element or four, and always give four.
#define DEQUANTIZE(name, quantized) BITS(vec4((quantized) - p.name.zero) * p.name.scale)
#define QUANTIZE(name, x) ivec4(clamp(roundEven(REAL(uvec4(x)) * p.name.inverse) + float(p.name.zero), -128.0, 127.0))
#endif

// ---- Operands ----
//
// GLSL has no pointers or templates, and cannot pass a buffer to a function. So macros give each operand functions of
// its own, with its name pasted into theirs. Their arguments are:
//
//     slot      the operand's binding, such as 0
//     name      its member of `p`, such as `source`
//     access    `readonly`, or nothing
//
// They work in three stages:
//
//     1. The build defines OPERANDS as a list, such as READABLE(0, source) WRITABLE(1, result).
//     2. Near the end of this file, that list expands to buffers, and to load_source(), write_result() and so on.
//     3. In the kernel, load(source, at) expands to load_source(at).
//
// GLSL cannot cast a buffer either, so each binding is declared once for every type that it may hold. These *views* of
// binding 0 all start at the same byte:
//
//     bytes0        |b|b|b|b|b|b|b|b|b|b|b|b|b|b|b|b|    int8_t, with INT8_STORAGE
//     halves0       | h | h | h | h | h | h | h | h |    float16_t, with HALF_STORAGE
//     words0        |   w   |   w   |   w   |   w   |    uint: FP32, int32, or four int8
//     half_quads0   |    h h h h    |    h h h h    |    f16vec4, with HALF_STORAGE
//     quads0        |            w w w w            |    uvec4

#define DECLARE_VIEW(slot, access, Block, type, array) \
    layout(binding = slot) access buffer Block {       \
        type array[];                                  \
    };

// Where the element at offset `at` is, in a view of single elements and in a view of four at a time.
#define ELEMENT_INDEX(slot, at) (launch.bases[slot] + (at))
#define QUAD_INDEX(slot, at) (ELEMENT_INDEX(slot, at) >> 2)

// IF_INT8 and IF_HALF end in `else`, so that they chain, and the statement after them is the case for 32 bits:
//
//     IF_INT8(source, a)             if (p.source.type == TERN_ELEMENT_I8) { a; } else
//     IF_HALF(source, b)    means    if (p.source.type == TERN_ELEMENT_F16) { b; } else
//     c;                             c;
//
// The type is a specialisation constant, so the driver keeps one branch. In a module that is built without a type, its
// macros expand to nothing, since the device may lack the extension.
#ifdef HALF_STORAGE
#define DECLARE_HALF_VIEWS(slot, access)                              \
    DECLARE_VIEW(slot, access, Halves##slot, float16_t, halves##slot) \
    DECLARE_VIEW(slot, access, HalfQuads##slot, f16vec4, half_quads##slot)
#define IF_HALF(name, statement)           \
    if (p.name.type == TERN_ELEMENT_F16) { \
        statement;                         \
    } else
#else
#define DECLARE_HALF_VIEWS(slot, access)
#define IF_HALF(name, statement)
#endif

// Kernels that compute in FP16 load and store aligned runs of two, four or eight elements, with no conversion.
// pair_of_NAME(), half_quad_of_NAME() and octet_of_NAME() number such a run from the start of the binding.
#ifdef HALF_ARITHMETIC
#define DEFINE_READ_RUNS(slot, name)          \
    int pair_of_##name(int at) {              \
        return ELEMENT_INDEX(slot, at) >> 1;  \
    }                                         \
    int half_quad_of_##name(int at) {         \
        return QUAD_INDEX(slot, at);          \
    }                                         \
    int octet_of_##name(int at) {             \
        return ELEMENT_INDEX(slot, at) >> 3;  \
    }                                         \
    int count_octets_##name() {               \
        return quads##slot.length();          \
    }                                         \
    uint read_pair_##name(int pair) {         \
        return words##slot[pair];             \
    }                                         \
    f16vec4 read_half_quad_##name(int quad) { \
        return half_quads##slot[quad];        \
    }                                         \
    uvec4 read_octet_##name(int octet) {      \
        return quads##slot[octet];            \
    }
#define DEFINE_WRITE_RUNS(slot, name)                \
    void write_pair_##name(int pair, uint bits) {    \
        words##slot[pair] = bits;                    \
    }                                                \
    void write_octet_##name(int octet, uvec4 bits) { \
        quads##slot[octet] = bits;                   \
    }
#else
#define DEFINE_READ_RUNS(slot, name)
#define DEFINE_WRITE_RUNS(slot, name)
#endif

#ifdef INT8_STORAGE
#define DECLARE_INT8_VIEW(slot, access) DECLARE_VIEW(slot, access, Bytes##slot, int8_t, bytes##slot)
#define DEFINE_READ_INT8X4(slot, name)            \
    uint read_int8x4_##name(int at) {             \
        return words##slot[QUAD_INDEX(slot, at)]; \
    }
#define IF_INT8(name, statement)          \
    if (p.name.type == TERN_ELEMENT_I8) { \
        statement;                        \
    } else
#else
#define DECLARE_INT8_VIEW(slot, access)
#define DEFINE_READ_INT8X4(slot, name)
#define IF_INT8(name, statement)
#endif

#define DECLARE_VIEWS(slot, access)                             \
    DECLARE_VIEW(slot, access, Words##slot, uint, words##slot)  \
    DECLARE_VIEW(slot, access, Quads##slot, uvec4, quads##slot) \
    DECLARE_HALF_VIEWS(slot, access)                            \
    DECLARE_INT8_VIEW(slot, access)

// load_NAME() gives one element, as the bits of an FP32 number or an integer.
#define DEFINE_LOAD(slot, name)                                                             \
    uint load_##name(int at) {                                                              \
        IF_INT8(name, return DEQUANTIZE(name, int(bytes##slot[ELEMENT_INDEX(slot, at)])).x) \
        IF_HALF(name, return BITS(float(halves##slot[ELEMENT_INDEX(slot, at)])))            \
        return words##slot[ELEMENT_INDEX(slot, at)];                                        \
    }

// read_NAME() gives a quad: in one load if the operand's quads are aligned, or else in four. Past `count`, the last
// element repeats.
#define DEFINE_READ(slot, name)                                                                       \
    uvec4 read_##name(int at, int count) {                                                            \
        if (p.name.vector_size >= 4) {                                                                \
            IF_INT8(name, return DEQUANTIZE(name, unpack_int8x4(read_int8x4_##name(at))))             \
            IF_HALF(name, return BITS(vec4(half_quads##slot[QUAD_INDEX(slot, at)])))                  \
            return quads##slot[QUAD_INDEX(slot, at)];                                                 \
        }                                                                                             \
        ivec3 more = at + p.name.quad_stride * min(ivec3(1, 2, 3), count - 1);                        \
        return uvec4(load_##name(at), load_##name(more.x), load_##name(more.y), load_##name(more.z)); \
    }

// read_packed_words_NAME() gives four words of constants. It counts words from the start of the binding.
#define DEFINE_READ_PACKED(slot, name)         \
    uvec4 read_packed_words_##name(int word) { \
        return quads##slot[word >> 2];         \
    }

// store_NAME() is the reverse of load_NAME().
#define DEFINE_STORE(slot, name)                                                             \
    void store_##name(int at, uint x) {                                                      \
        IF_INT8(name, bytes##slot[ELEMENT_INDEX(slot, at)] = int8_t(QUANTIZE(name, x).x))    \
        IF_HALF(name, halves##slot[ELEMENT_INDEX(slot, at)] = float16_t(rounded_to_half(x))) \
        words##slot[ELEMENT_INDEX(slot, at)] = x;                                            \
    }

// write_NAME() is the reverse of read_NAME(), for the first `count` elements. Aligned quads are always whole.
#define DEFINE_WRITE(slot, name)                                                                \
    void write_##name(int at, uvec4 x, int count) {                                             \
        if (p.name.vector_size >= 4) {                                                          \
            IF_INT8(name, words##slot[QUAD_INDEX(slot, at)] = pack_int8x4(QUANTIZE(name, x)))   \
            IF_HALF(name, half_quads##slot[QUAD_INDEX(slot, at)] = f16vec4(rounded_to_half(x))) \
            quads##slot[QUAD_INDEX(slot, at)] = x;                                              \
            return;                                                                             \
        }                                                                                       \
        store_##name(at, x.x);                                                                  \
        if (count > 1) {                                                                        \
            store_##name(at + p.name.quad_stride, x.y);                                         \
        }                                                                                       \
        if (count > 2) {                                                                        \
            store_##name(at + 2 * p.name.quad_stride, x.z);                                     \
        }                                                                                       \
        if (count > 3) {                                                                        \
            store_##name(at + 3 * p.name.quad_stride, x.w);                                     \
        }                                                                                       \
    }

#define DEFINE_ATOMIC_MAX(slot, name)                       \
    void atomic_max_##name(int at, uint x) {                \
        atomicMax(words##slot[ELEMENT_INDEX(slot, at)], x); \
    }

#define DEFINE_READERS(slot, name) \
    DEFINE_READ_INT8X4(slot, name) \
    DEFINE_READ_RUNS(slot, name)   \
    DEFINE_LOAD(slot, name)        \
    DEFINE_READ(slot, name)        \
    DEFINE_READ_PACKED(slot, name)

// A tern_in or a tern_in_place.
#define READABLE(slot, name)      \
    DECLARE_VIEWS(slot, readonly) \
    DEFINE_READERS(slot, name)

// A tern_out. GLSL has no qualifier for a buffer that is both read and written, so READ_WRITE is empty.
#define READ_WRITE
#define WRITABLE(slot, name)        \
    DECLARE_VIEWS(slot, READ_WRITE) \
    DEFINE_READERS(slot, name)      \
    DEFINE_STORE(slot, name)        \
    DEFINE_WRITE(slot, name)        \
    DEFINE_WRITE_RUNS(slot, name)   \
    DEFINE_ATOMIC_MAX(slot, name)

// Stage 2: this kernel's buffers and functions.
OPERANDS

// Stage 3: what kernels call.
#define load(operand, at) load_##operand(at)
#define read(operand, at, count) read_##operand(at, count)
#define read_quads(operand, count, at, quads)           \
    UNROLLED_FOR (quad, count) {                        \
        quads[quad] = REAL(read(operand, at[quad], 4)); \
    }
// The load is made in any case, from a safe place, since a mobile GPU waits at once for a load that is in a branch.
#define read_or_zero(operand, is_wanted, at) mix(uvec4(0U), read(operand, (is_wanted) ? (at) : 0, 4), bvec4(is_wanted))
#define read_packed_words(operand, word) read_packed_words_##operand(word)
#define read_packed(operand, word) REAL(read_packed_words(operand, word))
#define pair_of(operand, at) pair_of_##operand(at)
#define half_quad_of(operand, at) half_quad_of_##operand(at)
#define octet_of(operand, at) octet_of_##operand(at)
#define count_octets(operand) count_octets_##operand()
#define read_pair(operand, pair) read_pair_##operand(pair)
#define read_half_quad(operand, quad) read_half_quad_##operand(quad)
#define read_octet(operand, octet) read_octet_##operand(octet)
#define read_int8x4(operand, at) read_int8x4_##operand(at)
#define store(operand, at, x) store_##operand(at, x)
#define write(operand, at, x, count) write_##operand(at, x, count)
#define write_pair(operand, pair, bits) write_pair_##operand(pair, bits)
#define write_octet(operand, octet, bits) write_octet_##operand(octet, bits)
#define atomic_max(operand, at, x) atomic_max_##operand(at, x)
