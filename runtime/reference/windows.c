/* Primitives that read a fixed neighbourhood of each output: copy, pad, pooling, and resize, which is a separable
 * filter whose taps and weights come from tables. */
#include "reference/primitives.h"

#include <math.h>

void tern_reference_copy(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    (void)params;
    TERN_EACH_INDEX (index, &out->view.shape) {
        tern_array_move(out, index.at, in[0], index.at);
    }
}

/* The input position that a padded position reads, or -1 for the constant. The input covers [0, size). */
static int64_t padded_source(tern_pad_mode mode, int64_t position, int64_t size) {
    if (mode == TERN_PAD_CONSTANT) {
        return position >= 0 && position < size ? position : -1;
    }
    if (mode == TERN_PAD_EDGE || size == 1) {
        return tern_clamp(position, 0, size - 1);
    }
    /* A reflection does not repeat the edges, so it comes round again after 2 * (size - 1). */
    int64_t period = mode == TERN_PAD_WRAP ? size : 2 * (size - 1);
    int64_t phase = (position % period + period) % period;
    return phase < size ? phase : period - phase;
}

void tern_reference_pad(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    TERN_EACH_INDEX (index, &out->view.shape) {
        tern_index from = {.valid = true};
        for (int axis = 0; axis < out->view.shape.rank; axis++) {
            from.at[axis] =
                padded_source(params->pad.mode, index.at[axis] - params->pad.before[axis], dim(in[0], axis));
            from.valid = from.valid && from.at[axis] >= 0;
        }
        if (from.valid) {
            tern_array_move(out, index.at, in[0], from.at);
        } else {
            tern_array_move(out, index.at, in[1], AT(0));
        }
    }
}

void tern_reference_pool(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    const tern_window *window = &params->pool.window;
    tern_shape kernel = TERN_SHAPE(window->kernel[0], window->kernel[1]);
    TERN_EACH_INDEX (index, &out->view.shape) {
        double sum = 0;
        double cells = 0;
        double peak = -INFINITY;
        TERN_EACH_INDEX (tap, &kernel) {
            tern_index from = index;
            bool inside = true;
            bool within_pads = true; /* With ceil_mode, a window may overhang even the padding. */
            for (int axis = 0; axis < 2; axis++) {
                int64_t place = index.at[AXIS_H + axis] * window->stride[axis] - window->pad_begin[axis] +
                                tap.at[axis] * window->dilation[axis];
                inside = inside && place >= 0 && place < dim(in[0], AXIS_H + axis);
                within_pads = within_pads && place < dim(in[0], AXIS_H + axis) + window->pad_end[axis];
                from.at[AXIS_H + axis] = place;
            }
            bool is_counted = params->pool.kind == TERN_POOL_AVERAGE_WITH_PADS ? within_pads : inside;
            if (is_counted) {
                cells++;
            }
            if (!inside) {
                continue;
            }
            sum += tern_array_real(in[0], from.at);
            peak = tern_reference_real_function(TERN_FN_MAX, peak, tern_array_real(in[0], from.at), 0);
        }
        tern_array_set_real(out, index.at, params->pool.kind == TERN_POOL_MAX ? peak : sum / fmax(cells, 1));
    }
}

void tern_reference_resize(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    (void)params;
    tern_shape taps = TERN_SHAPE(dim(in[TERN_RESIZE_ROWS], 1), dim(in[TERN_RESIZE_COLUMNS], 1));
    TERN_EACH_INDEX (index, &out->view.shape) {
        double sum = 0;
        TERN_EACH_INDEX (tap, &taps) {
            const int64_t row[] = {index.at[AXIS_H], tap.at[0]};
            const int64_t column[] = {index.at[AXIS_W], tap.at[1]};
            int64_t y = tern_array_integer(in[TERN_RESIZE_ROWS], row);
            int64_t x = tern_array_integer(in[TERN_RESIZE_COLUMNS], column);
            sum += tern_array_real(in[TERN_RESIZE_ROW_WEIGHTS], row) *
                   tern_array_real(in[TERN_RESIZE_COLUMN_WEIGHTS], column) *
                   tern_array_real(in[0], AT(index.at[AXIS_N], index.at[AXIS_C], y, x));
        }
        tern_array_set_real(out, index.at, sum);
    }
}
