/* The means by which a primitive puts a launch together: scratch memory, packed constants, bindings and recording. */
#include "gpu/lowering.h"

#include <string.h>

gpu_tensor tern_gpu_scratch(gpu_lowering *l, tern_type type, tern_view view) {
    gpu_tensor tensor = {
        .type = type, .view = view, .space = TERN_SPACE_ARENA, .start = l->scratch_start + l->scratch_used};
    l->scratch_used += tern_round_up(gpu_elements(&tensor) * (int64_t)tern_type_size(type), TERN_GPU_ALIGNMENT);
    return tensor;
}

gpu_tensor tern_gpu_begin_packing(gpu_lowering *l, tern_type type) {
    gpu_tensor run = {.type = type, .view = tern_view_dense(&TERN_SHAPE(0)), .space = TERN_SPACE_WEIGHTS};
    l->packed_bytes = tern_round_up(l->packed_bytes, TERN_GPU_ALIGNMENT);
    if (l->program) {
        run.pack = l->program->pack_count;
        TERN_PUSH(l->job, l->program->packs, l->program->pack_count) = (tern_gpu_pack){0};
    }
    return run;
}

static void append_upload(tern_job *job, tern_gpu_pack *pack, tern_gpu_upload upload) {
    upload.offset = pack->bytes;
    TERN_PUSH(job, pack->uploads, pack->upload_count) = upload;
    pack->bytes += upload.size;
}

/* Appends an upload to a run of packed constants, which grows to span it. Returns where in the run it is, in words. */
static int64_t add_upload(gpu_lowering *l, gpu_tensor *run, tern_gpu_upload upload) {
    int64_t element_bytes = (int64_t)tern_type_size(run->type);
    int64_t start = gpu_elements(run) * element_bytes;
    upload.size = tern_round_up(upload.size, 16);
    if (l->program) {
        append_upload(l->job, &l->program->packs[run->pack], upload);
    }
    l->packed_bytes += upload.size;
    run->view.shape.dims[0] += upload.size / element_bytes;
    return start / (int64_t)sizeof(int32_t);
}

int tern_gpu_add_table(gpu_lowering *l, const void *words, int64_t count) {
    int64_t start = l->table_bytes;
    tern_array source = tern_array_dense(TERN_INT32, words, &TERN_SHAPE(count));
    tern_gpu_upload upload = {.size = tern_round_up(count * (int64_t)sizeof(int32_t), 16),
                              .source = source,
                              .type = TERN_INT32,
                              .view = source.view};
    if (l->program) {
        append_upload(l->job, &l->program->tables, upload);
    }
    l->table_bytes += upload.size;
    return (int)(start / (int64_t)sizeof(int32_t));
}

int64_t tern_gpu_pack_array(gpu_lowering *l, gpu_tensor *run, tern_array source, tern_type type, tern_view view,
                            int64_t elements) {
    int64_t bytes = elements * (int64_t)tern_type_size(type);
    return add_upload(l, run, (tern_gpu_upload){.size = bytes, .source = source, .type = type, .view = view});
}

void tern_gpu_pack_transformed(gpu_lowering *l, gpu_tensor *run, tern_array source, int64_t bytes,
                               void (*transform)(const tern_array *source, void *memory)) {
    add_upload(l, run, (tern_gpu_upload){.size = bytes, .source = source, .transform = transform});
}

void *tern_gpu_begin(gpu_lowering *l, tern_gpu_kernel kernel, size_t parameter_bytes) {
    l->launch = (tern_gpu_launch){
        .kernel = kernel, .step = l->step, .tables_at = l->tables_start, .parameter_bytes = (int)parameter_bytes};
    return memset(&l->parameters, 0, sizeof l->parameters);
}

static tern_element element_of(tern_type type) {
    if (type == TERN_FLOAT16) {
        return TERN_ELEMENT_F16;
    }
    if (type == TERN_INT8) {
        return TERN_ELEMENT_I8;
    }
    return type == TERN_FLOAT32 ? TERN_ELEMENT_F32 : TERN_ELEMENT_I32;
}

/* Binds no more than the tensor spans, since a binding's size is limited, and hazards are found from bindings. */
static void bind(gpu_lowering *l, tern_gpu_operand *operand, const gpu_tensor *tensor, bool written) {
    int slot = (int)(operand - l->parameters.operands);
    l->views[slot] = gpu_present(tensor) ? tensor->view : (tern_view){0};
    if (!gpu_present(tensor)) {
        return;
    }
    int64_t begin;
    int64_t end;
    int64_t size = (int64_t)tern_type_size(tensor->type);
    tern_view_span(&tensor->view, &begin, &end);
    /* A binding must start at an aligned address, and the launch's `bases` make up the difference. */
    int64_t skipped_bytes = begin * size / TERN_GPU_ALIGNMENT * TERN_GPU_ALIGNMENT;
    int64_t bytes = tern_round_up(end * size - skipped_bytes, 16);
    operand->type = element_of(tensor->type);
    if (tensor->type == TERN_INT8 && tensor->encoding.scale != 0) {
        operand->scale = tensor->encoding.scale;
        operand->inverse = 1 / operand->scale;
        operand->zero = (int)tensor->encoding.zero + INT8_MIN;
    }
    l->launch.bindings[slot] =
        (tern_gpu_binding){tensor->space, tensor->start + skipped_bytes, bytes, written, tensor->pack};
    l->launch.arguments.bases[slot] = (int32_t)(tensor->view.offset - skipped_bytes / size);
    l->excess += tern_max(bytes - l->limits->range, 0);
}

void tern_gpu_read(gpu_lowering *l, tern_gpu_operand *operand, const gpu_tensor *tensor) {
    bind(l, operand, tensor, false);
}

void tern_gpu_write(gpu_lowering *l, tern_gpu_operand *operand, const gpu_tensor *tensor) {
    bind(l, operand, tensor, true);
}

void tern_gpu_launch_groups(gpu_lowering *l, int64_t groups) {
    l->too_long = l->too_long || groups > INT32_MAX / TERN_GPU_THREADS;
    l->launch.arguments.groups = (int32_t)groups;
    l->launch_count++;
    /* Reports name a step after its first kernel, but a deformable convolution after the GEMM that follows that. */
    if (!l->kernel && l->launch.kernel != TERN_KERNEL_deform_sample) {
        l->kernel = tern_gpu_kernel_name(l->launch.kernel);
    }
    if (!l->program) {
        return;
    }
    int bytes = l->launch.parameter_bytes;
    l->launch.parameters = memcpy(tern_allocate(l->job, bytes, 1), &l->parameters, (size_t)bytes);
    TERN_PUSH(l->job, l->program->launches, l->program->launch_count) = l->launch;
}
