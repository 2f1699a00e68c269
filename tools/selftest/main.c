/* tern-selftest: runs the checks of checks.h on each back end of the board's profile. */
#include "cases.h"
#include "checks.h"
#include "common/output.h"
#include "common/process.h"
#include "engine/choice.h"
#include "engine/engine.h"

/* Opens a back end by running the built-in classifier. The engine is returned, so that a GPU's context and compiled
 * kernels serve the later checks. A software driver counts only if the back end was named, since it would hide a
 * dead GPU. */
static tern_engine *open_backend(results *r, const arguments *args, tern_engine_options options, bool required) {
    tern_engine *engine = NULL;
    tern_error error;
    options.precision = TERN_PRECISION_FP32;
    tern_status status =
        run_trial(&(trial_case){"", case_classifier, TERN_OP_CONV}, 0, &options, &(trial_totals){0}, &engine, &error);
    const tern_engine_info *info = engine ? tern_engine_describe(engine) : NULL;
    if (info && info->software_gpu && !tern_is_named(args->engine.backend)) {
        status = tern_fail(&error, TERN_BACKEND_UNAVAILABLE, "there is only %s", info->device_name);
    }
    if (info && status == TERN_OK) {
        add_result(r, "device", PASSED,
                   format_text("%s%s%s", info->device_name, *info->details ? "; " : "", info->details));
        return engine;
    }
    bool excused = status == TERN_BACKEND_UNAVAILABLE && !required;
    const char *message = error.message;
    if (required && !tern_is_named(args->engine.backend)) {
        message = format_text(
            "%s. It is the profile's first back end; on a board without it, give --board or --backend", error.message);
    }
    add_result(r, "device", excused ? SKIPPED : FAILED, message);
    tern_engine_destroy(engine);
    return NULL;
}

/* Whether the back end honours a request for FP16. A failure counts as a yes, so that the FP16 cases run and report
 * it. */
static bool computes_in_fp16(tern_engine_options options) {
    tern_engine *engine = NULL;
    tern_error error;
    options.precision = TERN_PRECISION_FP16;
    run_trial(&(trial_case){"", case_classifier, TERN_OP_CONV}, 0, &options, &(trial_totals){0}, &engine, &error);
    bool is_fp16 = !engine || tern_engine_describe(engine)->precision == TERN_PRECISION_FP16;
    tern_engine_destroy(engine);
    return is_fp16;
}

static void test_backend(results *r, const arguments *args, tern_device_kind kind, bool is_first) {
    tern_engine_options model_options = args->engine;
    r->backend = tern_device_kind_name(kind);
    model_options.backend = r->backend;
    if (!model_options.cache_path) {
        model_options.cache_data = "";
    }
    tern_engine_options builtin_options = model_options; /* Without the options that are about the user's model. */
    builtin_options.shape_count = 0;
    builtin_options.output_count = 0;
    builtin_options.row_capacity = 0;
    tern_engine *classifier = open_backend(r, args, builtin_options, is_first);
    if (!classifier) {
        return;
    }
    /* With no file to add to, the later engines start from the classifier's cache, so that its kernels are compiled
     * only once. */
    if (!model_options.cache_path || classifier->cache_warning[0]) {
        builtin_options.cache_path = NULL;
        builtin_options.cache_data = tern_engine_cache(classifier, &builtin_options.cache_size);
    }
    if (!model_options.cache_path) {
        model_options.cache_data = builtin_options.cache_data;
        model_options.cache_size = builtin_options.cache_size;
    }

    if (!args->model_only) {
        check_cases(r, &builtin_options, kind != TERN_DEVICE_CPU || computes_in_fp16(builtin_options), args->thorough);
        check_wrong_device(r, classifier);
    }
    tern_engine *model_engine = args->operands[0] ? check_model(r, args, &model_options) : NULL;
    if (args->soak && is_first && (model_engine || !args->operands[0])) {
        soak(r, model_engine ? model_engine : classifier, args->soak);
    }
    tern_engine_destroy(model_engine);
    tern_engine_destroy(classifier);
}

static void selftest(const arguments *args) {
    if (!args->operands[0] && (args->record || args->model_only || args->data || args->tolerance)) {
        quit(EXIT_BAD_USAGE, "--record, --model-only, --data and --tolerance need a model; see 'tern-selftest --help'");
    }
    if (args->input_count && !args->record) {
        quit(EXIT_BAD_USAGE, "--input goes with --record");
    }
    if (args->record) {
        record_data_set(args);
        return;
    }
    tern_choice choice;
    tern_error error;
    check(tern_choose(&args->engine, &choice, &error), &error);
    results r = begin_results(args->json, choice.board.name);
    for (int i = 0; i < choice.board.backend_count; i++) {
        test_backend(&r, args, choice.board.backends[i], i == 0);
    }
    if (!finish_results(&r)) {
        quit(EXIT_FAILED, "the self-test failed");
    }
}

static const command selftest_command = {
    "tern-selftest",
    SELFTEST,
    "[MODEL]",
    "",
    "Tells a good unit from a bad one. On each back end of the board's profile, it checks every primitive and three\n"
    "small networks against plain reference loops. With a model, it checks that too, against the folders\n"
    "test_data_set_0 and so on beside it. It exits with 1 if anything fails, or the profile's first back end is "
    "missing.",
    selftest};

int main(int argc, char **argv) {
    begin_process();
    arguments args = parse_arguments(&selftest_command, argc, argv);
    selftest(&args);
    finish_printing();
    return 0;
}
