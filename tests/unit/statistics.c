/* An engine's count of its runs, and the percentiles of their latency. */
#include "support/models.h"
#include <math.h>

Test(statistics, percentiles_are_a_little_high_at_most) {
    static tern_engine engine;
    cr_assert_eq(tern_engine_statistics(&engine).p99_ms, 0);
    const double units_ms[] = {0.002, 0.37, 55};
    for (int i = 0; i < TERN_COUNT(units_ms); i++) {
        const double unit = units_ms[i];
        tern_engine_reset_statistics(&engine);
        for (int run = 0; run < 1000; run++) {
            tern_log_success(&engine.log, unit * (run * 7 % 1000 + 1)); /* Each of 1 to 1000 units. */
        }
        tern_log_failure(&engine.log);
        tern_statistics s = tern_engine_statistics(&engine);
        cr_assert(s.runs == 1001 && s.failures == 1 && s.worst_ms == 1000 * unit && s.last_ms == 994 * unit);
        cr_assert_float_eq(s.mean_ms / unit, 500.5, 1e-6);
        const double ratios[] = {s.median_ms / (500 * unit), s.p90_ms / (900 * unit), s.p99_ms / (990 * unit)};
        for (int j = 0; j < TERN_COUNT(ratios); j++) {
            cr_assert(ratios[j] >= 1 && ratios[j] <= 1.032, "%g", ratios[j]);
        }
    }
}

Test(statistics, runs_are_counted_and_refused_calls_are_not) {
    tern_engine *engine;
    tern_error error;
    uint64_t hash;
    cr_assert_eq(
        tern_engine_create_from(every_primitive, "", &(tern_engine_options){.backend = "cpu"}, &engine, &error),
        TERN_OK);
    cr_assert_eq(tern_engine_run(engine, &error), TERN_INVALID_ARGUMENT);
    for (int run = 0; run < 3; run++) {
        cr_assert_eq(run_pattern(engine, run, &hash, &error), TERN_OK);
    }
    tern_statistics s = tern_engine_statistics(engine);
    cr_assert(s.runs == 3 && s.failures == 0 && s.median_ms > 0 && s.median_ms <= s.worst_ms);
    tern_engine_destroy(engine);
}
