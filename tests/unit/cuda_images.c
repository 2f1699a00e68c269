/* Choosing the kernel image, on the simulator. The cubins are made up, so no toolkit is needed. */
#include "gpu/cuda/images.h"
#include "support/cuda_engine.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

TestSuite(cuda_images, .fini = destroy_engine);

static tern_cuda_image images[2];

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
const tern_cuda_image *__real_tern_cuda_images(tern_cuda_image_kind kind),
    *__wrap_tern_cuda_images(tern_cuda_image_kind kind);
/* NOLINTEND(bugprone-reserved-identifier) */

static const tern_cuda_image *ptx_image(tern_cuda_image_kind kind) {
    const tern_cuda_image *ptx = __real_tern_cuda_images(kind);
    while (!ptx->is_ptx) {
        ptx++;
    }
    return ptx;
}

const tern_cuda_image *__wrap_tern_cuda_images(tern_cuda_image_kind kind) { /* NOLINT(bugprone-reserved-identifier) */
    return kind == TERN_IMAGE_BASE && images[0].sm ? images : ptx_image(kind);
}

typedef struct cubin {
    int labelled_sm, true_sm, version;
    bool lacks_a_kernel;
} cubin;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
tern_bytes __real_tern_unpack(tern_job *job, const tern_packed *packed);
tern_bytes __wrap_tern_unpack(tern_job *job, const tern_packed *packed);

/* A made-up cubin is not compressed. */
tern_bytes __wrap_tern_unpack(tern_job *job, const tern_packed *packed) {
    if (packed != &images[0].contents) {
        return __real_tern_unpack(job, packed);
    }
    return (tern_bytes){packed->begin, (size_t)(packed->end - packed->begin)};
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* The simulator takes a heading and PTX for a cubin. */
static void pack_cubin(tern_job *job, void *context) {
    const cubin *c = context;
    images[1] = *ptx_image(TERN_IMAGE_BASE);
    tern_bytes ptx = tern_cuda_unpack_ptx(job, &images[1]);
    char *text = tern_allocate(job, (int64_t)(sizeof SIMULATED_CUBIN + sizeof "999 " + ptx.size), 1);
    int size = sprintf(text, SIMULATED_CUBIN "%d %s", c->true_sm, ptx.data);
    if (c->lacks_a_kernel) {
        *strstr(text, ".entry tern_pool(") = ' ';
    }
    images[0] = (tern_cuda_image){c->labelled_sm, c->version, false, {(uint8_t *)text, (uint8_t *)text + size}, 0};
}

static void embed_cubin(int labelled_sm, int true_sm, int version, bool lacks_a_kernel) {
    static tern_pool pool;
    OK(tern_attempt(&pool, pack_cubin, &(cubin){labelled_sm, true_sm, version, lacks_a_kernel}, &error));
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
    embed_cubin(87, 87, 12020, false);
    expect_kernels_from("cubin for sm_87 from CUDA 12.2");
}

Test(cuda_images, any_other_cubin_gives_way_to_the_ptx) {
    use_board("orin");
    embed_cubin(86, 86, 12020, false);
    expect_kernels_from("PTX 6.3");
    embed_cubin(87, 86, 12020, false);
    expect_kernels_from("PTX 6.3");
    embed_cubin(87, 87, 13000, false);
    expect_kernels_from("PTX 6.3");
    embed_cubin(87, 87, 12020, true);
    expect_kernels_from("PTX 6.3");
    embed_cubin(87, 87, 12020, false);
    simulator->rejects_cubins = true;
    expect_kernels_from("PTX 6.3");
}

Test(cuda_images, a_refusal_names_the_gpu_the_driver_the_images_and_the_remedy) {
    use_board("tx2");
    embed_cubin(87, 87, 12060, false);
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

Test(cuda_images, each_generation_has_its_own_for_fp16) {
    static const struct {
        int sm;
        const char *details;
    } gpus[] = {{53, "for half2 from the PTX 6.3 for sm_53"},
                {61, "PTX 6.3 for sm_53; tuned"},
                {72, "for tensor cores from the PTX 6.4 for sm_72"},
                {87, "for tensor cores from the PTX 7.0 for sm_80"},
                {110, "for tensor cores from the PTX 7.0 for sm_80"}};
    use_board("orin");
    for (int i = 0; i < TERN_COUNT(gpus); i++) {
        simulator->sm = gpus[i].sm;
        OK(create(ON_CUDA(.precision = TERN_PRECISION_FP16, .cudnn = TERN_CUDNN_OFF)));
        expect_details(gpus[i].details);
    }
}

Test(cuda_images, without_the_fp16_image_products_are_fp32) {
    use_board("orin");
    simulator->newest_ptx = 65;
    OK(create(ON_CUDA(.precision = TERN_PRECISION_FP16)));
    expect_details(
        "FP16 is multiplied as FP32, since its kernels did not load (The PTX 7.0 for sm_80: the driver's compiler");
    for (int i = 0; tern_engine_step(engine, i); i++) {
        cr_assert_null(strstr(tern_engine_step(engine, i)->kernel, "mma"));
    }
    expect_all_released();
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
