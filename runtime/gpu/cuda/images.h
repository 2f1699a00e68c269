/* The compiled kernels that the build embeds. */
#ifndef TERN_GPU_CUDA_IMAGES_H
#define TERN_GPU_CUDA_IMAGES_H

#include "base/packed.h"

typedef struct tern_cuda_image {
    int sm;      /* A cubin's only GPU, or the oldest that PTX runs on. */
    int version; /* Of the CUDA that made a cubin, as in 12060; or of the PTX language, as in 63. */
    bool is_ptx;
    tern_packed contents;
    int place; /* How many other PTX texts, each ending in a zero, come first in `contents`. */
} tern_cuda_image;

/* Every GPU loads the base image. It also loads the one with the GEMMs of its own generation for the engine's
 * precision, if there is one, and likewise for an int8 model. */
typedef enum tern_cuda_image_kind {
    TERN_IMAGE_BASE,
    TERN_IMAGE_HALF2,
    TERN_IMAGE_VOLTA,
    TERN_IMAGE_AMPERE,
    TERN_IMAGE_AMPERE_FP32,
    TERN_IMAGE_VOLTA_INT8,
    TERN_IMAGE_AMPERE_INT8,
    TERN_IMAGE_KINDS
} tern_cuda_image_kind;

/* Gives a list of any cubins, which ends with the PTX; or NULL if the build left the image out. */
const tern_cuda_image *tern_cuda_images(tern_cuda_image_kind kind);

/* The text of an image that is PTX, in the job's pool, followed by a zero. */
tern_bytes tern_cuda_unpack_ptx(tern_job *job, const tern_cuda_image *image);

#endif
