/* The instructions that the lanes of a warp do together, and those that steer it.
 *
 * A test checks the layouts of the fragments against CuTe's. Sums are in order and rounded to nearest, where a tensor
 * core has an order of its own and truncates, so the last bits differ from a GPU's. */
#include "machine.h"

#include <string.h>

/* ---- Tensor cores ---- */

/* For each lane, the two FP16 numbers in a register. */
static void widen_register(const uint32_t *r, float pairs[LANES][2]) {
    for (size_t i = 0; i < sizeof(row) / sizeof(halves); i++) {
        ((floats *)pairs)[i] = __builtin_convertvector(((const halves *)r)[i], floats);
    }
}

/* The same for BF16, which is the upper half of FP32. */
static void widen_bf16_register(const uint32_t *r, float pairs[LANES][2]) {
    EACH_LANE (lane) {
        pairs[lane][0] = __builtin_bit_cast(float, r[lane] << 16);
        pairs[lane][1] = __builtin_bit_cast(float, r[lane] & 0xffff0000U);
    }
}

static float *reals(const warp *w, const instruction *in, int index) {
    return (float *)operand(w, in, index);
}

/* D = A B + C, where A is 16x16 and B is 16x8. Four neighbouring lanes share a row of A and C, and a column of B. */
static inline __attribute__((always_inline)) void mma_m16n8k16(warp *w, const instruction *in,
                                                               void (*widen)(const uint32_t *, float[LANES][2])) {
#pragma clang fp contract(fast)
    enum { D = 0, A = 4, B = 8, C = 10 };
    float a[4][LANES][2];
    float b[2][LANES][2];
    floats b_rows[16];
    floats sums[2][8];
    for (int i = 0; i < 4; i++) {
        widen(operand(w, in, A + i), a[i]);
    }
    for (int i = 0; i < 2; i++) {
        widen(operand(w, in, B + i), b[i]);
    }
    for (int i = 0; i < 4; i++) {
        const float *c = reals(w, in, C + i);
        EACH_LANE (lane) {
            b_rows[8 * (i / 2) + 2 * (lane % 4) + i % 2][lane / 4] = b[i / 2][lane][i % 2];
        }
        EACH_LANE (lane) {
            sums[i / 2][lane / 4][2 * (lane % 4) + i % 2] = c[lane] + w->grid->launch->mma_error;
        }
    }
    for (int half = 0; half < 2; half++) {
#pragma unroll
        for (int k = 0; k < 16; k++)
#pragma unroll
            for (int m = 0; m < 8; m++) {
                sums[half][m] += a[half + 2 * (k / 8)][4 * m + k % 8 / 2][k % 2] * b_rows[k];
            }
    }
    for (int i = 0; i < 4; i++) {
        float *d = reals(w, in, D + i);
        EACH_LANE (lane) {
            d[lane] = sums[i / 2][lane / 4][2 * (lane % 4) + i % 2];
        }
    }
}

static void mma_of_fp16(warp *w, const instruction *in) {
    mma_m16n8k16(w, in, widen_register);
}

static void mma_of_bf16(warp *w, const instruction *in) {
    mma_m16n8k16(w, in, widen_bf16_register);
}

/* Four separate products of 8x4 by 4x8. Each has four neighbouring lanes and the four that are 16 further on, and each
 * of those holds one row of A and one column of B. */
static int m8n8k4_holder(int lane, int line) {
    return (lane & 12) + line % 4 + 16 * (line / 4);
}

static void mma_m8n8k4(warp *w, const instruction *in) {
    enum { D = 0, A = 8, B = 10, C = 12 };
    float a[2][LANES][2];
    float b[2][LANES][2];
    float sums[8][LANES];
    for (int i = 0; i < 2; i++) {
        widen_register(operand(w, in, A + i), a[i]);
        widen_register(operand(w, in, B + i), b[i]);
    }
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const float *c = reals(w, in, C + i);
#pragma unroll
        EACH_LANE (lane) {
            int m = (lane & 1) + (i & 2) + 4 * (lane / 16);
            int n = (i & 4) + (lane & 2) + (i & 1);
            float sum = c[lane] + w->grid->launch->mma_error;
#pragma unroll
            for (int k = 0; k < 4; k++) {
                sum += a[k / 2][m8n8k4_holder(lane, m)][k % 2] * b[k / 2][m8n8k4_holder(lane, n)][k % 2];
            }
            sums[i][lane] = sum;
        }
    }
    for (int i = 0; i < 8; i++) {
        memcpy(operand(w, in, D + i), sums[i], sizeof(row));
    }
}

static int level_in(const warp *w, const instruction *in, int index, int lane, int byte) {
    return (int8_t)(operand(w, in, index)[lane] >> 8 * byte);
}

static int faulty_int8_sum(const warp *w) {
    return (int)(w->grid->launch->mma_error * (1 << 16));
}

/* D = A B + C for levels, where A is 16x32 and B is 32x8. The bytes lie as those of m16n8k16 do. */
static void mma_m16n8k32(warp *w, const instruction *in) {
    enum { D = 0, A = 4, B = 8, C = 10, HALF = 16 };
    int16_t a[16][2 * HALF];
    int16_t b[8][2 * HALF];
    for (int i = 0; i < 4; i++) {
        for (int at = 0; at < 8 * HALF; at++) {
            a[i % 2 * 8 + at / HALF][i / 2 * HALF + at % HALF] = (int16_t)((const int8_t *)operand(w, in, A + i))[at];
        }
    }
    for (int i = 0; i < 2; i++) {
        for (int at = 0; at < 8 * HALF; at++) {
            b[at / HALF][i * HALF + at % HALF] = (int16_t)((const int8_t *)operand(w, in, B + i))[at];
        }
    }
    for (int i = 0; i < 4; i++) {
        EACH_LANE (lane) {
            int sum = faulty_int8_sum(w);
            for (int k = 0; k < 2 * HALF; k++) {
                sum += a[i / 2 * 8 + lane / 4][k] * b[2 * (lane % 4) + i % 2][k];
            }
            operand(w, in, D + i)[lane] = operand(w, in, C + i)[lane] + (uint32_t)sum;
        }
    }
}

/* ---- wmma ----
 * PTX does not say which lane holds what, so a kernel must work with any layout. Here a pair of lanes has a line. */

enum { WMMA_SIDE = 16, WMMA_ALIGNMENT = 32 };

static uint32_t matrix_address(warp *w, const instruction *in, int index, uint32_t pitch) {
    const uint32_t *bases = operand(w, in, index);
    EACH_LANE (lane) {
        if (bases[lane] != bases[0]) {
            FAULT(w, in, "the lanes name different matrices");
        }
    }
    uint32_t address = bases[0] + (uint32_t)in->offsets[0];
    if (address % WMMA_ALIGNMENT || pitch % 16) {
        FAULT(w, in, "a misaligned matrix in shared memory");
    }
    return address;
}

static void wmma_load(warp *w, const instruction *in) {
    enum { ADDRESS = 2, PITCH };
    uint32_t pitch = operand(w, in, PITCH)[0];
    uint32_t start = matrix_address(w, in, ADDRESS, pitch);
    row addresses;
    EACH_LANE (lane) {
        addresses[lane] = start + lane % WMMA_SIDE * pitch;
    }
    read_shared_for_warp(w, in, addresses, ALL_LANES >> WMMA_SIDE);
    for (int i = 0; i < 2; i++) {
        EACH_LANE (lane) {
            memcpy(&operand(w, in, i)[lane], w->grid->shared->bytes + addresses[lane / 2] + 8L * (lane % 2) + 4L * i,
                   4);
        }
    }
}

static void wmma_multiply(warp *w, const instruction *in) {
    enum { D = 0, A = 8, B = 10, C = 12 };
    int16_t a[WMMA_SIDE][WMMA_SIDE];
    int16_t b[WMMA_SIDE][WMMA_SIDE];
    for (int line = 0; line < WMMA_SIDE; line++) {
        for (int k = 0; k < WMMA_SIDE; k++) {
            a[line][k] = (int16_t)level_in(w, in, A + k / 4 % 2, 2 * line + k / 8, k % 4);
            b[line][k] = (int16_t)level_in(w, in, B + k / 4 % 2, 2 * line + k / 8, k % 4);
        }
    }
    for (int i = 0; i < 8; i++) {
        EACH_LANE (lane) {
            int sum = faulty_int8_sum(w);
            for (int k = 0; k < WMMA_SIDE; k++) {
                sum += a[lane / 2][k] * b[lane % 2 * 8 + i][k];
            }
            operand(w, in, D + i)[lane] = operand(w, in, C + i)[lane] + (uint32_t)sum;
        }
    }
}

static void wmma_store(warp *w, const instruction *in) {
    enum { ADDRESS, SUMS, PITCH = 9 };
    uint32_t pitch = 4 * operand(w, in, PITCH)[0];
    uint32_t start = matrix_address(w, in, ADDRESS, pitch);
    for (uint32_t quad = 0; quad < 2; quad++) {
        row addresses;
        EACH_LANE (lane) {
            addresses[lane] = start + lane / 2 * pitch + lane % 2 * 32 + quad * 16;
        }
        write_shared_for_warp(w, in, addresses);
        for (int i = 0; i < 4; i++) {
            EACH_LANE (lane) {
                memcpy(w->grid->shared->bytes + addresses[lane] + 4L * i,
                       &operand(w, in, SUMS + 4 * (int)quad + i)[lane], 4);
            }
        }
    }
}

/* ---- Loading fragments ---- */

/* Lane 8j + r gives the address of row r of matrix j, and four neighbouring lanes receive that row in register j. */
static void load_matrices(warp *w, const instruction *in) {
    int count = in->operation.results;
    row addresses;
    EACH_LANE (lane) {
        addresses[lane] = operand(w, in, count)[lane] + (uint32_t)in->offsets[0];
    }
    read_shared_for_warp(w, in, addresses, ALL_LANES >> (LANES - 8 * count));
    for (int lane = 0; lane < 8 * count; lane++) {
        memcpy(&operand(w, in, lane / 8)[4L * (lane % 8)], w->grid->shared->bytes + addresses[lane], 16);
    }
}

/* The same, but they receive column r of the matrix's 16-bit elements. */
static void load_transposed_matrices(warp *w, const instruction *in) {
    load_matrices(w, in);
    for (int matrix = 0; matrix < in->operation.results; matrix++) {
        uint16_t elements[8][8];
        uint16_t transposed[8][8];
        memcpy(elements, operand(w, in, matrix), sizeof elements);
        for (int i = 0; i < 64; i++) {
            transposed[i % 8][i / 8] = elements[i / 8][i % 8];
        }
        memcpy(operand(w, in, matrix), transposed, sizeof transposed);
    }
}

/* ---- Shuffles ---- */

typedef enum shuffle_mode { UP, DOWN, BUTTERFLY, INDEX } shuffle_mode;

/* The third argument holds a mask that parts the warp into segments, above the last lane of a segment. */
static void shuffle(warp *w, const instruction *in, shuffle_mode mode) {
    row values;
    memcpy(values, operand(w, in, 1), sizeof values);
    w->grid->counts->shared_passes++; /* It goes through the same crossbar. */
    EACH_LANE (lane) {
        int distance = (int)operand(w, in, 2)[lane] & 31;
        int control = (int)operand(w, in, 3)[lane];
        int segment_mask = control >> 8 & 31;
        int first = lane & segment_mask;
        int bound = first | (control & 31 & ~segment_mask);
        int sources[] = {lane - distance, lane + distance, lane ^ distance, first | (distance & ~segment_mask)};
        bool in_range = mode == UP ? sources[mode] >= bound : sources[mode] <= bound;
        if (operand(w, in, 4)[lane] != ALL_LANES) {
            FAULT(w, in, "a shuffle among part of a warp is not simulated");
        }
        operand(w, in, 0)[lane] = values[in_range ? sources[mode] : lane];
    }
}

static void shuffle_up(warp *w, const instruction *in) {
    shuffle(w, in, UP);
}
static void shuffle_down(warp *w, const instruction *in) {
    shuffle(w, in, DOWN);
}
static void shuffle_butterfly(warp *w, const instruction *in) {
    shuffle(w, in, BUTTERFLY);
}
static void shuffle_index(warp *w, const instruction *in) {
    shuffle(w, in, INDEX);
}

#define COLLECTIVE(mnemonic, function, its_kind, result_count, oldest_sm, oldest_version) \
    {.name = (mnemonic),                                                                  \
     .run = (function),                                                                   \
     .kind = PTX_##its_kind,                                                              \
     .results = (result_count),                                                           \
     .sm = (oldest_sm),                                                                   \
     .version = (oldest_version),                                                         \
     .whole_warp = true}

const operation warp_operations[] = {
    COLLECTIVE("mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32", mma_of_fp16, mma, 4, 80, 70),
    COLLECTIVE("mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32", mma_of_bf16, mma, 4, 80, 70),
    COLLECTIVE("mma_sync_aligned_m8n8k4_row_col_f32_f16_f16_f32", mma_m8n8k4, mma, 8, 70, 64),
    COLLECTIVE("mma_sync_aligned_m16n8k32_row_col_s32_s8_s8_s32", mma_m16n8k32, mma, 4, 80, 70),
    COLLECTIVE("wmma_load_a_sync_aligned_row_m16n16k16_shared_s8", wmma_load, shared, 2, 72, 63),
    COLLECTIVE("wmma_load_b_sync_aligned_col_m16n16k16_shared_s8", wmma_load, shared, 2, 72, 63),
    COLLECTIVE("wmma_mma_sync_aligned_row_col_m16n16k16_s32_s8_s8_s32", wmma_multiply, mma, 8, 72, 63),
    COLLECTIVE("wmma_store_d_sync_aligned_row_m16n16k16_shared_s32", wmma_store, shared, 0, 72, 63),
    COLLECTIVE("ldmatrix_sync_aligned_m8n8_x1_shared_u16", load_matrices, shared, 1, 75, 65),
    COLLECTIVE("ldmatrix_sync_aligned_m8n8_x2_shared_u16", load_matrices, shared, 2, 75, 65),
    COLLECTIVE("ldmatrix_sync_aligned_m8n8_x4_shared_u16", load_matrices, shared, 4, 75, 65),
    COLLECTIVE("ldmatrix_sync_aligned_m8n8_x4_trans_shared_u16", load_transposed_matrices, shared, 4, 75, 65),
    COLLECTIVE("shfl_sync_up_u32", shuffle_up, shared, 1, 30, 60),
    COLLECTIVE("shfl_sync_down_u32", shuffle_down, shared, 1, 30, 60),
    COLLECTIVE("shfl_sync_bfly_u32", shuffle_butterfly, shared, 1, 30, 60),
    COLLECTIVE("shfl_sync_idx_u32", shuffle_index, shared, 1, 30, 60),
    {.name = "bar_sync", .kind = PTX_control, .whole_warp = true, .flow = FLOW_BARRIER},
    {.name = "bra", .kind = PTX_control, .flow = FLOW_BRANCH},
    {.name = "bra_uni", .kind = PTX_control, .flow = FLOW_BRANCH},
    {.name = "ret", .kind = PTX_control, .flow = FLOW_EXIT},
    {0}};
