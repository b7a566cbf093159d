// The operators of quantized models. Where the specification leaves the order of roundings open, it is ONNX Runtime's.

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "layout/packed_weight.h"
#include "layout/shape.h"
#include "onnx/operators/operator.h"
#include "onnx/operators/windows.h"
#include "ops/nn/convolution.h"
#include "ops/quantized/quantized.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/manipulation.h"

namespace tenslet::detail::onnx {
namespace {

Tensor as_float(const Tensor& x) { return x.astype(DType::float32); }

/// Exporters give a parameter of the whole tensor any number of axes.
Tensor scalar_if_single(const Tensor& parameter) { return parameter.size() == 1 ? parameter.view({}) : parameter; }

Tensor single(const Tensor& parameter, std::string_view name) {
  if (parameter.size() != 1) fail<ShapeError>("expected one element in {}, got shape {}", name, parameter.shape());
  return parameter.view({});
}

Tensor zero_point_or_zero(const NodeCall& node, std::size_t index, DType dtype) {
  return node.has_input(index) ? scalar_if_single(node.input(index)) : zeros({}, dtype);
}

/// A single value, or a vector, made to broadcast along one axis of `shape`.
Tensor along_axis(const Tensor& parameter, const Shape& shape, std::size_t axis) {
  if (parameter.size() == 1) return parameter.view({});
  if (parameter.shape() != Shape{shape[axis]}) {
    fail<ShapeError>("expected one parameter, or one for each position along axis {} of shape {}, got shape {}", axis,
                     shape, parameter.shape());
  }
  Shape spread;
  spread.resize(shape.size() - axis, 1);
  spread[0] = shape[axis];
  return parameter.view(spread);
}

using Conversion = Tensor (*)(const Tensor& x, const Tensor& scale, const Tensor& zero_point);

/// With parameters for each block of `block` positions along the axis. The last block may be short.
Tensor convert_blocks(Conversion convert, const Tensor& x, const Tensor& scale, const Tensor& zero_point,
                      std::size_t axis, std::int64_t block) {
  const auto at = static_cast<std::int64_t>(axis);
  Shape blocks = x.shape();
  blocks[axis] = divide_up(blocks[axis], block);
  if (scale.shape() != blocks || (zero_point.size() != 1 && zero_point.shape() != blocks)) {
    fail<ShapeError>(
        "expected a scale and a zero point of shape {} for blocks of {} along axis {} of shape {}, got {} and {}",
        blocks, block, axis, x.shape(), scale.shape(), zero_point.shape());
  }
  const auto convert_part = [&](std::int64_t first, std::int64_t count, std::int64_t length) {
    const Tensor part = x.slice(at, first * block, first * block + count * length);
    const auto parameters = [&](const Tensor& all) {
      return all.broadcast_to(blocks).slice(at, first, first + count).unsqueeze(at + 1);
    };
    return convert(part.unfold(at, length, length), parameters(scale), parameters(zero_point)).reshape(part.shape());
  };
  const std::int64_t whole = x.size(at) / block;
  const std::int64_t rest = x.size(at) % block;
  if (whole == 0 && rest == 0) return convert(x, scale, zero_point);
  if (rest == 0) return convert_part(0, whole, block);
  if (whole == 0) return convert_part(0, 1, rest);
  return concat({convert_part(0, whole, block), convert_part(whole, 1, rest)}, at);
}

/// Applies the parameters as the node says: to the whole tensor, along an axis, or in blocks.
Tensor convert_linear(const NodeCall& node, Conversion convert, const Tensor& x, const Tensor& scale,
                      const Tensor& zero_point) {
  const std::int64_t block = node.integer("block_size", 0);
  if (block < 0) fail<FormatError>("expected a block_size of at least 0, got {}", block);
  if (scale.size() == 1 && zero_point.size() == 1) return convert(x, scale.view({}), zero_point.view({}));
  const std::size_t axis = normalize_axis("axis", node.integer("axis", 1), x.shape().size());
  if (block > 0) return convert_blocks(convert, x, scale, zero_point, axis, block);
  return convert(x, along_axis(scale, x.shape(), axis), along_axis(zero_point, x.shape(), axis));
}

/// The dtype that an attribute names, where 0 stands for none.
DType dtype_or(const NodeCall& node, std::string_view attribute, DType fallback) {
  return node.integer(attribute, 0) == 0 ? fallback : node.dtype(attribute);
}

/// `quantize`, with the quotient rounded as the operands' dtype has it.
Tensor quantize_in_own_precision(const Tensor& x, const Tensor& scale, const Tensor& zero_point) {
  return quantize(x / scale, ones({}, DType::float32), zero_point);
}

TensorList quantize_linear(const NodeCall& node) {
  const DType dtype = dtype_or(node, "output_dtype", node.has_input(2) ? node.input(2).dtype() : DType::uint8);
  const Tensor zero_point = zero_point_or_zero(node, 2, dtype);
  if (zero_point.dtype() != dtype)
    fail<DTypeError>("expected a zero point of the output_dtype, {}, got {}", dtype, zero_point.dtype());
  // From opset 23, the division has the precision of the scale.
  const DType scale_dtype = node.input(1).dtype();
  const bool follows_scale = node.opset() >= 23 && is_floating(scale_dtype);
  const DType precision = dtype_or(node, "precision", follows_scale ? scale_dtype : DType::float32);
  if (!is_floating(precision)) fail<FormatError>("expected a floating precision, got {}", precision);
  const Tensor& x = node.input(0);
  if (precision != DType::float32)
    return {convert_linear(node, quantize_in_own_precision, x.astype(precision), node.input(1).astype(precision),
                           zero_point)};
  return {
      convert_linear(node, quantize, is_floating(x.dtype()) ? x : as_float(x), as_float(node.input(1)), zero_point)};
}

TensorList dequantize_linear(const NodeCall& node) {
  const Tensor& x = node.input(0);
  const Tensor result =
      convert_linear(node, dequantize, x, as_float(node.input(1)), zero_point_or_zero(node, 2, x.dtype()));
  return {result.astype(dtype_or(node, "output_dtype", node.input(1).dtype()))};
}

TensorList dynamic_quantize_linear(const NodeCall& node) {
  const TensorList parameters = quantization_parameters(node.input());
  return {quantize(node.input(), parameters[0], parameters[1]), parameters[0], parameters[1]};
}

/// The operands of a product as matrices, and the way back to the shape that vectors give.
struct MatrixOperands {
  MatrixOperands(const Tensor& a, const Tensor& b)
      : left(a.ndim() == 1 ? a.unsqueeze(0) : a),
        right(b.ndim() == 1 ? b.unsqueeze(1) : b),
        has_rows(a.ndim() != 1),
        has_columns(b.ndim() != 1) {}

  /// A parameter of the left operand, where a vector has one for each row.
  Tensor per_row(const Tensor& parameter) const {
    Tensor result = scalar_if_single(parameter);
    if (result.ndim() == 1) result = result.unsqueeze(1);
    Shape column = left.shape();
    if (!column.empty()) column.back() = 1;
    if (!broadcasts_to(result.shape(), column))
      fail<ShapeError>("expected one parameter, or one for each row of shape {}, got shape {}", left.shape(),
                       parameter.shape());
    return result;
  }

  Tensor per_column(const Tensor& parameter) const {
    Shape row = right.shape();
    if (row.size() > 1) row[row.size() - 2] = 1;
    if (parameter.size() != 1 && !broadcasts_to(parameter.shape(), row))
      fail<ShapeError>("expected one parameter, or one for each column of shape {}, got shape {}", right.shape(),
                       parameter.shape());
    return scalar_if_single(parameter);
  }

  Tensor product(const Tensor& left_zero, const Tensor& right_zero) const {
    if (left_zero.size() == 1) return integer_matmul(left, right, left_zero, per_column(right_zero));
    // Zero-point correction: subtract each row's zero point times each column's sum.
    const Tensor none = zeros({}, left_zero.dtype());
    const Tensor sums = integer_matmul(left, right, none, per_column(right_zero));
    const Tensor column_sums =
        integer_matmul(ones({1, left.size(-1)}, none.dtype()), right, none, per_column(right_zero));
    return sums - per_row(left_zero).astype(DType::int32) * column_sums;
  }

  Tensor restore(const Tensor& result) const {
    const Tensor rows = has_rows ? result : result.squeeze(-2);
    return has_columns ? rows : rows.squeeze(-1);
  }

  Tensor left;
  Tensor right;
  bool has_rows;
  bool has_columns;
};

TensorList matmul_integer(const NodeCall& node) {
  const MatrixOperands matrices(node.input(0), node.input(1));
  return {matrices.restore(matrices.product(zero_point_or_zero(node, 2, matrices.left.dtype()),
                                            zero_point_or_zero(node, 3, matrices.right.dtype())))};
}

/// Requantization: the last step of QLinearMatMul and QLinearConv, whose inputs 6 and 7 are the result's parameters.
Tensor requantize(const NodeCall& node, const Tensor& sums, const Tensor& input_scale, const Tensor& weight_scale) {
  const Tensor factor = as_float(input_scale) * as_float(weight_scale) / as_float(single(node.input(6), "y_scale"));
  return quantize(as_float(sums) * factor, ones({}, DType::float32), single(node.input(7), "y_zero_point"));
}

TensorList qlinear_matmul(const NodeCall& node) {
  const MatrixOperands matrices(node.input(0), node.input(3));
  const Tensor sums = matrices.product(node.input(2), node.input(5));
  return {
      matrices.restore(requantize(node, sums, matrices.per_row(node.input(1)), matrices.per_column(node.input(4))))};
}

Tensor convolve_integers(const NodeCall& node, const Tensor& input, const Tensor& weight, const Tensor& input_zero,
                         const Tensor& weight_zero) {
  const ConvAttributes convolution = convolution_attributes(node, input.shape(), weight.shape());
  // Narrow groups would leave the integer kernel's panels nearly empty. Their sums are short, and so exact in float32.
  constexpr std::int64_t exact_depth = (1 << 24) / (255 * 255);
  const bool is_narrow = convolution.groups > 1 && weight.size(0) / convolution.groups < strip_width;
  if (!is_narrow || itemsize(input.dtype()) != 1 || itemsize(weight.dtype()) != 1 ||
      weight.size(1) * tap_count(weight.shape()) > exact_depth) {
    return integer_conv(input, weight, input_zero, scalar_if_single(weight_zero), convolution);
  }
  const Tensor one = ones({}, DType::float32);
  return convolve("integer_conv", dequantize(input, one, single(input_zero, "x_zero_point")),
                  dequantize(weight, one, along_axis(weight_zero, weight.shape(), 0)), std::nullopt, convolution)
      .astype(DType::int32);
}

TensorList conv_integer(const NodeCall& node) {
  const Tensor& input = node.input(0);
  const Tensor& weight = node.input(1);
  return {convolve_integers(node, input, weight, zero_point_or_zero(node, 2, input.dtype()),
                            zero_point_or_zero(node, 3, weight.dtype()))};
}

TensorList qlinear_conv(const NodeCall& node) {
  Tensor sums = convolve_integers(node, node.input(0), node.input(3), node.input(2), node.input(5));
  if (node.has_input(8)) {
    if (node.input(8).dtype() != DType::int32)
      fail<DTypeError>("expected an int32 bias, got {}", node.input(8).dtype());
    sums = sums + along_axis(node.input(8), sums.shape(), 1);
  }
  return {requantize(node, sums, single(node.input(1), "x_scale"), along_axis(node.input(4), sums.shape(), 1))};
}

constexpr std::array operators{
    Operator{"ConvInteger", conv_integer},
    Operator{"DequantizeLinear", dequantize_linear},
    Operator{"DynamicQuantizeLinear", dynamic_quantize_linear},
    Operator{"MatMulInteger", matmul_integer},
    Operator{"QLinearConv", qlinear_conv},
    Operator{"QLinearMatMul", qlinear_matmul},
    Operator{"QuantizeLinear", quantize_linear},
};

}  // namespace

OperatorTable quantization_operators() { return operators; }

}  // namespace tenslet::detail::onnx
