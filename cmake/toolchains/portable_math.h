/* Included ahead of tern's sources, and XNNPACK's operators, in a cross build. An old glibc's macros call functions
 * that musl lacks. */
#include <math.h>

#undef isnan
#undef isinf
#undef isfinite
#undef isnormal
#undef signbit
#define isnan(x) __builtin_isnan(x)
#define isinf(x) __builtin_isinf(x)
#define isfinite(x) __builtin_isfinite(x)
#define isnormal(x) __builtin_isnormal(x)
#define signbit(x) __builtin_signbit(x)
