#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>

#include "tenslet/kernel_call.h"
#include "tenslet/shape.h"

// The loop planner. It works on strides alone, so there is one copy of it for all ops and dtypes.

namespace tenslet::detail {

/// An output and up to three inputs.
inline constexpr std::size_t max_operands = 4;

/// A stride or an offset for each operand, in elements.
using PerOperand = std::array<std::int64_t, max_operands>;

/// Even a tile over operands that run in different orders fits the level-2 cache several times over.
inline constexpr std::int64_t largest_tile_bytes = 131072;

/// Orders strides from the fastest. One of 0 sorts last: nothing is gained by having it innermost.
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

/// Turns round every axis along which the first operand runs backward.
void run_forward(Loop& loop);

/// Orders the axes by the first operand's strides, and merges neighbours along which every operand steps evenly.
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

/// The axis that steps over blocks of `block` positions of another.
LoopAxis blocked(const LoopAxis& axis, std::int64_t block);

/// A loop seen as lines: the axis along the lines, the axis across them, and which of the two to vectorise along.
struct LinePlan {
  /// The axes along the lines and across them, each by rising stride but with the tile's own axis first.
  LoopAxes along;
  LoopAxes across;
  /// Each vector holds part of one line, rather than one element of each of several lines.
  bool vectors_along = true;

  /// A tile's rows and columns, where the columns are what is vectorised.
  const LoopAxis& columns() const { return vectors_along ? along[0] : across[0]; }
  const LoopAxis& rows() const { return vectors_along ? across[0] : along[0]; }
};

/// Vectorises along the first operand's fastest axis that is long enough, on whichever side it is.
LinePlan plan_lines(LoopAxes along, LoopAxes across);

/// A loop cut into boxes that fit the cache, shaped so that every operand is read in long runs, whatever its order.
struct Tiling {
  /// The axes of a whole tile. The first is the first operand's fastest.
  LoopAxes box;
  /// The axes over the tiles. The first `box.size()` are those of the box, in order.
  LoopAxes grid;
  /// The whole extent of each axis of the box.
  Shape extents;

  /// The box at a point of the grid: the last along an axis may be cut short.
  void clip(const Odometer& position, LoopAxes& tile) const {
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      tile[axis].extent = std::min(box[axis].extent, extents[axis] - position.index(axis) * box[axis].extent);
    }
  }
};

/// Tiles sorted axes, over `operand_count` operands whose widest element has `element_bytes`.
Tiling plan_tiles(const LoopAxes& axes, std::size_t operand_count, std::int64_t element_bytes);

}  // namespace tenslet::detail
