/* Affine quantisation and dequantisation, shared by the standard operators and by ONNX Runtime's. */
#ifndef TERN_ONNX_OPS_QUANTIZED_H
#define TERN_ONNX_OPS_QUANTIZED_H

#include "onnx/import/operator.h"

/* Scales, and zero points or NULL: one of each, lists along `axis`, or tensors that broadcast. */
typedef struct onnx_encoding {
    tern_value *scales;
    tern_value *zeros;
    int axis;
} onnx_encoding;

/* Quantises `x` to the integer `type`: clamp(round(x / scale) + zero point). */
tern_value *tern_onnx_encode(const onnx_call *c, tern_value *x, onnx_encoding e, tern_type type);

/* Dequantises the integers `x`: (x - zero point) * scale. */
tern_value *tern_onnx_dequantize_operand(const onnx_call *c, tern_value *x, onnx_encoding e);

/* QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear. */
tern_value *tern_onnx_quantize(onnx_call *c);
tern_value *tern_onnx_dequantize(onnx_call *c);
tern_value *tern_onnx_quantize_to_fit(onnx_call *c);

/* ConvInteger and MatMulInteger, and QLinearConv and QLinearMatMul. The call's variant says which of each pair. */
enum { ONNX_CONV_PRODUCT, ONNX_MATRIX_PRODUCT };
tern_value *tern_onnx_integer_product(onnx_call *c);
tern_value *tern_onnx_qlinear_product(onnx_call *c);

#endif
