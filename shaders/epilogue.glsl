// Slot 1 holds the bias at PLACES0, in FP32 and padded to four. Slot 2: the residual. 3: the result.
#include "functions.glsl"

void finish(vec4 sum, int bias_index, int residual_at, int result_at, int count) {
    vec4 residual = BIT(OPTIONAL, 2) ? REAL(read2(residual_at, count)) : vec4(0);
    if (HAS_BIAS != 0) sum += REAL(quads1[PLACES0 + bias_index >> 2]);
    if (BIT(OPTIONAL, 2) && RESIDUAL_LAST == 0) sum += residual;
    sum = activate(ACTIVATION, sum, vec4(intBitsToFloat(REALS0)), vec4(intBitsToFloat(REALS1)));
    write3(result_at, BITS(BIT(OPTIONAL, 2) && RESIDUAL_LAST != 0 ? sum + residual : sum), count);
}
