/* Lists a frame's objects: a run's boxes with what the second stage and the tracker say of them, or for a frame that is
 * skipped, where the tracked ones should have got to. */
#include "element.h"

static tern_status read_second_stage(const tern_gst_detector *detector, tern_gst_object *object, tern_error *error) {
    tern_second_result result = {.class_index = -1};
    if (detector->second_model && tern_engine_second_result(detector->engine, 0, object->number, &result, error)) {
        return error->status;
    }
    detector->embeddings[object->number] = result.values;
    object->then_class = detector->settings.then_path ? result.class_index : -1;
    object->then_score = result.score;
    return TERN_OK;
}

/* Leaves only the objects that have an id. */
static tern_status track(tern_gst_detector *detector, float score, double seconds, tern_error *error) {
    const double least_step = 1e-3;    /* A source may repeat a timestamp. */
    if (seconds < detector->seconds) { /* As after a seek. */
        tern_tracker_reset(detector->tracker);
        detector->tracker_seconds = seconds;
    } else {
        detector->tracker_seconds = MAX(seconds, detector->tracker_seconds + least_step);
    }
    tern_sighting sighting = {
        .seconds = detector->tracker_seconds, .detections = detector->boxes, .count = detector->object_count};
    sighting.embeddings = detector->settings.reidentify_path ? detector->embeddings : NULL;
    if (tern_tracker_set_strong_score(detector->tracker, score, error) != TERN_OK ||
        tern_tracker_update(detector->tracker, &sighting, error) != TERN_OK) {
        return error->status;
    }
    int count;
    const tern_track *tracks = tern_tracker_tracks(detector->tracker, &count);
    for (const tern_track *t = tracks; t < tracks + count; t++) {
        if (t->detection >= 0) {
            tern_gst_object *object = &detector->objects[t->detection];
            object->id = t->id;
            object->velocity[0] = t->velocity[0];
            object->velocity[1] = t->velocity[1];
        }
    }
    detector->object_count = 0;
    for (int i = 0; i < sighting.count; i++) {
        if (detector->objects[i].id != 0) {
            detector->objects[detector->object_count] = detector->objects[i];
            detector->object_count++;
        }
    }
    return TERN_OK;
}

tern_status tern_gst_read_objects(tern_gst_detector *detector, float score, double seconds, tern_error *error) {
    int room = tern_engine_head(detector->engine)->max_detections;
    if (tern_engine_detections(detector->engine, 0, detector->boxes, room, &detector->object_count, error)) {
        return error->status;
    }
    for (int i = 0; i < detector->object_count; i++) {
        detector->objects[i] = (tern_gst_object){.detection = detector->boxes[i], .number = i};
        if (read_second_stage(detector, &detector->objects[i], error) != TERN_OK) {
            return error->status;
        }
    }
    tern_status status = detector->tracker ? track(detector, score, seconds, error) : TERN_OK;
    detector->seconds = seconds;
    return status;
}

void tern_gst_predict_objects(tern_gst_detector *detector, double seconds) {
    const tern_frame_layout *layout = &detector->frame.layout;
    const int count = detector->object_count;
    detector->object_count = 0;
    for (int i = 0; i < count; i++) {
        tern_gst_object object = detector->objects[i];
        float *box = object.detection.box;
        for (int edge = 0; edge < 4; edge++) {
            box[edge] += (float)(object.velocity[edge % 2] * (seconds - detector->seconds));
        }
        object.number = -1;
        bool is_in_view = box[2] > 0 && box[3] > 0 && box[0] < (float)layout->width && box[1] < (float)layout->height;
        if (is_in_view) {
            detector->objects[detector->object_count] = object;
            detector->object_count++;
        }
    }
    detector->seconds = seconds;
}
