/* Makes the noise for a trial of one step, and judges its results. */
#include "gpu/trial.h"

#include "graph/quantization.h"
#include <math.h>
#include <stdlib.h>

bool tern_gpu_grow_room(tern_job *job, tern_gpu_room *room, int64_t bytes) {
    if (bytes <= room->bytes) {
        return false;
    }
    room->bytes = tern_max(bytes, 2 * room->bytes);
    room->data = tern_allocate(job, room->bytes, 1);
    return true;
}

/* ---- The step ---- */

enum { INT8_ONE = 127 }; /* The int8 value that stands for 1. */

/* Gives at least `count` uniform numbers from -1 to 1. The seed is fixed, so asking for more only extends the list. */
static const char *noise(tern_gpu_trial *t, tern_type type, int64_t count) {
    int64_t size = (int64_t)tern_type_size(type);
    tern_gpu_room *room = &t->noise[size / 2]; /* There is one for elements of 1, 2 and 4 bytes. */
    if (!tern_gpu_grow_room(t->job, room, count * size)) {
        return room->data;
    }
    unsigned short seed[3] = {1, 2, 3};
    int one = type == TERN_INT8 ? INT8_ONE : 1;
    for (int64_t i = 0; i < room->bytes / size; i++) {
        tern_store_real(type, room->data, i, (2 * erand48(seed) - 1) * one);
    }
    return room->data;
}

/* Requantising would turn a difference in the last bit into a whole int8 unit, so its unit becomes far smaller than
 * any tolerance. It is not removed, because a layer without it may be given another kernel. */
static void refine(tern_requantization *how) {
    const float units_in_one = 0x1p18F;
    const float most_units = 0x1p21F;
    if (how->scale != 0) {
        *how = (tern_requantization){
            .scale = 1 / units_in_one, .inverse = units_in_one, .low = -most_units, .high = most_units};
    }
}

/* A result that is stored as int8 gets a range that holds most sums. */
static void replace_encodings(tern_step *step) {
    const float odd_zero = 121;
    const float result_range = 4;
    tern_epilogue *e = &step->params.dense.epilogue;
    refine(&e->first);
    refine(&e->middle);
    refine(&e->last);
    refine(&step->params.dense.inner.last);
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        step->inputs[i].encoding = (tern_encoding){1.0F / INT8_ONE, odd_zero};
    }
    step->outputs->encoding = (tern_encoding){result_range / INT8_ONE, odd_zero};
    if (step->outputs->type == TERN_INT8) {
        e->last = tern_requantization_to(step->outputs->encoding);
    }
}

/* Replaces prepacked weights, and the bias, with noise. The weights are scaled by sqrt(3 / depth), as in LeCun's
 * initialisation, so that the sums are about as large as the inputs. 4-bit weights stay the model's own. */
static void replace_constants(tern_gpu_trial *t) {
    tern_operand *weights = &t->step.inputs[TERN_WEIGHTS];
    tern_operand *bias = &t->step.inputs[TERN_BIAS];
    if (weights->buffer == TERN_NO_BUFFER && t->step.op != TERN_OP_BLOCK_MATMUL) {
        const tern_shape *shape = &weights->view.shape;
        int64_t count = tern_shape_elements(shape);
        int filter_axis = t->step.op == TERN_OP_MATMUL ? 1 : 0;
        int64_t filters = shape->dims[filter_axis];
        tern_type type = t->step.params.dense.is_quantized_gemm ? TERN_INT8 : TERN_FLOAT32;
        t->scale = sqrtf(3.0F * (float)filters / (float)count) / (float)(type == TERN_INT8 ? INT8_ONE : 1);
        t->weights = tern_array_dense(type, noise(t, type, count), shape);
        t->weights.scales = &t->scale;
        t->weights.scale_axis = -1;
        weights->constant = &t->weights;
    }
    if (bias->type != TERN_TYPE_UNKNOWN) {
        const tern_shape *shape = &bias->view.shape;
        t->bias = tern_array_dense(TERN_FLOAT32, noise(t, TERN_FLOAT32, tern_shape_elements(shape)), shape);
        bias->constant = &t->bias;
    }
}

tern_epilogue tern_gpu_revealing_epilogue(const tern_step *step) {
    tern_epilogue epilogue = step->params.dense.epilogue;
    if (epilogue.activation == TERN_FN_CLAMP) {
        epilogue.arguments[0] = -1;
        epilogue.arguments[1] = 2;
    }
    return epilogue;
}

void tern_gpu_select_trial(tern_gpu_trial *trial, int index, tern_epilogue epilogue) {
    trial->step = trial->plan->steps[index];
    if (tern_op_is_dense(trial->step.op)) {
        trial->step.params.dense.epilogue = epilogue;
        replace_encodings(&trial->step);
        replace_constants(trial);
    }
}

/* ---- Its operands ---- */

tern_gpu_span tern_gpu_span_of(const tern_operand *operand) {
    int64_t begin;
    int64_t end;
    int64_t size = (int64_t)tern_type_size(operand->type);
    tern_view_span(&operand->view, &begin, &end);
    return (tern_gpu_span){
        .buffer = operand->buffer, .offset = begin * size, .count = end - begin, .bytes = (end - begin) * size};
}

static bool takes_noise(const tern_gpu_trial *t, const tern_operand *operand) {
    return operand->buffer != TERN_NO_BUFFER && t->plan->buffers[operand->buffer].region != TERN_REGION_CONSTANT;
}

/* Each operand starts at its own place in the noise. */
static const char *noise_for(tern_gpu_trial *t, const tern_operand *operand, int position) {
    enum { SPACING = 101 };
    int64_t skipped = (position + 1L) * SPACING;
    const char *all = noise(t, operand->type, skipped + tern_gpu_span_of(operand).count);
    return all + skipped * (int64_t)tern_type_size(operand->type);
}

/* As noise, attention's ends would hide every key. These rise from the middle of the keys to their end, as those of a
 * chunk that follows some cached tokens do. */
static const int32_t *key_ends(const tern_gpu_trial *t) {
    int64_t keys = t->step.inputs[TERN_KEYS].view.shape.dims[2];
    int64_t count = tern_gpu_span_of(&t->step.inputs[TERN_KEY_ENDS]).count;
    int32_t *numbers = TERN_NEW(t->job, int32_t, count);
    for (int64_t i = 0; i < count; i++) {
        numbers[i] = (int32_t)(keys - (count - 1 - i) * (keys / 2) / count);
    }
    return numbers;
}

/* The output is filled too, so that a part left unwritten shows, as does a write between its pixels. */
void tern_gpu_seed_operands(tern_gpu_trial *trial, tern_gpu_span_writer *write_span, void *context) {
    const tern_step *step = &trial->step;
    write_span(context, tern_gpu_span_of(step->outputs), noise_for(trial, step->outputs, 0));
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        const tern_operand *input = &step->inputs[i];
        if (!takes_noise(trial, input)) {
            continue;
        }
        if (step->op == TERN_OP_ATTENTION && i == TERN_KEY_ENDS) {
            write_span(context, tern_gpu_span_of(input), key_ends(trial));
        } else {
            write_span(context, tern_gpu_span_of(input), noise_for(trial, input, i + 1));
        }
    }
}

/* Errors are relative to the largest value, or to 1, which is the size of the sums before an activation shrinks them.
 * Another order of FP32 sums is off by some 1e-6, TF32 by some 3e-4, and Winograd's method in FP16 by some 2e-3. */
bool tern_gpu_results_agree(const tern_gpu_trial *trial, tern_precision precision, const void *expected_values,
                            const void *actual_values) {
    const double tolerance = precision == TERN_PRECISION_FP16 ? 1e-2 : 5e-5;
    tern_type type = trial->step.outputs->type;
    double largest = 1;
    double worst = 0;
    for (int64_t i = 0, count = tern_gpu_span_of(trial->step.outputs).count; i < count; i++) {
        double expected = tern_load_real(type, expected_values, i);
        double actual = tern_load_real(type, actual_values, i);
        if (isfinite(expected) != isfinite(actual)) {
            return false;
        }
        if (!isfinite(expected)) {
            continue; /* A constant operand may hold anything. */
        }
        largest = fmax(largest, fabs(expected));
        worst = fmax(worst, fabs(actual - expected));
    }
    return worst <= (type == TERN_INT8 ? 1 : largest * tolerance);
}
