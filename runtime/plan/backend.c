/* The list of a runner's executables, which every back end keeps alike. */
#include "plan/backend.h"

#include <stdlib.h>

void *tern_add_executable(tern_job *job, tern_runner *runner, tern_loading *loading, size_t size) {
    tern_executable *executable = calloc(1, size);
    if (!executable) {
        tern_stop(job, TERN_OUT_OF_MEMORY, "could not allocate a plan");
    }
    executable->next = runner->executables;
    runner->executables = executable;
    loading->executable = executable;
    return executable;
}

void tern_remove_executable(tern_runner *runner, tern_executable *executable) {
    tern_executable **link = &runner->executables;
    while (*link != executable) {
        link = &(*link)->next;
    }
    *link = executable->next;
    free(executable);
}
