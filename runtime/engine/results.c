/* Reads what a head found: boxes and their extras, and masks and maps, which it resamples to the frame's pixels. */
#include "engine/engine.h"
#include "vision/heads.h"
#include <math.h>
#include <string.h>

/* The fields of a detection, in the head's first output. A score that is not above 0 ends the list. */
enum { LEFT, TOP, RIGHT, BOTTOM, SCORE, CLASS, DISPLACEMENT };

const tern_head_info *tern_engine_head(const tern_engine *engine) {
    return engine ? &engine->plan->head : NULL;
}

/* What an output holds for one image. */
typedef struct table {
    const float *values;
    tern_shape shape; /* With the batch. */
} table;

static tern_status find_table(const tern_engine *engine, int output, int row, table *t, tern_error *error) {
    TERN_TRY(tern_engine_readable_shape(engine, output, &t->shape, error));
    bool exists = row >= 0 && row < t->shape.dims[0];
    t->values = tern_engine_memory(engine, engine->plan->first_output + output);
    if (!exists) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "there is no row %d; the batch has %lld", row,
                         (long long)t->shape.dims[0]);
    }
    t->values += row * tern_shape_product(&t->shape, 1, t->shape.rank);
    return TERN_OK;
}

tern_status tern_engine_detections(const tern_engine *engine, int row, tern_detection *detections, int capacity,
                                   int *count, tern_error *error) {
    table boxes;
    TERN_TRY(tern_engine_require_idle(engine, error));
    if (!engine->plan->head.max_detections) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "this engine was created without a head that finds boxes");
    }
    TERN_TRY(find_table(engine, 0, row, &boxes, error));
    if (!count || capacity < 0 || (capacity && !detections)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the places for the boxes and their count must not be NULL");
    }
    *count = 0;
    for (int64_t i = 0; i < boxes.shape.dims[1]; i++) {
        const float *from = boxes.values + i * TERN_DETECTION_FIELDS;
        if (!(from[SCORE] > 0)) {
            break;
        }
        if (*count == capacity) {
            engine->plan->has_cut_boxes = true;
            break;
        }
        int class_index = from[CLASS] >= 0 && from[CLASS] < 1e9F ? (int)from[CLASS] : -1;
        detections[*count] = (tern_detection){{from[LEFT], from[TOP], from[RIGHT], from[BOTTOM]},
                                              from[SCORE],
                                              class_index,
                                              {from[DISPLACEMENT], from[DISPLACEMENT + 1]}};
        (*count)++;
    }
    return TERN_OK;
}

/* Finds a detection's box, and its part of the second output. */
static tern_status find_extras(const tern_engine *engine, tern_task task, int row, int detection, table *box,
                               table *extras, tern_error *error) {
    static const char *const names[] = {[TERN_TASK_MASKS] = "masks",
                                        [TERN_TASK_KEY_POINTS] = "key points",
                                        [TERN_TASK_ROTATED_BOXES] = "rotated boxes"};
    TERN_TRY(tern_engine_require_idle(engine, error));
    if (engine->plan->head.task != task) {
        tern_set_error(error, TERN_INVALID_ARGUMENT, "this engine's head gives no %s", names[task]);
        return TERN_INVALID_ARGUMENT;
    }
    TERN_TRY(find_table(engine, 0, row, box, error));
    TERN_TRY(find_table(engine, 1, row, extras, error));
    if (detection < 0 || detection >= box->shape.dims[1] ||
        !(box->values[detection * TERN_DETECTION_FIELDS + SCORE] > 0)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the last run has no detection %d", detection);
    }
    box->values += (int64_t)detection * TERN_DETECTION_FIELDS;
    extras->values += detection * tern_shape_product(&extras->shape, 2, extras->shape.rank);
    return TERN_OK;
}

tern_status tern_engine_key_points(const tern_engine *engine, int row, int detection, tern_key_point *points,
                                   int capacity, tern_error *error) {
    table box;
    table extras;
    TERN_TRY(find_extras(engine, TERN_TASK_KEY_POINTS, row, detection, &box, &extras, error));
    if (!points || capacity < engine->plan->head.key_point_count) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "there must be room for %d key points",
                         engine->plan->head.key_point_count);
    }
    memcpy(points, extras.values, (size_t)engine->plan->head.key_point_count * sizeof *points);
    return TERN_OK;
}

tern_status tern_engine_rotated_box(const tern_engine *engine, int row, int detection, tern_rotated_box *box,
                                    tern_error *error) {
    table upright;
    table extras;
    TERN_TRY(find_extras(engine, TERN_TASK_ROTATED_BOXES, row, detection, &upright, &extras, error));
    if (!box) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the place for the box is NULL");
    }
    memcpy(box, extras.values, sizeof *box);
    return TERN_OK;
}

/* ---- From a map over the model's input to the frame's pixels ---- */

/* Along one axis, the centre of the frame's pixel i is at `i * scale + offset` among the map's. */
typedef struct map_axis {
    float scale, offset;
    int size;
} map_axis;

static map_axis axis_of(const tern_image_params *image, const table *map, int axis) {
    const tern_image_window *w = &image->window;
    int size = (int)map->shape.dims[map->shape.rank - 2 + axis];
    float map_per_input_pixel = (float)size / (float)image->result_size[axis];
    float scale = map_per_input_pixel / tern_image_step(w, axis);
    float offset = (0.5F - (float)w->origin[axis]) * scale + (float)w->corner[axis] * map_per_input_pixel - 0.5F;
    return (map_axis){scale, offset, size};
}

/* The two neighbours that bilinear interpolation takes along an axis, and the weight of the second. */
typedef struct taps {
    int64_t first, second;
    float share;
} taps;

static inline taps taps_at(map_axis axis, int pixel) {
    float at = (float)pixel * axis.scale + axis.offset;
    float last = (float)(axis.size - 1);
    at = at < 0 ? 0 : at;
    at = at > last ? last : at;
    return (taps){(int64_t)at, tern_min((int64_t)at + 1, axis.size - 1), at - (float)(int64_t)at};
}

static inline float blend(float a, float b, float share) {
    return a + (b - a) * share;
}

static inline float interpolate(const float *map, int64_t columns, taps y, taps x) {
    const float *upper = map + y.first * columns;
    const float *lower = map + y.second * columns;
    return blend(blend(upper[x.first], upper[x.second], x.share), blend(lower[x.first], lower[x.second], x.share),
                 y.share);
}

static tern_status check_room(const tern_image_params *image, size_t room, tern_error *error) {
    if (room >= (size_t)image->size[0] * (size_t)image->size[1]) {
        return TERN_OK;
    }
    return tern_fail(error, TERN_INVALID_ARGUMENT, "there must be room for the frame's %dx%d pixels", image->size[1],
                     image->size[0]);
}

static int nearest_pixel_edge(float place, int size) {
    return place > 0 ? (int)fminf(place + 0.5F, (float)size) : 0;
}

tern_status tern_engine_mask(const tern_engine *engine, int row, int detection, uint8_t *pixels, size_t size,
                             size_t *area, tern_error *error) {
    table box;
    table logits;
    TERN_TRY(find_extras(engine, TERN_TASK_MASKS, row, detection, &box, &logits, error));
    tern_image_params image = tern_engine_image(engine, row);
    int height = image.size[0];
    int width = image.size[1];
    if (pixels) {
        TERN_TRY(check_room(&image, size, error));
        memset(pixels, 0, (size_t)height * (size_t)width);
    }
    map_axis down = axis_of(&image, &logits, 0);
    map_axis across = axis_of(&image, &logits, 1);
    int left = nearest_pixel_edge(box.values[LEFT], width);
    int right = nearest_pixel_edge(box.values[RIGHT], width);
    int top = nearest_pixel_edge(box.values[TOP], height);
    int bottom = nearest_pixel_edge(box.values[BOTTOM], height);
    size_t count = 0;
    for (int y = top; y < bottom; y++) {
        taps rows = taps_at(down, y);
        for (int x = left; x < right; x++) {
            bool is_inside = interpolate(logits.values, across.size, rows, taps_at(across, x)) > 0;
            if (pixels) {
                pixels[(int64_t)y * width + x] = is_inside;
            }
            count += is_inside ? 1 : 0;
        }
    }
    if (area) {
        *area = count;
    }
    return TERN_OK;
}

/* Whether a pixel of the frame is within the crop, and reached the model's input. */
static bool was_seen(const tern_image_params *image, map_axis map, int axis, int pixel) {
    int within = pixel - image->window.origin[axis];
    float at = (float)pixel * map.scale + map.offset + 0.5F;
    return within >= 0 && within < image->window.extent[axis] && at >= 0 && at <= (float)map.size;
}

static int64_t nearest(taps t) {
    return t.share < 0.5F ? t.first : t.second;
}

tern_status tern_engine_pixel_map(const tern_engine *engine, int row, float *values, size_t count, tern_error *error) {
    table map;
    TERN_TRY(tern_engine_require_idle(engine, error));
    bool has_classes = engine->plan->head.task == TERN_TASK_CLASS_MAP;
    if (!has_classes && engine->plan->head.task != TERN_TASK_DEPTH) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "this engine's head gives neither a class map nor a depth map");
    }
    if (!values) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the place for the map is NULL");
    }
    TERN_TRY(find_table(engine, 0, row, &map, error));
    tern_image_params image = tern_engine_image(engine, row);
    TERN_TRY(check_room(&image, count, error));
    map_axis down = axis_of(&image, &map, 0);
    map_axis across = axis_of(&image, &map, 1);
    for (int y = 0; y < image.size[0]; y++) {
        taps rows = taps_at(down, y);
        for (int x = 0; x < image.size[1]; x++) {
            taps columns = taps_at(across, x);
            float value = has_classes ? map.values[nearest(rows) * across.size + nearest(columns)]
                                      : interpolate(map.values, across.size, rows, columns);
            bool is_known = was_seen(&image, down, 0, y) && was_seen(&image, across, 1, x);
            *values = is_known ? value : -1;
            values++;
        }
    }
    return TERN_OK;
}
