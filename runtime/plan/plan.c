/* Questions about a plan that the planner, the verifier and the back ends share: whether a view has a layout, when each
 * buffer is live (liveness analysis), and whether a step may work in place. */
#include "plan/plan.h"

bool tern_layout_accepts(tern_layout layout, const tern_view *view, tern_order order) {
    int last = view->shape.rank - 1;
    switch (layout) {
    case TERN_LAYOUT_ANY:
        return true;
    case TERN_LAYOUT_GAPLESS:
        return tern_view_is_dense(view, order);
    case TERN_LAYOUT_DENSE:
        return tern_view_is_dense(view, TERN_ROW_MAJOR);
    case TERN_LAYOUT_ROWS:
        return tern_view_row_stride(view) != 0;
    case TERN_LAYOUT_LINES:
        return view->strides[last] == 1 || view->shape.dims[last] == 1;
    case TERN_LAYOUT_PIXELS:
        return tern_view_pixel_stride(view) != 0;
    case TERN_LAYOUT_PIXELS_OR_LINES:
        return tern_layout_accepts(TERN_LAYOUT_PIXELS, view, order) ||
               tern_layout_accepts(TERN_LAYOUT_LINES, view, order);
    default:
        return false;
    }
}

static void extend_lifetime(tern_lifetime *lifetimes, int buffer, int step) {
    if (buffer == TERN_NO_BUFFER) {
        return;
    }
    if (lifetimes[buffer].first < 0) {
        lifetimes[buffer].first = step;
    }
    lifetimes[buffer].last = step;
}

tern_lifetime *tern_plan_lifetimes(tern_job *job, const tern_plan *plan) {
    tern_lifetime *lifetimes = TERN_NEW(job, tern_lifetime, plan->buffer_count);
    for (int i = 0; i < plan->buffer_count; i++) {
        lifetimes[i] = (tern_lifetime){-1, -1};
    }
    for (int i = 0; i < plan->step_count; i++) {
        const tern_step *step = &plan->steps[i];
        for (int j = 0; j < TERN_MAX_INPUTS; j++) {
            extend_lifetime(lifetimes, step->inputs[j].buffer, i);
        }
        for (int j = 0; j < TERN_MAX_OUTPUTS; j++) {
            extend_lifetime(lifetimes, step->outputs[j].buffer, i);
        }
        extend_lifetime(lifetimes, step->scratch, i);
    }
    for (int i = 0; i < plan->port_count; i++) {
        if (plan->buffers[i].region == TERN_REGION_OUTPUT) {
            lifetimes[i].last = plan->step_count - 1;
        }
    }
    for (int i = 0; i < plan->tensor_count; i++) {
        lifetimes[plan->tensors[i].operand.buffer].last = plan->step_count;
    }
    return lifetimes;
}

bool tern_step_may_overwrite(const tern_plan *plan, int step, int input, const tern_lifetime *lifetimes) {
    const tern_step *s = &plan->steps[step];
    int from = s->inputs[input].buffer;
    int to = s->outputs[0].buffer;
    if (from == TERN_NO_BUFFER || from == to || lifetimes[from].last != step || lifetimes[to].first != step) {
        return false;
    }
    if (plan->buffers[from].region != TERN_REGION_ARENA || plan->buffers[to].region != TERN_REGION_ARENA) {
        return false;
    }
    /* Every input in that buffer must be read just where the output is written. */
    const tern_operand *output = &s->outputs[0];
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        const tern_operand *operand = &s->inputs[i];
        bool kernel_allows = (s->needs.overwrites >> i & 1) != 0;
        bool is_read_in_place = kernel_allows && tern_view_equal(&operand->view, &output->view) &&
                                tern_type_size(operand->type) == tern_type_size(output->type);
        if (operand->buffer == from && !is_read_in_place) {
            return false;
        }
    }
    return true;
}

const char *tern_device_kind_name(tern_device_kind kind) {
    static const char *const names[] = {"cpu", "cuda", "vulkan"};
    return (unsigned)kind < TERN_COUNT(names) ? names[kind] : "unknown";
}

tern_device_string tern_device_text(tern_device device) {
    tern_device_string result = {""};
    tern_append(result.text, sizeof result.text, "%s:%d", tern_device_kind_name(device.kind), device.index);
    return result;
}
