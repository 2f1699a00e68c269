/* Launches map_chain, for maps whose programs are chains, for copies, and for resizes that only repeat pixels. */
#include "gpu/cuda/stream/stream.h"

_Static_assert(sizeof(tern_map_chain_parameters) <= sizeof(tern_gpu_parameters), "a launch has room for them");

enum { RESULT_SLOT = TERN_MAP_INPUTS, OPERANDS = TERN_MAP_INPUTS + 1, NONE = -1 };

/* ---- From a program to a chain ---- */

typedef struct chain {
    gpu_tensor inputs[TERN_MAP_INPUTS]; /* The first is where x starts. */
    int input_count;
    tern_chain_link links[TERN_MAP_INSTRUCTIONS];
    int link_count;
} chain;

static bool is_arithmetic(tern_function function) {
    return function == TERN_FN_ADD || function == TERN_FN_SUB || function == TERN_FN_MUL || function == TERN_FN_DIV;
}

static bool is_activation_or_quantize(tern_function function) {
    switch (function) {
    case TERN_FN_CLAMP:
    case TERN_FN_GELU:
    case TERN_FN_GELU_TANH:
    case TERN_FN_HARD_SWISH:
    case TERN_FN_LEAKY_RELU:
    case TERN_FN_MISH:
    case TERN_FN_QUANTIZE:
    case TERN_FN_SIGMOID:
    case TERN_FN_SILU:
    case TERN_FN_TANH:
        return true;
    default:
        return false;
    }
}

static bool is_input(int source) {
    return source >= TERN_SOURCE_INPUT && source < TERN_SOURCE_IMMEDIATE;
}

/* Binds one of the map's inputs to the chain's next. Returns which that is, or NONE if there is no room. */
static int add_input(chain *c, const gpu_piece *p, int source) {
    if (c->input_count == TERN_MAP_INPUTS) {
        return NONE;
    }
    c->inputs[c->input_count] = p->in[source - TERN_SOURCE_INPUT];
    return c->input_count++;
}

/* `x` is the source that holds the chain's value so far. */
static bool add_link(chain *c, const gpu_piece *p, const tern_instruction *instruction, int x) {
    tern_function function = instruction->function;
    const int *sources = instruction->sources;
    if (function == TERN_FN_MOVE) {
        return sources[0] == x;
    }
    tern_chain_link *link = &c->links[c->link_count++];
    *link = (tern_chain_link){.function = function};
    if (!is_arithmetic(function)) {
        link->immediate = instruction->immediates[1].real;
        link->third = instruction->immediates[2].real;
        bool suits = sources[0] == x && is_activation_or_quantize(function);
        for (int i = 1; i < tern_function_arguments(function); i++) {
            suits = suits && sources[i] == TERN_SOURCE_IMMEDIATE;
        }
        return suits;
    }
    int other = sources[0] == x ? 1 : 0;
    if (sources[1 - other] != x || (other == 0 && function == TERN_FN_DIV)) {
        return false;
    }
    link->is_reversed = other == 0;
    link->immediate = instruction->immediates[other].real;
    if (is_input(sources[other])) {
        link->argument = add_input(c, p, sources[other]);
        return link->argument != NONE;
    }
    return sources[other] == TERN_SOURCE_IMMEDIATE;
}

static bool chain_of_map(const gpu_piece *p, chain *c) {
    const tern_program *program = &p->params.map;
    const tern_instruction *first = &program->code[0];
    int x = is_input(first->sources[0]) || !is_arithmetic(first->function) ? first->sources[0] : first->sources[1];
    if (!is_input(x)) {
        return false;
    }
    add_input(c, p, x);
    for (const tern_instruction *instruction = first; instruction < first + program->length; instruction++) {
        if (instruction->on_integers || !add_link(c, p, instruction, x)) {
            return false;
        }
        x = instruction->target;
    }
    return true;
}

/* ---- A resize as a copy ---- */

/* How many times a resize repeats each input along an axis, or 0 if it does more than that. */
static int64_t repeats_along(const gpu_piece *p, int axis) {
    const tern_array *indices = &p->in[axis == 2 ? TERN_RESIZE_ROWS : TERN_RESIZE_COLUMNS].contents;
    const tern_array *weights = &p->in[axis == 2 ? TERN_RESIZE_ROW_WEIGHTS : TERN_RESIZE_COLUMN_WEIGHTS].contents;
    int64_t size = gpu_dims(p->out)[axis];
    if (!indices->data || !weights->data || indices->view.shape.dims[1] != 1 || size % gpu_dims(p->in)[axis] != 0) {
        return 0;
    }
    int64_t repeats = size / gpu_dims(p->in)[axis];
    for (int64_t i = 0; i < size; i++) {
        const int64_t at[] = {i, 0};
        if (tern_array_integer(indices, at) != i / repeats || tern_array_real(weights, at) != 1) {
            return 0;
        }
    }
    return repeats;
}

/* Views both as [N, C, H, repeats, W, repeats], where the input does not move along the repeats. */
static bool chain_of_resize(const gpu_piece *p, chain *c, gpu_tensor *result) {
    int64_t down = repeats_along(p, 2);
    int64_t across = repeats_along(p, 3);
    if (p->is_part || down == 0 || across == 0) {
        return false;
    }
    const int64_t *dims = gpu_dims(p->in);
    const int64_t *from = p->in->view.strides;
    const int64_t *to = p->out->view.strides;
    tern_shape shape = TERN_SHAPE(dims[0], dims[1], dims[2], down, dims[3], across);
    c->inputs[0] =
        gpu_viewed(p->in[0], (tern_view){shape, {from[0], from[1], from[2], 0, from[3], 0}, p->in->view.offset});
    c->input_count = 1;
    result->view = (tern_view){shape, {to[0], to[1], down * to[2], to[2], across * to[3], to[3]}, p->out->view.offset};
    return true;
}

/* ---- From quads to blocks ----
 * The launch starts with an item for each quad. One axis is then shortened four times, and gives a block its rows. */

static int size_along(const tern_map_chain_parameters *k, int axis) {
    return k->space.sizes[axis].value;
}

static void resize_axis(tern_index_space *space, int axis, int64_t size) {
    space->items = (int)(space->items / space->sizes[axis].value * size);
    space->sizes[axis] = tern_gpu_divisor(size);
}

/* The axis along which an input has whole, aligned quads, if that is not the result's innermost; or NONE. */
static int transposed_axis(const gpu_lowering *l, int slot) {
    const tern_map_chain_parameters *k = (const tern_map_chain_parameters *)&l->parameters;
    const tern_gpu_operand *input = &l->parameters.operands[slot];
    if (input->type == TERN_ABSENT || input->quad_stride == 0 || input->quad_stride % 4 != 0 ||
        l->launch.arguments.bases[slot] % 4 != 0) {
        return NONE;
    }
    int found = NONE;
    for (int axis = 1; axis < k->space.rank; axis++) {
        if (found == NONE && input->strides[axis] == 1 && size_along(k, axis) % 4 == 0) {
            found = axis;
        } else if (input->strides[axis] % 4 != 0) {
            return NONE;
        }
    }
    return found;
}

/* A block's rows are a quarter of the longest axis apart, so that neighbouring threads still have neighbouring quads.
 */
static void spread_rows(tern_map_chain_parameters *k, tern_gpu_operand *operands) {
    k->row_axis = 0;
    for (int axis = 1; axis < TERN_CHAIN_ROW_AXES; axis++) {
        if (size_along(k, axis) >= size_along(k, k->row_axis)) {
            k->row_axis = axis;
        }
    }
    k->row_count = size_along(k, k->row_axis);
    int spacing = (int)tern_divide_up(k->row_count, TERN_BURST);
    resize_axis(&k->space, k->row_axis, spacing);
    for (int slot = 0; slot < OPERANDS; slot++) {
        operands[slot].line_stride = spacing * operands[slot].strides[k->row_axis];
    }
}

/* Makes a part of an axis the innermost, so that so many neighbouring threads go along it. */
static void move_inward(tern_index_space *space, tern_gpu_operand *operands, int axis, int threads) {
    int strides[OPERANDS];
    resize_axis(space, axis, space->sizes[axis].value / threads);
    for (int slot = 0; slot < OPERANDS; slot++) {
        strides[slot] = operands[slot].strides[axis];
        operands[slot].strides[axis] *= threads;
    }
    for (int i = space->rank; i > 0; i--) {
        space->sizes[i] = space->sizes[i - 1];
        for (int slot = 0; slot < OPERANDS; slot++) {
            operands[slot].strides[i] = operands[slot].strides[i - 1];
        }
    }
    space->rank++;
    space->items *= threads;
    space->sizes[0] = tern_gpu_divisor(threads);
    for (int slot = 0; slot < OPERANDS; slot++) {
        operands[slot].strides[0] = strides[slot];
    }
}

/* A block's rows are neighbours along the axis that some inputs run along. A few threads go along it too, so that a
 * warp uses whole sectors of those inputs as well as of the result. */
static void transpose_blocks(gpu_lowering *l, tern_map_chain_parameters *k, int axis) {
    tern_gpu_operand *operands = l->parameters.operands;
    for (int slot = 0; slot < TERN_MAP_INPUTS; slot++) {
        k->is_transposed[slot] = transposed_axis(l, slot) == axis;
    }
    for (int slot = 0; slot < OPERANDS; slot++) {
        tern_gpu_operand *operand = &operands[slot];
        operand->line_stride = operand->strides[axis];
        operand->strides[axis] *= TERN_BURST;
        if (slot != RESULT_SLOT && k->is_transposed[slot]) {
            operand->line_stride = operand->quad_stride;
            operand->quad_stride = 1;
            operand->vector_size = 4;
        }
    }
    resize_axis(&k->space, axis, size_along(k, axis) / TERN_BURST);
    k->row_count = INT32_MAX;
    int threads = size_along(k, axis) % 4 == 0 ? 4 : 2;
    if (size_along(k, axis) % threads == 0 && k->space.rank < TERN_GPU_AXES) {
        move_inward(&k->space, operands, axis, threads);
    }
}

/* Whether the chain ends by quantising to just what the result is stored as. */
static bool ends_quantized(const chain *c, const gpu_tensor *result) {
    if (c->link_count == 0 || result->type != TERN_INT8) {
        return false;
    }
    const tern_chain_link *last = &c->links[c->link_count - 1];
    return last->function == TERN_FN_QUANTIZE && last->immediate == result->encoding.scale &&
           last->third == result->encoding.zero;
}

static bool launch_chain(gpu_lowering *l, const chain *c, const gpu_tensor *result) {
    tern_map_chain_parameters *k = TERN_GPU_BEGIN(l, map_chain);
    tern_gpu_operand *operands = l->parameters.operands;
    for (int slot = 0; slot < TERN_MAP_INPUTS; slot++) {
        tern_gpu_read(l, &operands[slot], &c->inputs[slot]);
    }
    tern_gpu_write(l, &k->result, result);
    tern_gpu_index_like(l, &k->space, &result->view.shape, &k->result, TERN_ITEM_QUAD);
    if (k->space.width % 4 != 0) {
        return false;
    }
    int axis = NONE;
    for (int slot = 0; slot < TERN_MAP_INPUTS && axis == NONE; slot++) {
        axis = transposed_axis(l, slot);
    }
    if (axis == NONE) {
        spread_rows(k, operands);
    } else {
        transpose_blocks(l, k, axis);
    }
    for (int slot = 0; slot < OPERANDS; slot++) {
        if (operands[slot].type != TERN_ABSENT && !stream_has_quads(&operands[slot])) {
            return false;
        }
    }
    k->ends_quantized = ends_quantized(c, result);
    k->link_count = c->link_count - k->ends_quantized;
    for (int i = 0; i < k->link_count; i++) {
        k->links[i] = c->links[i];
    }
    tern_gpu_launch_threads(l, k->space.items);
    return true;
}

bool tern_cuda_streams_chain(gpu_lowering *l, const gpu_piece *p) {
    chain c = {0};
    gpu_tensor result = p->out[0];
    if (p->op == TERN_OP_COPY) {
        add_input(&c, p, TERN_SOURCE_INPUT);
    } else if (p->op == TERN_OP_MAP ? !chain_of_map(p, &c) : !chain_of_resize(p, &c, &result)) {
        return false;
    }
    return launch_chain(l, &c, &result);
}
