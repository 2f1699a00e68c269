/* Reads and writes NumPy's .npy format:
 *
 *     "\x93NUMPY" | major | minor | header length | header | data
 *       6 bytes      1       1      2 or 4 bytes
 *
 * The length has 2 bytes in version 1. The header is a Python dictionary, padded with spaces and a newline so that
 * the data is aligned. */
#include "npy.h"

#include "base/job.h"
#include "output.h"
#include <stdlib.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = 6, VERSION_END = 8, HEADER_ALIGNMENT = 64, MAX_HEADER = 4096 };

static const char *const codes[] = {[TERN_FLOAT16] = "f2", [TERN_FLOAT32] = "f4", [TERN_FLOAT64] = "f8",
                                    [TERN_BOOL] = "b1",    [TERN_INT8] = "i1",    [TERN_INT16] = "i2",
                                    [TERN_INT32] = "i4",   [TERN_INT64] = "i8",   [TERN_UINT8] = "u1",
                                    [TERN_UINT16] = "u2",  [TERN_UINT32] = "u4",  [TERN_UINT64] = "u8"};

/* The header is a Python dictionary. Returns where a key's value starts, past any opening quote or bracket. */
static const char *value_of(tern_job *job, const char *header, const char *key) {
    const char *found = strstr(header, key);
    if (!found) {
        tern_refuse(job, "is damaged: its header has no '%s'", key);
    }
    found += strlen(key);
    return found + strspn(found, "'\": (");
}

/* Reads a type like <f4: a byte order, which must not be big-endian, and then one of `codes`. */
static tern_type read_type(tern_job *job, const char *text) {
    for (int type = 0; type < TERN_COUNT(codes) && *text && strchr("<|=", *text); type++) {
        if (codes[type] && strncmp(text + 1, codes[type], 2) == 0 && (text[3] == '\'' || text[3] == '"')) {
            return (tern_type)type;
        }
    }
    tern_refuse(job, "holds '%.*s', not little-endian numbers; convert it with astype() before saving",
                (int)strcspn(text, "'\""), text);
}

static tern_shape read_shape(tern_job *job, const char *text) {
    tern_shape shape = {0};
    for (char *end; *text >= '0' && *text <= '9' && shape.rank < TERN_MAX_RANK; text = end + strspn(end, "L, ")) {
        shape.dims[shape.rank++] = strtoll(text, &end, 10);
    }
    if (*text != ')' || !tern_shape_fits(&shape)) {
        tern_refuse(job, "has a shape that is damaged, or past the limits of %d axes and %d elements", TERN_MAX_RANK,
                    TERN_MAX_ELEMENTS);
    }
    return shape;
}

typedef struct parsing {
    tern_bytes file;
    tern_array *array;
} parsing;

static void parse(tern_job *job, void *context) {
    tern_bytes file = ((parsing *)context)->file;
    if (file.size < VERSION_END + 4 || memcmp(file.data, magic, MAGIC_BYTES) != 0) {
        tern_refuse(job, "is not a .npy file; write one array with numpy.save()");
    }
    tern_type length_type = file.data[MAGIC_BYTES] == 1 ? TERN_UINT16 : TERN_UINT32;
    size_t start = VERSION_END + tern_type_size(length_type);
    size_t length = (size_t)tern_load_integer(length_type, file.data + VERSION_END, 0);
    if (length > file.size - start || length >= MAX_HEADER) {
        tern_refuse(job, "is truncated or damaged in its header");
    }
    char header[MAX_HEADER] = "";
    memcpy(header, file.data + start, length);

    tern_shape shape = read_shape(job, value_of(job, header, "shape"));
    tern_array array =
        tern_array_dense(read_type(job, value_of(job, header, "descr")), file.data + start + length, &shape);
    size_t bytes = (size_t)tern_shape_elements(&shape) * tern_type_size(array.type);
    size_t present = file.size - start - length;
    if (bytes != present) {
        tern_refuse(job, "is truncated or damaged: %s %s takes %zu bytes, and it has %zu", tern_type_name(array.type),
                    tern_shape_text(&shape).text, bytes, present);
    }
    if (*value_of(job, header, "fortran_order") == 'T') {
        tern_order reversed = TERN_ROW_MAJOR;
        for (int axis = 0; axis < shape.rank; axis++) {
            reversed.axes[axis] = shape.rank - 1 - axis;
        }
        array.view = tern_view_ordered(&shape, reversed);
    }
    *((parsing *)context)->array = array;
}

tern_status parse_npy(tern_bytes file, tern_array *array, tern_error *error) {
    return tern_attempt(&(tern_pool){0}, parse, &(parsing){file, array}, error);
}

tern_array read_npy(const char *path) {
    tern_bytes file;
    tern_array array;
    tern_error error;
    check(tern_file_map(path, &file, &error), &error);
    if (parse_npy(file, &array, &error) != TERN_OK) {
        quit(EXIT_FAILED, "'%s' %s", path, error.message);
    }
    return array;
}

void write_npy(const char *path, tern_type type, const tern_shape *shape, const void *data) {
    size_t elements = (size_t)tern_shape_elements(shape);
    tern_array given = tern_array_dense(type, data, shape);
    tern_array array = given;
    if (type == TERN_BFLOAT16) {
        array = tern_array_dense(TERN_FLOAT32, allocate(elements, sizeof(float)), shape);
        tern_array_copy(&array, &given);
    }
    char header[512] = "";
    tern_append(header, sizeof header, "{'descr': '<%s', 'fortran_order': False, 'shape': (", codes[array.type]);
    for (int axis = 0; axis < shape->rank; axis++) {
        tern_append(header, sizeof header, "%lld, ", (long long)shape->dims[axis]);
    }
    tern_append(header, sizeof header, ")}");
    enum { HEADER_START = VERSION_END + 2, NEWLINE_BYTES = 1 }; /* In version 1. */
    int data_start = (int)tern_round_up(HEADER_START + (int64_t)strlen(header) + NEWLINE_BYTES, HEADER_ALIGNMENT);
    int length = data_start - HEADER_START;

    new_file file = begin_file(path);
    fprintf(file.stream, "%s\1%c%c%c%-*s\n", magic, 0, length & 0xff, length >> 8, length - 1, header);
    fwrite(array.data, tern_type_size(array.type), elements, file.stream);
    finish_file(file);
}
