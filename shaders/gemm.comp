// The plain GEMM: FP32 tiles in shared memory, and THREAD_ROWS x 4 sums in each thread's registers. It takes the
// depth a *slab* of 16 at a time, and fetches the next slab into registers while this one is multiplied. It takes
// any operands, so on CUDA it is the reference that the tuned kernels are checked against.
//
//     left    [4 quads of the depth][TILE_ROWS rows, and 2 of padding]     A vec4 is four elements of the depth.
//     right   [16 elements of the depth][COLUMN_THREADS quads]             A vec4 is four columns.
#include "gemm.glsl"

CONSTANT COLUMN_THREADS = p_tile_column_threads;
CONSTANT THREAD_ROWS = p_tile_thread_rows;
CONSTANT SLAB = 16;
CONSTANT ROW_THREADS = THREADS / COLUMN_THREADS;
CONSTANT TILE_ROWS = ROW_THREADS * THREAD_ROWS;
CONSTANT LEFT_PITCH = TILE_ROWS + 2;           // This spreads a row's four quads over the banks.
CONSTANT ROWS_PER_LOAD = THREADS / (SLAB / 4); // How many rows of a slab the group loads, at a quad for each thread.
CONSTANT LEFT_LOADS = (TILE_ROWS + (ROWS_PER_LOAD - 1)) / ROWS_PER_LOAD;
CONSTANT RIGHT_LOADS = (SLAB + ROW_THREADS - 1) / ROW_THREADS;

SHARED vec4 left[SLAB / 4 * LEFT_PITCH];
SHARED vec4 right[SLAB * COLUMN_THREADS];

void run() {
    Tile tile = own_tile(TILE_ROWS, 4 * COLUMN_THREADS);
    // The thread's sums are quad x of the columns, in every ROW_THREADS-th row from y.
    int x = thread_index() % COLUMN_THREADS;
    int y = thread_index() / COLUMN_THREADS;
    // To load the left operand, four neighbouring threads take the four quads of a row.
    int load_quad = thread_index() % 4;
    int load_row = thread_index() / 4;

    Window windows[LEFT_LOADS];
    vec4 sums[THREAD_ROWS];
    vec4 next_left[LEFT_LOADS];
    vec4 next_right[RIGHT_LOADS];
    UNROLLED_FOR (i, LEFT_LOADS) {
        windows[i] = window_of(tile, load_row + ROWS_PER_LOAD * i);
    }
    UNROLLED_FOR (r, THREAD_ROWS) {
        sums[r] = vec4(0.0F);
    }

    // The first turn only fetches, and what the last one fetches is past the end, and is not used.
    for (int k = tile.begin; k - SLAB < tile.end; k += SLAB) {
        UNROLLED_FOR (i, LEFT_LOADS) {
            bool is_in_tile = load_row + ROWS_PER_LOAD * i < TILE_ROWS;
            next_left[i] = is_in_tile ? left_quad(tile, windows[i], k + 4 * load_quad) : vec4(0.0F);
        }
        UNROLLED_FOR (i, RIGHT_LOADS) {
            bool is_in_slab = y + i * ROW_THREADS < SLAB;
            next_right[i] = is_in_slab ? right_quad(tile, k + y + i * ROW_THREADS, 4 * x) : vec4(0.0F);
        }

        if (k > tile.begin) {
            UNROLLED_FOR (quad, SLAB / 4) {
                vec4 b[4];
                UNROLLED_FOR (i, 4) {
                    b[i] = right[(4 * quad + i) * COLUMN_THREADS + x];
                }
                UNROLLED_FOR (r, THREAD_ROWS) {
                    vec4 a = left[quad * LEFT_PITCH + y + r * ROW_THREADS];
                    UNROLLED_FOR (i, 4) {
                        sums[r] = fma(vec4(a[i]), b[i], sums[r]);
                    }
                }
            }
        }
        barrier();
        UNROLLED_FOR (i, LEFT_LOADS) {
            if (load_row + ROWS_PER_LOAD * i < TILE_ROWS) {
                left[load_quad * LEFT_PITCH + load_row + ROWS_PER_LOAD * i] = next_left[i];
            }
        }
        UNROLLED_FOR (i, RIGHT_LOADS) {
            if (y + i * ROW_THREADS < SLAB) {
                right[thread_index() + i * THREADS] = next_right[i];
            }
        }
        barrier();
    }

    // The sums are a queue, since this loop cannot index registers.
    COMPACT_FOR (r, THREAD_ROWS) {
        store_quad(tile, y + r * ROW_THREADS, 4 * x, sums[0]);
        UNROLLED_FOR (i, THREAD_ROWS - 1) {
            sums[i] = sums[i + 1];
        }
    }
}
