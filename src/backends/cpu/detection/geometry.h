#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <tuple>
#include <vector>

#include "tenslet/kernel_call.h"

// How much two boxes overlap, and where RoIAlign samples a region.

namespace tenslet::detail::detection {

class Box {
 public:
  /// From two opposite corners, or from a centre and a size.
  Box(const float* numbers, bool centered) {
    for (std::size_t axis = 0; axis < 2; ++axis) {
      const float first = numbers[axis];
      const float second = numbers[axis + 2];
      low_[axis] = centered ? first - second / 2 : std::min(first, second);
      high_[axis] = centered ? first + second / 2 : std::max(first, second);
    }
  }

  float intersection_over_union(const Box& other) const {
    const float height = shared_length(other, 0);
    const float width = shared_length(other, 1);
    if (height <= 0 || width <= 0) return 0;
    const float shared = height * width;
    return shared / (area() + other.area() - shared);
  }

 private:
  float area() const { return (high_[0] - low_[0]) * (high_[1] - low_[1]); }
  float shared_length(const Box& other, std::size_t axis) const {
    return std::min(high_[axis], other.high_[axis]) - std::max(low_[axis], other.low_[axis]);
  }

  std::array<float, 2> low_{};
  std::array<float, 2> high_{};
};

/// A pixel along one axis, and its bilinear weight.
struct Neighbour {
  std::int64_t pixel;
  double weight;
};

/// One side of a region, in pixels.
struct RegionSide {
  double start = 0;
  double bin_length = 0;
  /// In each bin. It is 0 for a region with no area, whose bins are zeros.
  std::int64_t samples = 0;
  /// Of the picture.
  std::int64_t extent = 0;

  /// The two pixels around a sample. Both weights are 0 if it lies more than a pixel outside the picture.
  std::array<Neighbour, 2> neighbours(std::int64_t bin, std::int64_t sample) const;
};

struct Region {
  std::int64_t picture = 0;
  RegionSide rows;
  RegionSide columns;
};

/// The pixel of a bin whose product with its weight is greatest. NaN counts as the greatest, and of equal products the
/// earliest in row-major order wins, whatever order they are offered in.
struct Maximum {
  /// -1 until a pixel has been offered.
  std::int64_t row = -1;
  std::int64_t column = -1;
  double weight = 0;
  double product = 0;

  void offer(std::int64_t at_row, std::int64_t at_column, double with_weight, double value) {
    const double offered = with_weight * value;
    const bool wins_tie =
        offered == product && std::tuple(at_row, at_column, with_weight) < std::tuple(row, column, weight);
    if (row < 0 || offered > product || wins_tie || std::isnan(offered))
      *this = {at_row, at_column, with_weight, offered};
  }
};

/// The regions of a call of "roi_align" or its adjoint. Throws the errors that RoiAlignAttributes lists.
std::vector<Region> checked_regions(const KernelCall& call);

}  // namespace tenslet::detail::detection
