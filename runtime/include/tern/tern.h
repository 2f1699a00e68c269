/* tern runs ONNX models on robots.
 *
 * Load a model, create an engine from it, then for each frame write the inputs, run, and read the outputs.
 * Once an engine exists, no run can fail for a missing kernel, a misplaced tensor or a failed allocation.
 *
 * Failure: a call that can fail returns a status and, if `error` is not NULL, describes the cause there. A failed
 * call changes nothing unless its comment says so. The library never prints, exits or aborts.
 *
 * Threads: a model is read-only, so threads may share it. An engine serves one thread at a time, and engines are
 * independent of each other. After fork(), a child can use only a CPU engine that has no threads of its own. Calls on
 * any other give TERN_RECREATE_ENGINE, and destroying it is safe.
 *
 * Queries: given NULL for a model, an engine or a name, a call that returns no status gives 0, -1 or NULL.
 *
 * Growth: structs and enums gain members at their end, so compile against the header of the library that you link.
 * Start every struct from zero, which means the default. */
#ifndef TERN_TERN_H
#define TERN_TERN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The library's version, as "major.minor.patch". */
const char *tern_version(void);

/* ---- Errors ---- */

typedef enum tern_status {
    TERN_OK = 0,
    TERN_STILL_RUNNING,       /* The run has not finished; wait again. */
    TERN_INVALID_ARGUMENT,    /* A mistake in the call, the options or the board profile. */
    TERN_FILE_ERROR,          /* A file could not be opened or read. */
    TERN_MODEL_REFUSED,       /* The model is damaged, or asks for something that tern cannot do. */
    TERN_BACKEND_UNAVAILABLE, /* No back end that was asked for can run here. */
    TERN_OUT_OF_MEMORY,       /* An allocation failed, or the engine would pass its memory limit. */
    TERN_RECREATE_ENGINE,     /* This engine can only be destroyed; a new one may work. */
    TERN_RESTART_PROCESS,     /* The device cannot be used again by this process. */
    TERN_INTERNAL_ERROR,      /* A fault in tern, caught before anything ran. */
    TERN_WRONG_RESULT,        /* An output was not what a check expected, or a head met a score outside 0 to 1. */
    TERN_OUT_OF_RANGE         /* A 64-bit integer left the 32 bits of a device. The next run starts state afresh. */
} tern_status;

typedef struct tern_error {
    tern_status status;
    char message[2048]; /* Names the node or tensor, the values and the remedy. Holds no control characters. */
} tern_error;

/* A few words for a status, in static storage. */
const char *tern_status_name(tern_status status);

/* ---- Tensors ---- */

/* Element types, numbered as in ONNX. A bool is one byte. */
typedef enum tern_type {
    TERN_TYPE_UNKNOWN = 0,
    TERN_FLOAT32 = 1,
    TERN_UINT8 = 2,
    TERN_INT8 = 3,
    TERN_UINT16 = 4,
    TERN_INT16 = 5,
    TERN_INT32 = 6,
    TERN_INT64 = 7,
    TERN_BOOL = 9,
    TERN_FLOAT16 = 10,
    TERN_FLOAT64 = 11,
    TERN_UINT32 = 12,
    TERN_UINT64 = 13,
    TERN_BFLOAT16 = 16
} tern_type;

/* The bytes in one element, or 0 for an unknown type. */
size_t tern_type_size(tern_type type);
/* A name such as "float32", in static storage. */
const char *tern_type_name(tern_type type);

#define TERN_MAX_RANK 8
/* A dimension, or a rank, that the model leaves open. */
#define TERN_OPEN (-1)

typedef struct tern_shape {
    int rank;
    int64_t dims[TERN_MAX_RANK];
} tern_shape;

/* The product of the dimensions, none of which may be open. */
int64_t tern_shape_elements(const tern_shape *shape);

/* An input or output. Its data is dense and row-major. A model's tensors have a name, type and shape only. */
typedef struct tern_tensor_info {
    const char *name;
    tern_type type;       /* What tern_engine_write() takes and tern_engine_read() gives. */
    tern_shape shape;     /* For an output whose size depends on the data, a capacity that it never passes. */
    size_t bytes;         /* The size of `shape` in `type`. */
    tern_type bound_type; /* What a bound buffer holds: the type on the device. */
    size_t bound_bytes;   /* The size of `shape` in `bound_type`. */
    int variable_axis;    /* The axis whose size depends on the data (as after NMS), or -1. */
} tern_tensor_info;

/* ---- Models ---- */

typedef struct tern_model tern_model;

/* Maps an ONNX file, and any external data that it names in its own folder. The files must not be written to until
 * the model is destroyed; replacing them by renaming is safe. On failure *model is NULL. */
tern_status tern_model_load_file(const char *path, tern_model **model, tern_error *error);

/* The same, but it copies the files into memory, so that they may then be written to. This is for a program that keeps
 * its model in order to create engines later. */
tern_status tern_model_read_file(const char *path, tern_model **model, tern_error *error);

/* Reads an ONNX file in place. `data` needs no alignment, is never written to, and must outlive the model. External
 * data is refused. On failure *model is NULL. */
tern_status tern_model_load_memory(const void *data, size_t size, tern_model **model, tern_error *error);

/* Engines keep nothing of their model, so it may be destroyed once they are created. NULL is allowed. */
void tern_model_destroy(tern_model *model);

/* The inputs that a caller must supply, as the file declares them: dimensions and rank may be TERN_OPEN.
 * The model owns the result, which is NULL if `index` is out of range. */
int tern_model_input_count(const tern_model *model);
const tern_tensor_info *tern_model_input(const tern_model *model, int index);

/* The outputs likewise. A file need not declare their types or shapes, and nothing checks those that it does. */
int tern_model_output_count(const tern_model *model);
const tern_tensor_info *tern_model_output(const tern_model *model, int index);

/* The name that the file gives an open axis of one of those inputs or outputs, such as "batch"; or NULL. */
const char *tern_model_axis_name(const tern_model *model, const tern_tensor_info *tensor, int axis);

/* What a file says of itself. A text that it leaves out is empty. */
typedef struct tern_model_info {
    const char *producer, *domain, *description;
    const char *graph_name, *graph_description;
    int64_t version;
    const char *const *metadata_keys;
    int metadata_count;
} tern_model_info;

/* The model owns the result. */
const tern_model_info *tern_model_describe(const tern_model *model);

/* The text that the file has under a key, such as "names"; or NULL. The model owns it. */
const char *tern_model_metadata(const tern_model *model, const char *key);

/* ---- Engines ---- */

typedef struct tern_engine tern_engine;

typedef enum tern_precision {
    TERN_PRECISION_FP32 = 0, /* On Orin and later GPUs most layers' factors keep 16 bits; see docs/precision.md. */
    TERN_PRECISION_FP16 /* Permits half-precision storage and products. A CPU needs Armv8.2 for it, or else stays in
                           FP32. */
} tern_precision;

typedef enum tern_priority { TERN_PRIORITY_NORMAL = 0, TERN_PRIORITY_LOW, TERN_PRIORITY_HIGH } tern_priority;

/* Whether the CUDA back end uses cuDNN for convolutions. It never keeps one that disagrees with its own kernel. */
typedef enum tern_cudnn_use {
    TERN_CUDNN_DEFAULT = 0, /* As the board's profile says. */
    TERN_CUDNN_AUTO,        /* Where it is installed and, timed at load, is faster. */
    TERN_CUDNN_OFF,
    TERN_CUDNN_FORCE /* Even where it is slower. Without cuDNN, the back end is unavailable. */
} tern_cudnn_use;

/* How a GPU back end chooses among its own kernels for a layer. A tuned kernel is used only once it has agreed
 * with the plain one on this device. The first two give the same results, bit for bit.
 *
 * An Arm CPU that is given a cache times its FP32 convolutions too, against XNNPACK's. Those two sum in different
 * orders, so results repeat bit for bit with the same cache, or by the rules. */
typedef enum tern_tuning {
    TERN_TUNING_TIMED = 0, /* The fastest, by timing them at load. */
    TERN_TUNING_RULES,     /* The one that should be fastest, which makes a first load shorter. */
    TERN_TUNING_PLAIN      /* Only the plain kernels, which are several times slower. */
} tern_tuning;

typedef struct tern_progress {
    const char *task; /* For people, as in "tuning kernels". It is in static storage. */
    int done, total;  /* Parts of that task, which may differ in length. */
} tern_progress;

/* Called on the thread that creates the engine, before each part of a task that may be long. It must return, and must
 * not use CUDA. */
typedef void tern_progress_callback(const tern_progress *progress, void *context);

typedef struct tern_input_shape {
    const char *name;
    tern_shape shape;
} tern_input_shape;

/* An input whose value is fixed at load, so that it may decide a shape or a branch. It is not among the engine's
 * inputs. */
typedef struct tern_constant_input {
    const char *name;
    tern_type type; /* Of `data`. Integers do not stand in for reals, or reals for integers. */
    tern_shape shape;
    const void *data; /* Dense and row-major. It is copied. */
} tern_constant_input;

/* An input that is fed from the run before, without leaving the device. It is not among the engine's inputs. At first,
 * and after a reset, it is zero; or if `source` is a frame input, that same run's frame. */
typedef struct tern_state {
    const char *input;
    const char *source; /* An output, an inner tensor or another input, of the same type and shape. */
} tern_state;

/* A plan fixes the shape of every input. An engine may hold several, and runs one of them at a time. They share its
 * weights, its arena and its state; each has inputs, outputs and frame buffers of its own. */
#define TERN_MAX_PLANS 64
#define TERN_MAX_BATCH 256

/* What one more plan has in place of the options' own `shapes`, `vision->frames` and `most_batch`. */
typedef struct tern_plan_shapes {
    const tern_input_shape *shapes;
    int shape_count;
    const struct tern_frame_input *frames; /* As many as `vision` has; or NULL for those same ones. */
    int most_batch;
} tern_plan_shapes;

/* Nothing here needs to outlive tern_engine_create(). */
typedef struct tern_engine_options {
    /* "cpu", "cuda" or "vulkan", which never falls back. NULL or "auto" takes the first of the board's back ends
     * that opens and prepares the whole model. */
    const char *backend;
    /* The name of a built-in profile, or the path of a profile. NULL or "auto" recognises the board. */
    const char *board;
    /* The text of a profile, for firmware without files. Give this or `board`. */
    const char *board_text;
    tern_precision precision;

    /* CPU threads that share a run. 0 takes one for each core, within the board's number and any container's quota.
     * With 1, and neither of the next two options, a run stays on the calling thread, takes no lock and makes no
     * system call. It reads the monotonic clock, which Linux serves without one on Armv8 and on usual PCs. */
    int threads;
    /* The cores for the engine's own threads, as in "0,3-5". NULL takes the board's, or else the big ones among the
     * caller's. */
    const char *cores;
    /* Gives even a one-thread engine a thread of its own, so that tern_engine_submit() returns at once. */
    bool background;

    /* The most that tern_engine_info.total_bytes may be. While the engine is created, its graph and plans may add only
     * what that leaves, and 16 MiB. 0 takes the board's budget, if it has one. */
    size_t memory_limit;

    /* Shapes for the inputs whose dimensions the model leaves open. */
    const tern_input_shape *shapes;
    int shape_count;

    /* Tensors to compute in place of the model's outputs. Operators that they do not need are ignored. */
    const char *const *outputs;
    int output_count;

    /* The most rows that NonMaxSuppression, NonZero or Compress may give. 0 reserves room for the worst case.
     * Past it, NMS keeps the highest scores and the others the first rows; see tern_engine_overflowed(). */
    int row_capacity;

    /* Plans without opening a device or packing weights. Such an engine describes itself but cannot run. */
    bool plan_only;

    /* Of this engine's work against other users of the GPU, where the driver allows it. High may need privileges. */
    tern_priority gpu_priority;

    /* A cache of compiled GPU code and tuning, which shortens later loads. It is read from `cache_data`, or else from
     * the file `cache_path`, which is replaced in one step if there is more to keep. A stale, damaged or unwritable
     * cache is harmless, and a file that is not a cache is left alone. With either set, even with a size of 0,
     * tern_engine_cache() gives the new contents, unless the memory limit has no room for them. */
    const char *cache_path;
    const void *cache_data;
    size_t cache_size;

    /* Timing can give cuDNN other layers from one load to the next, which changes the last bits of results. They repeat
     * with the same cache, or with cuDNN off. */
    tern_cudnn_use cudnn;

    const tern_state *states;
    int state_count;

    /* Frames in and boxes out; see tern/vision.h. May be NULL. */
    const struct tern_vision *vision;

    tern_tuning tuning;

    /* Without a cache, compiling and tuning GPU kernels can take a minute. This tells how far it is. May be NULL. */
    tern_progress_callback *progress;
    void *progress_context;

    /* Nodes of the model, by name, whose inputs and results stay FP32 whatever the precision, with all of its bits. */
    const char *const *fp32_nodes;
    int fp32_node_count;

    /* Gives every inner tensor memory of its own, so that tern_engine_read_inner() can read it after a run. The steps,
     * their kernels and their types stay the same. */
    bool keep_inner_tensors;

    const tern_constant_input *constants;
    int constant_count;

    /* For the Random operators, which draw anew in each run. Engines with one seed draw alike, on every back end. */
    uint64_t seed;

    /* If not 0, each run may have a batch of any size up to this; see tern_engine_set_batch(). The batch is whichever
     * axes `shapes` gives as TERN_OPEN, or for an input that is not among those, its first axis if that is open. Each
     * size is planned by itself, so loading takes longer and the tables grow, but the rest of the memory is shared. */
    int most_batch;

    /* The options above make plan 0, and these make plans 1, 2 and so on. */
    const tern_plan_shapes *more_plans;
    int more_plan_count;

    /* An engine of this process whose packed weights the new one uses, wherever it would pack the same. The new one
     * takes that engine's back end, and needs its precision; on Vulkan, its gpu_priority too. The two may then run at
     * once, and be destroyed in either order. Another thread may be running it during this call. Engines that share
     * weights load their plans, and are destroyed, one at a time. */
    const tern_engine *share_weights_with;
} tern_engine_options;

/* Fixes all shapes, chooses a back end, packs the weights and reserves all memory, so that tern allocates no more.
 * `options` may be NULL. On failure *engine is NULL. */
tern_status tern_engine_create(const tern_model *model, const tern_engine_options *options, tern_engine **engine,
                               tern_error *error);

/* Fails as tern_engine_create() would if tern lacks one of the model's operators, or a back end that the options name
 * does not open. That much can be known at start-up, before the shapes of the inputs are. `options` may be NULL. */
tern_status tern_model_probe(const tern_model *model, const tern_engine_options *options, tern_error *error);

/* Waits for any run in progress, then frees everything. NULL is allowed. */
void tern_engine_destroy(tern_engine *engine);

/* ---- Plans and batches ----
 * Inputs, outputs, bindings, frames, crops and steps are those of the plan that is in use, which at first is plan 0. A
 * plan keeps them while another is used, except that its outputs must be computed again. State, thresholds and random
 * numbers belong to the engine, and go on from one plan to the next. None of these calls may come during a run. */

/* Has later calls use a plan. It allocates nothing. */
tern_status tern_engine_use_plan(tern_engine *engine, int plan, tern_error *error);

/* Has later runs of the plan take so many rows, from 1 to its `most_batch`, which is also what it starts with. The
 * shapes of its inputs and outputs change to suit, and any input whose shape changes must be written again. A bound
 * buffer stays bound, and always needs room for the most rows. It allocates nothing. */
tern_status tern_engine_set_batch(tern_engine *engine, int rows, tern_error *error);

/* Adds the plans that tern_engine_create() would make from this model and these options, and stores the number of the
 * first in `*plan`. Any others take the next numbers that are free. The engine keeps its own back end, board,
 * precision, threads, cores, priority, tuning, cuDNN setting, memory limit, seed, `plan_only`, `keep_inner_tensors` and
 * `share_weights_with`, so those options are ignored. Its state must stay the same. The plan in use does not change.
 *
 * This allocates, packs only the weights that are new, and may replace tern_engine_cache(). If the arena has to grow,
 * the old one is freed only once the new one is there. */
tern_status tern_engine_add_plan(tern_engine *engine, const tern_model *model, const tern_engine_options *options,
                                 int *plan, tern_error *error);

/* Frees a plan that is not in use, with its frame buffers and all that queries gave for it. The others keep their
 * numbers. */
tern_status tern_engine_remove_plan(tern_engine *engine, int plan, tern_error *error);

/* Inputs and outputs, in the model's order. The engine owns the results, which are NULL if `index` is out of range. */
int tern_engine_input_count(const tern_engine *engine);
int tern_engine_output_count(const tern_engine *engine);
const tern_tensor_info *tern_engine_input(const tern_engine *engine, int index);
const tern_tensor_info *tern_engine_output(const tern_engine *engine, int index);

/* The index for a name, or -1. */
int tern_engine_find_input(const tern_engine *engine, const char *name);
int tern_engine_find_output(const tern_engine *engine, const char *name);

/* ---- Data in and out ----
 * Between tern_engine_submit() and the tern_engine_wait() that ends the run, these return TERN_STILL_RUNNING. */

/* Copies in an input, which keeps its value until it is written again. `size` must be the input's `bytes`.
 * Devices hold integers in 32 bits, so a value outside that range is an error. A bound input cannot be written. */
tern_status tern_engine_write(tern_engine *engine, int input, const void *data, size_t size, tern_error *error);

/* Gives the true shape of an output of the last run. */
tern_status tern_engine_output_shape(const tern_engine *engine, int output, tern_shape *shape, tern_error *error);

/* Copies out an output of the last run, dense in its true shape. `size` is the room at `data`; the output's `bytes`
 * is always enough. An output that is bound to a GPU's memory cannot be read. */
tern_status tern_engine_read(const tern_engine *engine, int output, void *data, size_t size, tern_error *error);

/* Whether the last run dropped rows for want of tern_engine_options.row_capacity, or boxes for want of a head's
 * max_candidates or max_detections, or of room in a call of tern_engine_detections(). */
bool tern_engine_overflowed(const tern_engine *engine);

/* The first output of the last run that holds an infinity or a NaN, or -1. In FP16 that usually means an overflow,
 * which `tern compare` can trace. This scans the outputs, but for any that is bound to a GPU's memory. */
int tern_engine_non_finite_output(const tern_engine *engine);

typedef enum tern_device_kind { TERN_DEVICE_CPU = 0, TERN_DEVICE_CUDA, TERN_DEVICE_VULKAN } tern_device_kind;

typedef struct tern_device {
    tern_device_kind kind;
    int index; /* Which device of that kind; the CPU is 0. */
} tern_device;

typedef enum tern_buffer_kind {
    TERN_BUFFER_ADDRESS = 0, /* `address` is a pointer in the device's address space. */
    TERN_BUFFER_HANDLE       /* `handle` is a dma-buf's descriptor. Only tern_engine_import_frame() takes one. */
} tern_buffer_kind;

/* Memory that the caller owns. For host memory, set `address` and `size`. For CUDA's, set `device` too. */
typedef struct tern_buffer {
    tern_buffer_kind kind;
    tern_device device;
    void *address;
    uint64_t handle;
    size_t offset; /* Bytes from the start of the memory to the tensor. */
    size_t size;   /* Bytes available from `offset` on. */
} tern_buffer;

/* Makes runs use the caller's memory in place, until another buffer or NULL is bound. The memory holds the tensor's
 * full `shape` in its `bound_type`, is aligned to an element, and must stay valid while bound. An input must be ready
 * when a run starts and is never written to, and an output is ready when the run ends. A buffer that is on another
 * device, too short, or an output's and overlapping another is refused. After binding NULL an input must be written
 * again, and after any binding an output must be computed again. */
tern_status tern_engine_bind_input(tern_engine *engine, int input, const tern_buffer *buffer, tern_error *error);
tern_status tern_engine_bind_output(tern_engine *engine, int output, const tern_buffer *buffer, tern_error *error);

/* ---- Running ---- */

#define TERN_WAIT_FOREVER UINT64_MAX

/* Runs the model and waits for it. Every input must have been written or bound. */
tern_status tern_engine_run(tern_engine *engine, tern_error *error);

/* Starts a run, which tern_engine_wait() must end. A CPU engine that has no thread of its own does the whole run
 * here. */
tern_status tern_engine_submit(tern_engine *engine, tern_error *error);

/* A queue of work in a device's own API. Only CUDA has them: `handle` is a CUstream or cudaStream_t of the primary
 * context, and NULL is the default stream. */
typedef struct tern_stream {
    tern_device device;
    void *handle;
} tern_stream;

/* As tern_engine_submit(), in order with the caller's stream: the run follows the work that is on it now, and work put
 * on it afterwards sees the bound outputs. The host does not wait, and tern_engine_wait() must still end the run. */
tern_status tern_engine_submit_on(tern_engine *engine, const tern_stream *stream, tern_error *error);

/* Waits at most `timeout_ns` for the submitted run; 0 polls. After TERN_STILL_RUNNING the run goes on. */
tern_status tern_engine_wait(tern_engine *engine, uint64_t timeout_ns, tern_error *error);

/* Has the next run start as the first did, for every tern_state. */
tern_status tern_engine_reset_state(tern_engine *engine, tern_error *error);

/* As tern_engine_run(), and stores each step's time in `step_ms`, which has room for `count` >= step_count values. */
tern_status tern_engine_profile(tern_engine *engine, double *step_ms, int count, tern_error *error);

/* Of all runs since the engine was created, or this was reset. A call that is refused before a run starts is not one.
 */
typedef struct tern_statistics {
    uint64_t runs, failures; /* The first includes the second. */
    /* Of the runs that succeeded, from submitting each to the end of the tern_engine_wait() that saw it finish. A
     * percentile is never too low, and is at most 3.2% or a microsecond too high. All are 0 until there is a run. */
    double last_ms, mean_ms, median_ms, p90_ms, p99_ms, worst_ms;
} tern_statistics;

/* Neither allocates, and both may come during a run. */
tern_statistics tern_engine_statistics(const tern_engine *engine);
void tern_engine_reset_statistics(tern_engine *engine);

/* Runs the engine on stored inputs and compares with stored outputs, as before accepting a new model. `folder` holds
 * test_data_set_0 and so on, as ONNX lays them out, or is one such set. A value may be off by `tolerance` times its
 * size; values below 1 count as 1, or as the output's largest if that is smaller. Integers must be equal. 0 takes
 * 1e-3, or 5e-2 in FP16. A difference gives TERN_WRONG_RESULT. This allocates, and overwrites the inputs.
 *
 * Each set draws the random numbers of an engine's first run. With tern_state, the sets are the runs of one episode,
 * and a set whose files give zeros for all of the state starts another. Afterwards the state is reset, and the random
 * numbers go on from where they were. An engine that takes frames cannot be given the model's own tensors, so it gives
 * TERN_INVALID_ARGUMENT; use tern_model_check(). */
tern_status tern_engine_check(tern_engine *engine, const char *folder, double tolerance, tern_error *error);

/* The same check of the model's own inputs and outputs, for any options. It creates an engine as they say, but without
 * `vision` and `states`, and destroys it again. `options` may be NULL. */
tern_status tern_model_check(const tern_model *model, const tern_engine_options *options, const char *folder,
                             double tolerance, tern_error *error);

/* ---- What an engine chose ---- */

typedef struct tern_engine_info {
    const char *backend; /* "cpu", "cuda" or "vulkan". */
    const char *board;   /* The profile's name. */
    const char *reason;  /* Why this back end was chosen, and why each earlier one was passed over. */
    tern_device device;
    const char *device_name;
    tern_precision precision; /* What the back end computes in. */
    int threads;
    int step_count;

    size_t weight_bytes;    /* Packed weights, other constants and state. XNNPACK's packing is an estimate. */
    size_t table_bytes;     /* Look-up tables and the list of steps, by an estimate; the cache; cuDNN's workspace. */
    size_t arena_bytes;     /* Inner tensors and scratch memory, and on the CPU the outputs too. */
    size_t peak_live_bytes; /* The largest set of those that is in use at once. */
    size_t io_bytes;        /* Inputs, and any outputs that are not in the arena. */
    size_t total_bytes;     /* Weights, tables, arena, inputs and outputs. */

    /* A GPU's kernel launches in one run, before any step is cut to fit a limit; and how many of them only add up a
     * split reduction. */
    int dispatch_count, finishing_dispatch_count;

    const char *details; /* For people: a GPU's driver, which kernels it loaded, and cuDNN's part. May be empty. */
    size_t memory_limit; /* From the options or the profile; 0 if there is none. */
    bool software_gpu;   /* Whether the device is a driver that runs on the CPU, which `auto` never takes. */
    int class_count;     /* That the head tells apart; 0 if there is none, or it cannot know. */
    int fallback_count;  /* Steps whose tuned kernels failed their check on this device, and which use the plain one. */

    /* For people, and a program should log them: a GPU that was passed over, kernels that fell back to slower ones, a
     * cache that cannot be kept, and where runs are less precise than the model asks, as with doubles. */
    const char *const *warnings;
    int warning_count;

    bool is_quantised; /* Whether the model rounds its tensors to 8 bits. */

    /* Weights that it reads but another engine packed. They are not in `weight_bytes`, `total_bytes` or the limit, so
     * the totals of engines that share weights add up to what they all take. They last as long as any of those does. */
    size_t shared_weight_bytes;

    /* The sizes above are of all the plans together. The steps, launches, details and warnings are those of this one.
     */
    int plan, plan_count;
    int batch, most_batch; /* Both are 0 unless the plan has a `most_batch`. */
} tern_engine_info;

/* The names of the steps that prepare frames and choose boxes. */
#define TERN_FRAME_STEP "(frame)"
#define TERN_HEAD_STEP "(head)"

/* One step of a run. The texts are for people, and may change between releases. */
typedef struct tern_step_info {
    const char *name;      /* The ONNX node that it came from, or that node's first output. */
    const char *primitive; /* Such as "conv". */
    const char *detail;    /* Such as "3x3/2 +residual relu". */
    const char *kernel;    /* What the back end runs it with. */
    tern_shape shape;      /* Of its first output. */
    uint64_t flops;        /* Multiplications and additions, for convolutions and matrix products; otherwise 0. */
    uint64_t bytes;        /* Read and written, weights included. */
    int dispatches;        /* On a GPU. */
    /* How its first input and its first output are stored. An 8-bit type holds the levels of a quantised tensor. */
    tern_type input_type, type;
} tern_step_info;

/* The engine owns the results. A step is NULL if `index` is out of range. */
const tern_engine_info *tern_engine_describe(const tern_engine *engine);
const tern_step_info *tern_engine_step(const tern_engine *engine, int index);

/* One of the model's tensors that a run computes. Those that fused steps never store are not among them. */
typedef struct tern_inner_info {
    const char *name;
    tern_type type; /* As it is stored. */
    tern_shape shape;
    int step; /* After which it is whole. */
} tern_inner_info;

/* With `keep_inner_tensors`, in the order of their steps. The engine owns the result, which is NULL past the last. */
const tern_inner_info *tern_engine_inner(const tern_engine *engine, int index);

/* Copies one out after a run, dense and as floats. `count` is the room at `values`. No output may be bound. */
tern_status tern_engine_read_inner(const tern_engine *engine, int index, float *values, size_t count,
                                   tern_error *error);

/* The cache's contents, which the engine owns; or NULL, with a size of 0, if there are none. */
const void *tern_engine_cache(const tern_engine *engine, size_t *size);

#ifdef __cplusplus
}
#endif

#endif
