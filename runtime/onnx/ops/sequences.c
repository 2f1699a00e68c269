/* Sequences of tensors. Their lengths and positions are known at load, so nothing of them is left in the graph. */
#include "onnx/import/operator.h"

#include "base/model_limits.h"
#include <string.h>

typedef struct sequence {
    tern_value value; /* Of no type. It comes first, so that a sequence can be passed about as a pointer to it. */
    tern_value **items;
    int count;
} sequence;

static sequence *new_sequence(const onnx_call *c, int64_t count) {
    if (count > TERN_MAX_TIME_STEPS) {
        tern_refuse(c->job, "a sequence would have more than the limit of %d tensors", TERN_MAX_TIME_STEPS);
    }
    sequence *s = TERN_NEW(c->job, sequence, 1);
    s->value = *tern_graph_value(c->graph, TERN_TYPE_UNKNOWN, &TERN_SHAPE(1));
    s->items = TERN_NEW(c->job, tern_value *, count);
    s->count = (int)count;
    return s;
}

/* An operator's variant says whether its first input is a sequence. */
enum { OF_TENSORS, OF_A_SEQUENCE };

void tern_onnx_check_sequences(const onnx_call *c, const onnx_operator *op) {
    bool takes_sequence = false;
    if (c->node->function || strcmp(op->name, "Identity") == 0) {
        return;
    }
    for (const onnx_operator *own = tern_onnx_sequences; own->name; own++) {
        if (own == op && op->variant == OF_A_SEQUENCE) {
            takes_sequence = true;
        }
    }
    /* After its trip count and its condition, a Loop may carry sequences. */
    int checked = strcmp(op->name, "Loop") == 0 ? 2 : c->node->input_count;
    for (int i = 0; i < checked; i++) {
        bool must_be_sequence = takes_sequence && i == 0;
        if (c->in[i] && tern_onnx_is_sequence(c->in[i]) != must_be_sequence) {
            tern_refuse(c->job, "input '%s' must be a %s", c->node->inputs[i],
                        must_be_sequence ? "sequence" : "tensor");
        }
    }
}

static const sequence *input_sequence(const onnx_call *c) {
    return (const sequence *)c->in[0];
}

/* Reads a position from 0 to `last`, which is also the default. A negative one counts from the end. */
static int read_position(const onnx_call *c, int input, int last) {
    int64_t at = c->in[input] ? tern_onnx_fixed_integer(c, input) : last;
    if (at < 0) {
        at += input_sequence(c)->count;
    }
    if (at < 0 || at > last) {
        tern_refuse(c->job, "the position is outside a sequence of %d", input_sequence(c)->count);
    }
    return (int)at;
}

static tern_value *construct(onnx_call *c) {
    sequence *s = new_sequence(c, c->node->input_count);
    for (int i = 0; i < s->count; i++) {
        s->items[i] = tern_onnx_required(c, i);
    }
    return &s->value;
}

static tern_value *item_at(onnx_call *c) {
    return input_sequence(c)->items[read_position(c, 1, input_sequence(c)->count - 1)];
}

static tern_value *length(onnx_call *c) {
    return tern_integer(c->graph, input_sequence(c)->count);
}

static tern_value *insert(onnx_call *c) {
    int at = read_position(c, 2, input_sequence(c)->count);
    sequence *s = new_sequence(c, input_sequence(c)->count + 1);
    for (int i = 0; i < s->count; i++) {
        int source = i > at ? i - 1 : i;
        s->items[i] = i == at ? c->in[1] : input_sequence(c)->items[source];
    }
    return &s->value;
}

static tern_value *erase(onnx_call *c) {
    int at = read_position(c, 1, input_sequence(c)->count - 1);
    sequence *s = new_sequence(c, input_sequence(c)->count - 1);
    for (int i = 0; i < s->count; i++) {
        int source = i >= at ? i + 1 : i;
        s->items[i] = input_sequence(c)->items[source];
    }
    return &s->value;
}

/* SplitToSequence. The second input lists the size of each piece, or is one size for all; without it, the size is 1. */
static tern_value *split(onnx_call *c) {
    tern_value *x = c->in[0];
    int axis = tern_onnx_axis(c, 0);
    onnx_list sizes = tern_onnx_list(c, NULL, 1);
    bool is_listed = c->in[1] && tern_rank(c->in[1]) > 0;
    int64_t total = tern_dim(x, axis);
    int64_t size = c->in[1] && !is_listed ? sizes.at[0] : 1;
    int64_t start = 0;
    if (size < 1) {
        tern_refuse(c->job, "the size of a part must be positive");
    }
    sequence *s = new_sequence(c, is_listed ? sizes.count : tern_divide_up(total, tern_min(size, tern_max(total, 1))));
    for (int i = 0; i < s->count; i++) {
        int64_t piece_size = is_listed ? sizes.at[i] : tern_min(size, total - start);
        if (piece_size < 0 || piece_size > total - start || (i == s->count - 1 && piece_size != total - start)) {
            tern_refuse(c->job, "the sizes do not add up to axis %d of %s", axis, TERN_SHAPE_OF(x));
        }
        bool drops_axis = !c->in[1] && !tern_onnx_int(c, "keepdims", 1);
        s->items[i] =
            drops_axis ? tern_pick(c->graph, x, axis, start) : tern_slice(c->graph, x, axis, start, piece_size, 1);
        start += piece_size;
    }
    return &s->value;
}

static tern_value *join(onnx_call *c) {
    const sequence *s = input_sequence(c);
    bool stacks = tern_onnx_int(c, "new_axis", 0);
    if (!s->count) {
        tern_refuse(c->job, "the sequence is empty");
    }
    int result_rank = tern_rank(s->items[0]) + (stacks ? 1 : 0);
    int axis = tern_onnx_check_axis(c, tern_onnx_int(c, "axis", 0), result_rank);
    tern_value **pieces = TERN_NEW(c->job, tern_value *, s->count);
    for (int i = 0; i < s->count; i++) {
        if (tern_rank(s->items[i]) != tern_rank(s->items[0])) {
            tern_refuse(c->job, "the tensors differ in their number of axes");
        }
        pieces[i] = stacks ? tern_unsqueeze(c->graph, s->items[i], axis) : s->items[i];
    }
    return tern_join_rows(c->graph, pieces, s->count, axis);
}

static const char limits[] = "Positions must be known at load";

const onnx_operator tern_onnx_sequences[] = {
    {"ConcatFromSequence", 1, join, OF_A_SEQUENCE, NULL},
    {"SequenceAt", 2, item_at, OF_A_SEQUENCE, limits},
    {"SequenceConstruct", 1, construct, OF_TENSORS, NULL},
    {"SequenceEmpty", 0, construct, OF_TENSORS, NULL},
    {"SequenceErase", 1, erase, OF_A_SEQUENCE, limits},
    {"SequenceInsert", 2, insert, OF_A_SEQUENCE, limits},
    {"SequenceLength", 1, length, OF_A_SEQUENCE, NULL},
    {"SplitToSequence", 1, split, OF_TENSORS, NULL},
    {0},
};
