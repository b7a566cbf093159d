#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "layout/selection.h"
#include "tenslet/kernel_call.h"

// The first stage of the indexing kernels in this folder. Index tensors of any integer dtype and layout come in, and
// one int64 array of bounds-checked positions goes out, so that gather and scatter each need only one loop, and write
// nothing if an index is bad.

namespace tenslet::detail {

/// Turns a position into an offset in the source.
struct PositionScale {
  std::int64_t extent;
  std::int64_t stride;

  /// Wraps a negative position. The positions have been checked, but may lie in the caller's own memory, so they are
  /// also clamped: a thread that writes there meanwhile cannot cause an access out of bounds.
  std::int64_t normalized(std::int64_t position) const {
    if (static_cast<std::uint64_t>(position) < static_cast<std::uint64_t>(extent)) [[likely]]
      return position;
    return std::max(std::min<std::int64_t>(position, -1), -extent) + extent;
  }
};

/// A call's index tensors as one row-major int64 tensor, all in range. A single one that is laid out so is used where
/// it lies; several are combined into linear offsets.
class CheckedPositions {
 public:
  /// Throws IndexError for the first index that is out of range.
  CheckedPositions(const KernelCall& call, const RawTensor& source, std::size_t first_index,
                   const Selection& selection);

  /// It broadcasts to the selection.
  const RawTensor& raw() const { return raw_; }
  const PositionScale& scale() const { return scale_; }
  /// Where position 0 lies, in elements from the source's origin.
  std::int64_t origin() const { return origin_; }

 private:
  RawTensor raw_;
  Scratch memory_;
  PositionScale scale_{1, 1};
  std::int64_t origin_ = 0;
};

}  // namespace tenslet::detail
