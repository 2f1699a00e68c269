/* Reads a board profile, and plans for that board. */
#include "board/profile.h"
#include "fuzz.h"
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tern_board board;
    tern_error error = {0};
    if (!succeeded(tern_board_parse((const char *)data, size, "the profile", &board, &error), &error)) {
        return 0;
    }
    char *text = strndup((const char *)data, size);
    plan_doubling(&(tern_tensor_info){.type = TERN_FLOAT32, .shape = TERN_SHAPE(1 << 20)},
                  (tern_engine_options){.board_text = text});
    free(text);
    return 0;
}
