// Constants and helpers that every kernel has, on top of its back end's prelude.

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
CONSTANT ROW = 0;
CONSTANT COLUMN = 1;

// Unlike max() and min(), these keep a NaN.
float max_or_nan(float a, float b) {
    if (is_nan(a)) {
        return a;
    }
    return is_nan(b) ? b : max(a, b);
}

float min_or_nan(float a, float b) {
    if (is_nan(a)) {
        return a;
    }
    return is_nan(b) ? b : min(a, b);
}

// Drops a quad's first element and appends `last`. A COMPACT_FOR loop cannot index registers, so it goes through a
// quad as a queue: it takes the first element and appends the result. After four turns the results are in order.
uvec4 rotated(uvec4 quad, uint last) {
    return uvec4(quad.y, quad.z, quad.w, last);
}

// This thread's item of the index space, in a kernel where each thread has one.
int own_item() {
    return group_index() * THREADS + thread_index();
}
