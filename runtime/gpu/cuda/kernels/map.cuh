/* An interpreter for a map's program. All threads take the same branches, and the values stay in registers. */
#include "functions.cuh"

enum { REGISTERS = 4, FROM_IMMEDIATE = 7 };

/* Each list of sixteen is two parameters that lie side by side. */
#define LISTED(name, i) (((const int *)((const char *)p + __builtin_offsetof(tern_cuda_arguments, name##_LOW)))[i])

DEVICE uint4 argument(const uint4 *values, int source, int immediate) {
    uint4 x = (unsigned)immediate;
#pragma unroll
    for (int i = 0; i < FROM_IMMEDIATE; i++)
        if (source == i) x = values[i];
    return x;
}

KERNEL(map) {
    OWN_PLACE(8);
    uint4 values[FROM_IMMEDIATE] = {0, 0, 0, 0, 0, 0, 0}, a = 0;
#pragma unroll
    for (int slot = 0; slot < 3; slot++)
        if (has(l, slot)) values[REGISTERS + slot] = read(l, slot, here.offset[slot], here.count);

    for (int i = 0; i < p->LENGTH; i++) {
        int code = LISTED(CODE, i), function = code & 0xff;
        bool integers = code >> 8 & 1;
        uint4 b = argument(values, code >> 20 & 7, LISTED(SECOND, i));
        a = argument(values, code >> 16 & 7, LISTED(FIRST, i));
        if (function == TERN_FN_MUL && !integers) {
            a = (uint4)((float4)a * (float4)b);
        } else if ((function == TERN_FN_ADD || function == TERN_FN_SUB) && !integers) {
            a = (uint4)((float4)a + (float4)(b ^ (function == TERN_FN_SUB ? SIGN_BIT : 0)));
        } else if (function != TERN_FN_MOVE) {
            uint4 c = argument(values, code >> 24 & 7, LISTED(THIRD, i));
#pragma nounroll
            for (int lane = 0; lane < 4; lane++, b = turned(b, 0), c = turned(c, 0))
                a = turned(a, function == TERN_FN_SELECT ? (a.x ? b.x : c.x)
                              : integers                 ? on_integers(function, a.x, b.x, c.x)
                                                         : on_reals(function, real(a.x), real(b.x), real(c.x)));
        }
#pragma unroll
        for (int target = 0; target < REGISTERS; target++)
            if ((code >> 12 & 3) == target) values[target] = a;
    }
    write(l, here.offset[3], a, here.count);
}
