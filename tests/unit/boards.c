#include "board/recognise.h"
#include "engine/choice.h"
#include "support/graphs.h"
#include "support/libraries.h"
#include <string.h>
#include <unistd.h>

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

#define TREE(entries) ((tern_bytes){(const uint8_t *)(entries), sizeof(entries)})

Test(boards, are_known_by_their_device_trees) {
    const struct {
        tern_bytes tree;
        const char *name;
    } cases[] = {{TREE("nvidia,p3449-0000-b00+p3448-0000-b00\0nvidia,jetson-nano\0nvidia,tegra210"), "jetson-nano"},
                 {TREE("nvidia,quill\0nvidia,tegra186"), "jetson-tx2"},
                 {TREE("nvidia,p3509-0000+p3668-0000\0nvidia,tegra194"), "jetson-xavier"},
                 {TREE("nvidia,p3768-0000+p3767-0005-super\0nvidia,p3767-0005\0nvidia,tegra234"), "jetson-orin-nano"},
                 {TREE("acme,carrier+p3767-0001\0nvidia,tegra234"), "jetson-orin-nx"},
                 {TREE("nvidia,p3737-0000+p3701-0005\0nvidia,tegra234"), "jetson-agx-orin"},
                 {TREE("acme,robot\0nvidia,tegra234"), "jetson-orin"},
                 {TREE("nvidia,p3834-0008\0nvidia,tegra264"), "jetson-thor"},
                 {TREE("raspberrypi,4-model-b\0brcm,bcm2711"), "raspberry-pi-4"},
                 {TREE("raspberrypi,5-model-b\0brcm,bcm2712"), "raspberry-pi-5"},
                 {TREE("radxa,rock-5b\0rockchip,rk3588"), "rk3588"},
                 {TREE("radxa,rock-5a\0rockchip,rk3588s"), "rk3588"},
                 {{(const uint8_t *)"brcm,bcm27111", 12}, "raspberry-pi-4"},
                 {TREE("acme,p3767-0001\0nvidia,tegra2345"), NULL},
                 {TREE(""), NULL}};
    for (int i = 0; i < TERN_COUNT(cases); i++) {
        tern_board board;
        cr_assert_eq(tern_board_from_device_tree(cases[i].tree, &board), cases[i].name != NULL, "case %d", i);
        if (cases[i].name) {
            cr_expect_str_eq(board.name, cases[i].name);
        }
    }
}

Test(boards, are_known_by_their_gpus) {
    tern_board board;
    cr_assert(tern_board_from_gpu(87, &board));
    cr_assert_str_eq(board.name, "jetson-orin");
    cr_assert(!tern_board_from_gpu(86, &board) && !tern_board_from_gpu(0, &board));
}

Test(boards, a_tx2s_threads_keep_off_denver_and_within_the_callers_cores) {
    tern_choice choice;
    cr_assert_eq(tern_choose(&(tern_engine_options){.board = "jetson-tx2", .plan_only = true}, &choice, NULL), TERN_OK);
    const cpu_set_t *cores = &choice.settings.cores;
    cr_assert(choice.settings.threads == 4 && !CPU_ISSET(1, cores) && !CPU_ISSET(2, cores));

    cpu_set_t denver;
    tern_cores_parse("1", &denver);
    if (access("/proc/device-tree", F_OK) == 0 || sched_setaffinity(0, sizeof denver, &denver) != 0) {
        cr_skip_test("this needs a PC with a core 1");
    }
    simulate("tx2", NULL);
    cr_assert_eq(tern_choose(&(tern_engine_options){0}, &choice, NULL), TERN_OK);
    cr_assert_str_eq(choice.board.name, "jetson-tx2");
    cr_assert(choice.settings.threads == 1 && CPU_EQUAL(cores, &denver));
    cr_assert_eq(tern_choose(&(tern_engine_options){.board = "jetson-tx2"}, &choice, NULL), TERN_INVALID_ARGUMENT);
}

/* This must open unchanged in every release. */
Test(boards, every_key_of_format_1) {
    tern_board board;
    cr_assert_eq(
        parse("[board]\nformat = 1\nname = rover\nsoc = a,b\tc,d\nmodules = p1-\nbackends = cuda\nmemory_mib = "
              "64\n[cpu]\nthreads = 3\ncores = 0,3-5\nconvolutions = XNNPACK\n[cuda]\nsm = 62\ncudnn = force\n",
              &board, NULL),
        TERN_OK);
    cr_assert(strcmp(board.socs, "a,b c,d") == 0 && strcmp(board.modules, "p1-") == 0);
    cr_assert(board.hardware.sm == 62 && board.cudnn == TERN_CUDNN_FORCE && board.memory_budget == 64 << 20 &&
              board.threads == 3 && board.xnnpack_only);
}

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
        {"[cpu]\nconvolutions = fast\n", "auto, timed or xnnpack"},
        {"[cuda]\ncudnn = yes\n", "auto, off or force"},
        {"[cuda]\nsm = 8.7\n", "as 87 is for sm_87"},
        {"[board\n", "line 1: expected [section]"},
        {"", "lists no back ends"}};
    for (int i = 0; i < TERN_COUNT(cases); i++) {
        tern_board board;
        tern_error error;
        expect_error(parse(cases[i][0], &board, &error), &error, TERN_INVALID_ARGUMENT, cases[i][1]);
    }
}
