/* A template for direct depthwise convolution and max-pooling, with register blocking. A vector holds adjacent
 * channels. Each input of a block is loaded once, and added to every output whose window holds it:
 *
 *     i i i i i i
 *     i i i i i i   ->   o o o o      a block of outputs, for a 3x3 window at a stride of 1
 *     i i i i i i        o o o o
 *     i i i i i i
 *
 * Before it includes this, a file defines the type `number` and its vector `numbers`. Afterwards, it defines the
 * four functions that are declared here. */
#include <math.h>

enum {
    ROWS = TERN_BLOCK_ROWS,
    COLUMNS = TERN_BLOCK_COLUMNS,
    LARGEST_SIDE = 5,
    NUMBER_LANES = sizeof(numbers) / sizeof(number)
};

/* The constants that a copy of the kernel is specialised for. */
typedef struct variant {
    int side; /* Of the window. */
    int stride;
    tern_type type; /* Of the inputs. */
    bool takes_maximum;
} variant;

/* Of the clamp. */
typedef struct bounds {
    numbers low;
    numbers high;
} bounds;

SPECIALISED numbers load_weights(const number *from);
SPECIALISED numbers load_input(variant v, const char *from);
SPECIALISED numbers add_tap(variant v, numbers sum, numbers input, numbers weight);
SPECIALISED void store_sums(const tern_depthwise_blocks *blocks, variant v, bounds limits, numbers *sums, int64_t at);

#define EACH_OUTPUT UNROLLED_FOR (int i = 0; i < ROWS * COLUMNS; i++)

/* Adds one row of a block's inputs. Each row of outputs whose windows cover it takes a different row of taps. */
SPECIALISED void add_input_row(const tern_depthwise_blocks *blocks, variant v, numbers *sums, int row,
                               const number *weights, int64_t channels, int64_t input_at) {
    const int width = (COLUMNS - 1) * v.stride + v.side;
    numbers taps[ROWS][LARGEST_SIDE] = {0};
    UNROLLED_FOR (int y = 0; y < ROWS; y++) {
        int64_t tap_row = row - y * v.stride;
        UNROLLED_FOR (int i = 0; i < v.side; i++) {
            if (tap_row >= 0 && tap_row < v.side && !v.takes_maximum) {
                taps[y][i] = load_weights(weights + (tap_row * v.side + i) * channels);
            }
        }
    }
    UNROLLED_FOR (int column = 0; column < width; column++) {
        numbers input = load_input(v, blocks->inputs[row * width + column] + input_at);
        EACH_OUTPUT {
            int y = i / COLUMNS;
            int x = i % COLUMNS;
            int tap_row = row - y * v.stride;
            int tap_column = column - x * v.stride;
            if (tap_row < 0 || tap_row >= v.side || tap_column < 0 || tap_column >= v.side) {
                continue;
            }
            sums[i] = add_tap(v, sums[i], input, taps[y][tap_column]);
        }
    }
}

/* Computes one block of outputs, for one vector of channels. */
SPECIALISED void filter_vector(const tern_depthwise_blocks *blocks, variant v, bounds limits, int64_t channels,
                               int64_t block, int64_t channel) {
    READ_AFRESH(blocks);
    const int64_t input_at = (block * blocks->input_step + channel) * tern_stored_size(v.type);
    numbers sums[ROWS * COLUMNS];
    const number *weights = v.takes_maximum ? NULL : (const number *)blocks->weights + channel;
    if (!v.takes_maximum) {
        READ_AFRESH(weights);
    }
    /* A maximum starts from -infinity, and a sum from the bias, which follows the taps. */
    numbers start = (numbers){0} - (number)INFINITY;
    if (!v.takes_maximum) {
        start = load_weights(weights + channels * v.side * v.side);
    }
    EACH_OUTPUT sums[i] = start;
    UNROLLED_FOR (int row = 0; row < (ROWS - 1) * v.stride + v.side; row++) {
        add_input_row(blocks, v, sums, row, weights, channels, input_at);
    }
    store_sums(blocks, v, limits, sums, block * blocks->output_step + channel);
}

/* The last vector overlaps the one before, rather than being short. */
SPECIALISED void filter_blocks(const tern_depthwise_blocks *restrict blocks, variant v) {
    const bounds limits = {(numbers){0} + (number)blocks->low, (numbers){0} + (number)blocks->high};
    const int64_t channels = blocks->channels;
    for (int64_t block = 0; block < blocks->count; block++) {
        for (int64_t done = 0; done < channels; done += NUMBER_LANES) {
            filter_vector(blocks, v, limits, channels, block, tern_min(done, channels - NUMBER_LANES));
        }
    }
}

/* Chooses the copy of the kernel for this window and stride. */
SPECIALISED void filter_type(const tern_depthwise_blocks *restrict blocks, tern_type type, bool takes_maximum) {
    if (blocks->side == 2 && takes_maximum) {
        filter_blocks(blocks, (variant){2, 2, type, true});
    }
    if (blocks->side == 3 && blocks->stride == 1) {
        filter_blocks(blocks, (variant){3, 1, type, takes_maximum});
    }
    if (blocks->side == 3 && blocks->stride == 2) {
        filter_blocks(blocks, (variant){3, 2, type, takes_maximum});
    }
    if (blocks->side == 5 && blocks->stride == 1) {
        filter_blocks(blocks, (variant){5, 1, type, takes_maximum});
    }
    if (blocks->side == 5 && blocks->stride == 2 && !takes_maximum) {
        filter_blocks(blocks, (variant){5, 2, type, false});
    }
}
