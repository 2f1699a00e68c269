#include "support/onnx_writer.h"

#include <criterion/criterion.h>
#include <string.h>

static void put_varint(message *m, uint64_t value) {
    for (; value >= 0x80; value >>= 7) {
        m->bytes[m->size++] = (uint8_t)(value | 0x80);
    }
    m->bytes[m->size++] = (uint8_t)value;
}

static void put_integer(message *m, unsigned field, int64_t value) {
    put_varint(m, field << 3);
    put_varint(m, (uint64_t)value);
}

static void put_bytes(message *m, unsigned field, const void *data, size_t size) {
    cr_assert_lt(m->size + size + 32, sizeof m->bytes);
    put_varint(m, field << 3 | 2);
    put_varint(m, size);
    memcpy(m->bytes + m->size, data, size);
    m->size += size;
}

static void put_message(message *m, unsigned field, const message *inner) {
    put_bytes(m, field, inner->bytes, inner->size);
}

static void put_names(message *m, unsigned field, const char *names) {
    for (size_t length; (length = strcspn(names, " ")); names += length + (names[length] == ' ')) {
        put_bytes(m, field, names, length);
    }
}

void onnx_input(message *graph, const char *name, tern_type type, tern_shape shape) {
    message dims = {0};
    message tensor = {0};
    message kind = {0};
    message info = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        message dim = {0};
        shape.dims[axis] == TERN_OPEN ? put_names(&dim, 2, "open") : put_integer(&dim, 1, shape.dims[axis]);
        put_message(&dims, 1, &dim);
    }
    put_integer(&tensor, 1, type);
    put_message(&tensor, 2, &dims);
    put_message(&kind, 1, &tensor);
    put_names(&info, 1, name);
    put_message(&info, 2, &kind);
    put_message(graph, 11, &info);
}

void onnx_weight(message *graph, const char *name, tern_type type, tern_shape shape, const void *data) {
    message tensor = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        put_integer(&tensor, 1, shape.dims[axis]);
    }
    put_integer(&tensor, 2, type);
    put_names(&tensor, 8, name);
    put_bytes(&tensor, 9, data, (size_t)tern_shape_elements(&shape) * tern_type_size(type));
    put_message(graph, 5, &tensor);
}

void onnx_add_node(message *graph, const char *op, const char *inputs, const char *outputs) {
    message node = {0};
    put_names(&node, 1, inputs);
    put_names(&node, 2, outputs);
    put_names(&node, 4, op);
    put_message(graph, 1, &node);
}

void onnx_output(message *graph, const char *name) {
    message info = {0};
    put_names(&info, 1, name);
    put_message(graph, 12, &info);
}

message onnx_file(const message *graph) {
    message file = {0};
    message opset = {0};
    put_integer(&file, 1, 8);
    put_message(&file, 7, graph);
    put_integer(&opset, 2, 17);
    put_message(&file, 8, &opset);
    return file;
}
