/* cuDNN's forward convolution, on channels-last tensors, with the restrictions that its manual gives. */
#include "driver.h"

#include "base/type.h"
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define DECLARE(name, parameters) cudnnStatus_t name parameters;
#define DECLARE_QUERY(name, parameters) size_t name(void);
TERN_CUDNN_FUNCTIONS(DECLARE)
TERN_CUDNN_QUERIES(DECLARE_QUERY)

#if BOARD_SM == 87
enum { VERSION = 90300, BAD_PARAM = 2000, NOT_SUPPORTED = 3000, EXECUTION_FAILED = 5000 };
static const char *const parts[] = {"libcudnn_graph.so.9",
                                    "libcudnn_ops.so.9",
                                    "libcudnn_cnn.so.9",
                                    "libcudnn_heuristic.so.9",
                                    "libcudnn_engines_precompiled.so.9",
                                    "libcudnn_engines_runtime_compiled.so.9"};
#else
enum { VERSION = BOARD_SM == 62 ? 8201 : 8600, BAD_PARAM = 3, NOT_SUPPORTED = 9, EXECUTION_FAILED = 8 };
static const char *const parts[] = {"libcudnn_ops_infer.so.8", "libcudnn_cnn_infer.so.8"};
#endif

struct cudnnContext {
    CUstream stream;
};

struct cudnnTensorStruct {
    cudnnDataType_t type;
    int dims[4], strides[4];
};

struct cudnnFilterStruct {
    cudnnDataType_t type;
    int filters, channels, kernel[2];
};

struct cudnnConvolutionStruct {
    int pad[2], stride[2], dilation[2], groups;
    cudnnMathType_t math;
    unsigned loaded; /* A bit for each algorithm that has run. */
};

static void require_part(const char *name) {
    RULE(dlopen(name, RTLD_NOW | RTLD_NOLOAD), "could not load %s, so cuDNN aborts", name);
}

#define CUDNN_CALL(where)  \
    RELEASING_CALL(where); \
    if (failure)           \
    return EXECUTION_FAILED

size_t cudnnGetVersion(void) {
    for (int i = 0; i < TERN_COUNT(parts); i++) {
        require_part(parts[i]);
    }
    simulator.cudnn_loads++;
    return VERSION;
}

size_t cudnnGetCudartVersion(void) {
    return cudnnGetVersion() ? (size_t)board.driver : 0;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    CUDNN_CALL(NOT_CAPTURING);
    if (cudnnGetVersion() >= 90000) {
        require_part("libcublasLt.so.12");
    }
    simulator.cudnn_starts++;
    *handle = new_object(sizeof **handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    RELEASING_CALL(NOT_CAPTURING);
    finish_all_streams();
    free_object(handle);
    return failure;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, CUstream stream) {
    CUDNN_CALL(IN_CONTEXT);
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

#define DESCRIPTOR(Kind, name)                                                       \
    cudnnStatus_t cudnnCreate##Kind##Descriptor(cudnn##Kind##Descriptor_t *(name)) { \
        CUDNN_CALL(ANYWHERE);                                                        \
        *(name) = new_object(sizeof **(name));                                       \
        return CUDNN_STATUS_SUCCESS;                                                 \
    }                                                                                \
    cudnnStatus_t cudnnDestroy##Kind##Descriptor(cudnn##Kind##Descriptor_t name) {   \
        RELEASING_CALL(ANYWHERE);                                                    \
        free_object(name);                                                           \
        return failure;                                                              \
    }
DESCRIPTOR(Tensor, tensor)
DESCRIPTOR(Filter, filter)
DESCRIPTOR(Convolution, convolution)

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type, int rank,
                                         const int *dims, const int *strides) {
    CUDNN_CALL(ANYWHERE);
    RULE(rank == 4 && strides[1] == 1, "only channels-last images are simulated");
    for (int axis = 0; axis < rank; axis++) {
        RULE(dims[axis] > 0 && strides[axis] > 0, "sizes and strides are positive");
    }
    tensor->type = type;
    memcpy(tensor->dims, dims, sizeof tensor->dims);
    memcpy(tensor->strides, strides, sizeof tensor->strides);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int filters, int channels, int height, int width) {
    CUDNN_CALL(ANYWHERE);
    RULE(format == CUDNN_TENSOR_NHWC, "only channels-last filters are simulated");
    *filter = (struct cudnnFilterStruct){type, filters, channels, {height, width}};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t convolution, int pad_y, int pad_x,
                                              int stride_y, int stride_x, int dilation_y, int dilation_x,
                                              cudnnConvolutionMode_t mode, cudnnDataType_t sums) {
    CUDNN_CALL(ANYWHERE);
    RULE(mode == CUDNN_CROSS_CORRELATION && sums == CUDNN_DATA_FLOAT, "the filters would be flipped, or sums be FP16");
    if (pad_y < 0 || pad_x < 0 || stride_y < 1 || stride_x < 1 || dilation_y < 1 || dilation_x < 1) {
        return BAD_PARAM;
    }
    *convolution =
        (struct cudnnConvolutionStruct){{pad_y, pad_x}, {stride_y, stride_x}, {dilation_y, dilation_x}, 1, 0, 0};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convolution, int groups) {
    CUDNN_CALL(ANYWHERE);
    convolution->groups = groups;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convolution, cudnnMathType_t math) {
    CUDNN_CALL(ANYWHERE);
    convolution->math = math;
    return CUDNN_STATUS_SUCCESS;
}

typedef struct problem {
    struct cudnnTensorStruct in, out;
    struct cudnnFilterStruct filter;
    struct cudnnConvolutionStruct window;
    const void *x, *weights;
    void *y, *workspace;
    size_t workspace_size;
} problem;

static cudnnStatus_t check(problem *p, cudnnConvolutionFwdAlgo_t algorithm) {
    const struct cudnnConvolutionStruct *w = &p->window;
    bool plain = true, half = p->in.type == CUDNN_DATA_HALF;
    RULE(p->in.type == p->out.type && p->in.type == p->filter.type, "the types of a convolution differ");
    RULE(p->in.dims[0] == p->out.dims[0] && p->in.dims[1] == p->filter.channels * w->groups &&
             p->out.dims[1] == p->filter.filters && p->filter.filters % w->groups == 0,
         "the channels of a convolution do not match");
    RULE(half ? w->math == CUDNN_TENSOR_OP_MATH : w->math == CUDNN_FMA_MATH,
         "FP16 would not use tensor cores, or FP32 would be TF32");
    for (int axis = 0; axis < 2; axis++) {
        int room = p->in.dims[2 + axis] + 2 * w->pad[axis] - (p->filter.kernel[axis] - 1) * w->dilation[axis] - 1;
        RULE(room >= 0 && p->out.dims[2 + axis] == room / w->stride[axis] + 1, "the output has the wrong size");
        plain = plain && p->filter.kernel[axis] == 3 && w->stride[axis] == 1 && w->dilation[axis] == 1;
    }
    RULE(p->in.strides[3] == p->in.dims[1] && p->out.strides[3] == p->out.dims[1],
         "channels-last filters need tensors with no gaps");
    p->workspace_size = 0;
    if (simulator.cudnn_declines) {
        return NOT_SUPPORTED;
    }
    switch (algorithm) {
    case CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM:
        return half ? CUDNN_STATUS_SUCCESS : NOT_SUPPORTED;
    case CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM:
        p->workspace_size = (size_t)p->out.dims[2] * p->out.dims[3] * 8;
        return CUDNN_STATUS_SUCCESS;
    case CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED: /* Too large to be chosen. */
        p->workspace_size = 1 << 30;
        return plain ? CUDNN_STATUS_SUCCESS : NOT_SUPPORTED;
    default:
        return NOT_SUPPORTED;
    }
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t handle, cudnnTensorDescriptor_t input,
                                                      cudnnFilterDescriptor_t filter,
                                                      cudnnConvolutionDescriptor_t convolution,
                                                      cudnnTensorDescriptor_t output,
                                                      cudnnConvolutionFwdAlgo_t algorithm, size_t *size) {
    CUDNN_CALL(IN_CONTEXT);
    RULE(handle, "cuDNN has not been started");
    problem p = {.in = *input, .out = *output, .filter = *filter, .window = *convolution};
    cudnnStatus_t status = check(&p, algorithm);
    *size = p.workspace_size;
    return status;
}

static int64_t span(const struct cudnnTensorStruct *t) {
    int64_t last = 0;
    for (int axis = 0; axis < 4; axis++) {
        last += (t->dims[axis] - 1L) * t->strides[axis];
    }
    return last + 1;
}

static int64_t filter_elements(const struct cudnnFilterStruct *f) {
    return (int64_t)f->filters * f->channels * f->kernel[0] * f->kernel[1];
}

static tern_type type_of(const problem *p) {
    return p->in.type == CUDNN_DATA_HALF ? TERN_FLOAT16 : TERN_FLOAT32;
}

static float *widened(tern_type type, const void *data, int64_t count) {
    float *result = calloc((size_t)count, sizeof *result);
    for (int64_t i = 0; i < count; i++) {
        result[i] = (float)tern_load_real(type, data, i);
    }
    return result;
}

static float dot(const float *a, const float *b, int64_t count) {
#pragma clang fp reassociate(on) contract(fast)
    float sum = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += a[i] * b[i];
    }
    return sum;
}

static void gather_window(const problem *p, const float *image, int64_t row, int64_t column, float *window) {
    const struct cudnnConvolutionStruct *w = &p->window;
    size_t bytes = (size_t)p->filter.channels * sizeof *window;
    for (int64_t i = 0; i < p->filter.kernel[0]; i++) {
        for (int64_t j = 0; j < p->filter.kernel[1]; j++, window += p->filter.channels) {
            int64_t y = row * w->stride[0] - w->pad[0] + i * w->dilation[0];
            int64_t x = column * w->stride[1] - w->pad[1] + j * w->dilation[1];
            if (y >= 0 && y < p->in.dims[2] && x >= 0 && x < p->in.dims[3]) {
                memcpy(window, image + y * p->in.strides[2] + x * p->in.strides[3], bytes);
            } else {
                memset(window, 0, bytes);
            }
        }
    }
}

static void convolve(const void *data) {
    const problem *p = data;
    const int *dims = p->out.dims;
    const int *strides = p->out.strides;
    int64_t depth = filter_elements(&p->filter) / dims[1];
    int64_t per_group = dims[1] / p->window.groups;
    float *x = widened(type_of(p), p->x, span(&p->in));
    float *window = calloc((size_t)depth, sizeof *window);
    float *weights = widened(type_of(p), p->weights, filter_elements(&p->filter));
    if (p->workspace_size) {
        memset(p->workspace, 0xff, p->workspace_size);
    }
    for (int64_t pixel = 0; pixel < (int64_t)dims[0] * dims[2] * dims[3]; pixel++) {
        int64_t image = pixel / dims[3] / dims[2];
        int64_t row = pixel / dims[3] % dims[2];
        int64_t column = pixel % dims[3];
        for (int64_t k = 0; k < dims[1]; k++) {
            if (k % per_group == 0) {
                gather_window(p, x + image * p->in.strides[0] + k / per_group * p->filter.channels, row, column,
                              window);
            }
            int64_t at = image * strides[0] + row * strides[2] + column * strides[3] + k;
            float sum = dot(window, weights + k * depth, depth) * (simulator.cudnn_wrong == 1 ? 1.001F : 1);
            if (simulator.cudnn_wrong != 2 || pixel != 1) {
                tern_store_real(type_of(p), p->y, at, sum);
            }
        }
    }
    if (simulator.cudnn_wrong == 3) {
        tern_store_real(type_of(p), p->y, dims[1], -1e4);
    }
    free(x);
    free(window);
    free(weights);
}

static bool is_operand(const problem *p, const void *address, int64_t elements) {
    return (uintptr_t)address % 16 == 0 &&
           is_device_memory((uintptr_t)address, (size_t)elements * tern_type_size(type_of(p)));
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void *alpha, cudnnTensorDescriptor_t input,
                                      const void *x, cudnnFilterDescriptor_t filter, const void *weights,
                                      cudnnConvolutionDescriptor_t convolution, cudnnConvolutionFwdAlgo_t algorithm,
                                      void *workspace, size_t workspace_size, const void *beta,
                                      cudnnTensorDescriptor_t output, void *y) {
    CUDNN_CALL(IN_CONTEXT);
    problem p = {*input, *output, *filter, *convolution, x, weights, y, workspace, 0};
    cudnnStatus_t status = check(&p, algorithm);
    if (status || workspace_size < p.workspace_size) {
        return status ? status : BAD_PARAM;
    }
    RULE(*(const float *)alpha == 1 && *(const float *)beta == 0, "scaling is not simulated");
    RULE(is_operand(&p, x, span(input)) && is_operand(&p, y, span(output)) &&
             is_operand(&p, weights, filter_elements(filter)) &&
             (!workspace_size || is_device_memory((uintptr_t)workspace, workspace_size)),
         "an operand of a convolution is not aligned device memory");
    if (is_capturing(handle->stream) && !(convolution->loaded >> algorithm & 1)) { /* A first run loads its kernel. */
        invalidate_capture(handle->stream);
        return EXECUTION_FAILED;
    }
    p.x = bytes_at((uintptr_t)x);
    p.weights = bytes_at((uintptr_t)weights);
    p.y = bytes_at((uintptr_t)y);
    if (p.workspace_size) {
        p.workspace = bytes_at((uintptr_t)workspace);
    }
    convolution->loaded |= 1U << algorithm;
    simulator.convolutions++;
    bool slow = simulator.cudnn_slow || filter->kernel[0] * filter->kernel[1] == 1;
    if (simulator.cudnn_wrong == 4 && is_capturing(handle->stream)) {
        return CUDNN_STATUS_SUCCESS;
    }
    enqueue(handle->stream, convolve, &p, sizeof p, (slow ? 100 : 10) - algorithm);
    return CUDNN_STATUS_SUCCESS;
}
