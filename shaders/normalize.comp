// Softmax, log-softmax, layer norm and RMS norm. A team of threads makes up to three passes over a line: to find its
// centre, to find its spread about that, and to write the results.
//
//                   centre     spread                          result, where d = x - centre
//     softmax       maximum    sum of exp(d)                   exp(d) / spread
//     log-softmax   maximum    sum of exp(d)                   d - log(spread)
//     layer norm    mean       sqrt(mean of d^2 + epsilon)     d / spread * scale + shift
//     RMS norm      0          sqrt(mean of d^2 + epsilon)     d / spread * scale + shift
#include "functions.glsl"
#include "space.glsl"
#include "teams.glsl"

void run() {
    Team team = own_team();
    Place here = locate(team.line, TERN_GPU_AXES);
    int count = team.has_work ? p.lines.size : 0;
    int source_at = offset_of(source, here);
    int result_at = offset_of(result, here);
    bool is_softmax = p.kind == TERN_SOFTMAX || p.kind == TERN_LOG_SOFTMAX;
    float centre = is_softmax ? -INFINITY : 0.0F;
    float spread = 0.0F;
    if (p.kind != TERN_RMS_NORM) {
        for (int i = team.lane; i < count; i += team.lanes) {
            float x = load_real(source, source_at + i * p.source.line_stride);
            centre = is_softmax ? max_or_nan(centre, x) : centre + x;
        }
        centre = join_reals(team, is_softmax ? TERN_REDUCE_MAX : TERN_REDUCE_SUM, centre);
        if (!is_softmax) {
            centre = divide(centre, float(p.lines.size));
        }
    }

    for (int i = team.lane; i < count; i += team.lanes) {
        float x = load_real(source, source_at + i * p.source.line_stride) - centre;
        spread += is_softmax ? exp(x) : x * x;
    }
    spread = join_reals(team, TERN_REDUCE_SUM, spread);
    if (!is_softmax) {
        spread = sqrt(spread / float(p.lines.size) + p.epsilon);
    }

    float factor = p.kind == TERN_LOG_SOFTMAX ? logarithm(spread) : 1.0F / spread;
    for (int i = team.lane; i < count; i += team.lanes) {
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
