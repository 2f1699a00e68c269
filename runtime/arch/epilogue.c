/* The epilogue of a dense layer, and conversions between FP32 and the low-precision formats. An epilogue has these
 * stages, any of which may be missing (QDQ is a Quantize/Dequantize pair):
 *
 *     scale and bias -> first QDQ -> + residual -> activation -> last QDQ -> store
 *     scale and bias -> first QDQ -> activation -> middle QDQ -> + residual -> last QDQ -> store
 *
 * The second order is that of `residual_last`, where the residual may multiply instead. */
#include "arch/storage.h"
#include "arch/transcendental.h"

/* The commonest epilogues have fast routes, with no branches in them. Those need a whole panel, no residual, and no
 * quantisation but that of an int8 result. */
typedef enum route { GENERAL_ROUTE, TO_FLOATS, TO_HALVES, TO_INT8 } route;

/* The type that a fast route stores. */
SPECIALISED tern_type result_type_of(route how) {
    if (how == TO_FLOATS) {
        return TERN_FLOAT32;
    }
    return how == TO_HALVES ? TERN_FLOAT16 : TERN_QUANTIZED_TYPE;
}

/* Finishes one panel of columns, from `column` on, in each of the rows. */
SPECIALISED void finish_panel(vec_function *activation, route how, const tern_layer_output *out, int64_t column,
                              const float *sums, int64_t sums_stride, int64_t first, int64_t rows) {
    const tern_epilogue e = *out->epilogue;
    const bool is_general = how == GENERAL_ROUTE;
    const bool sums_are_int32 = out->scales && (is_general || how == TO_INT8);
    const int64_t count = is_general ? tern_min(TERN_PANEL, out->columns - column) : TERN_PANEL;
    const quantizer first_qdq = quantizer_for(&e.first);
    const quantizer middle_qdq = quantizer_for(&e.middle);
    const quantizer last_qdq = quantizer_for(&e.last);
    tern_rows to = out->result;
    tern_rows residual = out->residual;
    if (!is_general) {
        to.storage.type = result_type_of(how);
    }
    to.data += first * to.stride + column * tern_stored_size(to.storage.type);
    const bool has_residual = is_general && residual.data;
    const bool has_first_qdq = is_general && e.first.scale != 0;
    const bool has_middle_qdq = is_general && e.middle.scale != 0;
    /* Storing as int8 does the last quantisation itself. */
    const bool has_last_qdq = is_general && e.last.scale != 0 && to.storage.type != TERN_QUANTIZED_TYPE;
    if (has_residual) {
        residual.data += first * residual.stride + column * tern_stored_size(residual.storage.type);
    }

    vec bias[PANEL_VECTORS];
    vec scales[PANEL_VECTORS];
    vec x[PANEL_VECTORS];
    vec addend[PANEL_VECTORS];
    EACH_VECTOR bias[i] = vec_load(out->bias + column + i * VEC_LANES);
    EACH_VECTOR scales[i] = sums_are_int32 ? vec_load(out->scales + column + i * VEC_LANES) : vec_splat(1);
    for (sums += column; rows--; sums += sums_stride, to.data += to.stride) {
        EACH_VECTOR x[i] = vec_load(sums + i * VEC_LANES);
        if (sums_are_int32) {
            EACH_VECTOR x[i] = vec_fma(__builtin_convertvector((ivec)x[i], vec), scales[i], bias[i]);
        } else {
            EACH_VECTOR x[i] += bias[i];
        }
        if (has_first_qdq) {
            quantize_dequantize_panel(&first_qdq, x);
        }
        if (has_residual && !e.residual_last) {
            read_panel(addend, residual.data, residual.storage, count);
            EACH_VECTOR x[i] += addend[i];
        }
        EACH_VECTOR x[i] = activation(x[i], vec_splat(e.arguments[0]), vec_splat(e.arguments[1]));
        if (has_residual && e.residual_last) {
            if (has_middle_qdq) {
                quantize_dequantize_panel(&middle_qdq, x);
            }
            read_panel(addend, residual.data, residual.storage, count);
            EACH_VECTOR x[i] = e.residual_multiplies ? x[i] * addend[i] : x[i] + addend[i];
        }
        if (has_last_qdq) {
            quantize_dequantize_panel(&last_qdq, x);
        }
        write_panel(to.data, x, to.storage, &last_qdq, count);
        if (has_residual) {
            residual.data += residual.stride;
        }
    }
}

static route route_of(const tern_layer_output *out) {
    const tern_epilogue *e = out->epilogue;
    if (out->residual.data || e->first.scale != 0) {
        return GENERAL_ROUTE;
    }
    if (out->result.storage.type == TERN_QUANTIZED_TYPE) {
        return TO_INT8;
    }
    if (e->last.scale != 0 || out->scales) {
        return GENERAL_ROUTE;
    }
    return out->result.storage.type == TERN_FLOAT32 ? TO_FLOATS : TO_HALVES;
}

/* A costly activation would hide the gain from the FP16 and int8 routes, so only a cheap one is compiled for them. */
SPECIALISED void finish(vec_function *activation, bool is_cheap, const tern_layer_output *out, const float *sums,
                        int64_t sums_stride, int64_t first, int64_t rows) {
    route usual = route_of(out);
    for (int64_t column = 0; column < out->columns; column += TERN_PANEL) {
        route how = column + TERN_PANEL <= out->columns ? usual : GENERAL_ROUTE;
        if (how == TO_FLOATS) {
            finish_panel(activation, TO_FLOATS, out, column, sums, sums_stride, first, rows);
        }
#ifdef VEC_HAS_HALVES
        else if (how == TO_HALVES && is_cheap) {
            finish_panel(activation, TO_HALVES, out, column, sums, sums_stride, first, rows);
        }
#endif
        else if (how == TO_INT8 && is_cheap) {
            finish_panel(activation, TO_INT8, out, column, sums, sums_stride, first, rows);
        } else {
            finish_panel(activation, GENERAL_ROUTE, out, column, sums, sums_stride, first, rows);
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
        break; /* The passes fuse no other function into an epilogue. */
    }
}

void FOR_ISA(tern_widen)(tern_block to, const tern_rows *from, tern_extent extent) {
    const tern_storage storage = from->storage;
    const tern_storage floats = {.type = TERN_FLOAT32};
    for (int64_t row = 0; row < extent.rows; row++) {
        for (int64_t column = 0; column < extent.columns; column += TERN_PANEL) {
            vec x[PANEL_VECTORS];
            int64_t count = tern_min(TERN_PANEL, extent.columns - column);
            read_panel(x, from->data + row * from->stride + column * tern_stored_size(storage.type), storage, count);
            write_panel((char *)(to.data + row * to.row_stride + column), x, floats, NULL, count);
        }
    }
}

/* Values that are stored as int8 have already been through a QDQ with this scale, so they lose nothing. */
void FOR_ISA(tern_narrow)(const tern_rows *to, tern_block from, tern_extent extent) {
    const tern_storage storage = to->storage;
    const tern_storage floats = {.type = TERN_FLOAT32};
    const float lowest = (TERN_QUANTIZED_TYPE == TERN_INT8 ? INT8_MIN : 0) - storage.zero;
    const quantizer q = quantizer_for(
        &(tern_requantization){.inverse = 1 / storage.scale, .low = lowest, .high = lowest + TERN_MAX_QUANTIZED});
    for (int64_t row = 0; row < extent.rows; row++) {
        for (int64_t column = 0; column < extent.columns; column += TERN_PANEL) {
            vec x[PANEL_VECTORS];
            int64_t count = tern_min(TERN_PANEL, extent.columns - column);
            read_panel(x, (const char *)(from.data + row * from.row_stride + column), floats, count);
            write_panel(to->data + row * to->stride + column * tern_stored_size(storage.type), x, storage, &q, count);
        }
    }
}
