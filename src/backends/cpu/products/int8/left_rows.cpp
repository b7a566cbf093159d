#include "backends/cpu/products/int8/left_rows.h"

#include <algorithm>

namespace tenslet::detail {

LeftRows::LeftRows(const RawTensor& matrix, const RawTensor& zero_point)
    : source_(static_cast<const std::uint8_t*>(matrix.data)),
      padding_(*static_cast<const std::uint8_t*>(zero_point.data)),
      flip_(matrix.dtype == DType::int8 ? 0x80 : 0),
      channels_(matrix.shape.back()),
      channel_stride_(matrix.strides.back()) {
  rows_.resize(windows_.size());
  for (std::size_t axis = matrix.shape.size() - 1; axis-- > 0;) {
    LoopAxis& inner = rows_.back();
    if (rows_.size() > windows_.size() && matrix.strides[axis] == inner.stride[0] * inner.extent) {
      inner.extent *= matrix.shape[axis];
    } else if (matrix.shape[axis] != 1) {
      rows_.push_back({matrix.shape[axis], {matrix.strides[axis]}});
    }
  }
}

LeftRows::LeftRows(const RawTensor& images, const RawTensor& zero_point, const Shape& weight,
                   const ConvAttributes& convolution, const Shape& result)
    : source_(static_cast<const std::uint8_t*>(images.data)),
      padding_(*static_cast<const std::uint8_t*>(zero_point.data)),
      flip_(images.dtype == DType::int8 ? 0x80 : 0),
      channels_(weight[1]),
      channel_stride_(images.strides[1]),
      windows_(convolution_windows(convolution, images, weight, result)) {
  for (std::size_t axis = windows_.size(); axis-- > 0;) rows_.push_back({windows_[axis].output});
  rows_.push_back({images.shape[0], {images.strides[0]}});
}

void LeftRows::copy_run(const std::uint8_t* from, std::int64_t length, std::uint8_t* to) const {
  const std::int64_t stride = channel_stride_;
  if (stride == 1) {
    std::copy_n(from, length, to);
  } else {
    for (std::int64_t index = 0; index < length; ++index) to[index] = from[index * stride];
  }
}

/// Copies what the taps along the width read from one line of the input, for the output column `pixel`.
void LeftRows::copy_line(const std::uint8_t* line, std::int64_t pixel, std::uint8_t* to) const {
  const SlidingWindow& window = windows_[2];
  std::int64_t at = window.position(pixel);
  if (!window.reads_padding(pixel, pixel) && window.input_step * window.dilation == channels_ * channel_stride_)
    return copy_run(line + at * window.input_step, window.taps * channels_, to);
  for (std::int64_t tap = 0; tap < window.taps; ++tap, at += window.dilation, to += channels_) {
    if (window.is_inside(at)) {
      copy_run(line + at * window.input_step, channels_, to);
    } else {
      std::fill_n(to, channels_, padding_);
    }
  }
}

void LeftRows::copy(std::int64_t group, std::int64_t first, std::int64_t count, std::uint8_t* to,
                    std::int64_t stride) const {
  const auto& [deep, down, across] = windows_;
  const std::int64_t line_bytes = across.taps * channels_;
  const std::uint8_t flip = flip_;
  Odometer position(rows_, first);
  for (std::uint8_t* row = to; row != to + count * stride; row += stride, position.advance()) {
    const std::uint8_t* const image = source_ + position.offset(0) + group * channels_ * channel_stride_;
    std::uint8_t* end = row;
    for (std::int64_t plane = 0; plane < deep.taps; ++plane) {
      const std::int64_t z = deep.position(position.index(2), plane);
      for (std::int64_t line = 0; line < down.taps; ++line, end += line_bytes) {
        const std::int64_t y = down.position(position.index(1), line);
        if (deep.is_inside(z) && down.is_inside(y)) {
          copy_line(image + z * deep.input_step + y * down.input_step, position.index(0), end);
        } else {
          std::fill_n(end, line_bytes, padding_);
        }
      }
    }
    if (flip != 0) std::for_each(row, end, [flip](std::uint8_t& byte) { byte ^= flip; });
    std::fill(end, row + stride, std::uint8_t{0});
  }
}

}  // namespace tenslet::detail
