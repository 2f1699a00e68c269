/* `tern doctor`: describes the system and the board, and tries to load a small model on each back end. */
#include "common/arguments.h"
#include "common/output.h"
#include "engine/choice.h"
#include "engine/engine.h"
#include "graph/build.h"
#include "report.h"
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

/* Two convolutions, of which one suits cuDNN. */
static void build_probe(tern_graph *g, const void *source, const tern_engine_options *options) {
    (void)source;
    (void)options;
    tern_params params = {.dense = {.window = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, .groups = 1}};
    tern_value *x = tern_graph_input(g, "x", TERN_FLOAT32, &TERN_SHAPE(1, 8, 8, 8));
    for (int layer = 1; layer <= 2; layer++) {
        x = TERN_EMIT(g, TERN_OP_CONV, &params, x,
                      tern_broadcast(g, tern_real(g, 0.01 * layer), TERN_SHAPE(8, 8, 3, 3)));
    }
    tern_graph_output(g, "y", x);
    tern_graph_finish(g);
}

static void print_line(const char *heading, const char *text) {
    printf("%-9s ", heading);
    print_text(stdout, text);
    putchar('\n');
}

static void print_system(const tern_choice *choice) {
    struct utsname system;
    char line[256];
    uname(&system);
    printf("tern      %s\n", tern_version());
    printf("system    %s %s, %s, pages of %ld KiB\n", system.sysname, system.release, system.machine,
           sysconf(_SC_PAGESIZE) / 1024);
    FILE *release = fopen("/etc/nv_tegra_release", "r");
    if (release && fgets(line, sizeof line, release)) {
        print_line("L4T", format_text("%.*s", (int)strcspn(line, "\n"), line));
    }
    if (release) {
        fclose(release);
    }
    printf("board     %s (%s)\ncores    ", choice->board.name, choice->how_known ? choice->how_known : "as asked for");
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &choice->settings.cores)) {
            printf(" %d", core);
        }
    }
    printf(", of %ld online; %d thread%s\n", sysconf(_SC_NPROCESSORS_ONLN), choice->settings.threads,
           choice->settings.threads == 1 ? "" : "s");
}

static void try_backend(tern_engine_options options, const char *name) {
    tern_engine *engine;
    tern_error error;
    options.backend = name;
    if (tern_engine_create_from(build_probe, name, &options, &engine, &error) != TERN_OK) {
        bool repeats_name = strncmp(error.message, name, strlen(name)) == 0;
        size_t prefix_length = repeats_name ? strlen(name) + strlen(": ") : 0;
        printf("%-9s unavailable: %s\n", name, error.message + prefix_length);
        return;
    }
    const tern_engine_info *info = tern_engine_describe(engine);
    if (strcmp(name, "auto") == 0) {
        printf("auto      takes %s. %s\n", info->backend, info->reason);
    } else {
        printf("%-9s loads a small model on %s, in %s%s%s\n", name, info->device_name, precision_name(info),
               *info->details ? "\n          " : "", info->details);
    }
    tern_engine_destroy(engine);
}

static void doctor(const arguments *args) {
    tern_choice choice;
    tern_error error;
    check(tern_choose(&args->engine, &choice, &error), &error);
    print_system(&choice);
    static const char *const names[] = {"cuda", "vulkan", "cpu", "auto"};
    for (int i = 0; i < TERN_COUNT(names); i++) {
        fflush(stdout); /* In case a driver crashes. */
        if (!args->engine.backend || strcasecmp(args->engine.backend, names[i]) == 0) {
            try_backend(args->engine, names[i]);
        }
    }
}

const command doctor_command = {
    "tern doctor",
    DOCTOR,
    "",
    "show the board, its drivers, and what each back end would do",
    "Shows which board this is and how that is known, then loads a small model on each back end, and prints the\n"
    "driver and versions that it found, or why it could not. tern-selftest checks the results too.",
    doctor};
