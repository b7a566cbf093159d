#pragma once

#include <cstdint>
#include <tuple>

#include "tenslet/shape.h"

namespace tenslet {

/// For the ops "conv" and "conv_transpose", which take an input, a weight and perhaps a bias. Each list has a value for
/// each of the one to three spatial axes. Along one, "conv" is `y[p] = sum(w[t] * x[p * stride + t * dilation -
/// padding_before])`, and "conv_transpose" is its adjoint, from `y` to `x`.
struct ConvAttributes {
  Shape stride = {};
  Shape dilation = {};
  /// A negative width crops `x`, which is how a transposed convolution's output padding is expressed.
  Shape padding_before = {};
  Shape padding_after = {};
  std::int64_t groups = 1;

  auto fields() const { return std::tie(stride, dilation, padding_before, padding_after, groups); }
};

/// For the op "conv_weight_gradient", which takes a convolution's input and the gradient of its result.
struct ConvWeightGradientAttributes {
  ConvAttributes convolution = {};
  /// The weight's shape, and strides whose order the gradient follows.
  Shape shape = {};
  Strides order = {};
  /// A second output holds the gradient of the bias.
  bool with_bias = false;

  auto fields() const { return std::tie(convolution, shape, order, with_bias); }
};

}  // namespace tenslet
