/* The back ends, devices and options that each trial is run on. */
#ifndef TERN_TESTS_CONFIGURATIONS_H
#define TERN_TESTS_CONFIGURATIONS_H

#include "support/graphs.h"
#include <criterion/parameterized.h>

/* A new back end adds its rows here, and in configurations.c. */
enum {
    CPU,
    CPU_THREADED,
    CPU_BASELINE,
#ifdef __x86_64__
    CPU_AVX2,
#else
    CPU_FP16,
#endif
    VULKAN,
    VULKAN_AT_ITS_LEAST,
    VULKAN_FP16,
    TX2,
    TX2_CUDNN,
    TX2_FP16,
    XAVIER,
    XAVIER_CUDNN,
    XAVIER_FP16,
    ORIN_FP16,
    ORIN,
    ORIN_CUDNN,
    ORIN_CUDNN_FP16,
    CONFIGURATION_COUNT
};

/* One in this many seeds is taken. TERN_TEST_SHARE sets it. */
int test_sampling(void);

struct criterion_test_params configurations_for(tern_op primitive);

/* Requires that at least half as many steps as seeds were of `primitive`. */
trial_totals run_trials(int configuration, void (*build)(trial *t), tern_op primitive, int seeds);

#endif
