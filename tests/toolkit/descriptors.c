/* Gives tern's descriptors to the real cuDNN, which needs no GPU for that. Prints its version if it agrees. */
#include "base/library.h"
#include "gpu/cuda/cudnn.h"
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

typedef cudnnStatus_t output_query(cudnnConvolutionDescriptor_t, cudnnTensorDescriptor_t, cudnnFilterDescriptor_t,
                                   int *, int *, int *, int *);

static const tern_cudnn_shape shapes[] = {
    {0, 1, {1, 64, 56, 56}, {1, 64, 56, 56}, {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}},
    {1, 1, {2, 32, 40, 24}, {2, 16, 20, 24}, {{1, 1}, {2, 1}, {1, 1}, {0, 0}, {0, 0}}},
    {1, 4, {1, 32, 17, 31}, {1, 8, 13, 16}, {{5, 3}, {1, 2}, {2, 1}, {2, 1}, {2, 0}}},
    {0, 1, {3, 5, 1, 1}, {3, 7, 1, 1}, {{1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}}}};

int main(void) {
    tern_cudnn cudnn = {0};
    tern_error error;
    if (tern_cudnn_find(&(tern_cuda_gpu){.driver = 99000}, &cudnn, &error) != TERN_OK) {
        puts(error.message);
        return 1;
    }
    void *library = tern_library_open(cudnn.cudnnGetVersion() >= 90000 ? "libcudnn.so.9" : "libcudnn.so.8");
    output_query *query = (output_query *)dlsym(library, "cudnnGetConvolution2dForwardOutputDim");
    for (int i = 0; i < TERN_COUNT(shapes); i++) {
        tern_cudnn_layer layer = {0};
        int dims[4];
        if (!tern_cudnn_describe(&cudnn, &shapes[i], &layer) ||
            query(layer.convolution, layer.input, layer.filter, &dims[0], &dims[1], &dims[2], &dims[3]) ||
            memcmp(dims, shapes[i].output, sizeof dims) != 0) {
            printf("%s disagrees about shape %d\n", cudnn.version, i);
            return 1;
        }
        tern_cudnn_forget(&cudnn, &layer);
    }
    return puts(cudnn.version) < 0;
}
