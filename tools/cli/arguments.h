/* The command line. */
#ifndef TERN_CLI_ARGUMENTS_H
#define TERN_CLI_ARGUMENTS_H

#include "tern/tern.h"
#include <stdio.h>

/* A bit for each command, to say which take an option. */
enum { RUN = 1, CLASSIFY = 2, BENCH = 4, PLAN = 8, DOCTOR = 16, BOARDS = 32, SELFTEST = 64 };
enum { WITH_MODEL = RUN | CLASSIFY | BENCH | PLAN | SELFTEST, WITH_ENGINE = WITH_MODEL | DOCTOR };

typedef struct arguments {
    const char *operands[2]; /* As the usage lists them; NULL where one is left out. */
    tern_engine_options engine;
    const char **inputs; /* As given: NAME=FILE. */
    int input_count;
    const char *output_dir, *labels, *data;
    int runs, top, soak;
    bool json, profile, thorough, model_only, record;
    double tolerance;
    float mean[3], deviation[3], crop;
} arguments;

typedef struct command {
    const char *name; /* As it is typed. */
    int bit;
    const char *usage, *summary, *description;
    void (*run)(const arguments *args);
} command;

extern const command run_command, classify_command, bench_command, plan_command, doctor_command, boards_command;

/* argv[0] is the command's name. Exits after --help or a mistake. */
arguments parse_arguments(const command *cmd, int argc, char **argv);

void print_command_help(const command *cmd);

#endif
