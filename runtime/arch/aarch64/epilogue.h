/* What the epilogues for FP16 and int8 share. They do whole panels, and leave the rest to the general one. */
#ifndef TERN_ARCH_AARCH64_EPILOGUE_H
#define TERN_ARCH_AARCH64_EPILOGUE_H

#include "arch/vector.h"

tern_finish_kernel tern_finish_baseline;

/* Finishes the columns past the last whole panel, and returns how many come before them. */
static inline int64_t finish_partial_panel(const tern_layer_output *out, const float *sums, int64_t sums_stride,
                                           int64_t first, int64_t rows) {
    const int64_t whole = out->columns / TERN_PANEL * TERN_PANEL;
    if (whole == out->columns) {
        return whole;
    }
    const int64_t bytes = whole * tern_stored_size(out->result.storage.type);
    tern_layer_output rest = *out;
    rest.columns -= whole;
    rest.bias += whole;
    rest.scales = out->scales ? out->scales + whole : NULL;
    rest.result.data += bytes;
    rest.residual.data = out->residual.data ? out->residual.data + bytes : NULL;
    tern_finish_baseline(&rest, sums + whole, sums_stride, first, rows);
    return whole;
}

#endif
