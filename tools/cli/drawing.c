/* Draws boxes, labels, key points, masks and maps on an RGB picture. Every outline and letter is made of filled
 * rectangles, which are clipped to the picture. */
#include "drawing.h"

#include "common/output.h"
#include "vision/frames.h"
#include <math.h>
#include <stb_easy_font.h>
#include <string.h>

enum { LEFT, TOP, RIGHT, BOTTOM };

static void fill_rectangle(const picture *p, int64_t left, int64_t top, int64_t right, int64_t bottom,
                           const uint8_t *colour) {
    for (int64_t y = tern_max(top, 0); y < tern_min(bottom, p->height); y++) {
        for (int64_t x = tern_max(left, 0); x < tern_min(right, p->width); x++) {
            memcpy(p->pixels + 3 * (y * p->width + x), colour, 3);
        }
    }
}

/* The font is a list of rectangles, and has only ASCII. */
static void draw_label(const picture *p, int64_t left, int64_t top, int64_t zoom, char *text, const uint8_t *colour) {
    enum { HEIGHT = 12, MOST_RECTANGLES = 1024 };
    static struct {
        float x, y, z;
        uint8_t colour[4];
    } corners[MOST_RECTANGLES][4];
    for (char *c = text; *c; c++) {
        if ((unsigned char)*c > '~') {
            *c = '?';
        }
    }
    int64_t width = (stb_easy_font_width(text) + 3) * zoom;
    left = tern_min(left, p->width - width);
    top = top >= HEIGHT * zoom ? top - HEIGHT * zoom : top;
    fill_rectangle(p, left, top, left + width, top + HEIGHT * zoom, colour);
    for (int i = stb_easy_font_print(2, 2, text, NULL, corners, sizeof corners); i--;) {
        fill_rectangle(p, left + (int64_t)corners[i][0].x * zoom, top + (int64_t)corners[i][0].y * zoom,
                       left + (int64_t)corners[i][2].x * zoom, top + (int64_t)corners[i][2].y * zoom, (uint8_t[3]){0});
    }
}

static const uint8_t *colour_of(int64_t class_or_id) {
    static const uint8_t colours[][3] = {{0, 230, 118}, {255, 214, 0},   {64, 196, 255}, {255, 128, 171},
                                         {255, 145, 0}, {179, 136, 255}, {100, 255, 218}};
    return colours[(uint64_t)class_or_id % TERN_COUNT(colours)];
}

/* The scale of lines and text, so that they stay legible in a large picture. */
static int64_t zoom_for(const picture *p) {
    return 1 + tern_max(p->width, p->height) / 640;
}

/* Rounds a coordinate to a pixel. A NaN or a huge value becomes one that is outside any picture, but safe to compute
 * with. */
static int64_t pixel_at(float place) {
    return lroundf(fminf(fmaxf(place, -100), 2 * TERN_MAX_FRAME_SIDE));
}

static void draw_dot(const picture *p, float x, float y, int64_t radius, const uint8_t *colour) {
    fill_rectangle(p, pixel_at(x) - radius, pixel_at(y) - radius, pixel_at(x) + radius, pixel_at(y) + radius, colour);
}

/* Draws each side as a row of dots, about a pixel apart. */
static void draw_rotated(const picture *p, const tern_rotated_box *box, const uint8_t *colour) {
    int64_t dots = tern_max(pixel_at(fmaxf(box->width, box->height)), 1);
    float cos = cosf(box->angle);
    float sin = sinf(box->angle);
    for (int side = 0; side < 4; side++) {
        for (int64_t dot = 0; dot <= dots; dot++) {
            float position = (float)dot / (float)dots - 0.5F;
            float edge = side % 2 ? 0.5F : -0.5F;
            float along = box->width * (side < 2 ? position : edge);
            float across = box->height * (side < 2 ? edge : position);
            draw_dot(p, box->x + along * cos - across * sin, box->y + along * sin + across * cos, zoom_for(p), colour);
        }
    }
}

/* `rotated` may be NULL. The text is changed to suit the font. */
static void draw_box(const picture *p, const float *edges, const tern_rotated_box *rotated, char *text,
                     const uint8_t *colour) {
    int64_t line = 2 * zoom_for(p);
    int64_t box[4];
    for (int i = 0; i < 4; i++) {
        box[i] = tern_max(pixel_at(edges[i]), 0);
    }
    if (rotated) {
        draw_rotated(p, rotated, colour);
    } else {
        fill_rectangle(p, box[LEFT], box[TOP], box[RIGHT], box[TOP] + line, colour);
        fill_rectangle(p, box[LEFT], box[BOTTOM] - line, box[RIGHT], box[BOTTOM], colour);
        fill_rectangle(p, box[LEFT], box[TOP], box[LEFT] + line, box[BOTTOM], colour);
        fill_rectangle(p, box[RIGHT] - line, box[TOP], box[RIGHT], box[BOTTOM], colour);
    }
    draw_label(p, box[LEFT], box[TOP], zoom_for(p), text, colour);
}

void draw_detection(const picture *p, const tern_detection *detection, const tern_rotated_box *rotated,
                    const char *label) {
    char text[48] = "";
    tern_append(text, sizeof text, "%.40s %.0f%%", label, 100 * detection->score);
    draw_box(p, detection->box, rotated, text, colour_of(detection->class_index));
}

void draw_track(const picture *p, const tern_track *track, const char *label) {
    char text[64] = "";
    tern_append(text, sizeof text, "#%lld %.40s", (long long)track->id, label);
    draw_box(p, track->box, NULL, text, colour_of(track->id));
}

void draw_stretch_of_trail(const picture *p, const float *from, const float *to, int64_t id) {
    float across = to[0] - from[0];
    float down = to[1] - from[1];
    int64_t dots = tern_max(pixel_at(hypotf(across, down)), 1);
    for (int64_t dot = 0; dot <= dots; dot++) {
        float share = (float)dot / (float)dots;
        draw_dot(p, from[0] + share * across, from[1] + share * down, zoom_for(p), colour_of(id));
    }
}

void draw_key_points(const picture *p, const tern_key_point *points, int count, int class_index) {
    for (const tern_key_point *point = points; point < points + count; point++) {
        if (!(point->score > 0.5F)) {
            continue;
        }
        draw_dot(p, point->x, point->y, 4 * zoom_for(p), (uint8_t[3]){0});
        draw_dot(p, point->x, point->y, 3 * zoom_for(p), colour_of(class_index));
    }
}

static uint8_t *pixel_of(const picture *p, int64_t y, int64_t x) {
    return p->pixels + 3 * (y * p->width + x);
}

static void tint(uint8_t *pixel, int class_index) {
    for (int i = 0; i < 3; i++) {
        pixel[i] = (uint8_t)((pixel[i] + colour_of(class_index)[i]) / 2);
    }
}

void draw_mask(const picture *p, const uint8_t *mask, int pitch, int class_index) {
    for (int64_t y = 0; y < p->height; y++) {
        for (int64_t x = 0; x < p->width; x++) {
            if (mask[y * pitch + x]) {
                tint(pixel_of(p, y, x), class_index);
            }
        }
    }
}

void draw_classes(const picture *p, const float *classes, int pitch) {
    for (int64_t y = 0; y < p->height; y++) {
        for (int64_t x = 0; x < p->width; x++) {
            if (classes[y * pitch + x] >= 0) {
                tint(pixel_of(p, y, x), (int)pixel_at(classes[y * pitch + x]));
            }
        }
    }
}

static uint8_t level_of(float share) {
    return (uint8_t)lroundf(255 * fminf(fmaxf(share, 0), 1));
}

/* Colours the depths from black for the least, through red and yellow, to white. */
void draw_depths(const picture *p, const float *depths, int pitch, float least, float most) {
    for (int64_t y = 0; y < p->height; y++) {
        for (int64_t x = 0; x < p->width; x++) {
            for (int i = 0; i < 3; i++) {
                pixel_of(p, y, x)[i] = level_of(3 * (depths[y * pitch + x] - least) / (most - least) - (float)i);
            }
        }
    }
}

typedef struct conversion {
    const tern_frame_layout *layout;
    tern_image_params params;
} conversion;

static void find_params(tern_job *job, void *context) {
    conversion *c = context;
    tern_preparation plain =
        tern_preparation_for(tern_usual_preparation(TERN_HEAD_NONE), c->layout->format, TERN_FLOAT32);
    c->params = tern_image_params_for(job, c->layout, &plain, (int[]){3, c->layout->height, c->layout->width});
}

static void convert_pixel(const tern_image_params *f, const uint8_t *frame, int64_t y, int64_t x, uint8_t *pixel) {
    float components[3];
    float colours[3];
    for (int i = 0; i < 3; i++) {
        const tern_component *c = &f->components[i];
        const int64_t row = y >> c->row_shift;
        const int64_t column = x >> c->column_shift;
        components[i] = frame[c->offset + row * c->row_stride + column * c->step];
        colours[i] = components[i];
    }
    for (int i = 0; i < 3 && f->is_yuv; i++) {
        colours[i] = (components[0] - f->black) * f->luma_gain + (components[1] - 128) * f->chroma[i][0] +
                     (components[2] - 128) * f->chroma[i][1];
    }
    for (int i = 0; i < 3; i++) {
        pixel[i] = level_of(colours[0] * f->mix[i][0] + colours[1] * f->mix[i][1] + colours[2] * f->mix[i][2]);
    }
}

void draw_frame(const picture *p, const tern_frame_layout *layout, const uint8_t *frame) {
    tern_error error;
    tern_pool pool = {0};
    conversion c = {.layout = layout};
    check(tern_attempt(&pool, find_params, &c, &error), &error);
    tern_pool_free(&pool);
    for (int64_t y = 0; y < p->height; y++) {
        for (int64_t x = 0; x < p->width; x++) {
            convert_pixel(&c.params, frame, y, x, pixel_of(p, y, x));
        }
    }
}
