#include "plan/board.h"
#include "support/graphs.h"
#include <string.h>

static tern_status parse(const char *text, tern_board *board, tern_error *error) {
    return tern_board_parse(text, strlen(text), "mine.ini", board, error);
}

Test(boards, every_built_in_profile_opens_under_its_own_name) {
    cr_assert(tern_board_files[0].name);
    for (const tern_board_file *file = tern_board_files; file->name; file++) {
        tern_board board;
        tern_error error;
        cr_assert_eq(tern_board_find(file->name, &board, &error), TERN_OK, "%s", error.message);
        cr_assert_str_eq(board.name, file->name);
    }
}

/* The first has every key of format 1, and must open unchanged in every release. */
Test(boards, as_people_save_them) {
    const char *texts[] = {"[board]\nformat = 1\nname = rover\nbackends = vulkan, cpu\nmemory_mib = 64\n[cpu]\nthreads "
                           "= 3\ncores = 0,3-5\n",
                           "\xef\xbb\xbf[board]\r\nname=rover\r\nbackends=vulkan,cpu\r\nmemory_mib=64\r\n\r\n[cpu]"
                           "\r\nthreads=3\r\ncores=0,3-5",
                           "[board]\rname=rover\rbackends=vulkan,cpu\rmemory_mib=64\r[cpu]\rthreads=3\rcores=0,3-5\r",
                           "# Ours\n\n[CPU]\n  Threads: 3 ; of four\n\tcores = 0, 3-5 # no Denver\n[Board]\n  NAME = "
                           "rover  \n  backends = Vulkan CPU\n  memory_MiB = 64\n"};
    for (int i = 0; i < TERN_COUNT(texts); i++) {
        tern_board board;
        tern_error error;
        cr_assert_eq(parse(texts[i], &board, &error), TERN_OK, "%d: %s", i, error.message);
        cr_expect_str_eq(board.name, "rover");
        cr_expect(board.backend_count == 2 && board.backends[0] == TERN_DEVICE_VULKAN &&
                  board.backends[1] == TERN_DEVICE_CPU);
        cr_expect(board.memory_budget == 64 << 20 && board.threads == 3 && CPU_COUNT(&board.cores) == 4);
    }
}

Test(boards, mistakes_are_named) {
    const char *cases[][2] = {
        {"[board]\nbackend = cpu\n",
         "mine.ini, line 2: there is no key 'backend' in [board]; the keys are [board] format,"},
        {"[board]\r\n\r\nbackends = opencl\r\n", "line 3: backends is 'opencl', but must be a list of cuda"},
        {"[board]\nbackends = cpu, cpu\n", "at most once"},
        {"[board]\nbackends = cpu\nbackends = cuda\n", "line 3: backends is given twice"},
        {"[board]\nformat = 2\n", "the only format that this release reads"},
        {"[board]\nmemory_mib = 4G\n", "a whole number of MiB"},
        {"[cpu]\nthreads = -1\n", "threads is '-1'"},
        {"[cpu]\ncores = 3-\n", "such as 0,3-5"},
        {"[board\n", "line 1: expected [section]"},
        {"", "lists no back ends"}};
    for (int i = 0; i < TERN_COUNT(cases); i++) {
        tern_board board;
        tern_error error;
        expect_error(parse(cases[i][0], &board, &error), &error, TERN_INVALID_ARGUMENT, cases[i][1]);
    }
}
