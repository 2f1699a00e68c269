/* The calling thread's floating-point mode (flush-to-zero), and the processor's hint for spin-waits. */
#ifndef TERN_CPU_PROCESSOR_H
#define TERN_CPU_PROCESSOR_H

#include <stdint.h>

#ifdef __aarch64__
enum { TERN_FLUSH_TO_ZERO = 1 << 24 }; /* The FZ bit of FPCR. */

static inline uint64_t tern_cpu_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void tern_cpu_set_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" ::"r"(mode) : "memory");
}

/* Tells the processor that this thread is spinning. */
static inline void tern_cpu_relax(void) {
    __asm__ volatile("yield");
}
#else
#include <xmmintrin.h>
enum { TERN_FLUSH_TO_ZERO = 1 << 15 | 1 << 6 }; /* MXCSR's FTZ for results, and DAZ for operands. */
static inline uint64_t tern_cpu_float_mode(void) {
    return _mm_getcsr();
}
static inline void tern_cpu_set_float_mode(uint64_t mode) {
    _mm_setcsr((unsigned)mode);
}
static inline void tern_cpu_relax(void) {
    _mm_pause();
}
#endif

/* Denormal numbers can be a hundred times slower, so runs take them as zero. Returns the mode that was set before. */
static inline uint64_t tern_cpu_flush_denormals(void) {
    uint64_t previous = tern_cpu_float_mode();
    tern_cpu_set_float_mode(previous | TERN_FLUSH_TO_ZERO);
    return previous;
}

#endif
