/* The public API, as firmware uses it. */
#include "support/graphs.h"
#include "support/onnx_writer.h"
#include "tern/vision.h"
#include <stdlib.h>
#include <string.h>

static tern_error error;
static tern_engine *engine;

static void destroy_engine(void) {
    tern_engine_destroy(engine);
    engine = NULL;
    expect_no_leaks();
}

TestSuite(api, .fini = destroy_engine);

#define OK(call) cr_assert_eq(call, TERN_OK, "%s", error.message)
#define INVALID(call, text) expect_error(call, &error, TERN_INVALID_ARGUMENT, text)

/* The file is freed at once and starts at an odd address, so the sanitizers see any later or misaligned use. */
static tern_status create(message graph, tern_engine_options options) {
    tern_engine_destroy(engine);
    engine = NULL;
    if (!options.backend && !options.board && !options.board_text) {
        options.backend = "cpu"; /* Even if there is a GPU. */
    }
    message file = onnx_file(&graph);
    char *memory = malloc(file.size + 1);
    tern_model *model;
    tern_status status = tern_model_load_memory(memcpy(memory + 1, file.bytes, file.size), file.size, &model, &error);
    if (status == TERN_OK) {
        status = tern_engine_create(model, &options, &engine, &error);
    }
    tern_model_destroy(model);
    free(memory);
    return status;
}

#define OPTIONS(...) ((tern_engine_options){__VA_ARGS__})

/* y = relu(x w), with its nodes out of order. */
static message policy(int64_t batch) {
    message graph = {0};
    onnx_input(&graph, "x", TERN_FLOAT32, S(batch, 2));
    onnx_weight(&graph, "w", TERN_FLOAT32, S(2, 3), (float[]){1, 2, -3, 10, 20, -30});
    onnx_add_node(&graph, "Relu", "hidden", "y");
    onnx_add_node(&graph, "MatMul", "x w", "hidden");
    onnx_output(&graph, "y");
    return graph;
}

static message one_node(const char *op, tern_type type, tern_shape shape) {
    message graph = {0};
    onnx_input(&graph, "x", type, shape);
    onnx_add_node(&graph, op, "x", "y");
    onnx_output(&graph, "y");
    return graph;
}

static void expect_output(const void *expected, size_t size) {
    char actual[256];
    OK(tern_engine_read(engine, 0, actual, size, &error));
    cr_assert_arr_eq(actual, expected, size);
}

#define WRITE(index, type, ...) \
    tern_engine_write(engine, index, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), &error)
#define EXPECT_OUTPUT(type, ...) expect_output((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))

Test(api, write_run_read) {
    OK(create(policy(1), OPTIONS(0)));
    cr_assert(tern_engine_input_count(engine) == 1 && tern_engine_output_count(engine) == 1);
    cr_assert(tern_engine_find_input(engine, "x") == 0 && tern_engine_find_output(engine, "y") == 0 &&
              tern_engine_find_input(engine, "y") == -1);
    cr_assert(tern_engine_output(engine, 0)->bytes == 12 && !tern_engine_output(engine, 1) &&
              !tern_engine_input(engine, -1));
    OK(WRITE(0, float, 1, 2));
    for (int run = 0; run < 2; run++) {
        OK(tern_engine_run(engine, &error));
        EXPECT_OUTPUT(float, 21, 42, 0);
    }
}

Test(api, misuse_is_named) {
    float room[3];
    OK(create(policy(1), OPTIONS(0)));
    INVALID(tern_engine_run(engine, &error), "input 'x' has no value");
    INVALID(WRITE(0, float, 1), "takes 8 bytes, not 4");
    INVALID(WRITE(1, float, 1, 2), "there is no input 1");
    INVALID(tern_engine_read(engine, 0, room, sizeof room, &error), "run the engine first");
    INVALID(tern_engine_wait(engine, 0, &error), "no submitted run");
    OK(WRITE(0, float, 1, 2));
    OK(tern_engine_run(engine, NULL));
    INVALID(tern_engine_read(engine, 0, room, 8, &error), "there is room for 8");
    INVALID(create(policy(1), OPTIONS(.threads = -1)), "threads");
    INVALID(create(policy(1), OPTIONS(.backend = "opencl")), "no back end 'opencl'");
    INVALID(create(policy(1), OPTIONS(.board = "toaster")), "generic");
    INVALID(create(policy(1), OPTIONS(.cores = "1000")), "offline");
    cr_assert_null(engine);
}

Test(api, open_dimensions) {
    INVALID(create(policy(TERN_OPEN), OPTIONS(0)), "'x' has an open shape (?x2)");
    INVALID(create(policy(TERN_OPEN), OPTIONS(.shapes = &(tern_input_shape){"x", S(2, 3)}, .shape_count = 1)),
            "cannot be 2x3");
    INVALID(create(policy(TERN_OPEN), OPTIONS(.shapes = &(tern_input_shape){"w", S(2, 2)}, .shape_count = 1)),
            "no input 'w'; it has 'x'");
    OK(create(policy(TERN_OPEN), OPTIONS(.shapes = &(tern_input_shape){"x", S(2, 2)}, .shape_count = 1)));
    OK(WRITE(0, float, 1, 0, 0, -1));
    OK(tern_engine_run(engine, &error));
    EXPECT_OUTPUT(float, 1, 2, 0, 0, 0, 30);
}

Test(api, inner_outputs_cut_off_a_refused_tail) {
    message graph = policy(1);
    onnx_add_node(&graph, "Frobnicate", "y", "z");
    onnx_output(&graph, "z");
    expect_error(create(graph, OPTIONS(0)), &error, TERN_MODEL_REFUSED, "Frobnicate");
    INVALID(create(graph, OPTIONS(.outputs = (const char *[]){"hiden"}, .output_count = 1)), "no tensor 'hiden'");
    OK(create(graph, OPTIONS(.outputs = (const char *[]){"hidden"}, .output_count = 1)));
    OK(WRITE(0, float, 1, 2));
    OK(tern_engine_run(engine, &error));
    EXPECT_OUTPUT(float, 21, 42, -63);
}

Test(api, integers_convert_and_are_checked) {
    OK(create(one_node("Neg", TERN_INT64, S(2)), OPTIONS(0)));
    cr_assert(tern_engine_input(engine, 0)->bound_type == TERN_INT32 && tern_engine_input(engine, 0)->bound_bytes == 8);
    OK(WRITE(0, int64_t, 5, -INT32_MAX));
    INVALID(WRITE(0, int64_t, 7, 1LL << 31), "holds 2147483648");
    OK(tern_engine_run(engine, &error));
    EXPECT_OUTPUT(int64_t, -5, INT32_MAX);
}

Test(api, outputs_report_their_true_shape_and_overflow) {
    tern_shape shape;
    OK(create(one_node("NonZero", TERN_BOOL, S(2, 2)), OPTIONS(.row_capacity = 3)));
    cr_assert(tern_engine_output(engine, 0)->variable_axis == 1 && tern_engine_output(engine, 0)->shape.dims[1] == 3);
    OK(WRITE(0, bool, 1, 1, 1, 1));
    OK(tern_engine_run(engine, &error));
    cr_assert(tern_engine_overflowed(engine));
    EXPECT_OUTPUT(int64_t, 0, 0, 1, 0, 1, 0);
    OK(WRITE(0, bool, 0, 1, 1, 0));
    OK(tern_engine_run(engine, &error));
    OK(tern_engine_output_shape(engine, 0, &shape, &error));
    cr_assert(tern_shape_equal(&shape, &S(2, 2)) && !tern_engine_overflowed(engine));
    EXPECT_OUTPUT(int64_t, 0, 1, 1, 0);
}

#define HOST(array) (&(tern_buffer){.address = (array), .size = sizeof(array)})

Test(api, bound_buffers_are_used_in_place) {
    float first[2] = {1, 2};
    float second[3] = {9, 2, 0};
    float result[3] = {0};
    OK(create(policy(1), OPTIONS(0)));
    OK(tern_engine_bind_input(engine, 0, HOST(first), &error));
    OK(tern_engine_bind_output(engine, 0, HOST(result), &error));
    OK(tern_engine_run(engine, &error));
    cr_assert_eq(result[1], 42);
    OK(tern_engine_bind_input(engine, 0, &(tern_buffer){.address = second, .offset = 4, .size = 8}, &error));
    OK(tern_engine_run(engine, &error));
    cr_assert_eq(result[1], 4);
    INVALID(WRITE(0, float, 1, 2), "is bound");

    OK(tern_engine_bind_input(engine, 0, NULL, &error));
    OK(tern_engine_bind_output(engine, 0, NULL, &error));
    INVALID(tern_engine_run(engine, &error), "has no value");
    OK(WRITE(0, float, 0, 1));
    OK(tern_engine_run(engine, &error));
    EXPECT_OUTPUT(float, 10, 20, 0);
    cr_assert_eq(result[1], 4);
}

Test(api, bad_bindings_are_refused) {
    float memory[4] = {1, 2};
    OK(create(policy(1), OPTIONS(0)));
    OK(tern_engine_bind_input(engine, 0, HOST(memory), &error));
    INVALID(tern_engine_bind_input(
                engine, 0, &(tern_buffer){.device = {TERN_DEVICE_CUDA, 1}, .address = memory, .size = 16}, &error),
            "'x' is on cuda:1, but the engine is on cpu:0");
    INVALID(tern_engine_bind_input(engine, 0, &(tern_buffer){.address = memory, .size = 7}, &error), "has 7 bytes");
    INVALID(tern_engine_bind_input(engine, 0, &(tern_buffer){.address = memory, .offset = 1, .size = 8}, &error),
            "not aligned");
    INVALID(tern_engine_bind_input(engine, 0, &(tern_buffer){.size = 8}, &error), "'x' must be an address");
    INVALID(
        tern_engine_bind_input(engine, 0, &(tern_buffer){.kind = TERN_BUFFER_HANDLE, .handle = 1, .size = 8}, &error),
        "must be an address");
    INVALID(tern_engine_bind_output(engine, 0, &(tern_buffer){.address = memory + 1, .size = 12}, &error),
            "'y' overlaps that of 'x'");
    OK(tern_engine_run(engine, &error));
    EXPECT_OUTPUT(float, 21, 42, 0);
}

Test(api, submit_and_wait) {
    for (int threads = 1; threads <= 2; threads++) {
        OK(create(policy(1), OPTIONS(.threads = threads, .background = true)));
        OK(WRITE(0, float, 1, 2));
        OK(tern_engine_submit(engine, &error));
        expect_error(WRITE(0, float, 3, 4), &error, TERN_STILL_RUNNING, "in progress");
        expect_error(tern_engine_submit(engine, &error), &error, TERN_STILL_RUNNING, "in progress");
        tern_status status;
        while ((status = tern_engine_wait(engine, threads == 1 ? 0 : 1000, &error)) == TERN_STILL_RUNNING) {
            continue;
        }
        OK(status);
        EXPECT_OUTPUT(float, 21, 42, 0);
        OK(tern_engine_submit(engine, &error)); /* Destroying must wait for this one. */
    }
}

Test(api, says_why_it_chose_a_back_end) {
    OK(create(policy(1), OPTIONS(.board_text = "[board]\nname = rover\nbackends = cuda, cpu\n[cpu]\nthreads = 1")));
    const tern_engine_info *info = tern_engine_describe(engine);
    cr_assert_str_eq(info->backend, "cpu");
    cr_assert(strstr(info->reason, "cuda: ") && strstr(info->reason, "cpu: the next in profile 'rover'"), "%s",
              info->reason);
    cr_assert_eq(info->threads, 1);
    expect_error(create(policy(1), OPTIONS(.backend = "cuda")), &error, TERN_BACKEND_UNAVAILABLE, "cuda: ");
}

Test(api, memory_limit_and_planning_alone) {
    OK(create(policy(1), OPTIONS(.plan_only = true)));
    size_t needed = tern_engine_describe(engine)->total_bytes;
    cr_assert_str_eq(tern_engine_step(engine, 0)->detail, "relu");
    INVALID(tern_engine_run(engine, &error), "plan_only");
    expect_error(create(policy(1), OPTIONS(.memory_limit = needed - 1)), &error, TERN_OUT_OF_MEMORY,
                 "1 more than the limit");
    OK(create(policy(1), OPTIONS(.memory_limit = needed)));
}

Test(api, malformed_graphs_are_refused) {
    const char *cases[][4] = {{"Relu", "z", "z", "depends on its own output"},
                              {"Relu", "ghost", "z", "reads 'ghost'"},
                              {"Relu", "x", "z y", "'y' is defined twice"},
                              {"Add", "x", "z", "input 1 is missing"},
                              {"Add", "x w", "z", "node 'z' (Add): shapes 1x2 and 2x3 do not broadcast"},
                              {"Reshape", "x y", "z", "'y' is known only at run time"}};
    for (int i = 0; i < TERN_COUNT(cases); i++) {
        message graph = policy(1);
        onnx_add_node(&graph, cases[i][0], cases[i][1], cases[i][2]);
        onnx_output(&graph, "z");
        expect_error(create(graph, OPTIONS(0)), &error, TERN_MODEL_REFUSED, cases[i][3]);
    }
}

Test(api, every_truncation_is_called_one) {
    message graph = policy(1);
    message file = onnx_file(&graph);
    for (size_t size = 1; size < file.size; size++) {
        tern_model *model;
        expect_error(tern_model_load_memory(file.bytes, size, &model, &error), &error, TERN_MODEL_REFUSED, "truncated");
        cr_assert_null(model);
    }
}

Test(api, a_changed_byte_never_crashes) {
    message graph = policy(1);
    int loaded = 0;
    int refused = 0;
    for (size_t i = 0; i < graph.size * 8; i++) {
        message damaged = graph;
        damaged.bytes[i / 8] ^= 1U << i % 8;
        tern_status status = create(damaged, OPTIONS(.threads = 1));
        cr_assert(status == TERN_OK || status == TERN_MODEL_REFUSED || status == TERN_INVALID_ARGUMENT, "%s",
                  error.message);
        loaded += status == TERN_OK;
        refused += status != TERN_OK;
    }
    cr_assert(loaded && refused);
}

Test(api, queries_take_null) {
    size_t size = 1;
    cr_assert(!tern_model_input_count(NULL) && !tern_model_input(NULL, 0) && !tern_model_metadata(NULL, "names"));
    cr_assert(!tern_engine_input_count(NULL) && !tern_engine_output_count(NULL) && !tern_engine_overflowed(NULL));
    cr_assert(!tern_engine_input(NULL, 0) && !tern_engine_output(NULL, 0) && !tern_engine_step(NULL, 0));
    cr_assert(tern_engine_find_input(NULL, "x") == -1 && tern_engine_find_output(NULL, "y") == -1);
    cr_assert(!tern_engine_describe(NULL) && !tern_engine_cache(NULL, NULL) && !tern_engine_cache(NULL, &size) &&
              !size);
    cr_assert(!tern_engine_frame_buffer(NULL, 0, 0, 0, NULL) && !tern_shape_elements(NULL));
}
