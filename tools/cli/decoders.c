/* Decodes JPEG with libjpeg and PNG with libpng. Their errors, and libjpeg's warnings of damage, leave by longjmp(). */
#include "decoders.h"

#include "common/output.h"
#include <png.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h> /* It needs stdio.h first. */

#include <jerror.h>

static _Noreturn void fail(decoded *d, const char *format, const char *cause) {
    snprintf(d->problem, sizeof d->problem, "it fails as a %s: %s", format, cause);
    longjmp(d->escape, 1);
}

static void start_picture(decoded *d, uint32_t width, uint32_t height, size_t pixel_bytes) {
    if (width > TERN_MAX_FRAME_SIDE || height > TERN_MAX_FRAME_SIDE) {
        snprintf(d->problem, sizeof d->problem, "it is %ux%u, and the limit is %d pixels a side", width, height,
                 TERN_MAX_FRAME_SIDE);
        longjmp(d->escape, 1);
    }
    d->picture =
        (picture){.pixels = allocate((size_t)width * height, pixel_bytes), .width = (int)width, .height = (int)height};
}

static tern_bytes copy_of(const uint8_t *data, size_t size) {
    return (tern_bytes){memcpy(allocate(size, 1), data, size), size};
}

/* ---- JPEG ---- */

static void fail_jpeg(j_common_ptr decoder) {
    char message[JMSG_LENGTH_MAX];
    decoder->err->format_message(decoder, message);
    fail(decoder->client_data, "JPEG", message);
}

/* Whether the bytes that libjpeg skipped before a marker were harmless. Some cameras pad a scan with zeros. A scan
 * whose own end was overwritten with zeros also leaves some over, but only after the decoder has made pixels of the
 * rest. So for padding, all of the zeros must have been skipped, but for the few that the decoder reads ahead. */
static bool skipped_only_padding(j_decompress_ptr decoder, size_t skipped) {
    enum { MARKER_BYTES = 2, MOST_READ_AHEAD = 16 };
    const decoded *d = decoder->client_data;
    const uint8_t *end = decoder->src->next_input_byte;
    if (skipped <= MOST_READ_AHEAD) {
        return true;
    }
    /* libjpeg's position is at the marker, or just past it. */
    if (end - d->file.data > MARKER_BYTES && end[-MARKER_BYTES] == 0xff) {
        end -= MARKER_BYTES;
    }
    size_t zeros = 0;
    while (end - zeros > d->file.data && *(end - zeros - 1) == 0) {
        zeros++;
    }
    return zeros >= skipped && zeros <= skipped + MOST_READ_AHEAD;
}

/* libjpeg only warns of most damage. A few warnings are about quirks of cameras, which lose nothing. */
static void judge_jpeg_message(j_common_ptr decoder, int level) {
    int code = decoder->err->msg_code;
    bool is_in_header = ((j_decompress_ptr)decoder)->input_scan_number == 0;
    bool is_padding =
        code == JWRN_EXTRANEOUS_DATA &&
        (is_in_header || skipped_only_padding((j_decompress_ptr)decoder, (size_t)decoder->err->msg_parm.i[0]));
    if (level < 0 && !is_padding && code != JWRN_JFIF_MAJOR && code != JWRN_NOT_SEQUENTIAL) {
        fail_jpeg(decoder);
    }
}

/* Converts in place. CMYK files store their inks inverted, so each colour is just a product. */
static void cmyk_to_rgb(const picture *p) {
    for (size_t i = 0; i < (size_t)p->width * (size_t)p->height; i++) {
        unsigned lightness = p->pixels[4 * i + 3];
        for (size_t colour = 0; colour < 3; colour++) {
            p->pixels[3 * i + colour] = (uint8_t)((p->pixels[4 * i + colour] * lightness + 127) / 255);
        }
    }
}

static void read_jpeg(j_decompress_ptr decoder, decoded *d) {
    static const char exif_mark[] = "Exif\0";
    jpeg_create_decompress(decoder);
    jpeg_mem_src(decoder, d->file.data, d->file.size);
    jpeg_save_markers(decoder, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(decoder, TRUE);

    bool is_cmyk = decoder->out_color_space == JCS_CMYK;
    size_t pixel_bytes = is_cmyk ? 4 : 3;
    start_picture(d, decoder->image_width, decoder->image_height, pixel_bytes);
    for (jpeg_saved_marker_ptr marker = decoder->marker_list; marker && !d->exif.size; marker = marker->next) {
        if (marker->data_length > sizeof exif_mark && memcmp(marker->data, exif_mark, sizeof exif_mark) == 0) {
            d->exif = copy_of(marker->data + sizeof exif_mark, marker->data_length - sizeof exif_mark);
        }
    }
    if (!is_cmyk) {
        decoder->out_color_space = JCS_RGB;
    }
    jpeg_start_decompress(decoder);
    while (decoder->output_scanline < decoder->output_height) {
        JSAMPROW row = d->picture.pixels + (size_t)decoder->output_scanline * decoder->output_width * pixel_bytes;
        jpeg_read_scanlines(decoder, &row, 1);
    }
    jpeg_finish_decompress(decoder);
    if (is_cmyk) {
        cmyk_to_rgb(&d->picture);
    }
}

bool decode_jpeg(tern_bytes file, decoded *d) {
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct *decoder = allocate(1, sizeof *decoder);
    *decoder = (struct jpeg_decompress_struct){.err = jpeg_std_error(&errors), .client_data = d};
    errors.error_exit = fail_jpeg;
    errors.emit_message = judge_jpeg_message;
    d->file = file;
    volatile bool is_whole = false;
    if (setjmp(d->escape) == 0) {
        read_jpeg(decoder, d);
        is_whole = true;
    }
    jpeg_destroy_decompress(decoder);
    free(decoder);
    return is_whole;
}

/* ---- PNG ---- */

static void fail_png(png_structp decoder, const char *message) {
    fail(png_get_error_ptr(decoder), "PNG", message);
}

/* Damage to the pixels fails a checksum, which is an error. Warnings are about metadata. */
static void ignore_png_warning(png_structp decoder, const char *message) {
    (void)decoder;
    (void)message;
}

static void take_png_bytes(png_structp decoder, png_bytep to, size_t size) {
    tern_bytes *rest = png_get_io_ptr(decoder);
    if (size > rest->size) {
        png_error(decoder, "the file is cut short");
    }
    memcpy(to, rest->data, size);
    *rest = (tern_bytes){rest->data + size, rest->size - size};
}

/* Fills the RGB picture, which results are drawn on, with the upper byte of each 16-bit value. */
static void show_depths(const picture *p) {
    for (size_t i = 0; i < (size_t)p->width * (size_t)p->height; i++) {
        memset(p->pixels + 3 * i, p->depths[i] >> 8, 3);
    }
}

static void read_png(png_structp decoder, png_infop info, decoded *d) {
    png_set_read_fn(decoder, &d->file, take_png_bytes);
    png_read_info(decoder, info);
    start_picture(d, png_get_image_width(decoder, info), png_get_image_height(decoder, info), 3);
    picture *p = &d->picture;
    bool is_grey = (png_get_color_type(decoder, info) & PNG_COLOR_MASK_COLOR) == 0;
    if (is_grey && png_get_bit_depth(decoder, info) == 16) {
        p->depths = allocate((size_t)p->width * (size_t)p->height, sizeof *p->depths);
        png_set_swap(decoder); /* To little-endian. */
    } else {
        png_set_expand(decoder);
        png_set_strip_16(decoder);
        png_set_gray_to_rgb(decoder);
    }
    png_set_strip_alpha(decoder);
    int passes = png_set_interlace_handling(decoder);
    png_read_update_info(decoder, info);
    uint8_t *rows = p->depths ? (uint8_t *)p->depths : p->pixels;
    for (int pass = 0; pass < passes; pass++) {
        for (size_t y = 0; y < (size_t)p->height; y++) {
            png_read_row(decoder, rows + y * png_get_rowbytes(decoder, info), NULL);
        }
    }
    png_read_end(decoder, info);
    if (p->depths) {
        show_depths(p);
    }

    png_uint_32 size;
    png_bytep exif;
    if (png_get_eXIf_1(decoder, info, &size, &exif)) {
        d->exif = copy_of(exif, size);
    }
}

bool decode_png(tern_bytes file, decoded *d) {
    png_structp decoder = png_create_read_struct(PNG_LIBPNG_VER_STRING, d, fail_png, ignore_png_warning);
    png_infop info = png_create_info_struct(decoder);
    if (!info) {
        quit(EXIT_FAILED, "out of memory");
    }
    d->file = file;
    volatile bool is_whole = false;
    if (setjmp(d->escape) == 0) {
        read_png(decoder, info, d);
        is_whole = true;
    }
    png_destroy_read_struct(&decoder, &info, NULL);
    return is_whole;
}
