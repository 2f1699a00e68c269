/* The command line of `tern` and `tern-selftest`: their commands, and the parsed options. */
#ifndef TERN_COMMON_ARGUMENTS_H
#define TERN_COMMON_ARGUMENTS_H

#include "tern/decoder.h"
#include "tern/vision.h"
#include <stdio.h>

/* Each command has a bit, so that an option can list the commands that take it. */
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
    DESCRIBE = 1024,
    TRACK = 2048,
    GENERATE = 4096
};
enum {
    WITH_BOXES = DETECT | TRACK,
    WITH_PICTURE = CLASSIFY | WITH_BOXES,
    WITH_FRAMES = WITH_PICTURE | RUN | BENCH | PLAN,
    WITH_MODEL = WITH_FRAMES | SELFTEST | COMPARE,
    WITH_ENGINE = WITH_MODEL | DOCTOR | GENERATE,
    WITH_PREPARATION = WITH_FRAMES | DESCRIBE,
    WITH_HEAD = WITH_BOXES | BENCH | PLAN | DESCRIBE
};

typedef struct arguments {
    const char *operands[2]; /* As the usage lists them; NULL where one is left out. */
    tern_engine_options engine;
    const char **inputs;    /* As given: NAME=FILE. */
    const char **constants; /* As given: NAME=VALUE. */
    int input_count;
    int constant_count;
    const char *output_dir;
    const char *labels;
    const char *data;
    const char *trace;
    const char *against;
    int batch;
    int runs;
    int top;
    int soak; /* In seconds. */
    bool json;
    bool profile;
    bool thorough;
    bool model_only;
    bool record;
    double tolerance;

    tern_decoder_options decoder; /* `tern plan` plans a decoder only if this has a capacity. */
    const int *tokens;
    int token_count;
    int count; /* Of tokens to generate. */

    /* The rest are for pictures and frames. An option that was not given is 0; or where 0 is a valid value, negative
     * or NaN. */
    char *const *pictures;
    int picture_count;
    const char *output;
    tern_head head;
    tern_frame_layout frame;
    bool names_head;         /* Whether --head was given. */
    bool names_colour_space; /* Whether --colour was given. */
    bool gstreamer;
    const tern_preparation *preset;
    tern_shrinking shrinking;
    int fit;
    int bgr;
    int bits;
    float padding;
    float scale;
    float mean[3];
    float deviation[3];
    float crop;
    float score;
    float overlap;

    const char *then; /* The second stage's model. */
    const char *then_labels;
    tern_second_stage second_stage; /* Without its model. */
    bool reidentifies;              /* Whether that gives embeddings, and not classes. */

    const char *detections;
    float strong_score; /* That starts a track. */
    float rate;         /* In frames a second. */
    float forget;       /* In seconds. */
} arguments;

typedef struct command {
    const char *name;        /* As it is typed. */
    int bit;                 /* RUN, BENCH and so on. */
    const char *usage;       /* Its operands. */
    const char *summary;     /* For the list of commands. */
    const char *description; /* For its own help. */
    void (*run)(const arguments *args);
} command;

extern const command run_command, detect_command, track_command, classify_command, bench_command, plan_command,
    compare_command, describe_command, doctor_command, boards_command, operators_command, generate_command;

/* The names of the colour spaces, indexed by tern_colour_space. */
extern const char *const colour_space_words[];

/* argv[0] is the command's name. Exits after --help or a mistake. */
arguments parse_arguments(const command *cmd, int argc, char **argv);

void print_command_help(const command *cmd);

#endif
