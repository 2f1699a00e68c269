/* Words the warnings about a GPU that was passed over, and about kernels that fell back to slower ones. */
#include "engine/warnings.h"

#include <string.h>
#include <unistd.h>

/* The device nodes through which a driver reaches its GPU. /dev/nvmap is a Jetson's. */
static const char *const cuda_nodes[] = {"/dev/nvidiactl", "/dev/nvmap", NULL};
static const char *const vulkan_nodes[] = {"/dev/dri/renderD128", NULL};

/* The first of a back end's device nodes that exists, or NULL. */
static const char *find_node(tern_device_kind kind) {
    const char *const *node = kind == TERN_DEVICE_CUDA ? cuda_nodes : vulkan_nodes;
    while (*node && access(*node, F_OK) != 0) {
        node++;
    }
    return *node;
}

/* These profiles list every back end in case the machine has it. */
static bool is_only_a_guess(const tern_choice *choice) {
    return choice->how_known && strncmp(choice->board.name, "generic", strlen("generic")) == 0;
}

const char *tern_warn_of_passing_over(tern_job *job, const tern_choice *choice, tern_device_kind kind, bool had_opened,
                                      const char *problem) {
    if (kind == TERN_DEVICE_CPU) {
        return NULL;
    }
    const char *node = find_node(kind);
    if (!had_opened && !node && is_only_a_guess(choice)) {
        return NULL;
    }
    const char *hint = "";
    if (!had_opened && node && access(node, R_OK | W_OK) != 0) {
        hint = tern_format(job, ". This user may not open %s; add it to the groups 'video' and 'render'", node);
    } else if (!had_opened && !node) {
        hint = ". No device node of a GPU is here; a container needs the GPU passed in";
    }
    return tern_format(job, "the GPU was passed over on %s: %.700s%s", tern_device_kind_name(kind), problem, hint);
}

const char *tern_warn_of_fallbacks(tern_job *job, const tern_runner *runner, const tern_engine_info *info) {
    if (!runner || (info->fallback_count == 0 && !runner->lacks_kernels)) {
        return NULL;
    }
    return tern_format(job, "some layers fell back to slower kernels: %s", info->details);
}
