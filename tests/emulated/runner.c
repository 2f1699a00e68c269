/* Runs each registered test in a forked process, and lists those that fail or are skipped. See criterion/criterion.h.
 */
#include <criterion/criterion.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SKIPPED = 77, USUAL_TIMEOUT = 900 };

static emulated_test *entries;
static bool has_failed;

void emulated_register(emulated_test *test) {
    test->next = entries;
    entries = test;
}

void emulated_fail(const char *file, int line, const char *condition, const char *format, ...) {
    has_failed = true;
    printf("# %s:%d: %s is false. ", file, line, condition);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

void emulated_end_test(void) {
    exit(has_failed ? EXIT_FAILURE : EXIT_SUCCESS);
}

void emulated_skip(const char *reason) {
    printf("# SKIP %s\n", reason);
    exit(SKIPPED);
}

static emulated_test suite_of(const emulated_test *test) {
    for (const emulated_test *entry = entries; entry; entry = entry->next) {
        if (!entry->name && strcmp(entry->suite, test->suite) == 0) {
            return *entry;
        }
    }
    return (emulated_test){0};
}

static _Noreturn void run_in_child(const emulated_test *test, const void *parameter) {
    emulated_test suite = suite_of(test);
    alarm(test->timeout ? test->timeout : USUAL_TIMEOUT);
    if (suite.init) {
        suite.init();
    }
    if (test->run_with) {
        test->run_with(parameter);
    } else if (test->run) {
        test->run();
    } else {
        abort();
    }
    if (suite.fini) {
        suite.fini();
    }
    emulated_end_test();
}

typedef struct tally {
    int passed, skipped, failed;
} tally;

static void run_once(const emulated_test *test, const void *parameter, tally *totals) {
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        run_in_child(test, parameter);
    }
    int status = 0;
    bool has_exited = child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status);
    if (has_exited && WEXITSTATUS(status) == EXIT_SUCCESS) {
        totals->passed++;
    } else if (has_exited && WEXITSTATUS(status) == SKIPPED) {
        totals->skipped++;
    } else {
        totals->failed++;
        printf("not ok - %s::%s\n", test->suite, test->name);
    }
}

int main(void) {
    tally totals = {0};
    for (const emulated_test *test = entries; test; test = test->next) {
        if (test->run) {
            run_once(test, NULL, &totals);
        }
        emulated_parameters list = test->list_parameters ? test->list_parameters() : (emulated_parameters){0};
        for (size_t i = 0; i < list.count; i++) {
            run_once(test, (const char *)list.items + i * list.item_size, &totals);
        }
    }
    printf("%d passed, %d skipped, %d failed\n", totals.passed, totals.skipped, totals.failed);
    return totals.failed == 0 && totals.passed > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
