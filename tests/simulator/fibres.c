/* A block's threads, as fibres that take turns from one barrier to the next. */
#include "driver.h"

#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>

enum { STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10 };

/* Saves the callee-saved registers and the stack in `*from`, and goes on from `to`. */
void switch_stack(void **from, void *to) __attribute__((visibility("hidden")));
#ifdef __x86_64__
enum { SAVED_WORDS = 8, RETURN_WORD = 6 };
__asm__(".pushsection .text; switch_stack: push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov %rsi, %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; pop %rax; jmp *%rax; .popsection");
#else
enum { SAVED_WORDS = 20, RETURN_WORD = 1 };
#define PAIRS(move)                                                                             \
    move " x29, x30, [sp]\n" move " x19, x20, [sp, 16]\n" move " x21, x22, [sp, 32]\n" move     \
         " x23, x24, [sp, 48]\n" move " x25, x26, [sp, 64]\n" move " x27, x28, [sp, 80]\n" move \
         " d8, d9, [sp, 96]\n" move " d10, d11, [sp, 112]\n" move " d12, d13, [sp, 128]\n" move \
         " d14, d15, [sp, 144]\n"
__asm__(".pushsection .text\n.p2align 2\nswitch_stack: sub sp, sp, 160\n" PAIRS(
    "stp") "mov x2, sp\nstr x2, [x0]\n"
           "mov sp, x1\n" PAIRS("ldp") "add sp, sp, 160\nret\n.popsection");
#endif

typedef struct fibre {
    void *stack_pointer;
    const void *stack;
    size_t stack_bytes;
} fibre;

static fibre threads[BLOCK_THREADS], scheduler;
static const host_kernel *kernel;
static const tern_cuda_arguments *arguments;
static int waiting;
int running_thread, running_block;

static void arrive(void *shadow, bool from_scheduler) {
    (void)shadow, (void)from_scheduler;
#ifdef TERN_SANITIZED
    __sanitizer_finish_switch_fiber(shadow, from_scheduler ? &scheduler.stack : NULL,
                                    from_scheduler ? &scheduler.stack_bytes : NULL);
#endif
}

static void go(fibre *from, const fibre *to) {
    void *shadow = NULL;
#ifdef TERN_SANITIZED
    __sanitizer_start_switch_fiber(&shadow, to->stack, to->stack_bytes);
#endif
    switch_stack(&from->stack_pointer, to->stack_pointer);
    arrive(shadow, from != &scheduler);
}

void wait_at_barrier(void) {
    waiting++;
    go(&threads[running_thread], &scheduler);
}

static void thread_main(void) {
    arrive(NULL, true);
    for (;;) {
        kernel->entry(*arguments);
        go(&threads[running_thread], &scheduler);
    }
}

/* The tops are staggered, or they would all share a few lines of the cache. */
static void create_threads(void) {
    for (int i = 0; i < BLOCK_THREADS; i++) {
        char *stack = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        RULE(stack != MAP_FAILED && !mprotect(stack += GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE),
             "the host has no memory");
        void **saved = (void **)(stack + STACK_BYTES - i * 576L) - SAVED_WORDS;
        saved[RETURN_WORD] = (void *)thread_main;
        threads[i] = (fibre){saved, stack, STACK_BYTES};
    }
}

/* A GPU promises no order, so blocks go backwards and threads go either way. That shows up most races. */
void run_grid(const host_kernel *chosen, const tern_cuda_arguments *given, int blocks) {
    static int flip;
    if (!threads[0].stack) create_threads();
    kernel = chosen;
    arguments = given;
    for (running_block = blocks - 1; running_block >= 0; running_block--) {
        flip ^= BLOCK_THREADS - 1;
        do {
            waiting = 0;
            for (int i = 0; i < BLOCK_THREADS; i++) go(&scheduler, &threads[running_thread = i ^ flip]);
            RULE(waiting % BLOCK_THREADS == 0, "only %d threads of %s reached a barrier", waiting, kernel->name);
        } while (waiting);
    }
}
