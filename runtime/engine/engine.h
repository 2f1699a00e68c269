/* The engine's insides, shared by the files that implement its API. */
#ifndef TERN_ENGINE_ENGINE_H
#define TERN_ENGINE_ENGINE_H

#include "base/dma_buf.h"
#include "plan/backend.h"
#include <sys/types.h>

typedef struct tern_engine_port {
    tern_tensor_info info;
    int count_port; /* The port that holds its row count, or -1. */
    bool filled;    /* Written or bound, for an input; computed, for an output. */
    bool bound;
    tern_buffer binding;
    tern_port_role role;
} tern_engine_port;

typedef struct tern_engine_inner_tensor {
    tern_inner_info info;
    tern_operand operand;
    size_t offset; /* Of its buffer in the arena, unless that is a port. */
    size_t bytes;  /* Of that buffer. */
} tern_engine_inner_tensor;

typedef struct tern_engine_import {
    tern_frame_import frame;
    tern_dma_buf mapped; /* If the CPU reads a dma-buf. */
} tern_engine_import;

/* One row of a frame input. */
typedef struct tern_engine_camera {
    int port;          /* That holds its frames. */
    int controls_port; /* That says where this run's frame starts, and its crop. */
    char *memory;      /* The engine's own, for the frames. */
    tern_engine_import *imports;
    int import_count;
    const tern_engine_import *chosen; /* NULL while runs read a buffer that the engine lends. */
} tern_engine_camera;

struct tern_engine {
    tern_pool pool;
    const tern_backend *backend;
    tern_runner *runner; /* NULL if the engine is only a plan. */
    bool running;
    pid_t process; /* The one that created the engine. */
    tern_cache cache;

    /* The ports are in the order of the plan's first buffers:
     *
     *     | the caller's inputs | the engine's own | the caller's outputs | the engine's own |
     *     0                     input_count        first_output                              port_count
     */
    tern_engine_port *ports;
    int input_count;
    int first_output;
    int output_count;
    int port_count;

    /* Some of the engine's own ports. Each is -1 if the model has no need of it. */
    int overflow_port;         /* Not 0 if an output had too little room for its rows. */
    int bad_scores_port;       /* Not 0 if a box's score was not from 0 to 1. */
    int integer_overflow_port; /* 0, or which of `guard_messages` applies, counting from 1. */
    int carries_port;          /* Whether the state goes on from the last run. */
    int random_port;           /* The run's key for random numbers. */

    uint64_t seed;
    uint64_t random_state;
    tern_tensor_info *states; /* The model's inputs that the run before feeds. */
    int state_count;
    const char **guard_messages; /* As in the graph. */
    int guarded_count;

    tern_engine_camera *cameras;
    int camera_count;
    tern_head_info head;
    /* Whether a caller had too little room for the last run's boxes. It is a pointer so that reading the boxes, which
     * takes a constant engine, can set it. */
    bool *has_cut_boxes;

    tern_engine_info info;
    tern_step_info *steps;
    tern_engine_inner_tensor *inner;
    int inner_count;
};

/* Adds the primitives of a model, or of a test, to an empty graph and finishes it. */
typedef void tern_graph_source(tern_graph *graph, const void *source, const tern_engine_options *options);

/* tern_engine_create(), for any graph. */
tern_status tern_engine_create_from(tern_graph_source *build, const void *source, const tern_engine_options *options,
                                    tern_engine **engine, tern_error *error);

/* Whether this is a copy that fork() made, without the threads or the device that the engine needs. */
bool tern_engine_is_orphan(const tern_engine *engine);

/* Refuses while a run is in progress, or if the engine is only a plan or an orphan. */
tern_status tern_engine_require_idle(const tern_engine *engine, tern_error *error);

/* tern_engine_output_shape(), for an output that the host can read. */
tern_status tern_engine_readable_shape(const tern_engine *engine, int output, tern_shape *shape, tern_error *error);

/* The first of the engine's own ports that has this role, or -1. */
int tern_engine_find_port(const tern_engine *engine, tern_port_kind kind);

/* Gives the engine's own inputs their first values. */
void tern_engine_start_controls(tern_engine *engine);

/* Writes a new key for the next run's random numbers. */
void tern_engine_draw_key(tern_engine *engine);

/* Says whether the next run goes on from the stored state, or starts afresh. */
void tern_engine_carry_state(const tern_engine *engine, bool carries);

void tern_engine_start_cameras(tern_job *job, tern_engine *engine);
void tern_engine_close_cameras(tern_engine *engine);

/* Tells the owners of any mapped dma-bufs that a run starts or stops reading them. */
void tern_engine_access_frames(const tern_engine *engine, bool starts);

/* How a row of the first frame input is prepared; or without one, parameters that change nothing. */
tern_image_params tern_engine_image(const tern_engine *engine, int row);

/* Where the host writes or reads a port. */
void *tern_engine_memory(const tern_engine *engine, int port);

#endif
