/* Reading a dma-buf on the CPU. Each error message is a predicate, which the caller puts after the buffer's name. */
#ifndef TERN_BASE_DMA_BUF_H
#define TERN_BASE_DMA_BUF_H

#include "base/error.h"

/* A zeroed struct maps nothing, and is safe to pass to the functions that access and unmap. */
typedef struct tern_dma_buf {
    void *address;
    size_t size;
    int descriptor;
} tern_dma_buf;

/* Checks that the buffer's handle is a file descriptor, with at least `bytes` past the buffer's offset. */
tern_status tern_dma_buf_check(const tern_buffer *buffer, size_t bytes, tern_error *error);

/* Maps the buffer from byte 0, not from its offset, and keeps a duplicate of its descriptor. */
tern_status tern_dma_buf_map(const tern_buffer *buffer, size_t bytes, tern_dma_buf *mapped, tern_error *error);
void tern_dma_buf_unmap(tern_dma_buf *mapped);

/* Brackets reading, so that the kernel can wait for the writer and keep the caches right. */
void tern_dma_buf_access(const tern_dma_buf *mapped, bool starts);

#endif
