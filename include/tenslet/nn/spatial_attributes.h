#pragma once

#include <cstdint>
#include <tuple>
#include <vector>

#include "tenslet/modes.h"
#include "tenslet/shape.h"

// The attributes of pooling and resampling. Each op takes (batch, channels, ...) with 1 to 3 spatial axes. Its result
// is row-major, or with `channels_last` has the channels moved innermost in memory.

namespace tenslet {

/// The windows along one axis, which has `input` elements and `output` windows.
struct PoolAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  /// The elements of a window. 0 stands for adaptive windows, which follow from the two extents alone.
  std::int64_t size = 0;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t padding_before = 0;
  std::int64_t padding_after = 0;

  auto fields() const { return std::tie(input, output, size, stride, dilation, padding_before, padding_after); }
};

/// For "max_pool", and for "max_unpool", which adds its first input into zeros at the places that its second gives.
struct MaxPoolAttributes {
  std::vector<PoolAxis> axes = {};
  /// "max_pool" has a second output: each winner's row-major place in a box as large as the largest window, counted
  /// from its window's first element inside the input. It is uint8 if that holds every place, and otherwise uint32.
  bool places = false;
  bool channels_last = false;

  auto fields() const { return std::tie(axes, places, channels_last); }
};

/// The weights with which the elements along an axis make up each of the result's.
enum class ResampleFilter : std::uint8_t {
  /// The element at the position, rounded down.
  nearest,
  linear,
  /// Keys's cubic with a = -0.75. It and `linear` repeat the elements at the ends.
  cubic,
  /// A triangle, or Keys's cubic with a = -0.5, that is widened by a step above 1, cut off at the ends and normalised.
  smooth_linear,
  smooth_cubic,
  /// A window's sum; that over the number of its elements; and that over the number with the padding.
  sum,
  mean,
  padded_mean,
};

struct ResampleAxis {
  /// The two extents, and for the sums and means their windows, which are not dilated.
  PoolAxis windows = {};
  /// For the other filters, element `i` of the result lies at `(i + shift) * step + origin` in the input.
  double shift = 0;
  double step = 1;
  double origin = 0;

  auto fields() const { return std::tie(windows, shift, step, origin); }
};

/// For "resample", which applies a sparse matrix along each spatial axis.
struct ResampleAttributes {
  std::vector<ResampleAxis> axes = {};
  ResampleFilter filter = ResampleFilter::nearest;
  /// Applies the transposed matrices, from the `output` extents to the `input` ones.
  bool transposed = false;
  double scale = 1;
  bool channels_last = false;

  auto fields() const { return std::tie(axes, filter, transposed, scale, channels_last); }
};

/// For "grid_sample", which is linear in its first input. Its second is the grid.
struct GridSampleAttributes {
  /// The spatial extents of the image or volume.
  Shape extents = {};
  nn::Interpolation mode = nn::Interpolation::bilinear;
  nn::GridPadding padding_mode = nn::GridPadding::zeros;
  bool align_corners = false;
  /// For each spatial axis, how many times the weights are differentiated by the grid's coordinate along it.
  Shape derivatives = {};
  /// Takes a value for each point of the grid, and spreads it over an image of zeros.
  bool transposed = false;
  bool channels_last = false;

  auto fields() const {
    return std::tie(extents, mode, padding_mode, align_corners, derivatives, transposed, channels_last);
  }
};

}  // namespace tenslet
