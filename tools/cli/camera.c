/* The loop that `tern detect` and `tern classify` share. It takes each picture file or raw frame, runs the engine,
 * and calls the command to report. Raw frames are double-buffered: the next is read while this one runs. */
#include "camera.h"

#include "base/clock.h"
#include "common/output.h"
#include "common/process.h"
#include "report.h"
#include "then.h"
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void start_engine(camera *c, const arguments *args) {
    tern_error error;
    c->l = load_for_frames(args, c->layout, c->usual);
    check_second_stage(args, &c->l);
    const tern_tensor_info *unfed = find_unfed_input(&c->l);
    if (unfed) {
        quit(EXIT_MODEL_REFUSED,
             "model refused: its input '%s' (%s %s) has no value; give one with --constant or --input, or feed it from "
             "the run before with --state. `tern describe` can write a constant or a state into the file",
             unfed->name, tern_type_name(unfed->type), tern_shape_text(&unfed->shape).text);
    }
    make_host_tensors(&c->l);
    write_inputs(&c->l);
    if (tern_engine_head(c->l.engine)->max_detections) {
        check(tern_engine_set_thresholds(c->l.engine, args->score, args->overlap, &error), &error);
    }
}

/* Moves on to the first picture, from this one, that can be read. A skipped one keeps its line of JSON. */
static bool read_next_picture(camera *c, const arguments *args) {
    free_picture(&c->still);
    for (; c->frames < args->picture_count; c->frames++) {
        tern_error error;
        tern_status status = read_picture(args->pictures[c->frames], &c->still, &error);
        if (status == TERN_OK) {
            return true;
        }
        if (args->picture_count == 1) {
            check(status, &error);
        }
        fprintf(stderr, "tern: %s\n", error.message);
        if (args->json) {
            puts("null");
        }
        c->unread++;
    }
    return false;
}

static void require_all_read(const camera *c, const arguments *args) {
    if (c->unread) {
        quit(EXIT_FAILED, "%d of the %d pictures could not be read", c->unread, args->picture_count);
    }
}

static bool is_stream(const arguments *args) {
    return args->picture_count == 1 && strcmp(args->pictures[0], "-") == 0;
}

camera open_camera(const arguments *args, const tern_preparation *usual) {
    camera c = {.usual = usual};
    if (is_stream(args)) {
        c.layout = stream_layout(args);
    } else {
        if (args->frame.width) {
            quit(EXIT_BAD_USAGE, "--frame is for raw frames; give - in place of the picture");
        }
        double start = tern_clock_ms();
        if (!read_next_picture(&c, args)) {
            require_all_read(&c, args);
        }
        c.read_ms = tern_clock_ms() - start;
        c.layout = layout_of_picture(&c.still);
    }
    start_engine(&c, args);
    return c;
}

/* Starts a new engine if this picture does not fit the frame. The frame grows to a square, so that a mix of portrait
 * and landscape pictures seldom needs another. */
static void make_room(camera *c, const arguments *args) {
    tern_frame_layout own = layout_of_picture(&c->still);
    if (own.format == c->layout.format && own.width <= c->layout.width && own.height <= c->layout.height) {
        return;
    }
    if (c->l.has_state) {
        quit(EXIT_BAD_USAGE,
             "the model keeps a state, so no picture may be larger than the first, or of another depth");
    }
    int side = (int)tern_max(tern_max(own.width, own.height), tern_max(c->layout.width, c->layout.height));
    c->layout = (tern_frame_layout){.format = own.format, .width = side, .height = side};
    tern_engine_destroy(c->l.engine);
    start_engine(c, args);
}

static bool next_picture(camera *c, const arguments *args) {
    if (c->has_run && !read_next_picture(c, args)) {
        return false;
    }
    make_room(c, args);
    tern_error error;
    const picture *p = &c->still;
    if (args->picture_count > 1) {
        check(tern_engine_set_crop(c->l.engine, 0, 0, &(tern_rectangle){0, 0, p->width, p->height}, &error), &error);
    }
    copy_into_frame(p, tern_engine_frame_buffer(c->l.engine, 0, 0, 0, NULL), c->layout.width);
    return true;
}

/* Reads some more of a frame. Returns false at the end of the stream. */
static bool read_some(char *buffer, size_t size, size_t *filled) {
    ssize_t count = read(STDIN_FILENO, buffer + *filled, size - *filled);
    if (count < 0) {
        quit(EXIT_FAILED, "cannot read standard input: %m");
    }
    *filled += (size_t)count;
    return count > 0;
}

/* Reads the rest of the current frame, of which `filled` bytes are in. Returns false if the stream has ended
 * instead. */
static bool finish_frame(const camera *c, size_t filled) {
    size_t size;
    char *buffer = tern_engine_frame_buffer(c->l.engine, 0, 0, (int)(c->frames % 2), &size);
    while (filled < size && read_some(buffer, size, &filled)) {
        continue;
    }
    bool ended_between_frames = filled == 0 && c->frames > 0;
    if (filled == size || ended_between_frames) {
        return filled > 0;
    }
    quit(EXIT_FAILED,
         "standard input ended after %lld frames and %zu bytes, but a frame takes %zu; check --frame and --gstreamer",
         (long long)c->frames, filled, size);
}

void read_one_frame(const loaded *l) {
    char extra;
    size_t size;
    size_t excess = 0;
    finish_frame(&(camera){.l = *l}, 0);
    tern_engine_frame_buffer(l->engine, 0, 0, 0, &size);
    if (read_some(&extra, 1, &excess)) {
        quit(EXIT_FAILED, "standard input has more than the %zu bytes of one frame; check --frame and --gstreamer",
             size);
    }
}

/* Runs this frame, and meanwhile reads whatever has arrived of the next. It never waits for more, so results are not
 * held up. Returns the bytes read. */
static size_t run_and_read_ahead(const camera *c) {
    size_t size;
    size_t filled = 0;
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
        if (poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 1) > 0) {
            more = read_some(next, size, &filled);
        }
    }
    check(status == TERN_OK ? tern_engine_wait(c->l.engine, TERN_WAIT_FOREVER, &error) : status, &error);
    return filled;
}

/* Runs with profiling, to time each stage. A device that has no timestamps runs without it. */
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
        int stage = in_head ? STAGE_HEAD : STAGE_NETWORK;
        if (strcmp(name, TERN_FRAME_STEP) == 0) {
            stage = STAGE_FRAME;
        }
        c->stage_ms[stage] += step_ms[i];
    }
    free(step_ms);
}

/* Shows a line of progress on a terminal, or clears it before results are printed. */
static void show_progress(const camera *c, const arguments *args, bool is_running) {
    if (args->picture_count == 1 || !isatty(STDERR_FILENO)) {
        return;
    }
    fputs("\r\033[K", stderr);
    if (is_running) {
        fprintf(stderr, "picture %lld of %d", (long long)c->frames + 1, args->picture_count);
    }
}

void run_frames(camera *c, const arguments *args, void (*report)(const camera *c, const arguments *args)) {
    tern_error error;
    for (size_t filled = 0; is_stream(args) ? finish_frame(c, filled) : next_picture(c, args); c->frames++) {
        double start = tern_clock_ms();
        show_progress(c, args, true);
        if (is_stream(args)) {
            check(tern_engine_use_frame(c->l.engine, 0, 0, (int)(c->frames % 2), &error), &error);
        }
        if (!c->has_run) {
            run_in_stages(c);
        } else if (is_stream(args)) {
            filled = run_and_read_ahead(c);
        } else {
            check(tern_engine_run(c->l.engine, &error), &error);
        }
        c->has_run = true;
        c->run_ms += tern_clock_ms() - start;
        show_progress(c, args, false);
        check_finite(&c->l);
        report(c, args);
        finish_printing();
    }
}

void print_picture_name(const camera *c, const arguments *args) {
    if (args->picture_count == 1 || args->json) {
        return;
    }
    print_text(stdout, args->pictures[c->frames]);
    puts(":");
}

void print_json_ending(const camera *c, const arguments *args, const char *label) {
    fputs("\"label\": ", stdout);
    print_json_text(stdout, label);
    if (!is_stream(args)) {
        fputs(", \"file\": ", stdout);
        print_json_text(stdout, args->pictures[c->frames]);
    }
    putchar('}');
}

void close_camera(const camera *c, const arguments *args) {
    FILE *file = args->json ? stderr : stdout;
    if (!args->json) {
        putchar('\n');
    }
    print_vision(file, &c->l.head);
    if (c->layout.format >= TERN_PIXELS_NV12 && c->layout.format <= TERN_PIXELS_UYVY) {
        fprintf(file, "colours   %s\n", colour_space_words[c->layout.colour_space]);
    }
    print_backend(file, c->l.info);
    fprintf(file, "time      %.0f ms to load; ", c->l.load_ms);
    if (!is_stream(args)) {
        fprintf(file, "picture %.1f ms, ", c->read_ms);
    }
    fprintf(file, "frame %.2f ms, network %.1f ms", c->stage_ms[STAGE_FRAME], c->stage_ms[STAGE_NETWORK]);
    if (args->head.family) {
        fprintf(file, ", head %.2f ms", c->stage_ms[STAGE_HEAD]);
    }
    int64_t runs = c->frames - c->unread;
    if (runs > 1) {
        fprintf(file, "; %.1f ms a run over %lld frames", c->run_ms / (double)runs, (long long)runs);
    }
    fputc('\n', file);
    tern_engine_destroy(c->l.engine);
    require_all_read(c, args);
}
