/* Picture files. Failures quit. */
#ifndef TERN_CLI_PICTURE_H
#define TERN_CLI_PICTURE_H

#include "tern/vision.h"

/* Rows of RGB bytes, with no gaps. */
typedef struct picture {
    uint8_t *pixels;
    int width, height;
} picture;

/* A JPEG or PNG, turned upright by its EXIF tag. Alpha is dropped. */
picture read_picture(const char *path);

bool is_picture_name(const char *path);

/* Quits unless the name ends in .png, .jpg or .jpeg. Returns whether it is the first. */
bool is_png_name(const char *path);
void write_picture(const char *path, const picture *p);

#endif
