#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/cached_vector.h"
#include "layout/windows.h"
#include "tenslet/kernel_call.h"

// Tables that say which elements along an axis make up each element of a result. They take memory in proportion to the
// extents, however wide the windows are.

namespace tenslet::detail::spatial {

/// A resampling filter as a banded sparse matrix: each output is a weighted sum of consecutive inputs, its taps.
struct Taps {
  CachedVector<Positions> rows;
  /// Element `k` of row `i` is `weights[starts[i] + k * weight_step]`.
  CachedVector<std::int64_t> starts;
  CachedVector<double> weights;
  std::int64_t weight_step = 1;

  double weight(std::size_t row, std::int64_t tap) const {
    return weights[static_cast<std::size_t>(starts[row] + tap * weight_step)];
  }
};

/// The matrix that takes the axis's `input` elements to its `output` ones.
Taps resampling_taps(const ResampleAxis& axis, ResampleFilter filter);

/// The transpose of such a matrix, which has `columns` columns.
Taps transposed(const Taps& taps, std::int64_t columns);

CachedVector<Positions> windows_along(const PoolAxis& axis);

/// For each of `extent` elements, the windows from the first to the last that holds it.
CachedVector<Positions> covering_windows(std::span<const Positions> windows, std::int64_t extent,
                                         std::int64_t dilation);

/// The positions from the least to the greatest that some windows hold.
Positions reach_of(std::span<const Positions> windows, std::int64_t dilation);

/// A tensor of shape (batch, channels, ...), with axes of extent 1 put in to make three spatial ones.
RawTensor as_volumes(const RawTensor& tensor);

/// The same for the attributes of the spatial axes.
template <class Axis>
std::array<Axis, 3> as_three_axes(const std::vector<Axis>& axes) {
  std::array<Axis, 3> three;
  std::copy_backward(axes.begin(), axes.end(), three.end());
  return three;
}

/// The weights of four neighbours in Keys's cubic with a = -0.75, as polynomials in the distance from the second. The
/// constant term comes first.
inline constexpr std::array<std::array<double, 4>, 4> cubic_polynomials{
    {{0, -0.75, 1.5, -0.75}, {1, 0, -2.25, 1.25}, {0, 0.75, 1.5, -1.25}, {0, 0, -0.75, 0.75}}};

}  // namespace tenslet::detail::spatial
