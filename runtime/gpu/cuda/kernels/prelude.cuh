/* CUDA's side of the language that the kernels are written in; see shaders/README.md. It needs no toolkit.
 *
 * A kernel's source is included in the body of a class, so that its functions see `p` as they do in GLSL. */
#ifndef TERN_KERNELS_PRELUDE_CUH
#define TERN_KERNELS_PRELUDE_CUH

#include "arguments.h"
#include "gpu/kernels.h"

/* Until END_IMAGE, every function is for the device and is inlined. */
#pragma clang force_cuda_host_device begin
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#pragma clang attribute push(__attribute__((internal_linkage)), apply_to = function)
#define END_IMAGE \
    _Pragma("clang attribute pop") _Pragma("clang attribute pop") _Pragma("clang force_cuda_host_device end")

#include "vectors.cuh"

#define precise /* The build never contracts or reorders arithmetic. */
#define CONSTANT static constexpr int
#define SHARED static inline __attribute__((shared))

/* Knowing its range, the compiler divides it with shifts alone. On Volta that makes the widest tile spill. */
int thread_index() {
    int index = __nvvm_read_ptx_sreg_tid_x();
#if __CUDA_ARCH__ < 700 || __CUDA_ARCH__ >= 800
    __builtin_assume(index >= 0 && index < TERN_GPU_THREADS);
#endif
    return index;
}

int group_index() {
    return __nvvm_read_ptx_sreg_ctaid_x();
}
#define barrier() __syncthreads()

/* ---- Numbers ---- */

float REAL(uint bits) {
    return __builtin_bit_cast(float, bits);
}

vec4 REAL(uvec4 bits) {
    return __builtin_bit_cast(vec4, bits);
}

uint BITS(float real) {
    return __builtin_bit_cast(uint, real);
}

uvec4 BITS(vec4 real) {
    return __builtin_bit_cast(uvec4, real);
}

bool is_nan(float x) {
    return __builtin_isnan(x);
}

bool is_finite(float x) {
    return abs(x) < __builtin_inff();
}

/* Unlike Vulkan's, this needs no clamp, since dividing by infinity is well defined here. */
float finite_exp(float x) {
    return exp(x);
}

float divide(float a, float b) {
    return a / b;
}

float rough_divide(float a, float b) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(b));
    return a * b;
}

uint high_product(uint a, uint b) {
    return __nvvm_mulhi_ui(a, b);
}

int quotient(int n, const tern_divisor &by) {
    return int((high_product(uint(n), by.multiplier) + uint(n)) >> by.shift);
}

/* These give x, but the compiler can neither reuse what it worked out from x before, nor move them out of a branch. */
int opaque(int x) {
    asm volatile("" : "+r"(x));
    return x;
}

float opaque(float x) {
    asm volatile("" : "+f"(x));
    return x;
}

/* Two FP16 numbers travel as one word, with the first in its low half. */
typedef unsigned short half_bits;

float half_to_float(half_bits x) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x));
    return result;
}

half_bits float_to_half(float x) {
    half_bits result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(x));
    return result;
}

vec2 half2_to_float(uint pair) {
    half_bits low;
    half_bits high;
    asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(pair));
    return vec2(half_to_float(low), half_to_float(high));
}

uint join_halves(half_bits low, half_bits high) {
    uint pair;
    asm("mov.b32 %0, {%1, %2};" : "=r"(pair) : "h"(low), "h"(high));
    return pair;
}

uint float_to_half2(float low, float high) {
#if __CUDA_ARCH__ >= 800
    uint pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return join_halves(float_to_half(low), float_to_half(high));
#endif
}

vec4 half4_to_float(uint low, uint high) {
    return __builtin_shufflevector(half2_to_float(low), half2_to_float(high), 0, 1, 2, 3);
}

/* ---- Int8 ---- */

#ifdef INT8_STORAGE
constexpr bool HAS_INT8 = true;
#else
constexpr bool HAS_INT8 = false;
#endif

int add_dot_product(int sum, uint a, uint b) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

/* Converting between integers and reals is slow, so the magic-number method stands in for it. FP32 numbers near 1.5
 * * 2^23 are 1 apart. Adding that to a small number thus rounds it to an integer, which is then in the low bits. */
constexpr float ROUNDING_MAGIC = 0x1.8p23F;

/* Gives clamp(round(x * inverse), low, high) + zero in the low byte. The other bytes are left from the magic number. */
uint quantize_one(float x, float inverse, float low, float high, int zero) {
    return BITS(clamp(fma(x, inverse, ROUNDING_MAGIC), ROUNDING_MAGIC + low, ROUNDING_MAGIC + high)) + uint(zero);
}

/* Packs the low byte of each word. Each hex digit of a `prmt` selector picks one of its operands' eight bytes. */
uint pack_int8x4(uvec4 x) {
    return uint(__nvvm_prmt(__nvvm_prmt(x.x, x.y, 0x40), __nvvm_prmt(x.z, x.w, 0x40), 0x5410));
}

/* The XOR adds 128 to each byte, to make it unsigned. `prmt` puts it in the low byte of the magic number, and a
 * subtraction then leaves its value less the zero point. */
vec4 dequantize_int8x4(uint word, const tern_gpu_operand &operand) {
    vec4 x;
    UNROLLED_FOR (i, 4) {
        x[i] = REAL(uint(__nvvm_prmt(word ^ 0x80808080U, BITS(ROUNDING_MAGIC), 0x7650 + i)));
    }
    return (x - (ROUNDING_MAGIC + float(128 + operand.zero))) * operand.scale;
}

/* One of the eight 4-bit numbers in a word. It too goes into the low byte of the magic number. */
float level_at(uint word, int position) {
    uint bytes = (position % 2 == 0 ? word : word >> 4) & 0x0f0f0f0fU;
    return REAL(uint(__nvvm_prmt(bytes, BITS(ROUNDING_MAGIC), 0x7650 + position / 2))) - ROUNDING_MAGIC;
}

/* ---- Global memory ---- */

typedef unsigned long long address;

template <class T> __attribute__((address_space(1))) T &global(address at) {
    return *(__attribute__((address_space(1))) T *)at;
}

/* These go through the read-only cache, which never sees a write. Before Volta, no other load uses the L1 cache. */
unsigned char read_only(const unsigned char *at) {
    return __nvvm_ldg_uc(at);
}

half_bits read_only(const half_bits *at) {
    return __nvvm_ldg_us(at);
}

uint read_only(const uint *at) {
    return __nvvm_ldg_ui(at);
}

uvec2 read_only(const uvec2 *at) {
    return __nvvm_ldg_ui2(at);
}

uvec4 read_only(const uvec4 *at) {
    return __nvvm_ldg_ui4(at);
}

/* An operand, with its address in this run. Its methods are what load(), read(), store() and write() expand to. */
template <class Operand> struct bound {
    const Operand &layout;
    address start;
    bool aligned; /* A caller may bind memory that is not. */

    bool is_half() const {
        return layout.type == TERN_ELEMENT_F16;
    }

    bool is_int8() const {
        return HAS_INT8 && layout.type == TERN_ELEMENT_I8;
    }

    bool has_vectors_of(int size) const {
        return aligned && layout.vector_size >= size;
    }

    address byte_at(int at) const {
        return start + address((long long)at);
    }

    address half_at(int at) const {
        return start + address(2LL * at);
    }

    address word_at(int at) const {
        return start + address(4LL * at);
    }

    /* Only a tern_in is sure not to be written by this launch, so only that may use the read-only cache. */
    template <class T> T fetch(address at) const {
        if constexpr (__is_same(Operand, tern_in)) {
            return read_only((const T *)at);
        }
        return global<T>(at);
    }

    uint quantized(uint x) const {
        return quantize_one(REAL(x), layout.inverse, float(-128 - layout.zero), float(127 - layout.zero), layout.zero);
    }

    uint load_element(int at) const {
        if (is_int8()) {
            return BITS(dequantize_int8x4(fetch<unsigned char>(byte_at(at)), layout).x);
        }
        return is_half() ? BITS(half_to_float(fetch<half_bits>(half_at(at)))) : fetch<uint>(word_at(at));
    }

    void store_element(int at, uint x) const {
        if (is_int8()) {
            global<unsigned char>(byte_at(at)) = (unsigned char)quantized(x);
        } else if (is_half()) {
            global<half_bits>(half_at(at)) = float_to_half(REAL(x));
        } else {
            global<uint>(word_at(at)) = x;
        }
    }

    uvec4 read_vector(int at) const {
        if (is_int8()) {
            return BITS(dequantize_int8x4(fetch<uint>(byte_at(at)), layout));
        }
        if (!is_half()) {
            return fetch<uvec4>(word_at(at));
        }
        uvec2 halves = fetch<uvec2>(half_at(at));
        return BITS(half4_to_float(halves.x, halves.y));
    }

    /* Past `count`, the last element repeats. */
    uvec4 read_quad(int at, int count) const {
        if (has_vectors_of(4)) {
            return read_vector(at);
        }
        uvec4 x = 0;
        COMPACT_FOR (i, 4) {
            x = uvec4(x.y, x.z, x.w, load_element(at + min(i, count - 1) * layout.quad_stride));
        }
        return x;
    }

    void write_quad(int at, uvec4 x, int count) const {
        if (has_vectors_of(4) && is_int8()) {
            global<uint>(byte_at(at)) =
                pack_int8x4(uvec4(quantized(x.x), quantized(x.y), quantized(x.z), quantized(x.w)));
        } else if (has_vectors_of(4) && is_half()) {
            global<uvec2>(half_at(at)) =
                uvec2(float_to_half2(REAL(x.x), REAL(x.y)), float_to_half2(REAL(x.z), REAL(x.w)));
        } else if (has_vectors_of(4)) {
            global<uvec4>(word_at(at)) = x;
        } else {
            COMPACT_FOR (i, count) {
                store_element(at + i * layout.quad_stride, x.x);
                x = x.yzww;
            }
        }
    }

    void atomic_maximum(int at, uint x) const {
        asm volatile("red.global.max.u32 [%0], %1;" ::"l"(word_at(at)), "r"(x));
    }
};

/* The base class of every kernel. It gives the kernel's source `p` and `launch`. */
template <class Parameters> struct kernel {
    typedef Parameters parameters;
    const tern_cuda_arguments &launch;
    const Parameters &p;
    address port_starts[TERN_GPU_SLOTS];

    kernel(const tern_cuda_arguments &arguments, const Parameters &own) : launch(arguments), p(own) {
        look_up_ports();
    }

    /* A port is an input or output of the model, whose address is read from memory; see tern_cuda_slot. The compiler
     * drops the look-ups of slots that the kernel does not go on to use. */
    void look_up_ports() {
        UNROLLED_FOR (slot, TERN_GPU_SLOTS) {
            address port = launch.slots[slot].port;
            port_starts[slot] = port ? global<address>(port) : 0;
        }
    }

    template <class Operand> bound<Operand> bind(const Operand &operand, int slot) const {
        return {operand, port_starts[slot] + launch.slots[slot].address, uint(port_starts[slot]) % 16 == 0};
    }
};

/* Operands are the first members of the parameters, in the order of their slots. */
#define SLOT(operand) (__builtin_offsetof(parameters, operand) / sizeof(tern_gpu_operand))
#define BOUND(operand) bind(p.operand, SLOT(operand))

/* Promises the compiler that an operand is not a port. */
#define NEVER_A_PORT(operand) this->port_starts[SLOT(operand)] = 0

/* And that its quads are aligned. */
#define ASSUME_VECTORS(operand) \
    NEVER_A_PORT(operand);      \
    __builtin_assume(p.operand.vector_size >= 4)

#define load(operand, at) BOUND(operand).load_element(at)
#define read(operand, at, count) BOUND(operand).read_quad(at, count)
#define read_or_zero(operand, is_wanted, at) ((is_wanted) ? read(operand, at, 4) : uvec4(0U))
#define read_packed_words(operand, word) BOUND(operand).template fetch<uvec4>(BOUND(operand).word_at(word))
#define read_packed(operand, word) REAL(read_packed_words(operand, word))
#define read_int8x4(operand, at) BOUND(operand).template fetch<uint>(BOUND(operand).byte_at(at))
#define store(operand, at, x) BOUND(operand).store_element(at, x)
#define write(operand, at, x, count) BOUND(operand).write_quad(at, x, count)
#define atomic_max(operand, at, x) BOUND(operand).atomic_maximum(at, x)

/* Defines the entry point tern_NAME. The last argument is the kernel's class, which is variadic because a template's
 * arguments have commas. `groups` of it must fit a multiprocessor at once, which bounds its registers. */
#define ENTRY(name, groups, ...)                                                                  \
    extern "C" __attribute__((global, launch_bounds(TERN_GPU_THREADS, groups))) void tern_##name( \
        const tern_cuda_arguments arguments, const __VA_ARGS__::parameters parameters) {          \
        __VA_ARGS__ own(arguments, parameters);                                                   \
        own.run();                                                                                \
    }

#include "common.glsl"

#endif
