/* What one model may ask of the loader. They are far above real models, and low enough that a file past one is refused
 * within a second and 256 MiB. docs/operators.md lists them. */
#ifndef TERN_BASE_MODEL_LIMITS_H
#define TERN_BASE_MODEL_LIMITS_H

#include <stdint.h>

enum {
    TERN_MAX_FILE_BYTES = INT32_MAX, /* As in protobuf. External data may be larger. */
    TERN_MAX_NODES = 1 << 16,        /* In the file, and again with calls inlined and loops unrolled. */
    TERN_MAX_ATTRIBUTES = 64,        /* Of one node. */
    TERN_MAX_NESTING = 32,           /* Of branches and calls. */
    TERN_MAX_TIME_STEPS = 4096,      /* Of one recurrent layer or loop. */
    TERN_MAX_DFT_VALUES = 4096,      /* The length of a transform, or twice that if its input is complex. */
    TERN_MAX_INVERTED = 16,          /* The side of a matrix for Inverse or Det. */
    TERN_MAX_DECOMPOSED_TAPS = 256,  /* Along one axis of a convolution that is decomposed. */
    TERN_MAX_PHASES = 1 << 14,       /* Strides of a transposed convolution, multiplied. Each costs a GPU launch. */
    TERN_MAX_OPERATIONS = 1 << 17,   /* Primitives that are left to run. */

    /* Weights add to each of these, in proportion to their size. */
    TERN_DECODING_BYTES = 64 << 20,
    TERN_IMPORTING_BYTES = 176 << 20,
    TERN_FOLDING_STEPS = 1 << 25,
    TERN_FOLDING_STEPS_PER_WEIGHT_BYTE = 32
};

#endif
