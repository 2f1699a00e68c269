/* Writes inputs, reads outputs, and binds either to the caller's own memory. A port is an input or an output. */
#include "engine/engine.h"

/* Turns the index of an input or an output into that of its port. */
static tern_status find_port(const tern_engine *engine, bool is_output, int index, int *port, tern_error *error) {
    TERN_TRY(tern_engine_require_idle(engine, error));
    int count = is_output ? engine->plan->output_count : engine->plan->input_count;
    if (index < 0 || index >= count) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "there is no %s %d; the engine has %d",
                         is_output ? "output" : "input", index, count);
    }
    *port = is_output ? engine->plan->first_output + index : index;
    return TERN_OK;
}

void *tern_engine_memory(const tern_engine *engine, int port) {
    return engine->backend->host_memory(engine->runner, port);
}

static tern_array host_array(const tern_engine *engine, int port) {
    const tern_tensor_info *info = &engine->plan->ports[port].info;
    return tern_array_dense(info->bound_type, tern_engine_memory(engine, port), &info->shape);
}

static int64_t read_count(const tern_engine *engine, int port) {
    return tern_load_integer(TERN_INT32, host_array(engine, port).data, 0);
}

tern_status tern_engine_write(tern_engine *engine, int input, const void *data, size_t size, tern_error *error) {
    TERN_TRY(find_port(engine, false, input, &input, error));
    tern_engine_port *port = &engine->plan->ports[input];
    const tern_tensor_info *info = &port->info;
    if (port->bound) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "input '%s' is bound; fill that buffer, or bind NULL first",
                         info->name);
    }
    if (size != info->bytes || (size && !data)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "input '%s' is %s %s, which takes %zu bytes, not %zu",
                         info->name, tern_type_name(info->type), tern_shape_text(&info->shape).text, info->bytes,
                         data ? size : 0);
    }
    tern_array from = tern_array_dense(info->type, data, &info->shape);
    tern_array to = host_array(engine, input);
    int64_t overflowing;
    if (!tern_fits_device(info->type, &from, &overflowing)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "input '%s' holds %lld, but devices hold integers in 32 bits",
                         info->name, (long long)overflowing);
    }
    tern_array_copy(&to, &from);
    port->filled = true;
    return TERN_OK;
}

tern_status tern_engine_output_shape(const tern_engine *engine, int output, tern_shape *shape, tern_error *error) {
    TERN_TRY(find_port(engine, true, output, &output, error));
    const tern_engine_port *port = &engine->plan->ports[output];
    if (!shape) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the place for the shape is NULL");
    }
    if (!port->filled) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "output '%s' has no value; run the engine first",
                         port->info.name);
    }
    *shape = port->info.shape;
    if (port->count_port >= 0) {
        int64_t *rows = &shape->dims[port->info.variable_axis];
        *rows = tern_clamp(read_count(engine, port->count_port), 0, *rows);
    }
    return TERN_OK;
}

tern_status tern_engine_readable_shape(const tern_engine *engine, int output, tern_shape *shape, tern_error *error) {
    TERN_TRY(tern_engine_output_shape(engine, output, shape, error));
    const tern_engine_port *port = &engine->plan->ports[engine->plan->first_output + output];
    if (!port->bound || engine->info.device.kind == TERN_DEVICE_CPU) {
        return TERN_OK;
    }
    return tern_fail(error, TERN_INVALID_ARGUMENT, "output '%s' is bound to memory on %s; use it there, or bind NULL",
                     port->info.name, tern_device_text(engine->info.device).text);
}

tern_status tern_engine_read(const tern_engine *engine, int output, void *data, size_t size, tern_error *error) {
    tern_shape shape;
    TERN_TRY(tern_engine_readable_shape(engine, output, &shape, error));
    const tern_tensor_info *info = tern_engine_output(engine, output);
    size_t bytes = (size_t)tern_shape_elements(&shape) * tern_type_size(info->type);
    if (size < bytes || (bytes && !data)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "output '%s' is %s %s, which takes %zu bytes, but there is room for %zu", info->name,
                         tern_type_name(info->type), tern_shape_text(&shape).text, bytes, data ? size : 0);
    }
    tern_array from = host_array(engine, engine->plan->first_output + output);
    tern_array to = tern_array_dense(info->type, data, &shape);
    from.view.shape = shape;
    tern_array_copy(&to, &from);
    return TERN_OK;
}

bool tern_engine_overflowed(const tern_engine *engine) {
    if (tern_engine_require_idle(engine, NULL) != TERN_OK) {
        return false;
    }
    if (engine->plan->has_cut_boxes) {
        return true;
    }
    int port = engine->plan->overflow_port;
    return port >= 0 && engine->plan->ports[port].filled && read_count(engine, port) != 0;
}

static uint64_t start_of(const tern_buffer *buffer) {
    return (buffer->kind == TERN_BUFFER_ADDRESS ? (uintptr_t)buffer->address : 0) + buffer->offset;
}

static bool overlap(const tern_buffer *a, size_t a_bytes, const tern_buffer *b, size_t b_bytes) {
    bool same_memory = a->kind == b->kind && (a->kind == TERN_BUFFER_ADDRESS || a->handle == b->handle);
    return same_memory && a_bytes && b_bytes && start_of(a) < start_of(b) + b_bytes &&
           start_of(b) < start_of(a) + a_bytes;
}

static tern_status check_binding(const tern_engine *engine, int port, const tern_buffer *buffer, tern_error *error) {
    /* The buffer stays bound when the batch changes, so it must suit the largest. */
    const tern_tensor_info *info = &engine->plan->batches[0].shapes[port].info;
    if (!tern_same_device(buffer->device, engine->info.device)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "the buffer for '%s' is on %s, but the engine is on %s; copy the data there, or create "
                         "the engine on that device",
                         info->name, tern_device_text(buffer->device).text, tern_device_text(engine->info.device).text);
    }
    if (buffer->size < info->bound_bytes) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the buffer for '%s' has %zu bytes, but %s %s takes %zu",
                         info->name, buffer->size, tern_type_name(info->bound_type), tern_shape_text(&info->shape).text,
                         info->bound_bytes);
    }
    if (start_of(buffer) % tern_type_size(info->bound_type)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the buffer for '%s' is not aligned to %zu bytes", info->name,
                         tern_type_size(info->bound_type));
    }
    for (int i = 0; i < engine->plan->port_count; i++) {
        const tern_engine_port *other = &engine->plan->ports[i];
        bool one_is_written = i >= engine->plan->first_output || port >= engine->plan->first_output;
        if (i != port && other->bound && one_is_written &&
            overlap(buffer, info->bound_bytes, &other->binding, other->most_bytes)) {
            return tern_fail(error, TERN_INVALID_ARGUMENT,
                             "the buffer for '%s' overlaps that of '%s'; bind NULL or another buffer there first",
                             info->name, other->info.name);
        }
    }
    return TERN_OK;
}

static tern_status bind(tern_engine *engine, bool is_output, int index, const tern_buffer *buffer, tern_error *error) {
    TERN_TRY(find_port(engine, is_output, index, &index, error));
    tern_engine_port *port = &engine->plan->ports[index];
    if (buffer) {
        TERN_TRY(check_binding(engine, index, buffer, error));
    }
    tern_error problem;
    if (engine->backend->bind(engine->runner, index, buffer, &problem) != TERN_OK) {
        return tern_fail(error, problem.status, "the buffer for '%s' %s", port->info.name, problem.message);
    }
    if (buffer) {
        port->binding = *buffer;
    }
    port->bound = buffer != NULL;
    port->filled = port->bound && !is_output;
    return TERN_OK;
}

tern_status tern_engine_bind_input(tern_engine *engine, int input, const tern_buffer *buffer, tern_error *error) {
    return bind(engine, false, input, buffer, error);
}

tern_status tern_engine_bind_output(tern_engine *engine, int output, const tern_buffer *buffer, tern_error *error) {
    return bind(engine, true, output, buffer, error);
}
