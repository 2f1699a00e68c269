/* Usage: camera YOLOV8.onnx [/dev/video0 [FRAMES]]
 * A V4L2 camera captures straight into the engine's buffers, and fills the next while this one runs. The camera must
 * offer YUYV and user pointers, as USB cameras do. */
#include <fcntl.h>
#include <linux/videodev2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <tern/vision.h>
#include <unistd.h>

enum { BUFFERS = 3, MOST_BOXES = 20, CAPTURE = V4L2_BUF_TYPE_VIDEO_CAPTURE };

static tern_error error;
static int camera;

static void check(tern_status status) {
    if (status == TERN_OK) return;
    fprintf(stderr, "%s: %s\n", tern_status_name(status), error.message);
    exit(EXIT_FAILURE);
}

static void ask(unsigned long request, void *argument, const char *what) {
    if (camera >= 0 && ioctl(camera, request, argument) == 0) return;
    perror(what);
    exit(EXIT_FAILURE);
}

/* The camera may choose another size. */
static tern_frame_layout choose_format(void) {
    struct v4l2_format format = {.type = CAPTURE,
                                 .fmt.pix = {.width = 1280, .height = 720, .pixelformat = V4L2_PIX_FMT_YUYV}};
    const struct v4l2_pix_format *chosen = &format.fmt.pix;
    ask(VIDIOC_S_FMT, &format, "opening the camera");
    if (chosen->pixelformat != V4L2_PIX_FMT_YUYV) {
        fputs("the camera does not offer YUYV\n", stderr);
        exit(EXIT_FAILURE);
    }
    return (tern_frame_layout){TERN_PIXELS_YUYV, (int)chosen->width, (int)chosen->height,
                               .strides = {chosen->bytesperline}, .size = chosen->sizeimage};
}

static void lend(const tern_engine *engine, unsigned index) {
    size_t size;
    struct v4l2_buffer buffer = {.index = index, .type = CAPTURE, .memory = V4L2_MEMORY_USERPTR};
    buffer.m.userptr = (unsigned long)tern_engine_frame_buffer(engine, 0, 0, (int)index, &size);
    buffer.length = (unsigned)size;
    ask(VIDIOC_QBUF, &buffer, "lending a buffer to the camera");
}

static void print_boxes(const tern_engine *engine) {
    tern_detection boxes[MOST_BOXES];
    int count;
    check(tern_engine_detections(engine, 0, boxes, MOST_BOXES, &count, &error));
    for (const tern_detection *d = boxes; d < boxes + count; d++)
        printf("class %d, %.0f%%: %.0f %.0f %.0f %.0f\n", d->class_index, 100 * d->score, d->box[0], d->box[1],
               d->box[2], d->box[3]);
    putchar('\n');
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fputs("usage: camera YOLOV8.onnx [/dev/video0 [FRAMES]]\n", stderr);
        return EXIT_FAILURE;
    }
    camera = open(argc > 2 ? argv[2] : "/dev/video0", O_RDWR);
    tern_frame_layout layout = choose_format();
    tern_vision vision = {
        &(tern_frame_input){.layouts = &layout, .buffer_count = BUFFERS}, 1, {.family = TERN_HEAD_YOLOV8}};
    tern_model *model;
    tern_engine *engine;
    check(tern_model_load_file(argv[1], &model, &error));
    check(tern_engine_create(model, &(tern_engine_options){.vision = &vision}, &engine, &error));
    tern_model_destroy(model);

    ask(VIDIOC_REQBUFS, &(struct v4l2_requestbuffers){.count = BUFFERS, .type = CAPTURE, .memory = V4L2_MEMORY_USERPTR},
        "asking for user pointers");
    for (unsigned i = 0; i < BUFFERS; i++) lend(engine, i);
    ask(VIDIOC_STREAMON, &(int){CAPTURE}, "starting the camera");
    for (long frames = argc > 3 ? strtol(argv[3], NULL, 10) : 300; frames > 0; frames--) {
        struct v4l2_buffer filled = {.type = CAPTURE, .memory = V4L2_MEMORY_USERPTR};
        ask(VIDIOC_DQBUF, &filled, "waiting for a frame");
        check(tern_engine_use_frame(engine, 0, 0, (int)filled.index, &error));
        check(tern_engine_run(engine, &error));
        lend(engine, filled.index);
        print_boxes(engine);
    }
    close(camera); /* Before the buffers go. */
    tern_engine_destroy(engine);
    return EXIT_SUCCESS;
}
