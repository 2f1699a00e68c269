/* Depthwise convolution and max-pooling. The outputs of a block share their loads of weights and inputs. */
#include "arch/storage.h"

#include <math.h>

enum { ROWS = TERN_BLOCK_ROWS, COLUMNS = TERN_BLOCK_COLUMNS, WIDEST = 5 };

typedef struct form {
    int side, stride;
    tern_type type;
    bool takes_maximum;
} form;

/* Each row of the input meets a row of taps for each row of the block that it reaches. */
SPECIALISED void add_input_row(const tern_depthwise_blocks *b, form f, vec (*sums)[COLUMNS], int row, int64_t channel,
                               int64_t input_at) {
    const int width = (COLUMNS - 1) * f.stride + f.side;
    vec taps[ROWS][WIDEST];
    UNROLLED_FOR (int y = 0; y < ROWS; y++) {
        int64_t tap_row = row - y * f.stride;
        UNROLLED_FOR (int i = 0; i < f.side; i++)
            if (tap_row >= 0 && tap_row < f.side && !f.takes_maximum)
                taps[y][i] = vec_load(b->weights + (tap_row * f.side + i) * b->channels + channel);
    }
    UNROLLED_FOR (int column = 0; column < width; column++) {
        vec input = vec_load_as(f.type, b->inputs[row * width + column] + input_at);
        UNROLLED_FOR (int i = 0; i < ROWS * COLUMNS; i++) {
            int y = i / COLUMNS, x = i % COLUMNS;
            int tap_row = row - y * f.stride, tap_column = column - x * f.stride;
            if (tap_row < 0 || tap_row >= f.side || tap_column < 0 || tap_column >= f.side) continue;
            sums[y][x] = f.takes_maximum ? vec_max(sums[y][x], input) : vec_fma(input, taps[y][tap_column], sums[y][x]);
        }
    }
}

SPECIALISED void filter_vector(const tern_depthwise_blocks *b, form f, int64_t block, int64_t channel) {
    const int64_t input_at = (block * b->input_step + channel) * size_of(f.type);
    const int64_t output_at = block * b->output_step + channel;
    vec sums[ROWS][COLUMNS];
    vec start = f.takes_maximum ? vec_splat(-INFINITY) : vec_load(b->weights + b->channels * f.side * f.side + channel);
    UNROLLED_FOR (int i = 0; i < ROWS * COLUMNS; i++) sums[i / COLUMNS][i % COLUMNS] = start;
    UNROLLED_FOR (int row = 0; row < (ROWS - 1) * f.stride + f.side; row++)
        add_input_row(b, f, sums, row, channel, input_at);
    UNROLLED_FOR (int i = 0; i < ROWS * COLUMNS; i++) {
        vec x = sums[i / COLUMNS][i % COLUMNS];
        bool clamps = f.type == TERN_FLOAT32 && !f.takes_maximum; /* Other sums are finished later. */
        vec_store(b->outputs[i] + output_at, clamps ? vec_clamp(x, vec_splat(b->low), vec_splat(b->high)) : x);
    }
}

/* The last vector overlaps the one before, rather than being short. */
SPECIALISED void filter_blocks(const tern_depthwise_blocks *restrict b, form f) {
    for (int64_t block = 0; block < b->count; block++)
        for (int64_t done = 0; done < b->channels; done += VEC_LANES)
            filter_vector(b, f, block, tern_min(done, b->channels - VEC_LANES));
}

SPECIALISED void filter_type(const tern_depthwise_blocks *restrict b, tern_type type, bool takes_maximum) {
    if (b->side == 2 && takes_maximum) filter_blocks(b, (form){2, 2, type, true});
    if (b->side == 3 && b->stride == 1) filter_blocks(b, (form){3, 1, type, takes_maximum});
    if (b->side == 3 && b->stride == 2) filter_blocks(b, (form){3, 2, type, takes_maximum});
    if (b->side == 5 && b->stride == 1) filter_blocks(b, (form){5, 1, type, takes_maximum});
    if (b->side == 5 && b->stride == 2 && !takes_maximum) filter_blocks(b, (form){5, 2, type, false});
}

SPECIALISED void filter_any(const tern_depthwise_blocks *restrict b, bool takes_maximum) {
    if (b->type == TERN_FLOAT32) filter_type(b, TERN_FLOAT32, takes_maximum);
    if (b->type == TERN_LEVEL_TYPE) filter_type(b, TERN_LEVEL_TYPE, takes_maximum);
#ifdef VEC_HAS_HALVES
    if (b->type == TERN_FLOAT16) filter_type(b, TERN_FLOAT16, takes_maximum);
#endif
}

void FOR_ISA(tern_depthwise)(const tern_depthwise_blocks *restrict blocks) {
    if (blocks->weights)
        filter_any(blocks, false);
    else
        filter_any(blocks, true);
}
