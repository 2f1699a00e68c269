/* 3x3 depthwise convolution. The outputs of a block share their loads of weights and inputs. */
#include "arch/vector.h"

enum { ROWS = TERN_BLOCK_ROWS, COLUMNS = TERN_BLOCK_COLUMNS };

SPECIALISED void filter_vector(const tern_depthwise_block *block, int64_t at) {
    const float *weights = block->weights + at;
    vec sums[ROWS][COLUMNS], taps[9], bias = vec_load(weights + 9 * block->channels);
    UNROLLED_FOR (int i = 0; i < ROWS * COLUMNS; i++) sums[i / COLUMNS][i % COLUMNS] = bias;
    UNROLLED_FOR (int64_t row = 0; row < ROWS + 2; row++) {
        UNROLLED_FOR (int64_t tap = 3 * row; tap < 3 * row + 3; tap++)
            if (row < 3) taps[tap] = vec_load(weights + tap * block->channels);
        UNROLLED_FOR (int column = 0; column < COLUMNS + 2; column++) {
            vec input = vec_load(block->inputs[row * (COLUMNS + 2) + column] + at);
            UNROLLED_FOR (int tap = 0; tap < 9; tap++) {
                int64_t y = row - tap / 3, x = column - tap % 3;
                if (y >= 0 && y < ROWS && x >= 0 && x < COLUMNS) sums[y][x] = vec_fma(input, taps[tap], sums[y][x]);
            }
        }
    }
    UNROLLED_FOR (int i = 0; i < ROWS * COLUMNS; i++)
        vec_store(block->outputs[i] + at,
                  vec_clamp(sums[i / COLUMNS][i % COLUMNS], vec_splat(block->low), vec_splat(block->high)));
}

/* The last vector overlaps the one before, rather than being short. */
void FOR_ISA(tern_depthwise)(const tern_depthwise_block *restrict block) {
    for (int64_t done = 0; done < block->channels; done += VEC_LANES)
        filter_vector(block, tern_min(done, block->channels - VEC_LANES));
}
