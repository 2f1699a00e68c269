// Softmax and normalisation, which both find a line's centre, then its spread about that, and then scale it.
#include "functions.glsl"
#include "space.glsl"
#include "teams.glsl"

void run() {
    Team us = own_team();
    Place here = locate(us.line, TERN_GPU_AXES);
    int count = us.has_work ? p.lines.size : 0, source_at = offset_of(source, here),
        result_at = offset_of(result, here);
    bool soft = p.kind == TERN_SOFTMAX || p.kind == TERN_LOG_SOFTMAX;
    float centre = soft ? -INFINITY : 0.0F, spread = 0.0F;
    if (p.kind != TERN_RMS_NORM) {
        for (int i = us.lane; i < count; i += us.lanes) {
            float x = load_real(source, source_at + i * p.source.line_stride);
            centre = soft ? max_or_nan(centre, x) : centre + x;
        }
        centre = join_reals(us, soft ? TERN_REDUCE_MAX : TERN_REDUCE_SUM, centre);
        if (!soft) {
            centre = divide(centre, float(p.lines.size));
        }
    }

    for (int i = us.lane; i < count; i += us.lanes) {
        float x = load_real(source, source_at + i * p.source.line_stride) - centre;
        spread += soft ? exp(x) : x * x;
    }
    spread = join_reals(us, TERN_REDUCE_SUM, spread);
    if (!soft) {
        spread = sqrt(spread / float(p.lines.size) + p.epsilon);
    }

    float factor = p.kind == TERN_LOG_SOFTMAX ? logarithm(spread) : 1.0F / spread;
    for (int i = us.lane; i < count; i += us.lanes) {
        float x = load_real(source, source_at + i * p.source.line_stride) - centre;
        if (p.kind == TERN_SOFTMAX) {
            x = exp(x);
        }
        x = p.kind == TERN_LOG_SOFTMAX ? x - factor : x * factor;
        if (is_present(scale)) {
            x *= load_real(scale, i);
        }
        if (is_present(shift)) {
            x += load_real(shift, i);
        }
        store(result, result_at + i * p.result.line_stride, BITS(x));
    }
}
