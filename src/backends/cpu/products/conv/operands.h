#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <numeric>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/products/conv/conv_microkernels.h"
#include "base/integer_math.h"
#include "layout/shape.h"
#include "tenslet/kernel_call.h"

// What a convolution and the gradient of its weights share: how operands are laid out, and how work is cut.

namespace tenslet::detail {

/// With fewer channels than this, one tap's share of the depth is too short to be handled by itself.
inline constexpr std::int64_t few_channels = 16;
/// The multiplications that are worth handing to another thread.
inline constexpr std::int64_t grain_products = 1 << 17;

/// Whether a tensor has contiguous rows of `lane` along an axis.
inline bool runs_along(const TensorSpec& tensor, DType lane, std::size_t axis) {
  return tensor.dtype == lane && (tensor.shape[axis] == 1 || tensor.strides[axis] == 1);
}

/// Dense strides whose order, fastest first, is the listed axes, the spatial ones, and the batch. `{1}` is
/// channels-last.
inline Strides strides_led_by(const Shape& shape, Axes axes) {
  const bool has_batch = axes.size() == 1;
  for (auto axis = static_cast<std::int64_t>(shape.size()); axis-- > 2;) axes.push_back(axis);
  if (has_batch) axes.push_back(0);
  Strides strides = shape;
  std::int64_t stride = 1;
  for (const std::int64_t axis : axes) {
    strides[static_cast<std::size_t>(axis)] = stride;
    stride *= shape[static_cast<std::size_t>(axis)];
  }
  return strides;
}

/// The tensor itself if `in_place` is set, and otherwise a scratch copy in the lane dtype, laid out by
/// `strides_led_by`. `load` fills the copy, and `store` writes it back.
class Arranged {
 public:
  Arranged(const RawTensor& tensor, bool in_place, DType lane, const Axes& leading, const KernelContext& context)
      : original_(tensor),
        in_place_(in_place),
        memory_(context.scratch(in_place ? 0 : tensor.size() * itemsize(lane))),
        raw_(in_place ? tensor
                      : RawTensor{{lane, tensor.shape, strides_led_by(tensor.shape, leading)}, memory_.data()}) {}

  const RawTensor& raw() const { return raw_; }

  void load(const KernelContext& context) const {
    if (!in_place_) copy_tensor(raw_, original_, context);
  }

  void store(const KernelContext& context) const {
    if (!in_place_) copy_tensor(original_, raw_, context);
  }

 private:
  const RawTensor& original_;
  bool in_place_;
  Scratch memory_;
  RawTensor raw_;
};

/// Whether a tensor of a lane dtype, without gaps, holds only finite numbers.
inline bool all_finite(const RawTensor& tensor, const KernelContext& context) {
  std::atomic<bool> result = true;
  context.parallel_for(tensor.size(), grain_products / 4, [&](std::int64_t begin, std::int64_t end) {
    const auto check = [&](const auto* values) {
      int faults = 0;
      for (std::int64_t index = begin; index < end; ++index) faults |= values[index] * 0 == 0 ? 0 : 1;
      if (faults != 0) result = false;
    };
    tensor.dtype == DType::float32 ? check(static_cast<const float*>(tensor.data))
                                   : check(static_cast<const double*>(tensor.data));
  });
  return result;
}

/// Whether each channel of the result has one channel of the source to itself.
inline bool is_depthwise(const Shape& weight, std::int64_t groups) {
  return groups > 1 && weight[0] == groups && weight[1] == 1;
}

/// Whether the microkernel can read an image in place. It broadcasts one channel at a time, so any strides work, but
/// with many channels only channels-last is kind to the cache.
inline bool is_readable(const TensorSpec& image, DType lane, bool depthwise) {
  return runs_along(image, lane, 1) || (image.dtype == lane && !depthwise && image.shape[1] < few_channels);
}

/// The number of chunks, raised if need be so that a few tasks divide evenly among the threads.
inline std::int64_t balance(std::int64_t chunks, std::int64_t tasks_per_chunk, std::int64_t threads) {
  if (chunks * tasks_per_chunk >= 8 * threads) return chunks;
  return round_up(chunks, threads / std::gcd(threads, tasks_per_chunk));
}

/// The columns of a product, in blocks of panels that are packed together.
struct ColumnBlocks {
  /// A block of `rows` rows takes about `bytes`, and there are at least `wanted` blocks if there are as many panels.
  ColumnBlocks(const ConvKernels& kernels, std::int64_t all_columns, std::int64_t rows, std::int64_t bytes,
               std::int64_t wanted)
      : columns(all_columns),
        panel_width(balanced_part(divide_up(columns, kernels.vector_lanes), kernels.panel_vectors) *
                    kernels.vector_lanes) {
    const std::int64_t panels = divide_up(columns, panel_width);
    const std::int64_t most = std::min(bytes / (rows * panel_width * itemsize(kernels.lane)), panels / wanted);
    width = balanced_part(panels, std::max<std::int64_t>(most, 1)) * panel_width;
    count = divide_up(columns, width);
  }

  Span operator[](std::int64_t index) const { return {index * width, std::min(columns, (index + 1) * width)}; }

  std::int64_t columns;
  std::int64_t panel_width;
  std::int64_t width = 0;
  std::int64_t count = 0;
};

/// The kernel of "conv_weight_gradient".
void weight_gradient_kernel(const KernelCall& call);

}  // namespace tenslet::detail
