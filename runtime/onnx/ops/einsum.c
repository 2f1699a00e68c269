/* Einsum, as one batched matrix product for each operand after the first. */
#include "onnx/import/operator.h"

#include <ctype.h>
#include <string.h>

/* The axes of an ellipsis are labelled with digits, so that the last is always '7'. Labels sort as NumPy's do. */
enum { FIRST_LABEL = '0', LABELS = 128 };

typedef struct term {
    tern_value *value;
    char labels[TERN_MAX_RANK + 1]; /* One for each axis. */
} term;

typedef struct equation {
    const onnx_call *call;
    int64_t sizes[LABELS];
    int uses[LABELS]; /* By the result, and by the operands that are still to be multiplied. */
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

/* Reads up to a comma or an arrow, with `unnamed` axes for an ellipsis. Returns the rest. */
static const char *read_labels(const equation *e, const char *text, int unnamed, term *t) {
    for (; *text && *text != ',' && *text != '-'; text++) {
        if (strncmp(text, "...", 3) == 0) {
            for (; unnamed > 0; unnamed--) {
                add_label(e, t, FIRST_LABEL + TERN_MAX_RANK - unnamed);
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

static const char *read_operand(equation *e, const char *text, term *t) {
    term named = {0};
    read_labels(e, text, 0, &named);
    text = read_labels(e, text, tern_rank(t->value) - (int)strlen(named.labels), t);
    if ((int)strlen(t->labels) != tern_rank(t->value)) {
        refuse_equation(e);
    }
    for (int axis = 0; t->labels[axis]; axis++) {
        int label = (unsigned char)t->labels[axis];
        if (!e->uses[label]++ || e->sizes[label] == 1) {
            e->sizes[label] = tern_dim(t->value, axis);
        }
    }
    return text;
}

/* Without an arrow, the result has the ellipsis, and then the letters that are used once. */
static term read_result(equation *e, const char *text) {
    term result = {0};
    int unnamed = 0;
    for (int label = FIRST_LABEL; label < FIRST_LABEL + TERN_MAX_RANK; label++) {
        unnamed += e->uses[label] > 0;
    }
    if (*text && (strncmp(text, "->", 2) != 0 || *read_labels(e, text + 2, unnamed, &result))) {
        refuse_equation(e);
    }
    for (int label = FIRST_LABEL; label < LABELS && !*text; label++) {
        if (isdigit(label) ? e->uses[label] > 0 : e->uses[label] == 1) {
            add_label(e, &result, label);
        }
    }
    for (const char *label = result.labels; *label; label++) {
        if (!e->uses[(unsigned char)*label]++) {
            refuse_equation(e);
        }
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
        order.axes[place ? place - wanted->labels : rank++] = axis;
    }
    tern_value *x = tern_transpose(g, t->value, order);
    if (rank == kept) {
        return x;
    }
    tern_value *sums = tern_reduce(g, tern_merge_axes(g, x, kept, rank), TERN_REDUCE_SUM, kept);
    return tern_pick(g, tern_wrap(g, sums), kept, 0);
}

/* As [batch..., rows, columns]. */
static tern_value *as_matrices(const equation *e, const term *t, const term *batch, const term *rows,
                               const term *columns) {
    tern_graph *g = e->call->graph;
    term order = joined(e, *batch, rows, columns);
    int first_row = (int)strlen(batch->labels);
    int first_column = first_row + (int)strlen(rows->labels);
    tern_value *x = arrange(e, t, &order);
    return tern_merge_axes(g, tern_merge_axes(g, x, first_column, tern_rank(x)), first_row, first_column);
}

static term multiply(const equation *e, const term *a, const term *b) {
    term batch = {0};
    term rows = {0};
    term inner = {0};
    term columns = {0};
    for (int label = FIRST_LABEL; label < LABELS; label++) {
        bool in_a = strchr(a->labels, label), in_b = strchr(b->labels, label), lasts = e->uses[label];
        if (in_a && in_b) {
            add_label(e, lasts ? &batch : &inner, label);
        } else if (lasts && (in_a || in_b)) {
            add_label(e, in_a ? &rows : &columns, label);
        }
    }
    term product = joined(e, batch, &rows, &columns);
    tern_value *matrices = tern_matmul(e->call->graph, as_matrices(e, a, &batch, &rows, &inner),
                                       as_matrices(e, b, &batch, &inner, &columns));
    product.value = tern_reshape(e->call->graph, matrices, shape_of(e, &product));
    return product;
}

tern_value *tern_onnx_einsum(onnx_call *c) {
    equation e = {.call = c};
    const char *text = tern_onnx_node_text(c->node, "equation", "");
    term *operands = TERN_NEW(c->job, term, c->node->input_count);
    tern_spend(c->graph, (double)strlen(text));
    for (int i = 0; i < c->node->input_count; i++) {
        if (i > 0 && *text++ != ',') {
            refuse_equation(&e);
        }
        operands[i].value = c->in[i];
        text = read_operand(&e, text, &operands[i]);
    }
    term result = read_result(&e, text);
    term product = {0};
    for (int i = 0; i < c->node->input_count; i++) {
        term *next = &operands[i];
        next->value = tern_broadcast(c->graph, next->value, shape_of(&e, next));
        for (const char *label = next->labels; *label; label++) {
            e.uses[(unsigned char)*label]--;
        }
        product = i ? multiply(&e, &product, next) : *next;
    }
    return arrange(&e, &product, &result);
}
