/* Copies an ONNX file with new metadata_props. A protobuf message is just a run of fields, in any order, so an entry
 * is replaced by cutting out its bytes and adding new ones at the end of the file:
 *
 *     tag 14 | length | tag 1 | length | key | tag 2 | length | value
 *
 * Each tag is one byte, and each length is a varint. */
#include "metadata.h"

#include "common/output.h"
#include "onnx/file/model.h"
#include "onnx/file/wire.h"
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

enum { METADATA_FIELD = 14, KEY_FIELD = 1, VALUE_FIELD = 2, LENGTH_DELIMITED = 2, CONTINUATION_BIT = 0x80 };

typedef struct copying {
    tern_bytes file;
    const metadata_entry *entries;
    int count;
    FILE *stream;
} copying;

static size_t varint_size(size_t number) {
    return number < CONTINUATION_BIT ? 1 : 1 + varint_size(number >> 7);
}

static size_t field_size(size_t length) {
    return 1 + varint_size(length) + length;
}

static void start_field(FILE *stream, int number, size_t length) {
    fputc(number << 3 | LENGTH_DELIMITED, stream);
    for (; length >= CONTINUATION_BIT; length >>= 7) {
        fputc((int)(length % CONTINUATION_BIT) | CONTINUATION_BIT, stream);
    }
    fputc((int)length, stream);
}

static void write_entry(FILE *stream, const metadata_entry *entry) {
    start_field(stream, METADATA_FIELD, field_size(strlen(entry->key)) + field_size(strlen(entry->value)));
    start_field(stream, KEY_FIELD, strlen(entry->key));
    fputs(entry->key, stream);
    start_field(stream, VALUE_FIELD, strlen(entry->value));
    fputs(entry->value, stream);
}

/* Finds a field's tag by walking back over its length. Every byte of a varint but the last has its top bit set, and
 * the one-byte tag does not. */
static const uint8_t *start_of_field(tern_bytes contents) {
    const uint8_t *tag = contents.data - 2;
    while (*tag >= CONTINUATION_BIT) {
        tag--;
    }
    return tag;
}

static bool is_replaced(const copying *c, const char *key) {
    for (int i = 0; i < c->count; i++) {
        if (strcmp(c->entries[i].key, key) == 0) {
            return true;
        }
    }
    return false;
}

static void copy(tern_job *job, void *context) {
    const copying *c = context;
    int old_count;
    const tern_bytes *old = tern_wire_messages(job, c->file, METADATA_FIELD, &old_count);
    const uint8_t *next = c->file.data;
    for (int i = 0; i < old_count; i++) {
        if (is_replaced(c, tern_wire_text(job, old[i], KEY_FIELD))) {
            fwrite(next, 1, (size_t)(start_of_field(old[i]) - next), c->stream);
            next = old[i].data + old[i].size;
        }
    }
    fwrite(next, 1, (size_t)(c->file.data + c->file.size - next), c->stream);
    for (int i = 0; i < c->count; i++) {
        write_entry(c->stream, &c->entries[i]);
    }
}

static bool share_a_folder(const char *one, const char *other) {
    struct stat a;
    struct stat b;
    return stat(dirname(format_text("%s", one)), &a) == 0 && stat(dirname(format_text("%s", other)), &b) == 0 &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

void write_with_metadata(const tern_model *model, const metadata_entry *entries, int count, const char *path) {
    if (model->mapping_count > 1 && !share_a_folder(model->path, path)) {
        quit(EXIT_BAD_USAGE, "the model keeps its weights in '%s', so write the copy into the same folder",
             model->mappings[1].path);
    }
    new_file file = begin_file(path);
    tern_pool pool = {0};
    tern_error error;
    check(tern_attempt(&pool, copy, &(copying){model->mappings[0].bytes, entries, count, file.stream}, &error), &error);
    tern_pool_free(&pool);
    finish_file(file);
}
