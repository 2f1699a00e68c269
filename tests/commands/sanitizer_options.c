/* The commands leave their memory to exit(). A finding must not look like one of their own exit statuses. */
#include <sanitizer/asan_interface.h>

const char *__asan_default_options(void) {
    return "detect_leaks=0:exitcode=99";
}
