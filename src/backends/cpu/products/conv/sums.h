#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "backends/cpu/products/conv/operands.h"

namespace tenslet::detail {

/// Split-K accumulators for a gradient: one partial sum for each share of the pixels, added up in a fixed order at the
/// end. The first share accumulates in the result itself, which must be dense.
class Sums {
 public:
  /// A power of two, which divides evenly among the usual thread counts.
  static std::int64_t count_shares(std::int64_t most) {
    return static_cast<std::int64_t>(
        std::bit_floor(static_cast<std::uint64_t>(std::clamp<std::int64_t>(most, 1, most_shares))));
  }

  Sums(const RawTensor& result, std::int64_t shares, const KernelContext& context)
      : result_(result),
        shares_(shares),
        bytes_(round_up(result.size() * itemsize(result.dtype), 64)),
        others_(context.scratch((shares - 1) * bytes_)) {}

  std::byte* of(std::int64_t share) const {
    return share == 0 ? static_cast<std::byte*>(result_.data) : others_.data() + (share - 1) * bytes_;
  }

  void clear(std::int64_t share) const {
    std::memset(of(share), 0, static_cast<std::size_t>(result_.size() * itemsize(result_.dtype)));
  }

  void add_up(const ConvKernels& kernels, const KernelContext& context) const {
    if (shares_ == 1) return;
    std::array<Offset, most_shares> offsets{};
    for (std::size_t share = 1; share < offsets.size(); ++share) offsets[share] = share * static_cast<Offset>(bytes_);
    context.parallel_for(result_.size(), grain_products / 8 / shares_, [&](std::int64_t begin, std::int64_t end) {
      const std::int64_t start = begin * itemsize(result_.dtype);
      kernels.add_rows(of(0) + start, {as_offset(of(1) + start), offsets.data()}, shares_ - 1, end - begin);
    });
  }

 private:
  static constexpr std::int64_t most_shares = 32;

  const RawTensor& result_;
  std::int64_t shares_;
  std::int64_t bytes_;
  Scratch others_;
};

}  // namespace tenslet::detail
