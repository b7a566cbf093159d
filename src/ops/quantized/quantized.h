#pragma once

#include <optional>

#include "base/quantized_attributes.h"
#include "tenslet/op.h"
#include "tenslet/registry.h"

// The ops of quantized models. An integer `q` stands for `(q - zero_point) * scale`, where the scale is float32 and the
// zero point has the dtype of `q`. Sums of products are exact, and wrap as int32 does. None has a gradient.

namespace tenslet::detail {

/// `x / scale` in float32, rounded to even, plus the zero point, and saturated to its dtype of 8 or 16 bits. NaN gives
/// the least value. The operands broadcast.
Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point);

/// The float32 that integers of 8 or 16 bits, or int32, stand for. The operands broadcast.
Tensor dequantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point);

/// The scale and the uint8 zero point whose range just covers 0 and the elements, NaN apart. For zeros the scale is 1.
TensorList quantization_parameters(const Tensor& x);

/// The int32 product of 8-bit matrices less their zero points. The left one has one element, and the right one
/// broadcasts to a row of each right matrix.
Tensor integer_matmul(const Tensor& left, const Tensor& right, const Tensor& left_zero, const Tensor& right_zero);

/// The same for a convolution, whose weight has one zero point or a vector of them. The padding stands for 0.
Tensor integer_conv(const Tensor& input, const Tensor& weight, const Tensor& input_zero, const Tensor& weight_zero,
                    const ConvAttributes& convolution);

/// Lays an 8-bit `[columns, channels, taps...]` weight out for `packed_integer_product_op`, with its zero points and
/// with int32 offsets for the sums. Each of those is a single element or a vector with one for each column.
Tensor pack_integers(const Tensor& weight, const Tensor& zero_point, const std::optional<Tensor>& offsets,
                     std::int64_t groups);

/// Takes an 8-bit input with any strides, a packed weight and the input's zero point. With an Epilogue, it then takes a
/// scale for the sums, a single float32 or one for each column, and what the Epilogue asks for. The result may be
/// its residual itself.
extern const OpDef packed_integer_product_op;

/// Adds these ops and their kernels to the registry, once.
void register_quantized();

/// Only `register_quantized` calls these, so that a program with no quantized model links none of them.
void register_quantization_ops(KernelRegistry& registry);
void register_integer_product_ops(KernelRegistry& registry);

/// For the shape rules. Throws DTypeError unless the two have one dtype.
void check_zero_point_dtype(std::string_view op, const TensorSpec& values, const TensorSpec& zero_point);

}  // namespace tenslet::detail
