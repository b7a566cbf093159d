#include "backends/gpu/runtime/walk.h"

#include <algorithm>

#include "layout/loop.h"

namespace tenslet::detail::gpu {

Walk::Walk(const Shape& shape, std::span<const Strides> strides) : operand_count(strides.size()) {
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    WalkAxis& added = axes.emplace_back(WalkAxis{shape[axis]});
    for (const Strides& operand : strides) added.strides.push_back(operand[axis]);
  }
}

Walk& Walk::sort_by(std::size_t operand) {
  const auto key = [&](const WalkAxis& axis) { return sort_key(axis.strides[operand]); };
  // An insertion sort is stable, and allocates nothing.
  for (WalkAxis* axis = axes.begin(); axis != axes.end(); ++axis)
    std::rotate(std::ranges::upper_bound(axes.begin(), axis, key(*axis), {}, key), axis, axis + 1);
  return *this;
}

Walk& Walk::merge() {
  std::size_t kept = 0;
  for (std::size_t axis = 1; axis < axes.size(); ++axis) {
    WalkAxis& inner = axes[kept];
    const auto continues = [&](std::int64_t step, std::int64_t next) { return step * inner.extent == next; };
    if (std::ranges::equal(inner.strides, axes[axis].strides, continues)) {
      inner.extent *= axes[axis].extent;
    } else {
      axes[++kept] = axes[axis];
    }
  }
  if (!axes.empty()) axes.resize(kept + 1);
  return *this;
}

Walk& Walk::pad_to(std::size_t rank) {
  while (axes.size() < rank) axes.emplace_back().strides.resize(operand_count);
  return *this;
}

std::int64_t Walk::count() const {
  std::int64_t points = 1;
  for (const WalkAxis& axis : axes) points *= axis.extent;
  return points;
}

}  // namespace tenslet::detail::gpu
