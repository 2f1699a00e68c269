/* Writes drawings to a file, into a folder, or as raw RGB frames to standard output. */
#include "canvas.h"

#include "common/output.h"
#include "drawing.h"
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static FILE *video; /* What was standard output, if frames are drawn on. */
static picture canvas;

/* --output names a file only if there is one picture, the name has an extension, and it is not an existing folder. */
static bool draws_into_folder(const arguments *args) {
    struct stat about;
    bool is_folder = stat(args->output, &about) == 0 && S_ISDIR(about.st_mode);
    return args->picture_count > 1 || is_folder || !strchr(basename(args->output), '.');
}

/* The number keeps pictures of one name apart. */
static const char *output_path(const arguments *args, int64_t number) {
    if (!draws_into_folder(args)) {
        return args->output;
    }
    const char *name = basename(args->pictures[number]);
    const char *dot = strrchr(name, '.');
    return format_text("%s/%04lld-%.*s.png", args->output, (long long)number, (int)(dot ? dot - name : 200), name);
}

void open_canvas_output(const arguments *args) {
    if (!args->frame.width) {
        if (!draws_into_folder(args)) {
            is_png_name(args->output); /* This is called for its check: it quits unless the name is a picture's. */
        }
        if (args->picture_count > 1 && is_picture_name(args->output)) {
            quit(EXIT_BAD_USAGE, "for several pictures, --output is a folder");
        }
        for (int i = 0; i < args->picture_count; i++) {
            check_output_path(output_path(args, i));
        }
        return;
    }
    if (strcmp(args->output, "-") != 0) {
        quit(EXIT_BAD_USAGE, "for raw frames, give --output -, which writes RGB frames to standard output");
    }
    if (isatty(STDOUT_FILENO)) {
        quit(EXIT_BAD_USAGE, "--output - writes raw frames; pipe them into a program such as ffmpeg");
    }
    /* The frames take over standard output, and all text goes to standard error. */
    int frames = dup(STDOUT_FILENO);
    video = frames < 0 ? NULL : fdopen(frames, "w");
    if (!video || dup2(STDERR_FILENO, STDOUT_FILENO) < 0) {
        quit(EXIT_FAILED, "cannot use standard output: %m");
    }
}

const picture *begin_canvas(const camera *c, const arguments *args) {
    canvas = c->still;
    if (video) {
        canvas = (picture){.width = c->layout.width, .height = c->layout.height};
        canvas.pixels = allocate((size_t)canvas.width * (size_t)canvas.height, 3);
        draw_frame(&canvas, &c->layout, tern_engine_frame_buffer(c->l.engine, 0, 0, (int)(c->frames % 2), NULL));
    }
    return args->output ? &canvas : NULL;
}

void finish_canvas(const camera *c, const arguments *args) {
    if (video) {
        size_t pixels = (size_t)canvas.width * (size_t)canvas.height;
        if (fwrite(canvas.pixels, 3, pixels, video) != pixels || fflush(video) != 0) {
            quit(EXIT_FAILED, "cannot write to standard output: %m");
        }
        free(canvas.pixels);
    } else if (args->output) {
        if (draws_into_folder(args)) {
            make_folders(args->output);
        }
        write_picture(output_path(args, c->frames), &canvas);
    }
}
