/* Reads picture files and turns them upright by their EXIF orientation; and writes them, with stb_image_write. */
#include "picture.h"

#include "common/output.h"
#include "decoders.h"
#include <stb_image_write.h>
#include <stdlib.h>
#include <string.h>

/* Reads an unsigned integer of `size` bytes, or gives 0 if it lies past the end. */
static size_t number_at(tern_bytes bytes, size_t offset, size_t size, bool big_endian) {
    size_t number = 0;
    for (size_t i = 0; i < size && offset + size <= bytes.size; i++) {
        number = number << 8 | bytes.data[offset + (big_endian ? i : size - 1 - i)];
    }
    return number;
}

static bool has_at(tern_bytes bytes, size_t offset, const char *text, size_t size) {
    return offset + size <= bytes.size && memcmp(bytes.data + offset, text, size) == 0;
}

/* Returns the EXIF orientation, where 1 is upright. The data is a TIFF header, with the byte order and the offset of
 * a table. The table has a count, and then entries of 12 bytes:
 *
 *     tag (2) | type (2) | count (4) | value (4) */
static int orientation(tern_bytes exif) {
    enum { ENTRY_BYTES = 12, TYPE_AT = 2, VALUE_AT = 8, ORIENTATION = 0x112, TYPE_BYTE = 1, TYPE_SHORT = 3 };
    bool big_endian = has_at(exif, 0, "MM", 2);
    size_t table = number_at(exif, 4, 4, big_endian);
    size_t count = number_at(exif, table, 2, big_endian);
    for (size_t entry = table + 2; count--; entry += ENTRY_BYTES) {
        if (number_at(exif, entry, 2, big_endian) != ORIENTATION) {
            continue;
        }
        size_t type = number_at(exif, entry + TYPE_AT, 2, big_endian);
        size_t size = 4;
        if (type == TYPE_BYTE) {
            size = 1;
        }
        if (type == TYPE_SHORT) {
            size = 2;
        }
        return (int)number_at(exif, entry + VALUE_AT, size, big_endian);
    }
    return 1;
}

/* Returns the pixels flipped or transposed as the EXIF orientation says, and frees the old ones. */
static void *reorient(void *pixels, const picture *stored, size_t pixel_bytes, int tag) {
    bool swapped = tag >= 5;
    bool flip_x = tag == 2 || tag == 3 || tag >= 7;
    bool flip_y = tag == 3 || tag == 4 || tag == 6 || tag == 7;
    size_t width = (size_t)stored->width;
    size_t height = (size_t)stored->height;
    uint8_t *turned = allocate(width * height, pixel_bytes);
    for (size_t y = 0; y < height; y++) {
        for (size_t x = 0; x < width; x++) {
            size_t across = flip_x ? width - 1 - x : x;
            size_t down = flip_y ? height - 1 - y : y;
            size_t to = swapped ? across * height + down : down * width + across;
            memcpy(turned + to * pixel_bytes, (uint8_t *)pixels + (y * width + x) * pixel_bytes, pixel_bytes);
        }
    }
    free(pixels);
    return turned;
}

static picture upright(picture stored, int tag) {
    if (tag < 2 || tag > 8) {
        return stored;
    }
    bool swapped = tag >= 5;
    return (picture){.pixels = reorient(stored.pixels, &stored, 3, tag),
                     .width = swapped ? stored.height : stored.width,
                     .height = swapped ? stored.width : stored.height,
                     .depths = stored.depths ? reorient(stored.depths, &stored, sizeof *stored.depths, tag) : NULL};
}

static bool is_png(tern_bytes file) {
    return has_at(file, 0, "\x89PNG", 4);
}
static bool is_jpeg(tern_bytes file) {
    return has_at(file, 0, "\xff\xd8", 2);
}

tern_status read_picture(const char *path, picture *p, tern_error *error) {
    tern_bytes file;
    TERN_TRY(tern_file_map(path, &file, error));
    decoded d = {.problem = "it is not a JPEG or PNG picture"};
    bool is_whole = (is_png(file) && decode_png(file, &d)) || (is_jpeg(file) && decode_jpeg(file, &d));
    tern_file_unmap(file);
    if (is_whole) {
        *p = upright(d.picture, orientation(d.exif));
    } else {
        free_picture(&d.picture);
    }
    free((void *)d.exif.data);
    return is_whole ? TERN_OK : tern_fail(error, TERN_FILE_ERROR, "cannot read '%s': %s", path, d.problem);
}

void free_picture(picture *p) {
    free(p->pixels);
    free(p->depths);
    *p = (picture){0};
}

tern_frame_layout layout_of_picture(const picture *p) {
    return (tern_frame_layout){
        .format = p->depths ? TERN_PIXELS_GREY16 : TERN_PIXELS_RGB, .width = p->width, .height = p->height};
}

void copy_into_frame(const picture *p, uint8_t *frame, int frame_width) {
    const uint8_t *rows = p->depths ? (const uint8_t *)p->depths : p->pixels;
    size_t pixel_bytes = p->depths ? sizeof *p->depths : 3;
    size_t row_bytes = (size_t)p->width * pixel_bytes;
    for (size_t y = 0; y < (size_t)p->height; y++) {
        memcpy(frame + y * (size_t)frame_width * pixel_bytes, rows + y * row_bytes, row_bytes);
    }
}

bool is_picture_file(const char *path) {
    tern_bytes file;
    if (tern_file_map(path, &file, NULL) != TERN_OK) {
        return false;
    }
    bool is_picture = is_png(file) || is_jpeg(file);
    tern_file_unmap(file);
    return is_picture;
}

static bool ends_in(const char *path, const char *ending) {
    return strrchr(path, '.') && strcasecmp(strrchr(path, '.'), ending) == 0;
}

bool is_picture_name(const char *path) {
    return ends_in(path, ".png") || ends_in(path, ".jpg") || ends_in(path, ".jpeg");
}

bool is_png_name(const char *path) {
    if (!is_picture_name(path)) {
        quit(EXIT_BAD_USAGE, "'%s' must end in .png, .jpg or .jpeg", path);
    }
    return ends_in(path, ".png");
}

static void put_bytes(void *stream, void *data, int size) {
    fwrite(data, 1, (size_t)size, stream);
}

void write_picture(const char *path, const picture *p) {
    new_file file = begin_file(path);
    enum { CHANNELS = 3, JPEG_QUALITY = 90 };
    int succeeded =
        is_png_name(path)
            ? stbi_write_png_to_func(put_bytes, file.stream, p->width, p->height, CHANNELS, p->pixels, 0)
            : stbi_write_jpg_to_func(put_bytes, file.stream, p->width, p->height, CHANNELS, p->pixels, JPEG_QUALITY);
    if (!succeeded) {
        quit(EXIT_FAILED, "out of memory");
    }
    finish_file(file);
}
