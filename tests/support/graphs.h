/* A graph to build by hand, which lasts for one test. */
#ifndef TERN_TESTS_GRAPHS_H
#define TERN_TESTS_GRAPHS_H

#include "selftest/trial.h"
#include <criterion/criterion.h>

/* Runs `body` on an empty graph, and returns the status that it stopped with. */
tern_status try_graph(void (*body)(tern_graph *g), tern_error *error);

#define GRAPH_TEST(suite, name)                                                               \
    static void suite##_##name##_body(tern_graph *g);                                         \
    Test(suite, name) {                                                                       \
        tern_error error;                                                                     \
        cr_assert_eq(try_graph(suite##_##name##_body, &error), TERN_OK, "%s", error.message); \
    }                                                                                         \
    static void suite##_##name##_body(tern_graph *g)

/* The body must stop with this status, and a message that holds this text. */
#define FAILING_GRAPH_TEST(suite, name, expected_status, text)                                 \
    static void suite##_##name##_body(tern_graph *g);                                          \
    Test(suite, name) {                                                                        \
        tern_error error;                                                                      \
        expect_error(try_graph(suite##_##name##_body, &error), &error, expected_status, text); \
    }                                                                                          \
    static void suite##_##name##_body(tern_graph *g)

void expect_no_leaks(void);
void expect_error(tern_status status, const tern_error *error, tern_status expected, const char *text);

/* A real constant that holds 0, 1, 2... */
tern_value *counting(tern_graph *g, tern_shape shape);

tern_value *real_input(tern_graph *g, tern_shape shape);

/* A convolution with counting weights, stride 1, and padding that keeps the size. */
tern_value *convolve(tern_graph *g, tern_value *x, int filters, int kernel);

/* Makes `output` one more output, runs a pass, and returns the node that then computes it. */
tern_node *after(tern_graph *g, void (*pass)(tern_graph *), tern_value *output);

/* The value must be a constant with these elements, in row-major order. */
void expect_values(const tern_value *value, const double *expected, int count, int line);
#define EXPECT_VALUES(value, ...) expect_values(value, LIST(__VA_ARGS__), __LINE__)

#endif
