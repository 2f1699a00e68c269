#include "support/graphs.h"

#include "graph/passes/passes.h"
#include "reference/reference.h"
#include <math.h>
#include <string.h>

typedef struct attempt {
    void (*body)(tern_graph *g);
} attempt;

static void call_body(tern_job *job, void *context) {
    ((attempt *)context)->body(tern_graph_create(job, tern_reference_evaluate));
}

tern_status try_graph(void (*body)(tern_graph *g), tern_error *error) {
    tern_pool pool = {0};
    *error = (tern_error){0};
    tern_status status = tern_attempt(&pool, call_body, &(attempt){body}, error);
    tern_pool_free(&pool);
    return status;
}

#ifdef TERN_EMULATED
void expect_no_leaks(void) {} /* Only the native build has a sanitizer to find them. */
#else
#include <sanitizer/lsan_interface.h>
void expect_no_leaks(void) {
    cr_expect_eq(__lsan_do_recoverable_leak_check(), 0);
}
#endif

void expect_error(tern_status status, const tern_error *error, tern_status expected, const char *text) {
    cr_assert_eq(status, expected, "got '%s': %s", tern_status_name(status), status ? error->message : "");
    cr_assert_eq(error->status, expected);
    cr_assert(strstr(error->message, text), "'%s' is not in: %s", text, error->message);
}

tern_value *counting(tern_graph *g, tern_shape shape) {
    return tern_reshape(g, tern_cast(g, tern_iota(g, tern_shape_elements(&shape), 0, 1), TERN_FLOAT32), shape);
}

tern_value *real_input(tern_graph *g, tern_shape shape) {
    return tern_graph_input(g, tern_format(g->job, "x%d", g->input_count), TERN_FLOAT32, &shape);
}

tern_value *convolve(tern_graph *g, tern_value *x, int filters, int kernel) {
    int pad = kernel / 2;
    tern_params params = {.dense = {.window = {{kernel, kernel}, {1, 1}, {1, 1}, {pad, pad}, {pad, pad}}, .groups = 1}};
    tern_value *weights = counting(g, S(filters, tern_dim(x, 1), kernel, kernel));
    weights = tern_with(g, TERN_FN_DIV, weights, (double)tern_elements(weights)); /* Or FP16 would not hold the sums. */
    return TERN_EMIT(g, TERN_OP_CONV, &params, x, weights);
}

tern_node *after(tern_graph *g, void (*pass)(tern_graph *), tern_value *output) {
    tern_graph_output(g, "y", output);
    tern_drop_dead_nodes(g);
    pass(g);
    return g->outputs[g->output_count - 1].value->producer;
}

void expect_values(const tern_value *value, const double *expected, int count, int line) {
    cr_assert(value->constant, "line %d: not a constant", line);
    cr_assert_eq(tern_elements(value), count, "line %d: the shape is %s", line, TERN_SHAPE_OF(value));
    int i = 0;
    TERN_EACH_INDEX (index, &value->shape) {
        double got = tern_array_real(value->constant, index.at);
        double want = expected[i];
        bool agrees = isfinite(want) ? fabs(got - want) <= 2e-6 * fmax(1, fabs(want))
                                     : got == want || (isnan(got) && isnan(want));
        cr_expect(agrees, "line %d: element %d is %.9g, not %.9g", line, i, got, want);
        i++;
    }
}
