// What every kernel starts with: its parameters, four buffers, and the walk.
// A kernel defines WRITES_1 or WRITES_2 first if it writes those slots as well as slot 3.
#extension GL_EXT_control_flow_attributes : require
#ifdef HALF_STORAGE
#extension GL_EXT_shader_16bit_storage : require
#endif

#define THREADS 128 // The most that every device allows.
layout(local_size_x = THREADS) in;

#define SLOT(name, k, value) layout(constant_id = __LINE__ * 8 + k) const int name##k = value;
#define PARAMETER(name, value) layout(constant_id = __LINE__ * 8) const int name = value;
// Not const, since some tools fold operations on vectors of specialisation constants wrongly.
#define PARAMETER_2(name, v) SLOT(name, 0, v) SLOT(name, 1, v) ivec2 name = ivec2(name##0, name##1);
#define PARAMETER_4(name, v) SLOT(name, 0, v) SLOT(name, 1, v) SLOT(name, 2, v) SLOT(name, 3, v)
#define PARAMETER_8(name, v) PARAMETER_4(name, v) SLOT(name, 4, v) SLOT(name, 5, v) SLOT(name, 6, v) SLOT(name, 7, v)
#include "parameters.inc"
#define EIGHT(name) name##0, name##1, name##2, name##3, name##4, name##5, name##6, name##7

// These vary between launches that share a pipeline.
layout(push_constant) uniform Launch {
    ivec4 base; // By slot: the element that offsets count from.
    int groups;
    int first; // Where this launch starts, in work that takes several.
} launch;

#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)
#define BIT(mask, slot) (((mask) >> (slot) & 1) != 0)
#define REAL(bits) uintBitsToFloat(bits)
#define BITS(real) floatBitsToUint(real)

// Compilers may assume that numbers are finite, so these look at the bits.
bool is_nan(float x) { return (BITS(x) & 0x7fffffffu) > 0x7f800000u; }
bool is_finite(float x) { return (BITS(x) & 0x7fffffffu) < 0x7f800000u; }
float greater(float a, float b) { return is_nan(a) ? a : is_nan(b) ? b : max(a, b); }
float lesser(float a, float b) { return is_nan(a) ? a : is_nan(b) ? b : min(a, b); }

// The product of two such numbers is exact.
float leading_bits(float x) { return REAL(BITS(x) & 0xfffff000u); }

// GPUs divide by multiplying with a reciprocal, so 41 / 41 can be below 1. This corrects the quotient by its exact
// remainder, for results that are then floored or compared.
float divide(float a, float b) {
    precise float q = a / b, q_high = leading_bits(q), q_low = q - q_high, b_high = leading_bits(b), b_low = b - b_high;
    precise float rest = a - q_high * b_high - q_high * b_low - q_low * b_high - q_low * b_low, better = q + rest / b;
    return is_finite(q) && is_finite(b) && is_finite(better) && q != 0.0 ? better : q;
}

// Each buffer is declared once for every type that it may be read as. Values travel as the bits of FP32 or integers.
#ifdef HALF_STORAGE
#define HALF_VIEWS(n, access)                                                          \
    layout(binding = n) access buffer Halves##n { float16_t halves##n[]; };            \
    layout(binding = n) access buffer HalfQuads##n { f16vec4 half_quads##n[]; };
#define IF_HALF(n, statement) if (BIT(HALVES, n)) { statement; } else
#else
#define HALF_VIEWS(n, access)
#define IF_HALF(n, statement)
#endif

// load reads one element. read takes `count` of them, from 1 to 4, along the axis that is taken four at a time.
#define READABLE(n, access)                                                            \
    layout(binding = n) access buffer Words##n { uint words##n[]; };                   \
    layout(binding = n) access buffer Quads##n { uvec4 quads##n[]; };                  \
    HALF_VIEWS(n, access)                                                              \
    uint load##n(int at) {                                                             \
        IF_HALF(n, return BITS(float(halves##n[launch.base[n] + at])))                 \
        return words##n[launch.base[n] + at];                                          \
    }                                                                                  \
    uvec4 read##n(int at, int count) {                                                 \
        if (BIT(QUADS, n)) {                                                           \
            IF_HALF(n, return BITS(vec4(half_quads##n[launch.base[n] + at >> 2])))     \
            return quads##n[launch.base[n] + at >> 2];                                 \
        }                                                                              \
        ivec3 more = at + ACROSS##n * min(ivec3(1, 2, 3), count - 1);                  \
        return uvec4(load##n(at), load##n(more.x), load##n(more.y), load##n(more.z));  \
    }

#define MUTABLE
#define WRITABLE(n)                                                                    \
    READABLE(n, MUTABLE)                                                               \
    void store##n(int at, uint x) {                                                    \
        IF_HALF(n, halves##n[launch.base[n] + at] = float16_t(REAL(x)))                \
        words##n[launch.base[n] + at] = x;                                             \
    }                                                                                  \
    void write##n(int at, uvec4 x, int count) {                                        \
        if (BIT(QUADS, n)) {                                                           \
            IF_HALF(n, half_quads##n[launch.base[n] + at >> 2] = f16vec4(REAL(x)))     \
            quads##n[launch.base[n] + at >> 2] = x;                                    \
            return;                                                                    \
        }                                                                              \
        store##n(at, x.x);                                                             \
        if (count > 1) store##n(at + ACROSS##n, x.y);                                  \
        if (count > 2) store##n(at + 2 * ACROSS##n, x.z);                              \
        if (count > 3) store##n(at + 3 * ACROSS##n, x.w);                              \
    }

READABLE(0, readonly)
#ifdef WRITES_1
WRITABLE(1)
#else
READABLE(1, readonly)
#endif
#ifdef WRITES_2
WRITABLE(2)
#else
READABLE(2, readonly)
#endif
WRITABLE(3)

// A grid's first axis may be as short as 65,535, so groups are numbered through two. The last row may have spares.
int group_index() { return int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x); }
int local_index() { return int(gl_LocalInvocationID.x); }

// This thread's item, when each has one; or -1.
int own_item() {
    uint item = uint(group_index()) * THREADS + gl_LocalInvocationID.x;
    return item < uint(COUNT) ? int(item) : -1;
}

struct Place {
    int at[8];    // Coordinates, innermost first.
    ivec4 offset; // By slot.
    int count;    // How many of four elements along the innermost axis are there.
};

#define WALK_AXIS(k)                                                                   \
    place.at[k] = int(rest % uint(SIZES##k));                                          \
    rest /= uint(SIZES##k);                                                            \
    place.offset += place.at[k] * ivec4(STRIDES0##k, STRIDES1##k, STRIDES2##k, STRIDES3##k);

Place locate(int item) {
    Place place;
    uint rest = uint(item);
    place.offset = ivec4(0);
    WALK_AXIS(0) WALK_AXIS(1) WALK_AXIS(2) WALK_AXIS(3) WALK_AXIS(4) WALK_AXIS(5) WALK_AXIS(6) WALK_AXIS(7)
    place.count = WIDTH % 4 == 0 ? 4 : min(4, WIDTH - 4 * place.at[0]);
    return place;
}

// These follow the enums in runtime/graph/kinds.h.
const int SUM = 0, PRODUCT = 1, MAXIMUM = 2, MINIMUM = 3, MEAN = 4, ARG_MAX = 5, ARG_MIN = 6;
const int PAD_CONSTANT = 0, PAD_EDGE = 1, PAD_REFLECT = 2, PAD_WRAP = 3;

uint identity(int kind) {
    if (INTEGERS != 0) return kind == MAXIMUM ? 0x80000000u : kind == MINIMUM ? 0x7fffffffu : uint(kind == PRODUCT);
    return kind == MAXIMUM ? 0xff800000u : kind == MINIMUM ? 0x7f800000u : BITS(float(kind == PRODUCT));
}

uint join(int kind, uint a, uint b) {
    if (INTEGERS != 0)
        return kind == MAXIMUM ? uint(max(int(a), int(b))) : kind == MINIMUM ? uint(min(int(a), int(b))) : kind == PRODUCT ? a * b : a + b;
    float x = REAL(a), y = REAL(b);
    return BITS(kind == MAXIMUM ? greater(x, y) : kind == MINIMUM ? lesser(x, y) : kind == PRODUCT ? x * y : x + y);
}

// A candidate is a key, whose bits order as its value does, and a position, of which the lower wins a tie.
const uvec2 NO_CANDIDATE = uvec2(0, 0x7fffffff);

uint sort_key(uint bits) {
    uint sign = 0x80000000u, size = bits & ~sign;
    if (INTEGERS != 0) return bits ^ sign;
    return size > 0x7f800000u ? 0xffffffffu : bits >= sign ? sign - size : sign + size;
}

bool precedes(uvec2 a, uvec2 b) { return a.x > b.x || (a.x == b.x && a.y < b.y); }
