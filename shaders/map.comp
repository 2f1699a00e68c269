// Runs a map, which is a short program of pointwise instructions, on a quad. On Vulkan the program is constant, so
// the loop unrolls and its choices fold away. On CUDA this is an interpreter, in which all threads take the same
// branches and the values stay in registers.
#include "functions.glsl"
#include "space.glsl"

uvec4 values[TERN_SOURCE_IMMEDIATE]; // The program's registers, then the inputs.

// values[source], or the immediate. It compares in a loop because a variable index would put `values` in memory.
uvec4 argument(int source, uint immediate) {
    uvec4 x = uvec4(immediate);
    UNROLLED_FOR (i, TERN_SOURCE_IMMEDIATE) {
        if (source == i) {
            x = values[i];
        }
    }
    return x;
}

#define ARGUMENT(instruction, i) argument(p.code[instruction].sources[i], p.code[instruction].immediates[i])

uint on_element(int function, bool integers, uint a, uint b, uint c) {
    if (function == TERN_FN_SELECT) {
        return a != 0U ? b : c;
    }
    return integers ? on_integers(function, a, b, c) : on_reals(function, REAL(a), REAL(b), REAL(c));
}

// The commonest functions work on the whole quad. The rest share one loop over its elements.
uvec4 execute(int instruction) {
    int function = p.code[instruction].function;
    bool integers = p.code[instruction].on_integers != 0;
    uvec4 a = ARGUMENT(instruction, 0);
    uvec4 b = ARGUMENT(instruction, 1);
    if (function == TERN_FN_MOVE) {
        return a;
    }
    if (function == TERN_FN_ADD && !integers) {
        return BITS(REAL(a) + REAL(b));
    }
    if (function == TERN_FN_SUB && !integers) {
        return BITS(REAL(a) - REAL(b));
    }
    if (function == TERN_FN_MUL && !integers) {
        return BITS(REAL(a) * REAL(b));
    }
    uvec4 c = ARGUMENT(instruction, 2);
    COMPACT_FOR (element, 4) {
        a = rotated(a, on_element(function, integers, a.x, b.x, c.x));
        b = rotated(b, 0U);
        c = rotated(c, 0U);
    }
    return a;
}

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), TERN_GPU_AXES);
    uvec4 latest = uvec4(0U);
    UNROLLED_FOR (i, TERN_SOURCE_IMMEDIATE) {
        values[i] = latest;
    }
    values[TERN_SOURCE_INPUT] = read(first, offset_of(first, here), here.count);
    if (is_present(second)) {
        values[TERN_SOURCE_INPUT + 1] = read(second, offset_of(second, here), here.count);
    }
    if (is_present(third)) {
        values[TERN_SOURCE_INPUT + 2] = read(third, offset_of(third, here), here.count);
    }
    COMPACT_FOR (instruction, p.instruction_count) {
        latest = execute(instruction);
        UNROLLED_FOR (target, TERN_MAP_REGISTERS) {
            if (p.code[instruction].target == target) {
                values[target] = latest;
            }
        }
    }
    write(result, offset_of(result, here), latest, here.count);
}
