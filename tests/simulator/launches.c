/* Running a kernel, its made-up time, and the log of what it did. */
#include "driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* If TERN_SIMULATOR_COUNTS names a file, it gets a line of JSON for each launch, for the start of each graph, and with
 * the setting `in_order`, for each node that is added to one. */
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

void log_node(int number, const int *dependencies, size_t count) {
    if (!log_file) {
        return;
    }
    fprintf(log_file, "{\"node\": %d, \"after\": [", number);
    for (size_t i = 0; i < count; i++) {
        fprintf(log_file, "%s%d", i > 0 ? ", " : "", dependencies[i]);
    }
    fputs("]}\n", log_file);
}

static void log_launch(const ptx_signature *kernel, const ptx_launch *launch, const ptx_counts *counts) {
    fprintf(log_file, "{\"kernel\": \"%s\", \"blocks\": %d, \"shared_bytes\": %d", kernel->name, launch->blocks,
            kernel->shared_bytes + launch->dynamic_shared_bytes);
#define COSTS(X) \
    X(sectors)   \
    X(conflicts) X(main_loop_conflicts) X(shared_passes) X(l2_sectors) X(dram_sectors) X(block_cycles) X(longest_block)
#define PRINT_COST(name) fprintf(log_file, ", \"" #name "\": %lld", (long long)counts->name);
    COSTS(PRINT_COST)
    fputs(", \"instructions\": {", log_file);
#define PRINT_KIND(name) \
    fprintf(log_file, "%s\"" #name "\": %lld", PTX_##name ? ", " : "", (long long)counts->instructions[PTX_##name]);
    PTX_KINDS(PRINT_KIND)
    fputs("}}\n", log_file);
    fflush(log_file);
}

static int setting_or(int setting, int usual) {
    return setting != 0 ? setting : usual;
}

/* Unless the settings say otherwise, these are an Orin Nano's. */
static ptx_memory memory_system(void) {
    return (ptx_memory){.multiprocessors = SETTING(multiprocessors),
                        .l1_kib = setting_or(simulator.l1_kib, 64),
                        .l2_kib = setting_or(simulator.l2_kib, 2048),
                        .l1_cycles = setting_or(simulator.l1_cycles, 35),
                        .l2_cycles = setting_or(simulator.l2_cycles, 200),
                        .dram_cycles = setting_or(simulator.dram_cycles, 650)};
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

void run_kernel(ptx_kernel *kernel, int blocks, int dynamic_shared_bytes, const void *parameters) {
    const char *name = ptx_signature_of(kernel)->name;
    ptx_launch launch = {.blocks = blocks,
                         .dynamic_shared_bytes = dynamic_shared_bytes,
                         .parameters = parameters,
                         .find_region = find_region,
                         .stamp = next_stamp(),
                         .counts_traffic = log_file != NULL,
                         .memory = memory_system(),
                         .mma_error = simulator.faulty_mma ? 0.1F : 0};
    ptx_counts counts;
    if (!ptx_run(kernel, &launch, &counts)) {
        simulator.dead = CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    if (log_file) {
        log_launch(ptx_signature_of(kernel), &launch, &counts);
    }
    pass_time(made_up_ms(name, &counts));
}
