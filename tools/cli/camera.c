#include "camera.h"

#include "base/clock.h"
#include "output.h"
#include "process.h"
#include "report.h"
#include "vision/frames.h"
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static tern_preparation as_asked(tern_preparation p, const arguments *args) {
    if (args->fit >= 0) p.fit = (tern_fit)args->fit;
    if (args->bgr >= 0) p.bgr = args->bgr;
    if (args->crop) p.crop_share = args->crop;
    if (args->scale) p.scale = args->scale;
    if (!isnan(args->mean[0])) memcpy(p.mean, args->mean, sizeof p.mean);
    if (args->deviation[0]) memcpy(p.deviation, args->deviation, sizeof p.deviation);
    return p;
}

/* GStreamer pads rows to four bytes, and planes to an even number of rows. */
static void pad_as_gstreamer(tern_frame_layout *layout) {
    static const int bytes[] = {3, 3, 4, 4, 1, 1, 1, 2, 2};
    size_t *strides = layout->strides;
    size_t *offsets = layout->offsets;
    size_t rows = (size_t)tern_round_up(layout->height, 2);
    strides[0] = (size_t)tern_round_up((int64_t)layout->width * bytes[layout->format], 4);
    if (layout->format != TERN_PIXELS_NV12 && layout->format != TERN_PIXELS_I420) return;
    offsets[1] = strides[0] * rows;
    if (layout->format == TERN_PIXELS_I420)
        strides[1] = strides[2] = (size_t)tern_round_up(tern_divide_up(layout->width, 2), 4);
}

static tern_frame_layout stream_layout(const arguments *args) {
    tern_frame_layout layout = args->frame;
    if (!layout.width) quit(EXIT_BAD_USAGE, "raw frames need their format and size, as in --frame nv12:1280x720");
    if (args->output) quit(EXIT_BAD_USAGE, "--output draws on a picture file, not on raw frames");
    if (args->gstreamer) pad_as_gstreamer(&layout);
    return layout;
}

static loaded load_for_frames(const arguments *args, tern_frame_layout layout, tern_preparation usual,
                              bool needs_files) {
    tern_model *model = load_model(args);
    const tern_tensor_info *first = tern_model_input(model, 0);
    if (first && first->shape.rank == 4 && first->shape.dims[0] > 1)
        quit(EXIT_BAD_USAGE, "the model takes %lld images at once; export it with a batch of 1, or use the library",
             (long long)first->shape.dims[0]);
    tern_preparation preparation = as_asked(tern_preparation_for_type(usual, first ? first->type : TERN_FLOAT32), args);
    arguments with_frames = *args;
    with_frames.engine.vision = &(tern_vision){
        &(tern_frame_input){.layouts = &layout, .preparation = &preparation, .buffer_count = args->frame.width ? 2 : 1},
        1, args->head};
    return load_engine(&with_frames, model, needs_files);
}

loaded load_as_asked(const arguments *args, bool needs_files) {
    if (!args->frame.width && !args->head.family) return load(args, needs_files);
    return load_for_frames(args, stream_layout(args), tern_usual_preparation(args->head.family), needs_files);
}

camera open_camera(const arguments *args, tern_preparation usual) {
    camera c = {0};
    tern_frame_layout layout;
    if (strcmp(args->operands[1], "-") == 0) {
        layout = stream_layout(args);
    } else {
        if (args->frame.width) quit(EXIT_BAD_USAGE, "--frame is for raw frames; give - in place of the picture");
        double start = tern_clock_ms();
        c.still = read_picture(args->operands[1]);
        c.read_ms = tern_clock_ms() - start;
        layout = (tern_frame_layout){.width = c.still.width, .height = c.still.height};
    }
    c.l = load_for_frames(args, layout, usual, false);
    make_host_tensors(&c.l);
    write_inputs(&c.l);
    return c;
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
    if (c->still.pixels) return c->frames == 0 && memcpy(buffer, c->still.pixels, size);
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
        bool in_head = strcmp(name, TERN_HEAD_STEP) == 0 || strcmp(name, "detections") == 0;
        c->stage_ms[strcmp(name, TERN_FRAME_STEP) == 0 ? 0 : in_head ? 2 : 1] += step_ms[i];
    }
    free(step_ms);
}

void run_frames(camera *c, const arguments *args, void (*report)(const camera *c, const arguments *args)) {
    tern_error error;
    for (size_t filled = 0; finish_frame(c, filled); c->frames++) {
        double start = tern_clock_ms();
        check(tern_engine_use_frame(c->l.engine, 0, 0, (int)(c->frames % 2), &error), &error);
        if (c->frames == 0)
            run_in_stages(c);
        else
            filled = run_and_read_ahead(c);
        c->run_ms += tern_clock_ms() - start;
        check_finite(&c->l);
        report(c, args);
        finish_printing();
    }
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
