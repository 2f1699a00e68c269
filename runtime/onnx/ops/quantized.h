/* Going between levels and reals, for every form of quantised file. */
#ifndef TERN_ONNX_OPS_QUANTIZED_H
#define TERN_ONNX_OPS_QUANTIZED_H

#include "onnx/import/operator.h"

/* Scales, and zero points or NULL: one of each, lists along `axis`, or tensors that broadcast. */
typedef struct onnx_encoding {
    tern_value *scales, *zeros;
    int axis;
} onnx_encoding;

tern_value *tern_onnx_encode(const onnx_call *c, tern_value *x, onnx_encoding e, tern_type type);
tern_value *tern_onnx_dequantize_operand(const onnx_call *c, tern_value *x, onnx_encoding e);

/* QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear. */
tern_value *tern_onnx_quantize(onnx_call *c);
tern_value *tern_onnx_dequantize(onnx_call *c);
tern_value *tern_onnx_quantize_to_fit(onnx_call *c);

#endif
