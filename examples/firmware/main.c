/* A 500 Hz control loop. The policy runs on the loop's own thread, while a second engine works on the GPU or on another
 * core. Both models are linked in, and each has one input of fixed shape. */
#define _GNU_SOURCE 1 /* NOLINT(bugprone-reserved-identifier) */
#include "perception_onnx.h"
#include "policy_onnx.h"
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <tern/tern.h>
#include <time.h>

enum { TICKS = 500, TICK_NS = 2000000, SECOND_NS = 1000000000 };

static tern_error error;

static void check(tern_status status) {
    if (status == TERN_OK) {
        return;
    }
    fprintf(stderr, "%s: %s\n", tern_status_name(status), error.message);
    exit(EXIT_FAILURE);
}

typedef struct network {
    tern_engine *engine;
    void *input, *output;
    size_t input_bytes, output_bytes;
} network;

static network load(const void *file, size_t size, tern_engine_options options) {
    tern_model *model;
    network n;
    check(tern_model_load_memory(file, size, &model, &error));
    check(tern_engine_create(model, &options, &n.engine, &error));
    tern_model_destroy(model);
    n.input = calloc(1, n.input_bytes = tern_engine_input(n.engine, 0)->bytes);
    n.output = calloc(1, n.output_bytes = tern_engine_output(n.engine, 0)->bytes);
    return n;
}

/* A robot would fill the input from its sensors first, and act on the output afterwards. */
static void start(const network *n) {
    check(tern_engine_write(n->engine, 0, n->input, n->input_bytes, &error));
    check(tern_engine_submit(n->engine, &error));
}

static bool finish(const network *n, uint64_t timeout_ns) {
    tern_status status = tern_engine_wait(n->engine, timeout_ns, &error);
    if (status == TERN_STILL_RUNNING) {
        return false;
    }
    check(status);
    check(tern_engine_read(n->engine, 0, n->output, n->output_bytes, &error));
    return true;
}

/* Keeps this thread on the first core that it may use, and names the last for the other engine. */
static void share_cores(char *other, size_t room) {
    cpu_set_t cores;
    sched_getaffinity(0, sizeof cores, &cores);
    int first = 0;
    int last = CPU_SETSIZE - 1;
    while (!CPU_ISSET(first, &cores)) {
        first++;
    }
    while (!CPU_ISSET(last, &cores)) {
        last--;
    }
    snprintf(other, room, "%d", last);
    CPU_ZERO(&cores);
    CPU_SET(first, &cores);
    sched_setaffinity(0, sizeof cores, &cores);
}

int main(void) {
    char other_core[16];
    share_cores(other_core, sizeof other_core);
    network perception = load(perception_onnx, perception_onnx_size, (tern_engine_options){.cores = other_core});
    network policy = load(policy_onnx, policy_onnx_size, (tern_engine_options){.backend = "cpu", .threads = 1});

    int frames = 0;
    struct timespec next;
    clock_gettime(CLOCK_MONOTONIC, &next);
    start(&perception);
    for (int tick = 0; tick < TICKS; tick++) {
        if (finish(&perception, 0)) {
            frames++;
            start(&perception);
        }
        start(&policy);
        finish(&policy, TERN_WAIT_FOREVER);
        next.tv_sec += (next.tv_nsec + TICK_NS) / SECOND_NS;
        next.tv_nsec = (next.tv_nsec + TICK_NS) % SECOND_NS;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
    }
    if (finish(&perception, TERN_WAIT_FOREVER)) {
        frames++;
    }
    printf("%d control steps, and %d frames on %s\n", TICKS, frames, tern_engine_describe(perception.engine)->backend);
    tern_engine_destroy(policy.engine);
    tern_engine_destroy(perception.engine);
    return EXIT_SUCCESS;
}
