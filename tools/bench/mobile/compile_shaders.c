/* Usage: compile_shaders MODEL fp32|fp16
 *
 * Loads a model on Vulkan, for vulkan.py. A driver's report on a shader does not name it, so this marks each launch
 * just before its pipeline is built, and at the end lists the kernel and the layer of each. */
#include "gpu/vulkan/runner.h"
#include "tern/tern.h"

#include <stdio.h>
#include <string.h>

/* Nothing runs on a shim, so there is nothing to time or to check. The linker puts this in place of the tuner,
 * which is also where the launches' sizes can be seen. */
const int *keep_first_variants(tern_job *job, tern_vulkan_runner *runner, const tern_loading *loading,
                               const tern_gpu_program *program) __asm__("__wrap_tern_vulkan_tune");

const int *keep_first_variants(tern_job *job, tern_vulkan_runner *runner, const tern_loading *loading,
                               const tern_gpu_program *program) {
    (void)job;
    (void)runner;
    (void)loading;
    for (int i = 0; i < program->launch_count; i++) {
        printf("\n@groups %d\n", program->launches[i].arguments.groups);
    }
    return NULL;
}

static void mark_launch(const tern_progress *progress, void *context) {
    (void)context;
    if (strcmp(progress->task, "compiling kernels") == 0) {
        printf("\n@launch %d\n", progress->done);
    }
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: compile_shaders MODEL fp32|fp16\n", stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IONBF, 0); /* Drivers print on both streams. */
    const tern_engine_options options = {.backend = "vulkan",
                                         .precision =
                                             strcmp(argv[2], "fp16") == 0 ? TERN_PRECISION_FP16 : TERN_PRECISION_FP32,
                                         .progress = mark_launch};
    tern_model *model = NULL;
    tern_engine *engine = NULL;
    tern_error error;
    if (tern_model_load_file(argv[1], &model, &error) != TERN_OK ||
        tern_engine_create(model, &options, &engine, &error) != TERN_OK) {
        fprintf(stderr, "%s\n", error.message);
        tern_model_destroy(model);
        return 1;
    }
    for (int i = 0; i < tern_engine_describe(engine)->step_count; i++) {
        const tern_step_info *step = tern_engine_step(engine, i);
        for (int launch = 0; launch < step->dispatches; launch++) {
            printf("\n@kernel %s|%s %s\n", step->kernel, step->primitive, step->detail);
        }
    }
    tern_engine_destroy(engine);
    tern_model_destroy(model);
    return 0;
}
