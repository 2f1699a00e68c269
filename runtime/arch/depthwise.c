/* Depthwise convolution and max-pooling, computed in FP32 from inputs of any format, as an instance of depthwise.h. */
#include "arch/storage.h"

typedef vec numbers;
typedef float number;

#include "arch/depthwise.h"

SPECIALISED numbers load_weights(const number *from) {
    return vec_load(from);
}

SPECIALISED numbers load_input(variant v, const char *from) {
    return vec_load_as(v.type, from);
}

SPECIALISED numbers add_tap(variant v, numbers sum, numbers input, numbers weight) {
    return v.takes_maximum ? vec_max(sum, input) : vec_fma(input, weight, sum);
}

SPECIALISED void store_sums(const tern_depthwise_blocks *blocks, variant v, bounds limits, numbers *sums, int64_t at) {
    /* The caller finishes the sums of low-precision inputs, and a max-pool has no clamp. */
    bool clamps = v.type == TERN_FLOAT32 && !v.takes_maximum;
    EACH_OUTPUT vec_store((float *)blocks->outputs[i] + at,
                          clamps ? vec_clamp(sums[i], limits.low, limits.high) : sums[i]);
}

SPECIALISED void filter_any(const tern_depthwise_blocks *restrict blocks, bool takes_maximum) {
    if (blocks->type == TERN_FLOAT32) {
        filter_type(blocks, TERN_FLOAT32, takes_maximum);
    }
    if (blocks->type == TERN_QUANTIZED_TYPE) {
        filter_type(blocks, TERN_QUANTIZED_TYPE, takes_maximum);
    }
#ifdef VEC_HAS_HALVES
    if (blocks->type == TERN_FLOAT16) {
        filter_type(blocks, TERN_FLOAT16, takes_maximum);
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
