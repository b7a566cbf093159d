#include "layout/loop.h"

#include <algorithm>

#include "base/integer_math.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

/// A few staged tiles of this size fit the level-1 cache together.
constexpr std::int64_t tile_bytes = 8192;
/// When operands have different memory orders, a tile covers a contiguous run of this many bytes in the first operand
/// (leading) and in each other one (crossing). Shorter runs defeat the hardware prefetcher.
constexpr std::int64_t leading_run_bytes = 1024;
constexpr std::int64_t crossing_run_bytes = 256;

std::int64_t product(const Shape& extents) {
  std::int64_t size = 1;
  for (const std::int64_t extent : extents) size *= extent;
  return size;
}

/// Grows the tile along one operand's smallest-stride axes, until it covers a run of `wanted` of its elements.
void cover_run(const LoopAxes& axes, std::size_t operand, std::int64_t wanted, Shape& tile) {
  AxisMask used;
  while (wanted > 1) {
    std::size_t fastest = axes.size();
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      if (used[axis] || axes[axis].stride[operand] == 0) continue;
      if (fastest == axes.size() || sort_key(axes[axis].stride[operand]) < sort_key(axes[fastest].stride[operand])) {
        fastest = axis;
      }
    }
    if (fastest == axes.size()) return;
    used[fastest] = true;
    // An axis only a little longer than wanted is taken whole, so that no sliver is left.
    const std::int64_t extent = axes[fastest].extent;
    const std::int64_t taken = extent <= wanted + wanted / 4 ? extent : wanted;
    tile[fastest] = std::max(tile[fastest], taken);
    wanted = divide_up(wanted, taken);
  }
}

/// Grows the tile in the first operand's order, up to `budget` elements.
void fill_budget(const LoopAxes& axes, std::int64_t budget, Shape& tile) {
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const std::int64_t room = budget / (product(tile) / tile[axis]);
    if (room >= axes[axis].extent) {
      tile[axis] = axes[axis].extent;
    } else {
      // Multiples of 64 keep whole vectors and cache lines together.
      tile[axis] = std::max(tile[axis], room >= 64 ? room - room % 64 : room);
      return;
    }
  }
}

Shape choose_tile(const LoopAxes& axes, std::size_t operand_count, std::int64_t element_bytes) {
  Shape tile;
  for (std::int64_t shrink = element_bytes;; shrink *= 2) {
    tile.clear();
    tile.resize(axes.size(), 1);
    cover_run(axes, 0, leading_run_bytes / shrink, tile);
    for (std::size_t operand = 1; operand < operand_count; ++operand) {
      // An operand that is broadcast along the innermost axis costs one load per row, so its layout does not matter.
      if (axes[0].stride[operand] != 0) cover_run(axes, operand, crossing_run_bytes / shrink, tile);
    }
    if (product(tile) * element_bytes <= largest_tile_bytes) break;
  }
  fill_budget(axes, tile_bytes / element_bytes, tile);
  return tile;
}

}  // namespace

Loop broadcast_loop(const Shape& shape, std::span<const RawTensor* const> operands) {
  Loop loop;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    LoopAxis& added = loop.axes.emplace_back();
    added.extent = shape[axis];
    for (std::size_t operand = 0; operand < operands.size(); ++operand) {
      added.stride[operand] = broadcast_stride(*operands[operand], axis, shape.size());
    }
  }
  return loop;
}

void run_forward(Loop& loop) {
  for (LoopAxis& axis : loop.axes) {
    if (axis.stride[0] >= 0) continue;
    for (std::size_t operand = 0; operand < max_operands; ++operand) {
      loop.offset[operand] += (axis.extent - 1) * axis.stride[operand];
      axis.stride[operand] = -axis.stride[operand];
    }
  }
}

void sort_and_merge(LoopAxes& axes) {
  if (axes.size() < 2) return;
  for (std::size_t sorted = 1; sorted < axes.size(); ++sorted) {
    for (std::size_t axis = sorted; axis > 0 && sort_key(axes[axis].stride[0]) < sort_key(axes[axis - 1].stride[0]);
         --axis) {
      std::swap(axes[axis], axes[axis - 1]);
    }
  }

  std::size_t last = 0;
  for (std::size_t axis = 1; axis < axes.size(); ++axis) {
    bool continues = true;
    for (std::size_t operand = 0; operand < max_operands; ++operand) {
      continues = continues && axes[axis].stride[operand] == axes[last].stride[operand] * axes[last].extent;
    }
    if (continues) {
      axes[last].extent *= axes[axis].extent;
    } else {
      axes[++last] = axes[axis];
    }
  }
  axes.resize(last + 1);
}

std::int64_t point_count(const LoopAxes& axes) {
  std::int64_t count = 1;
  for (const LoopAxis& axis : axes) count *= axis.extent;
  return count;
}

LoopAxis blocked(const LoopAxis& axis, std::int64_t block) {
  if (block >= axis.extent) return {};
  LoopAxis blocks{divide_up(axis.extent, block), axis.stride};
  for (std::int64_t& stride : blocks.stride) stride *= block;
  return blocks;
}

LinePlan plan_lines(LoopAxes along, LoopAxes across) {
  LinePlan plan{std::move(along), std::move(across)};
  for (LoopAxes* axes : {&plan.along, &plan.across}) {
    sort_and_merge(*axes);
    if (axes->empty()) axes->emplace_back();
  }
  // Lower is better. Vectorising along a line needs a horizontal step, so it takes a longer axis to pay, and loses
  // ties.
  const auto rank = [](const LoopAxis& axis, std::int64_t long_enough) {
    return axis.extent >= long_enough ? std::pair(0, sort_key(axis.stride[0])) : std::pair(1, -axis.extent);
  };
  LoopAxis* const best_along =
      std::ranges::min_element(plan.along, {}, [&](const LoopAxis& axis) { return rank(axis, 32); });
  LoopAxis* const best_across =
      std::ranges::min_element(plan.across, {}, [&](const LoopAxis& axis) { return rank(axis, 16); });
  plan.vectors_along = rank(*best_along, 32) < rank(*best_across, 16);
  LoopAxis* const best = plan.vectors_along ? best_along : best_across;
  std::rotate((plan.vectors_along ? plan.along : plan.across).begin(), best, best + 1);
  return plan;
}

Tiling plan_tiles(const LoopAxes& axes, std::size_t operand_count, std::int64_t element_bytes) {
  Tiling tiling;
  if (point_count(axes) * element_bytes <= tile_bytes) {
    tiling.box = axes;
    if (axes.empty()) tiling.box.push_back({1, {1, 1, 1, 1}});
    tiling.grid.resize(tiling.box.size());
    for (const LoopAxis& axis : tiling.box) tiling.extents.push_back(axis.extent);
    return tiling;
  }

  const Shape tile = choose_tile(axes, operand_count, element_bytes);
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (tile[axis] == 1) continue;
    tiling.box.push_back({tile[axis], axes[axis].stride});
    tiling.grid.push_back(blocked(axes[axis], tile[axis]));
    tiling.extents.push_back(axes[axis].extent);
  }
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (tile[axis] == 1) tiling.grid.push_back(axes[axis]);
  }
  return tiling;
}

}  // namespace tenslet::detail
