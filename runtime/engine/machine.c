#include "engine/machine.h"

#include "gpu/cuda/backend.h"
#include "plan/recognise.h"
#include <fcntl.h>
#include <unistd.h>

/* The kernel cannot map this file. */
static tern_bytes read_device_tree(uint8_t *buffer, size_t room) {
    int file = open("/proc/device-tree/compatible", O_RDONLY | O_CLOEXEC);
    if (file < 0) return (tern_bytes){buffer, 0};
    ssize_t size = read(file, buffer, room);
    close(file);
    return (tern_bytes){buffer, (size_t)tern_max(size, 0)};
}

static int integrated_gpu(bool may_use_cuda) {
#if defined(TERN_CUDA) && defined(__aarch64__)
    return (void)may_use_cuda, tern_cuda_integrated_sm();
#elif defined(TERN_CUDA)
    return may_use_cuda ? tern_cuda_integrated_sm() : 0;
#else
    return (void)may_use_cuda, 0;
#endif
}

tern_status tern_recognise_board(bool may_use_cuda, tern_board *board, const char **how, tern_error *error) {
    uint8_t buffer[1024];
    tern_bytes compatible = read_device_tree(buffer, sizeof buffer);
#ifdef __ANDROID__
    *how = "this is a build for Android";
    return tern_board_find("android", board, error);
#endif
    *how = "from the device tree";
    if (tern_board_from_device_tree(compatible, board)) return TERN_OK;
    *how = "from the GPU, since the device tree is hidden";
    if (!compatible.size && tern_board_from_gpu(integrated_gpu(may_use_cuda), board)) return TERN_OK;
    *how = compatible.size ? "no profile matches the device tree" : "there is no device tree, and no Jetson's GPU";
    return tern_board_find("generic", board, error);
}
