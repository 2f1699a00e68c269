/* Board profiles: which back ends, cores and memory an engine uses on one kind of machine. docs/boards.md gives the
 * format. */
#ifndef TERN_BOARD_PROFILE_H
#define TERN_BOARD_PROFILE_H

#include "plan/backend.h"

enum { TERN_BACKEND_KINDS = TERN_DEVICE_VULKAN + 1, TERN_MAX_THREADS = 256 };

typedef struct tern_board {
    char name[64];
    char socs[128];    /* Space-separated. The device tree must list one. */
    char modules[128]; /* Space-separated. If not empty, a device-tree entry must contain one. */
    tern_device_kind backends[TERN_BACKEND_KINDS]; /* In order of preference. */
    int backend_count;
    size_t memory_budget; /* 0 for none. */
    int threads;          /* 0 for one on each core. */
    cpu_set_t cores;      /* Empty for the big ones, or for all. */
    bool uses_all_cores;
    bool xnnpack_only;       /* Whether XNNPACK gets every convolution that it has a kernel for. */
    bool times_convolutions; /* Whether a PC times its convolutions against XNNPACK's, as Arm always does. */
    tern_hardware hardware;
    tern_cudnn_use cudnn;
} tern_board;

/* `origin` names the text in messages. */
tern_status tern_board_parse(const char *text, size_t size, const char *origin, tern_board *board, tern_error *error);

/* Takes a built-in profile's name, or else a path. */
tern_status tern_board_find(const char *name_or_path, tern_board *board, tern_error *error);

/* Reads "cpu", "cuda" or "vulkan", in either case. */
bool tern_backend_kind(const char *name, size_t length, tern_device_kind *kind);

/* Reads "auto", "off" or "force", in either case. Anything else gives TERN_CUDNN_DEFAULT. */
tern_cudnn_use tern_cudnn_use_named(const char *name);

/* The files in boards/, embedded by the build. The list ends with an empty row. */
typedef struct tern_board_file {
    const char *name;
    const char *text;
} tern_board_file;
extern const tern_board_file tern_board_files[];

#endif
