#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/fused_attributes.h"

namespace tenslet::detail {

/// An Epilogue's activation, without its scale and shift.
inline double activated(const Epilogue& epilogue, double x) {
  const auto clip = [](double value, double low, double high) { return std::min(std::max(value, low), high); };
  // A factor of exactly 0 gives 0, even for an infinite `x`.
  const auto gated = [&](double gate) { return gate == 0 ? 0 : x * gate; };
  switch (epilogue.activation) {
    case Activation::clip: return clip(x, epilogue.alpha, epilogue.beta);
    case Activation::leaky_relu: return x < 0 ? x * epilogue.alpha : x;
    case Activation::sigmoid: return 1 / (1 + std::exp(-x));
    case Activation::tanh: return std::tanh(x);
    case Activation::silu: return gated(1 / (1 + std::exp(-x)));
    case Activation::gelu: return gated(std::erfc(-x / std::numbers::sqrt2) / 2);
    case Activation::gelu_tanh:
      return gated((1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2);
    case Activation::hard_sigmoid: return clip(epilogue.alpha * x + epilogue.beta, 0, 1);
    case Activation::hard_swish: return x * clip(epilogue.alpha * x + epilogue.beta, 0, 1);
    default: return x;
  }
}

}  // namespace tenslet::detail
