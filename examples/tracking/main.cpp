// Usage: tracking DETECTOR CLASSIFIER LEFT RIGHT
// Follows and classifies the objects before two cameras, in one run for both. Each camera is a file or a pipe of
// 640x480 NV12 frames, at 30 a second. The detector's batch must be open, or 2.
#include <cstdio>
#include <cstdlib>
#include <tern/track.h>
#include <vector>

static tern_error error;

static void check(bool has_failed, const char *message = error.message) {
    if (has_failed) {
        std::fprintf(stderr, "%s\n", message);
        std::exit(EXIT_FAILURE);
    }
}

static tern_engine *load(const char *detector_path, const char *classifier_path) {
    tern_model *detector, *classifier;
    check(tern_model_load_file(detector_path, &detector, &error));
    check(tern_model_load_file(classifier_path, &classifier, &error));
    const tern_frame_layout cameras[2] = {{TERN_PIXELS_NV12, 640, 480}, {TERN_PIXELS_NV12, 640, 480}};
    const tern_frame_input frames = {nullptr, cameras, 2};
    const tern_second_stage second_stage = {classifier, 4}; // For each camera's best four boxes.
    const tern_vision vision = {&frames, 1, {TERN_HEAD_AUTO}, &second_stage};
    tern_engine_options options = {};
    options.vision = &vision;
    tern_engine *engine;
    check(tern_engine_create(detector, &options, &engine, &error));
    check(tern_engine_set_thresholds(engine, TERN_WEAKEST_TRACKED_SCORE, -1, &error));
    tern_model_destroy(detector);
    tern_model_destroy(classifier);
    return engine;
}

static bool capture(tern_engine *engine, int camera, std::FILE *source) {
    size_t size;
    void *frame = tern_engine_frame_buffer(engine, 0, camera, 0, &size);
    return std::fread(frame, size, 1, source) == 1;
}

int main(int argc, char **argv) {
    check(argc != 5, "usage: tracking DETECTOR CLASSIFIER LEFT RIGHT");
    tern_engine *engine = load(argv[1], argv[2]);
    std::FILE *sources[2] = {std::fopen(argv[3], "rb"), std::fopen(argv[4], "rb")};
    check(!sources[0] || !sources[1], "a camera cannot be opened");
    tern_tracker *trackers[2];
    check(tern_tracker_create(nullptr, &trackers[0], &error) || tern_tracker_create(nullptr, &trackers[1], &error));
    std::vector<tern_detection> boxes(tern_engine_head(engine)->max_detections);

    for (int frame = 0; capture(engine, 0, sources[0]) && capture(engine, 1, sources[1]); frame++) {
        check(tern_engine_run(engine, &error));
        for (int camera = 0; camera < 2; camera++) {
            tern_sighting sighting = {frame / 30.0, boxes.data()}; // A real camera stamps each frame with its time.
            check(tern_engine_detections(engine, camera, boxes.data(), int(boxes.size()), &sighting.count, &error));
            check(tern_tracker_update(trackers[camera], &sighting, &error));
            int count;
            const tern_track *tracks = tern_tracker_tracks(trackers[camera], &count);
            for (const tern_track *t = tracks; t < tracks + count; t++) {
                tern_second_result kind = {nullptr, 0, -1};
                check(t->detection >= 0 && tern_engine_second_result(engine, camera, t->detection, &kind, &error));
                std::printf("camera %d: #%lld is of kind %d, at %.0f px/s\n", camera, (long long)t->id,
                            kind.class_index, t->velocity[0]);
            }
        }
    }
    std::printf("p99 %.1f ms\n", tern_engine_statistics(engine).p99_ms);
}
