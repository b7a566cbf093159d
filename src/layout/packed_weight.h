#pragma once

#include <cstdint>
#include <optional>

#include "base/fused_attributes.h"
#include "base/integer_math.h"
#include "tenslet/shape.h"

// A packed weight is a row-major `[groups, strips, taps * channels, strip_width]`. A strip holds neighbouring columns,
// which are channels of the result, and the last of a group is filled up with zeros. A kernel takes as many strips at
// once as its registers allow, so the layout serves every SIMD target. Winograd's methods have points in place of taps.

namespace tenslet::detail {

/// A row of a strip is one cache line.
inline constexpr std::int64_t strip_width = 16;

inline bool is_winograd(ConvMethod method) {
  return method == ConvMethod::winograd || method == ConvMethod::winograd_small;
}

/// The positions in the kernel of a `[columns, channels, taps...]` weight.
inline std::int64_t tap_count(const Shape& weight) {
  std::int64_t count = 1;
  for (std::size_t axis = 2; axis < weight.size(); ++axis) count *= weight[axis];
  return count;
}

/// Winograd's F(outputs, taps), along one axis or two.
struct WinogradForm {
  int outputs = 0;
  int taps = 0;
  bool is_square = false;

  constexpr int points() const { return outputs + taps - 1; }
  constexpr int all_points() const { return is_square ? points() * points() : points(); }
  constexpr int all_taps() const { return is_square ? taps * taps : taps; }
  bool operator==(const WinogradForm&) const = default;
};

/// Nothing unless the method is one of Winograd's, and takes such a kernel.
inline std::optional<WinogradForm> winograd_form(const Shape& weight, ConvMethod method) {
  if (!is_winograd(method) || weight.size() < 3 || weight.size() > 4) return std::nullopt;
  if (weight.size() == 4 && weight[2] == 3 && weight[3] == 3)
    return WinogradForm{method == ConvMethod::winograd ? 4 : 2, 3, true};
  const std::int64_t taps = tap_count(weight);
  if (method != ConvMethod::winograd || (taps != 3 && taps != 5)) return std::nullopt;
  return WinogradForm{4, static_cast<int>(taps), false};
}

/// For a method that takes the weight. A depthwise one is `[taps..., channels]`, and a transposed one has a group for
/// each line of taps, with a column for each tap of the line and channel of the result.
inline Shape packed_shape(const Shape& weight, std::int64_t groups, ConvMethod method) {
  if (method == ConvMethod::depthwise) {
    Shape shape(weight.begin() + 2, weight.end());
    shape.push_back(weight[0]);
    return shape;
  }
  if (method == ConvMethod::transposed) {
    const std::int64_t lines = tap_count(Shape(weight.begin(), weight.end() - 1));
    return {lines, divide_up(weight.back() * weight[1], strip_width), weight[0], strip_width};
  }
  const std::optional<WinogradForm> form = winograd_form(weight, method);
  return {groups, divide_up(weight[0] / groups, strip_width),
          (form ? form->all_points() : tap_count(weight)) * weight[1], strip_width};
}

}  // namespace tenslet::detail
