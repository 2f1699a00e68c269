#include "cases.h"
#include "checks.h"
#include "common/output.h"
#include "common/process.h"
#include "engine/choice.h"

/* Runs the built-in classifier. Its engine stays, so that a GPU's context and compiled kernels serve the later checks.
 * A software driver must not stand in for a dead GPU. */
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
    add_result(
        r, "device", excused ? SKIPPED : FAILED,
        required && !tern_is_named(args->engine.backend)
            ? format_text("%s. It is the profile's first back end; on a board without it, give --board or --backend",
                          error.message)
            : error.message);
    tern_engine_destroy(engine);
    return NULL;
}

/* A failure counts as a yes, so that the cases report it. */
static bool computes_in_fp16(tern_engine_options options) {
    tern_engine *engine = NULL;
    tern_error error;
    options.precision = TERN_PRECISION_FP16;
    run_trial(&(trial_case){"", case_classifier, TERN_OP_CONV}, 0, &options, &(trial_totals){0}, &engine, &error);
    bool does = !engine || tern_engine_describe(engine)->precision == TERN_PRECISION_FP16;
    tern_engine_destroy(engine);
    return does;
}

static void test_backend(results *r, const arguments *args, tern_device_kind kind, bool is_first) {
    tern_engine_options own = args->engine;
    own.backend = r->backend = tern_device_kind_name(kind);
    if (!own.cache_path) {
        own.cache_data = "";
    }
    tern_engine_options plain = own; /* Without what is about the user's model. */
    plain.shape_count = plain.output_count = plain.row_capacity = 0;
    tern_engine *classifier = open_backend(r, args, plain, is_first);
    if (!classifier) {
        return;
    }
    size_t size;
    const void *cache = tern_engine_cache(classifier, &size);
    plain.cache_path = NULL;
    plain.cache_data = cache;
    plain.cache_size = size;
    if (!own.cache_path) {
        own.cache_data = cache;
        own.cache_size = size;
    }

    if (!args->model_only) {
        check_cases(r, &plain, kind != TERN_DEVICE_CPU || computes_in_fp16(plain), args->thorough);
        check_wrong_device(r, classifier);
    }
    tern_engine *users = args->operands[0] ? check_model(r, args, &own) : NULL;
    if (args->soak && is_first && (users || !args->operands[0])) {
        soak(r, users ? users : classifier, args->soak);
    }
    tern_engine_destroy(users);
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
