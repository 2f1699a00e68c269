/* GLSL's vectors and built-in functions, on clang's own vector types. There is no C library on the device. */
#ifndef TERN_KERNELS_VECTORS_CUH
#define TERN_KERNELS_VECTORS_CUH

typedef unsigned uint;
template <class T, int SIZE> using vector = T __attribute__((ext_vector_type(SIZE)));
typedef vector<float, 2> vec2;
typedef vector<float, 4> vec4;
typedef vector<int, 2> ivec2;
typedef vector<int, 4> ivec4;
typedef vector<uint, 2> uvec2;
typedef vector<uint, 4> uvec4;

#define UNROLLED_FOR(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define COMPACT_FOR(i, count) _Pragma("nounroll") for (int i = 0; i < (count); i++)

/* GLSL's constructors, such as vec4(x), which clang's vectors lack. A vector is made from one number, from all of
 * its elements, or from another vector. */
template <class V> V make(float x) {
    return x;
}

template <class V> V make(int x) {
    return x;
}

template <class V> V make(uint x) {
    return x;
}

template <class V, class T> V make(T x, T y) {
    return V{x, y};
}

template <class V, class T> V make(T x, T y, T z, T w) {
    return V{x, y, z, w};
}

template <class V, class T, int SIZE> V make(vector<T, SIZE> other) {
    return __builtin_convertvector(other, V);
}

#define vec2(...) make<vec2>(__VA_ARGS__)
#define vec4(...) make<vec4>(__VA_ARGS__)
#define ivec2(...) make<ivec2>(__VA_ARGS__)
#define ivec4(...) make<ivec4>(__VA_ARGS__)
#define uvec2(...) make<uvec2>(__VA_ARGS__)
#define uvec4(...) make<uvec4>(__VA_ARGS__)

float abs(float x) {
    return __builtin_fabsf(x);
}

float floor(float x) {
    return __builtin_floorf(x);
}

float ceil(float x) {
    return __builtin_ceilf(x);
}

float trunc(float x) {
    return __builtin_truncf(x);
}

float roundEven(float x) {
    return __builtin_rintf(x);
}

float sqrt(float x) {
    return __builtin_sqrtf(x);
}

float fma(float a, float b, float c) {
    return __builtin_fmaf(a, b, c);
}

float min(float a, float b) {
    return __builtin_fminf(a, b);
}

float max(float a, float b) {
    return __builtin_fmaxf(a, b);
}

int abs(int x) {
    return x < 0 ? -x : x;
}

int min(int a, int b) {
    return a < b ? a : b;
}

int max(int a, int b) {
    return a > b ? a : b;
}

int findMSB(int x) {
    return 31 - __builtin_clz(uint(x));
}

/* Within two units in the last place of its scaled argument. It flushes the smallest numbers to zero. */
float exp(float x) {
    return __nvvm_ex2_approx_ftz_f(x * 1.44269504F);
}

/* Extends a scalar function to vectors, element by element. */
#define ELEMENTWISE(name)                                                                                     \
    template <class T, int SIZE, class... Others> vector<T, SIZE> name(vector<T, SIZE> x, Others... others) { \
        UNROLLED_FOR (i, SIZE)                                                                                \
            x[i] = name(x[i], others[i]...);                                                                  \
        return x;                                                                                             \
    }
ELEMENTWISE(abs)
ELEMENTWISE(floor)
ELEMENTWISE(ceil)
ELEMENTWISE(roundEven)
ELEMENTWISE(fma)
ELEMENTWISE(min)
ELEMENTWISE(max)

template <class T> T clamp(T x, T low, T high) {
    return min(max(x, low), high);
}

#endif
