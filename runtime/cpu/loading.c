/* Makes a plan ready to run on the CPU: a task for each step, with its method and its packed weights. */
#include "cpu/dense/panels.h"
#include "cpu/runner.h"
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <xnnpack.h>

char *tern_cpu_allocate(size_t bytes) {
    enum { LARGE_PAGE = 2 << 20 };
    void *memory;
    if (posix_memalign(&memory, TERN_CPU_ALIGNMENT, bytes + TERN_CPU_ALIGNMENT) != 0) {
        return NULL;
    }
    /* Only a hint. Large pages fault less at load, and miss the TLB less in a run. */
    size_t to_page_boundary = -(uintptr_t)memory % LARGE_PAGE;
    if (to_page_boundary < bytes) {
        madvise((char *)memory + to_page_boundary, bytes - to_page_boundary, MADV_HUGEPAGE);
    }
    return memory;
}

/* ---- Listing the packs: first the constants, and then the weights of each step ---- */

static tern_pack pack_for_constant(tern_digester *digester, const tern_plan *plan, const tern_plan_buffer *buffer) {
    tern_pack pack = {.bytes = tern_buffer_footprint(plan, buffer)};
    tern_digest_array(digester, &pack.key, &buffer->source);
    tern_digest_view(&pack.key, &buffer->view);
    tern_digest_number(&pack.key, buffer->type);
    tern_digest_number(&pack.key, (int64_t)pack.bytes);
    return pack;
}

tern_digest tern_cpu_weights_key(tern_digester *digester, const tern_step *step) {
    const tern_packing *packing = &step->needs.packing;
    tern_digest key = {0};
    tern_digest_bytes(&key, packing->layout, strlen(packing->layout));
    tern_digest_bytes(&key, packing->terms, sizeof packing->terms);
    tern_digest_number(&key, (int64_t)step->needs.packed_bytes);
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        if (step->needs.inputs[i] == TERN_LAYOUT_PREPACKED && step->inputs[i].constant) {
            tern_digest_number(&key, i);
            tern_digest_array(digester, &key, step->inputs[i].constant);
        }
    }
    /* An 8-bit input's scale and zero point are folded into the weights. */
    const tern_operand *input = &step->inputs[TERN_IN];
    if (tern_holds_quantized(input->type)) {
        tern_digest_bytes(&key, &input->encoding, sizeof input->encoding);
    }
    return key;
}

tern_pack *tern_cpu_list_packs(tern_digester *digester, const tern_verified_plan *verified, int *count) {
    const tern_plan *plan = tern_verified(verified);
    tern_pack *packs = NULL;
    *count = 0;
    for (const tern_plan_buffer *buffer = plan->buffers; buffer < plan->buffers + plan->buffer_count; buffer++) {
        if (buffer->region == TERN_REGION_CONSTANT) {
            tern_pack pack = pack_for_constant(digester, plan, buffer);
            TERN_PUSH(digester->job, packs, *count) = pack;
        }
    }
    for (const tern_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step->needs.packed_bytes == 0) {
            continue;
        }
        tern_pack pack = {.key = tern_cpu_weights_key(digester, step),
                          .bytes = (size_t)tern_round_up((int64_t)step->needs.packed_bytes, TERN_CPU_ALIGNMENT),
                          .is_for_library = tern_cpu_method_for(step, tern_cpu_options_of(&plan->target))->xnnpack};
        TERN_PUSH(digester->job, packs, *count) = pack;
    }
    return packs;
}

/* ---- Preparing ---- */

/* The state of preparing one plan. Whatever it allocates goes straight into the runner, the store or the executable, so
 * stopping the job loses nothing. */
typedef struct preparation {
    tern_job *job;
    tern_cpu_runner *cpu;
    tern_loading *loading;
    const tern_plan *plan;
    tern_cpu_executable *executable;
    const tern_pack *next_pack; /* They are taken in the order that they were listed. */
    float *staging;             /* Weights go from the file to their packed form through this layer-sized buffer. */
} preparation;

static void *require_memory(const preparation *p, void *memory, size_t bytes) {
    if (!memory) {
        tern_stop(p->job, TERN_OUT_OF_MEMORY, "could not allocate %zu bytes for tensors", bytes);
    }
    return memory;
}

static void *allocate_list(const preparation *p, int count, size_t size) {
    return require_memory(p, calloc((size_t)count + 1, size), (size_t)count * size);
}

/* Writing the zeros touches every page now, so that no run has to. */
static char *allocate_zeros(const preparation *p, size_t bytes) {
    return memset(require_memory(p, tern_cpu_allocate(bytes), bytes), 0, bytes);
}

static void make_ports(const preparation *p) {
    tern_cpu_executable *executable = p->executable;
    const tern_cpu_executable *owner = (const tern_cpu_executable *)p->loading->ports_owner;
    if (owner) {
        executable->ports = owner->ports;
        return;
    }
    executable->owns_ports = true;
    executable->ports = allocate_list(p, p->plan->port_count, sizeof *executable->ports);
    executable->inputs = allocate_zeros(p, p->plan->input_bytes);
    for (int i = 0; i < p->plan->port_count; i++) {
        const tern_plan_buffer *buffer = &p->plan->buffers[i];
        if (buffer->region == TERN_REGION_INPUT) {
            char *memory = executable->inputs + buffer->offset;
            executable->ports[i] = (tern_cpu_port){.address = memory, .input_memory = memory};
        }
    }
}

static char *address_of(const tern_pack *pack) {
    return (char *)pack->block->memory + pack->entry->offset;
}

static tern_cpu_place place_constant(preparation *p, const tern_plan_buffer *buffer) {
    const tern_pack *pack = p->next_pack;
    p->next_pack++;
    if (pack->is_new) {
        tern_array to = {.type = buffer->type, .data = memset(address_of(pack), 0, pack->bytes), .view = buffer->view};
        tern_array_copy(&to, &buffer->source);
    }
    return (tern_cpu_place){(char *const *)&pack->block->memory, pack->entry->offset};
}

static tern_cpu_place place_buffer(preparation *p, const tern_plan_buffer *buffer) {
    switch (buffer->region) {
    case TERN_REGION_ARENA:
        return (tern_cpu_place){&p->cpu->arena, buffer->offset};
    case TERN_REGION_STATE:
        return (tern_cpu_place){&p->cpu->state, buffer->offset};
    case TERN_REGION_CONSTANT:
        return place_constant(p, buffer);
    default:
        return (tern_cpu_place){&p->executable->ports[buffer->port].address, 0};
    }
}

static void place_buffers(preparation *p) {
    const tern_plan *plan = p->plan;
    tern_cpu_executable *executable = p->executable;
    executable->places = allocate_list(p, plan->buffer_count, sizeof *executable->places);
    executable->outputs = allocate_list(p, plan->port_count, sizeof *executable->outputs);
    for (int i = 0; i < plan->buffer_count; i++) {
        const tern_plan_buffer *buffer = &plan->buffers[i];
        executable->places[i] = place_buffer(p, buffer);
        if (buffer->region == TERN_REGION_OUTPUT) {
            executable->outputs[executable->output_count] = (struct tern_cpu_output){buffer->port, buffer->offset};
            executable->output_count++;
        }
    }
}

static size_t staging_bytes(const preparation *p) {
    size_t most = 0;
    for (const tern_step *step = p->plan->steps; step < p->plan->steps + p->plan->step_count; step++) {
        bool has_panels = tern_op_is_dense(step->op) || step->op == TERN_OP_LOOKUP;
        if (!step->needs.packed_bytes || !has_panels || step->params.dense.block_size != 0) {
            continue;
        }
        int64_t depth =
            step->op == TERN_OP_LOOKUP ? step->outputs[0].view.shape.dims[1] : tern_cpu_layer_of(step).depth;
        size_t bytes = 2 * sizeof(float) * TERN_PANEL * (size_t)depth;
        if (tern_cpu_method_for(step, &p->cpu->options)->xnnpack) {
            bytes = tern_operand_bytes(&step->inputs[TERN_WEIGHTS]) + tern_operand_bytes(&step->inputs[TERN_BIAS]);
        }
        most = bytes > most ? bytes : most;
    }
    return most + XNN_EXTRA_BYTES;
}

static void call_prepare(const preparation *p, tern_cpu_task *task) {
    tern_error error;
    tern_require(p->job, task->method->prepare(task, p->staging, &error), &error);
    const tern_array *weights = task->step.inputs[TERN_WEIGHTS].constant;
    if (weights) {
        tern_file_forget(weights->mapped);
    }
}

/* A packing that leaves out something which decides the packed bytes would give a step another's weights. So the tests'
 * build packs every step, and compares. */
static void check_shared_weights(const preparation *p, const tern_cpu_task *task, size_t bytes) {
#ifdef TERN_SANITIZED
    tern_cpu_task again = *task;
    again.packed = (float *)allocate_zeros(p, bytes);
    bool is_same = again.method->prepare(&again, p->staging, NULL) == TERN_OK &&
                   memcmp((const char *)again.packed, (const char *)task->packed, bytes) == 0;
    free(again.packed);
    if (!is_same) {
        tern_stop(p->job, TERN_INTERNAL_ERROR, "node '%s' would share weights that are not its own", task->step.name);
    }
#else
    (void)p, (void)task, (void)bytes;
#endif
}

static void give_weights(preparation *p, tern_cpu_task *task) {
    const tern_pack *pack = p->next_pack;
    p->next_pack++;
    if (pack->is_for_library) {
        task->xnnpack_weights = pack->entry;
        call_prepare(p, task);
        return;
    }
    task->packed = (float *)address_of(pack);
    if (pack->is_new) {
        memset(task->packed, 0, pack->bytes);
        call_prepare(p, task);
    } else {
        check_shared_weights(p, task, pack->bytes);
    }
}

/* Removes the offset from an operand's view, and returns it in bytes. */
static int64_t take_offset(tern_operand *operand) {
    int64_t offset = operand->view.offset * (int64_t)tern_type_size(operand->type);
    operand->view.offset = 0;
    return offset;
}

static void add_task(preparation *p, const tern_step *step) {
    const tern_cpu_runner *cpu = p->cpu;
    tern_cpu_task *task = &p->executable->tasks[p->executable->task_count];
    p->executable->task_count++;
    *task = (tern_cpu_task){.step = *step,
                            .method = tern_cpu_method_for(step, &cpu->options),
                            .kernels = cpu->options.kernels,
                            .options = &cpu->options,
                            .pool = cpu->worker.pool,
                            .threads = cpu->settings.threads};
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        task->in_offsets[i] = take_offset(&task->step.inputs[i]);
    }
    for (int i = 0; i < TERN_MAX_OUTPUTS; i++) {
        task->out_offsets[i] = take_offset(&task->step.outputs[i]);
    }
    if (step->needs.packed_bytes > 0) {
        give_weights(p, task);
    }
    /* The name and the constants point into the model, which the task may outlive. */
    task->step.name = NULL;
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        task->step.inputs[i].constant = NULL;
    }
}

static void load_plan(tern_job *job, void *context) {
    preparation *p = context;
    tern_loading *loading = p->loading;
    p->job = job;
    p->executable = tern_add_executable(job, &p->cpu->base, loading, sizeof *p->executable);
    if (!p->cpu->state && p->plan->state_bytes > 0) {
        p->cpu->state = allocate_zeros(p, p->plan->state_bytes);
    }
    tern_weight_block *block = tern_store_place(job, loading->lease, loading->packs, loading->pack_count);
    if (block) {
        block->memory = require_memory(p, tern_cpu_allocate(block->bytes), block->bytes);
    }
    make_ports(p);
    place_buffers(p);
    p->staging = tern_allocate(job, (int64_t)staging_bytes(p), 1);
    p->executable->tasks = allocate_list(p, p->plan->step_count, sizeof *p->executable->tasks);
    for (int i = 0; i < p->plan->step_count; i++) {
        add_task(p, &p->plan->steps[i]);
    }
}

tern_status tern_cpu_prepare(tern_runner *runner, tern_loading *loading, tern_error *error) {
    preparation p = {.cpu = (tern_cpu_runner *)runner,
                     .loading = loading,
                     .plan = tern_verified(loading->plan),
                     .next_pack = loading->packs};
    tern_pool pool = {0};
    tern_status status = tern_attempt(&pool, load_plan, &p, error);
    tern_pool_free(&pool);
    return status;
}

void tern_cpu_unload(tern_runner *runner, tern_executable *base) {
    tern_cpu_runner *cpu = (tern_cpu_runner *)runner;
    tern_cpu_executable *executable = (tern_cpu_executable *)base;
    if (cpu->in_background) {
        tern_worker_wait(&cpu->worker, TERN_WAIT_FOREVER);
    }
    for (int i = 0; i < executable->task_count; i++) {
        tern_cpu_free_xnnpack_layer(executable->tasks[i].layer);
    }
    if (executable->owns_ports) {
        free(executable->ports);
        free(executable->inputs);
    }
    free(executable->tasks);
    free(executable->places);
    free(executable->outputs);
    if (cpu->current == executable) {
        cpu->current = NULL;
    }
    tern_remove_executable(runner, base);
}
