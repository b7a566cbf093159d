#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>

#include "tenslet/kernel_call.h"
#include "tenslet/shape.h"

// The loop planner. From the operands' shapes and strides it builds a loop nest with a cache-friendly order: it flips
// reversed axes, sorts axes by stride, merges contiguous ones, and tiles the result. It never sees an element, so one
// copy of it serves all ops and dtypes.

namespace tenslet::detail {

/// An output and up to three inputs.
inline constexpr std::size_t max_operands = 4;

/// A stride or an offset for each operand, in elements.
using PerOperand = std::array<std::int64_t, max_operands>;

/// The size limit for a tile over operands with different memory orders. Several such tiles fit the level-2 cache.
inline constexpr std::int64_t largest_tile_bytes = 131072;

/// Sorts strides from the smallest magnitude up. A stride of 0 (broadcast) sorts last: it gains nothing innermost.
inline std::int64_t sort_key(std::int64_t stride) { return stride == 0 ? INT64_MAX : std::abs(stride); }

struct LoopAxis {
  std::int64_t extent = 1;
  PerOperand stride{};
};

/// Axes from the innermost outward.
using LoopAxes = SmallVector<LoopAxis, 6>;

/// A loop nest over several operands at once, starting `offset` from each one's origin.
struct Loop {
  LoopAxes axes;
  PerOperand offset{};
};

/// The row-major loop over `shape`, which the operands broadcast to, without its axes of extent 1.
Loop broadcast_loop(const Shape& shape, std::span<const RawTensor* const> operands);

/// Reverses every axis along which the first operand has a negative stride.
void run_forward(Loop& loop);

/// Sorts the axes by the first operand's strides, and merges adjacent axes that one stride can cover in every operand.
void sort_and_merge(LoopAxes& axes);

/// The number of points in the nest.
std::int64_t point_count(const LoopAxes& axes);

/// Walks through a loop nest, keeping each operand's offset.
class Odometer {
 public:
  /// Starts at the point that is `position` steps in.
  explicit Odometer(std::span<const LoopAxis> axes, std::int64_t position = 0) : axes_(axes) {
    index_.resize(axes.size());
    for (std::size_t axis = 0; position != 0; ++axis) {
      index_[axis] = position % axes[axis].extent;
      position /= axes[axis].extent;
      move(axis, index_[axis]);
    }
  }

  std::int64_t offset(std::size_t operand) const { return offset_[operand]; }
  std::int64_t index(std::size_t axis) const { return index_[axis]; }

  /// Steps to the next point. After the last, it returns false and is back at the first.
  bool advance() {
    for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
      if (++index_[axis] < axes_[axis].extent) {
        move(axis, 1);
        return true;
      }
      move(axis, 1 - axes_[axis].extent);
      index_[axis] = 0;
    }
    return false;
  }

 private:
  void move(std::size_t axis, std::int64_t steps) {
    for (std::size_t operand = 0; operand < max_operands; ++operand) {
      offset_[operand] += steps * axes_[axis].stride[operand];
    }
  }

  std::span<const LoopAxis> axes_;
  Shape index_;
  PerOperand offset_{};
};

/// The outer axis that results from splitting `axis` into blocks of `block` positions.
LoopAxis blocked(const LoopAxis& axis, std::int64_t block);

/// A loop for a reduction or a scan. A line is the set of elements that are reduced or scanned together.
struct LinePlan {
  /// The reduced axes, and the kept axes. Each list is sorted by stride, except that the vectorised axis comes first in
  /// its list.
  LoopAxes along;
  LoopAxes across;
  /// True if a SIMD vector holds part of one line; false if it holds one element of each of several lines.
  bool vectors_along = true;

  /// A tile's rows and columns, where the columns are what is vectorised.
  const LoopAxis& columns() const { return vectors_along ? along[0] : across[0]; }
  const LoopAxis& rows() const { return vectors_along ? across[0] : along[0]; }
};

/// Vectorises the first operand's smallest-stride axis that is long enough, whether it is along or across the lines.
LinePlan plan_lines(LoopAxes along, LoopAxes across);

/// A loop cut into tiles that fit the cache, shaped so that every operand is read in long contiguous runs.
struct Tiling {
  /// The loop within a full tile. Its first axis is the one with the first operand's smallest stride.
  LoopAxes box;
  /// The loop over the tiles. Its first `box.size()` axes correspond to those of `box`.
  LoopAxes grid;
  /// The untiled extent of each axis of `box`.
  Shape extents;

  /// Sets the extents of the tile at a grid position. The last tile along an axis may be smaller.
  void clip(const Odometer& position, LoopAxes& tile) const {
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      tile[axis].extent = std::min(box[axis].extent, extents[axis] - position.index(axis) * box[axis].extent);
    }
  }
};

/// Tiles axes that `sort_and_merge` has sorted. `element_bytes` is the largest element size among the operands.
Tiling plan_tiles(const LoopAxes& axes, std::size_t operand_count, std::int64_t element_bytes);

}  // namespace tenslet::detail
