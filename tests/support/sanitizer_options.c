#include <sanitizer/asan_interface.h>
#include <sanitizer/lsan_interface.h>

const char *__asan_default_options(void) {
    return
        /* Criterion takes a plain exit for a pass once the test's body has ended, so a finding must abort. */
        "abort_on_error=1:print_suppressions=0:malloc_context_size=2:"
        /* Older sanitizers now and then guess the bounds of a driver's thread-local memory wrongly, and crash. */
        "intercept_tls_get_addr=0:"
        /* A driver's compiler would fill the usual 256 MiB, all of which each leak check walks. */
        "quarantine_size_mb=16:"
        /* Checking it measures the whole text each time, and Criterion's libraries search long ones as they start. */
        "intercept_strstr=0";
}

/* Vulkan's drivers and layers leak a little. Each record has just the
 * allocator's caller, so this hides nothing that tern allocates. The layer reports Vulkan objects that tern leaks. */
const char *__lsan_default_suppressions(void) {
    return "leak:libvulkan\nleak:libVkLayer\nleak:libvk_swiftshader\nleak:libLLVM\nleak:libstdc++\n";
}
