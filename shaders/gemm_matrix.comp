#version 450
#extension GL_GOOGLE_include_directive : require
// The same product on the device's matrix units: FP16 tiles in shared memory, and FP32 sums.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#include "common.glsl"
#include "gemm.glsl"

const int SIDE = 64, SLAB = 32, LEFT_PITCH = SLAB + 8, RIGHT_PITCH = SIDE + 8;
const int ACROSS_TILE = SIDE / MATRIX_COLUMNS, FRAGMENTS = SIDE / MATRIX_ROWS * ACROSS_TILE / SUBGROUPS;

shared float16_t left[SIDE * LEFT_PITCH];
shared float16_t right[SLAB * RIGHT_PITCH];
shared float results[SIDE * SIDE];

#define MATRIX(type, rows, columns, use) coopmat<type, gl_ScopeSubgroup, rows, columns, use>
#define SUMS MATRIX(float, MATRIX_ROWS, MATRIX_COLUMNS, gl_MatrixUseAccumulator)

// A subgroup's fragments are neighbours along a row, so they mostly share their left operand.
ivec2 fragment_corner(int i) {
    int fragment = int(gl_SubgroupID) * FRAGMENTS + i;
    return ivec2(fragment / ACROSS_TILE * MATRIX_ROWS, fragment % ACROSS_TILE * MATRIX_COLUMNS);
}

void main() {
    if (group_index() >= launch.groups) return;
    Tile tile = own_tile(SIDE, SIDE);
    int left_row = local_index() / 8, left_k = local_index() % 8 * 4, right_k = local_index() / 16, column = local_index() % 16 * 4;
    ivec3 windows[4];
    SUMS sums[FRAGMENTS];
    [[unroll]] for (int i = 0; i < 4; i++) windows[i] = window_of(tile, left_row + 16 * i);
    [[unroll]] for (int i = 0; i < FRAGMENTS; i++) sums[i] = SUMS(0.0);

    for (int k = tile.begin; k < tile.end; k += SLAB) {
        [[unroll]] for (int i = 0; i < 4; i++) {
            f16vec4 a = f16vec4(left_quad(tile, windows[i], k + left_k)), b = f16vec4(right_quad(tile, k + right_k + 8 * i, column));
            [[unroll]] for (int j = 0; j < 4; j++) {
                left[(left_row + 16 * i) * LEFT_PITCH + left_k + j] = a[j];
                right[(right_k + 8 * i) * RIGHT_PITCH + column + j] = b[j];
            }
        }
        barrier();
        for (int inner = 0; inner < SLAB; inner += MATRIX_DEPTH) {
            [[unroll]] for (int i = 0; i < FRAGMENTS; i++) {
                MATRIX(float16_t, MATRIX_ROWS, MATRIX_DEPTH, gl_MatrixUseA) a;
                MATRIX(float16_t, MATRIX_DEPTH, MATRIX_COLUMNS, gl_MatrixUseB) b;
                coopMatLoad(a, left, fragment_corner(i).x * LEFT_PITCH + inner, LEFT_PITCH, gl_CooperativeMatrixLayoutRowMajor);
                coopMatLoad(b, right, inner * RIGHT_PITCH + fragment_corner(i).y, RIGHT_PITCH, gl_CooperativeMatrixLayoutRowMajor);
                sums[i] = coopMatMulAdd(a, b, sums[i]);
            }
        }
        barrier();
    }
    [[unroll]] for (int i = 0; i < FRAGMENTS; i++)
        coopMatStore(sums[i], results, fragment_corner(i).x * SIDE + fragment_corner(i).y, SIDE, gl_CooperativeMatrixLayoutRowMajor);
    barrier();
    for (int row = right_k; row < SIDE; row += 8) {
        int at = row * SIDE + column;
        store_quad(tile, row, column, vec4(results[at], results[at + 1], results[at + 2], results[at + 3]));
    }
}
