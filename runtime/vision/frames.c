/* Turns a camera's frame layout and a preparation into the parameters of the `image` primitive, which converts the
 * colours, resizes, letterboxes and normalises in one pass. It also adds the frames' buffers to the graph. */
#include "vision/frames.h"

#include <math.h>

#define REQUIRE(condition, ...) ((condition) ? (void)0 : tern_stop(job, TERN_INVALID_ARGUMENT, __VA_ARGS__))

enum { MOST_BUFFERS = 32, MOST_FRAME_BYTES = 1 << 30 };

/* Where one of a pixel's three components lies. They are red, green and blue; or Y, U and V. */
typedef struct component_layout {
    int plane;
    int offset;       /* Bytes from the start of the plane to its first sample. */
    int pixel_stride; /* Bytes from one sample to the next. */
    int column_shift; /* 1 if two columns share a sample. */
    int row_shift;    /* 1 if two rows do. */
} component_layout;

/* The bytes of the YUV formats, where U0 and V0 serve Y0 and Y1:
 *
 *     YUYV   Y0 U0 Y1 V0 Y2 U1 Y3 V1 ...
 *     UYVY   U0 Y0 V0 Y1 U1 Y2 V1 Y3 ...
 *     NV12   Y0 Y1 Y2 Y3 ...  |  U0 V0 U1 V1 ...               In these two, a bar starts a plane, and
 *     I420   Y0 Y1 Y2 Y3 ...  |  U0 U1 ...  |  V0 V1 ...       a row of chroma serves two rows of luma. */
static const struct format {
    int planes;
    component_layout components[3];
} formats[] = {[TERN_PIXELS_RGB] = {1, {{0, 0, 3, 0, 0}, {0, 1, 3, 0, 0}, {0, 2, 3, 0, 0}}},
               [TERN_PIXELS_BGR] = {1, {{0, 2, 3, 0, 0}, {0, 1, 3, 0, 0}, {0, 0, 3, 0, 0}}},
               [TERN_PIXELS_RGBA] = {1, {{0, 0, 4, 0, 0}, {0, 1, 4, 0, 0}, {0, 2, 4, 0, 0}}},
               [TERN_PIXELS_BGRA] = {1, {{0, 2, 4, 0, 0}, {0, 1, 4, 0, 0}, {0, 0, 4, 0, 0}}},
               [TERN_PIXELS_GREY] = {1, {{0, 0, 1, 0, 0}, {0, 0, 1, 0, 0}, {0, 0, 1, 0, 0}}},
               [TERN_PIXELS_NV12] = {2, {{0, 0, 1, 0, 0}, {1, 0, 2, 1, 1}, {1, 1, 2, 1, 1}}},
               [TERN_PIXELS_I420] = {3, {{0, 0, 1, 0, 0}, {1, 0, 1, 1, 1}, {2, 0, 1, 1, 1}}},
               [TERN_PIXELS_YUYV] = {1, {{0, 0, 2, 0, 0}, {0, 1, 4, 1, 0}, {0, 3, 4, 1, 0}}},
               [TERN_PIXELS_UYVY] = {1, {{0, 1, 2, 0, 0}, {0, 0, 4, 1, 0}, {0, 2, 4, 1, 0}}},
               /* The low and the high byte are sampled as two colours, and then mixed. */
               [TERN_PIXELS_GREY16] = {1, {{0, 0, 2, 0, 0}, {0, 1, 2, 0, 0}, {0, 1, 2, 0, 0}}}};

/* Sets where each component lies, and the frame's size. A stride or an offset of 0 takes its usual value. */
static void place_planes(tern_job *job, const tern_frame_layout *layout, tern_image_params *p) {
    const struct format *format = &formats[layout->format];
    int64_t end = 0;
    int64_t bytes = 0;
    for (int plane = 0; plane < format->planes; plane++) {
        /* One component spans the plane. Of interleaved ones that is the last, so that YUYV's rows are whole pairs. */
        const component_layout *spanning = &format->components[format->planes == 1 ? 2 : plane];
        int64_t row_bytes = tern_divide_up(layout->width, 1 << spanning->column_shift) * spanning->pixel_stride;
        int64_t rows = tern_divide_up(layout->height, 1 << spanning->row_shift);
        REQUIRE(layout->strides[plane] <= MOST_FRAME_BYTES && layout->offsets[plane] <= MOST_FRAME_BYTES,
                "a frame may take at most %d bytes", MOST_FRAME_BYTES);
        /* A chroma plane usually has the stride of the luma, or in I420 half of that. */
        int64_t from_first_plane = tern_divide_up((int64_t)layout->strides[0], format->planes == 3 ? 2 : 1);
        int64_t usual = tern_max(row_bytes, from_first_plane);
        int64_t stride = layout->strides[plane] ? (int64_t)layout->strides[plane] : usual;
        int64_t offset = layout->offsets[plane] ? (int64_t)layout->offsets[plane] : end;
        REQUIRE(stride >= row_bytes, "the stride of plane %d is %lld bytes, but a row of %d pixels takes %lld", plane,
                (long long)stride, layout->width, (long long)row_bytes);
        end = offset + rows * stride;
        bytes = tern_max(bytes, end);
        REQUIRE(bytes <= MOST_FRAME_BYTES && layout->size <= MOST_FRAME_BYTES, "a frame may take at most %d bytes",
                MOST_FRAME_BYTES);
        for (int i = 0; i < 3; i++) {
            const component_layout *component = &format->components[i];
            if (component->plane == plane) {
                p->components[i] = (tern_component){.offset = (int)offset + component->offset,
                                                    .row_stride = (int)stride,
                                                    .step = component->pixel_stride,
                                                    .column_shift = component->column_shift,
                                                    .row_shift = component->row_shift};
            }
        }
    }
    p->bytes = (int)tern_max(bytes, (int64_t)layout->size);
}

/* Sets the YCbCr to RGB matrix of ITU-R BT.601, BT.709 or BT.2020. In limited range, luma spans 219 levels from 16, and
 * chroma spans 224. */
static void set_colours(const tern_frame_layout *layout, tern_image_params *p) {
    enum { RED, GREEN, BLUE };
    enum { U, V };
    p->is_yuv = layout->format >= TERN_PIXELS_NV12 && layout->format <= TERN_PIXELS_UYVY;
    if (!p->is_yuv) {
        return;
    }
    static const struct {
        double red, blue; /* Their shares of the luma. */
        bool is_limited;
    } spaces[] = {[TERN_BT601] = {0.299, 0.114, true},    [TERN_BT601_FULL] = {0.299, 0.114, false},
                  [TERN_BT709] = {0.2126, 0.0722, true},  [TERN_BT709_FULL] = {0.2126, 0.0722, false},
                  [TERN_BT2020] = {0.2627, 0.0593, true}, [TERN_BT2020_FULL] = {0.2627, 0.0593, false}};
    bool limited = spaces[layout->colour_space].is_limited;
    double red = spaces[layout->colour_space].red;
    double blue = spaces[layout->colour_space].blue;
    double green = 1 - red - blue;
    double chroma = limited ? 2 * 255.0 / 224 : 2;
    p->black = limited ? 16 : 0;
    p->luma_gain = limited ? 255.0F / 219 : 1;
    p->chroma[RED][V] = (float)(chroma * (1 - red));
    p->chroma[GREEN][U] = (float)(-chroma * (1 - blue) * blue / green);
    p->chroma[GREEN][V] = (float)(-chroma * (1 - red) * red / green);
    p->chroma[BLUE][U] = (float)(chroma * (1 - blue));
}

tern_image_window tern_fit_window(const tern_preparation *preparation, const int *size, tern_rectangle part) {
    tern_image_window window = {.origin = {part.top, part.left}, .extent = {part.height, part.width}};
    double ratios[] = {(double)size[0] / part.height, (double)size[1] / part.width};
    double share = preparation->crop_share ? preparation->crop_share : 1;
    /* A crop covers the whole input, and a letterbox fits inside it. */
    double ratio = preparation->fit == TERN_FIT_CROP ? fmax(ratios[0], ratios[1]) / share : fmin(ratios[0], ratios[1]);
    for (int axis = 0; axis < 2; axis++) {
        double scaled = preparation->fit == TERN_FIT_STRETCH ? size[axis] : nearbyint(window.extent[axis] * ratio);
        window.scaled[axis] = (int)fmin(fmax(scaled, 1), 1 << 30);
        if (preparation->fit != TERN_FIT_LETTERBOX_CORNER) {
            window.corner[axis] = (size[axis] - window.scaled[axis]) / 2;
        }
    }
    return window;
}

/* Folds the channels' order, any conversion to grey, and the normalisation into one affine map for each channel. */
static void set_channel_mix(tern_job *job, const tern_preparation *preparation, tern_pixel_format format,
                            tern_image_params *p) {
    static const float luma[] = {0.299F, 0.587F, 0.114F};
    static const float two_bytes[] = {1, 256, 0};
    for (int channel = 0; channel < p->channels; channel++) {
        float deviation = preparation->deviation[channel] ? preparation->deviation[channel] : 1;
        float gain = (preparation->scale ? preparation->scale : 1) / deviation;
        float *mix = p->mix[channel];
        float one_colour[3] = {0};
        one_colour[preparation->bgr ? 2 - channel : channel] = 1;
        const float *shares = p->channels == 1 ? luma : one_colour;
        if (format == TERN_PIXELS_GREY16) {
            shares = two_bytes;
        }
        for (int i = 0; i < 3; i++) {
            mix[i] = gain * shares[i];
        }
        mix[3] = -preparation->mean[channel] / deviation;
        p->padding[channel] = gain * preparation->padding + mix[3];
        REQUIRE(isfinite(gain) && isfinite(p->padding[channel]),
                "the scale, mean, deviation and padding must be finite");
    }
}

tern_image_params tern_image_params_for(tern_job *job, const tern_frame_layout *layout,
                                        const tern_preparation *preparation, const int *input) {
    bool is_known_layout =
        (unsigned)layout->format < TERN_COUNT(formats) && (unsigned)layout->colour_space <= TERN_BT2020_FULL;
    bool is_known_resize =
        (unsigned)preparation->shrinking <= TERN_SHRINK_ANTIALIASED && (unsigned)preparation->fit <= TERN_FIT_CROP;
    REQUIRE(is_known_layout && is_known_resize,
            "the format, colour space, fit or shrinking is not one of tern/vision.h");
    REQUIRE(tern_min(layout->width, layout->height) > 0 &&
                tern_max(layout->width, layout->height) <= TERN_MAX_FRAME_SIDE,
            "a frame is %dx%d, but its sides must be from 1 to %d", layout->width, layout->height, TERN_MAX_FRAME_SIDE);
    REQUIRE(preparation->crop_share >= 0 && preparation->crop_share <= 1, "crop_share must be from 0 to 1");
    tern_image_params p = {
        .size = {layout->height, layout->width}, .channels = input[0], .result_size = {input[1], input[2]}};
    p.is_antialiased = preparation->shrinking == TERN_SHRINK_ANTIALIASED;
    place_planes(job, layout, &p);
    set_colours(layout, &p);
    p.window = tern_fit_window(preparation, p.result_size, (tern_rectangle){0, 0, layout->width, layout->height});
    set_channel_mix(job, preparation, layout->format, &p);
    return p;
}

tern_preparation tern_preparation_at_depth(tern_preparation preparation, int from_bits, int to_bits) {
    float finer = (float)((1 << to_bits) - 1) / (float)((1 << from_bits) - 1);
    if (from_bits != to_bits) {
        preparation.scale = (preparation.scale ? preparation.scale : 1) / finer;
        preparation.padding *= finer;
    }
    return preparation;
}

tern_preparation tern_preparation_for(tern_preparation usual, tern_pixel_format format, tern_type type) {
    const float finer = (float)UINT16_MAX / UINT8_MAX;
    usual = tern_preparation_at_depth(usual, 8, format == TERN_PIXELS_GREY16 ? 16 : 8);
    if (tern_type_is_real(type)) {
        return usual;
    }
    float zero = type == TERN_INT8 ? 128 : 0;
    tern_preparation levels = {.fit = usual.fit,
                               .crop_share = usual.crop_share,
                               .padding = usual.padding,
                               .bgr = usual.bgr,
                               .mean = {zero, zero, zero},
                               .shrinking = usual.shrinking};
    if (format == TERN_PIXELS_GREY16 && tern_type_size(type) == 1) {
        levels.scale = 1 / finer;
    }
    return levels;
}

int tern_channel_axis(const tern_shape *shape) {
    if (shape->rank != 4 || tern_shape_elements(shape) == 0) {
        return 0;
    }
    for (int axis = 1; axis <= 3; axis += 2) { /* NCHW, and then NHWC. */
        if (shape->dims[axis] == 1 || shape->dims[axis] == 3) {
            return axis;
        }
    }
    return 0;
}

/* Adds the `image` node for one row of the batch. All of the row's buffers are one input, and another says where the
 * chosen one starts, and what to crop. A row that imports frames has a spare buffer, for a device that has to copy. */
static tern_frame_row add_row(tern_graph *graph, tern_port_role role, bool crops) {
    tern_job *job = graph->job;
    int buffers = role.buffer_count + (role.import_count > 0 ? 1 : 0);
    int64_t bytes = buffers * tern_round_up(role.image.bytes, TERN_FRAME_ALIGNMENT) + TERN_FRAME_ALIGNMENT;
    REQUIRE(bytes <= MOST_FRAME_BYTES, "%d buffers of %d bytes are past the limit of %d in all", buffers,
            role.image.bytes, MOST_FRAME_BYTES);
    int port = graph->input_count;
    tern_value *frames = tern_graph_own_input(graph, role, TERN_INT32, bytes / 4);
    tern_value *start = tern_graph_own_input(
        graph, (tern_port_role){.kind = TERN_PORT_FRAME_START, .frame = role.frame, .row = role.row}, TERN_INT32,
        crops ? 1 + TERN_WINDOW_WORDS : 1);
    return (tern_frame_row){port, TERN_EMIT(graph, TERN_OP_IMAGE, &(tern_params){.image = role.image}, frames, start)};
}

const tern_frame_layout *tern_layout_of(const tern_frame_input *input, int row) {
    return &input->layouts[input->layout_count > 1 ? row : 0];
}

tern_value *tern_images_as_input(tern_graph *graph, tern_value *const *images, tern_type type,
                                 const tern_shape *shape) {
    tern_value *result = tern_concat(graph, images, (int)shape->dims[0], 0);
    if (tern_channel_axis(shape) == 3) {
        result = tern_transpose(graph, result, TERN_CHANNELS_LAST);
    }
    if (!tern_type_is_real(type)) {
        result = tern_clip(graph, tern_unary(graph, TERN_FN_ROUND, result), (double)tern_type_lowest(type),
                           (double)tern_type_highest(type));
    }
    return tern_cast(graph, result, type);
}

tern_frames tern_add_frames(tern_graph *graph, const tern_vision *vision, int frame, tern_type type,
                            const tern_shape *shape) {
    tern_job *job = graph->job;
    const tern_frame_input *input = &vision->frames[frame];
    int axis = tern_channel_axis(shape);
    int batch = (int)shape->dims[0];
    int layouts = input->layout_count ? input->layout_count : 1;
    REQUIRE(axis, "its shape is %s, which is not a batch of images with 1 or 3 channels", tern_shape_text(shape).text);
    REQUIRE(input->layouts && (layouts == 1 || layouts == batch),
            "it needs one frame layout, or one for each of its %d rows", batch);
    REQUIRE(input->buffer_count >= 0 && input->buffer_count <= MOST_BUFFERS, "buffer_count must be from 0 to %d",
            MOST_BUFFERS);
    REQUIRE(input->import_count >= 0 && input->import_count <= MOST_BUFFERS, "import_count must be from 0 to %d",
            MOST_BUFFERS);
    int height_axis = axis == 1 ? 2 : 1;
    int size[] = {(int)shape->dims[axis], (int)shape->dims[height_axis], (int)shape->dims[height_axis + 1]};

    tern_frames frames = {.input = input, .rows = TERN_NEW(job, tern_frame_row, batch), .row_count = batch};
    tern_value **images = TERN_NEW(job, tern_value *, batch);
    graph->origin = TERN_FRAME_STEP;
    for (int row = 0; row < batch; row++) {
        tern_port_role role = {.kind = TERN_PORT_FRAMES,
                               .frame = frame,
                               .row = row,
                               .buffer_count = input->buffer_count ? input->buffer_count : 2,
                               .import_count = input->import_count};
        role.image = tern_image_params_for(job, tern_layout_of(input, row), &role.preparation, size);
        frames.rows[row] = add_row(graph, role, input->crops);
        images[row] = frames.rows[row].image;
    }
    frames.value = tern_images_as_input(graph, images, type, shape);
    return frames;
}

void tern_prepare_row(tern_graph *graph, const tern_frames *frames, int row, tern_preparation preparation) {
    tern_port_role *role = &graph->inputs[frames->rows[row].port].role;
    int size[] = {role->image.channels, role->image.result_size[0], role->image.result_size[1]};
    role->preparation = preparation;
    role->image = tern_image_params_for(graph->job, tern_layout_of(frames->input, row), &preparation, size);
    frames->rows[row].image->producer->params.image = role->image;
}
