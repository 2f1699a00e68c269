/* Picture files. A failure to write one quits. */
#ifndef TERN_CLI_PICTURE_H
#define TERN_CLI_PICTURE_H

#include "tern/vision.h"

typedef struct picture {
    uint8_t *pixels; /* Rows of RGB bytes, with no gaps. */
    int width, height;
    uint16_t *depths; /* All the bits of a 16-bit grey picture, likewise; otherwise NULL. */
} picture;

/* A JPEG or PNG, turned upright by its EXIF tag. Alpha is dropped. */
tern_status read_picture(const char *path, picture *p, tern_error *error);
void free_picture(picture *p);

/* Of a frame that just holds the picture. */
tern_frame_layout layout_of_picture(const picture *p);

/* Into the corner of a frame of its format. */
void copy_into_frame(const picture *p, uint8_t *frame, int frame_width);

/* By its first bytes. */
bool is_picture_file(const char *path);

/* Whether write_picture() takes the name. */
bool is_picture_name(const char *path);

/* Quits unless the name ends in .png, .jpg or .jpeg. Returns whether it is the first. */
bool is_png_name(const char *path);
void write_picture(const char *path, const picture *p);

#endif
