/* The command line. */
#ifndef TERN_COMMON_ARGUMENTS_H
#define TERN_COMMON_ARGUMENTS_H

#include "tern/vision.h"
#include <stdio.h>

/* A bit for each command, to say which take an option. */
enum {
    RUN = 1,
    CLASSIFY = 2,
    BENCH = 4,
    PLAN = 8,
    DOCTOR = 16,
    BOARDS = 32,
    SELFTEST = 64,
    DETECT = 128,
    OPERATORS = 256,
    COMPARE = 512,
    DESCRIBE = 1024
};
enum {
    WITH_PICTURE = CLASSIFY | DETECT,
    WITH_FRAMES = WITH_PICTURE | RUN | BENCH | PLAN,
    WITH_MODEL = WITH_FRAMES | SELFTEST | COMPARE,
    WITH_ENGINE = WITH_MODEL | DOCTOR,
    WITH_PREPARATION = WITH_FRAMES | DESCRIBE,
    WITH_HEAD = DETECT | BENCH | PLAN | DESCRIBE
};

typedef struct arguments {
    const char *operands[2]; /* As the usage lists them; NULL where one is left out. */
    tern_engine_options engine;
    const char **inputs, **constants; /* As given: NAME=FILE, or for the second, NAME=VALUE. */
    int input_count, constant_count;
    const char *output_dir, *labels, *data, *trace, *against;
    int runs, top, soak;
    bool json, profile, thorough, model_only, record;
    double tolerance;

    /* For pictures and frames. Where one is not given, it is 0; or if that means something, negative or NaN. */
    char *const *pictures;
    int picture_count;
    const char *output;
    tern_head head;
    tern_frame_layout frame;
    bool names_head, names_colour_space, gstreamer;
    const tern_preparation *preset;
    tern_shrinking shrinking;
    int fit, bgr, bits;
    float padding, scale, mean[3], deviation[3], crop, score, overlap;
} arguments;

typedef struct command {
    const char *name; /* As it is typed. */
    int bit;
    const char *usage, *summary, *description;
    void (*run)(const arguments *args);
} command;

extern const command run_command, detect_command, classify_command, bench_command, plan_command, compare_command,
    describe_command, doctor_command, boards_command, operators_command;

/* By tern_colour_space. */
extern const char *const colour_space_words[];

/* argv[0] is the command's name. Exits after --help or a mistake. */
arguments parse_arguments(const command *cmd, int argc, char **argv);

void print_command_help(const command *cmd);

#endif
