#include "base/cache.h"
#include "base/cores.h"
#include "support/graphs.h"
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

Test(types, every_half_survives_a_round_trip) {
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        uint16_t half = (uint16_t)bits;
        uint16_t back;
        double value = tern_load_real(TERN_FLOAT16, &half, 0);
        tern_store_real(TERN_FLOAT16, &back, 0, value);
        if (isnan(value) ? (half & 0x7fff) <= 0x7c00 : back != half) {
            cr_assert_fail("%#x became %g, then %#x", half, value, back);
        }
    }
    cr_assert_eq(tern_load_real(TERN_FLOAT16, &(uint16_t){0x3555}, 0), 0.333251953125);
}

Test(types, halves_round_to_even) {
    static const double cases[][2] = {{2049, 2048},      {2051, 2052}, {65519, 65504},
                                      {65520, INFINITY}, {0x1p-25, 0}, {0x1.8p-24, 0x1p-23}};
    for (int i = 0; i < TERN_COUNT(cases); i++) {
        uint16_t half;
        tern_store_real(TERN_FLOAT16, &half, 0, cases[i][0]);
        cr_expect_eq(tern_load_real(TERN_FLOAT16, &half, 0), cases[i][1]);
    }
}

static tern_shape factors_of(int64_t elements, unsigned short *seed) {
    tern_shape shape = {.rank = 1 + (int)(nrand48(seed) % 5)};
    for (int axis = 0; axis < shape.rank; elements /= shape.dims[axis++]) {
        shape.dims[axis] = axis == shape.rank - 1 ? elements : 1 + nrand48(seed) % 6;
        while (elements % shape.dims[axis]) {
            shape.dims[axis]--;
        }
    }
    return shape;
}

Test(views, a_reshape_that_succeeds_names_the_same_elements) {
    unsigned short seed[3] = {1, 2, 3};
    int successes = 0;
    for (int round = 0; round < 3000; round++) {
        tern_shape from = factors_of(72, seed);
        tern_shape to = factors_of(72, seed);
        tern_view view = tern_view_dense(&from);
        tern_view reshaped;
        cr_assert(tern_view_reshape(&view, &to, &reshaped));
        view.strides[nrand48(seed) % from.rank] *= nrand48(seed) % 4 - 1;
        if (!tern_view_reshape(&view, &to, &reshaped)) {
            continue;
        }
        successes++;
        for (int i = 0; i < 72; i++) {
            if (tern_view_offset(&view, tern_index_at(&from, i).at) !=
                tern_view_offset(&reshaped, tern_index_at(&to, i).at)) {
                cr_assert_fail("round %d, element %d", round, i);
            }
        }
    }
    cr_assert(successes > 500 && successes < 2900);
}

Test(cores, lists) {
    cpu_set_t cores;
    cr_assert(tern_cores_parse(" 0, 3 - 5", &cores));
    cr_assert(CPU_COUNT(&cores) == 4 && CPU_ISSET(0, &cores) && CPU_ISSET(5, &cores));
    const char *bad[] = {"", "1,", "5-3", "-1", "0 1", "a", "99999999999999999999"};
    for (int i = 0; i < TERN_COUNT(bad); i++) {
        cr_expect_not(tern_cores_parse(bad[i], &cores), "'%s'", bad[i]);
    }
}

Test(errors, hold_no_control_characters) {
    tern_error error;
    tern_set_error(&error, TERN_MODEL_REFUSED, "'%s'", "a\033[2J\n\xc2\x9b\xc3\xa9");
    cr_assert_str_eq(error.message, "'a?[2J???\xc3\xa9'");
}

Test(cache, saving_a_cache_does_not_undo_what_another_has_saved) {
    char path[] = "/tmp/tern-cache-XXXXXX";
    close(mkstemp(path));
    tern_cache early = {0};
    tern_cache late = {0};
    tern_cache_store(&late, 1, (tern_bytes){(const uint8_t *)"old", 3});
    cr_assert_eq(tern_cache_save(&late, path), 0);
    tern_cache_load(&early, path);
    tern_cache_store(&late, 1, (tern_bytes){(const uint8_t *)"newer", 5});
    cr_assert_eq(tern_cache_save(&late, path), 0);
    tern_cache_store(&early, 2, (tern_bytes){(const uint8_t *)"mine", 4});
    cr_assert_eq(tern_cache_save(&early, path), 0);

    tern_cache_load(&late, path);
    cr_assert_eq(tern_cache_find(&late, 1).size, 5);
    cr_assert_eq(tern_cache_find(&late, 2).size, 4);
    tern_cache_free(&early);
    tern_cache_free(&late);
    unlink(path);
}
