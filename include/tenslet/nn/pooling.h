#pragma once

#include <cstdint>
#include <optional>

#include "tenslet/nn/extents.h"
#include "tenslet/tensor.h"

// Pooling over the last 1, 2 or 3 axes of a tensor of shape (batch, channels, ...) or (channels, ...). The result keeps
// the input's dtype, and is channels-last if the input is. Maxima take integers and real floats, and averages real floats. A window or an
// output size that does not fit the input is a ShapeError.

namespace tenslet::nn::functional {

struct MaxPoolOptions {
  /// The step between windows, which by default is the kernel's size.
  std::optional<Extents> stride = std::nullopt;
  /// Positions on both sides that windows cover and that never win. It is at most half a window's span.
  Extents padding = 0;
  /// The step between the elements of a window.
  Extents dilation = 1;
  /// Keeps a last window that hangs over the end, unless it would start in the padding.
  bool ceil_mode = false;
};

struct MaxPoolResult {
  Tensor values;
  /// For each value, its int64 row-major position among the pooled axes of the input. A dilated window that holds
  /// only padding has the dtype's lowest value, and -1 here.
  Tensor indices;
};

/// The greatest element of each window. A NaN wins, and so does the first of equals, which alone gets the gradient.
Tensor max_pool1d(const Tensor& x, const Extents& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool2d(const Tensor& x, const Extents& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool3d(const Tensor& x, const Extents& kernel_size, const MaxPoolOptions& options = {});

/// The same, with where each came from.
MaxPoolResult max_pool1d_with_indices(const Tensor& x, const Extents& kernel_size, const MaxPoolOptions& options = {});
MaxPoolResult max_pool2d_with_indices(const Tensor& x, const Extents& kernel_size, const MaxPoolOptions& options = {});
MaxPoolResult max_pool3d_with_indices(const Tensor& x, const Extents& kernel_size, const MaxPoolOptions& options = {});

struct AvgPoolOptions {
  /// The step between windows, which by default is the kernel's size.
  std::optional<Extents> stride = std::nullopt;
  /// Zeros on both sides. It is at most half the kernel's size.
  Extents padding = 0;
  /// Keeps a last window that hangs over the end, unless it would start in the padding.
  bool ceil_mode = false;
  /// Counts the padding among a window's elements.
  bool count_include_pad = true;
  /// Divides each window's sum by this, instead of by its count.
  std::optional<std::int64_t> divisor_override = std::nullopt;
};

/// The mean of each window.
Tensor avg_pool1d(const Tensor& x, const Extents& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool2d(const Tensor& x, const Extents& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool3d(const Tensor& x, const Extents& kernel_size, const AvgPoolOptions& options = {});

/// The means of `output_size` windows along each axis. Window `i` of `m` over `n` elements runs from `floor(i * n / m)`
/// up to `ceil((i + 1) * n / m)`. A size of -1 keeps the input's extent, and 1 gives global pooling.
Tensor adaptive_avg_pool1d(const Tensor& x, const Extents& output_size);
Tensor adaptive_avg_pool2d(const Tensor& x, const Extents& output_size);
Tensor adaptive_avg_pool3d(const Tensor& x, const Extents& output_size);

/// The greatest elements of the same windows, chosen as `max_pool1d` chooses them.
Tensor adaptive_max_pool1d(const Tensor& x, const Extents& output_size);
Tensor adaptive_max_pool2d(const Tensor& x, const Extents& output_size);
Tensor adaptive_max_pool3d(const Tensor& x, const Extents& output_size);

/// The same, with where each came from.
MaxPoolResult adaptive_max_pool1d_with_indices(const Tensor& x, const Extents& output_size);
MaxPoolResult adaptive_max_pool2d_with_indices(const Tensor& x, const Extents& output_size);
MaxPoolResult adaptive_max_pool3d_with_indices(const Tensor& x, const Extents& output_size);

}  // namespace tenslet::nn::functional
