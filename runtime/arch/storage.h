/* Reading and writing a panel's width of values, in any format. */
#ifndef TERN_ARCH_STORAGE_H
#define TERN_ARCH_STORAGE_H

#include "arch/vector.h"
#include <string.h>

enum { WIDTH = TERN_PANEL / VEC_LANES };

#define EACH_VECTOR UNROLLED_FOR (int64_t i = 0; i < WIDTH; i++)

/* Adding this rounds a small number to a whole one, which is then in the low bits. */
#define PUSHER 0x1.8p23F

/* Levels are read as integers. */
SPECIALISED vec vec_load_as(tern_type type, const char *from) {
#ifdef VEC_HAS_HALVES
    if (type == TERN_FLOAT16) {
        return vec_load_halves(from);
    }
#endif
    return type == TERN_FLOAT32 ? vec_load((const float *)from) : vec_load_int8(from);
}

/* A rounding's constants. */
typedef struct rounder {
    vec scale, inverse, low, high;
} rounder;

SPECIALISED rounder rounder_for(const tern_rounding *how) {
    return (rounder){vec_splat(how->scale), vec_splat(how->inverse), vec_splat(PUSHER + how->low),
                     vec_splat(PUSHER + how->high)};
}

SPECIALISED vec pushed_steps(const rounder *r, vec x) {
    return vec_clamp(vec_fma(x, r->inverse, vec_splat(PUSHER)), r->low, r->high);
}

SPECIALISED void round_panel(const rounder *r, vec *x) {
    EACH_VECTOR x[i] = (pushed_steps(r, x[i]) - PUSHER) * r->scale;
}

SPECIALISED void read_whole_panel(vec *x, const char *from, tern_storage storage) {
    if (storage.type == TERN_FLOAT32) {
        EACH_VECTOR x[i] = vec_load((const float *)from + i * VEC_LANES);
    } else if (storage.type == TERN_FLOAT16) {
        EACH_VECTOR x[i] = vec_load_as(TERN_FLOAT16, from + 2 * i * VEC_LANES);
    } else {
        EACH_VECTOR x[i] = (vec_load_int8(from + i * VEC_LANES) - storage.zero) * storage.scale;
    }
}

/* `count` is from 1 to TERN_PANEL. */
SPECIALISED void read_panel(vec *x, const char *from, tern_storage storage, int64_t count) {
    if (count == TERN_PANEL) {
        read_whole_panel(x, from, storage);
    } else if (storage.type == TERN_FLOAT32) {
        EACH_VECTOR {
            int64_t lanes = tern_min(count - i * VEC_LANES, VEC_LANES);
            x[i] = lanes > 0 ? vec_read((const float *)from + i * VEC_LANES, lanes) : vec_splat(0);
        }
    } else {
        _Alignas(64) char whole[2 * TERN_PANEL] = {0};
        ROLLED_FOR (int64_t i = 0; i < count * tern_stored_size(storage.type); i++) {
            whole[i] = from[i];
        }
        read_whole_panel(x, whole, storage);
    }
}

/* To levels, the values are rounded by `r` on the way. */
SPECIALISED void write_whole_panel(char *to, const vec *x, tern_storage storage, const rounder *r) {
    typedef uint32_t panel_words __attribute__((vector_size(4 * TERN_PANEL)));
    typedef uint8_t panel_bytes __attribute__((vector_size(TERN_PANEL)));
    if (storage.type == TERN_FLOAT32) {
        EACH_VECTOR vec_store((float *)to + i * VEC_LANES, x[i]);
#ifdef VEC_HAS_HALVES
    } else if (storage.type == TERN_FLOAT16) {
        EACH_VECTOR vec_store_halves(to + 2 * i * VEC_LANES, x[i]);
#endif
    } else {
        union {
            vec vectors[WIDTH];
            panel_words words;
        } steps;
        EACH_VECTOR steps.vectors[i] = pushed_steps(r, x[i]);
        panel_bytes levels = __builtin_convertvector(steps.words, panel_bytes) + (uint8_t)(int)storage.zero;
        memcpy(to, &levels, sizeof levels);
    }
}

SPECIALISED void write_panel(char *to, const vec *x, tern_storage storage, const rounder *r, int64_t count) {
    enum { WORD = sizeof(uint64_t) };
    if (count == TERN_PANEL) {
        write_whole_panel(to, x, storage, r);
    } else if (storage.type == TERN_FLOAT32) {
        EACH_VECTOR {
            int64_t lanes = tern_min(count - i * VEC_LANES, VEC_LANES);
            if (lanes > 0) {
                vec_write((float *)to + i * VEC_LANES, x[i], lanes);
            }
        }
    } else {
        _Alignas(64) char whole[2 * TERN_PANEL];
        int64_t bytes = count * tern_stored_size(storage.type);
        int64_t at = 0;
        write_whole_panel(whole, x, storage, r);
        ROLLED_FOR (; at + WORD <= bytes; at += WORD) {
            memcpy(to + at, whole + at, WORD);
        }
        ROLLED_FOR (; at < bytes; at++) {
            to[at] = whole[at];
        }
    }
}

#endif
