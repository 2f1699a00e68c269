/* Tests that run once for each of a list of parameters. See criterion.h. */
#ifndef TERN_TESTS_EMULATED_PARAMETERIZED_H
#define TERN_TESTS_EMULATED_PARAMETERIZED_H

#include <criterion/criterion.h>

#define cr_make_param_array(type, items, count) ((emulated_parameters){(items), sizeof(type), (count)})

#define ParameterizedTestParameters(suite, name) static emulated_parameters suite##_##name##_parameters(void)

#define ParameterizedTest(parameter, suite, name)                                    \
    static void suite##_##name##_test(parameter);                                    \
    static void suite##_##name##_with(const void *item) {                            \
        suite##_##name##_test(item);                                                 \
    }                                                                                \
    EMULATED_ENTRY(suite##_##name, #suite, #name, .run_with = suite##_##name##_with, \
                   .list_parameters = suite##_##name##_parameters)                   \
    static void suite##_##name##_test(parameter)

#endif
