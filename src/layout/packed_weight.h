#pragma once

#include <cstdint>
#include <optional>

#include "base/fused_attributes.h"
#include "base/integer_math.h"
#include "tenslet/shape.h"

// The layout of a float weight that "pack_weight" has packed for the CPU's prepacked GEMM microkernel. Shape rules and
// kernels both need it.
//
// It is a row-major `[groups, strips, taps * channels, strip_width]`. A strip is 16 neighbouring columns (output
// channels) over the whole depth, and a group's last strip is padded with zeros. A microkernel takes as many strips at
// once as its registers allow, so one layout serves every SIMD target. For Winograd's methods the weight is stored
// transformed, with the points of the Winograd domain in place of the taps.

namespace tenslet::detail {

/// A row of a strip is one cache line.
inline constexpr std::int64_t strip_width = 16;

inline bool is_winograd(ConvMethod method) {
  return method == ConvMethod::winograd || method == ConvMethod::winograd_small;
}

/// The number of taps (positions in the filter) of a `[columns, channels, taps...]` weight.
inline std::int64_t tap_count(const Shape& weight) {
  std::int64_t count = 1;
  for (std::size_t axis = 2; axis < weight.size(); ++axis) count *= weight[axis];
  return count;
}

/// Winograd's F(outputs, taps), along one axis, or along two if `is_square`. A tile of `outputs` pixels takes one
/// multiplication at each of its points.
struct WinogradForm {
  int outputs = 0;
  int taps = 0;
  bool is_square = false;

  constexpr int points() const { return outputs + taps - 1; }
  constexpr int all_points() const { return is_square ? points() * points() : points(); }
  constexpr int all_taps() const { return is_square ? taps * taps : taps; }
  bool operator==(const WinogradForm&) const = default;
};

/// The form that a method uses for this weight. Empty if the method is not Winograd's, or has none for such a filter.
inline std::optional<WinogradForm> winograd_form(const Shape& weight, ConvMethod method) {
  if (!is_winograd(method) || weight.size() < 3 || weight.size() > 4) return std::nullopt;
  if (weight.size() == 4 && weight[2] == 3 && weight[3] == 3)
    return WinogradForm{method == ConvMethod::winograd ? 4 : 2, 3, true};
  const std::int64_t taps = tap_count(weight);
  if (method != ConvMethod::winograd || (taps != 3 && taps != 5)) return std::nullopt;
  return WinogradForm{4, static_cast<int>(taps), false};
}

/// The shape of the packed weight, for a method that supports it. A depthwise weight is `[taps..., channels]`. A
/// transposed convolution's has a group for each row of the filter, with a column for each tap of that row and each
/// output channel.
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
