/* The one CUDA module. Each kernel has the slots and parameters of its namesake in shaders/.
 *
 * This is C with clang's vector types. It needs no toolkit, and the tests' simulator compiles it for the host. */
#include "common.cuh"

#include "elements.cuh"
#include "frame.cuh"
#include "gemm.cuh"
#include "map.cuh"
#include "pixels.cuh"
#include "regions.cuh"
#include "rows.cuh"
#include "selection.cuh"
