#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "onnx/operators/operator.h"
#include "tenslet/nn/convolution_attributes.h"

// The attributes that place a window over the spatial axes, which convolutions and pools share.

namespace tenslet::detail::onnx {

enum class AutoPad : std::uint8_t { not_set, same_upper, same_lower, valid };

/// Each list has a value for each spatial axis, of at most INT32_MAX.
struct SlidingWindows {
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape padding_before;
  Shape padding_after;
  AutoPad auto_pad = AutoPad::not_set;

  /// How many positions lie from a window's first element to its last, both included.
  std::int64_t span(std::size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }

  /// How many windows lie along an axis of this extent. With `ceil_mode` the last may hang over the end, unless it
  /// would start in the padding. Throws ShapeError if there is none.
  std::int64_t count(std::size_t axis, std::int64_t extent, bool ceil_mode = false) const;
};

/// The extents after the batch and the channels. Throws ShapeError if there are none.
Shape spatial_extents(const Shape& shape);

/// An attribute with `count` values from `least` to INT32_MAX, each of which is `least` by default.
Shape bounded_integers(const NodeCall& node, std::string_view name, std::size_t count, std::int64_t least);

/// Reads `strides`, `dilations`, `pads` and `auto_pad`, for windows of the extents `kernel` over `extents`.
SlidingWindows windows_of(const NodeCall& node, const Shape& extents, const Shape& kernel);

/// The same for a convolution, given the shapes of its input and its weight, with which `kernel_shape` has to agree.
SlidingWindows convolution_windows(const NodeCall& node, const Shape& input, const Shape& weight);

/// Those windows and `group`, as the op "conv" takes them.
ConvAttributes convolution_attributes(const NodeCall& node, const Shape& input, const Shape& weight);

}  // namespace tenslet::detail::onnx
