/* The product of rows and packed panels, for steps of 32 bits. The file that includes this defines add_step(),
 * add_sums(), and MULTIPLY_PANELS as the kernel's name; SUMS_ARE_REAL, if they are; and REQUANTIZE, if it can. */

enum { PANEL_VECTORS = TERN_PANEL / VEC_LANES, WIDEST = PANEL_VECTORS * VEC_TILE_PANELS, QUAD = 4, MOST_SETS = 4 };

/* With a fixed bound, clang unrolls even a loop of one pass early enough to keep the sums in registers. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared. */
#define EACH_BELOW(i, count, most)                \
    UNROLLED_FOR (int64_t i = 0; i < (most); i++) \
        if (i < (count))
/* NOLINTEND(bugprone-macro-parentheses) */

typedef struct tile {
    vec sums[MOST_SETS][VEC_TILE_ROWS][WIDEST];
    const float *weights[VEC_TILE_PANELS];
    const float *ahead;
} tile;

/* One step of the depth. As many vectors of weights are live at a time as the registers have room for. */
SPECIALISED void add_products(tile *t, int rows, int panels, int set, const vec_quad *left, int lane) {
    const int width = panels * PANEL_VECTORS;
    enum { AT_ONCE = PANEL_VECTORS > 1 ? 2 : WIDEST };
    UNROLLED_FOR (int first = 0; first < WIDEST; first += AT_ONCE) {
        const int count = AT_ONCE < width ? AT_ONCE : width;
        vec weights[AT_ONCE];
        EACH_BELOW(i, count, AT_ONCE)
        weights[i] = vec_load(t->weights[(first + i) / PANEL_VECTORS] + (first + i) % PANEL_VECTORS * VEC_LANES);
        UNROLLED_FOR (int row = 0; row < rows; row++) {
            vec *sums = &t->sums[set][row][first];
            EACH_BELOW(i, count, AT_ONCE) sums[i] = add_step(sums[i], weights[i], left[row], lane);
            vec_settle(sums[0], sums[count - 1]);
        }
    }
    EACH_BELOW(panel, panels, VEC_TILE_PANELS) t->weights[panel] += TERN_PANEL;
}

SPECIALISED void add_run(const tern_panel_gemm *p, tile *t, int rows, int panels, int sets, const char *const *left,
                         int64_t at) {
    const int64_t prefetch_distance = p->prefetch_distance;
    vec_quad factors[VEC_TILE_ROWS];
    for (uint64_t quads = (uint64_t)p->runs.length / QUAD; quads; quads--, at += QUAD * sizeof(float)) {
        EACH_BELOW(panel, panels, VEC_TILE_PANELS) {
            __builtin_prefetch(t->ahead + panel * p->ahead_stride, 0, 2);
            if (VEC_TILE_PANELS == 1) {
                __builtin_prefetch(t->ahead + prefetch_distance, 0, 2);
            }
        }
        t->ahead += 2 * prefetch_distance;
        UNROLLED_FOR (int row = 0; row < rows; row++) {
            factors[row] = vec_load_quad((const float *)(left[row] + at));
        }
        UNROLLED_FOR (int lane = 0; lane < QUAD; lane++) {
            add_products(t, rows, panels, lane % sets, factors, lane);
        }
    }
    for (uint64_t rest = (uint64_t)p->runs.length % QUAD; rest; rest--, at += sizeof(float)) {
        UNROLLED_FOR (int row = 0; row < rows; row++) {
            factors[row] = vec_start_quad((const float *)(left[row] + at));
        }
        add_products(t, rows, panels, 0, factors, 0);
    }
}

#define EACH_SUM(rows)                                  \
    UNROLLED_FOR (int64_t row = 0; row < (rows); row++) \
    EACH_BELOW(i, width, WIDEST)

/* Returns how far it has fetched ahead. */
SPECIALISED const float *multiply_tile(const tern_panel_gemm *p, int64_t first, int rows, int panels,
                                       const float *ahead) {
    /* With few sums, there are several sets of them, so that no addition waits for the one before. */
    const int width = panels * PANEL_VECTORS;
    const int room = VEC_TILE_PANELS > 1 ? 2 * VEC_TILE_ROWS / (rows * panels) : VEC_TILE_ROWS / rows;
    const int sets = room >= 4 ? 4 : room >= 2 ? 2 : 1;
    const char *left[VEC_TILE_ROWS];
    tile t;
    t.ahead = ahead;
    UNROLLED_FOR (int set = 0; set < MOST_SETS; set++) {
        EACH_SUM (rows) {
            t.sums[set][row][i] = set == 0 ? vec_load(p->start + i * VEC_LANES) : vec_splat(0);
        }
    }
    EACH_BELOW(panel, panels, VEC_TILE_PANELS) t.weights[panel] = p->panel + panel * p->panel_stride;
    UNROLLED_FOR (int row = 0; row < rows; row++) {
        left[row] = tern_row_start(p, first + row);
        __asm__("" : "+r"(left[row])); /* Or clang would work each out from the one before, at every step. */
    }

    int64_t outer = 0;
    int64_t inner = 0;
    do {
        add_run(p, &t, rows, panels, sets, left, outer * p->runs.strides[0] + inner * p->runs.strides[1]);
        if (++inner < p->runs.counts[1]) {
            continue;
        }
        inner = 0;
        outer++;
    } while (outer < p->runs.counts[0]);

    vec(*sums)[WIDEST] = t.sums[0];
    UNROLLED_FOR (int set = 1; set < MOST_SETS; set++) {
        EACH_SUM (rows) {
            sums[row][i] = set < sets ? add_sums(sums[row][i], t.sums[set][row][i]) : sums[row][i];
        }
    }
#ifdef SUMS_ARE_REAL
    if (p->addend) {
        const float *addend = (const float *)p->addend + first * p->addend_stride;
        EACH_SUM (rows) {
            sums[row][i] += vec_load(addend + row * p->addend_stride + i * VEC_LANES);
        }
    }
    if (p->bounds) {
        vec low = vec_splat(p->bounds[0]);
        vec high = vec_splat(p->bounds[1]);
        EACH_SUM (rows) {
            sums[row][i] = vec_clamp(sums[row][i], low, high);
        }
    }
#endif
#ifdef REQUANTIZE
    if (p->requantizer) {
        REQUANTIZE(p, sums, first, rows);
        return t.ahead;
    }
#endif
    int64_t stride = p->result_stride;
    float *to = (float *)p->result + first * stride;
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
#define TILE_OF(count)                                        \
    case count:                                               \
        ahead = multiply_tile(p, done, count, panels, ahead); \
        break;

SPECIALISED void multiply_rows(const tern_panel_gemm *p, int panels) {
    const float *ahead = p->ahead;
    for (int64_t done = 0, rows; done < p->rows; done += rows) {
        rows = rows_of_next_tile(p->rows - done);
        switch (rows) {
            TILE_OF(1)
            TILE_OF(2)
#if VEC_TILE_ROWS > 3
            TILE_OF(3)
            TILE_OF(4)
            TILE_OF(5)
#endif
        default:
            ahead = multiply_tile(p, done, VEC_TILE_ROWS, panels, ahead);
        }
    }
}

tern_panel_kernel MULTIPLY_PANELS;

void MULTIPLY_PANELS(const tern_panel_gemm *p) {
    switch (p->panels) {
#if VEC_TILE_PANELS > 1
    case 4:
        multiply_rows(p, 4);
        break;
    case 3:
        multiply_rows(p, 3);
        break;
    case 2:
        multiply_rows(p, 2);
        break;
#endif
    default:
        multiply_rows(p, 1);
    }
}
