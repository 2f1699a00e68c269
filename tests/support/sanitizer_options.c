/* Criterion takes a plain exit for a pass once the test's body has ended, so a finding must abort. */
#include <sanitizer/asan_interface.h>

const char *__asan_default_options(void) { return "abort_on_error=1"; }
