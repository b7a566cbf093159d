#include "backends/cpu/products/prepacked/patch_table.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/copy/copy.h"
#include "base/integer_math.h"
#include "layout/packed_weight.h"

namespace tenslet::detail {
namespace {

bool needs_copy(const RawTensor& images, bool joins_pixels, ChannelsLast::Margins margins) {
  if (images.shape[1] > 1 && images.strides[1] != 1) return true;
  return joins_pixels && (margins.before + margins.after > 0 || images.strides.back() != images.shape[1]);
}

RawTensor with_margins(const RawTensor& images, ChannelsLast::Margins margins) {
  RawTensor result = images;
  result.shape.back() += margins.before + margins.after;
  result.strides[1] = 1;
  std::int64_t stride = result.shape[1];
  for (std::size_t axis = result.shape.size() - 1; axis > 1; stride *= result.shape[axis--])
    result.strides[axis] = stride;
  result.strides[0] = stride;
  return result;
}

bool is_padded(const SlidingWindow& axis) { return axis.reads_padding(0, axis.output - 1); }

}  // namespace

ChannelsLast::ChannelsLast(const RawTensor& images, const KernelContext& context, bool joins_pixels, Margins margins)
    : is_copy_(needs_copy(images, joins_pixels, margins)),
      raw_(is_copy_ ? with_margins(images, margins) : images),
      memory_(context.scratch(is_copy_ ? raw_.size() * 4 : 0)) {
  if (!is_copy_) return;
  auto* const data = reinterpret_cast<float*>(memory_.data());
  raw_.data = data;
  const std::int64_t channels = raw_.shape[1];
  copy_tensor({{DType::float32, images.shape, raw_.strides}, data + margins.before * channels}, images, context);
  if (margins.before + margins.after == 0) return;
  const std::int64_t line = raw_.shape.back() * channels;
  for (std::int64_t start = 0, size = raw_.size(); start < size; start += line) {
    std::fill_n(data + start, margins.before * channels, 0.0F);
    std::fill_n(data + start + line - margins.after * channels, margins.after * channels, 0.0F);
  }
}

PatchTable::Axes PatchTable::pixels_of(const TensorSpec& images) {
  Axes axes;
  axes[0] = {images.shape[0], images.shape[0], images.strides[0]};
  for (std::size_t axis = 2; axis < images.shape.size(); ++axis)
    axes[axes.size() + axis - images.shape.size()] = {images.shape[axis], images.shape[axis], images.strides[axis]};
  return axes;
}

PatchTable::PatchTable(const float* source, const Axes& axes, std::int64_t length, std::int64_t groups,
                       const KernelContext& context)
    : source_(source),
      axes_(axes),
      length_(length),
      zero_bytes_(std::ranges::any_of(axes, is_padded) ? groups * length * 4 : 0),
      zeros_(context.scratch(zero_bytes_)) {
  std::memset(zeros_.data(), 0, static_cast<std::size_t>(zero_bytes_));
  for (const SlidingWindow& axis : axes) {
    pixels_ *= axis.output;
    segments_ *= axis.taps;
  }
}

std::int64_t PatchTable::bytes(std::int64_t count) const {
  return (count * segments_ * std::int64_t{sizeof(const float*)} + 63) / 64 * 64;
}

SegmentedRows PatchTable::list(std::int64_t first, std::int64_t count, std::byte* memory) const {
  std::array<std::int64_t, 4> position{};
  for (std::size_t axis = 3; first != 0; --axis) {
    position[axis] = first % axes_[axis].output;
    first /= axes_[axis].output;
  }
  auto** const starts = reinterpret_cast<const float**>(memory);
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t run = std::min(count - done, axes_[3].output - position[3]);
    list_run(position, run, starts + done, count);
    done += run;
    position[3] += run;
    for (std::size_t axis = 3; axis > 0 && position[axis] == axes_[axis].output; --axis) {
      position[axis] = 0;
      ++position[axis - 1];
    }
  }
  return {starts, count, 0, count, segments_, length_, length_ > strip_width};
}

void PatchTable::list_run(const std::array<std::int64_t, 4>& position, std::int64_t count, const float** starts,
                          std::int64_t stride) const {
  const auto* const zeros = reinterpret_cast<const float*>(zeros_.data());
  const auto reached = [&](std::size_t axis, std::int64_t tap) { return axes_[axis].position(position[axis], tap); };
  const SlidingWindow across = axes_[3];
  for (std::int64_t outer = 0; outer < axes_[1].taps; ++outer) {
    for (std::int64_t middle = 0; middle < axes_[2].taps; ++middle) {
      const std::int64_t depth = reached(1, outer);
      const std::int64_t row = reached(2, middle);
      const bool has_line = axes_[1].is_inside(depth) && axes_[2].is_inside(row);
      for (std::int64_t tap = 0; tap < across.taps; ++tap, starts += stride) {
        const std::int64_t column = reached(3, tap);
        std::int64_t begin = 0;
        std::int64_t end = count;
        while (begin < end && !(has_line && across.is_inside(column + begin * across.stride))) starts[begin++] = zeros;
        while (begin < end && !across.is_inside(column + (end - 1) * across.stride)) starts[--end] = zeros;
        if (begin == end) continue;
        const float* const line =
            source_ + position[0] * axes_[0].input_step + depth * axes_[1].input_step + row * axes_[2].input_step;
        for (std::int64_t index = begin; index < end; ++index)
          starts[index] = line + (column + index * across.stride) * across.input_step;
      }
    }
  }
}

}  // namespace tenslet::detail
