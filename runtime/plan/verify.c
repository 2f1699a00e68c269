/* The plan's verifier. It checks each operand by itself, and then replays the steps in order: a bitmap of each buffer
 * that is filled in pieces shows which elements are written, and a list of the live buffers shows any overlap. */
#include "plan/verify.h"

#include <stdlib.h>

#define REQUIRE(condition, ...) ((condition) ? (void)0 : tern_stop(v->job, TERN_INTERNAL_ERROR, __VA_ARGS__))

struct tern_verified_plan {
    const tern_plan *plan;
};

/* What the steps so far have written to one buffer. */
struct contents {
    size_t written; /* Bytes. */
    uint64_t *bits; /* One for each element; NULL unless the buffer is filled in pieces. */
};

typedef struct verifier {
    tern_job *job;
    const tern_plan *plan;
    const tern_lifetime *lifetimes;
    struct contents *contents; /* By buffer. */
    int *live;                 /* Buffers in the arena. A dead one stays listed until the next search for overlaps. */
    int live_count;
    size_t arena_top; /* The highest end of any buffer so far. */
} verifier;

const tern_plan *tern_verified(const tern_verified_plan *verified) {
    return verified->plan;
}

static size_t region_bytes(const tern_plan *plan, int index) {
    if (tern_is_in_arena(plan, index)) {
        return plan->arena_bytes;
    }
    const tern_plan_buffer *buffer = &plan->buffers[index];
    switch (buffer->region) {
    case TERN_REGION_STATE:
        return plan->state_bytes;
    case TERN_REGION_INPUT:
        return plan->input_bytes;
    case TERN_REGION_OUTPUT:
        return plan->output_bytes;
    default:
        return tern_buffer_footprint(plan, buffer);
    }
}

static void check_buffer(verifier *v, int index) {
    const tern_plan *plan = v->plan;
    REQUIRE(index >= 0 && index < plan->buffer_count, "there is no buffer %d", index);
    const tern_plan_buffer *buffer = &plan->buffers[index];
    REQUIRE(tern_same_device(buffer->device, plan->target.device), "buffer %d is on %s, but the engine is on %s", index,
            tern_device_text(buffer->device).text, tern_device_text(plan->target.device).text);
    REQUIRE(buffer->offset % plan->target.alignment == 0, "buffer %d is misaligned, at byte %zu", index,
            buffer->offset);
    size_t room = region_bytes(plan, index);
    REQUIRE(buffer->offset + buffer->bytes + buffer->padding <= room, "buffer %d overruns its region of %zu bytes",
            index, room);
}

static void check_operand(verifier *v, const tern_operand *operand, tern_layout layout, tern_order order,
                          size_t overread) {
    if (operand->type == TERN_TYPE_UNKNOWN || layout == TERN_LAYOUT_PREPACKED) {
        REQUIRE(operand->buffer == TERN_NO_BUFFER && (operand->type == TERN_TYPE_UNKNOWN || operand->constant),
                "an operand to prepack is not a constant");
        return;
    }
    check_buffer(v, operand->buffer);
    const tern_plan_buffer *buffer = &v->plan->buffers[operand->buffer];
    int64_t begin;
    int64_t end;
    tern_view_span(&operand->view, &begin, &end);
    size_t bytes = (size_t)end * tern_type_size(operand->type);
    REQUIRE(tern_operand_bytes(operand) > 0, "an operand is empty");
    REQUIRE(begin >= 0 && bytes <= buffer->bytes && bytes + overread <= buffer->bytes + buffer->padding,
            "an operand overruns buffer %d: it spans elements %lld to %lld and %zu bytes more, of %zu bytes",
            operand->buffer, (long long)begin, (long long)end, overread, buffer->bytes + buffer->padding);
    REQUIRE(tern_layout_accepts(layout, &operand->view, order),
            "the operand in buffer %d is not laid out as the kernel needs", operand->buffer);
}

static void check_operands(verifier *v, const tern_step *step) {
    tern_needs needs = v->plan->target.needs(step, &v->plan->target);
    tern_order order = tern_view_order(&step->inputs[0].view);
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        check_operand(v, &step->inputs[i], needs.inputs[i], order, i == 0 ? needs.overread : 0);
    }
    for (int i = 0; i < TERN_MAX_OUTPUTS; i++) {
        check_operand(v, &step->outputs[i], needs.outputs[i], order, 0);
    }
    REQUIRE(needs.overwrites == step->needs.overwrites, "its record of what it may overwrite is wrong");
    if (!needs.scratch_bytes && step->scratch == TERN_NO_BUFFER) {
        return;
    }
    check_buffer(v, step->scratch);
    const tern_plan_buffer *scratch = &v->plan->buffers[step->scratch];
    REQUIRE(scratch->region == TERN_REGION_ARENA && scratch->bytes >= needs.scratch_bytes,
            "it would overrun its scratch memory");
}

/* Whether the bits from `begin` up to `end` all have the expected value. If so, it leaves them set. */
static bool check_and_set_run(uint64_t *bits, int64_t begin, int64_t end, bool expected) {
    for (int64_t word = begin / 64; word * 64 < end; word++) {
        int64_t bits_before = tern_max(begin - word * 64, 0);
        int64_t bits_after = tern_max(word * 64 + 64 - end, 0);
        uint64_t mask = (~0ULL << bits_before) & (~0ULL >> bits_after);
        if ((bits[word] & mask) != (expected ? mask : 0)) {
            return false;
        }
        bits[word] |= mask;
    }
    return true;
}

/* The same for the elements of a view, a contiguous run at a time. */
static bool check_and_set(uint64_t *bits, tern_view view, bool expected) {
    tern_views_simplify(&view, 1);
    int last = view.shape.rank - 1;
    int64_t run = view.strides[last] == 1 ? view.shape.dims[last] : 1;
    view.shape.dims[last] /= run;
    /* The innermost axis that is left has a loop of its own, since a concat's piece has a run for each pixel. */
    int inner = run > 1 && last > 0 ? last - 1 : last;
    int64_t length = view.shape.dims[inner];
    view.shape.dims[inner] = 1;
    TERN_EACH_INDEX (index, &view.shape) {
        int64_t begin = tern_view_offset(&view, index.at);
        for (int64_t i = 0; i < length; i++) {
            if (!check_and_set_run(bits, begin, begin + run, expected)) {
                return false;
            }
            begin += view.strides[inner];
        }
    }
    return true;
}

static void check_read(verifier *v, const tern_operand *operand) {
    const struct contents *contents = &v->contents[operand->buffer];
    const tern_plan_buffer *buffer = &v->plan->buffers[operand->buffer];
    REQUIRE(buffer->region != TERN_REGION_STATE || !contents->written, "state buffer %d is read after it is replaced",
            operand->buffer);
    bool is_filled_before_run = buffer->region != TERN_REGION_ARENA && buffer->region != TERN_REGION_OUTPUT;
    bool is_complete = is_filled_before_run || contents->written == buffer->bytes;
    REQUIRE(is_complete || (contents->bits && check_and_set(contents->bits, operand->view, true)),
            "buffer %d is read before it is written", operand->buffer);
}

static void check_write(verifier *v, const tern_operand *operand) {
    struct contents *contents = &v->contents[operand->buffer];
    const tern_plan_buffer *buffer = &v->plan->buffers[operand->buffer];
    REQUIRE(buffer->region != TERN_REGION_CONSTANT && buffer->region != TERN_REGION_INPUT, "buffer %d is read-only",
            operand->buffer);
    size_t bytes = tern_operand_bytes(operand);
    bool whole = bytes == buffer->bytes && tern_view_is_dense(&operand->view, tern_view_order(&operand->view));
    if (!whole && !contents->bits) {
        size_t elements = buffer->bytes / tern_type_size(operand->type);
        contents->bits = TERN_NEW(v->job, uint64_t, (int64_t)(elements / 64 + 1));
    }
    REQUIRE(contents->written + bytes <= buffer->bytes &&
                (whole || check_and_set(contents->bits, operand->view, false)),
            "part of buffer %d is written twice", operand->buffer);
    contents->written += bytes;
}

/* Whether a step works in place, so that its output buffer `to` may have the bytes of its input buffer `from`. */
static bool is_handed_over(const verifier *v, int step, int from, int to) {
    const tern_step *s = &v->plan->steps[step];
    if (to != s->outputs[0].buffer || v->plan->buffers[from].offset != v->plan->buffers[to].offset) {
        return false;
    }
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        if (s->inputs[i].buffer == from) {
            return tern_step_may_overwrite(v->plan, step, i, v->lifetimes);
        }
    }
    return false;
}

/* Whether a buffer lies above all earlier buffers, or within one that it takes over, and so needs no search. */
static bool is_plainly_clear(const verifier *v, int step, int index) {
    const tern_plan_buffer *buffers = v->plan->buffers;
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        int from = v->plan->steps[step].inputs[i].buffer;
        if (from != TERN_NO_BUFFER && is_handed_over(v, step, from, index) &&
            buffers[index].bytes <= buffers[from].bytes) {
            return true;
        }
    }
    return buffers[index].offset >= v->arena_top;
}

/* If this step is the first to use a buffer of the arena, checks that it overlaps no live one, and lists it as live.
 * The search also drops the dead from the list. */
static void start_lifetime(verifier *v, int step, int index) {
    if (index == TERN_NO_BUFFER || v->lifetimes[index].first != step || !tern_is_in_arena(v->plan, index)) {
        return;
    }
    const tern_plan_buffer *buffer = &v->plan->buffers[index];
    int kept = is_plainly_clear(v, step, index) ? v->live_count : 0;
    if (buffer->offset + buffer->bytes > v->arena_top) {
        v->arena_top = buffer->offset + buffer->bytes;
    }
    for (int i = kept; i < v->live_count; i++) {
        const tern_plan_buffer *other = &v->plan->buffers[v->live[i]];
        if (v->lifetimes[v->live[i]].last < step || v->live[i] == index) {
            continue;
        }
        bool apart = other->offset + other->bytes <= buffer->offset || buffer->offset + buffer->bytes <= other->offset;
        REQUIRE(apart || is_handed_over(v, step, v->live[i], index), "buffers %d and %d overlap while both are live",
                v->live[i], index);
        v->live[kept++] = v->live[i];
    }
    v->live[kept] = index;
    v->live_count = kept + 1;
}

/* An update rewrites some elements of a target that is whole already. */
static void check_update(verifier *v, const tern_operand *target, const tern_operand *result) {
    const tern_plan_buffer *buffer = &v->plan->buffers[result->buffer];
    REQUIRE(target->buffer == result->buffer && tern_view_equal(&target->view, &result->view),
            "its result is not in the place of its target");
    REQUIRE(buffer->region == TERN_REGION_ARENA || buffer->region == TERN_REGION_OUTPUT || buffer->is_cache,
            "buffer %d may not be updated", result->buffer);
}

static void check_data_flow(verifier *v, int index) {
    const tern_step *step = &v->plan->steps[index];
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        if (step->inputs[i].buffer != TERN_NO_BUFFER) {
            check_read(v, &step->inputs[i]);
        }
    }
    for (int i = 0; i < TERN_MAX_OUTPUTS; i++) {
        if (step->outputs[i].buffer != TERN_NO_BUFFER && step->op == TERN_OP_UPDATE) {
            check_update(v, &step->inputs[tern_target_of_update(i)], &step->outputs[i]);
        } else if (step->outputs[i].buffer != TERN_NO_BUFFER) {
            check_write(v, &step->outputs[i]);
        }
        start_lifetime(v, index, step->outputs[i].buffer);
    }
    start_lifetime(v, index, step->scratch);
}

/* Sets the words that any failure's message starts with. */
static void name_step(verifier *v, int index) {
    v->job->subject =
        tern_format(v->job, "the plan is faulty at step %d ('%.200s')", index, v->plan->steps[index].name);
}

const tern_verified_plan *tern_verify(tern_job *job, const tern_plan *plan) {
    verifier *v = &(verifier){.job = job,
                              .plan = plan,
                              .contents = TERN_NEW(job, struct contents, plan->buffer_count),
                              .live = TERN_NEW(job, int, plan->buffer_count)};
    for (int i = 0; i < plan->step_count; i++) {
        name_step(v, i);
        check_operands(v, &plan->steps[i]);
    }
    v->lifetimes = tern_plan_lifetimes(job, plan);
    for (int i = 0; i < plan->step_count; i++) {
        name_step(v, i);
        check_data_flow(v, i);
    }
    job->subject = "the plan is faulty";
    size_t region_ends[TERN_REGION_STATE + 1] = {0};
    for (int i = 0; i < plan->buffer_count; i++) {
        const tern_plan_buffer *buffer = &plan->buffers[i];
        if (buffer->region == TERN_REGION_ARENA) {
            continue;
        }
        check_buffer(v, i);
        bool is_result =
            buffer->region == TERN_REGION_OUTPUT || (buffer->region == TERN_REGION_STATE && !buffer->is_cache);
        REQUIRE(!is_result || v->contents[i].written == buffer->bytes, "output buffer %d is not written whole", i);
        if (buffer->region == TERN_REGION_CONSTANT || tern_is_in_arena(plan, i)) {
            continue;
        }
        REQUIRE(buffer->offset >= region_ends[buffer->region], "buffer %d overlaps the one before", i);
        region_ends[buffer->region] = buffer->offset + buffer->bytes;
    }
    job->subject = NULL;
    tern_verified_plan *verified = TERN_NEW(job, tern_verified_plan, 1);
    verified->plan = plan;
    return verified;
}
