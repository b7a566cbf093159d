#pragma once

#include <array>
#include <cstdint>

#include "layout/loop.h"
#include "layout/windows.h"
#include "tenslet/kernel_call.h"
#include "tenslet/nn/convolution_attributes.h"

namespace tenslet::detail {

/// Packs the left operand of an integer GEMM: the rows of a matrix, or the patches of a convolution (im2col). Signed
/// bytes and their zero point are made unsigned by adding 128, and padding is filled with the zero point.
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
  void copy_run(const std::uint8_t* from, std::int64_t length, std::uint8_t* to) const;
  void copy_line(const std::uint8_t* line, std::int64_t pixel, std::uint8_t* to) const;

  const std::uint8_t* source_;
  /// The source's zero point, and the mask (0x80 or 0) whose XOR makes a byte unsigned.
  std::uint8_t padding_;
  std::uint8_t flip_;
  std::int64_t channels_;
  std::int64_t channel_stride_;
  /// Along depth, height and width. A matrix has the default ones.
  std::array<SlidingWindow, 3> windows_;
  /// The output's width, height and depth, which have no strides here, and then the batch or the matrix's leading axes.
  LoopAxes rows_;
};

}  // namespace tenslet::detail
