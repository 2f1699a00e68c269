/* map: a vectorised interpreter for pointwise programs. It runs each instruction over a whole tile, so that decoding
 * costs little and the program's registers stay in the cache. FP16 and int8 tiles are converted to FP32 and back. */
#include "cpu/ops/pointwise_tiles.h"

typedef struct mapping {
    const tern_program *program;
    const tern_cpu_tensor *tensors;
    int input_count;
} mapping;

static bool is_low_precision(const tern_cpu_tensor *tensor) {
    return tensor->operand && tern_type_size(tensor->operand->type) < sizeof(float);
}

/* Copies elements of one or two bytes between any strides. */
static void copy_low_precision(tern_block to, tern_block from, tern_extent extent, size_t size) {
    for (int64_t row = 0; row < extent.rows; row++) {
        for (int64_t column = 0; column < extent.columns; column++) {
            int64_t to_at = row * to.row_stride + column * to.column_stride;
            int64_t from_at = row * from.row_stride + column * from.column_stride;
            if (size == 1) {
                ((uint8_t *)to.data)[to_at] = ((const uint8_t *)from.data)[from_at];
            } else {
                ((uint16_t *)to.data)[to_at] = ((const uint16_t *)from.data)[from_at];
            }
        }
    }
}

static tern_rows as_rows(tern_block block, const tern_operand *operand) {
    return (tern_rows){(char *)block.data, block.row_stride * (int64_t)tern_type_size(operand->type),
                       tern_cpu_storage(operand)};
}

/* The kernels that convert need adjacent columns, so this and the next take other strides through a buffer. */
static void load_as_fp32(const tern_kernels *kernels, tern_block to, tern_block from, const tern_operand *operand,
                         tern_extent extent) {
    _Alignas(64) float memory[TERN_TILE_ELEMENTS];
    if (from.column_stride != 1 && from.row_stride == 1) { /* It is converted along its own rows, then transposed. */
        tern_rows columns = as_rows((tern_block){from.data, from.column_stride, 1}, operand);
        kernels->widen((tern_block){memory, extent.rows, 1}, &columns, (tern_extent){extent.columns, extent.rows});
        kernels->copy(to, (tern_block){memory, 1, extent.rows}, extent);
        return;
    }
    tern_block dense = from.column_stride == 1 ? from : (tern_block){memory, extent.columns, 1};
    if (dense.data != from.data) {
        copy_low_precision(dense, from, extent, tern_type_size(operand->type));
    }
    tern_rows rows = as_rows(dense, operand);
    kernels->widen(to, &rows, extent);
}

static void store_from_fp32(const tern_kernels *kernels, tern_block to, tern_block from, const tern_operand *operand,
                            tern_extent extent) {
    _Alignas(64) float memory[TERN_TILE_ELEMENTS];
    tern_block dense = to.column_stride == 1 ? to : (tern_block){memory, extent.columns, 1};
    tern_rows rows = as_rows(dense, operand);
    kernels->narrow(&rows, from, extent);
    if (dense.data != to.data) {
        copy_low_precision(to, dense, extent, tern_type_size(operand->type));
    }
}

static void map_tile(const tern_cpu_task *task, const void *context, const tern_block *blocks, tern_extent extent) {
    const mapping *m = context;
    _Alignas(64) float memory[TERN_SOURCE_IMMEDIATE][TERN_TILE_ELEMENTS];
    tern_block
        slots[TERN_SOURCE_IMMEDIATE]; /* The registers and the inputs, as an instruction's sources number them. */
    tern_block result = blocks[0];
    for (int i = 0; i < TERN_SOURCE_IMMEDIATE; i++) {
        slots[i] = (tern_block){memory[i], extent.columns, 1};
    }
    for (int i = 0; i < m->input_count; i++) {
        tern_block input = blocks[1 + i];
        if (is_low_precision(&m->tensors[1 + i])) {
            load_as_fp32(task->kernels, slots[TERN_SOURCE_INPUT + i], input, m->tensors[1 + i].operand, extent);
        } else if (input.column_stride == 0 || input.column_stride == 1) {
            slots[TERN_SOURCE_INPUT + i] = input;
        } else {
            task->kernels->copy(slots[TERN_SOURCE_INPUT + i], input, extent);
        }
    }
    for (int i = 0; i < m->program->length; i++) {
        const tern_instruction *instruction = &m->program->code[i];
        tern_block arguments[3];
        for (int j = 0; j < 3; j++) {
            arguments[j] = instruction->sources[j] == TERN_SOURCE_IMMEDIATE
                               ? (tern_block){(float *)&instruction->immediates[j].real, 0, 0}
                               : slots[instruction->sources[j]];
        }
        /* The last instruction writes straight to the output, if that is FP32 or integers with adjacent columns. */
        bool is_last = i == m->program->length - 1;
        bool is_direct = is_last && blocks[0].column_stride == 1 && !is_low_precision(m->tensors);
        result = is_direct ? blocks[0] : slots[instruction->target];
        tern_apply_kernel *apply = instruction->on_integers ? task->kernels->on_integers : task->kernels->on_reals;
        apply(instruction->function, result, arguments, extent);
    }
    if (is_low_precision(m->tensors)) {
        store_from_fp32(task->kernels, blocks[0], result, m->tensors->operand, extent);
    } else if (result.data != blocks[0].data) {
        task->kernels->copy(blocks[0], result, extent);
    }
}

void tern_cpu_run_map(const tern_cpu_task *task, const tern_program *program, const tern_cpu_tensor *tensors,
                      int count) {
    tern_cpu_each_tile(task, map_tile, &(mapping){program, tensors, count - 1}, tensors, count);
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    (void)step, (void)target;
    return (tern_needs){
        .kernel = "vector", .low_precision = TERN_ALL_LOW_PRECISION, .overwrites = (1U << TERN_MAP_INPUTS) - 1};
}

/* ---- From 8 bits to 8 bits, by table ---- */

static void look_up_tile(const tern_cpu_task *task, const void *context, const tern_block *blocks, tern_extent extent) {
    const tern_level_table *table = context;
    tern_rows to = as_rows(blocks[0], task->step.outputs);
    tern_rows from = as_rows(blocks[1], task->step.inputs);
    if (blocks[0].column_stride == 1 && blocks[1].column_stride == 1) {
        task->options->low_precision_kernels->look_up(&to, &from, extent, table);
        return;
    }
    for (int64_t row = 0; row < extent.rows; row++) {
        const tern_level *levels = (const tern_level *)(from.data + row * from.stride);
        tern_level *results = (tern_level *)(to.data + row * to.stride);
        for (int64_t column = 0; column < extent.columns; column++) {
            results[column * blocks[0].column_stride] =
                table->results[levels[column * blocks[1].column_stride] - TERN_LOWEST_LEVEL];
        }
    }
}

static bool suits_table(const tern_cpu_task *task, int input_count) {
    const tern_step *step = &task->step;
    bool is_on_levels = step->inputs->type == TERN_QUANTIZED_TYPE && step->outputs->type == TERN_QUANTIZED_TYPE;
    return task->options->low_precision_kernels->look_up && input_count == 1 && is_on_levels &&
           tern_shape_elements(&step->outputs->view.shape) > (int64_t)sizeof(tern_level_table);
}

/* The program itself makes the table, so the results are the same. */
static void map_by_table(const tern_cpu_task *task, const tern_cpu_tensor *tensors) {
    _Alignas(float) tern_level_table table;
    for (int i = 0; i < TERN_COUNT(table.results); i++) {
        table.results[i] = (tern_level)(TERN_LOWEST_LEVEL + i);
    }
    tern_block levels = {(float *)&table, 0, 1};
    map_tile(task, &(mapping){&task->step.params.map, tensors, 1}, (tern_block[]){levels, levels},
             (tern_extent){1, TERN_COUNT(table.results)});
    tern_cpu_each_tile(task, look_up_tile, &table, tensors, 2);
}

static void run(const tern_cpu_task *task) {
    tern_cpu_tensor tensors[TERN_TILED_TENSORS] = {{task->out[0], *out_view(task, 0), task->step.outputs}};
    int count = 0;
    for (; count < TERN_MAP_INPUTS && task->in[count]; count++) {
        tensors[1 + count] = (tern_cpu_tensor){task->in[count], *in_view(task, count), &task->step.inputs[count]};
    }
    if (suits_table(task, count)) {
        map_by_table(task, tensors);
    } else {
        tern_cpu_run_map(task, &task->step.params.map, tensors, 1 + count);
    }
}

const tern_cpu_primitive tern_cpu_map = {.needs = needs, .run = run};
