/* Loading and storing TERN_PANEL adjacent values as FP32 vectors, from and to FP32, FP16 or int8. */
#ifndef TERN_ARCH_STORAGE_H
#define TERN_ARCH_STORAGE_H

#include "arch/vector.h"
#include <string.h>

enum { PANEL_VECTORS = TERN_PANEL / VEC_LANES };

#define EACH_VECTOR UNROLLED_FOR (int64_t i = 0; i < PANEL_VECTORS; i++)

/* The magic-number trick: floats near 1.5 * 2^23 are 1 apart, so adding this to a small number rounds it to an
 * integer, which is then in the low bits of the sum. */
#define ROUNDING_MAGIC 0x1.8p23F

/* Loads one vector. Int8 values are converted to floats, but not dequantised. */
SPECIALISED vec vec_load_as(tern_type type, const char *from) {
#ifdef VEC_HAS_HALVES
    if (type == TERN_FLOAT16) {
        return vec_load_halves(from);
    }
#endif
    return type == TERN_FLOAT32 ? vec_load((const float *)from) : vec_load_int8(from);
}

/* The constants of a Quantize/Dequantize pair, as vectors. */
typedef struct quantizer {
    vec scale;
    vec inverse;
    vec low; /* The bounds of x / scale, plus ROUNDING_MAGIC. */
    vec high;
} quantizer;

SPECIALISED quantizer quantizer_for(const tern_requantization *how) {
    return (quantizer){vec_splat(how->scale), vec_splat(how->inverse), vec_splat(ROUNDING_MAGIC + how->low),
                       vec_splat(ROUNDING_MAGIC + how->high)};
}

/* Gives ROUNDING_MAGIC + clamp(round(x / scale)). The zero point is not added. */
SPECIALISED vec quantize_to_low_bits(const quantizer *q, vec x) {
    return vec_clamp(vec_fma(x, q->inverse, vec_splat(ROUNDING_MAGIC)), q->low, q->high);
}

SPECIALISED void quantize_dequantize_panel(const quantizer *q, vec *x) {
    EACH_VECTOR x[i] = (quantize_to_low_bits(q, x[i]) - ROUNDING_MAGIC) * q->scale;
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

/* Reads and dequantises `count` values, from 1 to TERN_PANEL. It touches no memory past them. */
SPECIALISED void read_panel(vec *x, const char *from, tern_storage storage, int64_t count) {
    if (count == TERN_PANEL) {
        read_whole_panel(x, from, storage);
    } else if (storage.type == TERN_FLOAT32) {
        EACH_VECTOR {
            int64_t lanes = tern_min(count - i * VEC_LANES, VEC_LANES);
            x[i] = lanes > 0 ? vec_read((const float *)from + i * VEC_LANES, lanes) : vec_splat(0);
        }
    } else {
        _Alignas(64) char staging[2 * TERN_PANEL] = {0};
        ROLLED_FOR (int64_t i = 0; i < count * tern_stored_size(storage.type); i++) {
            staging[i] = from[i];
        }
        read_whole_panel(x, staging, storage);
    }
}

/* Only int8 storage uses the quantizer, which may otherwise be NULL. */
SPECIALISED void write_whole_panel(char *to, const vec *x, tern_storage storage, const quantizer *q) {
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
            vec vectors[PANEL_VECTORS];
            panel_words words;
        } rounded;
        EACH_VECTOR rounded.vectors[i] = quantize_to_low_bits(q, x[i]);
        panel_bytes quantized = __builtin_convertvector(rounded.words, panel_bytes) + (uint8_t)(int)storage.zero;
        memcpy(to, &quantized, sizeof quantized);
    }
}

/* Writes `count` values, from 1 to TERN_PANEL. It touches no memory past them. */
SPECIALISED void write_panel(char *to, const vec *x, tern_storage storage, const quantizer *q, int64_t count) {
    enum { WORD = sizeof(uint64_t) };
    if (count == TERN_PANEL) {
        write_whole_panel(to, x, storage, q);
    } else if (storage.type == TERN_FLOAT32) {
        EACH_VECTOR {
            int64_t lanes = tern_min(count - i * VEC_LANES, VEC_LANES);
            if (lanes > 0) {
                vec_write((float *)to + i * VEC_LANES, x[i], lanes);
            }
        }
    } else {
        _Alignas(64) char staging[2 * TERN_PANEL];
        int64_t bytes = count * tern_stored_size(storage.type);
        int64_t at = 0;
        write_whole_panel(staging, x, storage, q);
        ROLLED_FOR (; at + WORD <= bytes; at += WORD) {
            memcpy(to + at, staging + at, WORD);
        }
        ROLLED_FOR (; at < bytes; at++) {
            to[at] = staging[at];
        }
    }
}

#endif
