/* Einsum, by contracting the operands in pairs from left to right. Each contraction is a transpose, a batched GEMM and
 * a reshape (TTGT). */
#include "onnx/import/operator.h"

#include <ctype.h>
#include <string.h>

/* The axes of an ellipsis are labelled with digits, so that the last is always '7'. Labels sort as NumPy's do. */
enum { FIRST_LABEL = '0', LABELS = 128 };

/* An operand, the result or a partial result, with the labels of its axes. */
typedef struct term {
    tern_value *value;
    char labels[TERN_MAX_RANK + 1]; /* One for each axis. */
} term;

typedef struct equation {
    const onnx_call *call;
    int64_t sizes[LABELS]; /* The size of the axis that each label names. */
    int uses[LABELS];      /* How many terms have each label, of the result and the operands still to be contracted. */
} equation;

static _Noreturn void refuse_equation(const equation *e) {
    tern_refuse(e->call->job,
                "the equation '%.100s' does not fit the inputs, repeats a letter within a term, or needs over %d axes",
                tern_onnx_node_text(e->call->node, "equation", ""), TERN_MAX_RANK);
}

static void add_label(const equation *e, term *t, int label) {
    size_t count = strlen(t->labels);
    if (count == TERN_MAX_RANK || strchr(t->labels, label)) {
        refuse_equation(e);
    }
    t->labels[count] = (char)label;
}

/* Reads one term's labels, up to a comma or an arrow. An ellipsis stands for `ellipsis_rank` axes. Returns the rest of
 * the text. */
static const char *read_labels(const equation *e, const char *text, int ellipsis_rank, term *t) {
    for (; *text && *text != ',' && *text != '-'; text++) {
        if (strncmp(text, "...", 3) == 0) {
            for (; ellipsis_rank > 0; ellipsis_rank--) {
                add_label(e, t, FIRST_LABEL + TERN_MAX_RANK - ellipsis_rank);
            }
            text += 2;
        } else if (*text != ' ') {
            if (!isascii(*text) || !isalpha((unsigned char)*text)) {
                refuse_equation(e);
            }
            add_label(e, t, *text);
        }
    }
    return text;
}

/* Reads an operand's labels twice: the first time counts its letters, and so finds how many axes its ellipsis has. */
static const char *read_operand(equation *e, const char *text, term *t) {
    term named = {0};
    read_labels(e, text, 0, &named);
    text = read_labels(e, text, tern_rank(t->value) - (int)strlen(named.labels), t);
    if ((int)strlen(t->labels) != tern_rank(t->value)) {
        refuse_equation(e);
    }
    for (int axis = 0; t->labels[axis]; axis++) {
        int label = (unsigned char)t->labels[axis];
        if (e->uses[label] == 0 || e->sizes[label] == 1) { /* A size of 1 broadcasts, so a later one replaces it. */
            e->sizes[label] = tern_dim(t->value, axis);
        }
        e->uses[label]++;
    }
    return text;
}

/* Without an arrow, the result has the ellipsis, and then the letters that are used once. */
static term read_result(equation *e, const char *text) {
    term result = {0};
    int ellipsis_rank = 0;
    for (int label = FIRST_LABEL; label < FIRST_LABEL + TERN_MAX_RANK; label++) {
        if (e->uses[label] > 0) {
            ellipsis_rank++;
        }
    }
    if (*text) {
        if (strncmp(text, "->", 2) != 0) {
            refuse_equation(e);
        }
        const char *rest = read_labels(e, text + 2, ellipsis_rank, &result);
        if (*rest) {
            refuse_equation(e);
        }
    } else {
        for (int label = FIRST_LABEL; label < LABELS; label++) {
            bool is_kept = isdigit(label) ? e->uses[label] > 0 : e->uses[label] == 1;
            if (is_kept) {
                add_label(e, &result, label);
            }
        }
    }
    for (const char *label = result.labels; *label; label++) {
        int *uses = &e->uses[(unsigned char)*label];
        if (*uses == 0) {
            refuse_equation(e);
        }
        (*uses)++;
    }
    return result;
}

static tern_shape shape_of(const equation *e, const term *t) {
    tern_shape shape = {0};
    for (const char *label = t->labels; *label; label++) {
        shape.dims[shape.rank++] = e->sizes[(unsigned char)*label];
    }
    return shape;
}

/* Returns `a` with the labels of `b` and then those of `c` appended. */
static term joined(const equation *e, term a, const term *b, const term *c) {
    for (const char *label = b->labels; *label; label++) {
        add_label(e, &a, *label);
    }
    for (const char *label = c->labels; *label; label++) {
        add_label(e, &a, *label);
    }
    return a;
}

/* Puts a term's axes in the order that `wanted` has them, and sums over those that it lacks. */
static tern_value *arrange(const equation *e, const term *t, const term *wanted) {
    tern_graph *g = e->call->graph;
    tern_order order = TERN_ROW_MAJOR;
    int kept = (int)strlen(wanted->labels);
    int rank = kept;
    for (int axis = 0; t->labels[axis]; axis++) {
        const char *place = strchr(wanted->labels, t->labels[axis]);
        if (place) {
            order.axes[place - wanted->labels] = axis;
        } else {
            order.axes[rank] = axis;
            rank++;
        }
    }
    tern_value *x = tern_transpose(g, t->value, order);
    if (rank == kept) {
        return x;
    }
    tern_value *sums = tern_reduce(g, tern_merge_axes(g, x, kept, rank), TERN_REDUCE_SUM, kept);
    return tern_pick(g, tern_wrap(g, sums), kept, 0);
}

/* Arranges a term as [batch..., rows, columns], with the rows' axes merged into one, and likewise the columns'. */
static tern_value *as_matrices(const equation *e, const term *t, const term *batch, const term *rows,
                               const term *columns) {
    tern_graph *g = e->call->graph;
    term order = joined(e, *batch, rows, columns);
    int first_row = (int)strlen(batch->labels);
    int first_column = first_row + (int)strlen(rows->labels);
    tern_value *x = arrange(e, t, &order);
    return tern_merge_axes(g, tern_merge_axes(g, x, first_column, tern_rank(x)), first_row, first_column);
}

/* Contracts two terms. A label that both have is a batch axis if something later needs it, and is otherwise the GEMM's
 * depth. A label that one has is a row or a column if it is needed later, and is otherwise summed away first. */
static term contract(const equation *e, const term *a, const term *b) {
    term batch = {0};
    term rows = {0};
    term depth = {0};
    term columns = {0};
    for (int label = FIRST_LABEL; label < LABELS; label++) {
        bool in_a = strchr(a->labels, label);
        bool in_b = strchr(b->labels, label);
        bool is_needed_later = e->uses[label];
        if (in_a && in_b) {
            add_label(e, is_needed_later ? &batch : &depth, label);
        } else if (is_needed_later && (in_a || in_b)) {
            add_label(e, in_a ? &rows : &columns, label);
        }
    }
    term contracted = joined(e, batch, &rows, &columns);
    tern_value *matrices = tern_matmul(e->call->graph, as_matrices(e, a, &batch, &rows, &depth),
                                       as_matrices(e, b, &batch, &depth, &columns));
    contracted.value = tern_reshape(e->call->graph, matrices, shape_of(e, &contracted));
    return contracted;
}

tern_value *tern_onnx_einsum(onnx_call *c) {
    equation e = {.call = c};
    const char *text = tern_onnx_node_text(c->node, "equation", "");
    term *operands = TERN_NEW(c->job, term, c->node->input_count);
    tern_spend(c->graph, (double)strlen(text));
    for (int i = 0; i < c->node->input_count; i++) {
        if (i > 0) {
            if (*text != ',') {
                refuse_equation(&e);
            }
            text++;
        }
        operands[i].value = c->in[i];
        text = read_operand(&e, text, &operands[i]);
    }
    term result = read_result(&e, text);
    term contracted = {0};
    for (int i = 0; i < c->node->input_count; i++) {
        term *next = &operands[i];
        next->value = tern_broadcast(c->graph, next->value, shape_of(&e, next));
        for (const char *label = next->labels; *label; label++) {
            e.uses[(unsigned char)*label]--;
        }
        contracted = i ? contract(&e, &contracted, next) : *next;
    }
    return arrange(&e, &contracted, &result);
}
