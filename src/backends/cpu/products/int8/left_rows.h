#pragma once

#include <array>
#include <cstdint>

#include "layout/loop.h"
#include "tenslet/kernel_call.h"
#include "tenslet/nn/convolution_attributes.h"

namespace tenslet::detail {

/// The left operand of an integer product: the rows of a matrix, or the patches of a convolution. Signed bytes come
/// out raised by 128, as their zero point does.
class LeftRows {
 public:
  /// The rows along the last axis.
  LeftRows(const RawTensor& matrix, const RawTensor& zero_point);
  /// One patch for each pixel of a result of the shape `result`.
  LeftRows(const RawTensor& images, const RawTensor& zero_point, const Shape& weight, const ConvAttributes& convolution,
           const Shape& result);

  std::int64_t count() const { return point_count(rows_); }
  std::int32_t zero_point() const { return padding_ ^ flip_; }

  /// Copies `count` rows of a group to lie `stride` apart, with zeros between them.
  void copy(std::int64_t group, std::int64_t first, std::int64_t count, std::uint8_t* to, std::int64_t stride) const;

 private:
  /// One spatial axis of a patch.
  struct Window {
    std::int64_t taps = 1;
    std::int64_t extent = 1;
    std::int64_t stride = 0;
    std::int64_t step = 0;
    std::int64_t dilation = 1;
    std::int64_t padding = 0;
  };

  void copy_run(const std::uint8_t* from, std::int64_t length, std::uint8_t* to) const;
  void copy_line(const std::uint8_t* line, std::int64_t start, std::uint8_t* to) const;

  const std::uint8_t* source_;
  /// The byte that stands for 0 in the source, and what makes a byte unsigned.
  std::uint8_t padding_;
  std::uint8_t flip_;
  std::int64_t channels_;
  std::int64_t channel_stride_;
  /// The three spatial axes from the last, which the windows step along, and then those that `rows_` has strides for.
  std::array<Window, 3> windows_;
  LoopAxes rows_;
};

}  // namespace tenslet::detail
