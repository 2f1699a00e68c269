#include "decoders.h"

#include "output.h"
#include <png.h>
#include <string.h>

#include <jpeglib.h> /* It needs stdio.h first. */

#include <jerror.h>

static picture new_picture(const char *path, uint32_t width, uint32_t height, size_t pixel_bytes) {
    if (width > TERN_MAX_FRAME_SIDE || height > TERN_MAX_FRAME_SIDE)
        quit(EXIT_FAILED, "cannot read '%s': it is %ux%u, and the limit is %d pixels a side", path, width, height,
             TERN_MAX_FRAME_SIDE);
    return (picture){allocate((size_t)width * height, pixel_bytes), (int)width, (int)height};
}

static tern_bytes copy_of(const uint8_t *data, size_t size) {
    return (tern_bytes){memcpy(allocate(size, 1), data, size), size};
}

/* ---- JPEG ---- */

static void fail_jpeg(j_common_ptr decoder) {
    char message[JMSG_LENGTH_MAX];
    decoder->err->format_message(decoder, message);
    quit(EXIT_FAILED, "cannot read '%s' as a JPEG: %s", (const char *)decoder->client_data, message);
}

/* libjpeg only warns of most damage. A few warnings are about quirks of cameras, which lose nothing. */
static void judge_jpeg_message(j_common_ptr decoder, int level) {
    enum { MOST_PADDING_BYTES = 16 };
    int code = decoder->err->msg_code;
    bool is_in_header = ((j_decompress_ptr)decoder)->input_scan_number == 0;
    bool is_padding =
        code == JWRN_EXTRANEOUS_DATA && (is_in_header || decoder->err->msg_parm.i[0] <= MOST_PADDING_BYTES);
    if (level < 0 && !is_padding && code != JWRN_JFIF_MAJOR && code != JWRN_NOT_SEQUENTIAL) fail_jpeg(decoder);
}

/* Files store their inks inverted. */
static void cmyk_to_rgb(const picture *p) {
    for (size_t i = 0; i < (size_t)p->width * (size_t)p->height; i++) {
        unsigned lightness = p->pixels[4 * i + 3];
        for (size_t colour = 0; colour < 3; colour++)
            p->pixels[3 * i + colour] = (uint8_t)((p->pixels[4 * i + colour] * lightness + 127) / 255);
    }
}

decoded decode_jpeg(const char *path, tern_bytes file) {
    static const char exif_mark[] = "Exif\0";
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct decoder = {.err = jpeg_std_error(&errors), .client_data = (void *)path};
    errors.error_exit = fail_jpeg;
    errors.emit_message = judge_jpeg_message;
    jpeg_create_decompress(&decoder);
    jpeg_mem_src(&decoder, file.data, file.size);
    jpeg_save_markers(&decoder, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(&decoder, TRUE);

    bool is_cmyk = decoder.out_color_space == JCS_CMYK;
    size_t pixel_bytes = is_cmyk ? 4 : 3;
    decoded d = {.picture = new_picture(path, decoder.image_width, decoder.image_height, pixel_bytes)};
    for (jpeg_saved_marker_ptr marker = decoder.marker_list; marker && !d.exif.size; marker = marker->next)
        if (marker->data_length > sizeof exif_mark && memcmp(marker->data, exif_mark, sizeof exif_mark) == 0)
            d.exif = copy_of(marker->data + sizeof exif_mark, marker->data_length - sizeof exif_mark);
    if (!is_cmyk) decoder.out_color_space = JCS_RGB;
    jpeg_start_decompress(&decoder);
    while (decoder.output_scanline < decoder.output_height) {
        JSAMPROW row = d.picture.pixels + (size_t)decoder.output_scanline * decoder.output_width * pixel_bytes;
        jpeg_read_scanlines(&decoder, &row, 1);
    }
    jpeg_finish_decompress(&decoder);
    jpeg_destroy_decompress(&decoder);
    if (is_cmyk) cmyk_to_rgb(&d.picture);
    return d;
}

/* ---- PNG ---- */

static void fail_png(png_structp decoder, const char *message) {
    quit(EXIT_FAILED, "cannot read '%s' as a PNG: %s", (const char *)png_get_error_ptr(decoder), message);
}

/* Damage to the pixels fails a checksum, which is an error. Warnings are about metadata. */
static void ignore_png_warning(png_structp decoder, const char *message) {
    (void)decoder;
    (void)message;
}

static void take_png_bytes(png_structp decoder, png_bytep to, size_t size) {
    tern_bytes *rest = png_get_io_ptr(decoder);
    if (size > rest->size) png_error(decoder, "the file is cut short");
    memcpy(to, rest->data, size);
    *rest = (tern_bytes){rest->data + size, rest->size - size};
}

decoded decode_png(const char *path, tern_bytes file) {
    png_structp decoder = png_create_read_struct(PNG_LIBPNG_VER_STRING, (void *)path, fail_png, ignore_png_warning);
    png_infop info = png_create_info_struct(decoder);
    if (!info) quit(EXIT_FAILED, "out of memory");
    png_set_read_fn(decoder, &file, take_png_bytes);
    png_read_info(decoder, info);
    decoded d = {.picture =
                     new_picture(path, png_get_image_width(decoder, info), png_get_image_height(decoder, info), 3)};
    png_set_expand(decoder);
    png_set_strip_16(decoder);
    png_set_strip_alpha(decoder);
    png_set_gray_to_rgb(decoder);
    int passes = png_set_interlace_handling(decoder);
    png_read_update_info(decoder, info);
    for (int pass = 0; pass < passes; pass++)
        for (int64_t y = 0; y < d.picture.height; y++)
            png_read_row(decoder, d.picture.pixels + 3 * y * d.picture.width, NULL);
    png_read_end(decoder, info);

    png_uint_32 size;
    png_bytep exif;
    if (png_get_eXIf_1(decoder, info, &size, &exif)) d.exif = copy_of(exif, size);
    png_destroy_read_struct(&decoder, &info, NULL);
    return d;
}
