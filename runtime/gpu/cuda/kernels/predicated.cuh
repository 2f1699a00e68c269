/* Predicated accesses. The compiler would branch around each, and then no load could start before the last had ended.
 */
#ifndef TERN_KERNELS_PREDICATED_CUH
#define TERN_KERNELS_PREDICATED_CUH

#include "shared_tiles.cuh"

#define IF_NOT_ZERO(operand, instruction) \
    "{\n.reg .pred wanted;\nsetp.ne.u32 wanted, " operand ", 0;\n@wanted " instruction ";\n}"

void store_if(bool wanted, address at, vector<uint, 1> x) {
    asm volatile(IF_NOT_ZERO("%0", "st.global.u32 [%1], %2")::"r"(int(wanted)), "l"(at), "r"(x.x));
}

void store_if(bool wanted, address at, uvec2 x) {
    asm volatile(IF_NOT_ZERO("%0", "st.global.v2.u32 [%1], {%2, %3}")::"r"(int(wanted)), "l"(at), "r"(x.x), "r"(x.y));
}

void store_if(bool wanted, address at, uvec4 x) {
    asm volatile(IF_NOT_ZERO("%0", "st.global.v4.u32 [%1], {%2, %3, %4, %5}")::"r"(int(wanted)), "l"(at), "r"(x.x),
                 "r"(x.y), "r"(x.z), "r"(x.w));
}

/* These go through the read-only cache. */
uint read_byte_if(bool wanted, address at, uint otherwise) {
    asm(IF_NOT_ZERO("%1", "ld.global.nc.u8 %0, [%2]") : "+r"(otherwise) : "r"(int(wanted)), "l"(at));
    return otherwise;
}

half_bits read_half_if(bool wanted, address at, half_bits otherwise) {
    asm(IF_NOT_ZERO("%1", "ld.global.nc.u16 %0, [%2]") : "+h"(otherwise) : "r"(int(wanted)), "l"(at));
    return otherwise;
}

uint read_word_if(bool wanted, address at, uint otherwise) {
    asm(IF_NOT_ZERO("%1", "ld.global.nc.u32 %0, [%2]") : "+r"(otherwise) : "r"(int(wanted)), "l"(at));
    return otherwise;
}

#endif
