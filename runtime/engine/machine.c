/* Recognises the board from its device tree; or, where a container hides that, from a Jetson's GPU. */
#include "engine/machine.h"

#include "board/recognise.h"
#include "gpu/cuda/backend.h"

/* The GPU of an unknown ARM board is more likely to be slower than its CPU. */
#ifdef __aarch64__
static const char unknown_board[] = "generic-arm";
#else
static const char unknown_board[] = "generic";
#endif

/* The compute capability of an integrated NVIDIA GPU, or 0. */
static int integrated_gpu(bool may_use_cuda) {
    (void)may_use_cuda;
#if defined(TERN_CUDA) && defined(__aarch64__)
    return tern_cuda_integrated_sm();
#elif defined(TERN_CUDA)
    return may_use_cuda ? tern_cuda_integrated_sm() : 0;
#else
    return 0;
#endif
}

tern_status tern_recognise_board(bool may_use_cuda, tern_board *board, const char **how, tern_error *error) {
    uint8_t buffer[1024];
    tern_bytes compatible = {buffer, tern_file_read("/proc/device-tree/compatible", buffer, sizeof buffer)};
#ifdef __ANDROID__
    *how = "this is a build for Android";
    return tern_board_find("android", board, error);
#endif
    *how = "from the device tree";
    if (tern_board_from_device_tree(compatible, board)) {
        return TERN_OK;
    }
    *how = "from the GPU, since the device tree is hidden";
    if (!compatible.size && tern_board_from_gpu(integrated_gpu(may_use_cuda), board)) {
        return TERN_OK;
    }
    *how = compatible.size ? "no profile matches the device tree" : "there is no device tree, and no Jetson's GPU";
    return tern_board_find(unknown_board, board, error);
}
