/* Checks the engine's options, finds the board's profile, and settles the back ends, cores and threads to use. */
#include "engine/choice.h"

#include "cpu/backend.h"
#include "engine/machine.h"
#include "gpu/cuda/backend.h"
#include "gpu/vulkan/backend.h"
#include "tern/vision.h"
#include <string.h>

const tern_backend *tern_backend_of(tern_device_kind kind) {
#ifdef TERN_CUDA
    if (kind == TERN_DEVICE_CUDA) {
        return &tern_cuda_backend;
    }
#endif
#ifdef TERN_VULKAN
    if (kind == TERN_DEVICE_VULKAN) {
        return &tern_vulkan_backend;
    }
#endif
    return kind == TERN_DEVICE_CPU ? &tern_cpu_backend : NULL;
}

static bool is_list(const void *items, int count) {
    return count == 0 || (count > 0 && items);
}

/* Returns what is wrong, or NULL. */
static const char *check_plan_shapes(const tern_plan_shapes *plan, const tern_vision *vision) {
    if (!is_list(plan->shapes, plan->shape_count)) {
        return "a plan's shapes does not match its shape_count";
    }
    if (plan->frames && (!vision || vision->frame_count == 0)) {
        return "a plan has frames, but vision has none for them to replace";
    }
    return plan->most_batch < 0 || plan->most_batch > TERN_MAX_BATCH ? "a plan's most_batch must be from 0 to 256"
                                                                     : NULL;
}

/* Of several problems, the last one found is reported. */
tern_status tern_check_options(const tern_engine_options *options, tern_error *error) {
    const char *problem = NULL;
    if (options->board && options->board_text) {
        problem = "give board or board_text, not both";
    }
    if ((unsigned)options->precision > TERN_PRECISION_FP16) {
        problem = "precision is not a tern_precision";
    }
    if (options->threads < 0 || options->threads > TERN_MAX_THREADS) {
        problem = "threads must be from 0 to 256";
    }
    if ((unsigned)options->gpu_priority > TERN_PRIORITY_HIGH) {
        problem = "gpu_priority is not a tern_priority";
    }
    if ((unsigned)options->cudnn > TERN_CUDNN_FORCE) {
        problem = "cudnn is not a tern_cudnn_use";
    }
    if ((unsigned)options->tuning > TERN_TUNING_PLAIN) {
        problem = "tuning is not a tern_tuning";
    }
    if (options->row_capacity < 0) {
        problem = "row_capacity must not be negative";
    }
    if (!is_list(options->shapes, options->shape_count)) {
        problem = "shapes does not match shape_count";
    }
    if (!is_list(options->outputs, options->output_count)) {
        problem = "outputs does not match output_count";
    }
    if (!is_list(options->states, options->state_count)) {
        problem = "states does not match state_count";
    }
    for (int i = 0; i < options->state_count && !problem; i++) {
        if (!options->states[i].input || !options->states[i].source) {
            problem = "a state needs an input and a source";
        }
    }
    if (!is_list(options->fp32_nodes, options->fp32_node_count)) {
        problem = "fp32_nodes does not match fp32_node_count";
    }
    if (!is_list(options->constants, options->constant_count)) {
        problem = "constants does not match constant_count";
    }
    for (int i = 0; i < options->constant_count && !problem; i++) {
        const tern_constant_input *constant = &options->constants[i];
        if (!constant->name || !constant->data || !tern_type_size(constant->type) ||
            !tern_shape_fits(&constant->shape)) {
            problem = "a constant needs a name, a type, a shape and data";
        }
    }
    const tern_vision *vision = options->vision;
    if (vision && !is_list(vision->frames, vision->frame_count)) {
        problem = "frames does not match frame_count";
    }
    if (options->most_batch < 0 || options->most_batch > TERN_MAX_BATCH) {
        problem = "most_batch must be from 0 to 256";
    }
    if (!is_list(options->more_plans, options->more_plan_count) || options->more_plan_count >= TERN_MAX_PLANS) {
        problem = "more_plans does not match more_plan_count, which may be at most 63";
    }
    for (int i = 0; i < options->more_plan_count && !problem; i++) {
        problem = check_plan_shapes(&options->more_plans[i], vision);
    }
    return problem ? tern_fail(error, TERN_INVALID_ARGUMENT, "in the engine's options, %s", problem) : TERN_OK;
}

bool tern_is_named(const char *name) {
    return name && strcasecmp(name, "auto") != 0;
}

static tern_status find_board(const tern_engine_options *options, tern_choice *choice, tern_error *error) {
    choice->how_known = NULL;
    if (options->board_text) {
        return tern_board_parse(options->board_text, strlen(options->board_text), "board_text", &choice->board, error);
    }
    if (tern_is_named(options->board)) {
        return tern_board_find(options->board, &choice->board, error);
    }
    bool may_use_cuda = !tern_is_named(options->backend) || strcasecmp(options->backend, "cuda") == 0;
    return tern_recognise_board(may_use_cuda, &choice->board, &choice->how_known, error);
}

/* A thread on a little core holds the others back. But a caller who asks for more threads than there are big cores has
 * chosen otherwise. */
static void keep_to_big_cores(const tern_engine_options *options, tern_choice *choice) {
    tern_settings *settings = &choice->settings;
    if (choice->board.uses_all_cores || options->plan_only) {
        return;
    }
    const cpu_set_t big = tern_big_cores("", &settings->cores);
    const int threads = options->threads ? options->threads : choice->board.threads;
    if (!CPU_EQUAL(&big, &settings->cores) && threads <= CPU_COUNT(&big)) {
        settings->cores = big;
        settings->pinned = true;
    }
}

static tern_status choose_cores(const tern_engine_options *options, tern_choice *choice, tern_error *error) {
    tern_settings *settings = &choice->settings;
    settings->cores = choice->board.cores;
    if (options->cores && !tern_cores_parse(options->cores, &settings->cores)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "cores is '%s', but must be a list such as 0,3-5",
                         options->cores);
    }
    settings->pinned = CPU_COUNT(&settings->cores) > 0;

    /* The caller's own list stands as given, since the calling thread may itself be pinned elsewhere. */
    cpu_set_t allowed;
    if (!options->cores && sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        if (!options->plan_only) {
            CPU_AND(&settings->cores, &settings->cores, &allowed);
        }
        /* If the profile was only detected and none of its cores is allowed, the caller's affinity wins. */
        if (choice->how_known && CPU_COUNT(&settings->cores) == 0) {
            settings->pinned = false;
        }
        if (!settings->pinned) {
            settings->cores = allowed;
            keep_to_big_cores(options, choice);
        }
    }
    int cores = CPU_COUNT(&settings->cores);
    if (settings->pinned && cores == 0) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "this thread may not run on any of the cores that profile '%s' lists; "
                         "name others in the options, or use another profile",
                         choice->board.name);
    }
    if (options->plan_only) {
        cores = !settings->pinned && settings->hardware.core_count > 0 ? settings->hardware.core_count : cores;
        settings->is_in_order = (settings->hardware.cpu_features & TERN_CPU_IN_ORDER) != 0;
    } else {
        cores = (int)tern_min(cores, tern_cores_quota(""));
        settings->is_in_order = tern_cores_are_in_order("", &settings->cores);
    }
    int most = choice->board.threads ? choice->board.threads : TERN_MAX_THREADS;
    settings->threads = options->threads ? options->threads : (int)tern_clamp(cores, 1, most);
    return TERN_OK;
}

tern_status tern_choose(const tern_engine_options *options, tern_choice *choice, tern_error *error) {
    TERN_TRY(tern_check_options(options, error));
    tern_board *board = &choice->board;
    bool named = tern_is_named(options->backend);
    TERN_TRY(find_board(options, choice, error));
    if (named) {
        board->backend_count = 1;
        if (!tern_backend_kind(options->backend, strlen(options->backend), &board->backends[0])) {
            return tern_fail(error, TERN_INVALID_ARGUMENT,
                             "there is no back end '%s'; choose auto, cpu, cuda or vulkan", options->backend);
        }
    }
    if (options->memory_limit) {
        board->memory_budget = options->memory_limit;
    }
    choice->settings = (tern_settings){.precision = options->precision,
                                       .named = named,
                                       .reads_arena = options->keep_inner_tensors,
                                       .xnnpack_only = board->xnnpack_only,
                                       .times_convolutions = board->times_convolutions,
                                       .priority = options->gpu_priority,
                                       .cudnn = options->cudnn ? options->cudnn : board->cudnn,
                                       .hardware = board->hardware,
                                       .tuning = options->tuning,
                                       .progress = options->progress,
                                       .progress_context = options->progress_context,
                                       .background = options->background || options->cores};
    return choose_cores(options, choice, error);
}
