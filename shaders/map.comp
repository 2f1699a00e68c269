#version 450
#extension GL_GOOGLE_include_directive : require
// Slots 0 to 2: the inputs. 3: the result. The loop unrolls, and its switches fold, once the program is known.
#include "common.glsl"
#define ALL_FUNCTIONS
#include "functions.glsl"

const int FROM_INPUT = 4, FROM_IMMEDIATE = 7;

void main() {
    int item = own_item();
    if (item < 0) return;
    Place p = locate(item);
    int code[16] = int[](EIGHT(CODE_LOW), EIGHT(CODE_HIGH)), first[16] = int[](EIGHT(FIRST_LOW), EIGHT(FIRST_HIGH));
    int second[16] = int[](EIGHT(SECOND_LOW), EIGHT(SECOND_HIGH)), third[16] = int[](EIGHT(THIRD_LOW), EIGHT(THIRD_HIGH));

    uvec4 values[8], result = uvec4(0);
    values[0] = values[1] = values[2] = values[3] = result;
    values[FROM_INPUT] = read0(p.offset[0], p.count);
    values[FROM_INPUT + 1] = BIT(OPTIONAL, 1) ? read1(p.offset[1], p.count) : result;
    values[FROM_INPUT + 2] = BIT(OPTIONAL, 2) ? read2(p.offset[2], p.count) : result;
    [[unroll]] for (int i = 0; i < LENGTH; i++) {
        int function = code[i] & 0xff;
        values[FROM_IMMEDIATE] = uvec4(first[i]);
        uvec4 a = values[code[i] >> 16 & 7];
        values[FROM_IMMEDIATE] = uvec4(second[i]);
        uvec4 b = values[code[i] >> 20 & 7];
        values[FROM_IMMEDIATE] = uvec4(third[i]);
        uvec4 c = values[code[i] >> 24 & 7];
        if (function == FN_MOVE)
            result = a;
        else if (function == FN_SELECT)
            result = mix(c, b, bvec4(a));
        else if (BIT(code[i], 8))
            result = on_integers(function, ivec4(a), ivec4(b), ivec4(c));
        else
            result = on_reals(function, REAL(a), REAL(b), REAL(c));
        values[code[i] >> 12 & 3] = result;
    }
    write3(p.offset[3], result, p.count);
}
