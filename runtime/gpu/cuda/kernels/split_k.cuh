/* Split-K in one launch. Each slice's thread group leaves its sums in memory, as they lie in its registers, and counts
 * itself. The last to do so adds up all of them, in the order of the slices, so the result does not depend on timing.
 * The counter wraps to 0, ready for the next run.
 *
 *     partial_sums:  [slice][tile][quad of a thread's sums][thread][4]
 */
#ifndef TERN_KERNELS_SPLIT_K_CUH
#define TERN_KERNELS_SPLIT_K_CUH

#include "shared_tiles.cuh"

void publish_writes() {
    asm volatile("membar.gl;" ::: "memory");
}

/* This skips the L1 cache, which does not see the writes of other multiprocessors. */
vec4 read_published(address at) {
    float x, y, z, w;
    asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(x), "=f"(y), "=f"(z), "=f"(w)
                 : "l"(at)
                 : "memory");
    return vec4(x, y, z, w);
}

/* Counts this group on its tile's counter, and tells all its threads, through a spare word, whether it was the last. */
bool arrives_last(address counter, int slices, shared_address spare) {
    publish_writes();
    barrier();
    if (thread_index() == 0) {
        uint earlier;
        asm volatile("atom.global.inc.u32 %0, [%1], %2;" : "=r"(earlier) : "l"(counter), "r"(slices - 1) : "memory");
        publish_writes();
        in_shared<int>(spare) = int(earlier);
    }
    barrier();
    return in_shared<int>(spare) == slices - 1;
}

#endif
