/* lookup: reads filters out of the panels that a product would pack, so that the two share them. */
#include "cpu/dense/blocks.h"
#include "cpu/dense/dense.h"
#include "cpu/dense/gemm.h"

static bool has_blocks(const tern_step *step) {
    return step->params.dense.block_size != 0;
}

/* The matmul of one FP32 row that has the same table. */
static tern_step as_matmul(const tern_step *step) {
    const int64_t *dims = step->inputs[TERN_WEIGHTS].view.shape.dims;
    tern_step matmul = *step;
    matmul.op = TERN_OP_MATMUL;
    matmul.inputs[TERN_IN] = (tern_operand){.type = TERN_FLOAT32, .view = tern_view_dense(&TERN_SHAPE(1, dims[0]))};
    matmul.outputs[0] = (tern_operand){.type = TERN_FLOAT32, .view = tern_view_dense(&TERN_SHAPE(1, dims[1]))};
    return matmul;
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    tern_needs needs;
    if (has_blocks(step)) {
        needs = tern_cpu_block_weights_needs(step);
    } else {
        tern_step matmul = as_matmul(step);
        tern_needs product = tern_cpu_gemm.needs(&matmul, target);
        needs = (tern_needs){.inputs = {[TERN_WEIGHTS] = TERN_LAYOUT_PREPACKED},
                             .outputs = {TERN_LAYOUT_ROWS},
                             .packed_bytes = product.packed_bytes,
                             .packing = product.packing};
    }
    needs.kernel = "scalar";
    needs.constant_bytes_read = tern_operand_bytes(step->outputs);
    return needs;
}

static tern_status prepare(tern_cpu_task *task, float *staging, tern_error *error) {
    if (has_blocks(&task->step)) {
        return tern_cpu_pack_blocks(task, staging, error);
    }
    tern_cpu_task matmul = *task;
    matmul.step = as_matmul(&task->step);
    return tern_cpu_prepare_gemm(&matmul, staging, error);
}

static void read_blocks(const tern_cpu_task *task, int64_t filter, float *to, int64_t depth) {
    const tern_block_panel panel = tern_cpu_block_panel(task, filter / TERN_PANEL);
    const int64_t lane = filter % TERN_PANEL;
    for (int64_t k = 0; k < depth; k++) {
        uint32_t word = panel.levels[k / TERN_WORD_LEVELS * TERN_PANEL + lane];
        int level = (int)(word >> (k % TERN_WORD_LEVELS * 4)) & TERN_HIGHEST_LEVEL;
        int64_t block = ((k / TERN_CHUNK_LEVELS) >> panel.block_shift) * TERN_PANEL + lane;
        int zero = panel.zeros ? panel.zeros[block] : TERN_MIDDLE_LEVEL;
        to[k] = (float)(level - zero) * panel.scales[block];
    }
}

static void read_reals(const tern_cpu_task *task, int64_t filter, float *to, int64_t depth) {
    const tern_cpu_layer layer = {.panels = tern_divide_up(in_dims(task, TERN_WEIGHTS)[1], TERN_PANEL)};
    const float *panel = tern_cpu_panel(task, &layer, depth * TERN_PANEL, filter / TERN_PANEL);
    for (int64_t k = 0; k < depth; k++) {
        to[k] = panel[k * TERN_PANEL + filter % TERN_PANEL];
    }
}

static void look_up(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    (void)context, (void)thread;
    const int64_t filters = in_dims(task, TERN_WEIGHTS)[has_blocks(&task->step) ? 0 : 1];
    for (int64_t row = begin; row < end; row++) {
        int64_t filter = tern_cpu_integers(task->in[TERN_IN])[row * in_view(task, TERN_IN)->strides[0]];
        filter = tern_clamp(filter < 0 ? filter + filters : filter, 0, filters - 1);
        float *to = task->out[0] + row * out_view(task, 0)->strides[0];
        if (has_blocks(&task->step)) {
            read_blocks(task, filter, to, out_dims(task)[1]);
        } else {
            read_reals(task, filter, to, out_dims(task)[1]);
        }
    }
}

static void run(const tern_cpu_task *task) {
    tern_cpu_parallel(task, look_up, NULL, out_dims(task)[0], out_dims(task)[1]);
}

const tern_cpu_primitive tern_cpu_lookup = {.needs = needs, .prepare = prepare, .run = run};
