#version 450
#extension GL_GOOGLE_include_directive : require
// Tiles in shared memory, and THREAD_ROWS x 4 sums in each thread's registers. The next slab of the depth is fetched
// while this one is multiplied.
#include "common.glsl"
#include "gemm.glsl"

const int SLAB = 16, ROW_THREADS = THREADS / COLUMN_THREADS, TILE_ROWS = ROW_THREADS * THREAD_ROWS;
const int LEFT_PITCH = TILE_ROWS + 2; // Spreads a row's four quads over the banks.
const int LEFT_LOADS = (TILE_ROWS + 31) / 32, RIGHT_LOADS = (SLAB + ROW_THREADS - 1) / ROW_THREADS;

shared vec4 left[SLAB / 4 * LEFT_PITCH];
shared vec4 right[SLAB * COLUMN_THREADS];

void main() {
    if (group_index() >= launch.groups) return;
    Tile tile = own_tile(TILE_ROWS, 4 * COLUMN_THREADS);
    int x = local_index() % COLUMN_THREADS, y = local_index() / COLUMN_THREADS;
    int load_quad = local_index() % 4, load_row = local_index() / 4;

    ivec3 windows[LEFT_LOADS];
    vec4 sums[THREAD_ROWS], next_left[LEFT_LOADS], next_right[RIGHT_LOADS];
    [[unroll]] for (int i = 0; i < LEFT_LOADS; i++) windows[i] = window_of(tile, load_row + 32 * i);
    [[unroll]] for (int r = 0; r < THREAD_ROWS; r++) sums[r] = vec4(0);

    for (int k = tile.begin; k - SLAB < tile.end; k += SLAB) {
        [[unroll]] for (int i = 0; i < LEFT_LOADS; i++)
            if (load_row + 32 * i < TILE_ROWS) next_left[i] = left_quad(tile, windows[i], k + 4 * load_quad);
        [[unroll]] for (int i = 0; i < RIGHT_LOADS; i++)
            if (y + i * ROW_THREADS < SLAB) next_right[i] = right_quad(tile, k + y + i * ROW_THREADS, 4 * x);

        if (k > tile.begin) {
            [[unroll]] for (int quad = 0; quad < SLAB / 4; quad++) {
                int at = 4 * quad * COLUMN_THREADS + x;
                vec4 b0 = right[at], b1 = right[at + COLUMN_THREADS], b2 = right[at + 2 * COLUMN_THREADS], b3 = right[at + 3 * COLUMN_THREADS];
                [[unroll]] for (int r = 0; r < THREAD_ROWS; r++) {
                    vec4 a = left[quad * LEFT_PITCH + y + r * ROW_THREADS];
                    sums[r] = fma(a.wwww, b3, fma(a.zzzz, b2, fma(a.yyyy, b1, fma(a.xxxx, b0, sums[r]))));
                }
            }
        }
        barrier();
        [[unroll]] for (int i = 0; i < LEFT_LOADS; i++)
            if (load_row + 32 * i < TILE_ROWS) left[load_quad * LEFT_PITCH + load_row + 32 * i] = next_left[i];
        [[unroll]] for (int i = 0; i < RIGHT_LOADS; i++)
            if (y + i * ROW_THREADS < SLAB) right[local_index() + i * THREADS] = next_right[i];
        barrier();
    }
    [[unroll]] for (int r = 0; r < THREAD_ROWS; r++) store_quad(tile, y + r * ROW_THREADS, 4 * x, sums[r]);
}
