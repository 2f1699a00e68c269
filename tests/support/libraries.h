/* Decides which libraries tern finds in a test. It finds no CUDA until the test asks for a simulated board. */
#ifndef TERN_TESTS_LIBRARIES_H
#define TERN_TESTS_LIBRARIES_H

#include "gpu/cuda/driver/api.h"
#include "simulator/simulator.h"

/* Libraries whose names hold this are missing. May be NULL. */
extern const char *missing_library;

/* "tx2", "xavier" or "orin", once in a test. `cu`, if not NULL, gets the driver's functions. */
simulator_state *simulate(const char *board, tern_cuda_api *cu);

#endif
