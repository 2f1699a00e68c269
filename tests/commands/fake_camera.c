/* Stands in for a V4L2 camera of 128x64, with padded rows. Frames come in fours: two good ones, one that is flagged as
 * damaged, and one that is cut short. With NO_EXPORT set it exports no buffers, and its file must be mappable. With
 * PLANES set it is multi-planar. */
#include <errno.h>
#include <linux/videodev2.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { STRIDE = 320, BYTES = STRIDE * 64, ROOM = 8, BURST = 4 };

static unsigned queue[ROOM];
static unsigned queued, filled;

static int deliver(struct v4l2_buffer *buffer) {
    static bool has_paused;
    has_paused = filled % BURST == 0 && !has_paused;
    errno = queued == filled && !has_paused ? EIO : EAGAIN;
    if (has_paused || queued == filled) {
        return -1;
    }
    buffer->index = queue[filled % ROOM];
    buffer->flags = filled % BURST == 2 ? V4L2_BUF_FLAG_ERROR : 0;
    *(getenv("PLANES") ? &buffer->m.planes->bytesused : &buffer->bytesused) = filled % BURST == 3 ? BYTES / 2 : BYTES;
    buffer->sequence = filled++;
    return 0;
}

static int export_buffer(struct v4l2_exportbuffer *exported) {
    if (getenv("NO_EXPORT")) {
        return -1;
    }
    exported->fd = memfd_create("frame", 0);
    return ftruncate(exported->fd, BYTES);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's name. */
int __wrap_ioctl(int file, unsigned long request, void *argument);

int __wrap_ioctl(int file, unsigned long request, void *argument) {
    struct v4l2_pix_format *format = &((struct v4l2_format *)argument)->fmt.pix;
    struct v4l2_buffer *buffer = argument;
    (void)file;
    const bool has_planes = getenv("PLANES") != NULL;
    const unsigned own_type = has_planes ? V4L2_BUF_TYPE_VIDEO_CAPTURE_MPLANE : V4L2_BUF_TYPE_VIDEO_CAPTURE;
    const bool is_about_buffer = request == VIDIOC_QUERYBUF || request == VIDIOC_QBUF || request == VIDIOC_DQBUF;
    if (is_about_buffer && (buffer->type != own_type || (has_planes && buffer->length != 1))) {
        errno = EINVAL;
        return -1;
    }
    switch (request) {
    case VIDIOC_QUERYCAP:
        ((struct v4l2_capability *)argument)->capabilities =
            has_planes ? V4L2_CAP_VIDEO_CAPTURE_MPLANE : V4L2_CAP_VIDEO_CAPTURE;
        return 0;
    case VIDIOC_S_FMT:
        format->width = 128; /* Both kinds of format start alike. */
        format->height = 64;
        if (has_planes) {
            ((struct v4l2_format *)argument)->fmt.pix_mp.plane_fmt[0].bytesperline = STRIDE;
        } else {
            format->bytesperline = STRIDE;
        }
        return 0;
    case VIDIOC_REQBUFS:
    case VIDIOC_STREAMON:
        return 0;
    case VIDIOC_QUERYBUF:
        *(has_planes ? &buffer->m.planes->length : &buffer->length) = BYTES;
        return 0;
    case VIDIOC_EXPBUF:
        return export_buffer(argument);
    case VIDIOC_QBUF:
        queue[queued++ % ROOM] = buffer->index;
        return 0;
    case VIDIOC_DQBUF:
        return deliver(buffer);
    default:
        errno = ENOTTY;
        return -1;
    }
}
/* NOLINTEND(bugprone-reserved-identifier) */
