/* Reads a .npy file and every element of it, and plans for an input of its type and shape. */
#include "common/npy.h"
#include "fuzz.h"
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tern_array array;
    tern_error error = {0};
    if (!succeeded(parse_npy((tern_bytes){data, size}, &array, &error), &error)) {
        return 0;
    }
    const tern_shape *shape = &array.view.shape;
    void *elements = calloc((size_t)tern_shape_elements(shape) + 1, sizeof(float));
    tern_array copy = tern_array_dense(tern_device_type(array.type), elements, shape);
    tern_array_copy(&copy, &array);
    free(elements);
    plan_doubling(&(tern_tensor_info){.type = array.type, .shape = *shape},
                  (tern_engine_options){.backend = "cpu", .board = "generic"});
    return 0;
}
