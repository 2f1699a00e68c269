/* Stands in for a V4L2 camera of 128x64, with padded rows. It fails if it is left with nothing to capture into. */
#include <linux/videodev2.h>
#include <stdbool.h>
#include <string.h>

enum { STRIDE = 320, BYTES = STRIDE * 64 + 1000, ROOM = 8 };

/* NOLINTBEGIN(bugprone-reserved-identifier, performance-no-int-to-ptr): the linker's name, and V4L2's pointer. */
int __wrap_ioctl(int file, unsigned long request, void *argument);

int __wrap_ioctl(int file, unsigned long request, void *argument) {
    static struct v4l2_buffer queue[ROOM];
    static unsigned queued, filled;
    static bool streaming;
    struct v4l2_pix_format *format = &((struct v4l2_format *)argument)->fmt.pix;
    struct v4l2_buffer *buffer = argument;
    (void)file;
    switch (request) {
    case VIDIOC_S_FMT:
        format->width = 128;
        format->height = 64;
        format->bytesperline = STRIDE;
        format->sizeimage = BYTES;
        return 0;
    case VIDIOC_REQBUFS: return 0;
    case VIDIOC_STREAMON: streaming = true; return 0;
    case VIDIOC_QBUF: queue[queued++ % ROOM] = *buffer; return buffer->length >= BYTES ? 0 : -1;
    case VIDIOC_DQBUF:
        if (!streaming || queued - filled < 2) return -1;
        *buffer = queue[filled++ % ROOM];
        memset((void *)buffer->m.userptr, 128, BYTES);
        return 0;
    default: return -1;
    }
}
/* NOLINTEND(bugprone-reserved-identifier, performance-no-int-to-ptr) */
