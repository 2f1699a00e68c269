/* Picks a built-in profile by matching the device tree's `compatible` list against each profile's SoCs and modules,
 * or by the GPU's architecture. */
#include "board/recognise.h"

#include <string.h>

typedef enum match { WHOLE_ENTRY, PART_OF_ENTRY } match;

/* Whether any of the space-separated `words` matches an entry of `list`, whose entries each end in a zero. */
static bool lists_any(tern_bytes list, const char *words, match how) {
    const char *end = (const char *)list.data + list.size;
    const char *word = words + strspn(words, " ");
    while (*word) {
        size_t length = strcspn(word, " ");
        for (const char *entry = (const char *)list.data; entry < end;) {
            size_t size = strnlen(entry, (size_t)(end - entry));
            if ((how == PART_OF_ENTRY || size == length) && memmem(entry, size, word, length)) {
                return true;
            }
            entry += size + 1;
        }
        word += length;
        word += strspn(word, " ");
    }
    return false;
}

bool tern_board_from_device_tree(tern_bytes compatible, tern_board *board) {
    bool found = false;
    tern_board candidate;
    for (const tern_board_file *file = tern_board_files; file->name; file++) {
        if (tern_board_find(file->name, &candidate, NULL) != TERN_OK ||
            !lists_any(compatible, candidate.socs, WHOLE_ENTRY)) {
            continue;
        }
        bool is_whole_family = !*candidate.modules;
        if (!is_whole_family && lists_any(compatible, candidate.modules, PART_OF_ENTRY)) {
            *board = candidate;
            return true;
        }
        if (is_whole_family && !found) { /* A later profile may still match the module. */
            *board = candidate;
            found = true;
        }
    }
    return found;
}

bool tern_board_from_gpu(int sm, tern_board *board) {
    for (const tern_board_file *file = tern_board_files; file->name && sm; file++) {
        if (tern_board_find(file->name, board, NULL) == TERN_OK && board->hardware.sm == sm && !*board->modules) {
            return true;
        }
    }
    return false;
}
