/* Lowers a plan to launches. Each step becomes a piece, and a piece that would bind more memory than the device allows
 * is halved, recursively, until it fits. A dry run of the same lowering tells the planner what a step needs. */
#include "gpu/gemm/gemm.h"

#include <string.h>

#define ENTRY(NAME, name) TERN_IF_BUILT(NAME, &tern_gpu_##name),
static const tern_gpu_primitive *const primitives[] = {TERN_PRIMITIVES(ENTRY)};
#undef ENTRY

const char *tern_gpu_kernel_name(tern_gpu_kernel kernel) {
#define NAME_OF(name) #name,
#define NAME_OF_TILED(name, ...) #name,
    static const char *const names[] = {TERN_GPU_KERNELS(NAME_OF, NAME_OF_TILED)};
    return names[kernel];
}

/* The step as one piece, with its types and views but no addresses. That is enough for a dry run. */
static gpu_piece unplaced_piece(const tern_step *step) {
    gpu_piece piece = {.op = step->op, .params = step->params};
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        piece.in[i] = (gpu_tensor){.type = step->inputs[i].type,
                                   .view = step->inputs[i].view,
                                   .encoding = step->inputs[i].encoding,
                                   .is_port = step->inputs[i].is_port};
        if (step->inputs[i].constant) {
            piece.in[i].contents = *step->inputs[i].constant;
        }
    }
    for (int i = 0; i < TERN_MAX_OUTPUTS; i++) {
        piece.out[i] = (gpu_tensor){
            .type = step->outputs[i].type, .view = step->outputs[i].view, .encoding = step->outputs[i].encoding};
    }
    return piece;
}

static void lower(gpu_lowering *l, const gpu_piece *piece) {
    bool has_weights = tern_op_is_dense(piece->op) || piece->op == TERN_OP_LOOKUP;
    bool stays_precise = has_weights && piece->params.dense.has_precise_weights;
    l->weight_type = l->limits->half && !stays_precise ? TERN_FLOAT16 : TERN_FLOAT32;
    const tern_gpu_kernel_rules *rules = l->limits->rules;
    if (gpu_is_tuned(l) && rules->takes_piece && rules->takes_piece(l, piece)) {
        return;
    }
    primitives[piece->op]->lower(l, piece);
}

/* Lowers a piece without recording it, only to count its launches, weights and scratch memory. */
static gpu_lowering dry_run(const tern_gpu_limits *limits, const gpu_piece *piece, int variant) {
    gpu_lowering l = {.limits = limits, .variant = variant};
    lower(&l, piece);
    return l;
}

/* How many bytes the piece would bind beyond the limit, whether it ends up on the plain kernel or a tuned one. */
static int64_t excess_of(const tern_gpu_limits *limits, const gpu_piece *piece) {
    int64_t excess = dry_run(limits, piece, TERN_VARIANT_PLAIN).excess;
    return limits->plain_only ? excess : tern_max(excess, dry_run(limits, piece, 0).excess);
}

static bool takes_int8(const gpu_piece *piece) {
    if (tern_op_is_dense(piece->op)) {
        return tern_gpu_layer_takes_int8(piece);
    }
    return piece->op == TERN_OP_MAP || piece->op == TERN_OP_COPY || piece->op == TERN_OP_POOL ||
           piece->op == TERN_OP_RESIZE;
}

/* The mask of operands that may be stored in low precision. Every kernel takes FP16, so only int8 is turned down. */
static unsigned low_precision_operands(const gpu_piece *piece) {
    if (takes_int8(piece)) {
        return TERN_ALL_LOW_PRECISION;
    }
    unsigned int8_operands = piece->out->type == TERN_INT8 ? TERN_LOW_PRECISION_RESULT : 0;
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        if (piece->in[i].type == TERN_INT8) {
            int8_operands |= 1U << i;
        }
    }
    return TERN_ALL_LOW_PRECISION & ~int8_operands;
}

/* In a GEMM's epilogue, the thread that reads an element of the residual is the one that writes its result. Writing it
 * there saves a tensor's room in the cache, and the traffic of writing a dead one back to DRAM. */
static bool may_overwrite_residual(const tern_gpu_limits *limits, const gpu_piece *piece) {
    if (!limits->adds_in_place || (piece->op != TERN_OP_CONV && piece->op != TERN_OP_MATMUL)) {
        return false;
    }
    const tern_dense_params *params = &piece->params.dense;
    bool is_depthwise = piece->op == TERN_OP_CONV && tern_is_depthwise(params, &piece->in[TERN_WEIGHTS].view.shape);
    return gpu_present(&piece->in[TERN_RESIDUAL]) && params->residual_shift == 0 && !is_depthwise;
}

/* Memory is asked for as the larger of two needs, so that a step can always fall back on the plain kernel. */
static tern_needs needs_of(const tern_step *step, const tern_target *target) {
    gpu_piece piece = unplaced_piece(step);
    gpu_lowering l = dry_run(target->details, &piece, 0);
    gpu_lowering plain = l.variant_count ? dry_run(target->details, &piece, TERN_VARIANT_PLAIN) : l;
    tern_needs needs = {.kernel = l.kernel,
                        .low_precision = low_precision_operands(&piece),
                        .overwrites = may_overwrite_residual(target->details, &piece) ? 1U << TERN_RESIDUAL : 0,
                        .scratch_bytes = (size_t)tern_max(l.scratch_used, plain.scratch_used),
                        .packed_bytes =
                            (size_t)tern_round_up(tern_max(l.packed_bytes, plain.packed_bytes), TERN_GPU_ALIGNMENT),
                        .table_bytes = (size_t)l.table_bytes,
                        .staged_bytes = (size_t)l.staged_bytes,
                        .constant_bytes_read = (size_t)(l.packed_bytes + l.table_bytes),
                        .dispatches = l.launch_count,
                        .finishing_dispatches = l.finishing_count};
    if (primitives[step->op]->needs) {
        primitives[step->op]->needs(step, &needs);
    }
    return needs;
}

tern_target tern_gpu_target(tern_device device, const tern_gpu_limits *limits) {
    return (tern_target){.device = device,
                         .alignment = TERN_GPU_ALIGNMENT,
                         .threads = 1,
                         .precision = limits->half ? TERN_PRECISION_FP16 : TERN_PRECISION_FP32,
                         .quantized_type = limits->int8 ? TERN_INT8 : TERN_TYPE_UNKNOWN,
                         .reads_fp16_anywhere = limits->half,
                         .dispatch_bytes = sizeof(tern_gpu_launch) + sizeof(tern_gpu_parameters),
                         .details = limits,
                         .specialise = tern_gpu_specialise,
                         .needs = needs_of};
}

/* Fills `best` with the two halves that bind the least beyond the limit. Fails if no cut improves on `excess`. */
static bool choose_cut(const tern_gpu_limits *limits, const gpu_piece *piece, int64_t excess, gpu_piece *best) {
    int64_t least = excess;
    for (int way = 0; way < TERN_GPU_CUTS; way++) {
        gpu_piece halves[2];
        if (!tern_gpu_cut(piece, way, halves)) {
            continue;
        }
        int64_t left = tern_max(excess_of(limits, &halves[0]), excess_of(limits, &halves[1]));
        if (left >= least) {
            continue;
        }
        least = left;
        memcpy(best, halves, sizeof halves);
    }
    return least < excess;
}

static void lower_piece(gpu_lowering *l, const gpu_piece *piece, int64_t scratch_bytes) {
    int64_t excess = excess_of(l->limits, piece);
    if (excess) {
        gpu_piece *halves = TERN_NEW(l->job, gpu_piece, 2);
        if (!choose_cut(l->limits, piece, excess, halves)) {
            tern_stop(l->job, TERN_BACKEND_UNAVAILABLE,
                      "an operand is past the device's limit of %lld bytes in one binding, and cannot be split; use "
                      "smaller inputs",
                      (long long)l->limits->range);
        }
        for (int i = 0; i < 2; i++) {
            lower_piece(l, &halves[i], scratch_bytes);
        }
        return;
    }
    l->scratch_used = 0;
    lower(l, piece);
    if (l->too_long) {
        tern_stop(l->job, TERN_BACKEND_UNAVAILABLE,
                  "it would keep one GPU thread looping for too long; use a smaller window");
    }
    if (l->scratch_used > scratch_bytes) {
        tern_stop(l->job, TERN_INTERNAL_ERROR, "it would overrun its scratch memory");
    }
}

tern_gpu_binding tern_gpu_place(const tern_plan *plan, const tern_gpu_program *program, int buffer) {
    static const tern_gpu_space spaces[] = {[TERN_REGION_ARENA] = TERN_SPACE_ARENA,
                                            [TERN_REGION_CONSTANT] = TERN_SPACE_WEIGHTS,
                                            [TERN_REGION_INPUT] = TERN_SPACE_INPUTS,
                                            [TERN_REGION_OUTPUT] = TERN_SPACE_OUTPUTS,
                                            [TERN_REGION_STATE] = TERN_SPACE_STATE};
    const tern_plan_buffer *planned = &plan->buffers[buffer];
    return (tern_gpu_binding){
        .space = spaces[planned->region], .offset = (int64_t)planned->offset, .pack = program->pack_of_buffer[buffer]};
}

static void place(const tern_plan *plan, const tern_gpu_program *program, int buffer, gpu_tensor *tensor) {
    if (buffer == TERN_NO_BUFFER) {
        return;
    }
    tern_gpu_binding binding = tern_gpu_place(plan, program, buffer);
    tensor->space = binding.space;
    tensor->pack = binding.pack;
    tensor->start = binding.offset;
}

static gpu_piece placed_piece(const tern_plan *plan, const tern_gpu_program *program, const tern_step *step) {
    gpu_piece piece = unplaced_piece(step);
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        place(plan, program, step->inputs[i].buffer, &piece.in[i]);
    }
    for (int i = 0; i < TERN_MAX_OUTPUTS; i++) {
        place(plan, program, step->outputs[i].buffer, &piece.out[i]);
    }
    return piece;
}

static void pack_constants(tern_job *job, const tern_plan *plan, tern_gpu_program *program) {
    gpu_lowering l = {.job = job, .program = program};
    program->pack_of_buffer = TERN_NEW(job, int, plan->buffer_count);
    for (int i = 0; i < plan->buffer_count; i++) {
        const tern_plan_buffer *buffer = &plan->buffers[i];
        if (buffer->region != TERN_REGION_CONSTANT) {
            continue;
        }
        gpu_tensor run = tern_gpu_begin_packing(&l, buffer->type);
        int64_t elements = tern_shape_elements(&buffer->view.shape);
        tern_gpu_pack_array(&l, &run, buffer->source, buffer->type, buffer->view, elements);
        program->pack_of_buffer[i] = run.pack;
    }
    program->constant_count = program->pack_count;
}

static gpu_lowering begin_step(tern_job *job, const tern_plan *plan, tern_gpu_program *program, int index,
                               int variant) {
    int scratch = plan->steps[index].scratch;
    return (gpu_lowering){.limits = plan->target.details,
                          .job = job,
                          .program = program,
                          .step = index,
                          .variant = variant,
                          .tables_start = program->tables.bytes,
                          .scratch_start = scratch == TERN_NO_BUFFER ? 0 : (int64_t)plan->buffers[scratch].offset};
}

static void add_step(tern_job *job, const tern_plan *plan, tern_gpu_program *program, int index, int variant) {
    const tern_step *step = &plan->steps[index];
    gpu_piece piece = placed_piece(plan, program, step);
    int first_pack = program->pack_count;
    bool is_cut = excess_of(plan->target.details, &piece) > 0;
    gpu_lowering l = begin_step(job, plan, program, index, is_cut ? TERN_VARIANT_PLAIN : variant);

    job->subject = tern_format(job, "node '%.200s'", step->name);
    lower_piece(&l, &piece, (int64_t)step->needs.scratch_bytes);
    job->subject = NULL;
    program->steps[index] = (tern_gpu_step){
        .first_pack = first_pack, .is_cut = is_cut, .variant_count = l.variant_count, .kernel = l.kernel};
}

const tern_gpu_program *tern_gpu_lower(tern_job *job, const tern_verified_plan *verified, const int *variants) {
    const tern_plan *plan = tern_verified(verified);
    tern_gpu_program *program = TERN_NEW(job, tern_gpu_program, 1);
    program->steps = TERN_NEW(job, tern_gpu_step, plan->step_count);
    pack_constants(job, plan, program);
    for (int index = 0; index < plan->step_count; index++) {
        add_step(job, plan, program, index, variants ? variants[index] : 0);
    }
    tern_gpu_find_hazards(program->launches, program->launch_count);
    return program;
}

const tern_gpu_program *tern_gpu_lower_step(tern_job *job, const tern_plan *plan, const tern_gpu_program *whole,
                                            int index, const tern_step *step, int variant) {
    tern_gpu_program *program = TERN_NEW(job, tern_gpu_program, 1);
    for (int i = 0; i < whole->constant_count; i++) {
        TERN_PUSH(job, program->packs, program->pack_count) = whole->packs[i];
    }
    program->constant_count = whole->constant_count;
    gpu_piece piece = placed_piece(plan, whole, step);
    gpu_lowering l = begin_step(job, plan, program, index, variant);
    lower_piece(&l, &piece, (int64_t)step->needs.scratch_bytes);
    return program;
}
