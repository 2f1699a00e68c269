#include "support/libraries.h"

#include <criterion/criterion.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

const char *missing_library;
static const char *simulated_board = "none";

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
void *__real_dlopen(const char *name, int flags), *__wrap_dlopen(const char *name, int flags);

/* The library path is read only when a process starts, so this stands in for it. */
void *__wrap_dlopen(const char *name, int flags) {
    if (missing_library && strstr(name, missing_library)) {
        return __real_dlopen("libabsent.so", flags);
    }
    if (strncmp(name, "libcu", 5) != 0) {
        return __real_dlopen(name, flags);
    }
    char path[4096];
    snprintf(path, sizeof path, SIMULATOR_FOLDER "/%s/%s%s", simulated_board,
             strcmp(name, "libcuda.so.1") == 0 ? "" : "cudnn/", name);
    return __real_dlopen(path, flags);
}
/* NOLINTEND(bugprone-reserved-identifier) */

simulator_state *simulate(const char *board, tern_cuda_api *cu) {
#ifdef TERN_EMULATED
    cr_skip_test("the simulator is not cross-built");
#endif
    simulated_board = board;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    cr_assert(driver, "%s", dlerror());
    if (cu) {
        tern_cuda_open_api(NULL, cu);
    }
    return dlsym(driver, "simulator");
}
