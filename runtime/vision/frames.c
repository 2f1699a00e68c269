#include "vision/frames.h"

#include <math.h>

#define REQUIRE(condition, ...) ((condition) ? (void)0 : tern_stop(job, TERN_INVALID_ARGUMENT, __VA_ARGS__))

enum { MOST_BUFFERS = 32, MOST_FRAME_BYTES = 1 << 30 };

/* Where each of a pixel's three components lies. */
static const struct format {
    int planes;
    struct {
        int plane, offset, step, column_shift, row_shift;
    } components[3];
} formats[] = {[TERN_PIXELS_RGB] = {1, {{0, 0, 3, 0, 0}, {0, 1, 3, 0, 0}, {0, 2, 3, 0, 0}}},
               [TERN_PIXELS_BGR] = {1, {{0, 2, 3, 0, 0}, {0, 1, 3, 0, 0}, {0, 0, 3, 0, 0}}},
               [TERN_PIXELS_RGBA] = {1, {{0, 0, 4, 0, 0}, {0, 1, 4, 0, 0}, {0, 2, 4, 0, 0}}},
               [TERN_PIXELS_BGRA] = {1, {{0, 2, 4, 0, 0}, {0, 1, 4, 0, 0}, {0, 0, 4, 0, 0}}},
               [TERN_PIXELS_GREY] = {1, {{0, 0, 1, 0, 0}, {0, 0, 1, 0, 0}, {0, 0, 1, 0, 0}}},
               [TERN_PIXELS_NV12] = {2, {{0, 0, 1, 0, 0}, {1, 0, 2, 1, 1}, {1, 1, 2, 1, 1}}},
               [TERN_PIXELS_I420] = {3, {{0, 0, 1, 0, 0}, {1, 0, 1, 1, 1}, {2, 0, 1, 1, 1}}},
               [TERN_PIXELS_YUYV] = {1, {{0, 0, 2, 0, 0}, {0, 1, 4, 1, 0}, {0, 3, 4, 1, 0}}},
               [TERN_PIXELS_UYVY] = {1, {{0, 1, 2, 0, 0}, {0, 0, 4, 1, 0}, {0, 2, 4, 1, 0}}}};

static void place_planes(tern_job *job, const tern_frame_layout *layout, tern_image_params *p) {
    const struct format *format = &formats[layout->format];
    int64_t end = 0, bytes = 0;
    for (int plane = 0; plane < format->planes; plane++) {
        int last = format->planes == 1 ? 2 : plane; /* A component that spans the plane. */
        int64_t row_bytes =
            tern_divide_up(layout->width, 1 << format->components[last].column_shift) * format->components[last].step;
        int64_t rows = tern_divide_up(layout->height, 1 << format->components[last].row_shift);
        REQUIRE(layout->strides[plane] <= MOST_FRAME_BYTES && layout->offsets[plane] <= MOST_FRAME_BYTES,
                "a frame may take at most %d bytes", MOST_FRAME_BYTES);
        int64_t usual = tern_max(row_bytes, tern_divide_up((int64_t)layout->strides[0], format->planes == 3 ? 2 : 1));
        int64_t stride = layout->strides[plane] ? (int64_t)layout->strides[plane] : usual;
        int64_t offset = layout->offsets[plane] ? (int64_t)layout->offsets[plane] : end;
        REQUIRE(stride >= row_bytes, "the stride of plane %d is %lld bytes, but a row of %d pixels takes %lld", plane,
                (long long)stride, layout->width, (long long)row_bytes);
        end = offset + rows * stride;
        bytes = tern_max(bytes, end);
        REQUIRE(bytes <= MOST_FRAME_BYTES && layout->size <= MOST_FRAME_BYTES, "a frame may take at most %d bytes",
                MOST_FRAME_BYTES);
        for (int i = 0; i < 3; i++)
            if (format->components[i].plane == plane)
                p->components[i] = (tern_component){(int)offset + format->components[i].offset, (int)stride,
                                                    format->components[i].step, format->components[i].column_shift,
                                                    format->components[i].row_shift};
    }
    p->bytes = (int)tern_max(bytes, (int64_t)layout->size);
}

static void set_colours(const tern_frame_layout *layout, tern_image_params *p) {
    p->is_yuv = layout->format >= TERN_PIXELS_NV12;
    if (!p->is_yuv) return;
    bool limited = layout->colour_space <= TERN_BT709,
         bt709 = layout->colour_space == TERN_BT709 || layout->colour_space == TERN_BT709_FULL;
    double red = bt709 ? 0.2126 : 0.299;
    double blue = bt709 ? 0.0722 : 0.114;
    double green = 1 - red - blue;
    double chroma = limited ? 2 * 255.0 / 224 : 2;
    p->black = limited ? 16 : 0;
    p->luma_gain = limited ? 255.0F / 219 : 1;
    p->chroma[0][1] = (float)(chroma * (1 - red));
    p->chroma[1][0] = (float)(-chroma * (1 - blue) * blue / green);
    p->chroma[1][1] = (float)(-chroma * (1 - red) * red / green);
    p->chroma[2][0] = (float)(chroma * (1 - blue));
}

static void set_fit(const tern_preparation *preparation, tern_image_params *p) {
    double ratios[] = {(double)p->result_size[0] / p->size[0], (double)p->result_size[1] / p->size[1]};
    double share = preparation->crop_share ? preparation->crop_share : 1;
    double ratio = preparation->fit == TERN_FIT_CROP ? fmax(ratios[0], ratios[1]) / share : fmin(ratios[0], ratios[1]);
    for (int axis = 0; axis < 2; axis++) {
        double scaled = preparation->fit == TERN_FIT_STRETCH ? p->result_size[axis] : nearbyint(p->size[axis] * ratio);
        p->scaled[axis] = (int)fmin(fmax(scaled, 1), 1 << 30);
        p->corner[axis] =
            preparation->fit == TERN_FIT_LETTERBOX_CORNER ? 0 : (p->result_size[axis] - p->scaled[axis]) / 2;
        p->step[axis] = (float)((double)p->size[axis] / p->scaled[axis]);
    }
}

static void set_levels(tern_job *job, const tern_preparation *preparation, tern_image_params *p) {
    static const float luma[] = {0.299F, 0.587F, 0.114F};
    for (int channel = 0; channel < p->channels; channel++) {
        float deviation = preparation->deviation[channel] ? preparation->deviation[channel] : 1;
        float gain = (preparation->scale ? preparation->scale : 1) / deviation;
        float *mix = p->mix[channel];
        for (int i = 0; i < 3; i++)
            mix[i] = gain * (p->channels == 1 ? luma[i] : (float)(i == (preparation->bgr ? 2 - channel : channel)));
        mix[3] = -preparation->mean[channel] / deviation;
        p->padding[channel] = gain * preparation->padding + mix[3];
        REQUIRE(isfinite(gain) && isfinite(p->padding[channel]),
                "the scale, mean, deviation and padding must be finite");
    }
}

tern_image_params tern_image_params_for(tern_job *job, const tern_frame_layout *layout,
                                        const tern_preparation *preparation, const int *input) {
    REQUIRE((unsigned)layout->format < TERN_COUNT(formats) && (unsigned)layout->colour_space <= TERN_BT709_FULL &&
                (unsigned)preparation->fit <= TERN_FIT_CROP,
            "the format, colour space or fit is not one of tern/vision.h");
    REQUIRE(tern_min(layout->width, layout->height) > 0 &&
                tern_max(layout->width, layout->height) <= TERN_MAX_FRAME_SIDE,
            "a frame is %dx%d, but its sides must be from 1 to %d", layout->width, layout->height, TERN_MAX_FRAME_SIDE);
    REQUIRE(preparation->crop_share >= 0 && preparation->crop_share <= 1, "crop_share must be from 0 to 1");
    tern_image_params p = {
        .size = {layout->height, layout->width}, .channels = input[0], .result_size = {input[1], input[2]}};
    place_planes(job, layout, &p);
    set_colours(layout, &p);
    set_fit(preparation, &p);
    set_levels(job, preparation, &p);
    return p;
}

tern_preparation tern_usual_preparation(tern_head_family family) {
    switch (family) {
    case TERN_HEAD_NONE: return (tern_preparation){.scale = 1.0F / 255};
    case TERN_HEAD_YOLOX: return (tern_preparation){.fit = TERN_FIT_LETTERBOX_CORNER, .padding = 114, .bgr = true};
    case TERN_HEAD_CENTERNET:
        return (tern_preparation){.fit = TERN_FIT_LETTERBOX,
                                  .bgr = true,
                                  .scale = 1.0F / 255,
                                  .mean = {0.408F, 0.447F, 0.470F},
                                  .deviation = {0.289F, 0.274F, 0.278F}};
    default: return (tern_preparation){.fit = TERN_FIT_LETTERBOX, .padding = 114, .scale = 1.0F / 255};
    }
}

tern_preparation tern_preparation_for_type(tern_preparation usual, tern_type type) {
    if (tern_type_is_real(type)) return usual;
    float zero = type == TERN_INT8 ? 128 : 0;
    return (tern_preparation){usual.fit, usual.crop_share, usual.padding, usual.bgr, .mean = {zero, zero, zero}};
}

int tern_channel_axis(const tern_shape *shape) {
    for (int axis = 1; axis <= 3 && shape->rank == 4 && tern_shape_elements(shape); axis += 2)
        if (shape->dims[axis] == 1 || shape->dims[axis] == 3) return axis;
    return 0;
}

/* All of a row's buffers are one input, and another says where the chosen one starts. */
static tern_value *add_row(tern_graph *graph, tern_port_role role, const tern_image_params *params) {
    tern_job *job = graph->job;
    int64_t bytes = role.buffer_count * tern_round_up(params->bytes, TERN_FRAME_ALIGNMENT) + TERN_FRAME_ALIGNMENT;
    REQUIRE(bytes <= MOST_FRAME_BYTES, "%d buffers of %d bytes are past the limit of %d in all", role.buffer_count,
            params->bytes, MOST_FRAME_BYTES);
    role.frame_bytes = params->bytes;
    tern_value *frames = tern_graph_own_input(graph, role, TERN_INT32, bytes / 4);
    tern_value *start = tern_graph_own_input(graph, (tern_port_role){.kind = TERN_PORT_FRAME_START}, TERN_INT32, 1);
    return TERN_EMIT(graph, TERN_OP_IMAGE, &(tern_params){.image = *params}, frames, start);
}

tern_value *tern_add_frames(tern_graph *graph, const tern_vision *vision, int frame, tern_type type,
                            const tern_shape *shape, const tern_image_params **rows) {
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
    tern_preparation preparation = input->preparation
                                       ? *input->preparation
                                       : tern_preparation_for_type(tern_usual_preparation(vision->head.family), type);
    int size[] = {(int)shape->dims[axis], (int)shape->dims[axis == 1 ? 2 : 1], (int)shape->dims[axis == 1 ? 3 : 2]};

    tern_image_params *params = TERN_NEW(job, tern_image_params, batch);
    tern_value **images = TERN_NEW(job, tern_value *, batch);
    graph->origin = TERN_FRAME_STEP;
    for (int row = 0; row < batch; row++) {
        params[row] = tern_image_params_for(job, &input->layouts[row % layouts], &preparation, size);
        tern_port_role role = {.kind = TERN_PORT_FRAMES,
                               .frame = frame,
                               .row = row,
                               .buffer_count = input->buffer_count ? input->buffer_count : 2};
        images[row] = add_row(graph, role, &params[row]);
    }
    *rows = params;
    tern_value *result = tern_concat(graph, images, batch, 0);
    if (axis == 3) result = tern_transpose(graph, result, TERN_CHANNELS_LAST);
    if (!tern_type_is_real(type))
        result = tern_clip(graph, tern_unary(graph, TERN_FN_ROUND, result), (double)tern_type_lowest(type),
                           (double)tern_type_highest(type));
    return tern_cast(graph, result, type);
}
