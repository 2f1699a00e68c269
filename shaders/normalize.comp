#version 450
#extension GL_GOOGLE_include_directive : require
// Softmax and normalisation, which both find a centre, then a spread about it. Slot 0: the data. 3: the result.
#include "common.glsl"
#include "lanes.glsl"

const int SOFTMAX = 0, LOG_SOFTMAX = 1, CENTRED = 2, UNCENTRED = 3;

void main() {
    int item = team_item(), count = item < 0 ? 0 : LENGTH;
    Place p = locate(max(item, 0));
    bool soft = KIND <= LOG_SOFTMAX;
    float centre = soft ? -INFINITY : 0.0, spread = 0.0;
    if (KIND != UNCENTRED) {
        for (int i = lane(); i < count; i += LANES) {
            float x = REAL(load0(p.offset[0] + i * ALONG0));
            centre = soft ? greater(centre, x) : centre + x;
        }
        centre = soft ? join_reals(MAXIMUM, centre) : join_reals(SUM, centre) / float(LENGTH);
    }
    for (int i = lane(); i < count; i += LANES) {
        float x = REAL(load0(p.offset[0] + i * ALONG0)) - centre;
        spread += soft ? exp(x) : x * x;
    }
    spread = join_reals(SUM, spread);
    float factor = soft ? 1.0 / spread : 1.0 / sqrt(spread / float(LENGTH) + intBitsToFloat(REALS0));
    for (int i = lane(); i < count; i += LANES) {
        float x = REAL(load0(p.offset[0] + i * ALONG0)) - centre;
        store3(p.offset[3] + i * ALONG3, BITS(KIND == LOG_SOFTMAX ? x - log(spread) : (soft ? exp(x) : x) * factor));
    }
}
