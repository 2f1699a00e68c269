#include "picture.h"

#include "decoders.h"
#include "output.h"
#include <stb_image_write.h>
#include <stdlib.h>
#include <string.h>

/* 0 past the end. */
static size_t number_at(tern_bytes bytes, size_t offset, size_t size, bool big_endian) {
    size_t number = 0;
    for (size_t i = 0; i < size && offset + size <= bytes.size; i++)
        number = number << 8 | bytes.data[offset + (big_endian ? i : size - 1 - i)];
    return number;
}

static bool has_at(tern_bytes bytes, size_t offset, const char *text, size_t size) {
    return offset + size <= bytes.size && memcmp(bytes.data + offset, text, size) == 0;
}

/* EXIF data is a table of entries, each with a tag, a type, a count and a value. */
static int orientation(tern_bytes exif) {
    enum { ENTRY_BYTES = 12, TYPE_AT = 2, VALUE_AT = 8, ORIENTATION = 0x112, TYPE_BYTE = 1, TYPE_SHORT = 3 };
    bool big = has_at(exif, 0, "MM", 2);
    size_t table = number_at(exif, 4, 4, big);
    size_t count = number_at(exif, table, 2, big);
    for (size_t entry = table + 2; count--; entry += ENTRY_BYTES) {
        if (number_at(exif, entry, 2, big) != ORIENTATION) continue;
        size_t type = number_at(exif, entry + TYPE_AT, 2, big), size = 4;
        if (type == TYPE_BYTE) size = 1;
        if (type == TYPE_SHORT) size = 2;
        return (int)number_at(exif, entry + VALUE_AT, size, big);
    }
    return 1;
}

static picture upright(picture stored, int tag) {
    if (tag < 2 || tag > 8) return stored;
    bool swapped = tag >= 5, flip_x = tag == 2 || tag == 3 || tag >= 7,
         flip_y = tag == 3 || tag == 4 || tag == 6 || tag == 7;
    picture p = {allocate((size_t)stored.width * (size_t)stored.height, 3), swapped ? stored.height : stored.width,
                 swapped ? stored.width : stored.height};
    for (int64_t y = 0; y < stored.height; y++) {
        for (int64_t x = 0; x < stored.width; x++) {
            int64_t across = flip_x ? stored.width - 1 - x : x;
            int64_t down = flip_y ? stored.height - 1 - y : y;
            memcpy(p.pixels + 3 * (swapped ? across * p.width + down : down * p.width + across),
                   stored.pixels + 3 * (y * stored.width + x), 3);
        }
    }
    free(stored.pixels);
    return p;
}

picture read_picture(const char *path) {
    tern_bytes file;
    tern_error error;
    check(tern_file_map(path, &file, &error), &error);
    bool is_png = has_at(file, 0, "\x89PNG", 4);
    if (!is_png && !has_at(file, 0, "\xff\xd8", 2))
        quit(EXIT_FAILED, "cannot read '%s': it is not a JPEG or PNG picture", path);
    decoded d = is_png ? decode_png(path, file) : decode_jpeg(path, file);
    tern_file_unmap(file);
    return upright(d.picture, orientation(d.exif));
}

static bool ends_in(const char *path, const char *ending) {
    return strrchr(path, '.') && strcasecmp(strrchr(path, '.'), ending) == 0;
}

bool is_picture_name(const char *path) {
    return ends_in(path, ".png") || ends_in(path, ".jpg") || ends_in(path, ".jpeg");
}

bool is_png_name(const char *path) {
    if (!is_picture_name(path)) quit(EXIT_BAD_USAGE, "'%s' must end in .png, .jpg or .jpeg", path);
    return ends_in(path, ".png");
}

static void put_bytes(void *stream, void *data, int size) { fwrite(data, 1, (size_t)size, stream); }

void write_picture(const char *path, const picture *p) {
    new_file file = begin_file(path);
    if (!(is_png_name(path) ? stbi_write_png_to_func(put_bytes, file.stream, p->width, p->height, 3, p->pixels, 0)
                            : stbi_write_jpg_to_func(put_bytes, file.stream, p->width, p->height, 3, p->pixels, 90)))
        quit(EXIT_FAILED, "out of memory");
    finish_file(file);
}
