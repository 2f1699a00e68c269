/* Choosing the kernel image, on the simulator. The cubins are made up, so no toolkit is needed. */
#include "gpu/cuda/images.h"
#include "gpu/cuda/kernels/arguments.h"
#include "support/cuda_engine.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

TestSuite(cuda_images, .fini = destroy_engine);

static tern_cuda_image images[2];
static int image_count;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
const tern_cuda_image *__real_tern_cuda_images(void), *__wrap_tern_cuda_images(void);
const tern_cuda_image *__wrap_tern_cuda_images(void) {
    const tern_cuda_image *ptx = __real_tern_cuda_images();
    while (!ptx->is_ptx) ptx++;
    if (!image_count) return ptx;
    images[image_count] = *ptx;
    return images;
}
/* NOLINTEND(bugprone-reserved-identifier) */

#define ENTRY(name) "tern_" #name "("
static const char all_kernels[] = TERN_CUDA_KERNELS(ENTRY);

/* It is packed as one stored block. */
static void embed_cubin(int labelled_sm, int true_sm, int version, const char *kernels) {
    static uint8_t packed[2048];
    int32_t size = sprintf((char *)packed + 5, SIMULATED_CUBIN "%s", true_sm, kernels);
    memcpy(packed, (uint8_t[]){1, size & 0xff, size >> 8, ~size & 0xff, ~size >> 8 & 0xff}, 5);
    memcpy(packed + 5 + size + 4, &size, sizeof size);
    images[0] = (tern_cuda_image){labelled_sm, version, false, {packed, packed + 5 + size + 8}};
    image_count = 1;
}

static void expect_kernels_from(const char *image) {
    OK(create(ON_CUDA()));
    expect_details(image);
    OK(try_run(0));
    expect_all_released();
}

Test(cuda_images, the_right_cubin_needs_no_compiler) {
    use_board("orin");
    simulator->no_compiler = true;
    embed_cubin(87, 87, 12020, all_kernels);
    expect_kernels_from("cubin for sm_87 from CUDA 12.2");
}

Test(cuda_images, any_other_cubin_gives_way_to_the_ptx) {
    use_board("orin");
    embed_cubin(86, 86, 12020, all_kernels);
    expect_kernels_from("PTX 6.3");
    embed_cubin(87, 86, 12020, all_kernels);
    expect_kernels_from("PTX 6.3");
    embed_cubin(87, 87, 13000, all_kernels);
    expect_kernels_from("PTX 6.3");
    embed_cubin(87, 87, 12020, strchr(all_kernels, '('));
    expect_kernels_from("PTX 6.3");
    embed_cubin(87, 87, 12020, all_kernels);
    simulator->rejects_cubins = true;
    expect_kernels_from("PTX 6.3");
}

Test(cuda_images, a_refusal_names_the_gpu_the_driver_the_images_and_the_remedy) {
    use_board("tx2");
    embed_cubin(87, 87, 12060, all_kernels);
    simulator->no_compiler = true;
    expect_passed_over(
        "TX2 simulator, not a GPU (sm_62, driver of CUDA 10.2). The cubin for sm_87 from CUDA 12.6: it is "
        "for another GPU. The PTX 6.3 for sm_53: the driver has no compiler; install "
        "libnvidia-ptxjitcompiler.so.1.");
    expect_passed_over("-DTERN_CUDA_ARCHITECTURES=62");
}

Test(cuda_images, ptx_that_is_too_new_is_refused) {
    use_board("tx2");
    simulator->newest_ptx = 62;
    expect_passed_over("perhaps as too new; update the driver (it says: Unsupported .version)");
    simulator->driver = 11040; /* Which has another code for it. */
    expect_passed_over("perhaps as too new");
}

Test(cuda_images, an_old_gpu_and_too_many_registers_are_refused) {
    use_board("tx2");
    simulator->sm = 52;
    expect_passed_over("the GPU is too old");
    simulator->sm = 0;
    simulator->registers = 257;
    expect_passed_over("needs 128 threads, 32896 registers");
}

Test(cuda_images, the_cache_keeps_what_the_driver_compiled) {
    use_board("xavier");
    size_t size;
    OK(create(ON_CUDA(.cache_data = "")));
    const void *contents = tern_engine_cache(engine, &size);
    char *cache = memcpy(malloc(size), contents, size);
    cr_assert_eq(simulator->compilations, 1);
    OK(create(ON_CUDA(.cache_data = cache, .cache_size = size)));
    cr_assert_eq(simulator->compilations, 1);
    OK(try_run(0));

    simulator->driver = 11080;
    OK(create(ON_CUDA(.cache_data = cache, .cache_size = size)));
    cr_assert_eq(simulator->compilations, 2);
    simulator->driver = 0;
    cache[size - 1] ^= 1;
    OK(create(ON_CUDA(.cache_data = cache, .cache_size = size)));
    cr_assert_eq(simulator->compilations, 3);
    OK(try_run(1));
    free(cache);
}
