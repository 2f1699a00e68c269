/* The engine's insides, shared by the files that implement its API. */
#ifndef TERN_ENGINE_ENGINE_H
#define TERN_ENGINE_ENGINE_H

#include "base/dma_buf.h"
#include "engine/choice.h"
#include "engine/statistics.h"
#include <sys/types.h>

/* What a port holds at one size of the batch. */
typedef struct tern_port_shape {
    tern_tensor_info info;
    int count_port;  /* The port that holds its row count, or -1. */
    bool is_present; /* A small batch lacks the ports of the later rows' frames, and perhaps a flag. */
} tern_port_shape;

typedef struct tern_engine_port {
    /* These three follow the batch. */
    tern_tensor_info info;
    int count_port;
    bool is_present;

    size_t offset;     /* Within the plan's inputs or outputs. */
    size_t most_bytes; /* Its `bound_bytes` at the largest batch. */
    bool filled;       /* Written or bound, for an input; computed, for an output. */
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
    bool is_held;
} tern_engine_import;

/* One row of a frame input. */
typedef struct tern_engine_camera {
    int port;                         /* That holds its frames. */
    int controls_port;                /* That says where this run's frame starts, and its crop. */
    char *memory;                     /* The engine's own, for the frames. */
    tern_engine_import *imports;      /* As many as its role allows. */
    const tern_engine_import *chosen; /* NULL while runs read a buffer that the engine lends. */
    bool lacks_frame;                 /* Whether the chosen one was released. */
} tern_engine_camera;

/* A plan at one size of its batch, which is what the planner makes and a back end runs. */
typedef struct tern_engine_batch {
    tern_executable *executable; /* NULL if the engine is only a plan. */
    tern_lease lease;
    tern_port_shape *shapes;     /* By port. */
    size_t *port_bytes;          /* Likewise: how much of each it uses. */
    const char **guard_messages; /* As in the graph. */
    int guarded_count;

    tern_engine_info info; /* Its own share of the engine's. */
    tern_step_info *steps;
    tern_engine_inner_tensor *inner;
    int inner_count;
} tern_engine_batch;

/* A plan as the caller knows it: ports and cameras, and a batch of each size over them. */
typedef struct tern_engine_plan {
    tern_pool pool;

    /* The ports are in the order of the largest batch's first buffers:
     *
     *     | the caller's inputs | the engine's own | the caller's outputs | the engine's own |
     *     0                     input_count        first_output                              port_count
     */
    tern_engine_port *ports;
    int input_count;
    int first_output;
    int output_count;
    int port_count;
    size_t input_bytes, output_bytes; /* As in tern_plan. */

    /* Some of the engine's own ports. Each is -1 if the batch in use has no need of it. */
    int overflow_port;         /* Not 0 if an output had too little room for its rows. */
    int bad_scores_port;       /* Not 0 if a box's score was not from 0 to 1. */
    int integer_overflow_port; /* 0, or which of `guard_messages` applies, counting from 1. */
    int carries_port;          /* Whether the state goes on from the last run. */
    int random_port;           /* The run's key for random numbers. */
    int thresholds_port;

    tern_engine_camera *cameras;
    int camera_count;
    tern_head_info head;
    /* Whether a caller had too little room for the last run's boxes. */
    bool has_cut_boxes;

    int most_batch;             /* As in the options. */
    tern_engine_batch *batches; /* The largest first, and then each with one row fewer. */
    int batch_count;
    tern_engine_batch *batch; /* The one in use. */
} tern_engine_plan;

struct tern_engine {
    tern_pool pool;
    tern_choice choice;
    const tern_backend *backend;
    tern_runner *runner; /* NULL if the engine is only a plan. */
    bool running;
    pid_t process; /* The one that created the engine. */
    tern_cache cache;

    tern_store *store;
    int member; /* Of the store. */
    size_t arena_bytes;
    tern_engine_plan *plans[TERN_MAX_PLANS]; /* NULL where a number is free. */
    tern_engine_plan *plan;                  /* The one in use. */

    /* What goes on from one run to the next, whichever plan it uses. */
    tern_tensor_info *states; /* The model's inputs that the run before feeds. */
    int state_count;
    size_t state_bytes;
    bool carries_state;
    float thresholds[2]; /* The score and the overlap. Each is negative until the caller sets it. */
    uint64_t seed;
    uint64_t random_state;
    tern_run_log log;

    /* About the back ends that were passed over. */
    const char **warnings;
    int warning_count;
    char cache_warning[640]; /* Empty unless the cache could not be written. */

    tern_engine_info info; /* With the batch that is in use. */
};

/* Adds the primitives of a model, or of a test, to an empty graph and finishes it. */
typedef void tern_graph_source(tern_graph *graph, const void *source, const tern_engine_options *options);

/* tern_engine_create(), for any graph. */
tern_status tern_engine_create_from(tern_graph_source *build, const void *source, const tern_engine_options *options,
                                    tern_engine **engine, tern_error *error);

/* tern_engine_add_plan(), for any graph. */
tern_status tern_engine_add_plan_from(tern_engine *engine, tern_graph_source *build, const void *source,
                                      const tern_engine_options *options, int *plan, tern_error *error);

/* Reads the cache that the options give, if any. */
void tern_engine_open_cache(tern_engine *engine, const tern_engine_options *options);

/* Makes a plan and one of its batches the ones in use, on the back end too. */
void tern_engine_select(tern_engine *engine, tern_engine_plan *plan, tern_engine_batch *batch);

/* Marks the outputs of the plan in use as having no value. */
void tern_engine_forget_outputs(const tern_engine *engine);

/* Whether this is a copy that fork() made, without the threads or the device that the engine needs. */
bool tern_engine_is_orphan(const tern_engine *engine);

/* Refuses while a run is in progress, or if the engine is an orphan. */
tern_status tern_engine_require_no_run(const tern_engine *engine, tern_error *error);

/* The same, and also if the engine is only a plan. */
tern_status tern_engine_require_idle(const tern_engine *engine, tern_error *error);

/* tern_engine_output_shape(), for an output that the host can read. */
tern_status tern_engine_readable_shape(const tern_engine *engine, int output, tern_shape *shape, tern_error *error);

/* Finds the plan's own ports, among those that its batch has. */
void tern_engine_find_controls(tern_engine_plan *plan);

/* Gives the engine's own inputs their first values, in a new plan that is in use. */
void tern_engine_start_controls(const tern_engine *engine);

/* Writes what the next run takes from the engine: whether the state goes on, the thresholds, and a new key for random
 * numbers. */
void tern_engine_write_controls(tern_engine *engine);

/* Makes the cameras of a new plan that is in use. They live in the job's pool. */
void tern_engine_start_cameras(tern_job *job, const tern_engine *engine);
void tern_engine_close_cameras(const tern_engine_plan *plan);

/* Refuses a run if a row of its batch has no frame to read. */
tern_status tern_engine_require_frames(const tern_engine *engine, tern_error *error);

/* Tells the owners of any mapped dma-bufs that a run starts or stops reading them. */
void tern_engine_access_frames(const tern_engine *engine, bool starts);

/* How a row of the first frame input is prepared; or without one, parameters that change nothing. */
tern_image_params tern_engine_image(const tern_engine *engine, int row);

/* Where the host writes or reads a port. */
void *tern_engine_memory(const tern_engine *engine, int port);

#endif
