/* Depthwise convolution and max-pooling. The outputs of a block share their loads of weights and inputs.
 * Before it includes this, a file defines the type `number` and its vector `numbers`. Afterwards, it defines the four
 * functions that are declared here. */
#include <math.h>

enum {
    ROWS = TERN_BLOCK_ROWS,
    COLUMNS = TERN_BLOCK_COLUMNS,
    WIDEST = 5,
    NUMBER_LANES = sizeof(numbers) / sizeof(number)
};

typedef struct form {
    int side, stride;
    tern_type type;
    bool takes_maximum;
} form;

SPECIALISED numbers load_weights(const number *from);
SPECIALISED numbers load_input(form f, const char *from);
SPECIALISED numbers add_tap(form f, numbers sum, numbers input, numbers weight);
SPECIALISED void store_sums(const tern_depthwise_blocks *b, form f, numbers *sums, int64_t at);

#define EACH_OUTPUT UNROLLED_FOR (int i = 0; i < ROWS * COLUMNS; i++)

/* Each row of the input meets a row of taps for each row of the block that it reaches. */
SPECIALISED void add_input_row(const tern_depthwise_blocks *b, form f, numbers *sums, int row, const number *weights,
                               int64_t input_at) {
    const int width = (COLUMNS - 1) * f.stride + f.side;
    numbers taps[ROWS][WIDEST] = {0};
    UNROLLED_FOR (int y = 0; y < ROWS; y++) {
        int64_t tap_row = row - y * f.stride;
        UNROLLED_FOR (int i = 0; i < f.side; i++) {
            if (tap_row >= 0 && tap_row < f.side && !f.takes_maximum) {
                taps[y][i] = load_weights(weights + (tap_row * f.side + i) * b->channels);
            }
        }
    }
    UNROLLED_FOR (int column = 0; column < width; column++) {
        numbers input = load_input(f, b->inputs[row * width + column] + input_at);
        EACH_OUTPUT {
            int y = i / COLUMNS;
            int x = i % COLUMNS;
            int tap_row = row - y * f.stride;
            int tap_column = column - x * f.stride;
            if (tap_row < 0 || tap_row >= f.side || tap_column < 0 || tap_column >= f.side) {
                continue;
            }
            sums[i] = add_tap(f, sums[i], input, taps[y][tap_column]);
        }
    }
}

SPECIALISED void filter_vector(const tern_depthwise_blocks *b, form f, int64_t block, int64_t channel) {
    READ_AFRESH(b);
    const int64_t input_at = (block * b->input_step + channel) * tern_stored_size(f.type);
    numbers sums[ROWS * COLUMNS];
    const number *weights = f.takes_maximum ? NULL : (const number *)b->weights + channel;
    if (!f.takes_maximum) {
        READ_AFRESH(weights);
    }
    numbers start = (numbers){0} - (number)INFINITY;
    if (!f.takes_maximum) {
        start = load_weights(weights + b->channels * f.side * f.side);
    }
    EACH_OUTPUT sums[i] = start;
    UNROLLED_FOR (int row = 0; row < (ROWS - 1) * f.stride + f.side; row++) {
        add_input_row(b, f, sums, row, weights, input_at);
    }
    store_sums(b, f, sums, block * b->output_step + channel);
}

/* The last vector overlaps the one before, rather than being short. */
SPECIALISED void filter_blocks(const tern_depthwise_blocks *restrict b, form f) {
    for (int64_t block = 0; block < b->count; block++) {
        for (int64_t done = 0; done < b->channels; done += NUMBER_LANES) {
            filter_vector(b, f, block, tern_min(done, b->channels - NUMBER_LANES));
        }
    }
}

SPECIALISED void filter_type(const tern_depthwise_blocks *restrict b, tern_type type, bool takes_maximum) {
    if (b->side == 2 && takes_maximum) {
        filter_blocks(b, (form){2, 2, type, true});
    }
    if (b->side == 3 && b->stride == 1) {
        filter_blocks(b, (form){3, 1, type, takes_maximum});
    }
    if (b->side == 3 && b->stride == 2) {
        filter_blocks(b, (form){3, 2, type, takes_maximum});
    }
    if (b->side == 5 && b->stride == 1) {
        filter_blocks(b, (form){5, 1, type, takes_maximum});
    }
    if (b->side == 5 && b->stride == 2 && !takes_maximum) {
        filter_blocks(b, (form){5, 2, type, false});
    }
}
