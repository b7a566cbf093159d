#pragma once

#include <cstdint>
#include <optional>
#include <tuple>

#include "base/fused_attributes.h"

namespace tenslet::detail {

/// For "pack_integers".
struct PackIntegersAttributes {
  std::int64_t groups = 1;

  auto fields() const { return std::tie(groups); }
};

/// For "packed_integer_product": a convolution if `convolution` is set, and otherwise `[..., K]` times `[K, columns]`.
struct IntegerProductAttributes {
  /// The weight's shape before it was packed: `[columns, K]`, or `[columns, channels, taps...]`.
  Shape weight_shape = {};
  std::optional<ConvAttributes> convolution = {};
  /// Without an epilogue, the op takes no scale, and returns the int32 accumulators.
  std::optional<Epilogue> epilogue = {};

  auto fields() const { return std::tie(weight_shape, convolution, epilogue); }
};

}  // namespace tenslet::detail
