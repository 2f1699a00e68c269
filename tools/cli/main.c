/* The `tern` program: finds the command that the first argument names, and runs it. */
#include "common/arguments.h"
#include "common/output.h"
#include "common/process.h"
#include <string.h>

static const command *const commands[] = {&run_command,      &detect_command, &track_command,  &classify_command,
                                          &generate_command, &bench_command,  &plan_command,   &compare_command,
                                          &describe_command, &doctor_command, &boards_command, &operators_command};

static const char *word_for(const command *cmd) {
    return cmd->name + strlen("tern ");
}

static void print_help(FILE *file) {
    fputs("Usage: tern COMMAND [MODEL.onnx] [OPTION]...\n\nRuns ONNX models on this board.\n\nCommands:\n", file);
    for (int i = 0; i < TERN_COUNT(commands); i++) {
        fprintf(file, "  %-9s %s\n", word_for(commands[i]), commands[i]->summary);
    }
    fputs("\n'tern COMMAND --help' lists a command's options, and 'tern --version' gives the version.\n"
          "Exit status: 0 done, 1 failed, 2 bad usage, 3 model refused, 4 back end unavailable.\n",
          file);
}

static const command *find_command(const char *name) {
    for (int i = 0; i < TERN_COUNT(commands); i++) {
        if (strcmp(word_for(commands[i]), name) == 0) {
            return commands[i];
        }
    }
    quit(EXIT_BAD_USAGE, "there is no command '%s'; see 'tern --help'", name);
}

int main(int argc, char **argv) {
    begin_process();
    if (argc < 2) {
        print_help(stderr);
        return EXIT_BAD_USAGE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "help") == 0) {
        if (argc > 2) {
            print_command_help(find_command(argv[2]));
        } else {
            print_help(stdout);
        }
    } else if (strcmp(argv[1], "--version") == 0) {
        printf("tern %s\n", tern_version());
    } else {
        const command *cmd = find_command(argv[1]);
        arguments args = parse_arguments(cmd, argc - 1, argv + 1);
        cmd->run(&args);
    }
    finish_printing();
    return 0;
}
