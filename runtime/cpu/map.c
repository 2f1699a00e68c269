/* Runs a program an instruction at a time over a tile, so that decoding costs little and registers stay in cache. */
#include "cpu/tiles.h"

typedef struct mapping {
    const tern_program *program;
    int input_count;
} mapping;

static void map_tile(const tern_cpu_task *task, const void *context, const tern_block *blocks, tern_extent extent) {
    const mapping *m = context;
    _Alignas(64) float memory[TERN_SOURCE_IMMEDIATE][TERN_TILE_ELEMENTS];
    tern_block slots[TERN_SOURCE_IMMEDIATE], result = blocks[0];
    for (int i = 0; i < TERN_SOURCE_IMMEDIATE; i++) slots[i] = (tern_block){memory[i], extent.columns, 1};
    for (int i = 0; i < m->input_count; i++) {
        tern_block input = blocks[1 + i];
        if (input.column_stride == 0 || input.column_stride == 1)
            slots[TERN_SOURCE_INPUT + i] = input;
        else
            task->kernels->copy(slots[TERN_SOURCE_INPUT + i], input, extent);
    }
    for (int i = 0; i < m->program->length; i++) {
        const tern_instruction *instruction = &m->program->code[i];
        tern_block arguments[3];
        for (int j = 0; j < 3; j++)
            arguments[j] = instruction->sources[j] == TERN_SOURCE_IMMEDIATE
                               ? (tern_block){(float *)&instruction->immediates[j].real, 0, 0}
                               : slots[instruction->sources[j]];
        result = i == m->program->length - 1 && blocks[0].column_stride == 1 ? blocks[0] : slots[instruction->target];
        (instruction->on_integers ? task->kernels->on_integers : task->kernels->on_reals)(instruction->function, result,
                                                                                          arguments, extent);
    }
    if (result.data != blocks[0].data) task->kernels->copy(blocks[0], result, extent);
}

void tern_cpu_run_map(const tern_cpu_task *task, const tern_program *program, const tern_cpu_tensor *tensors,
                      int count) {
    tern_cpu_each_tile(task, map_tile, &(mapping){program, count - 1}, tensors, count);
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    (void)step, (void)target;
    return (tern_needs){.kernel = "vector", .overwrites = (1U << TERN_MAP_INPUTS) - 1};
}

static void run(const tern_cpu_task *task) {
    tern_cpu_tensor tensors[TERN_TILED_TENSORS] = {{task->out[0], *out_view(task, 0)}};
    int count = 0;
    for (; count < TERN_MAP_INPUTS && task->in[count]; count++)
        tensors[1 + count] = (tern_cpu_tensor){task->in[count], *in_view(task, count)};
    tern_cpu_run_map(task, &task->step.params.map, tensors, 1 + count);
}

const tern_cpu_primitive tern_cpu_map = {.needs = needs, .run = run};
