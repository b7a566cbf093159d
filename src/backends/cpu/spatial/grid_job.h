#pragma once

#include <array>
#include <cstdint>

#include "layout/sampling.h"
#include "layout/windows.h"

namespace tenslet::detail::spatial {

/// Some points and channels of one sample of "grid_sample". The image and the values at the points are dense, and in
/// the same order: channels-first or channels-last.
template <class T>
struct GridJob {
  const GridSampleAttributes* attributes;
  /// The weight of each neighbour along each axis, as a polynomial in the fraction of the position, constant term
  /// first.
  std::array<std::array<std::array<T, 4>, 4>, 3> polynomials;
  int neighbours;
  const T* grid;
  T* image;
  T* values;
  /// The distance between neighbouring pixels, and between neighbouring points.
  std::int64_t element_stride;
  std::int64_t image_channel_stride;
  std::int64_t value_channel_stride;
  std::int64_t channels;
  Positions points;
};

}  // namespace tenslet::detail::spatial
