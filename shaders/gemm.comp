// The plain product: FP32 tiles in shared memory, and THREAD_ROWS x 4 sums in each thread's registers. The next slab of
// the depth is fetched while this one is multiplied. It takes any operands, so on CUDA it judges the tuned kernels.
#include "gemm.glsl"

CONSTANT COLUMN_THREADS = p_tile_column_threads, THREAD_ROWS = p_tile_thread_rows;
CONSTANT SLAB = 16, ROW_THREADS = THREADS / COLUMN_THREADS, TILE_ROWS = ROW_THREADS * THREAD_ROWS;
CONSTANT LEFT_PITCH = TILE_ROWS + 2; // This spreads a row's four quads over the banks.
CONSTANT LEFT_LOADS = (TILE_ROWS + 31) / 32, RIGHT_LOADS = (SLAB + ROW_THREADS - 1) / ROW_THREADS;

SHARED vec4 left[SLAB / 4 * LEFT_PITCH];
SHARED vec4 right[SLAB * COLUMN_THREADS];

void run() {
    Tile tile = own_tile(TILE_ROWS, 4 * COLUMN_THREADS);
    int x = thread_index() % COLUMN_THREADS, y = thread_index() / COLUMN_THREADS;
    int load_quad = thread_index() % 4, load_row = thread_index() / 4;

    Window windows[LEFT_LOADS];
    vec4 sums[THREAD_ROWS], next_left[LEFT_LOADS], next_right[RIGHT_LOADS];
    UNROLLED_FOR (i, LEFT_LOADS) {
        windows[i] = window_of(tile, load_row + 32 * i);
    }
    UNROLLED_FOR (r, THREAD_ROWS) {
        sums[r] = vec4(0.0F);
    }

    for (int k = tile.begin; k - SLAB < tile.end; k += SLAB) {
        UNROLLED_FOR (i, LEFT_LOADS) {
            next_left[i] = load_row + 32 * i < TILE_ROWS ? left_quad(tile, windows[i], k + 4 * load_quad) : vec4(0.0F);
        }
        UNROLLED_FOR (i, RIGHT_LOADS) {
            next_right[i] = y + i * ROW_THREADS < SLAB ? right_quad(tile, k + y + i * ROW_THREADS, 4 * x) : vec4(0.0F);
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
            if (load_row + 32 * i < TILE_ROWS) {
                left[load_quad * LEFT_PITCH + load_row + 32 * i] = next_left[i];
            }
        }
        UNROLLED_FOR (i, RIGHT_LOADS) {
            if (y + i * ROW_THREADS < SLAB) {
                right[thread_index() + i * THREADS] = next_right[i];
            }
        }
        barrier();
    }
    COMPACT_FOR (r, THREAD_ROWS) {
        store_quad(tile, y + r * ROW_THREADS, 4 * x, sums[0]);
        UNROLLED_FOR (i, THREAD_ROWS - 1) {
            sums[i] = sums[i + 1];
        }
    }
}
