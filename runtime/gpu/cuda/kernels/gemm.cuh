/* Convolution as an implicit matrix product: tiles in shared memory, and up to 8 x 4 sums in each thread's registers.
 * The next slab of the depth is fetched while this one is multiplied. */
#include "activations.cuh"

enum { SLAB = 16, RIGHT_PITCH = 16, MOST_THREAD_ROWS = 8, MOST_LEFT_LOADS = 4, RIGHT_LOADS = 2, PARTIAL = 1 };

/* What each version of the kernel fixes, so that its loops unroll and its shared memory has constant strides. */
typedef struct tiling {
    int thread_rows;
    int least_column_threads, most_column_threads;
    bool half2; /* Both factors are FP16 in whole quads, and a slab's sums are FP16 until they join the total. */
} tiling;

typedef struct tile {
    int row, column, group, part; /* The first row and column. */
    int begin, end;               /* Of the depth. */
} tile;

/* Columns vary fastest, so that groups which run together share their pixels in cache. */
DEVICE tile own_tile(const tern_cuda_arguments *p, int rows, int columns) {
    unsigned across = (unsigned)(p->WIDTH + columns - 1) >> log2_of(columns),
             down = (unsigned)(p->COUNT + rows - 1) >> log2_of(rows), rest = (unsigned)group_index() / across;
    int part = (int)(rest / down / (unsigned)p->GROUPS), begin = part * p->PART;
    return (tile){(int)(rest % down) * rows,
                  (int)((unsigned)group_index() % across) * columns,
                  (int)(rest / down) - part * p->GROUPS,
                  part,
                  begin,
                  begin + smaller(p->PART, p->DEPTH - begin)};
}

/* A pixel of the image, or a step between pixels. Offsets outside the image may wrap, and are never used. */
typedef struct spot {
    unsigned offset, y, x;
} spot;

DEVICE spot spot_at(const tern_cuda_arguments *p, int offset, int y, int x) {
    if (p->POINTWISE) return (spot){(unsigned)offset, 0, 0};
    return (spot){(unsigned)offset + (unsigned)y * p->IMAGE_STRIDES[0] + (unsigned)x * p->IMAGE_STRIDES[1], (unsigned)y,
                  (unsigned)x};
}

/* The corner of a row's window. Rows past the end repeat the last. */
DEVICE spot window_of(const tern_cuda_arguments *p, const tile *t, int row) {
    place here = locate(p, smaller(t->row + row, p->COUNT - 1), 3);
    return spot_at(p, here.offset[0] + t->group * p->GROUP_STRIDES[0], here.at[1] * p->STRIDE[0] - p->PAD[0],
                   here.at[0] * p->STRIDE[1] - p->PAD[1]);
}

/* From a window's corner to an element of the depth. */
DEVICE spot tap_of(const tern_cuda_arguments *p, int k) {
    int tap = quotient(k, p->by_channels), row = quotient(tap, p->by_kernel_width);
    return spot_at(p, (k - tap * p->CHANNELS) * p->ACROSS[0], row * p->DILATION[0],
                   (tap - row * p->KERNEL[1]) * p->DILATION[1]);
}

DEVICE bool meets_image(const tern_cuda_arguments *p, spot window, spot tap) {
    return window.y + tap.y < (unsigned)p->IMAGE[0] && window.x + tap.x < (unsigned)p->IMAGE[1];
}

/* FP16 stays packed in the first two words, since widening it now would wait for the load. */
DEVICE uint4 fetch_quad(const launch *l, tiling shape, int slot, int at) {
    if (!shape.half2 && !is_half(l, slot)) return cached_quad(word_at(l, slot, at));
    uint2 halves = cached_pair(half_at(l, slot, at));
    return (uint4){halves.x, halves.y, 0, 0};
}

DEVICE void keep_quad(const launch *l, tiling shape, int slot, void *shared, int index, uint4 quad) {
    if (shape.half2)
        ((uint2 *)shared)[index] = quad.xy;
    else
        ((float4 *)shared)[index] = is_half(l, slot) && in_quads(l, slot) ? widen(quad.xy) : (float4)quad;
}

/* Four elements of the depth for each window. With few or odd channels they are gathered across taps, so no work goes
 * on padding, and a planar input is read where it lies. */
DEVICE void fetch_left(const launch *l, tiling shape, const spot *windows, int loads, int k, int end, uint4 *quads) {
    bool whole = shape.half2 || in_quads(l, 0);
#pragma nounroll
    for (int j = 0; j < (whole ? 1 : 4); j++) {
        spot tap = tap_of(l->p, k + j);
#pragma unroll
        for (int i = 0; i < MOST_LEFT_LOADS; i++) {
            if (i >= shape.thread_rows || i >= loads) continue;
            bool present = k + j < end && meets_image(l->p, windows[i], tap);
            int at = (int)(windows[i].offset + tap.offset);
            if (whole)
                quads[i] = present ? fetch_quad(l, shape, 0, at) : (uint4)0;
            else
                quads[i] = turned(quads[i], present ? load(l, 0, at) : 0);
        }
    }
}

DEVICE uint4 fetch_right(const launch *l, tiling shape, const tile *t, int k, int column) {
    const tern_cuda_arguments *p = l->p;
    if (k >= t->end || column >= p->WIDTH) return 0;
    int at = t->group * p->GROUP_STRIDES[1] + k * p->ALONG[1] + column * p->ACROSS[1];
    return shape.half2 || in_quads(l, 1) ? fetch_quad(l, shape, 1, at) : read(l, 1, at, smaller(4, p->WIDTH - column));
}

/* The left tile is stored by a thread's row, then quad of the depth, then thread. The 2 spreads it over the banks. */
#define LEFT_PITCH(least_column_threads) (THREADS / (least_column_threads) + 2)

DEVICE void multiply_slab(tiling shape, const float4 *left, const float4 *right, float4 *sums) {
#pragma unroll
    for (int quad = 0; quad < SLAB / 4; quad++) {
        float4 b[4];
        EACH_LANE(b, right[(4 * quad + lane) * RIGHT_PITCH]);
#pragma unroll
        for (int r = 0; r < MOST_THREAD_ROWS; r++) {
            if (r >= shape.thread_rows) continue;
            float4 a = left[(4 * r + quad) * LEFT_PITCH(shape.least_column_threads)];
#pragma unroll
            for (int k = 0; k < 4; k++) sums[r] = add_products(sums[r], a[k], b[k]);
        }
    }
}

DEVICE void multiply_half2_slab(tiling shape, const uint2 *left, const uint2 *right, float4 *sums) {
    uint2 partial[MOST_THREAD_ROWS] = {0, 0, 0, 0, 0, 0, 0, 0};
#pragma unroll
    for (int quad = 0; quad < SLAB / 4; quad++) {
        uint2 b[4];
        EACH_LANE(b, right[(4 * quad + lane) * RIGHT_PITCH]);
#pragma unroll
        for (int r = 0; r < MOST_THREAD_ROWS; r++)
            if (r < shape.thread_rows)
                partial[r] =
                    half_products(left[(4 * r + quad) * LEFT_PITCH(shape.least_column_threads)], b, partial[r]);
    }
#pragma unroll
    for (int r = 0; r < MOST_THREAD_ROWS; r++)
        if (r < shape.thread_rows) sums[r] += widen(partial[r]);
}

DEVICE int4 result_place(const tern_cuda_arguments *p, int group, int row, int column) {
    return locate(p, row, 3).offset + group * (int4){0, 0, p->GROUP_STRIDES[2], p->GROUP_STRIDES[3]} +
           column * (int4){0, 0, p->ACROSS[2], p->ACROSS[3]};
}

DEVICE void finish_quad(const launch *l, int group, int row, int column, float4 sum) {
    int4 at = result_place(l->p, group, row, column);
    finish(l, sum, group * l->p->LIMIT + column, at[2], at[3], smaller(4, l->p->WIDTH - column));
}

DEVICE int partial_sum_at(const tern_cuda_arguments *p, int part, int group, int row, int column) {
    return ((part * p->GROUPS + group) * p->COUNT + row) * ((p->WIDTH + 3) & ~3) + column;
}

/* The sums move down a place each time, so that there is one copy of the epilogue. */
DEVICE void store_sums(const launch *l, tiling shape, const tile *t, int row, int row_step, int column, float4 *sums) {
    const tern_cuda_arguments *p = l->p;
    int end = column < p->WIDTH ? smaller(p->COUNT, row + shape.thread_rows * row_step) : 0;
#pragma nounroll
    for (; row < end; row += row_step) {
        if (p->STAGE == PARTIAL)
            *(GLOBAL float4 *)word_at(l, 3, partial_sum_at(p, t->part, t->group, row, column)) = sums[0];
        else
            finish_quad(l, t->group, row, column, sums[0]);
#pragma unroll
        for (int r = 1; r < MOST_THREAD_ROWS; r++)
            if (r < shape.thread_rows) sums[r - 1] = sums[r];
    }
}

DEVICE void multiply(const launch *l, tiling shape, void *left, void *right) {
    bool fixed = shape.least_column_threads == shape.most_column_threads;
    int column_threads = fixed ? shape.most_column_threads : l->p->COLUMN_THREADS;
    int row_threads = THREADS >> log2_of(column_threads), rows = row_threads * shape.thread_rows;
    int x = thread_index() & (column_threads - 1), y = thread_index() >> log2_of(column_threads);
    int load_quad = thread_index() % 4, load_row = thread_index() / 4;
    /* A tile of under 32 rows leaves some threads nothing to load. */
    int left_loads = fixed ? rows / 32 : (rows - load_row + 31) / 32;
    tile t = own_tile(l->p, rows, 4 * column_threads);

    spot windows[MOST_LEFT_LOADS];
    uint4 next_left[MOST_LEFT_LOADS] = {0, 0, 0, 0}, next_right[RIGHT_LOADS] = {0, 0};
    float4 sums[MOST_THREAD_ROWS] = {0, 0, 0, 0, 0, 0, 0, 0};
    EACH_LANE(windows, window_of(l->p, &t, load_row + 32 * lane));

#pragma nounroll
    for (int k = t.begin;; k += SLAB) {
        fetch_left(l, shape, windows, left_loads, k + 4 * load_quad, t.end, next_left);
#pragma unroll
        for (int i = 0; i < RIGHT_LOADS; i++)
            if (y + i * row_threads < SLAB)
                next_right[i] = fetch_right(l, shape, &t, k + y + i * row_threads, t.column + 4 * x);

        if (k > t.begin && shape.half2) multiply_half2_slab(shape, (uint2 *)left + y, (uint2 *)right + x, sums);
        if (k > t.begin && !shape.half2) multiply_slab(shape, (float4 *)left + y, (float4 *)right + x, sums);
        if (k >= t.end) break;

        barrier();
#pragma unroll
        for (int i = 0; i < MOST_LEFT_LOADS; i++) {
            int row = load_row + 32 * i, band = 4 * (row >> log2_of(row_threads)) + load_quad;
            if (i < shape.thread_rows && i < left_loads)
                keep_quad(l, shape, 0, left, band * LEFT_PITCH(shape.least_column_threads) + (row & (row_threads - 1)),
                          next_left[i]);
        }
#pragma unroll
        for (int i = 0; i < RIGHT_LOADS; i++)
            if (y + i * row_threads < SLAB)
                keep_quad(l, shape, 1, right, (y + i * row_threads) * RIGHT_PITCH + x, next_right[i]);
        barrier();
    }
    store_sums(l, shape, &t, t.row + y, row_threads, t.column + 4 * x, sums);
}

#define GEMM(name, quad, thread_rows, least_column_threads, most_column_threads)                                       \
    KERNEL(name) {                                                                                                     \
        SHARED quad left[(thread_rows)*4 * LEFT_PITCH(least_column_threads)], right[SLAB * RIGHT_PITCH];               \
        (void)p;                                                                                                       \
        multiply(l, (tiling){thread_rows, least_column_threads, most_column_threads, sizeof(quad) == 8}, left, right); \
    }

GEMM(gemm_1, float4, 1, 4, 16)
GEMM(gemm_2, float4, 2, 4, 16)
GEMM(gemm_4, float4, 4, 4, 16)
GEMM(gemm_8, float4, 8, 8, 8)
GEMM(gemm_8_wide, float4, 8, 16, 16)
GEMM(gemm_4_half2, uint2, 4, 4, 16)
GEMM(gemm_8_half2, uint2, 8, 8, 8)
GEMM(gemm_8_wide_half2, uint2, 8, 16, 16)

/* A thread for each four columns of the result. Fails if this one has none. */
DEVICE bool own_quad(const tern_cuda_arguments *p, int *group, int *row, int *column) {
    int across = (p->WIDTH + 3) / 4, rest = own_item() / across;
    *column = 4 * (own_item() - rest * across);
    *group = p->GROUPS == 1 ? rest >= p->COUNT : rest / p->COUNT;
    *row = rest - *group * p->COUNT;
    return *group < p->GROUPS;
}

KERNEL(gemm_finish) {
    int group, row, column;
    if (!own_quad(p, &group, &row, &column)) return;
    float4 sum = 0;
#pragma nounroll
    for (int part = 0; part < p->PARTS; part++)
        sum += (float4)cached_quad(word_at(l, 0, partial_sum_at(p, part, group, row, column)));
    finish_quad(l, group, row, column, sum);
}

/* The same, for sums that cuDNN left in the result. */
KERNEL(epilogue) {
    int group, row, column;
    if (!own_quad(p, &group, &row, &column)) return;
    finish_quad(l, group, row, column,
                read_reals(l, 3, result_place(p, group, row, column)[3], smaller(4, p->WIDTH - column)));
}
