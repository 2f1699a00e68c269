/* Labelled boxes on a picture. */
#include "base/error.h"
#include "picture.h"
#include <stb_easy_font.h>
#include <string.h>

static void fill(const picture *p, int64_t left, int64_t top, int64_t right, int64_t bottom, const uint8_t *colour) {
    for (int64_t y = tern_max(top, 0); y < tern_min(bottom, p->height); y++)
        for (int64_t x = tern_max(left, 0); x < tern_min(right, p->width); x++)
            memcpy(p->pixels + 3 * (y * p->width + x), colour, 3);
}

/* The font is a list of rectangles, and has only ASCII. */
static void draw_label(const picture *p, int64_t left, int64_t top, int64_t zoom, char *text, const uint8_t *colour) {
    enum { HEIGHT = 12, MOST_RECTANGLES = 1024 };
    static struct {
        float x, y, z;
        uint8_t colour[4];
    } corners[MOST_RECTANGLES][4];
    for (char *c = text; *c; c++)
        if ((unsigned char)*c > '~') *c = '?';
    int64_t width = (stb_easy_font_width(text) + 3) * zoom;
    left = tern_min(left, p->width - width);
    top = top >= HEIGHT * zoom ? top - HEIGHT * zoom : top;
    fill(p, left, top, left + width, top + HEIGHT * zoom, colour);
    for (int i = stb_easy_font_print(2, 2, text, NULL, corners, sizeof corners); i--;)
        fill(p, left + (int64_t)corners[i][0].x * zoom, top + (int64_t)corners[i][0].y * zoom,
             left + (int64_t)corners[i][2].x * zoom, top + (int64_t)corners[i][2].y * zoom, (uint8_t[3]){0});
}

void draw_detection(const picture *p, const tern_detection *detection, const char *label) {
    static const uint8_t colours[][3] = {{0, 230, 118}, {255, 214, 0},   {64, 196, 255}, {255, 128, 171},
                                         {255, 145, 0}, {179, 136, 255}, {100, 255, 218}};
    const uint8_t *colour = colours[(unsigned)detection->class_index % TERN_COUNT(colours)];
    int64_t zoom = 1 + tern_max(p->width, p->height) / 640;
    int64_t line = 2 * zoom;
    int64_t box[4];
    for (int i = 0; i < 4; i++) box[i] = detection->box[i] > 0 ? (int64_t)(detection->box[i] + 0.5F) : 0;
    fill(p, box[0], box[1], box[2], box[1] + line, colour);
    fill(p, box[0], box[3] - line, box[2], box[3], colour);
    fill(p, box[0], box[1], box[0] + line, box[3], colour);
    fill(p, box[2] - line, box[1], box[2], box[3], colour);
    char text[48] = "";
    tern_append(text, sizeof text, "%.40s %.0f%%", label, 100 * detection->score);
    draw_label(p, box[0], box[1], zoom, text, colour);
}
