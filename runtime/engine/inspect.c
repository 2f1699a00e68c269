/* Looking into a run: at outputs that are not finite, and at inner tensors. */
#include "engine/engine.h"

#include <math.h>
#include <stdlib.h>

static bool is_finite(const tern_engine *engine, int output) {
    int port = engine->plan->first_output + output;
    const tern_tensor_info *info = &engine->plan->ports[port].info;
    tern_shape shape;
    if (!tern_type_is_real(info->type) || tern_engine_readable_shape(engine, output, &shape, NULL) != TERN_OK) {
        return true;
    }
    const float *values = engine->backend->host_memory(engine->runner, port);
    /* Rows past the count hold junk, so only the first `length` of each `pitch` elements are looked at. */
    int axis = (int)tern_max(info->variable_axis, 0);
    int64_t pitch = tern_shape_product(&info->shape, axis, shape.rank);
    int64_t length = tern_shape_product(&shape, axis, shape.rank);
    bool finite = true;
    for (int64_t run = 0; run < tern_shape_product(&shape, 0, axis); run++) {
        for (int64_t i = 0; i < length; i++) {
            finite &= isfinite(values[run * pitch + i]) != 0;
        }
    }
    return finite;
}

int tern_engine_non_finite_output(const tern_engine *engine) {
    for (int i = 0; i < tern_engine_output_count(engine); i++) {
        if (!is_finite(engine, i)) {
            return i;
        }
    }
    return -1;
}

const tern_inner_info *tern_engine_inner(const tern_engine *engine, int index) {
    return engine && index >= 0 && index < engine->plan->batch->inner_count ? &engine->plan->batch->inner[index].info
                                                                            : NULL;
}

static tern_status check_reading(const tern_engine *engine, const tern_inner_info *info, const float *values,
                                 size_t count, tern_error *error) {
    TERN_TRY(tern_engine_require_idle(engine, error));
    if (!info) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "there is no such inner tensor; see keep_inner_tensors");
    }
    if (!values || count < (size_t)tern_shape_elements(&info->shape)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "there must be room for the %s values of '%s'",
                         tern_shape_text(&info->shape).text, info->name);
    }
    for (const tern_engine_port *port = engine->plan->ports + engine->plan->first_output;
         port < engine->plan->ports + engine->plan->port_count; port++) {
        if (!port->filled || port->bound) {
            return tern_fail(error, TERN_INVALID_ARGUMENT,
                             "inner tensors can be read after a run with no output bound");
        }
    }
    return TERN_OK;
}

tern_status tern_engine_read_inner(const tern_engine *engine, int index, float *values, size_t count,
                                   tern_error *error) {
    TERN_TRY(check_reading(engine, tern_engine_inner(engine, index), values, count, error));
    const tern_engine_inner_tensor *inner = &engine->plan->batch->inner[index];
    const tern_operand *operand = &inner->operand;
    void *copy = operand->is_port ? NULL : malloc(inner->bytes);
    if (!operand->is_port && !copy) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate %zu bytes", inner->bytes);
    }
    tern_status status =
        copy ? engine->backend->read_arena(engine->runner, inner->offset, inner->bytes, copy, error) : TERN_OK;

    float scale = tern_holds_quantized(operand->type) ? operand->encoding.scale : 1;
    float zero = tern_stored_zero(operand);
    tern_array from = {.type = operand->type,
                       .data = copy ? copy : engine->backend->host_memory(engine->runner, operand->buffer),
                       .view = operand->view,
                       .scales = &scale,
                       .zeros = tern_holds_quantized(operand->type) ? &zero : NULL,
                       .scale_axis = -1};
    tern_array to = tern_array_dense(TERN_FLOAT32, values, &inner->info.shape);
    if (status == TERN_OK) {
        tern_array_copy(&to, &from);
    }
    free(copy);
    return status;
}
