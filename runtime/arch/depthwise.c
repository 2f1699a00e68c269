/* Depthwise convolution and max-pooling in FP32, from any format. */
#include "arch/storage.h"

typedef vec numbers;
typedef float number;

#include "arch/depthwise.h"

SPECIALISED numbers load_weights(const number *from) {
    return vec_load(from);
}

SPECIALISED numbers load_input(form f, const char *from) {
    return vec_load_as(f.type, from);
}

SPECIALISED numbers add_tap(form f, numbers sum, numbers input, numbers weight) {
    return f.takes_maximum ? vec_max(sum, input) : vec_fma(input, weight, sum);
}

SPECIALISED void store_sums(const tern_depthwise_blocks *b, form f, numbers *sums, int64_t at) {
    bool clamps = f.type == TERN_FLOAT32 && !f.takes_maximum; /* Other sums are finished later. */
    vec low = vec_splat(b->low);
    vec high = vec_splat(b->high);
    EACH_OUTPUT vec_store((float *)b->outputs[i] + at, clamps ? vec_clamp(sums[i], low, high) : sums[i]);
}

SPECIALISED void filter_any(const tern_depthwise_blocks *restrict b, bool takes_maximum) {
    if (b->type == TERN_FLOAT32) {
        filter_type(b, TERN_FLOAT32, takes_maximum);
    }
    if (b->type == TERN_QUANTIZED_TYPE) {
        filter_type(b, TERN_QUANTIZED_TYPE, takes_maximum);
    }
#ifdef VEC_HAS_HALVES
    if (b->type == TERN_FLOAT16) {
        filter_type(b, TERN_FLOAT16, takes_maximum);
    }
#endif
}

void FOR_ISA(tern_depthwise)(const tern_depthwise_blocks *restrict blocks) {
    if (blocks->weights) {
        filter_any(blocks, false);
    } else {
        filter_any(blocks, true);
    }
}
