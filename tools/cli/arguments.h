/* The command line. */
#ifndef TERN_CLI_ARGUMENTS_H
#define TERN_CLI_ARGUMENTS_H

#include "tern/tern.h"
#include <stdio.h>

/* A bit for each command, to say which take an option. */
enum { RUN = 1, CLASSIFY = 2, BENCH = 4, PLAN = 8, EVERY_COMMAND = 15 };

typedef struct arguments {
    const char *model, *image;
    tern_engine_options engine;
    const char **inputs; /* As given: NAME=FILE. */
    int input_count;
    const char *output_dir, *labels;
    int runs, top;
    bool json, profile;
    float mean[3], deviation[3], crop;
} arguments;

typedef struct command {
    const char *name;
    int bit;
    const char *usage, *summary, *description;
    void (*run)(const arguments *args);
} command;

extern const command run_command, classify_command, bench_command, plan_command;

/* argv[0] is the command's name. Exits after --help or a mistake. */
arguments parse_arguments(const command *cmd, int argc, char **argv);

void print_command_help(const command *cmd);

#endif
