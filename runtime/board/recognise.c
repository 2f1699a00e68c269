#include "board/recognise.h"

#include <string.h>

/* Whether an entry of the list is one of the words; or if `in_part`, holds one. */
static bool lists_any(tern_bytes list, const char *words, bool in_part) {
    const char *end = (const char *)list.data + list.size;
    for (size_t length; (length = strcspn(words += strspn(words, " "), " ")); words += length) {
        for (const char *entry = (const char *)list.data; entry < end;
             entry += strnlen(entry, (size_t)(end - entry)) + 1) {
            size_t size = strnlen(entry, (size_t)(end - entry));
            if ((in_part || size == length) && memmem(entry, size, words, length)) {
                return true;
            }
        }
    }
    return false;
}

bool tern_board_from_device_tree(tern_bytes compatible, tern_board *board) {
    bool found = false;
    tern_board each;
    for (const tern_board_file *file = tern_board_files; file->name; file++) {
        if (tern_board_find(file->name, &each, NULL) != TERN_OK || !lists_any(compatible, each.socs, false)) {
            continue;
        }
        if (*each.modules ? !lists_any(compatible, each.modules, true) : found) {
            continue;
        }
        *board = each;
        found = true;
        if (*each.modules) {
            break;
        }
    }
    return found;
}

bool tern_board_from_gpu(int sm, tern_board *board) {
    for (const tern_board_file *file = tern_board_files; file->name && sm; file++) {
        if (tern_board_find(file->name, board, NULL) == TERN_OK && board->sm == sm && !*board->modules) {
            return true;
        }
    }
    return false;
}
