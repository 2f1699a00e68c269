/* `tern boards`: lists the built-in board profiles, or prints one. */
#include "board/profile.h"
#include "common/arguments.h"
#include "common/output.h"
#include "plan/plan.h"
#include <string.h>

/* A built-in profile starts with a comment that says what it is for. */
static void print_board(const tern_board_file *file, bool as_json) {
    tern_board board;
    tern_error error;
    char backends[64] = "";
    char about[256] = "";
    check(tern_board_find(file->name, &board, &error), &error);
    if (*file->text == ';') {
        tern_append(about, sizeof about, "%.*s", (int)strcspn(file->text + 1, "\r\n"), file->text + 1);
    }
    for (int i = 0; i < board.backend_count; i++) {
        tern_append(backends, sizeof backends, as_json ? "%s\"%s\"" : "%s%s", i ? ", " : "",
                    tern_device_kind_name(board.backends[i]));
    }
    const char *text = about + strspn(about, " ");
    if (!as_json) {
        printf("%-17s %-18s %10zu  %s\n", file->name, backends, board.memory_budget >> 20, text);
        return;
    }
    fputs(file == tern_board_files ? "[\n  {\"name\": " : ",\n  {\"name\": ", stdout);
    print_json_text(stdout, file->name);
    printf(", \"backends\": [%s], \"memory_mib\": %zu, \"about\": ", backends, board.memory_budget >> 20);
    print_json_text(stdout, text);
    putchar('}');
}

static void boards(const arguments *args) {
    const char *name = args->operands[0];
    if (args->json && name) {
        quit(EXIT_BAD_USAGE, "--json is for the list; one profile is printed only as INI");
    }
    if (!args->json && !name) {
        printf("%-17s %-18s %10s\n", "profile", "back ends", "budget MiB");
    }
    for (const tern_board_file *file = tern_board_files; file->name; file++) {
        if (!name) {
            print_board(file, args->json);
        }
        if (!name || strcasecmp(name, file->name) != 0) {
            continue;
        }
        fputs(file->text, stdout);
        return;
    }
    if (name) {
        quit(EXIT_BAD_USAGE, "there is no built-in profile '%s'; 'tern boards' lists them", name);
    }
    if (args->json) {
        puts("]");
    }
}

const command boards_command = {
    "tern boards",
    BOARDS,
    "[NAME]",
    "list the built-in board profiles",
    "Lists the built-in profiles. With a name, prints that profile, as a start for your own.",
    boards};
