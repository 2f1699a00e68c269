/* One small engine on the CUDA simulator, for the tests of that back end's plumbing. */
#ifndef TERN_TESTS_CUDA_ENGINE_H
#define TERN_TESTS_CUDA_ENGINE_H

#include "support/graphs.h"
#include "support/libraries.h"

enum { ELEMENTS = 8 * 4 * 4, BYTES = ELEMENTS * sizeof(float) };

extern tern_error error;
extern tern_engine *engine;
extern simulator_state *simulator;
extern tern_cuda_api cu;

#define OK(call) cr_assert_eq(call, TERN_OK, "%s", error.message)
#define ON_CUDA(...) ((tern_engine_options){.backend = "cuda", __VA_ARGS__})

static inline void use_board(const char *board) {
    simulator = simulate(board, &cu);
}

/* Four convolutions from x0 to y. A 3x3 and two 1x1 suit cuDNN, and a 3x3 into half of a concat does not. */
tern_status create(tern_engine_options options);
void destroy_engine(void);

void fill_input(float *x, int seed);

/* Compares with the CPU back end. */
void expect_output(const float *y, int seed);

/* Writes, runs, reads and compares. */
tern_status try_run(int seed);

void expect_details(const char *text);

/* Named, the back end is refused; and `auto` takes the CPU. Both give this reason. */
void expect_passed_over(const char *reason);

/* Destroys the engine, and requires that the driver holds nothing more. */
void expect_all_released(void);

#endif
