#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/products/prepacked/prepacked_microkernels.h"
#include "layout/packed_weight.h"
#include "tenslet/kernel_call.h"

namespace tenslet::detail {

/// The multiplications that are worth handing to another thread.
inline constexpr std::int64_t panel_grain = 1 << 18;

/// The operands of a packed op, with the result and the residual as dense rows of channels.
struct PackedOperands {
  PackedOperands(const KernelCall& call, const Epilogue& all_steps)
      : result(static_cast<float*>(call.output().data)),
        bias(all_steps.has_bias ? static_cast<const float*>(call.input(2).data) : nullptr),
        residual(all_steps.has_residual ? static_cast<const float*>(call.input(call.input_count() - 1).data) : nullptr),
        epilogue(&all_steps),
        is_cold(residual != nullptr || call.output().size() * 4 > cached_bytes) {}

  /// The part that starts `offset` into the result, at a channel.
  Destination at(std::int64_t offset, std::int64_t stride, std::int64_t channel, std::int64_t columns) const {
    const auto advanced = [](const float* data, std::int64_t count) {
      return data != nullptr ? data + count : nullptr;
    };
    return {result + offset, stride, columns, advanced(bias, channel), advanced(residual, offset), epilogue, is_cold};
  }

  /// A result up to this size is likely to be in the level-2 cache already, and is not prefetched.
  static constexpr std::int64_t cached_bytes = 768 << 10;

  float* result;
  const float* bias;
  const float* residual;
  const Epilogue* epilogue;
  bool is_cold;
};

/// A packed weight, cut into panels of as many strips as the target's kernel takes. They are counted over all groups.
class WeightPanels {
 public:
  /// `columns` are those of one group.
  WeightPanels(const RawTensor& packed, std::int64_t columns);

  struct Panel {
    std::int64_t group;
    /// Counted over all groups.
    std::int64_t first_column;
    std::int64_t columns;
    std::int64_t first_strip;
  };

  /// A position in the packed weight, at which a product starts.
  struct Place {
    std::int64_t strip;
    std::int64_t depth;
  };

  std::int64_t count() const { return count_; }
  /// The most columns in a panel.
  std::int64_t width() const { return strips_ * strip_width; }
  std::int64_t bytes() const { return packed_.size() * element_bytes_; }
  /// The working memory that `multiply` needs.
  std::int64_t scratch_bytes() const;

  Panel operator[](std::int64_t index) const;

  /// Multiplies `left` by the panel at `place`, over `left`'s whole depth, and prefetches the weights at `next` unless
  /// its strip is negative.
  void multiply(const SegmentedRows& left, Place place, const Destination& to, Place next, std::byte* scratch) const;

 private:
  const std::byte* address_of(Place place) const {
    return static_cast<const std::byte*>(packed_.data) + place.strip * strip_bytes_ +
           place.depth * strip_width * element_bytes_;
  }

  const RawTensor& packed_;
  PanelKernel kernel_;
  std::int64_t element_bytes_;
  std::int64_t strip_bytes_;
  std::int64_t columns_;
  std::int64_t per_group_;
  /// The most strips in a panel.
  std::int64_t strips_;
  std::int64_t count_;
};

}  // namespace tenslet::detail
