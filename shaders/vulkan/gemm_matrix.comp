// GEMM on the device's matrix units, by cooperative matrices: FP16 tiles in shared memory, and FP32 sums. A group
// has 64 x 64 results, and takes the depth a *slab* of 32 at a time. Rows are padded to spread them over the banks.
//
//     left      [64 rows][32 of the depth, and 8 of padding]
//     right     [32 of the depth][64 columns, and 8 of padding]
//     results   [64 rows][64 columns]
//
// The results are divided into fragments of MATRIX_ROWS x MATRIX_COLUMNS. With 16 x 16 and four subgroups:
//
//     columns      0-15  16-31  32-47  48-63
//     rows 0-15   |  0  |  1   |  2   |  3   |    subgroup 0
//     rows 16-31  |  0  |  1   |  2   |  3   |    subgroup 1, and so on
#include "gemm.glsl"

const int SUBGROUPS = p_tile_subgroups;
const int MATRIX_ROWS = p_tile_matrix_rows;
const int MATRIX_COLUMNS = p_tile_matrix_columns;
const int MATRIX_DEPTH = p_tile_matrix_depth;
const int SIDE = 64;
const int SLAB = 32;
const int LEFT_PITCH = SLAB + 8;
const int RIGHT_PITCH = SIDE + 8;
const int ACROSS_TILE = SIDE / MATRIX_COLUMNS;
const int FRAGMENTS = SIDE / MATRIX_ROWS * ACROSS_TILE / SUBGROUPS;

shared float16_t left[SIDE * LEFT_PITCH];
shared float16_t right[SLAB * RIGHT_PITCH];
shared float results[SIDE * SIDE];

#define MATRIX(type, rows, columns, use) coopmat<type, gl_ScopeSubgroup, rows, columns, use>
#define SUMS MATRIX(float, MATRIX_ROWS, MATRIX_COLUMNS, gl_MatrixUseAccumulator)

// The first row (x) and column (y) of the subgroup's fragment i. A subgroup's fragments are neighbours along a row,
// so they mostly share their left operand.
ivec2 fragment_corner(int i) {
    int fragment = int(gl_SubgroupID) * FRAGMENTS + i;
    return ivec2(fragment / ACROSS_TILE * MATRIX_ROWS, fragment % ACROSS_TILE * MATRIX_COLUMNS);
}

void run() {
    Tile tile = own_tile(SIDE, SIDE);
    // A thread loads four quads of each operand. Eight threads span a left row, so the group loads 16 rows at a
    // time; 16 threads span a right row, so it loads eight of those.
    int left_row = thread_index() / 8;
    int left_k = thread_index() % 8 * 4;
    int right_k = thread_index() / 16;
    int column = thread_index() % 16 * 4;
    Window windows[4];
    SUMS sums[FRAGMENTS];
    UNROLLED_FOR (i, 4) {
        windows[i] = window_of(tile, left_row + 16 * i);
    }
    UNROLLED_FOR (i, FRAGMENTS) {
        sums[i] = SUMS(0.0);
    }

    for (int k = tile.begin; k < tile.end; k += SLAB) {
        UNROLLED_FOR (i, 4) {
            f16vec4 a = f16vec4(rounded_to_half(BITS(left_quad(tile, windows[i], k + left_k))));
            f16vec4 b = f16vec4(rounded_to_half(BITS(right_quad(tile, k + right_k + 8 * i, column))));
            UNROLLED_FOR (j, 4) {
                left[(left_row + 16 * i) * LEFT_PITCH + left_k + j] = a[j];
                right[(right_k + 8 * i) * RIGHT_PITCH + column + j] = b[j];
            }
        }
        barrier();
        for (int inner = 0; inner < SLAB; inner += MATRIX_DEPTH) {
            UNROLLED_FOR (i, FRAGMENTS) {
                MATRIX(float16_t, MATRIX_ROWS, MATRIX_DEPTH, gl_MatrixUseA) a;
                MATRIX(float16_t, MATRIX_DEPTH, MATRIX_COLUMNS, gl_MatrixUseB) b;
                coopMatLoad(a, left, fragment_corner(i).x * LEFT_PITCH + inner, LEFT_PITCH,
                            gl_CooperativeMatrixLayoutRowMajor);
                coopMatLoad(b, right, inner * RIGHT_PITCH + fragment_corner(i).y, RIGHT_PITCH,
                            gl_CooperativeMatrixLayoutRowMajor);
                sums[i] = coopMatMulAdd(a, b, sums[i]);
            }
        }
        barrier();
    }
    UNROLLED_FOR (i, FRAGMENTS) {
        coopMatStore(sums[i], results, fragment_corner(i).x * SIDE + fragment_corner(i).y, SIDE,
                     gl_CooperativeMatrixLayoutRowMajor);
    }
    barrier();
    // Fragments do not say which thread holds what, so the epilogue takes its quads from shared memory.
    for (int row = right_k; row < SIDE; row += 8) {
        int at = row * SIDE + column;
        store_quad(tile, row, column, vec4(results[at], results[at + 1], results[at + 2], results[at + 3]));
    }
}
