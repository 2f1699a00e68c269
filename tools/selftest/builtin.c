/* The checks that need no files: the cases of cases.h, and the refusal of a buffer on the wrong device. */
#include "cases.h"
#include "checks.h"
#include "common/output.h"
#include "plan/plan.h"
#include <string.h>

static const struct row {
    trial_case what;
    int seeds;
    int quick_seeds;
} rows[] = {
#define ROW(name, primitive, seeds, quick_seeds) {{#name, case_##name, TERN_OP_##primitive}, seeds, quick_seeds},
    TRIAL_CASES(ROW)};

/* A seed counts only if the case's primitive ran, which it may not on an empty tensor. */
static tern_status run_seeds(const struct row *row, int64_t wanted, const tern_engine_options *options,
                             tern_error *error) {
    int counted = 0;
    for (int i = 1; i <= row->seeds && counted < wanted; i++) { /* Seed 0 is often the largest, so it comes last. */
        trial_totals totals = {0};
        TERN_TRY(run_trial(&row->what, i % row->seeds, options, &totals, NULL, error));
        if (totals.wanted_steps > 0) {
            counted++;
        }
    }
    return counted ? TERN_OK
                   : tern_fail(error, TERN_INTERNAL_ERROR, "no seed ran %s", tern_op_name(row->what.primitive));
}

static int64_t seeds_wanted(const struct row *row, bool is_fp16, bool thorough) {
    if (thorough) {
        return tern_min(row->seeds, is_fp16 ? 8 : 48);
    }
    return tern_min(row->quick_seeds, is_fp16 ? 1 : 2);
}

void check_cases(results *r, const tern_engine_options *given, bool has_fp16, bool thorough) {
    tern_engine_options options = *given;
    const int precisions = has_fp16 ? 2 : 1;
    for (int pass = 0; pass < precisions; pass++) {
        const bool is_fp16 = pass == 1;
        options.precision = is_fp16 ? TERN_PRECISION_FP16 : TERN_PRECISION_FP32;
        for (const struct row *row = rows; row < rows + TERN_COUNT(rows); row++) {
            int64_t wanted = seeds_wanted(row, is_fp16, thorough);
            bool has_half_kernels = tern_op_is_dense(row->what.primitive) || row->what.primitive == TERN_OP_ATTENTION;
            if (!wanted || (is_fp16 && !has_half_kernels)) {
                continue;
            }
            tern_error error;
            char name[64] = "";
            tern_append(name, sizeof name, "%s%s", row->what.name, is_fp16 ? ", fp16" : "");
            add_status(r, name, run_seeds(row, wanted, &options, &error), &error);
        }
    }
}

void check_wrong_device(results *r, tern_engine *engine) {
    const tern_tensor_info *input = tern_engine_input(engine, 0);
    tern_device own = tern_engine_describe(engine)->device;
    tern_buffer buffer = {.device = {own.kind == TERN_DEVICE_CPU ? TERN_DEVICE_CUDA : TERN_DEVICE_CPU, 0},
                          .address = &buffer,
                          .size = input->bound_bytes};
    tern_error error;
    bool refused = tern_engine_bind_input(engine, 0, &buffer, &error) == TERN_INVALID_ARGUMENT &&
                   strstr(error.message, tern_device_text(own).text) &&
                   strstr(error.message, tern_device_text(buffer.device).text);
    add_result(r, "wrong device refused", refused ? PASSED : FAILED,
               refused ? "" : "a buffer on another device was not refused with the names of both");
}
