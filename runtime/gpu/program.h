/* A verified plan as a list of kernel launches. Every GPU back end runs such a list. */
#ifndef TERN_GPU_PROGRAM_H
#define TERN_GPU_PROGRAM_H

#include "gpu/kernels.h"
#include "parameters.h"
#include "plan/verify.h"

typedef enum tern_gpu_kernel {
#define TERN_ENUMERATE(name) TERN_KERNEL_##name,
#define TERN_ENUMERATE_TILED(name, ...) TERN_KERNEL_##name,
    TERN_GPU_KERNELS(TERN_ENUMERATE, TERN_ENUMERATE_TILED)
#undef TERN_ENUMERATE
#undef TERN_ENUMERATE_TILED
        TERN_GPU_KERNEL_COUNT
} tern_gpu_kernel;

enum { TERN_GPU_ALIGNMENT = 256 };

/* The arithmetic of a GEMM. It decides how the weights are packed, and which family of kernels runs. */
typedef enum tern_gpu_math {
    TERN_MATH_PLAIN,        /* The portable kernels, in floats. */
    TERN_MATH_DOT_PRODUCTS, /* The portable kernel for int8. */
    TERN_MATH_FP32,         /* Tuned tiles, with FP32 multiply-adds. */
    TERN_MATH_HALF2,        /* Tuned tiles, with two FP16 multiply-adds to an instruction. */
    TERN_MATH_MMA,          /* Tuned tiles, on FP16 tensor cores. */
    TERN_MATH_SPLIT,        /* FP32 on tensor cores, with each factor split into two BF16. */
    TERN_MATH_INT8          /* Tuned tiles, on int8 tensor cores. */
} tern_gpu_math;

/* Defined in gpu/gemm/gemm.h. */
typedef struct tern_gpu_kernel_rules tern_gpu_kernel_rules;

/* All that the shared layer knows of a back end and its device. */
typedef struct tern_gpu_limits {
    const tern_gpu_kernel_rules *rules;
    int64_t range;          /* The most bytes in one binding. */
    int slots;              /* The most bindings of a launch, up to TERN_GPU_SLOTS. */
    int busy_groups;        /* About how many groups keep the device busy. */
    bool half;              /* Whether tensors and weights may be FP16. */
    bool int8;              /* Whether they may be int8. */
    bool plain_only;        /* Whether to offer no tuned variants. */
    bool shuffles;          /* Whether it has the kernels that reduce by subgroup shuffles. */
    bool has_few_registers; /* Whether a thread has only about 64, as on a mobile GPU. */
    bool adds_in_place;     /* Whether a dense layer's result may take the place of its residual. */
    /* The best tuned family for the precision, or TERN_MATH_PLAIN for none. A device that has one has TERN_MATH_FP32
     * too. */
    tern_gpu_math best_math;

    /* Only the back end's own rules read the rest. */
    int multiprocessors;
    bool has_patch_kernels;
    bool multiplies_halves; /* Whether it has FP16 arithmetic, apart from any matrix units. */
    bool splits_matmuls; /* Whether a matmul of FP32 tensors can use TERN_MATH_SPLIT, though `best_math` is FP16's. */
    struct {
        int rows, columns, depth; /* Of one cooperative matrix multiply in FP16; 0 if it is not to be used. */
        int subgroups;            /* In a group. */
    } matrix;
} tern_gpu_limits;

/* The memory that a launch can bind parts of. */
typedef enum tern_gpu_space {
    TERN_SPACE_WEIGHTS, /* One of the program's packs, wherever the store has it. */
    TERN_SPACE_STATE,
    TERN_SPACE_ARENA,
    TERN_SPACE_INPUTS,
    TERN_SPACE_OUTPUTS,
    TERN_SPACE_COUNT
} tern_gpu_space;

typedef struct tern_gpu_binding {
    tern_gpu_space space;
    int64_t offset, size; /* In bytes. The size is 0 if the slot is not used. */
    bool written;
    int pack; /* Among the weights, the one that the offset counts from. */
} tern_gpu_binding;

/* Laid out as the kernels take it. */
typedef struct tern_gpu_arguments {
    int32_t bases[TERN_GPU_SLOTS]; /* The element of each binding that offsets count from. */
    int32_t groups, first;
} tern_gpu_arguments;

/* Room for any kernel's parameters, of which a map's are the largest. */
typedef union tern_gpu_parameters {
    tern_map_parameters map;
    tern_gemm_finish_parameters gemm_finish;
    tern_gpu_operand operands[TERN_GPU_SLOTS];
} tern_gpu_parameters;

#define TERN_CHECK_SIZE(name) _Static_assert(sizeof(tern_##name##_parameters) <= sizeof(tern_gpu_parameters), #name);
TERN_PORTABLE_KERNELS(TERN_CHECK_SIZE)
TERN_CHECK_SIZE(winograd)
TERN_CHECK_SIZE(winograd_output)
#undef TERN_CHECK_SIZE

typedef struct tern_gpu_launch {
    tern_gpu_kernel kernel;
    int step;
    const void *parameters; /* The kernel's own struct, whose operands match the bindings. */
    int parameter_bytes;
    int shared_bytes; /* For a kernel whose shared memory is dynamic. */
    tern_gpu_arguments arguments;
    tern_gpu_binding bindings[TERN_GPU_SLOTS];
    int64_t tables_at;  /* The byte of the program's tables from which this launch's offsets in them count. */
    uint64_t waits_for; /* Bit i stands for the launch that is i + 1 places before it. */
    int wave;           /* Launches of one wave may overlap, once all earlier waves have ended. */
} tern_gpu_launch;

/* A constant, and how it lies in a pack or in the tables. Whatever the view skips is zero. */
typedef struct tern_gpu_upload {
    int64_t offset, size;
    tern_array source;
    tern_type type;
    tern_view view;
    /* If not NULL, this lays it out in place of the view, in memory that is zero. */
    void (*transform)(const tern_array *source, void *memory);
} tern_gpu_upload;

/* Constants that lie one after another and share a binding, such as one layer's weights and bias. */
typedef struct tern_gpu_pack {
    tern_gpu_upload *uploads;
    int upload_count;
    int64_t bytes;
} tern_gpu_pack;

/* A step's variants are ways to lower it. Those from 0 up use tuned kernels, with the likeliest to be fast first. They
 * share their packed weights, their tables and their order of summation, so they give the same bits. */
enum {
    TERN_VARIANT_PLAIN = -1,
    /* For a convolution that a library sums: it packs channels-last filters, and launches just the epilogue. */
    TERN_VARIANT_LIBRARY = -2,
    TERN_MOST_VARIANTS = 3
};

typedef struct tern_gpu_step {
    int first_pack;     /* Its weights, if it has any. */
    bool is_cut;        /* Whether it is in pieces. Then it has only the plain kernels. */
    int variant_count;  /* Of tuned ones. */
    const char *kernel; /* The main one, for reports. */
} tern_gpu_step;

typedef struct tern_gpu_program {
    tern_gpu_launch *launches;
    int launch_count;
    tern_gpu_step *steps;

    tern_gpu_pack *packs; /* The plan's constants, and then each step's weights. */
    int pack_count;
    int constant_count;
    int *pack_of_buffer; /* For each of the plan's buffers that is a constant. */

    /* What belongs to these shapes alone, or is written by a run: tables of taps, and split-K's counters. */
    tern_gpu_pack tables;
} tern_gpu_program;

/* `limits` must outlive the plan. */
tern_target tern_gpu_target(tern_device device, const tern_gpu_limits *limits);

/* The result lives in the job's pool, and points into the plan. Work that cannot be cut to fit the limits stops the
 * job with TERN_BACKEND_UNAVAILABLE. `variants` has one for each step, or is NULL for the first of each. */
const tern_gpu_program *tern_gpu_lower(tern_job *job, const tern_verified_plan *verified, const int *variants);

/* The launches of one step of `whole`, which is not cut in pieces, to try it alone. `step` is the plan's step of that
 * index, or a copy with other weights of the same shapes. Its own packs follow the constants, as in `whole`. */
const tern_gpu_program *tern_gpu_lower_step(tern_job *job, const tern_plan *plan, const tern_gpu_program *whole,
                                            int index, const tern_step *step, int variant);

/* Where an operand's buffer is. The size is left as 0. */
tern_gpu_binding tern_gpu_place(const tern_plan *plan, const tern_gpu_program *program, int buffer);

/* Sets `waits_for` and `wave`, so that no launch races with an earlier one. A launch does not list those that it waits
 * for anyway through others. */
void tern_gpu_find_hazards(tern_gpu_launch *launches, int count);

/* What the store needs to know of a program's packs, in the pool of the digester's job. */
tern_pack *tern_gpu_store_packs(tern_digester *digester, const tern_gpu_program *program);

/* A tern_backend's list_packs(), for each step's first variant. */
tern_pack *tern_gpu_list_packs(tern_digester *digester, const tern_verified_plan *verified, int *count);

/* Fills `pack->bytes` of memory. */
void tern_gpu_write_pack(const tern_gpu_pack *pack, void *memory);

const char *tern_gpu_kernel_name(tern_gpu_kernel kernel);

#endif
