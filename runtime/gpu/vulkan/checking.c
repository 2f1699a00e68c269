/* Checks a step's tuned kernel against the plain one, on this device, since mobile drivers miscompile unusual shaders.
 *
 * The arena may be where the host cannot reach it, so a check has one buffer of its own:
 *
 *     | each operand's buffer | scratch | one variant's weights |
 */
#include "gpu/vulkan/runner.h"

#include <string.h>

static void require(tern_job *job, VkResult result) {
    if (result != VK_SUCCESS) {
        tern_stop(job, TERN_BACKEND_UNAVAILABLE, "%s while checking the kernels", tern_vulkan_result_text(result));
    }
}

void tern_vulkan_begin_checks(tern_vulkan_checker *checker) {
    const tern_plan *plan = tern_verified(checker->loading->plan);
    checker->trial = (tern_gpu_trial){.job = checker->job, .plan = plan};
    checker->moved = *plan;
    checker->moved.buffers = TERN_NEW(checker->job, tern_plan_buffer, plan->buffer_count);
    for (int i = 0; i < plan->buffer_count; i++) {
        checker->moved.buffers[i] = plan->buffers[i];
    }
}

/* Returns where the next may start. A buffer that comes twice ends up in the later place. */
static int64_t move_buffer(const tern_vulkan_checker *c, int buffer, int64_t start) {
    if (buffer == TERN_NO_BUFFER || c->moved.buffers[buffer].region == TERN_REGION_CONSTANT) {
        return start;
    }
    tern_plan_buffer *moved = &c->moved.buffers[buffer];
    moved->offset = (size_t)start;
    return start + tern_round_up((int64_t)(moved->bytes + moved->padding), TERN_GPU_ALIGNMENT);
}

/* Returns where the weights may start. */
static int64_t move_buffers(const tern_vulkan_checker *c, const tern_step *step) {
    int64_t end = 0;
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        end = move_buffer(c, step->inputs[i].buffer, end);
    }
    for (int i = 0; i < TERN_MAX_OUTPUTS; i++) {
        end = move_buffer(c, step->outputs[i].buffer, end);
    }
    return move_buffer(c, step->scratch, end);
}

static char *address_of(const tern_vulkan_checker *c, tern_gpu_span span) {
    return c->runner->check_memory.mapped + c->moved.buffers[span.buffer].offset + span.offset;
}

static void write_span(void *checker, tern_gpu_span span, const void *values) {
    memcpy(address_of(checker, span), values, (size_t)span.bytes);
}

/* Binds all but the plan's constants to the check's buffer, which then stands in for the state. */
static void rebind(const tern_gpu_program *program, const int64_t *pack_starts) {
    for (int i = 0; i < program->launch_count; i++) {
        for (int slot = 0; slot < TERN_GPU_SLOTS; slot++) {
            tern_gpu_binding *binding = &program->launches[i].bindings[slot];
            const bool is_pack = binding->space == TERN_SPACE_WEIGHTS;
            if (binding->size == 0 || (is_pack && binding->pack < program->constant_count)) {
                continue;
            }
            binding->offset += is_pack ? pack_starts[binding->pack] : 0;
            binding->space = TERN_SPACE_STATE;
        }
    }
}

/* Makes the check's buffer, with the program's own weights and the noise in it. */
static void fill_memory(tern_vulkan_checker *c, const tern_gpu_program *program, int64_t weights_start) {
    tern_vulkan_runner *r = c->runner;
    int64_t *pack_starts = TERN_NEW(c->job, int64_t, program->pack_count);
    int64_t end = weights_start;
    for (int i = program->constant_count; i < program->pack_count; i++) {
        pack_starts[i] = end;
        end += tern_round_up(program->packs[i].bytes, TERN_GPU_ALIGNMENT);
    }
    rebind(program, pack_starts);
    tern_gpu_find_hazards(program->launches, program->launch_count);

    tern_error error;
    tern_require(c->job,
                 tern_vulkan_create_buffer(&r->device, end, TERN_VULKAN_HOST_READS, "checking a kernel",
                                           &r->check_memory, &error),
                 &error);
    memset(r->check_memory.mapped, 0, (size_t)weights_start);
    for (int i = program->constant_count; i < program->pack_count; i++) {
        tern_gpu_write_pack(&program->packs[i], r->check_memory.mapped + pack_starts[i]);
    }
    tern_gpu_seed_operands(&c->trial, write_span, c);
    require(c->job, tern_vulkan_flush(&r->device, &r->check_memory));
}

/* The kernels are used once, so they are kept out of the cache, and out of reports on progress. */
static void run_once(const tern_vulkan_checker *c, const tern_gpu_program *program) {
    tern_vulkan_runner *r = c->runner;
    tern_vulkan_program *built = &r->candidates[0];
    tern_settings settings = *c->loading->settings;
    settings.cache = NULL;
    settings.progress = NULL;
    tern_loading loading = *c->loading;
    loading.settings = &settings;

    tern_error error;
    tern_require(c->job, tern_vulkan_build(r, &loading, program, &r->check_memory, built, &error), &error);
    require(c->job, tern_vulkan_submit(&r->device, built->commands.plain.parts, built->commands.plain.part_count));
    require(c->job, tern_vulkan_finish(&r->device));
    require(c->job, tern_vulkan_invalidate(&r->device, &r->check_memory));
    tern_vulkan_destroy(&r->device, built);
}

static void compute(tern_vulkan_checker *c, int index, int variant, tern_gpu_room *result) {
    const tern_step *step = &c->trial.step;
    const int64_t weights_start = move_buffers(c, step);
    const tern_gpu_program *program = tern_gpu_lower_step(c->job, &c->moved, c->program, index, step, variant);
    fill_memory(c, program, weights_start);
    run_once(c, program);

    const tern_gpu_span span = tern_gpu_span_of(step->outputs);
    tern_gpu_grow_room(c->job, result, span.bytes);
    memcpy(result->data, address_of(c, span), (size_t)span.bytes);
    tern_vulkan_destroy_buffer(&c->runner->device, &c->runner->check_memory);
}

bool tern_vulkan_variant_agrees(tern_vulkan_checker *checker, int index, int variant) {
    tern_gpu_trial *trial = &checker->trial;
    const tern_settings *settings = checker->loading->settings;
    tern_report_progress(settings, "checking kernels", index, trial->plan->step_count);
    tern_gpu_select_trial(trial, index, tern_gpu_revealing_epilogue(&trial->plan->steps[index]));
    compute(checker, index, TERN_VARIANT_PLAIN, &checker->expected);
    compute(checker, index, variant, &checker->actual);
    return tern_gpu_results_agree(trial, settings->precision, checker->expected.data, checker->actual.data);
}
