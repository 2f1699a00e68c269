/* Depthwise convolution and max-pooling in FP32, from any format. */
#include "arch/storage.h"

#include <math.h>

typedef vec numbers;
enum { NUMBER_LANES = VEC_LANES };

#include "arch/depthwise.h"

SPECIALISED numbers load_weights(const tern_depthwise_blocks *b, int64_t at) {
    return vec_load((const float *)b->weights + at);
}

SPECIALISED numbers load_input(form f, const char *from) { return vec_load_as(f.type, from); }

SPECIALISED numbers first_sum(const tern_depthwise_blocks *b, form f, int64_t channel) {
    return f.takes_maximum ? vec_splat(-INFINITY) : load_weights(b, b->channels * f.side * f.side + channel);
}

SPECIALISED numbers add_tap(form f, numbers sum, numbers input, numbers weight) {
    return f.takes_maximum ? vec_max(sum, input) : vec_fma(input, weight, sum);
}

SPECIALISED void store_sums(const tern_depthwise_blocks *b, form f, numbers *sums, int64_t at) {
    bool clamps = f.type == TERN_FLOAT32 && !f.takes_maximum; /* Other sums are finished later. */
    EACH_OUTPUT vec_store((float *)b->outputs[i] + at,
                          clamps ? vec_clamp(sums[i], vec_splat(b->low), vec_splat(b->high)) : sums[i]);
}

SPECIALISED void filter_any(const tern_depthwise_blocks *restrict b, bool takes_maximum) {
    if (b->type == TERN_FLOAT32) filter_type(b, TERN_FLOAT32, takes_maximum);
    if (b->type == TERN_LEVEL_TYPE) filter_type(b, TERN_LEVEL_TYPE, takes_maximum);
#ifdef VEC_HAS_HALVES
    if (b->type == TERN_FLOAT16) filter_type(b, TERN_FLOAT16, takes_maximum);
#endif
}

void FOR_ISA(tern_depthwise)(const tern_depthwise_blocks *restrict blocks) {
    if (blocks->weights)
        filter_any(blocks, false);
    else
        filter_any(blocks, true);
}
