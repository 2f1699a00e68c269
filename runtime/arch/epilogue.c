/* From a layer's sums to its output, and between formats. */
#include "arch/storage.h"
#include "arch/transcendental.h"

/* The commonest epilogues get code with no choices in it: those on whole panels, with no residual, that round only into
 * levels. */
typedef enum route { ANY_ROUTE, TO_FLOATS, TO_HALVES, TO_LEVELS } route;

SPECIALISED void finish_panel(vec_function *activation, route how, const tern_layer_output *out, int64_t column,
                              const float *sums, int64_t sums_stride, int64_t first, int64_t rows) {
    const tern_epilogue e = *out->epilogue;
    const bool is_any = how == ANY_ROUTE;
    const bool are_integers = out->scales && (is_any || how == TO_LEVELS);
    const int64_t count = is_any ? tern_min(TERN_PANEL, out->columns - column) : TERN_PANEL;
    const rounder before = rounder_for(&e.first);
    const rounder between_sums = rounder_for(&e.middle);
    const rounder after = rounder_for(&e.last);
    tern_rows to = out->result;
    tern_rows residual = out->residual;
    if (!is_any) {
        to.storage.type = how == TO_FLOATS ? TERN_FLOAT32 : how == TO_HALVES ? TERN_FLOAT16 : TERN_QUANTIZED_TYPE;
    }
    to.data += first * to.stride + column * tern_stored_size(to.storage.type);
    const bool has_residual = is_any && residual.data;
    const bool rounds_first = is_any && e.first.scale != 0;
    const bool rounds_middle = is_any && e.middle.scale != 0;
    const bool rounds_last = is_any && e.last.scale != 0 && to.storage.type != TERN_QUANTIZED_TYPE;
    if (has_residual) {
        residual.data += first * residual.stride + column * tern_stored_size(residual.storage.type);
    }

    vec bias[WIDTH];
    vec scales[WIDTH];
    vec x[WIDTH];
    vec addend[WIDTH];
    EACH_VECTOR bias[i] = vec_load(out->bias + column + i * VEC_LANES);
    EACH_VECTOR scales[i] = are_integers ? vec_load(out->scales + column + i * VEC_LANES) : vec_splat(1);
    for (sums += column; rows--; sums += sums_stride, to.data += to.stride) {
        EACH_VECTOR x[i] = vec_load(sums + i * VEC_LANES);
        if (are_integers) {
            EACH_VECTOR x[i] = vec_fma(__builtin_convertvector((ivec)x[i], vec), scales[i], bias[i]);
        } else {
            EACH_VECTOR x[i] += bias[i];
        }
        if (rounds_first) {
            round_panel(&before, x);
        }
        if (has_residual && !e.residual_last) {
            read_panel(addend, residual.data, residual.storage, count);
            EACH_VECTOR x[i] += addend[i];
        }
        EACH_VECTOR x[i] = activation(x[i], vec_splat(e.arguments[0]), vec_splat(e.arguments[1]));
        if (has_residual && e.residual_last) {
            if (rounds_middle) {
                round_panel(&between_sums, x);
            }
            read_panel(addend, residual.data, residual.storage, count);
            EACH_VECTOR x[i] += addend[i];
        }
        if (rounds_last) {
            round_panel(&after, x);
        }
        write_panel(to.data, x, to.storage, &after, count);
        if (has_residual) {
            residual.data += residual.stride;
        }
    }
}

static route route_of(const tern_layer_output *out) {
    const tern_epilogue *e = out->epilogue;
    if (out->residual.data || e->first.scale != 0) {
        return ANY_ROUTE;
    }
    if (out->result.storage.type == TERN_QUANTIZED_TYPE) {
        return TO_LEVELS;
    }
    if (e->last.scale != 0 || out->scales) {
        return ANY_ROUTE;
    }
    return out->result.storage.type == TERN_FLOAT32 ? TO_FLOATS : TO_HALVES;
}

/* Only an activation that is itself quick gains by a route for narrow types. */
SPECIALISED void finish(vec_function *activation, bool is_quick, const tern_layer_output *out, const float *sums,
                        int64_t sums_stride, int64_t first, int64_t rows) {
    route usual = route_of(out);
    for (int64_t column = 0; column < out->columns; column += TERN_PANEL) {
        route how = column + TERN_PANEL <= out->columns ? usual : ANY_ROUTE;
        if (how == TO_FLOATS) {
            finish_panel(activation, TO_FLOATS, out, column, sums, sums_stride, first, rows);
        }
#ifdef VEC_HAS_HALVES
        else if (how == TO_HALVES && is_quick) {
            finish_panel(activation, TO_HALVES, out, column, sums, sums_stride, first, rows);
        }
#endif
        else if (how == TO_LEVELS && is_quick) {
            finish_panel(activation, TO_LEVELS, out, column, sums, sums_stride, first, rows);
        } else {
            finish_panel(activation, ANY_ROUTE, out, column, sums, sums_stride, first, rows);
        }
    }
}

#define DEFINE(NAME, arity, expression) VEC_FUNCTION(activate_##NAME, expression)
ACTIVATIONS(DEFINE)

#define CASE(NAME, arity, expression)                                                                         \
    case TERN_FN_##NAME:                                                                                      \
        finish(activate_##NAME, TERN_FN_##NAME == TERN_FN_MOVE || TERN_FN_##NAME == TERN_FN_CLAMP, out, sums, \
               sums_stride, first, rows);                                                                     \
        break;

void FOR_ISA(tern_finish)(const tern_layer_output *out, const float *sums, int64_t sums_stride, int64_t first,
                          int64_t rows) {
    switch (out->epilogue->activation) {
        ACTIVATIONS(CASE)
    default:
        break; /* No others are fused. */
    }
}

void FOR_ISA(tern_widen)(tern_block to, const tern_rows *from, tern_extent extent) {
    const tern_storage storage = from->storage;
    const tern_storage floats = {.type = TERN_FLOAT32};
    for (int64_t row = 0; row < extent.rows; row++) {
        for (int64_t column = 0; column < extent.columns; column += TERN_PANEL) {
            vec x[WIDTH];
            int64_t count = tern_min(TERN_PANEL, extent.columns - column);
            read_panel(x, from->data + row * from->stride + column * tern_stored_size(storage.type), storage, count);
            write_panel((char *)(to.data + row * to.row_stride + column), x, floats, NULL, count);
        }
    }
}

/* Values that become levels lie on them already. */
void FOR_ISA(tern_narrow)(const tern_rows *to, tern_block from, tern_extent extent) {
    const tern_storage storage = to->storage;
    const tern_storage floats = {.type = TERN_FLOAT32};
    const float lowest = (TERN_QUANTIZED_TYPE == TERN_INT8 ? INT8_MIN : 0) - storage.zero;
    const rounder r =
        rounder_for(&(tern_rounding){.inverse = 1 / storage.scale, .low = lowest, .high = lowest + TERN_MAX_QUANTIZED});
    for (int64_t row = 0; row < extent.rows; row++) {
        for (int64_t column = 0; column < extent.columns; column += TERN_PANEL) {
            vec x[WIDTH];
            int64_t count = tern_min(TERN_PANEL, extent.columns - column);
            read_panel(x, (const char *)(from.data + row * from.row_stride + column), floats, count);
            write_panel(to->data + row * to->stride + column * tern_stored_size(storage.type), x, storage, &r, count);
        }
    }
}
