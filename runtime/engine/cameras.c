/* Chooses which buffer, and which crop of it, each row of a frame input reads. Such a row is a camera.
 *
 * A camera has two ports. The first holds its frames, each aligned to TERN_FRAME_ALIGNMENT. A back
 * end may copy an imported frame into the spare room.
 *
 *     frames:    | slack for alignment | lent buffer 0 | lent buffer 1 | ... | spare room |
 *     controls:  | byte at which this run's frame starts | tern_image_window, if it crops |
 */
#include "engine/engine.h"
#include "vision/frames.h"
#include <string.h>

static tern_port_role *role_of(const tern_engine *engine, const tern_engine_camera *camera) {
    return &engine->plan->ports[camera->port].role;
}

static int32_t *controls_of(const tern_engine *engine, const tern_engine_camera *camera) {
    return tern_engine_memory(engine, camera->controls_port);
}

static bool crops(const tern_engine *engine, const tern_engine_camera *camera) {
    return engine->plan->ports[camera->controls_port].info.shape.dims[0] > 1;
}

static int32_t buffer_offset(const tern_engine *engine, const tern_engine_camera *camera, int buffer) {
    uintptr_t slack = -(uintptr_t)camera->memory % TERN_FRAME_ALIGNMENT; /* Up to the first aligned address. */
    int64_t pitch = tern_round_up(role_of(engine, camera)->image.bytes, TERN_FRAME_ALIGNMENT);
    return (int32_t)(slack + buffer * pitch);
}

static void write_window(const tern_engine *engine, const tern_engine_camera *camera) {
    memcpy(controls_of(engine, camera) + 1, &role_of(engine, camera)->image.window, sizeof(tern_image_window));
}

static int find_controls_port(const tern_engine *engine, const tern_port_role *frames) {
    for (int port = engine->plan->input_count; port < engine->plan->first_output; port++) {
        const tern_port_role *role = &engine->plan->ports[port].role;
        if (role->kind == TERN_PORT_FRAME_START && role->frame == frames->frame && role->row == frames->row) {
            return port;
        }
    }
    return -1;
}

void tern_engine_start_cameras(tern_job *job, const tern_engine *engine) {
    for (int port = engine->plan->input_count; port < engine->plan->first_output; port++) {
        const tern_port_role *role = &engine->plan->ports[port].role;
        if (role->kind != TERN_PORT_FRAMES) {
            continue;
        }
        tern_engine_camera camera = {.port = port,
                                     .controls_port = find_controls_port(engine, role),
                                     .memory = tern_engine_memory(engine, port),
                                     .imports = TERN_NEW(job, tern_engine_import, role->import_count)};
        *controls_of(engine, &camera) = buffer_offset(engine, &camera, 0);
        if (crops(engine, &camera)) {
            write_window(engine, &camera);
        }
        TERN_PUSH(job, engine->plan->cameras, engine->plan->camera_count) = camera;
    }
}

void tern_engine_close_cameras(const tern_engine_plan *plan) {
    for (int i = 0; i < plan->camera_count && plan->cameras; i++) {
        const tern_engine_camera *camera = &plan->cameras[i];
        for (int j = 0; j < plan->ports[camera->port].role.import_count; j++) {
            tern_dma_buf_unmap(&camera->imports[j].mapped);
        }
    }
}

static bool is_in_batch(const tern_engine *engine, const tern_engine_camera *camera) {
    return engine->plan->ports[camera->port].is_present;
}

tern_status tern_engine_require_frames(const tern_engine *engine, tern_error *error) {
    for (int i = 0; i < engine->plan->camera_count; i++) {
        const tern_engine_camera *camera = &engine->plan->cameras[i];
        if (camera->lacks_frame && is_in_batch(engine, camera)) {
            const tern_port_role *role = role_of(engine, camera);
            return tern_fail(error, TERN_INVALID_ARGUMENT,
                             "the buffer of row %d of frame input %d was released; choose another with "
                             "tern_engine_use_frame()",
                             role->row, role->frame);
        }
    }
    return TERN_OK;
}

void tern_engine_access_frames(const tern_engine *engine, bool starts) {
    for (int i = 0; i < engine->plan->camera_count; i++) {
        const tern_engine_camera *camera = &engine->plan->cameras[i];
        if (camera->chosen && is_in_batch(engine, camera)) {
            tern_dma_buf_access(&camera->chosen->mapped, starts);
        }
    }
}

static tern_engine_camera *find_camera(const tern_engine *engine, int frame, int row) {
    for (int i = 0; engine && i < engine->plan->camera_count; i++) {
        const tern_port_role *role = role_of(engine, &engine->plan->cameras[i]);
        if (role->frame == frame && role->row == row) {
            return &engine->plan->cameras[i];
        }
    }
    return NULL;
}

static tern_status find_idle_camera(const tern_engine *engine, int frame, int row, tern_engine_camera **camera,
                                    tern_error *error) {
    TERN_TRY(tern_engine_require_idle(engine, error));
    *camera = find_camera(engine, frame, row);
    if (*camera) {
        return TERN_OK;
    }
    tern_set_error(error, TERN_INVALID_ARGUMENT, "the engine has no row %d of frame input %d", row, frame);
    return TERN_INVALID_ARGUMENT;
}

void *tern_engine_frame_buffer(const tern_engine *engine, int frame, int row, int buffer, size_t *size) {
    const tern_engine_camera *camera = find_camera(engine, frame, row);
    bool exists = camera && buffer >= 0 && buffer < role_of(engine, camera)->buffer_count;
    if (size) {
        *size = exists ? (size_t)role_of(engine, camera)->image.bytes : 0;
    }
    return exists ? camera->memory + buffer_offset(engine, camera, buffer) : NULL;
}

static tern_status check_memory(const tern_buffer *memory, size_t bytes, tern_error *error) {
    bool has_address = memory->kind == TERN_BUFFER_ADDRESS && memory->address;
    if (!has_address && memory->kind != TERN_BUFFER_HANDLE) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "has neither an address nor a handle");
    }
    if (memory->size < bytes) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "has %zu bytes, but a frame takes %zu", memory->size, bytes);
    }
    return memory->kind == TERN_BUFFER_HANDLE ? tern_dma_buf_check(memory, bytes, error) : TERN_OK;
}

static tern_status import(const tern_engine *engine, tern_engine_import *entry, tern_error *error) {
    tern_frame_import *frame = &entry->frame;
    TERN_TRY(check_memory(&frame->memory, frame->bytes, error));
    if (frame->memory.kind == TERN_BUFFER_HANDLE && engine->info.device.kind == TERN_DEVICE_CPU) {
        TERN_TRY(tern_dma_buf_map(&frame->memory, frame->bytes, &entry->mapped, error));
        frame->memory = (tern_buffer){.address = entry->mapped.address, .offset = frame->memory.offset};
    }
    return engine->backend->import_frame(engine->runner, frame, error);
}

tern_status tern_engine_import_frame(tern_engine *engine, int frame, int row, const tern_buffer *memory, int *buffer,
                                     tern_error *error) {
    tern_engine_camera *camera;
    TERN_TRY(find_idle_camera(engine, frame, row, &camera, error));
    const tern_port_role *role = role_of(engine, camera);
    if (!memory || !buffer) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the memory and the place for its number must not be NULL");
    }
    int place = 0;
    while (place < role->import_count && camera->imports[place].is_held) {
        place++;
    }
    if (place == role->import_count) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "this row may import only %d buffers; release one, or raise tern_frame_input.import_count",
                         role->import_count);
    }
    tern_engine_import *entry = &camera->imports[place];
    *entry = (tern_engine_import){.frame = {.memory = *memory,
                                            .bytes = (size_t)role->image.bytes,
                                            .port = camera->port,
                                            .spare_start = buffer_offset(engine, camera, role->buffer_count)}};
    tern_error problem;
    if (import(engine, entry, &problem) != TERN_OK) {
        return tern_fail(error, problem.status, "the frame's buffer %s", problem.message);
    }
    *buffer = role->buffer_count + place; /* Imported buffers are numbered after the lent ones. */
    entry->is_held = true;
    return TERN_OK;
}

/* NULL if the number is not that of an imported buffer. */
static tern_engine_import *find_import(const tern_engine *engine, const tern_engine_camera *camera, int buffer) {
    const tern_port_role *role = role_of(engine, camera);
    if (buffer < role->buffer_count || buffer - role->buffer_count >= role->import_count) {
        return NULL;
    }
    tern_engine_import *entry = &camera->imports[buffer - role->buffer_count];
    return entry->is_held ? entry : NULL;
}

tern_status tern_engine_release_frame(tern_engine *engine, int frame, int row, int buffer, tern_error *error) {
    tern_engine_camera *camera;
    TERN_TRY(find_idle_camera(engine, frame, row, &camera, error));
    tern_engine_import *entry = find_import(engine, camera, buffer);
    if (!entry) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "row %d of frame input %d has imported no buffer %d", row, frame,
                         buffer);
    }
    if (entry == camera->chosen) {
        engine->backend->use_frame(engine->runner, camera->port, NULL);
        camera->chosen = NULL;
        camera->lacks_frame = true;
    }
    engine->backend->release_frame(engine->runner, &entry->frame);
    tern_dma_buf_unmap(&entry->mapped);
    *entry = (tern_engine_import){0};
    return TERN_OK;
}

tern_status tern_engine_use_frame(tern_engine *engine, int frame, int row, int buffer, tern_error *error) {
    TERN_TRY(tern_engine_require_idle(engine, error));
    tern_engine_camera *camera = find_camera(engine, frame, row);
    bool is_lent = camera && buffer >= 0 && buffer < role_of(engine, camera)->buffer_count;
    const tern_engine_import *chosen = camera ? find_import(engine, camera, buffer) : NULL;
    if (!is_lent && !chosen) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the engine has no buffer %d for row %d of frame input %d",
                         buffer, row, frame);
    }
    if (chosen != camera->chosen) {
        engine->backend->use_frame(engine->runner, camera->port, chosen ? &chosen->frame : NULL);
    }
    camera->chosen = chosen;
    camera->lacks_frame = false;
    *controls_of(engine, camera) = chosen ? chosen->frame.start : buffer_offset(engine, camera, buffer);
    return TERN_OK;
}

tern_status tern_engine_set_crop(tern_engine *engine, int frame, int row, const tern_rectangle *crop,
                                 tern_error *error) {
    tern_engine_camera *camera;
    TERN_TRY(find_idle_camera(engine, frame, row, &camera, error));
    if (!crops(engine, camera)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "to crop, create the engine with tern_frame_input.crops");
    }
    tern_port_role *role = role_of(engine, camera);
    int height = role->image.size[0];
    int width = role->image.size[1];
    tern_rectangle part = crop ? *crop : (tern_rectangle){0, 0, width, height};
    bool fits_across = part.left >= 0 && part.width >= 1 && part.width <= width - part.left;
    bool fits_down = part.top >= 0 && part.height >= 1 && part.height <= height - part.top;
    if (!fits_across || !fits_down) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "a crop of %dx%d at %d, %d does not lie within the frame of %dx%d", part.width, part.height,
                         part.left, part.top, width, height);
    }
    role->image.window = tern_fit_window(&role->preparation, role->image.result_size, part);
    write_window(engine, camera);
    tern_engine_forget_outputs(engine); /* They would be mapped back through the wrong crop. */
    return TERN_OK;
}

tern_status tern_engine_frame_mapping(const tern_engine *engine, int frame, int row, tern_frame_mapping *mapping,
                                      tern_error *error) {
    tern_engine_camera *camera;
    TERN_TRY(find_idle_camera(engine, frame, row, &camera, error));
    if (!mapping) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the place for the mapping is NULL");
    }
    const tern_image_params *image = &role_of(engine, camera)->image;
    *mapping = (tern_frame_mapping){.width = image->size[1], .height = image->size[0]};
    for (int axis = 0; axis < 2; axis++) {
        int mapping_axis = 1 - axis; /* A window has y first, but a mapping has x first. */
        float scale = tern_image_step(&image->window, axis);
        mapping->scale[mapping_axis] = scale;
        mapping->offset[mapping_axis] = (float)image->window.origin[axis] - (float)image->window.corner[axis] * scale;
    }
    return TERN_OK;
}

tern_image_params tern_engine_image(const tern_engine *engine, int row) {
    const tern_engine_camera *camera = find_camera(engine, 0, row);
    if (camera) {
        return role_of(engine, camera)->image;
    }
    int height = engine->plan->head.height;
    int width = engine->plan->head.width;
    return (tern_image_params){.size = {height, width},
                               .result_size = {height, width},
                               .window = {.extent = {height, width}, .scaled = {height, width}}};
}
