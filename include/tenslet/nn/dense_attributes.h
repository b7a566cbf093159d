#pragma once

#include <cmath>
#include <cstdint>
#include <tuple>

// The attributes of the ops behind dense.h and losses.h, for those who run or replace their kernels.

namespace tenslet {

/// For "dropout", whose inputs are `x` and, optionally, a counter as RandomAttributes describes. The element at
/// row-major position `i` is dropped if the 16 bits numbered `i` of the draw's stream are below `p` times 65536.
struct DropoutAttributes {
  double p = 0.5;
  std::uint64_t seed = 0;
  std::uint64_t draw = 0;
  auto fields() const { return std::tie(p, seed, draw); }

  /// `p` in 65536ths.
  std::int32_t threshold() const { return static_cast<std::int32_t>(std::lround(p * 65536)); }
  /// What the elements that are kept are multiplied by.
  double scale() const { return threshold() == 65536 ? 0 : 65536.0 / (65536 - threshold()); }
};

/// For "cross_entropy", which gives the loss of each row of a matrix for a vector of classes, and for
/// "cross_entropy_backward", whose third input is the gradient of those losses.
struct CrossEntropyAttributes {
  std::int64_t ignore_index = -100;
  auto fields() const { return std::tie(ignore_index); }
};

}  // namespace tenslet
