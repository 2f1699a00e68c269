/* The CUDA back end's runs, bindings and failures, on the simulator. Its kernels are tested with every back end's. */
#include "selftest/cases.h"
#include "support/configurations.h"
#include "support/cuda_engine.h"
#include "support/onnx_writer.h"
#include "tern/vision.h"
#include <pthread.h>
#include <sanitizer/lsan_interface.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static void use_tx2(void) {
    use_board("tx2");
}

TestSuite(cuda, .init = use_tx2, .fini = destroy_engine);

static const tern_device gpu = {TERN_DEVICE_CUDA, 0};

static int clock_speed = 1;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
int __real_clock_gettime(clockid_t clock, struct timespec *now),
    __wrap_clock_gettime(clockid_t clock, struct timespec *now);
int __wrap_clock_gettime(clockid_t clock, struct timespec *now) {
    int result = __real_clock_gettime(clock, now);
    now->tv_sec *= clock_speed;
    return result;
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* What firmware with its own CUDA code would do. The context stays current. */
static char *firmware_memory(size_t size) {
    CUcontext context;
    CUdeviceptr address;
    cr_assert(!cu.cuDevicePrimaryCtxRetain(&context, 0) && !cu.cuCtxPushCurrent_v2(context) &&
              !cu.cuMemAlloc_v2(&address, size));
    return (char *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

static void finish(CUstream stream) {
    while (cu.cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) {
        continue;
    }
}

Test(cuda, a_run_is_one_graph_between_two_copies) {
    OK(create((tern_engine_options){.gpu_priority = TERN_PRIORITY_HIGH}));
    cr_assert_str_eq(tern_engine_describe(engine)->device_name, "TX2 simulator, not a GPU");
    cr_assert_eq(simulator->priority, -1);
    OK(try_run(0));
    simulator_state before = *simulator;
    OK(try_run(1));
    cr_assert(simulator->graph_launches == before.graph_launches + 1 && simulator->copies == before.copies + 2 &&
              simulator->launches == before.launches && simulator->allocations == before.allocations);
    cr_assert_eq(simulator->context_depth, 0);
    expect_all_released();
}

Test(cuda, without_graphs_it_launches_each_kernel) {
    simulator->no_graphs = true;
    OK(create(ON_CUDA()));
    expect_details("plain launches");
    OK(try_run(0));
    cr_assert_eq(simulator->graph_launches, 0);
    expect_all_released();
}

Test(cuda, profiles_with_events) {
    double step_ms[16] = {0};
    OK(create(ON_CUDA(.cudnn = TERN_CUDNN_OFF)));
    OK(try_run(0));
    OK(tern_engine_profile(engine, step_ms, TERN_COUNT(step_ms), &error));
    for (int i = 0; tern_engine_step(engine, i); i++) { /* The simulator's made-up times. */
        cr_assert_eq((int)step_ms[i], strstr(tern_engine_step(engine, i)->kernel, "gemm") ? 20 : 1);
    }
}

Test(cuda, auto_moves_on) {
    missing_library = "libcuda";
    expect_passed_over("there is no NVIDIA driver");
}

Test(cuda, too_little_memory_is_a_refusal_or_leaves_cudnn_out) {
    simulator->memory_mib = 1;
    OK(create(ON_CUDA(.cudnn = TERN_CUDNN_AUTO)));
    expect_details("there is no memory to try cuDNN");
    OK(try_run(0));
    destroy_engine();
    firmware_memory((1 << 20) - 4096);
    int held = simulator->objects;
    expect_error(create(ON_CUDA()), &error, TERN_BACKEND_UNAVAILABLE, "the device ran out of memory while reserving");
    cr_assert(simulator->objects == held && simulator->context_depth == 1);
}

Test(cuda, the_host_cannot_touch_device_memory, .signal = SIGABRT) {
    OK(create(ON_CUDA()));
    fclose(stderr);
    *(volatile char *)firmware_memory(1) = 0;
}

Test(cuda, a_frame_is_read_from_device_memory) {
    message graph = {0};
    onnx_input(&graph, "x", TERN_FLOAT32, S(1, 1, 1, 3));
    onnx_add_node(&graph, "Neg", "x", "y");
    onnx_output(&graph, "y");
    message file = onnx_file(&graph);
    tern_frame_input frame = {.layouts = &(tern_frame_layout){.format = TERN_PIXELS_GREY, .width = 3, .height = 1},
                              .preparation = &(tern_preparation){0},
                              .import_count = 1};
    tern_model *model;
    OK(tern_model_load_memory(file.bytes, file.size, &model, &error));
    OK(tern_engine_create(model, &ON_CUDA(.vision = &(tern_vision){.frames = &frame, .frame_count = 1}), &engine,
                          &error));
    tern_model_destroy(model);

    int buffer;
    float y[3];
    tern_buffer memory = {.device = gpu, .address = y, .offset = 2, .size = 3};
    expect_error(tern_engine_import_frame(engine, 0, 0, &memory, &buffer, &error), &error, TERN_INVALID_ARGUMENT,
                 "not device memory");
    memory.address = firmware_memory(8);
    cr_assert(!cu.cuMemcpyHtoDAsync_v2((uintptr_t)memory.address, (uint8_t[]){0, 1, 2, 3, 4, 5, 6, 7}, 8, NULL));
    finish(NULL);
    OK(tern_engine_import_frame(engine, 0, 0, &memory, &buffer, &error));
    OK(tern_engine_use_frame(engine, 0, 0, buffer, &error));
    OK(tern_engine_run(engine, &error));
    OK(tern_engine_read(engine, 0, y, sizeof y, &error));
    cr_assert(y[0] == -2 && y[1] == -3 && y[2] == -4);
}

static tern_status bind_input(tern_buffer buffer) {
    return tern_engine_bind_input(engine, 0, &buffer, &error);
}

Test(cuda, bound_memory_is_used_in_place_at_any_offset) {
    OK(create(ON_CUDA()));
    char *memory = firmware_memory(3L * BYTES);
    for (size_t offset = 0; offset <= 16; offset += 4) {
        float x[ELEMENTS];
        float y[ELEMENTS];
        tern_buffer in = {.device = gpu, .address = memory, .offset = offset, .size = BYTES};
        tern_buffer out = {.device = gpu, .address = memory + 2L * BYTES - offset, .size = BYTES};
        fill_input(x, (int)offset);
        cr_assert(!cu.cuMemcpyHtoDAsync_v2((uintptr_t)memory + offset, x, BYTES, NULL));
        simulator_state before = *simulator;
        OK(bind_input(in));
        OK(tern_engine_bind_output(engine, 0, &out, &error));
        OK(tern_engine_run(engine, &error));
        cr_assert(simulator->allocations == before.allocations &&
                  simulator->copies == before.copies + 1); /* The table. */
        cr_assert(!cu.cuMemcpyDtoHAsync_v2(y, (uintptr_t)out.address, BYTES, NULL));
        expect_output(y, (int)offset);
        expect_error(tern_engine_read(engine, 0, y, BYTES, &error), &error, TERN_INVALID_ARGUMENT, "is bound to");
    }
    OK(tern_engine_bind_input(engine, 0, NULL, &error));
    OK(tern_engine_bind_output(engine, 0, NULL, &error));
    OK(try_run(5));
    cr_assert_eq(simulator->context_depth, 1);
}

Test(cuda, the_wrong_buffer_is_refused_before_any_launch) {
    float host[ELEMENTS];
    void *pinned;
    simulator->discrete = true;
    OK(create(ON_CUDA()));
    char *memory = firmware_memory(BYTES);
    cr_assert(!cu.cuMemHostAlloc(&pinned, BYTES, 0));
    simulator->foreign_memory = 1;
    simulator->graph_launches = 0;
    const struct {
        tern_buffer buffer;
        const char *message;
    } cases[] = {
        {{.address = host, .size = BYTES}, "'x0' is on cpu:0, but the engine is on cuda:0"},
        {{.device = gpu, .address = host, .size = BYTES},
         "'x0' is not device memory, so it is on cpu:0, but the engine is on cuda:0"},
        {{.device = gpu, .address = pinned, .size = BYTES}, "'x0' is not device memory"},
        {{.device = gpu, .size = BYTES}, "'x0' is not device memory"},
        {{.device = {TERN_DEVICE_VULKAN, 0}, .address = memory, .size = BYTES},
         "on vulkan:0, but the engine is on cuda:0"},
        {{.device = {TERN_DEVICE_CUDA, 1}, .address = memory, .size = BYTES}, "on cuda:1, but the engine is on cuda:0"},
        {{.device = gpu, .address = firmware_memory(BYTES), .size = BYTES},
         "'x0' is really on cuda:1, but the engine is on cuda:0"},
        {{.kind = TERN_BUFFER_HANDLE, .device = gpu, .size = BYTES}, "'x0' is a handle"},
        {{.device = gpu, .address = memory, .size = BYTES - 4}, "'x0' has 508 bytes"},
        {{.device = gpu, .address = memory, .offset = 4, .size = BYTES},
         "'x0' has only 508 bytes before its allocation"},
    };
    for (int i = 0; i < TERN_COUNT(cases); i++) {
        expect_error(bind_input(cases[i].buffer), &error, TERN_INVALID_ARGUMENT, cases[i].message);
    }
    cr_assert_eq(simulator->graph_launches, 0);
    OK(try_run(0));
}

Test(cuda, a_jetson_uses_mapped_host_memory_in_place) {
    float *mapped;
    OK(create(ON_CUDA()));
    firmware_memory(1);
    cr_assert(!cu.cuMemHostAlloc((void **)&mapped, 2L * BYTES, CU_MEMHOSTALLOC_DEVICEMAP));
    fill_input(mapped, 3);
    OK(bind_input((tern_buffer){.device = gpu, .address = mapped, .size = BYTES}));
    tern_buffer out = {.device = gpu, .address = mapped + ELEMENTS, .size = BYTES};
    OK(tern_engine_bind_output(engine, 0, &out, &error));
    OK(tern_engine_run(engine, &error));
    expect_output(mapped + ELEMENTS, 3);
    out.offset = 4;
    expect_error(tern_engine_bind_output(engine, 0, &out, &error), &error, TERN_INVALID_ARGUMENT, "has only 508 bytes");
}

Test(cuda, a_buffer_may_span_segments_that_are_all_mapped) {
    OK(create(ON_CUDA()));
    tern_buffer buffer = {.device = gpu, .address = firmware_memory(2L * BYTES), .offset = 64, .size = BYTES};
    simulator->segment_bytes = 256;
    OK(bind_input(buffer));
    simulator->unmapped_segment = 3;
    expect_error(bind_input(buffer), &error, TERN_INVALID_ARGUMENT, "has only 448 bytes");
}

Test(cuda, another_threads_capture_is_not_broken) {
    simulator->foreign_capture = true;
    OK(create(ON_CUDA(.cudnn = TERN_CUDNN_AUTO)));
    OK(try_run(0));
    expect_all_released();
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cr_assert(!cu.cuThreadExchangeStreamCaptureMode(&mode) && mode == 0, "the caller's mode was not put back");
}

Test(cuda, errors_that_kill_the_context_ask_for_a_restart) {
    static const int codes[] = {214, 226, 700, 702, 710, 714, 719, 721, 810, 911};
    for (int i = 0; i < TERN_COUNT(codes); i++) {
        OK(create(ON_CUDA()));
        simulator->failure = codes[i];
        simulator->failing_call = simulator->calls + 2;
        expect_error(try_run(0), &error, TERN_RESTART_PROCESS, "restart the process");
        simulator->dead = CUDA_SUCCESS;
    }
}

/* The simulator runs a stream only when it is waited for, so either missing link would give the wrong numbers. */
Test(cuda, a_run_keeps_its_place_in_the_callers_stream) {
    CUstream stream;
    float *host;
    OK(create(ON_CUDA()));
    char *memory = firmware_memory(2L * BYTES);
    cr_assert(!cu.cuMemHostAlloc((void **)&host, 2L * BYTES, 0) &&
              !cu.cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0));
    OK(bind_input((tern_buffer){.device = gpu, .address = memory, .size = BYTES}));
    OK(tern_engine_bind_output(engine, 0, &(tern_buffer){.device = gpu, .address = memory + BYTES, .size = BYTES},
                               &error));
    expect_error(tern_engine_submit_on(engine, &(tern_stream){{TERN_DEVICE_CUDA, 1}, stream}, &error), &error,
                 TERN_INVALID_ARGUMENT, "the stream is on cuda:1, but the engine is on cuda:0");
    for (int seed = 0; seed < 2; seed++, stream = NULL) {
        fill_input(host, seed);
        cr_assert(!cu.cuMemcpyHtoDAsync_v2((uintptr_t)memory, host, BYTES, stream));
        OK(tern_engine_submit_on(engine, &(tern_stream){gpu, stream}, &error));
        cr_assert(!cu.cuMemcpyDtoHAsync_v2(host + ELEMENTS, (uintptr_t)memory + BYTES, BYTES, stream));
        if (seed) {
            OK(tern_engine_wait(engine, TERN_WAIT_FOREVER, &error));
        }
        finish(stream);
        expect_output(host + ELEMENTS, seed);
        if (!seed) {
            OK(tern_engine_wait(engine, 0, &error));
        }
    }
}

Test(cuda, a_slow_run_goes_on) {
    OK(create(ON_CUDA()));
    OK(try_run(0));
    OK(tern_engine_submit(engine, &error));
    simulator->hung = true;
    for (uint64_t ns = 0; ns <= 1000000; ns += 1000000) {
        expect_error(tern_engine_wait(engine, ns, &error), &error, TERN_STILL_RUNNING, "not finished");
    }
    simulator->hung = false;
    OK(tern_engine_wait(engine, TERN_WAIT_FOREVER, &error));
}

Test(cuda, a_hung_gpu_ends_the_process_and_destroying_does_not_wait) {
    __lsan_disable(); /* What the driver holds is left to it. */
    OK(create(ON_CUDA()));
    simulator->hung = true;
    clock_speed = 10000;
    expect_error(try_run(0), &error, TERN_RESTART_PROCESS, "stopped responding");
    destroy_engine();
    cr_assert(simulator->context_depth == 0 && simulator->objects > 0);
    __lsan_enable();
}

Test(cuda, freeing_a_bound_buffer_ends_the_process) {
    OK(create(ON_CUDA()));
    char *memory = firmware_memory(BYTES);
    OK(bind_input((tern_buffer){.device = gpu, .address = memory, .size = BYTES}));
    cr_assert(!cu.cuMemFree_v2((uintptr_t)memory));
    expect_error(tern_engine_run(engine, &error), &error, TERN_RESTART_PROCESS, "CUDA_ERROR_ILLEGAL_ADDRESS");
    expect_error(create(ON_CUDA()), &error, TERN_RESTART_PROCESS, "restart the process");
}

static void *load_again_and_again(void *failures) {
    for (int seed = 0; seed < 5; seed++) {
        tern_engine_options options = ON_CUDA();
        *(int *)failures += run_trial(&(trial_case){"", case_conv_chain, TERN_OP_CONV}, seed, &options,
                                      &(trial_totals){0}, NULL, NULL) != TERN_OK;
    }
    return NULL;
}

Test(cuda, one_engine_loads_while_another_runs) {
    pthread_t loader;
    int failures = 0;
    OK(create(ON_CUDA()));
    cr_assert_eq(pthread_create(&loader, NULL, load_again_and_again, &failures), 0);
    while (pthread_tryjoin_np(loader, NULL) != 0) {
        OK(try_run(0));
    }
    cr_assert_eq(failures, 0);
    expect_all_released();
}
