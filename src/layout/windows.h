#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "base/integer_math.h"
#include "tenslet/kernel_call.h"
#include "tenslet/nn/convolution_attributes.h"
#include "tenslet/nn/spatial_attributes.h"

// The geometry of sliding windows, for pooling and every convolution kernel. Along one axis, each output reads a window
// of the input. A tap is one position in that window, so a 3 by 3 filter has three taps along each axis. Given the
// stride, dilation and padding, this says which input element a tap reads, and which taps fall in the padding.

namespace tenslet::detail {

/// Some evenly spaced positions along an axis.
struct Positions {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// How many of 0, `step`, `2 * step` and so on are below `bound`.
constexpr std::int64_t count_below(std::int64_t bound, std::int64_t step) {
  if (bound <= 0) return 0;
  return step == 1 ? bound : divide_up(bound, step);
}

/// The consecutive indices `i` below `count` for which `start + i * step` lies in `[0, extent)`. There may be none.
constexpr Positions indices_inside(std::int64_t start, std::int64_t step, std::int64_t count, std::int64_t extent) {
  const std::int64_t first = count_below(-start, step);
  return {first, std::max<std::int64_t>(std::min(count, count_below(extent - start, step)) - first, 0)};
}

/// A convolution's window along one axis. The default is an axis of one element, with one tap.
struct SlidingWindow {
  /// The extents of the input, without padding, and of the output.
  std::int64_t input = 1;
  std::int64_t output = 1;
  /// The distance in memory, in elements, between neighbours of the input.
  std::int64_t input_step = 0;
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  /// Before the input. A negative one crops it.
  std::int64_t padding = 0;

  /// Where in the input a tap of the output `index` reads. It may be in the padding.
  constexpr std::int64_t position(std::int64_t index, std::int64_t tap = 0) const {
    return index * stride + tap * dilation - padding;
  }

  /// Whether a position is in the input, and not in the padding.
  constexpr bool is_inside(std::int64_t at) const {
    return static_cast<std::uint64_t>(at) < static_cast<std::uint64_t>(input);
  }

  /// Whether any tap of the outputs from `first` to `last` falls in the padding.
  constexpr bool reads_padding(std::int64_t first, std::int64_t last) const {
    return position(first) < 0 || position(last, taps - 1) >= input;
  }

  /// The taps of the output `index` that do not fall in the padding.
  constexpr Positions taps_inside(std::int64_t index) const {
    return indices_inside(position(index), dilation, taps, input);
  }
};

/// The windows along depth, height and width, for an input of shape (batch, channels, ...) and a weight of shape
/// (columns, channels, taps...). With fewer than three spatial axes, the leading windows are the default.
inline std::array<SlidingWindow, 3> convolution_windows(const ConvAttributes& convolution, const TensorSpec& input,
                                                        const Shape& weight, const Shape& output) {
  std::array<SlidingWindow, 3> windows;
  const std::size_t rank = convolution.stride.size();
  for (std::size_t axis = 0; axis < rank; ++axis) {
    windows[3 - rank + axis] = {.input = input.shape[axis + 2],
                                .output = output[axis + 2],
                                .input_step = input.strides[axis + 2],
                                .taps = weight[axis + 2],
                                .stride = convolution.stride[axis],
                                .dilation = convolution.dilation[axis],
                                .padding = convolution.padding_before[axis]};
  }
  return windows;
}

/// The elements of a pooling window that lie inside the input. They are `axis.dilation` apart, and there may be none.
inline Positions window_at(const PoolAxis& axis, std::int64_t index) {
  if (axis.size == 0) {
    // An adaptive window. The quotient is split off so that the products cannot overflow.
    const std::int64_t whole = axis.input / axis.output;
    const std::int64_t rest = axis.input % axis.output;
    const std::int64_t first = index * whole + index * rest / axis.output;
    return {first, (index + 1) * whole + divide_up((index + 1) * rest, axis.output) - first};
  }
  const SlidingWindow window{.input = axis.input,
                             .taps = axis.size,
                             .stride = axis.stride,
                             .dilation = axis.dilation,
                             .padding = axis.padding_before};
  const Positions taps = window.taps_inside(index);
  return {window.position(index, taps.first), taps.count};
}

/// An upper bound on the number of input elements in a pooling window.
inline std::int64_t widest_window(const PoolAxis& axis) {
  if (axis.size != 0) return std::min(axis.size, divide_up(axis.input, axis.dilation));
  return std::min(axis.input, axis.input / axis.output + (axis.input % axis.output == 0 ? 0 : 2));
}

}  // namespace tenslet::detail
