/* The part of Criterion's interface that tern's unit tests use, for running them under qemu-user.
 *
 * Criterion starts each test by executing its own program again, which an emulated process cannot do. runner.c only
 * forks. */
#ifndef TERN_TESTS_EMULATED_CRITERION_H
#define TERN_TESTS_EMULATED_CRITERION_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef struct criterion_test_params {
    const void *items;
    size_t item_size, count;
} emulated_parameters;

typedef struct emulated_test {
    const char *suite, *name; /* A suite's own entry has no name. */
    void (*run)(void);
    void (*run_with)(const void *parameter);
    emulated_parameters (*list_parameters)(void);
    void (*init)(void), (*fini)(void);
    unsigned timeout; /* In seconds. */
    struct emulated_test *next;
} emulated_test;

void emulated_register(emulated_test *test);

/* Prints the message, if there is one, and marks the test as failed. */
void emulated_fail(const char *file, int line, const char *condition, const char *format, ...);
_Noreturn void emulated_end_test(void);
_Noreturn void emulated_skip(const char *reason);

#define EMULATED_ENTRY(id, ...)                                    \
    __attribute__((constructor)) static void register_##id(void) { \
        static emulated_test entry = {__VA_ARGS__};                \
        emulated_register(&entry);                                 \
    }

#define TestSuite(own_suite, ...) EMULATED_ENTRY(own_suite, .suite = #own_suite, __VA_ARGS__) _Static_assert(1, "")

#define Test(own_suite, own_name, ...)                                                                               \
    static void own_suite##_##own_name##_test(void);                                                                 \
    EMULATED_ENTRY(own_suite##_##own_name, #own_suite, #own_name, .run = own_suite##_##own_name##_test, __VA_ARGS__) \
    static void own_suite##_##own_name##_test(void)

#define EMULATED_CHECK(is_fatal, condition, ...)                           \
    do {                                                                   \
        if (!(condition)) {                                                \
            emulated_fail(__FILE__, __LINE__, #condition, "" __VA_ARGS__); \
            if (is_fatal) {                                                \
                emulated_end_test();                                       \
            }                                                              \
        }                                                                  \
    } while (0)

#define cr_assert(condition, ...) EMULATED_CHECK(true, condition, __VA_ARGS__)
#define cr_assert_not(condition, ...) cr_assert(!(condition), __VA_ARGS__)
#define cr_assert_fail(...) cr_assert(false, __VA_ARGS__)
#define cr_assert_null(pointer, ...) cr_assert((pointer) == NULL, __VA_ARGS__)
#define cr_assert_eq(a, b, ...) cr_assert((a) == (b), __VA_ARGS__)
#define cr_assert_neq(a, b, ...) cr_assert((a) != (b), __VA_ARGS__)
#define cr_assert_lt(a, b, ...) cr_assert((a) < (b), __VA_ARGS__)
#define cr_assert_leq(a, b, ...) cr_assert((a) <= (b), __VA_ARGS__)
#define cr_assert_gt(a, b, ...) cr_assert((a) > (b), __VA_ARGS__)
#define cr_assert_geq(a, b, ...) cr_assert((a) >= (b), __VA_ARGS__)
#define cr_assert_float_eq(a, b, tolerance, ...) \
    cr_assert(__builtin_fabs((double)(a) - (b)) <= (tolerance), __VA_ARGS__)
#define cr_assert_arr_eq(a, b, size, ...) cr_assert(memcmp((a), (b), (size)) == 0, __VA_ARGS__)
#define cr_assert_str_eq(a, b, ...) cr_assert(strcmp((a), (b)) == 0, __VA_ARGS__)
#define cr_assert_str_neq(a, b, ...) cr_assert(strcmp((a), (b)) != 0, __VA_ARGS__)
#define cr_assert_str_empty(text, ...) cr_assert(*(text) == '\0', __VA_ARGS__)

#define cr_expect(condition, ...) EMULATED_CHECK(false, condition, __VA_ARGS__)
#define cr_expect_not(condition, ...) cr_expect(!(condition), __VA_ARGS__)
#define cr_expect_fail(...) cr_expect(false, __VA_ARGS__)
#define cr_expect_eq(a, b, ...) cr_expect((a) == (b), __VA_ARGS__)
#define cr_expect_str_eq(a, b, ...) cr_expect(strcmp((a), (b)) == 0, __VA_ARGS__)

#define cr_skip_test(reason) emulated_skip(reason)

#endif
