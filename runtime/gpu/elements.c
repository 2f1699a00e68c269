/* map, copy, pad, gather and scatter: a thread for each element, or each four. */
#include "gpu/lowering.h"

static void launch_over_result(gpu_lowering *l, bool quads) {
    tern_view views[TERN_GPU_SLOTS];
    tern_gpu_bound_views(l, &l->bound[3]->view.shape, 3, views);
    tern_gpu_launch_threads(l, quads ? tern_gpu_walk_quads(l, views) : tern_gpu_walk(l, views));
}

void tern_gpu_run_map(gpu_lowering *l, const tern_program *program, const gpu_tensor *result, const gpu_tensor *a,
                      const gpu_tensor *b, const gpu_tensor *c) {
    static const int code[] = {P_CODE_LOW, P_CODE_HIGH};
    static const int immediates[3][2] = {
        {P_FIRST_LOW, P_FIRST_HIGH}, {P_SECOND_LOW, P_SECOND_HIGH}, {P_THIRD_LOW, P_THIRD_HIGH}};
    tern_gpu_begin(l, TERN_KERNEL_map, a, b, c, result, 0);
    tern_gpu_set(l, P_LENGTH, program->length);
    for (int i = 0; i < program->length; i++) {
        const tern_instruction *instruction = &program->code[i];
        int word = (int)instruction->function | (instruction->on_integers != 0) << 8 | instruction->target << 12;
        for (int j = 0; j < 3; j++) {
            word |= instruction->sources[j] << (16 + 4 * j);
            if (instruction->sources[j] == TERN_SOURCE_IMMEDIATE)
                tern_gpu_set(l, immediates[j][i / 8] + i % 8, instruction->immediates[j].integer);
        }
        tern_gpu_set(l, code[i / 8] + i % 8, word);
    }
    launch_over_result(l, true);
}

void tern_gpu_run_fill(gpu_lowering *l, const gpu_tensor *result, int32_t word) {
    tern_gpu_begin(l, TERN_KERNEL_copy, NULL, NULL, NULL, result, 0);
    tern_gpu_set(l, P_REALS, word);
    launch_over_result(l, true);
}

static void lower_map(gpu_lowering *l, const gpu_piece *p) {
    tern_gpu_run_map(l, &p->params.map, p->out, &p->in[0], &p->in[1], &p->in[2]);
}

static void map_needs(const tern_step *step, tern_needs *needs) {
    (void)step;
    needs->overwrites = (1U << TERN_MAP_INPUTS) - 1;
}

static void lower_copy(gpu_lowering *l, const gpu_piece *p) {
    tern_gpu_begin(l, TERN_KERNEL_copy, p->in, NULL, NULL, p->out, 0);
    launch_over_result(l, true);
}

static void lower_pad(gpu_lowering *l, const gpu_piece *p) {
    tern_order order = tern_view_order(&p->out->view);
    tern_view views[TERN_GPU_SLOTS] = {[3] = tern_view_permute(&p->out->view, order)};
    tern_gpu_begin(l, TERN_KERNEL_pad, &p->in[0], &p->in[1], NULL, p->out, 0);
    tern_gpu_set(l, P_KIND, p->params.pad.mode);
    for (int k = 0, rank = p->out->view.shape.rank; k < rank; k++) {
        int axis = order.axes[rank - 1 - k];
        tern_gpu_set(l, P_BEFORE + k, p->params.pad.before[axis]);
        tern_gpu_set(l, P_INNER_SIZES + k, gpu_dims(p->in)[axis]);
        tern_gpu_set(l, P_STRIDES0 + k, p->in->view.strides[axis]);
    }
    tern_gpu_launch_threads(l, tern_gpu_walk(l, views));
}

/* Has a slot not move along `axis`, since an index decides that. */
static void walk_indexed(gpu_lowering *l, const tern_shape *shape, int axis, int indexed_slot, tern_view *views) {
    tern_gpu_set_along(l, axis);
    tern_gpu_set(l, P_LENGTH, gpu_dims(l->bound[indexed_slot])[axis]);
    tern_gpu_bound_views(l, shape, -1, views);
    views[indexed_slot].strides[axis] = 0;
}

static void launch_in_order(gpu_lowering *l, tern_view *views, tern_order order) {
    for (int slot = 0; slot < TERN_GPU_SLOTS; slot++) views[slot] = tern_view_permute(&views[slot], order);
    tern_gpu_launch_threads(l, tern_gpu_walk(l, views));
}

static void lower_gather(gpu_lowering *l, const gpu_piece *p) {
    tern_view views[TERN_GPU_SLOTS];
    tern_gpu_begin(l, TERN_KERNEL_gather, &p->in[0], &p->in[1], NULL, p->out, 0);
    walk_indexed(l, &p->out->view.shape, p->params.gather.axis, 0, views);
    launch_in_order(l, views, tern_view_order(&p->out->view));
}

enum { CLAIM, REPLACE, COMBINE };

static void replace(gpu_lowering *l, const gpu_piece *p, int axis) {
    const gpu_tensor *indices = &p->in[1];
    gpu_tensor claims =
        tern_gpu_scratch(l, TERN_INT32, tern_view_ordered(&p->out->view.shape, tern_view_order(&p->out->view)));
    tern_view views[TERN_GPU_SLOTS];
    tern_gpu_run_fill(l, &claims, 0);

    tern_order along_last = TERN_ROW_MAJOR;
    along_last.axes[axis] = claims.view.shape.rank - 1;
    along_last.axes[claims.view.shape.rank - 1] = axis;
    tern_gpu_begin(l, TERN_KERNEL_scatter, NULL, indices, NULL, &claims, 0);
    walk_indexed(l, &indices->view.shape, axis, 3, views);
    launch_in_order(l, views, along_last);

    tern_gpu_begin(l, TERN_KERNEL_scatter, &p->in[0], &claims, &p->in[2], p->out, 0);
    tern_gpu_set(l, P_STAGE, REPLACE);
    walk_indexed(l, &p->out->view.shape, axis, 2, views);
    launch_in_order(l, views, tern_view_order(&p->out->view));
}

static void combine(gpu_lowering *l, const gpu_piece *p, int axis) {
    tern_shape lines = p->in[1].view.shape;
    int64_t updates = lines.dims[axis];
    tern_view views[TERN_GPU_SLOTS];
    lines.dims[axis] = 1;
    lower_copy(l, p);
    tern_gpu_begin(l, TERN_KERNEL_scatter, NULL, &p->in[1], &p->in[2], p->out, 0);
    tern_gpu_set(l, P_STAGE, COMBINE);
    tern_gpu_set(l, P_KIND, p->params.scatter.kind);
    tern_gpu_set(l, P_INTEGERS, p->out->type == TERN_INT32);
    tern_gpu_set(l, P_PART, TERN_GPU_MOST_TURNS);
    tern_gpu_set(l, P_LIMIT, updates);
    walk_indexed(l, &lines, axis, 3, views);
    for (int64_t first = 0, count = tern_gpu_walk(l, views); first < updates; first += TERN_GPU_MOST_TURNS) {
        l->launch.arguments.first = (int32_t)first;
        tern_gpu_launch_threads(l, count);
    }
}

static void lower_scatter(gpu_lowering *l, const gpu_piece *p) {
    l->kernel = "scatter";
    (p->params.scatter.kind == TERN_REDUCE_NONE ? replace : combine)(l, p, p->params.scatter.axis);
}

const tern_gpu_primitive tern_gpu_map = {lower_map, map_needs};
const tern_gpu_primitive tern_gpu_copy = {lower_copy, NULL};
const tern_gpu_primitive tern_gpu_pad = {lower_pad, NULL};
const tern_gpu_primitive tern_gpu_gather = {lower_gather, NULL};
const tern_gpu_primitive tern_gpu_scatter = {lower_scatter, NULL};
