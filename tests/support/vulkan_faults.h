/* The part of the spy that fails a call. */
#ifndef TERN_TESTS_VULKAN_FAULTS_H
#define TERN_TESTS_VULKAN_FAULTS_H

#include "gpu/vulkan/api.h"

/* If the function that is wanted has a result, gives one that obeys `spy.fault` before it calls `function`. */
PFN_vkVoidFunction fallible_vulkan_call(const char *wanted, PFN_vkVoidFunction function);

#endif
