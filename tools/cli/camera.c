#include "camera.h"

#include "base/clock.h"
#include "output.h"
#include "process.h"
#include "report.h"
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void start_engine(camera *c, const arguments *args) {
    tern_error error;
    c->l = load_for_frames(args, c->layout, c->usual);
    make_host_tensors(&c->l);
    write_inputs(&c->l);
    if (tern_engine_head(c->l.engine)->max_detections)
        check(tern_engine_set_thresholds(c->l.engine, args->score, args->overlap, &error), &error);
}

camera open_camera(const arguments *args, tern_preparation usual) {
    camera c = {.usual = usual};
    if (strcmp(args->pictures[0], "-") == 0 && args->picture_count == 1) {
        c.layout = stream_layout(args);
    } else {
        if (args->frame.width) quit(EXIT_BAD_USAGE, "--frame is for raw frames; give - in place of the picture");
        double start = tern_clock_ms();
        c.still = read_picture(args->pictures[0]);
        c.read_ms = tern_clock_ms() - start;
        c.layout = (tern_frame_layout){.width = c.still.width, .height = c.still.height};
    }
    start_engine(&c, args);
    return c;
}

/* The frame grows to a square, so that a mix of upright and level pictures seldom needs a new engine. */
static void make_room(camera *c, const arguments *args) {
    if (c->still.width <= c->layout.width && c->still.height <= c->layout.height) return;
    if (args->engine.state_count) quit(EXIT_BAD_USAGE, "with --state, no picture may be larger than the first");
    int side = (int)tern_max(tern_max(c->still.width, c->still.height), tern_max(c->layout.width, c->layout.height));
    c->layout = (tern_frame_layout){.width = side, .height = side};
    tern_engine_destroy(c->l.engine);
    start_engine(c, args);
}

static bool next_picture(camera *c, const arguments *args) {
    if (c->frames == args->picture_count) return false;
    if (c->frames) {
        free(c->still.pixels);
        c->still = read_picture(args->pictures[c->frames]);
        make_room(c, args);
    }
    tern_error error;
    const picture *p = &c->still;
    if (args->picture_count > 1)
        check(tern_engine_set_crop(c->l.engine, 0, 0, &(tern_rectangle){0, 0, p->width, p->height}, &error), &error);
    uint8_t *frame = tern_engine_frame_buffer(c->l.engine, 0, 0, 0, NULL);
    for (int64_t y = 0; y < p->height; y++)
        memcpy(frame + 3 * y * c->layout.width, p->pixels + 3 * y * p->width, 3 * (size_t)p->width);
    return true;
}

/* Reads some more of a frame. Fails at the end of the stream. */
static bool read_some(char *buffer, size_t size, size_t *filled) {
    ssize_t count = read(STDIN_FILENO, buffer + *filled, size - *filled);
    if (count < 0) quit(EXIT_FAILED, "cannot read standard input: %m");
    *filled += (size_t)count;
    return count > 0;
}

static bool finish_frame(const camera *c, size_t filled) {
    size_t size;
    char *buffer = tern_engine_frame_buffer(c->l.engine, 0, 0, (int)(c->frames % 2), &size);
    while (filled < size && read_some(buffer, size, &filled)) continue;
    if (filled == size || (filled == 0 && c->frames)) return filled;
    quit(EXIT_FAILED,
         "standard input ended after %lld frames and %zu bytes, but a frame takes %zu; check --frame and --gstreamer",
         (long long)c->frames, filled, size);
}

void read_one_frame(const loaded *l) {
    char extra;
    size_t size, excess = 0;
    finish_frame(&(camera){.l = *l}, 0);
    tern_engine_frame_buffer(l->engine, 0, 0, 0, &size);
    if (read_some(&extra, 1, &excess))
        quit(EXIT_FAILED, "standard input has more than the %zu bytes of one frame; check --frame and --gstreamer",
             size);
}

/* Takes what has come of the next frame while this one runs. It never waits for more, so results are not held up. */
static size_t run_and_read_ahead(const camera *c) {
    size_t size, filled = 0;
    char *next = tern_engine_frame_buffer(c->l.engine, 0, 0, (int)((c->frames + 1) % 2), &size);
    tern_error error;
    tern_status status = tern_engine_submit(c->l.engine, &error);
    for (bool more = true; status == TERN_OK && more && filled < size;) {
        status = tern_engine_wait(c->l.engine, 0, &error);
        if (status != TERN_STILL_RUNNING) {
            check(status, &error);
            return filled;
        }
        status = TERN_OK;
        if (poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 1) > 0) more = read_some(next, size, &filled);
    }
    check(status == TERN_OK ? tern_engine_wait(c->l.engine, TERN_WAIT_FOREVER, &error) : status, &error);
    return filled;
}

/* A device without timestamps just runs. */
static void run_in_stages(camera *c) {
    int count = c->l.info->step_count;
    double *step_ms = allocate((size_t)count, sizeof *step_ms);
    tern_error error;
    tern_status status = tern_engine_profile(c->l.engine, step_ms, count, &error);
    check(status == TERN_BACKEND_UNAVAILABLE ? tern_engine_run(c->l.engine, &error) : status, &error);
    for (int i = 0; i < count; i++) {
        const char *name = tern_engine_step(c->l.engine, i)->name;
        bool in_head = strcmp(name, TERN_HEAD_STEP) == 0 || tern_engine_find_output(c->l.engine, name) >= 0;
        in_head = in_head && tern_engine_head(c->l.engine)->family;
        c->stage_ms[strcmp(name, TERN_FRAME_STEP) == 0 ? 0 : in_head ? 2 : 1] += step_ms[i];
    }
    free(step_ms);
}

/* A line on a terminal, which is gone again before any results are printed. */
static void show_progress(const camera *c, const arguments *args, bool is_running) {
    if (args->picture_count == 1 || !isatty(STDERR_FILENO)) return;
    fputs("\r\033[K", stderr);
    if (is_running) fprintf(stderr, "picture %lld of %d", (long long)c->frames + 1, args->picture_count);
}

void run_frames(camera *c, const arguments *args, void (*report)(const camera *c, const arguments *args)) {
    tern_error error;
    bool is_stream = !c->still.pixels;
    for (size_t filled = 0; is_stream ? finish_frame(c, filled) : next_picture(c, args); c->frames++) {
        double start = tern_clock_ms();
        show_progress(c, args, true);
        if (is_stream) check(tern_engine_use_frame(c->l.engine, 0, 0, (int)(c->frames % 2), &error), &error);
        if (c->frames == 0)
            run_in_stages(c);
        else if (is_stream)
            filled = run_and_read_ahead(c);
        else
            check(tern_engine_run(c->l.engine, &error), &error);
        c->run_ms += tern_clock_ms() - start;
        show_progress(c, args, false);
        check_finite(&c->l);
        report(c, args);
        finish_printing();
    }
}

void print_picture_name(const camera *c, const arguments *args) {
    if (args->picture_count == 1 || args->json) return;
    print_text(stdout, args->pictures[c->frames]);
    puts(":");
}

void print_times(const camera *c, const arguments *args) {
    FILE *file = args->json ? stderr : stdout;
    if (!args->json) putchar('\n');
    print_backend(file, c->l.info);
    fprintf(file, "time      %.0f ms to load; ", c->l.load_ms);
    if (c->still.pixels) fprintf(file, "picture %.1f ms, ", c->read_ms);
    fprintf(file, "frame %.2f ms, network %.1f ms", c->stage_ms[0], c->stage_ms[1]);
    if (args->head.family) fprintf(file, ", head %.2f ms", c->stage_ms[2]);
    if (c->frames > 1)
        fprintf(file, "; %.1f ms a run over %lld frames", c->run_ms / (double)c->frames, (long long)c->frames);
    fputc('\n', file);
}
