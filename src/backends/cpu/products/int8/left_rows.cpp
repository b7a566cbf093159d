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
      channel_stride_(images.strides[1]) {
  rows_.resize(windows_.size());
  for (std::size_t index = 0; index < convolution.stride.size(); ++index) {
    const std::size_t axis = convolution.stride.size() - 1 - index;
    windows_[index] = {weight[axis + 2],         images.shape[axis + 2],     images.strides[axis + 2],
                       convolution.stride[axis], convolution.dilation[axis], convolution.padding_before[axis]};
    rows_[index].extent = result[axis + 2];
  }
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

/// Copies the taps along the last axis, of which the first lies at `start`.
void LeftRows::copy_line(const std::uint8_t* line, std::int64_t start, std::uint8_t* to) const {
  const Window& window = windows_[0];
  const bool is_inside = start >= 0 && start + (window.taps - 1) * window.dilation < window.extent;
  if (is_inside && window.stride * window.dilation == channels_ * channel_stride_)
    return copy_run(line + start * window.stride, window.taps * channels_, to);
  for (std::int64_t tap = 0; tap < window.taps; ++tap, to += channels_) {
    const std::int64_t at = start + tap * window.dilation;
    if (at >= 0 && at < window.extent) {
      copy_run(line + at * window.stride, channels_, to);
    } else {
      std::fill_n(to, channels_, padding_);
    }
  }
}

void LeftRows::copy(std::int64_t group, std::int64_t first, std::int64_t count, std::uint8_t* to,
                    std::int64_t stride) const {
  const auto& [across, down, deep] = windows_;
  const std::int64_t line_bytes = across.taps * channels_;
  const std::uint8_t flip = flip_;
  Odometer position(rows_, first);
  for (std::uint8_t* row = to; row != to + count * stride; row += stride, position.advance()) {
    const std::uint8_t* const image = source_ + position.offset(0) + group * channels_ * channel_stride_;
    std::uint8_t* end = row;
    for (std::int64_t plane = 0; plane < deep.taps; ++plane) {
      const std::int64_t z = position.index(2) * deep.step + plane * deep.dilation - deep.padding;
      for (std::int64_t line = 0; line < down.taps; ++line, end += line_bytes) {
        const std::int64_t y = position.index(1) * down.step + line * down.dilation - down.padding;
        if (z >= 0 && z < deep.extent && y >= 0 && y < down.extent) {
          copy_line(image + z * deep.stride + y * down.stride, position.index(0) * across.step - across.padding, end);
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
