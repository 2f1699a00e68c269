// What every kernel has, on top of its back end's prelude.

#define THREADS TERN_GPU_THREADS
#define SIGN_BIT 0x80000000U
#define INFINITY REAL(0x7f800000U)
#define NAN REAL(0x7fc00000U)

#define is_present(operand) (p.operand.type != TERN_ABSENT)
#define holds_integers(operand) (p.operand.type == TERN_ELEMENT_I32)
#define load_real(operand, at) REAL(load(operand, at))
#define load_integer(operand, at) int(load(operand, at))

// A parameter that is a height and a width, as a vector.
#define PAIR(values) ivec2((values)[ROW], (values)[COLUMN])
CONSTANT ROW = 0, COLUMN = 1;

// Unlike max() and min(), these keep a NaN.
float max_or_nan(float a, float b) {
    return is_nan(a) ? a : is_nan(b) ? b : max(a, b);
}
float min_or_nan(float a, float b) {
    return is_nan(a) ? a : is_nan(b) ? b : min(a, b);
}

// A COMPACT_FOR loop goes through a quad by taking its first element and appending the result.
uvec4 rotated(uvec4 quad, uint last) {
    return uvec4(quad.y, quad.z, quad.w, last);
}

// This thread's item, when each has one.
int own_item() {
    return group_index() * THREADS + thread_index();
}
