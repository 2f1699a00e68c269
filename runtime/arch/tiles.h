/* A template for register-tiled GEMM microkernels whose depth steps are 32 bits: one FP32 number, or four int8. A
 * tile of sums stays in registers while each depth step adds an outer product to it:
 *
 *                     panel 0        panel 1
 *                   [f0 .. f15]    [f16 .. f31]     one depth step of the weights, as vectors
 *     row 0  [k]    [   sums   ]   [   sums   ]
 *     row 1  [k]    [   sums   ]   [   sums   ]     each k is broadcast to all lanes
 *
 * The file that includes this defines:
 *
 *     multiply_add()   Adds weights times one lane of a vec_quad to a vector of sums.
 *     add_sums()       Adds two vectors of sums.
 *     MICROKERNEL      The name of the function to define.
 *     SUMS_ARE_REAL    If the sums are floats, and so can take an addend and a clamp.
 *     REQUANTIZE       Optionally, a function that stores a tile as int8. */

enum {
    PANEL_VECTORS = TERN_PANEL / VEC_LANES,
    MOST_VECTORS = PANEL_VECTORS * VEC_TILE_PANELS, /* In a row of a tile. */
    QUAD = 4,                                       /* The depth steps in a vec_quad. */
    MOST_SETS = 4                                   /* Of independent sums; see sets_of_sums(). */
};

typedef struct tile {
    vec sums[MOST_SETS][VEC_TILE_ROWS][MOST_VECTORS];
    const float *weights[VEC_TILE_PANELS]; /* Each panel's next depth step. */
    const float *ahead;                    /* What to prefetch next. */
} tile;

/* Adds one depth step to a set of sums. It loads only as many vectors of weights at a time as the registers have
 * room for. */
SPECIALISED void add_outer_product(tile *t, int rows, int panels, int set, const vec_quad *left, int lane) {
    const int width = panels * PANEL_VECTORS;
    enum { AT_ONCE = PANEL_VECTORS > 1 ? 2 : MOST_VECTORS };
    UNROLLED_FOR (int first = 0; first < MOST_VECTORS; first += AT_ONCE) {
        const int count = AT_ONCE < width ? AT_ONCE : width;
        vec weights[AT_ONCE];
        EACH_BELOW(i, count, AT_ONCE) {
            const int64_t panel = (first + i) / PANEL_VECTORS;
            const int64_t vector = (first + i) % PANEL_VECTORS;
            weights[i] = vec_load(t->weights[panel] + vector * VEC_LANES);
        }
        UNROLLED_FOR (int row = 0; row < rows; row++) {
            vec *sums = &t->sums[set][row][first];
            EACH_BELOW(i, count, AT_ONCE) sums[i] = multiply_add(sums[i], weights[i], left[row], lane);
            vec_settle(sums[0], sums[count - 1]);
        }
    }
    EACH_BELOW(panel, panels, VEC_TILE_PANELS) t->weights[panel] += TERN_PANEL;
}

/* Adds the contiguous run that starts `at` bytes into each row: four depth steps at a time, and then the rest
 * singly. */
SPECIALISED void add_run(const tern_panel_gemm *gemm, tile *t, int rows, int panels, int sets, const char *const *left,
                         int64_t at) {
    const int64_t prefetch_distance = gemm->prefetch_distance;
    vec_quad quads_of_left[VEC_TILE_ROWS];
    for (uint64_t quads = (uint64_t)gemm->runs.length / QUAD; quads; quads--, at += QUAD * sizeof(float)) {
        EACH_BELOW(panel, panels, VEC_TILE_PANELS) {
            __builtin_prefetch(t->ahead + panel * gemm->ahead_stride, 0, 2);
            if (VEC_TILE_PANELS == 1) {
                vec_prefetch(t->ahead, prefetch_distance * (int64_t)sizeof(float));
            }
        }
        t->ahead += 2 * prefetch_distance;
        UNROLLED_FOR (int row = 0; row < rows; row++) {
            quads_of_left[row] = vec_load_quad((const float *)(left[row] + at));
        }
        UNROLLED_FOR (int lane = 0; lane < QUAD; lane++) {
            add_outer_product(t, rows, panels, lane % sets, quads_of_left, lane);
        }
        KEEP_IN_REGISTER(t->weights[0]);
    }
    for (uint64_t rest = (uint64_t)gemm->runs.length % QUAD; rest; rest--, at += sizeof(float)) {
        UNROLLED_FOR (int row = 0; row < rows; row++) {
            quads_of_left[row] = vec_start_quad((const float *)(left[row] + at));
        }
        add_outer_product(t, rows, panels, 0, quads_of_left, 0);
    }
}

#define EACH_SUM(rows)                                  \
    UNROLLED_FOR (int64_t row = 0; row < (rows); row++) \
    EACH_BELOW(i, width, MOST_VECTORS)

/* A small tile keeps several independent sets of sums, and takes them in turn, so that no multiply-add waits for the
 * one before. */
SPECIALISED int sets_of_sums(int rows, int panels) {
    const int sets_that_fit = VEC_TILE_PANELS > 1 ? 2 * VEC_TILE_ROWS / (rows * panels) : VEC_TILE_ROWS / rows;
    if (sets_that_fit >= MOST_SETS) {
        return MOST_SETS;
    }
    return sets_that_fit >= 2 ? 2 : 1;
}

/* Computes and stores `rows` rows, from row `first` on. Returns where the next tile should go on prefetching. */
SPECIALISED const float *multiply_tile(const tern_panel_gemm *gemm, int64_t first, int rows, int panels,
                                       const float *ahead) {
    const int width = panels * PANEL_VECTORS;
    const int sets = sets_of_sums(rows, panels);
    const char *left[VEC_TILE_ROWS];
    tile t;
    t.ahead = ahead;
    UNROLLED_FOR (int set = 0; set < MOST_SETS; set++) {
        EACH_SUM (rows) {
            t.sums[set][row][i] = set == 0 ? vec_load(gemm->start + i * VEC_LANES) : vec_splat(0);
        }
    }
    EACH_BELOW(panel, panels, VEC_TILE_PANELS) t.weights[panel] = gemm->panel + panel * gemm->panel_stride;
    UNROLLED_FOR (int row = 0; row < rows; row++) {
        left[row] = tern_row_start(gemm, first + row);
        /* Without this, clang derives each pointer from the one before, inside the inner loop. */
        __asm__("" : "+r"(left[row]));
    }

    /* One loop walks the whole grid of runs: `outer` down it, and `inner` across. */
    int64_t outer = 0;
    int64_t inner = 0;
    do {
        add_run(gemm, &t, rows, panels, sets, left, outer * gemm->runs.strides[0] + inner * gemm->runs.strides[1]);
        inner++;
        if (inner < gemm->runs.counts[1]) {
            continue;
        }
        inner = 0;
        outer++;
    } while (outer < gemm->runs.counts[0]);

    /* The other sets are added into the first. */
    vec(*sums)[MOST_VECTORS] = t.sums[0];
    UNROLLED_FOR (int set = 1; set < MOST_SETS; set++) {
        EACH_SUM (rows) {
            sums[row][i] = set < sets ? add_sums(sums[row][i], t.sums[set][row][i]) : sums[row][i];
        }
    }
#ifdef SUMS_ARE_REAL
    if (gemm->addend) {
        const float *addend = (const float *)gemm->addend + first * gemm->addend_stride;
        EACH_SUM (rows) {
            sums[row][i] += vec_load(addend + row * gemm->addend_stride + i * VEC_LANES);
        }
    }
    if (gemm->bounds) {
        vec low = vec_splat(gemm->bounds[0]);
        vec high = vec_splat(gemm->bounds[1]);
        EACH_SUM (rows) {
            sums[row][i] = vec_clamp(sums[row][i], low, high);
        }
    }
#endif
#ifdef REQUANTIZE
    if (gemm->requantizer) {
        REQUANTIZE(gemm, sums, first, rows);
        return t.ahead;
    }
#endif
    int64_t stride = gemm->result_stride;
    float *to = (float *)gemm->result + first * stride;
    EACH_SUM (rows) {
        vec_store(to + row * stride + i * VEC_LANES, sums[row][i]);
    }
    return t.ahead;
}

/* The last two tiles share their rows evenly, since a short tile is slow. */
static int64_t rows_of_next_tile(int64_t remaining) {
    if (remaining >= 2L * VEC_TILE_ROWS) {
        return VEC_TILE_ROWS;
    }
    return remaining > VEC_TILE_ROWS ? (remaining + 1) / 2 : remaining;
}

/* Each size of tile gets code of its own, which keeps its sums in registers. */
#define TILE_OF(count)                                           \
    case count:                                                  \
        ahead = multiply_tile(gemm, done, count, panels, ahead); \
        break;

SPECIALISED void multiply_rows(const tern_panel_gemm *gemm, int panels) {
    const float *ahead = gemm->ahead;
    for (int64_t done = 0, rows; done < gemm->rows; done += rows) {
        rows = rows_of_next_tile(gemm->rows - done);
        switch (rows) {
            TILE_OF(1)
            TILE_OF(2)
#if VEC_TILE_ROWS > 3
            TILE_OF(3)
            TILE_OF(4)
            TILE_OF(5)
#endif
        default:
            ahead = multiply_tile(gemm, done, VEC_TILE_ROWS, panels, ahead);
        }
    }
}

tern_panel_kernel MICROKERNEL;

void MICROKERNEL(const tern_panel_gemm *gemm) {
    switch (gemm->panels) {
#if VEC_TILE_PANELS > 1
    case 4:
        multiply_rows(gemm, 4);
        break;
    case 3:
        multiply_rows(gemm, 3);
        break;
    case 2:
        multiply_rows(gemm, 2);
        break;
#endif
    default:
        multiply_rows(gemm, 1);
    }
}
