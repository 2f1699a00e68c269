/* Small arithmetic that every layer needs. */
#ifndef TERN_BASE_UTIL_H
#define TERN_BASE_UTIL_H

#include <stdint.h>

#define TERN_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define TERN_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

static inline int64_t tern_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}
static inline int64_t tern_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}
static inline int64_t tern_clamp(int64_t x, int64_t low, int64_t high) {
    return tern_max(low, tern_min(x, high));
}
static inline int64_t tern_divide_up(int64_t x, int64_t unit) {
    return (x + unit - 1) / unit;
}
static inline int64_t tern_round_up(int64_t x, int64_t unit) {
    return tern_divide_up(x, unit) * unit;
}

#endif
