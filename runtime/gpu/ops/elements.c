/* Lowers map, rotate, copy, pad, gather, scatter and update, which take a thread for each element, or for each quad. */
#include "gpu/lowering.h"

void tern_gpu_run_map(gpu_lowering *l, const tern_program *program, const gpu_tensor *result, const gpu_tensor *a,
                      const gpu_tensor *b, const gpu_tensor *c) {
    tern_map_parameters *k = TERN_GPU_BEGIN(l, map);
    tern_gpu_read(l, &k->first, a);
    tern_gpu_read(l, &k->second, b);
    tern_gpu_read(l, &k->third, c);
    tern_gpu_write(l, &k->result, result);
    k->instruction_count = program->length;
    for (int i = 0; i < program->length; i++) {
        const tern_instruction *from = &program->code[i];
        tern_gpu_instruction *to = &k->code[i];
        *to = (tern_gpu_instruction){
            .function = from->function, .on_integers = from->on_integers, .target = from->target};
        for (int j = 0; j < TERN_COUNT(to->sources); j++) {
            to->sources[j] = from->sources[j];
            to->immediates[j] = (unsigned)from->immediates[j].integer;
        }
    }
    tern_gpu_index_like(l, &k->space, &result->view.shape, &k->result, TERN_ITEM_QUAD);
    tern_gpu_launch_threads(l, k->space.items);
}

static void copy_or_fill(gpu_lowering *l, const gpu_tensor *result, const gpu_tensor *source, int32_t filler) {
    tern_copy_parameters *k = TERN_GPU_BEGIN(l, copy);
    tern_gpu_read(l, &k->source, source);
    tern_gpu_write(l, &k->result, result);
    k->filler = (unsigned)filler;
    tern_gpu_index_like(l, &k->space, &result->view.shape, &k->result, TERN_ITEM_QUAD);
    tern_gpu_launch_threads(l, k->space.items);
}

void tern_gpu_run_fill(gpu_lowering *l, const gpu_tensor *result, int32_t word) {
    copy_or_fill(l, result, NULL, word);
}

static void lower_map(gpu_lowering *l, const gpu_piece *p) {
    tern_gpu_run_map(l, &p->params.map, p->out, &p->in[0], &p->in[1], &p->in[2]);
}

static void map_needs(const tern_step *step, tern_needs *needs) {
    (void)step;
    needs->overwrites = (1U << TERN_MAP_INPUTS) - 1; /* The result may take the place of any input. */
}

static void lower_rotate(gpu_lowering *l, const gpu_piece *p) {
    tern_rotate_parameters *k = TERN_GPU_BEGIN(l, rotate);
    tern_gpu_read(l, &k->source, &p->in[0]);
    tern_gpu_read(l, &k->cosines, &p->in[TERN_COSINES]);
    tern_gpu_read(l, &k->sines, &p->in[TERN_SINES]);
    tern_gpu_write(l, &k->result, p->out);
    tern_gpu_set_lines(l, p->params.rotate.axis);
    tern_shape pairs = p->out->view.shape;
    pairs.dims[p->params.rotate.axis] = 1;
    tern_gpu_index_like(l, &k->space, &pairs, &k->result, TERN_ITEM_ELEMENT);
    tern_gpu_launch_threads(l, k->space.items);
}

static void lower_copy(gpu_lowering *l, const gpu_piece *p) {
    copy_or_fill(l, p->out, p->in, 0);
}

static void lower_pad(gpu_lowering *l, const gpu_piece *p) {
    tern_order order = tern_view_order(&p->out->view);
    tern_pad_parameters *k = TERN_GPU_BEGIN(l, pad);
    tern_gpu_read(l, &k->source, &p->in[0]);
    tern_gpu_read(l, &k->filler, &p->in[1]);
    tern_gpu_write(l, &k->result, p->out);
    tern_gpu_index(l, &k->space, &p->out->view.shape, order, TERN_ITEM_ELEMENT);
    k->mode = p->params.pad.mode;
    for (int i = 0; i < k->space.rank; i++) {
        int axis = order.axes[k->space.rank - 1 - i];
        k->before[i] = p->params.pad.before[axis];
        k->source_sizes[i] = (int)gpu_dims(p->in)[axis];
    }
    tern_gpu_launch_threads(l, k->space.items);
}

/* Takes `axis` out of an operand's strides, since the kernel finds the position along it from an index. Returns the
 * operand's size along that axis. */
static int leave_axis_to_indices(gpu_lowering *l, const tern_gpu_operand *operand, int axis) {
    tern_gpu_set_lines(l, axis);
    tern_gpu_view(l, operand)->strides[axis] = 0;
    return (int)tern_gpu_view(l, operand)->shape.dims[axis];
}

static void lower_gather(gpu_lowering *l, const gpu_piece *p) {
    tern_gather_parameters *k = TERN_GPU_BEGIN(l, gather);
    tern_gpu_read(l, &k->source, &p->in[0]);
    tern_gpu_read(l, &k->indices, &p->in[1]);
    tern_gpu_write(l, &k->result, p->out);
    k->line_size = leave_axis_to_indices(l, &k->source, p->params.gather.axis);
    tern_gpu_index(l, &k->space, &p->out->view.shape, tern_view_order(&p->out->view), TERN_ITEM_ELEMENT);
    tern_gpu_launch_threads(l, k->space.items);
}

static tern_scatter_parameters *begin_scatter(gpu_lowering *l, tern_scatter_stage stage, const gpu_tensor *source,
                                              const gpu_tensor *indices, const gpu_tensor *updates,
                                              const gpu_tensor *result) {
    tern_scatter_parameters *k = TERN_GPU_BEGIN(l, scatter);
    tern_gpu_read(l, &k->source, source);
    tern_gpu_read(l, &k->indices, indices);
    tern_gpu_read(l, &k->updates, updates);
    tern_gpu_write(l, &k->result, result);
    k->stage = stage;
    return k;
}

/* If several updates name one place, the last must win, whatever the order of the threads. So each update first claims
 * its place, and then each place takes the update that was its last claimant, or else keeps its data. */
static void scatter_replacing(gpu_lowering *l, const gpu_piece *p, int axis) {
    const gpu_tensor *indices = &p->in[1];
    const tern_view *result = &p->out->view;
    gpu_tensor claims = tern_gpu_scratch(l, TERN_INT32, tern_view_ordered(&result->shape, tern_view_order(result)));
    tern_gpu_run_fill(l, &claims, 0);

    tern_order axis_innermost = TERN_ROW_MAJOR;
    axis_innermost.axes[axis] = result->shape.rank - 1;
    axis_innermost.axes[result->shape.rank - 1] = axis;
    tern_scatter_parameters *k = begin_scatter(l, TERN_SCATTER_CLAIM, NULL, indices, NULL, &claims);
    k->line_size = leave_axis_to_indices(l, &k->result, axis);
    tern_gpu_index(l, &k->space, &indices->view.shape, axis_innermost, TERN_ITEM_ELEMENT);
    tern_gpu_launch_threads(l, k->space.items);

    k = begin_scatter(l, TERN_SCATTER_REPLACE, &p->in[0], &claims, &p->in[2], p->out);
    leave_axis_to_indices(l, &k->updates, axis);
    tern_gpu_index(l, &k->space, &result->shape, tern_view_order(result), TERN_ITEM_ELEMENT);
    tern_gpu_launch_threads(l, k->space.items);
}

/* One thread applies all the updates of a line, in order, so the result is deterministic. A long line takes several
 * launches. */
static void scatter_combining(gpu_lowering *l, const gpu_piece *p, int axis) {
    lower_copy(l, p);
    tern_scatter_parameters *k = begin_scatter(l, TERN_SCATTER_COMBINE, NULL, &p->in[1], &p->in[2], p->out);
    tern_shape lines = p->in[1].view.shape;
    k->kind = p->params.scatter.kind;
    k->update_count = (int)lines.dims[axis];
    k->updates_per_launch = TERN_GPU_MOST_ITERATIONS;
    k->line_size = leave_axis_to_indices(l, &k->result, axis);
    lines.dims[axis] = 1;
    tern_gpu_index(l, &k->space, &lines, TERN_ROW_MAJOR, TERN_ITEM_ELEMENT);
    for (int64_t first = 0; first < k->update_count; first += k->updates_per_launch) {
        l->launch.arguments.first = (int32_t)first;
        tern_gpu_launch_threads(l, k->space.items);
    }
}

static void lower_scatter(gpu_lowering *l, const gpu_piece *p) {
    l->kernel = "scatter";
    if (p->params.scatter.kind == TERN_REDUCE_NONE) {
        scatter_replacing(l, p, p->params.scatter.axis);
    } else {
        scatter_combining(l, p, p->params.scatter.axis);
    }
}

/* Launches the update of so many results, from the first. */
static void update_results(gpu_lowering *l, const gpu_piece *p, int first, int count) {
    const int axis = p->params.update.axis;
    const gpu_tensor *rows = &p->in[tern_rows_of_update(first)];
    const tern_gpu_kernel kernel = count == 2 ? TERN_KERNEL_update_pair : TERN_KERNEL_update;
    tern_update_parameters *k = TERN_GPU_BEGIN_AS(l, kernel, tern_update_parameters);
    tern_gpu_read(l, &k->positions, &p->in[TERN_POSITIONS]);
    tern_gpu_read(l, &k->rows, rows);
    tern_gpu_write(l, &k->result, &p->out[first]);
    tern_gpu_read(l, &k->second_rows, count == 2 ? &p->in[TERN_SECOND_ROWS] : NULL);
    tern_gpu_write(l, &k->second_result, count == 2 ? &p->out[1] : NULL);
    k->line_size = leave_axis_to_indices(l, &k->result, axis);
    tern_gpu_view(l, &k->second_result)->strides[axis] = 0;
    tern_gpu_index(l, &k->space, &rows->view.shape, tern_view_order(&rows->view), TERN_ITEM_ELEMENT);
    tern_gpu_launch_threads(l, k->space.items);
}

static void lower_update(gpu_lowering *l, const gpu_piece *p) {
    const int count = gpu_present(&p->out[1]) ? 2 : 1;
    const int at_once = l->limits->slots > TERN_GPU_LEAST_SLOTS ? count : 1;
    for (int first = 0; first < count; first += at_once) {
        update_results(l, p, first, at_once);
    }
}

const tern_gpu_primitive tern_gpu_update = {lower_update, NULL};
const tern_gpu_primitive tern_gpu_map = {lower_map, map_needs};
const tern_gpu_primitive tern_gpu_rotate = {lower_rotate, NULL};
const tern_gpu_primitive tern_gpu_copy = {lower_copy, NULL};
const tern_gpu_primitive tern_gpu_pad = {lower_pad, NULL};
const tern_gpu_primitive tern_gpu_gather = {lower_gather, NULL};
const tern_gpu_primitive tern_gpu_scatter = {lower_scatter, NULL};
