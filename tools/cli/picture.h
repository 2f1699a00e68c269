/* Picture files. A failure to write one quits. */
#ifndef TERN_CLI_PICTURE_H
#define TERN_CLI_PICTURE_H

#include "tern/vision.h"

typedef struct picture {
    uint8_t *pixels; /* Rows of RGB bytes, with no gaps. */
    int width;
    int height;
    uint16_t *depths; /* A 16-bit grey picture at full precision; otherwise NULL. */
} picture;

/* Reads a JPEG or PNG, and turns it upright by its EXIF tag. Alpha is dropped. */
tern_status read_picture(const char *path, picture *p, tern_error *error);
void free_picture(picture *p);

/* The layout of a frame that just holds the picture. */
tern_frame_layout layout_of_picture(const picture *p);

/* Copies the picture into the top left corner of a frame of its format. */
void copy_into_frame(const picture *p, uint8_t *frame, int frame_width);

/* Whether the file starts as a JPEG or a PNG does. */
bool is_picture_file(const char *path);

/* Whether write_picture() takes the name. */
bool is_picture_name(const char *path);

/* Quits unless the name ends in .png, .jpg or .jpeg. Returns whether it is the first. */
bool is_png_name(const char *path);
void write_picture(const char *path, const picture *p);

#endif
