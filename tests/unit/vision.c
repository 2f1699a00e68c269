/* Frames, buffers, state and thresholds, through the public API on each back end. tests/commands has the heads. */
#include "tern/vision.h"
#include "support/configurations.h"
#include "support/libraries.h"
#include "support/onnx_writer.h"
#include "support/vulkan_spy.h"
#include "vision/frames.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static tern_error error;
static tern_engine *engine;
static const char *backend = "cpu";
static const simulator_state *simulator;

static void destroy_engine(void) {
    tern_engine_destroy(engine);
}

TestSuite(vision, .fini = destroy_engine);

#define OK(call) cr_assert_eq(call, TERN_OK, "%s", error.message)
#define INVALID(call, text) expect_error(call, &error, TERN_INVALID_ARGUMENT, text)
#define FRAMES(...) .vision = (&(tern_vision){.frames = &(tern_frame_input){__VA_ARGS__}, .frame_count = 1})

static void use_device(int device) {
    backend = (const char *[]){"cpu", "cuda", "vulkan", "vulkan"}[device];
    if (device == 1) {
        simulator = simulate("tx2", NULL);
    }
    spy = (vulkan_spy){.discrete = device == 3, .incoherent = device == 3};
}

static size_t device_count(void) {
    const char *only = getenv("TERN_TEST_BACKEND");
    return only && strcmp(only, "cpu") == 0 ? 1 : 4;
}

#define DEVICE_TEST(name)                                         \
    static void name(void);                                       \
    ParameterizedTestParameters(vision, name) {                   \
        static int devices[] = {0, 1, 2, 3};                      \
        return cr_make_param_array(int, devices, device_count()); \
    }                                                             \
    ParameterizedTest(const int *device, vision, name) {          \
        use_device(*device);                                      \
        name();                                                   \
    }                                                             \
    static void name(void)

static tern_status create(const message *graph, tern_engine_options options) {
    message file = onnx_file(graph);
    tern_model *model;
    tern_engine_destroy(engine);
    options.backend = backend;
    OK(tern_model_load_memory(file.bytes, file.size, &model, &error));
    tern_status status = tern_engine_create(model, &options, &engine, &error);
    tern_model_destroy(model);
    return status;
}

/* y = image `op` other. */
static message two_inputs(const char *op, tern_shape image, tern_shape other) {
    message graph = {0};
    onnx_input(&graph, "image", TERN_FLOAT32, image);
    onnx_input(&graph, "other", TERN_FLOAT32, other);
    onnx_add_node(&graph, op, "image other", "y");
    onnx_output(&graph, "y");
    return graph;
}

static void fill_frame(int row, int buffer, int level) {
    size_t size;
    void *frame = tern_engine_frame_buffer(engine, 0, row, buffer, &size);
    cr_assert(frame && (uintptr_t)frame % 4096 == 0);
    memset(frame, level, size);
}

static void expect_outputs(const double *expected, int count) {
    float y[16];
    OK(tern_engine_read(engine, 0, y, sizeof y, &error));
    for (int i = 0; i < count; i++) {
        cr_assert_float_eq(y[i], expected[i], 1e-3, "y[%d] is %g", i, y[i]);
    }
}

static void expect_run(const double *expected, int count) {
    OK(tern_engine_run(engine, &error));
    expect_outputs(expected, count);
}

DEVICE_TEST(two_cameras_and_a_tensor) {
    message graph = two_inputs("Add", S(2, 1, 2, 2), S(1));
    const tern_frame_layout cameras[] = {{.format = TERN_PIXELS_GREY, .width = 6, .height = 3},
                                         {.format = TERN_PIXELS_BGRA, .width = 5, .height = 10, .strides = {32}}};
    OK(create(&graph, (tern_engine_options){
                          FRAMES(.layouts = cameras, .layout_count = 2, .buffer_count = 3,
                                 .preparation = &(tern_preparation){.fit = TERN_FIT_LETTERBOX_CORNER, .padding = 7})}));
    cr_assert(tern_engine_input_count(engine) == 1 && tern_engine_find_input(engine, "other") == 0);
    OK(tern_engine_write(engine, 0, &(float){1000}, sizeof(float), &error));
    fill_frame(0, 0, 10);
    fill_frame(1, 0, 20);
    OK(tern_engine_submit(engine, &error));
    fill_frame(1, 2, 30); /* While the first frames run. */
    expect_error(tern_engine_use_frame(engine, 0, 1, 2, &error), &error, TERN_STILL_RUNNING, "in progress");
    OK(tern_engine_wait(engine, TERN_WAIT_FOREVER, &error));
    expect_outputs(LIST(1010, 1010, 1007, 1007, 1020, 1007, 1020, 1007));
    OK(tern_engine_use_frame(engine, 0, 1, 2, &error));
    expect_run(LIST(1010, 1010, 1007, 1007, 1030, 1007, 1030, 1007));
    INVALID(tern_engine_use_frame(engine, 0, 1, 3, &error), "no buffer 3 for row 1");
    cr_assert(!tern_engine_frame_buffer(engine, 0, 2, 0, NULL) && !tern_engine_frame_buffer(engine, 1, 0, 0, NULL));
}

static void create_for_frames(tern_frame_input frame) {
    message graph = two_inputs("Add", S(1, 1, 2, 2), S(1));
    frame.preparation = &(tern_preparation){0};
    OK(create(&graph, (tern_engine_options){.vision = &(tern_vision){.frames = &frame, .frame_count = 1}}));
    OK(tern_engine_write(engine, 0, &(float){0}, sizeof(float), &error));
}

DEVICE_TEST(crops_of_16_bit_frames) {
    const uint16_t depths[] = {1000, 2000, 3000, 4000, 5000, 6000, 7000, 65535};
    create_for_frames((tern_frame_input){
        .layouts = &(tern_frame_layout){.format = TERN_PIXELS_GREY16, .width = 4, .height = 2}, .crops = true});
    memcpy(tern_engine_frame_buffer(engine, 0, 0, 0, NULL), depths, sizeof depths);
    expect_run(LIST(1500, 3500, 5500, 36267.5));
    OK(tern_engine_set_crop(engine, 0, 0, &(tern_rectangle){2, 1, 2, 1}, &error));
    expect_run(LIST(7000, 65535, 7000, 65535));
    tern_frame_mapping mapping;
    OK(tern_engine_frame_mapping(engine, 0, 0, &mapping, &error));
    cr_assert(mapping.scale[0] == 1 && mapping.scale[1] == 0.5F && mapping.offset[0] == 2 && mapping.offset[1] == 1);
    INVALID(tern_engine_set_crop(engine, 0, 0, &(tern_rectangle){3, 0, 2, 1}, &error), "within the frame");
    OK(tern_engine_set_crop(engine, 0, 0, NULL, &error));
    expect_run(LIST(1500, 3500, 5500, 36267.5));
}

Test(vision, sixteen_bits_fill_a_byte_without_clipping) {
    tern_preparation usual = tern_usual_preparation(TERN_HEAD_NONE);
    cr_assert_float_eq(UINT16_MAX * tern_preparation_for(usual, TERN_PIXELS_GREY16, TERN_UINT8).scale, UINT8_MAX, 0.01);
    cr_assert_eq(tern_preparation_for(usual, TERN_PIXELS_GREY16, TERN_INT32).scale, 0); /* Plain levels. */
}

static const tern_frame_layout tiny = {.format = TERN_PIXELS_GREY, .width = 2, .height = 2};

DEVICE_TEST(the_callers_own_frames) {
    static _Alignas(4096) uint8_t page[4096] = {0, 1, 2, 3, 4};
    int buffer;
    create_for_frames((tern_frame_input){.layouts = &tiny, .import_count = 1});
    tern_buffer memory = {.address = page, .offset = 1, .size = 3};
    INVALID(tern_engine_import_frame(engine, 0, 0, &memory, &buffer, &error), "a frame takes 4");
    memory.size = 4;
    tern_status status = tern_engine_import_frame(engine, 0, 0, &memory, &buffer, &error);
    if (strcmp(backend, "cuda") == 0) {
        INVALID(status, "is on cpu:0, but the engine is on cuda:0");
        return;
    }
    if (spy.incoherent) {
        INVALID(status, "copy each frame");
        return;
    }
    OK(status);
    INVALID(tern_engine_import_frame(engine, 0, 0, &memory, &buffer, &error), "only 1 buffers");
    fill_frame(0, 0, 9);
    OK(tern_engine_use_frame(engine, 0, 0, buffer, &error));
    expect_run(LIST(1, 2, 3, 4));
    page[4] = 44;
    expect_run(LIST(1, 2, 3, 44));
    OK(tern_engine_use_frame(engine, 0, 0, 0, &error));
    expect_run(LIST(9, 9, 9, 9));
}

/* It finds two boxes of 2x2 pixels, in opposite corners of a picture of 8x8. */
static message corner_detector(void) {
    static const float table[] = {0, 0, 2, 2, 0.9F, 0, 6, 6, 8, 8, 0.6F, 1};
    message graph = {0};
    onnx_input(&graph, "image", TERN_FLOAT32, S(1, 1, 8, 8));
    onnx_weight(&graph, "table", TERN_FLOAT32, S(1, 2, 6), table);
    onnx_add_node(&graph, "GlobalMaxPool", "image", "peak");
    onnx_add_node(&graph, "Flatten", "peak", "flat");
    onnx_add_node(&graph, "Sub", "flat flat", "zero");
    onnx_add_node(&graph, "Add", "zero table", "y");
    onnx_output(&graph, "y");
    return graph;
}

/* Its second stage gives the square root of each pixel of a crop, and has a slot to spare. */
static void create_two_stages(void) {
    message roots = {0};
    onnx_input(&roots, "crop", TERN_FLOAT32, S(TERN_OPEN, 1, 2, 2));
    onnx_add_node(&roots, "Sqrt", "crop", "roots");
    onnx_output(&roots, "roots");
    message file = onnx_file(&roots);
    tern_model *second;
    OK(tern_model_load_memory(file.bytes, file.size, &second, &error));
    const tern_preparation plain = {0};
    tern_frame_layout layout = {.format = TERN_PIXELS_GREY, .width = 8, .height = 8};
    tern_vision vision = {&(tern_frame_input){.layouts = &layout, .preparation = &plain, .import_count = 1}, 1,
                          .head = {TERN_HEAD_DECODED, .fields = "x1,y1,x2,y2,score,class", .units = TERN_UNITS_PIXELS},
                          .second_stage = &(tern_second_stage){second, .most_boxes = 3, .preparation = &plain}};
    message detector = corner_detector();
    OK(create(&detector, (tern_engine_options){.vision = &vision, .keep_inner_tensors = true}));
    tern_model_destroy(second);
}

static void expect_second_result(int detection, float first, float last) {
    tern_second_result result;
    OK(tern_engine_second_result(engine, 0, detection, &result, &error));
    cr_assert(result.count == 4 && result.class_index == -1); /* A map of 2x2 is not a list of classes. */
    cr_assert(fabsf(result.values[0] - first) < 1e-3 && fabsf(result.values[3] - last) < 1e-3, "%g", result.values[0]);
}

DEVICE_TEST(a_second_stage_reads_the_frame_that_the_detector_does) {
    static _Alignas(4096) uint8_t page[4096] = {[0] = 16, [9] = 25, [54] = 36, [63] = 49};
    create_two_stages();
    fill_frame(0, 1, 1);
    ((uint8_t *)tern_engine_frame_buffer(engine, 0, 0, 1, NULL))[9] = 100;
    OK(tern_engine_use_frame(engine, 0, 0, 1, &error));
    OK(tern_engine_set_thresholds(engine, 0.7F, -1, &error));
    OK(tern_engine_run(engine, &error));
    expect_second_result(0, 1, 10);
    int32_t positions[3];
    float values[12];
    OK(tern_engine_read(engine, tern_engine_find_output(engine, "second_stage.boxes"), positions, 12, &error));
    OK(tern_engine_read(engine, tern_engine_find_output(engine, "second_stage.outputs.roots"), values, 48, &error));
    cr_assert(positions[0] == 0 && positions[1] == -1 && positions[2] == -1 && values[4] == 0 && values[11] == 0);

    int buffer;
    if (strcmp(backend, "cuda") != 0 && !spy.incoherent) {
        OK(tern_engine_import_frame(engine, 0, 0, &(tern_buffer){.address = page, .size = 64}, &buffer, &error));
        OK(tern_engine_use_frame(engine, 0, 0, buffer, &error));
    } else {
        memcpy(tern_engine_frame_buffer(engine, 0, 0, 1, NULL), page, 64);
    }
    OK(tern_engine_set_thresholds(engine, 0.5F, -1, &error));
    OK(tern_engine_run(engine, &error));
    expect_second_result(0, 4, 5);
    expect_second_result(1, 6, 7);
}

Test(vision, the_cpu_computes_nothing_for_an_empty_slot) {
    create_two_stages();
    fill_frame(0, 0, 9);
    OK(tern_engine_run(engine, &error));
    int slots = 0;
    for (int i = 0; tern_engine_inner(engine, i); i++) {
        float roots[4];
        if (strcmp(tern_engine_inner(engine, i)->name, "roots") == 0) {
            OK(tern_engine_read_inner(engine, i, roots, 4, &error));
            cr_assert_float_eq(roots[0], slots < 2 ? 3 : 0, 1e-3); /* An arena starts as zeros. */
            slots++;
        }
    }
    cr_assert_eq(slots, 3);
}

Test(vision, a_frame_behind_a_descriptor) {
    int buffer;
    int descriptor = (int)syscall(SYS_memfd_create, "frame", 0);
    cr_assert_eq(write(descriptor, "\0\0\1\2\3\4", 6), 6);
    create_for_frames((tern_frame_input){.layouts = &tiny, .import_count = 1});
    tern_buffer memory = {.kind = TERN_BUFFER_HANDLE, .handle = (uint64_t)descriptor, .offset = 3, .size = 4};
    INVALID(tern_engine_import_frame(engine, 0, 0, &memory, &buffer, &error), "a dma-buf of 6 bytes");
    memory.offset = 2;
    OK(tern_engine_import_frame(engine, 0, 0, &memory, &buffer, &error));
    close(descriptor);
    OK(tern_engine_use_frame(engine, 0, 0, buffer, &error));
    expect_run(LIST(1, 2, 3, 4));
}

DEVICE_TEST(an_output_feeds_the_next_run) {
    message graph = two_inputs("Add", S(2), S(2));
    OK(create(&graph, (tern_engine_options){.states = &(tern_state){"image", "y"}, .state_count = 1}));
    OK(tern_engine_write(engine, 0, (float[]){1, -2}, 2 * sizeof(float), &error));
    for (int round = 0; round < 2; round++) {
        for (int run = 1; run <= 3; run++) {
            expect_run(LIST(run, -2 * run));
        }
        OK(tern_engine_reset_state(engine, &error));
    }
}

DEVICE_TEST(states_may_feed_each_other) {
    message graph = two_inputs("Add", S(1), S(1));
    onnx_weight(&graph, "one", TERN_FLOAT32, S(1), (float[]){1});
    onnx_add_node(&graph, "Add", "y one", "next");
    OK(create(&graph, (tern_engine_options){.states = (tern_state[]){{"image", "next"}, {"other", "image"}},
                                            .state_count = 2}));
    const int sums[] = {0, 1, 3, 6, 11, 19};
    for (int run = 0; run < TERN_COUNT(sums); run++) {
        expect_run(LIST(sums[run]));
    }
}

DEVICE_TEST(the_previous_frame_starts_as_the_first) {
    message graph = two_inputs("Sub", S(1, 3, 1, 2), S(1, 3, 1, 2));
    OK(create(&graph, (tern_engine_options){FRAMES(.layouts = &(tern_frame_layout){.width = 4, .height = 4},
                                                   .preparation = &(tern_preparation){0}),
                                            .states = &(tern_state){"other", "image"}, .state_count = 1}));
    const int levels[] = {50, 53, 43, 90};
    const int changes[] = {0, 3, -10, 0};
    for (int run = 0; run < 4; run++) {
        if (run == 3) {
            OK(tern_engine_reset_state(engine, &error));
        }
        fill_frame(0, 0, levels[run]);
        expect_run(LIST(changes[run], changes[run], changes[run], changes[run], changes[run], changes[run]));
    }
}

/* For a batch of two 8x8 images: boxes A and B overlap by 0.6, and C is A again in another class. */
static message detector(void) {
    static const float boxes[3][6] = {{0, 2, 4, 6, 0.9F, 1}, {1, 2, 5, 6, 0.8F, 1}, {0, 2, 4, 6, 0.3F, 40}};
    float both[2][3][6];
    for (int row = 0; row < 2; row++) {
        memcpy(both[row], boxes, sizeof boxes);
    }
    message graph = {0};
    onnx_input(&graph, "image", TERN_FLOAT32, S(2, 1, 8, 8));
    onnx_weight(&graph, "boxes", TERN_FLOAT32, S(2, 3, 6), both);
    onnx_weight(&graph, "zero", TERN_FLOAT32, S(1), (float[]){0});
    onnx_add_node(&graph, "Mul", "image zero", "dark");
    onnx_add_node(&graph, "GlobalMaxPool", "dark", "peak");
    onnx_weight(&graph, "shape", TERN_INT64, S(3), (int64_t[]){2, 1, 1});
    onnx_add_node(&graph, "Reshape", "peak shape", "nothing");
    onnx_add_node(&graph, "Add", "boxes nothing", "y");
    onnx_output(&graph, "y");
    return graph;
}

static int detect(float score, float overlap, int row, tern_detection *found) {
    int count;
    OK(tern_engine_set_thresholds(engine, score, overlap, &error));
    OK(tern_engine_run(engine, &error));
    OK(tern_engine_detections(engine, row, found, 3, &count, &error));
    return count;
}

DEVICE_TEST(thresholds_change_between_runs_and_boxes_are_in_each_frames_pixels) {
    message graph = detector();
    const tern_frame_layout cameras[] = {{.width = 80, .height = 40}, {.width = 16, .height = 32}};
    const tern_preparation letterboxed = tern_usual_preparation(TERN_HEAD_YOLOV8);
    const tern_frame_input frames = {.layouts = cameras, .layout_count = 2, .preparation = &letterboxed};
    tern_vision vision = {&frames, 1, .head = {.family = TERN_HEAD_DECODED}};
    tern_detection found[3];
    OK(create(&graph, (tern_engine_options){.vision = &vision}));
    cr_assert_eq(detect(-1, -1, 0, found), 3);
    cr_assert_arr_eq(found[1].box, ((float[]){10, 0, 50, 40}), sizeof found->box);
    int submissions = simulator ? simulator->graph_launches : spy.submissions;
    int copies = simulator ? simulator->copies : 0;
    cr_assert_eq(detect(-1, 0.59F, 1, found), 2);
    cr_assert_arr_eq(found[0].box, ((float[]){0, 8, 8, 24}), sizeof found->box);
    cr_assert(found[0].score == 0.9F && found[0].class_index == 1 && found[1].class_index == 40);
    if (*backend != 'c' || simulator) {
        cr_assert_eq(simulator ? simulator->graph_launches : spy.submissions, submissions + 1);
    }
    if (simulator) {
        cr_assert_leq(simulator->copies - copies, 3); /* Two starts, the second with the thresholds; the boxes. */
    }
    cr_assert_eq(detect(0.3F, -1, 0, found), 1);
    cr_assert_eq(detect(-1, 0.61F, 0, found), 2);
    cr_assert_eq(detect(1, -1, 0, found), 0);

    vision.head = (tern_head){TERN_HEAD_DECODED, .class_agnostic = true, .max_candidates = 2};
    OK(create(&graph, (tern_engine_options){.vision = &vision}));
    cr_assert(detect(0, 0.5F, 0, found) == 1 && tern_engine_overflowed(engine));
    cr_assert(detect(0.5F, 0.7F, 0, found) == 2 && !tern_engine_overflowed(engine));
    INVALID(tern_engine_set_thresholds(engine, NAN, 0, &error), "at most 1");
    INVALID(tern_engine_detections(engine, 2, found, 3, &(int){0}, &error), "no row 2");
}

Test(vision, mistakes_are_named) {
    message graph = two_inputs("Add", S(2, 3, 2, 2), S(1));
#define LAYOUT(...) FRAMES(.layouts = &(tern_frame_layout){__VA_ARGS__})
#define STATE(input, source) .states = &(tern_state){input, source}, .state_count = 1
#define REFUSED(text, ...) INVALID(create(&graph, (tern_engine_options){__VA_ARGS__}), text)
    REFUSED("input 'image': a frame is 0x4", LAYOUT(.height = 4));
    REFUSED("from 1 to 16384", LAYOUT(.width = 4, .height = 16385));
    REFUSED("stride of plane 0 is 11 bytes, but a row of 4 pixels takes 12",
            LAYOUT(.width = 4, .height = 4, .strides = {11}));
    REFUSED("stride of plane 1 is 5", LAYOUT(.format = TERN_PIXELS_NV12, .width = 5, .height = 4, .strides = {5, 5}));
    REFUSED("at most 1073741824 bytes", LAYOUT(.width = 4, .height = 4, .offsets = {SIZE_MAX}));
    REFUSED("is not one of", LAYOUT(.format = (tern_pixel_format)99, .width = 4, .height = 4));
    REFUSED("one for each of its 2 rows", FRAMES(.layouts = &(tern_frame_layout){0}, .layout_count = 3));
    REFUSED("no input 'camera'; it has 'image', 'other'", FRAMES(.name = "camera"));
    REFUSED("not a batch of images", FRAMES(.name = "other"));
    REFUSED("named twice", LAYOUT(.width = 4, .height = 4), STATE("image", "y"));
    REFUSED("'y' is float32 2x3x2x2, so it cannot feed input 'other'", STATE("other", "y"));
    REFUSED("no tensor 'z'", STATE("other", "z"));
    REFUSED("needs an input and a source", STATE("other", NULL));
    OK(create(&graph, (tern_engine_options){0}));
    INVALID(tern_engine_set_thresholds(engine, 0, 0, &error), "without a head");
}
