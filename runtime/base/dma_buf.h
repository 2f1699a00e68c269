/* Reading a dma-buf on the CPU. Messages follow "the buffer". */
#ifndef TERN_BASE_DMA_BUF_H
#define TERN_BASE_DMA_BUF_H

#include "base/error.h"

/* Zero holds nothing, and may be accessed and unmapped. */
typedef struct tern_dma_buf {
    void *address;
    size_t size;
    int descriptor;
} tern_dma_buf;

/* That the handle is a descriptor, whose memory has so many bytes past the buffer's offset. */
tern_status tern_dma_buf_check(const tern_buffer *buffer, size_t bytes, tern_error *error);

/* Maps it from its very start, and keeps a descriptor of its own. */
tern_status tern_dma_buf_map(const tern_buffer *buffer, size_t bytes, tern_dma_buf *mapped, tern_error *error);
void tern_dma_buf_unmap(tern_dma_buf *mapped);

/* Brackets reading, so that the kernel can wait for the writer and keep the caches right. */
void tern_dma_buf_access(const tern_dma_buf *mapped, bool starts);

#endif
