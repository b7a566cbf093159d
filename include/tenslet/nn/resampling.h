#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "tenslet/modes.h"
#include "tenslet/nn/extents.h"
#include "tenslet/tensor.h"

// Reading a tensor of shape (batch, channels, ...) between its elements. The result keeps the input's dtype, and is
// channels-last if the input is.

namespace tenslet::nn {

/// A factor along the spatial axes: one number for all of them, as in `2`, or one for each, as in `{2, 0.5}`.
class ScaleFactors {
 public:
  template <class T>
    requires std::is_arithmetic_v<T>
  ScaleFactors(T value) : values_{static_cast<double>(value)} {}
  ScaleFactors(std::initializer_list<double> values) : values_(values) {}
  ScaleFactors(std::vector<double> values) : values_(std::move(values)) {}

  const std::vector<double>& values() const { return values_; }

 private:
  std::vector<double> values_;
};

namespace functional {

using nn::GridPadding;
using nn::Interpolation;

struct InterpolateOptions {
  /// The result's spatial extents. Exactly one of this and `scale_factor` is given.
  std::optional<Extents> size = std::nullopt;
  /// Multiplies the spatial extents, which are then rounded down.
  std::optional<ScaleFactors> scale_factor = std::nullopt;
  Interpolation mode = Interpolation::nearest;
  /// Lines up the centres of the corner elements, rather than their outer edges. For the linear and cubic modes.
  bool align_corners = false;
  /// Places the samples by the ratio of the rounded extents, rather than by `scale_factor` itself.
  bool recompute_scale_factor = false;
  /// Widens the filter when shrinking, so that every element counts. For the linear and cubic modes.
  bool antialias = false;
};

/// Resizes the 1, 2 or 3 axes after the channels. The nearest modes take any real dtype. The others take real floats,
/// and uint8, which they compute in float32 and round.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

struct GridSampleOptions {
  /// `bilinear`, whatever the rank, or `nearest`, or for images `bicubic`.
  Interpolation mode = Interpolation::bilinear;
  GridPadding padding_mode = GridPadding::zeros;
  /// -1 and 1 are the centres of the corner elements, rather than their outer edges.
  bool align_corners = false;
};

/// Reads images (N, C, H, W) at the points of `grid` (N, H', W', 2), giving (N, C, H', W'); or volumes, with one more
/// axis and 3 coordinates. A point is (x, y) or (x, y, z), where x runs from -1 to 1 along the last axis. Both tensors
/// have one real floating dtype, and both get gradients. A coordinate that is NaN counts as -1.
Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options = {});

struct AffineGridOptions {
  /// As for `grid_sample`, which should be given the same.
  bool align_corners = false;
};

/// The grid with which `grid_sample` applies the affine maps `theta`, (N, 2, 3) or (N, 3, 4), and gives a result of
/// shape `size`.
Tensor affine_grid(const Tensor& theta, const Shape& size, const AffineGridOptions& options = {});

}  // namespace functional
}  // namespace tenslet::nn
