/* Running a kernel, its made-up time, and the log of what it did. */
#include "driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* If TERN_SIMULATOR_COUNTS names a file, it gets a line of JSON for each launch and for the start of each graph. */
static FILE *log_file;

__attribute__((constructor)) static void open_log(void) {
    const char *path = getenv("TERN_SIMULATOR_COUNTS");
    if (!path) {
        return;
    }
    log_file = fopen(path, "we");
    RULE(log_file, "could not write %s", path);
}

void log_graph(void) {
    if (log_file) {
        fputs("{\"graph\": true}\n", log_file);
    }
}

static void log_launch(const char *kernel, int blocks, const ptx_counts *counts) {
    fprintf(log_file, "{\"kernel\": \"%s\", \"blocks\": %d, \"instructions\": {", kernel, blocks);
#define PRINT_KIND(name) \
    fprintf(log_file, "%s\"" #name "\": %lld", PTX_##name ? ", " : "", (long long)counts->instructions[PTX_##name]);
    PTX_KINDS(PRINT_KIND)
    fprintf(log_file, "}, \"sectors\": %lld, \"conflicts\": %lld, \"main_loop_conflicts\": %lld}\n",
            (long long)counts->sectors, (long long)counts->conflicts, (long long)counts->main_loop_conflicts);
    fflush(log_file);
}

/* A product takes from 20 to 21 ms, the more the more instructions it has, and any other kernel takes 1. */
static double made_up_ms(const char *kernel, const ptx_counts *counts) {
    double instructions = 0;
    for (int kind = 0; kind < PTX_KIND_COUNT; kind++) {
        instructions += (double)counts->instructions[kind];
    }
    double share = instructions / (instructions + 1e5);
    bool is_product = (strstr(kernel, "gemm") && !strstr(kernel, "finish")) || strstr(kernel, "winograd");
    double ms = is_product ? 20 + (simulator.odd_timing ? 1 - share : share) : 1;
    if (simulator.cold_launches == 0) {
        return ms;
    }
    simulator.cold_launches--;
    return 3 * ms;
}

static uint16_t next_stamp(void) {
    static uint16_t stamp;
    stamp += 2;
    if (stamp) {
        return stamp;
    }
    clear_stamps();
    return next_stamp();
}

void run_kernel(ptx_kernel *kernel, int blocks, const void *parameters) {
    const char *name = ptx_signature_of(kernel)->name;
    ptx_launch launch = {.blocks = blocks,
                         .parameters = parameters,
                         .find_region = find_region,
                         .stamp = next_stamp(),
                         .counts_traffic = log_file != NULL,
                         .mma_error = simulator.faulty_mma ? 0.1F : 0};
    ptx_counts counts;
    if (!ptx_run(kernel, &launch, &counts)) {
        simulator.dead = CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    if (log_file) {
        log_launch(name, blocks, &counts);
    }
    pass_time(made_up_ms(name, &counts));
}
