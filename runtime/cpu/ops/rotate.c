/* Rotary position embedding, as two maps for each member of the pairs. */
#include "cpu/task.h"

enum { FIRST = TERN_SOURCE_INPUT, SECOND, THIRD };

static tern_cpu_tensor member_of(const tern_cpu_task *task, float *data, const tern_view *view, int member) {
    tern_view own = tern_view_slice(view, task->step.params.rotate.axis, member, 1);
    data += own.offset;
    own.offset = 0;
    return (tern_cpu_tensor){data, own, NULL};
}

static tern_cpu_tensor input_member(const tern_cpu_task *task, int input, int member) {
    return member_of(task, task->in[input], in_view(task, input), member);
}

static void run(const tern_cpu_task *task) {
    for (int member = 0; member < 2; member++) {
        tern_cpu_tensor result = member_of(task, task->out[0], out_view(task, 0), member);
        const tern_program product = {1, {{.function = TERN_FN_MUL, .sources = {FIRST, SECOND}}}};
        tern_cpu_tensor kept[] = {result, input_member(task, 0, member), input_member(task, TERN_COSINES, member)};
        tern_cpu_run_map(task, &product, kept, TERN_COUNT(kept));

        const tern_program joined = {2,
                                     {{.function = TERN_FN_MUL, .sources = {SECOND, THIRD}},
                                      {.function = member == 0 ? TERN_FN_SUB : TERN_FN_ADD, .sources = {FIRST, 0}}}};
        tern_cpu_tensor turned[] = {result, result, input_member(task, 0, 1 - member),
                                    input_member(task, TERN_SINES, member)};
        tern_cpu_run_map(task, &joined, turned, TERN_COUNT(turned));
    }
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    (void)step, (void)target;
    return (tern_needs){.kernel = "vector"};
}

const tern_cpu_primitive tern_cpu_rotate = {.needs = needs, .run = run};
