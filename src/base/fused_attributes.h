#pragma once

#include <cstdint>
#include <tuple>

#include "tenslet/dtype.h"
#include "tenslet/nn/convolution_attributes.h"
#include "tenslet/shape.h"

// The attributes of fused ops, which only the graph compiler creates. They have no gradients.

namespace tenslet::detail {

enum class Activation : std::uint8_t {
  none,
  /// Between `alpha` and `beta`, which may be infinite. NaN stays NaN.
  clip,
  /// With the slope `alpha`.
  leaky_relu,
  sigmoid,
  tanh,
  silu,
  gelu,
  gelu_tanh,
  /// `clip(alpha * x + beta, 0, 1)`.
  hard_sigmoid,
  /// `x * hard_sigmoid(x)`.
  hard_swish,
};

/// The work fused onto the end of a product or a convolution: `activation(sum + bias + residual) * scale + shift`. The
/// op's last inputs are the bias (contiguous float32, one per channel) and then the residual (in the result's layout).
struct Epilogue {
  bool has_bias = false;
  bool has_residual = false;
  Activation activation = Activation::none;
  float alpha = 0;
  float beta = 0;
  float scale = 1;
  float shift = 0;

  auto fields() const { return std::tie(has_bias, has_residual, activation, alpha, beta, scale, shift); }
};

/// For "packed_matmul": a float32 `[..., K]` with any strides times a packed `[K, columns]`, in row-major order.
struct PackedMatmulAttributes {
  std::int64_t columns = 0;
  Epilogue epilogue = {};

  auto fields() const { return std::tie(columns, epilogue); }
};

/// How a convolution is computed, which decides how its weight is packed.
enum class ConvMethod : std::uint8_t {
  direct,
  /// Winograd with output tiles of 4 along each axis. It needs stride 1, dilation 1 and one group, and a kernel that is
  /// 3 by 3, or 3 or 5 long along a single axis.
  winograd,
  /// Winograd F(2 x 2, 3 x 3), whose packed weight is less than half as large.
  winograd_small,
  /// As many groups as channels, in the input and in the result.
  depthwise,
  /// For "conv_transpose" with one group, whose windows cover the result exactly once.
  transposed,
};

/// For "pack_weight", which takes a `[columns, channels, taps...]` weight, and perhaps a scale for each column.
struct PackWeightAttributes {
  /// `direct`, or one of Winograd's.
  ConvMethod method = ConvMethod::direct;
  std::int64_t groups = 1;

  auto fields() const { return std::tie(method, groups); }
};

/// For "packed_conv": "conv" or "conv_transpose" of a float32 input with any strides, and with the same result layout.
struct PackedConvAttributes {
  ConvAttributes convolution = {};
  /// The weight's shape before it was packed.
  Shape weight_shape = {};
  ConvMethod method = ConvMethod::direct;
  Epilogue epilogue = {};

  auto fields() const { return std::tie(convolution, weight_shape, method, epilogue); }
};

}  // namespace tenslet::detail
