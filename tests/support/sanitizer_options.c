#include <sanitizer/asan_interface.h>
#include <sanitizer/lsan_interface.h>

/* Criterion takes a plain exit for a pass once the test's body has ended, so a finding must abort.
 * Older sanitizers now and then guess the bounds of a driver's thread-local memory wrongly, and crash in the leak
 * check. */
const char *__asan_default_options(void) {
    return "abort_on_error=1:print_suppressions=0:malloc_context_size=2:intercept_tls_get_addr=0";
}

/* Vulkan's drivers and layers leak a little. Each record has just the
 * allocator's caller, so this hides nothing that tern allocates. The layer reports Vulkan objects that tern leaks. */
const char *__lsan_default_suppressions(void) {
    return "leak:libvulkan\nleak:libVkLayer\nleak:libvk_swiftshader\nleak:libLLVM\nleak:libstdc++\n";
}
