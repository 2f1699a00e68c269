/* Reads what a second stage said of a box. */
#include "engine/engine.h"

#include <math.h>

/* A first output is taken as logits, unless the graph or its sum shows that it holds probabilities already. */
static void classify(tern_second_result *result, bool gives_probabilities) {
    const float *values = result->values;
    double sum = 0;
    double least = INFINITY;
    int best = 0;
    for (int i = 0; i < result->count; i++) {
        sum += values[i];
        least = fmin(least, values[i]);
        best = values[i] > values[best] ? i : best;
    }
    result->class_index = best;
    bool look_like_probabilities = least >= 0 && fabs(sum - 1) < 0.01;
    if (gives_probabilities || look_like_probabilities) {
        result->score = values[best];
        return;
    }
    double exponentials = 0;
    for (int i = 0; i < result->count; i++) {
        exponentials += exp((double)values[i] - values[best]);
    }
    result->score = (float)(1 / exponentials);
}

tern_status tern_engine_second_result(const tern_engine *engine, int row, int detection, tern_second_result *result,
                                      tern_error *error) {
    TERN_TRY(tern_engine_require_idle(engine, error));
    const tern_second_stage_info *stage = &engine->plan->head.second_stage;
    if (stage->most_boxes == 0) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "this engine was created without a second stage");
    }
    tern_shape shape;
    TERN_TRY(tern_engine_readable_shape(engine, stage->first_output, &shape, error));
    TERN_TRY(tern_engine_readable_shape(engine, stage->first_output + 1, &shape, error));
    if (!result || row < 0 || row >= shape.dims[0] || detection < 0 || detection >= engine->plan->head.max_detections) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "there is no detection %d in row %d, or the place for its result is NULL", detection, row);
    }
    const int port = engine->plan->first_output + stage->first_output;
    const int32_t *positions = tern_engine_memory(engine, port);
    const float *values = tern_engine_memory(engine, port + 1);
    tern_second_result found = {.class_index = -1};
    for (int slot = row * stage->most_boxes; slot < (row + 1) * stage->most_boxes; slot++) {
        if (positions[slot] == detection) {
            found.values = values + (int64_t)slot * stage->value_count;
            found.count = stage->value_count;
        }
    }
    for (int i = 0; i < found.count; i++) {
        if (!isfinite(found.values[i])) {
            return tern_fail(error, TERN_WRONG_RESULT, "the second stage gave an infinity or a NaN for detection %d",
                             detection);
        }
    }
    if (found.values && stage->has_classes) {
        classify(&found, stage->gives_probabilities);
    }
    *result = found;
    return TERN_OK;
}
