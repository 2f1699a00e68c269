/* Usage: camera DETECTOR.onnx [/dev/video0 [FRAMES]]
 * Finds objects in the newest frame of a V4L2 camera. The camera owns its buffers, and the engine imports each once as
 * a dma-buf. Where that is refused, each frame is copied. A multi-planar device, as Rockchip's are, must keep each
 * frame in one piece. */
#include <errno.h>
#include <fcntl.h>
#include <linux/videodev2.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <tern/vision.h>
#include <unistd.h>

enum { MOST_BUFFERS = 32, MOST_BOXES = 20, PATIENCE_MS = 10000 };

static tern_error error;
static int camera;
static unsigned capture_type = V4L2_BUF_TYPE_VIDEO_CAPTURE;

/* One of the camera's buffers, as either kind of device describes it. */
typedef struct frame_buffer {
    unsigned index, sequence;
    bool is_damaged;
    size_t length, bytes_used;
    off_t mapping_offset;
} frame_buffer;

/* By the camera's number for a buffer. If the engine has no number for it, it is mapped here. */
static struct {
    int imported;
    void *mapped;
} buffers[MOST_BUFFERS];

static void require(bool condition, const char *problem) {
    if (condition) {
        return;
    }
    fprintf(stderr, "camera: %s\n", problem);
    exit(EXIT_FAILURE);
}

static void check(tern_status status) {
    require(status == TERN_OK, error.message);
}

static void ask(unsigned long request, void *argument, const char *what) {
    if (camera >= 0 && ioctl(camera, request, argument) == 0) {
        return;
    }
    perror(what);
    exit(EXIT_FAILURE);
}

static tern_pixel_format format_of(const struct v4l2_pix_format *chosen) {
    switch (chosen->pixelformat) {
    case V4L2_PIX_FMT_YUYV:
        return TERN_PIXELS_YUYV;
    case V4L2_PIX_FMT_UYVY:
        return TERN_PIXELS_UYVY;
    case V4L2_PIX_FMT_NV12:
        return TERN_PIXELS_NV12;
    default:
        require(chosen->pixelformat == V4L2_PIX_FMT_GREY, "it offers none of YUYV, UYVY, NV12 and grey");
    }
    return TERN_PIXELS_GREY;
}

/* What a driver leaves as the default follows from its colour space. */
static tern_colour_space colours_of(const struct v4l2_pix_format *chosen) {
    unsigned encoding = chosen->ycbcr_enc ? chosen->ycbcr_enc : V4L2_MAP_YCBCR_ENC_DEFAULT(chosen->colorspace);
    bool is_full = chosen->quantization ? chosen->quantization == V4L2_QUANTIZATION_FULL_RANGE
                                        : chosen->colorspace == V4L2_COLORSPACE_JPEG;
    if (encoding == V4L2_YCBCR_ENC_709) {
        return is_full ? TERN_BT709_FULL : TERN_BT709;
    }
    require(encoding == V4L2_YCBCR_ENC_601, "its colours are neither BT.601 nor BT.709");
    return is_full ? TERN_BT601_FULL : TERN_BT601;
}

static void find_kind_of_device(void) {
    struct v4l2_capability about = {.capabilities = 0};
    ask(VIDIOC_QUERYCAP, &about, "opening the camera");
    unsigned abilities = about.capabilities & V4L2_CAP_DEVICE_CAPS ? about.device_caps : about.capabilities;
    if (!(abilities & V4L2_CAP_VIDEO_CAPTURE)) {
        require(abilities & V4L2_CAP_VIDEO_CAPTURE_MPLANE, "that device does not capture video");
        capture_type = V4L2_BUF_TYPE_VIDEO_CAPTURE_MPLANE;
    }
}

static struct v4l2_pix_format set_format(struct v4l2_pix_format wanted) {
    struct v4l2_format format = {.type = capture_type, .fmt.pix = wanted};
    if (capture_type == V4L2_BUF_TYPE_VIDEO_CAPTURE) {
        ask(VIDIOC_S_FMT, &format, "choosing a format");
        return format.fmt.pix;
    }
    struct v4l2_pix_format_mplane *chosen = &format.fmt.pix_mp;
    *chosen = (struct v4l2_pix_format_mplane){.width = wanted.width,
                                              .height = wanted.height,
                                              .pixelformat = wanted.pixelformat,
                                              .field = wanted.field,
                                              .num_planes = 1};
    ask(VIDIOC_S_FMT, &format, "choosing a format");
    require(chosen->num_planes == 1, "it keeps a frame's planes in separate buffers");
    return (struct v4l2_pix_format){.width = chosen->width,
                                    .height = chosen->height,
                                    .pixelformat = chosen->pixelformat,
                                    .bytesperline = chosen->plane_fmt[0].bytesperline,
                                    .colorspace = chosen->colorspace,
                                    .ycbcr_enc = chosen->ycbcr_enc,
                                    .quantization = chosen->quantization};
}

/* The camera may choose another size or format. */
static tern_frame_layout choose_format(void) {
    const struct v4l2_pix_format chosen = set_format((struct v4l2_pix_format){
        .width = 1280, .height = 720, .pixelformat = V4L2_PIX_FMT_YUYV, .field = V4L2_FIELD_NONE});
    return (tern_frame_layout){.format = format_of(&chosen),
                               .width = (int)chosen.width,
                               .height = (int)chosen.height,
                               .colour_space = colours_of(&chosen),
                               .strides = {chosen.bytesperline}};
}

/* Makes one of the three requests about a buffer, and fills it in from the answer. On failure errno says why. */
static bool exchange(unsigned long request, frame_buffer *buffer) {
    const bool has_planes = capture_type == V4L2_BUF_TYPE_VIDEO_CAPTURE_MPLANE;
    struct v4l2_plane plane = {.length = 0};
    struct v4l2_buffer message = {.index = buffer->index, .type = capture_type, .memory = V4L2_MEMORY_MMAP};
    if (has_planes) {
        message.m.planes = &plane;
        message.length = 1;
    }
    if (ioctl(camera, request, &message) != 0) {
        return false;
    }
    require(plane.data_offset == 0, "it puts a header before each frame");
    *buffer = (frame_buffer){.index = message.index,
                             .sequence = message.sequence,
                             .is_damaged = (message.flags & V4L2_BUF_FLAG_ERROR) != 0,
                             .length = has_planes ? plane.length : message.length,
                             .bytes_used = has_planes ? plane.bytesused : message.bytesused,
                             .mapping_offset = has_planes ? plane.m.mem_offset : message.m.offset};
    return true;
}

static void share(tern_engine *engine, const frame_buffer *buffer) {
    struct v4l2_exportbuffer exported = {.type = capture_type, .index = buffer->index, .flags = O_CLOEXEC};
    if (ioctl(camera, VIDIOC_EXPBUF, &exported) == 0) {
        tern_buffer memory = {.kind = TERN_BUFFER_HANDLE, .handle = (uint64_t)exported.fd, .size = buffer->length};
        tern_status status = tern_engine_import_frame(engine, 0, 0, &memory, &buffers[buffer->index].imported, &error);
        close(exported.fd);
        if (status == TERN_OK) {
            return;
        }
        if (buffer->index == 0) {
            fprintf(stderr, "camera: copying each frame, since %s\n", error.message);
        }
    }
    buffers[buffer->index].mapped = mmap(NULL, buffer->length, PROT_READ, MAP_SHARED, camera, buffer->mapping_offset);
    require(buffers[buffer->index].mapped != MAP_FAILED, "its buffers cannot be mapped");
}

static void give_back(frame_buffer buffer) {
    require(exchange(VIDIOC_QBUF, &buffer), "it would not take a buffer");
}

static void start(tern_engine *engine) {
    struct v4l2_requestbuffers request = {.count = 4, .type = capture_type, .memory = V4L2_MEMORY_MMAP};
    ask(VIDIOC_REQBUFS, &request, "asking for buffers");
    require(request.count >= 2 && request.count <= MOST_BUFFERS, "it gives too few buffers, or too many");
    for (unsigned i = 0; i < request.count; i++) {
        frame_buffer buffer = {.index = i};
        require(exchange(VIDIOC_QUERYBUF, &buffer), "it would not describe a buffer");
        share(engine, &buffer);
        give_back(buffer);
    }
    ask(VIDIOC_STREAMON, &capture_type, "starting the camera");
}

/* Takes all that have come, and keeps the last that is whole. */
static frame_buffer newest_frame(size_t size) {
    frame_buffer newest = {0};
    for (;;) {
        frame_buffer next = {0};
        if (!exchange(VIDIOC_DQBUF, &next)) {
            require(errno == EAGAIN || errno == EINTR, strerror(errno));
            if (newest.bytes_used) {
                return newest;
            }
            require(poll(&(struct pollfd){.fd = camera, .events = POLLIN}, 1, PATIENCE_MS) != 0, "it has stopped");
        } else if (next.is_damaged || next.bytes_used < size) {
            fprintf(stderr, "camera: frame %u is damaged\n", next.sequence);
            give_back(next);
        } else {
            if (newest.bytes_used) {
                give_back(newest);
            }
            newest = next;
        }
    }
}

static void print_boxes(const tern_engine *engine, unsigned frame) {
    tern_detection boxes[MOST_BOXES];
    int count;
    check(tern_engine_detections(engine, 0, boxes, MOST_BOXES, &count, &error));
    printf("frame %u\n", frame);
    for (const tern_detection *d = boxes; d < boxes + count; d++) {
        printf("class %d, %.0f%%: %.0f %.0f %.0f %.0f\n", d->class_index, 100 * d->score, d->box[0], d->box[1],
               d->box[2], d->box[3]);
    }
    fflush(stdout);
}

int main(int argc, char **argv) {
    require(argc >= 2, "usage: camera DETECTOR.onnx [/dev/video0 [FRAMES]]");
    camera = open(argc > 2 ? argv[2] : "/dev/video0", O_RDWR | O_NONBLOCK);
    find_kind_of_device();
    tern_frame_layout layout = choose_format();
    tern_frame_input frame = {.layouts = &layout, .buffer_count = 1, .import_count = MOST_BUFFERS};
    tern_vision vision = {.frames = &frame, .frame_count = 1, .head = {.family = TERN_HEAD_AUTO}};
    tern_model *model;
    tern_engine *engine;
    check(tern_model_load_file(argv[1], &model, &error));
    check(tern_engine_create(model, &(tern_engine_options){.vision = &vision}, &engine, &error));
    tern_model_destroy(model);

    size_t size;
    void *own = tern_engine_frame_buffer(engine, 0, 0, 0, &size);
    start(engine);
    for (long frames = argc > 3 ? strtol(argv[3], NULL, 10) : 300; frames > 0; frames--) {
        frame_buffer filled = newest_frame(size);
        if (buffers[filled.index].mapped) {
            memcpy(own, buffers[filled.index].mapped, size);
        }
        check(tern_engine_use_frame(engine, 0, 0, buffers[filled.index].imported, &error));
        check(tern_engine_run(engine, &error));
        give_back(filled);
        print_boxes(engine, filled.sequence);
    }
    tern_engine_destroy(engine);
    close(camera);
    return EXIT_SUCCESS;
}
