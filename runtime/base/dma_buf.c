/* Maps a Linux dma-buf for the CPU to read, and synchronises that reading with DMA_BUF_IOCTL_SYNC. */
#include "base/dma_buf.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

tern_status tern_dma_buf_check(const tern_buffer *buffer, size_t bytes, tern_error *error) {
    off_t size = buffer->handle <= INT32_MAX ? lseek((int)buffer->handle, 0, SEEK_END) : -1;
    if (size < 0) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "has a handle that is not a dma-buf's descriptor");
    }
    if (buffer->offset > (size_t)size || bytes > (size_t)size - buffer->offset) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "is a dma-buf of %lld bytes, but a frame takes %zu from byte %zu on", (long long)size, bytes,
                         buffer->offset);
    }
    return TERN_OK;
}

tern_status tern_dma_buf_map(const tern_buffer *buffer, size_t bytes, tern_dma_buf *mapped, tern_error *error) {
    size_t size = buffer->offset + bytes;
    int descriptor = fcntl((int)buffer->handle, F_DUPFD_CLOEXEC, 0);
    void *address = descriptor < 0 ? MAP_FAILED : mmap(NULL, size, PROT_READ, MAP_SHARED | MAP_POPULATE, descriptor, 0);
    if (address != MAP_FAILED) {
        *mapped = (tern_dma_buf){address, size, descriptor};
        return TERN_OK;
    }
    tern_set_error(error, TERN_INVALID_ARGUMENT, "cannot be mapped: %s", strerror(errno));
    if (descriptor >= 0) {
        close(descriptor);
    }
    return TERN_INVALID_ARGUMENT;
}

void tern_dma_buf_unmap(tern_dma_buf *mapped) {
    if (!mapped->address) {
        return;
    }
    munmap(mapped->address, mapped->size);
    close(mapped->descriptor);
    *mapped = (tern_dma_buf){0};
}

/* Other shared memory, such as a memfd, refuses the call, and does not need it. */
void tern_dma_buf_access(const tern_dma_buf *mapped, bool starts) {
    struct dma_buf_sync sync = {DMA_BUF_SYNC_READ | (starts ? DMA_BUF_SYNC_START : DMA_BUF_SYNC_END)};
    while (mapped->address && ioctl(mapped->descriptor, DMA_BUF_IOCTL_SYNC, &sync) != 0 &&
           (errno == EINTR || errno == EAGAIN)) {
        continue;
    }
}
