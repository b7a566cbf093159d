#pragma once

#include <cstdint>

#include "backends/cpu/products/conv/operands.h"

namespace tenslet::detail {

/// How many neighbouring groups of `columns` columns each share a vector, if they are too narrow to fill one.
inline std::int64_t groups_to_merge(const ConvKernels& kernels, const Shape& weight, std::int64_t groups,
                                    std::int64_t columns) {
  if (is_depthwise(weight, groups)) return 1;
  std::int64_t count = std::max<std::int64_t>(kernels.vector_lanes / columns, 1);
  while (groups % count != 0) --count;
  return count;
}

/// A block-diagonal copy of a grouped convolution's weight, in which each `count` groups become one.
class MergedGroups {
 public:
  MergedGroups(const RawTensor& weight, std::int64_t groups, std::int64_t count, DType lane, const Axes& leading,
               const KernelContext& context)
      : weight_(weight),
        groups_(groups),
        count_(count),
        memory_(context.scratch(weight.size() * count * itemsize(lane))),
        raw_{{lane, weight.shape}, memory_.data()} {
    raw_.shape[1] *= count;
    raw_.strides = strides_led_by(raw_.shape, leading);
  }

  const RawTensor& raw() const { return raw_; }

  void load(const KernelContext& context) const {
    fill_tensor(raw_, 0, context);
    copy_tensor(by_group(raw_, weight_.shape[1]), by_group(weight_, 0), context);
  }

  void store(const KernelContext& context) const {
    copy_tensor(by_group(weight_, 0), by_group(raw_, weight_.shape[1]), context);
  }

 private:
  /// Splits axis 0 by merged group and by group, each of which lies `shift` further along axis 1.
  RawTensor by_group(RawTensor tensor, std::int64_t shift) const {
    const std::int64_t rows = weight_.shape[0] / groups_;
    const std::int64_t step = rows * tensor.strides[0];
    tensor.shape[0] = rows;
    tensor.shape[1] = weight_.shape[1];
    tensor.shape.insert(tensor.shape.begin(), count_);
    tensor.strides.insert(tensor.strides.begin(), step + shift * tensor.strides[1]);
    tensor.shape.insert(tensor.shape.begin(), groups_ / count_);
    tensor.strides.insert(tensor.strides.begin(), count_ * step);
    return tensor;
  }

  const RawTensor& weight_;
  std::int64_t groups_;
  std::int64_t count_;
  Scratch memory_;
  RawTensor raw_;
};

}  // namespace tenslet::detail
