/* The parts of primitives' parameters that GPU kernels read too. It is compiled as C and CUDA, and preprocessed for
 * GLSL, so it includes nothing and has only 32-bit fields. */
#ifndef TERN_GRAPH_KINDS_H
#define TERN_GRAPH_KINDS_H

/* The pointwise functions, as X(NAME, name, number of arguments). With arguments a, b, c:
 *
 * min, max       NaN if either is NaN
 * div, fmod, mod on integers: toward zero, sign of a, sign of b; all are 0 when b is 0
 * clamp          min(max(a, b), c)
 * leaky_relu     a < 0 ? a * b : a
 * gelu_tanh      GELU's usual approximation: a * (1 + tanh(sqrt(2 / pi) * (a + 0.044715 a^3))) / 2
 * round          ties to even
 * quantize       Quantize and then Dequantize, to 8 bits with scale b and zero point c:
 *                clamp(round(a / b), -c, 255 - c) * b
 * less...equal   give integer 0 or 1
 * select         a ? b : c, where a is always an integer
 * shift_*        integers only, like and, or and xor; 0 if b is not in 0..31 (0..63 in constants)
 * to_real        from an integer
 * to_integer     from a real, toward zero and saturating; NaN gives 0 */
#define TERN_FUNCTIONS(X)          \
    X(MOVE, move, 1)               \
    X(ADD, add, 2)                 \
    X(SUB, sub, 2)                 \
    X(MUL, mul, 2)                 \
    X(DIV, div, 2)                 \
    X(MIN, min, 2)                 \
    X(MAX, max, 2)                 \
    X(POW, pow, 2)                 \
    X(MOD, mod, 2)                 \
    X(FMOD, fmod, 2)               \
    X(ABS, abs, 1)                 \
    X(FLOOR, floor, 1)             \
    X(CEIL, ceil, 1)               \
    X(ROUND, round, 1)             \
    X(SQRT, sqrt, 1)               \
    X(EXP, exp, 1)                 \
    X(LOG, log, 1)                 \
    X(SIN, sin, 1)                 \
    X(COS, cos, 1)                 \
    X(ATAN, atan, 1)               \
    X(ERF, erf, 1)                 \
    X(TANH, tanh, 1)               \
    X(SIGMOID, sigmoid, 1)         \
    X(SOFTPLUS, softplus, 1)       \
    X(CLAMP, clamp, 3)             \
    X(LEAKY_RELU, leaky_relu, 2)   \
    X(SILU, silu, 1)               \
    X(MISH, mish, 1)               \
    X(GELU, gelu, 1)               \
    X(GELU_TANH, gelu_tanh, 1)     \
    X(QUANTIZE, quantize, 3)       \
    X(HARD_SWISH, hard_swish, 1)   \
    X(LESS, less, 2)               \
    X(LESS_EQUAL, less_equal, 2)   \
    X(EQUAL, equal, 2)             \
    X(SELECT, select, 3)           \
    X(AND, and, 2)                 \
    X(OR, or, 2)                   \
    X(XOR, xor, 2)                 \
    X(SHIFT_LEFT, shift_left, 2)   \
    X(SHIFT_RIGHT, shift_right, 2) \
    X(TO_REAL, to_real, 1)         \
    X(TO_INTEGER, to_integer, 1)

typedef enum tern_function {
#define TERN_ENUMERATE(NAME, name, arguments) TERN_FN_##NAME,
    TERN_FUNCTIONS(TERN_ENUMERATE)
#undef TERN_ENUMERATE
        TERN_FUNCTION_COUNT
} tern_function;

typedef enum tern_reduction {
    TERN_REDUCE_SUM,
    TERN_REDUCE_PRODUCT,
    TERN_REDUCE_MAX,
    TERN_REDUCE_MIN,
    TERN_REDUCE_MEAN,    /* Reals only. */
    TERN_REDUCE_ARG_MAX, /* The first of equals; NaN counts as the largest. */
    TERN_REDUCE_ARG_MIN,
    TERN_REDUCE_NONE /* For scatter, where the last update wins. */
} tern_reduction;

typedef enum tern_pool_kind { TERN_POOL_MAX, TERN_POOL_AVERAGE, TERN_POOL_AVERAGE_WITH_PADS } tern_pool_kind;

typedef enum tern_pad_mode { TERN_PAD_CONSTANT, TERN_PAD_EDGE, TERN_PAD_REFLECT, TERN_PAD_WRAP } tern_pad_mode;

typedef enum tern_interpolation { TERN_NEAREST, TERN_LINEAR, TERN_CUBIC } tern_interpolation;

enum { TERN_MAX_BIN_SAMPLES = 1024 };

/* See `hides` of attention. No mask that is added to scores is this far above 0. */
#define TERN_HIDING_MASK 0x1p99F
enum { TERN_HIDING_BITS = 0x71000000 }; /* The same, for shaders, which get no macros. */

enum { TERN_BOX_SIDES = 4, TERN_BOX_TERMS = TERN_BOX_SIDES + 1 };

/* 4-bit weights; see graph/blocks.h. */
enum { TERN_WORD_LEVELS = 8, TERN_CHUNK_LEVELS = 32, TERN_BLOCK_PANEL = 16 };
enum { TERN_MIDDLE_LEVEL = 8, TERN_HIGHEST_LEVEL = 15 };

/* Each enumerator equals the number of gates in that kind of cell. */
typedef enum tern_cell { TERN_CELL_RNN = 1, TERN_CELL_GRU = 3, TERN_CELL_LSTM = 4 } tern_cell;

/* The largest hidden state that `recur` takes. A GPU has a thread for each unit. */
enum { TERN_MOST_UNITS = 128 };

/* Three inputs and the output fit Vulkan's minimum of four storage buffers. */
enum { TERN_MAP_INPUTS = 3, TERN_MAP_INSTRUCTIONS = 16, TERN_MAP_REGISTERS = 4 };

/* Where an argument of a map's instruction comes from:
 *     0 .. 3   that register
 *     4 .. 6   the map's input 0 .. 2
 *     7        an immediate in the instruction */
enum { TERN_SOURCE_INPUT = TERN_MAP_REGISTERS, TERN_SOURCE_IMMEDIATE = TERN_SOURCE_INPUT + TERN_MAP_INPUTS };

/* Height, then width. A transposed window crops by its pads, and grows by a negative pad_end above -stride. */
typedef struct tern_window {
    int kernel[2], stride[2], dilation[2], pad_begin[2], pad_end[2];
} tern_window;

enum { TERN_MAX_QUANTIZED = 255 };

/* A requantisation, which is a Quantize/Dequantize pair: clamp(round(x * inverse), low, high) * scale. `inverse` is
 * 1 / scale, and `zero` is the zero point, from 0 to TERN_MAX_QUANTIZED. With a scale of 0 it does nothing. */
typedef struct tern_requantization {
    float scale, inverse, low, high, zero;
} tern_requantization;

/* What a dense layer does to each sum before it stores it: activation(sum + bias + residual), or with
 * `residual_last`, activation(sum + bias) + residual. A quantised model also requantises: `first` once the bias is
 * added, `middle` before a last residual, and `last` at the end. */
typedef struct tern_epilogue {
    tern_function activation; /* TERN_FN_MOVE for none. */
    float arguments[2];       /* The activation's second and third arguments. */
    int residual_last;
    int residual_multiplies; /* For a last residual of a matmul, which is then the gate of a GLU, such as SwiGLU. */
    tern_requantization first, middle, last;
} tern_epilogue;

/* Where one colour component of each pixel lies in a frame. */
typedef struct tern_component {
    int offset, row_stride, step; /* In bytes. `step` is the pixel stride: 1 to 4, and not 3 if columns are shifted. */
    int column_shift, row_shift;  /* Chroma subsampling: 1 where two pixels share the component. */
} tern_component;

/* Which part of a frame is prepared, and where that lies in the result, which it may overhang. Pairs are height, then
 * width, here and below. */
typedef struct tern_image_window {
    int origin[2], extent[2]; /* The crop's position and size in the frame. */
    int corner[2], scaled[2]; /* Its position and size in the result. */
} tern_image_window;

/* The second input of `image` is the byte at which the frame starts, and may go on with a window. For a second stage's
 * crop one more word follows, which is 0 if nothing will use the result. */
enum { TERN_WINDOW_WORDS = 8, TERN_IS_WANTED_WORD = 1 + TERN_WINDOW_WORDS };

typedef struct tern_image_params {
    int size[2], bytes;           /* Of a frame. */
    tern_component components[3]; /* Red, green and blue; or Y, U and V. */
    /* Each colour is then max(Y - black, 0) * luma_gain + chroma . (U - 128, V - 128), from 0 to 255. */
    int is_yuv;
    float black, luma_gain, chroma[3][2];

    int channels, result_size[2];
    tern_image_window window;
    int is_antialiased; /* Whether a pixel's tent filter widens as the frame shrinks. Otherwise it has 2x2 taps. */
    float mix[3][4];    /* A channel is this times red, green, blue and 1; or outside the window, `padding`. */
    float padding[3];
} tern_image_params;

#endif
