#include "layout/overlap.h"

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

struct AxisStep {
  std::int64_t stride;
  std::int64_t extent;
};

/// The axes that could cause self-overlap, sorted by stride. An axis whose stride exceeds the span of all the smaller
/// ones cannot, so such axes are dropped, largest first.
SmallVector<AxisStep, 6> tangled_axes(const Shape& shape, const Strides& strides) {
  SmallVector<AxisStep, 6> steps;
  std::int64_t reach = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return {};
    if (shape[axis] == 1) continue;
    const AxisStep step{std::abs(strides[axis]), shape[axis]};
    steps.insert(std::find_if(steps.begin(), steps.end(), [&](AxisStep other) { return other.stride > step.stride; }),
                 step);
    reach += step.stride * (step.extent - 1);
  }
  while (!steps.empty()) {
    reach -= steps.back().stride * (steps.back().extent - 1);
    if (steps.back().stride <= reach) break;
    steps.pop_back();
  }
  return steps;
}

std::pair<std::uintptr_t, std::uintptr_t> address_range(const RawTensor& tensor) {
  const OffsetRange span = checked_span("overlap", tensor.shape, tensor.strides);
  const auto origin = reinterpret_cast<std::uintptr_t>(tensor.data);
  const std::int64_t size = itemsize(tensor.dtype);
  return {origin + static_cast<std::uintptr_t>(span.low * size),
          origin + static_cast<std::uintptr_t>((span.high + 1) * size)};
}

}  // namespace

OffsetRange checked_span(std::string_view op, const Shape& shape, const Strides& strides) {
  if (shape.size() != strides.size()) {
    fail<ShapeError>("{}: expected a stride for each axis of shape {}, got {}", op, shape, strides);
  }
  OffsetRange span;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    // An axis of extent 0 or 1 adds no offset, but arithmetic on its stride must still not overflow.
    std::int64_t reach = 0;
    const bool overflows = __builtin_mul_overflow(std::max<std::int64_t>(shape[axis] - 1, 1), strides[axis], &reach) ||
                           reach > largest_count || reach < -largest_count;
    if (!overflows && shape[axis] > 1) (reach < 0 ? span.low : span.high) += reach;
    if (overflows || span.high - span.low > largest_count) {
      fail<ShapeError>("{}: the offsets of shape {} with strides {} overflow", op, shape, strides);
    }
  }
  return span;
}

bool is_clearly_distinct(const Shape& shape, const Strides& strides) { return tangled_axes(shape, strides).empty(); }

bool overlaps_itself(const Shape& shape, const Strides& strides) {
  const SmallVector<AxisStep, 6> steps = tangled_axes(shape, strides);
  if (steps.empty()) return false;

  std::int64_t count = 1;
  std::int64_t reach = 0;
  for (const AxisStep& step : steps) {
    count *= step.extent;
    reach += step.stride * (step.extent - 1);
    if (count > reach + 1) return true;
  }

  // Only interleaved axes, which only `as_strided` makes, get here. A bitmap of visited offsets gives the answer.
  std::vector<bool> taken(static_cast<std::size_t>(reach + 1));
  Shape index;
  index.resize(steps.size());
  for (std::int64_t offset = 0; count > 0; --count) {
    if (taken[static_cast<std::size_t>(offset)]) return true;
    taken[static_cast<std::size_t>(offset)] = true;
    for (std::size_t axis = 0; axis < steps.size(); ++axis) {
      offset += steps[axis].stride;
      if (++index[axis] < steps[axis].extent) break;
      offset -= std::exchange(index[axis], 0) * steps[axis].stride;
    }
  }
  return false;
}

bool may_overlap(const RawTensor& first, const RawTensor& second) {
  if (first.size() == 0 || second.size() == 0) return false;
  const auto [first_begin, first_end] = address_range(first);
  const auto [second_begin, second_end] = address_range(second);
  return first_begin < second_end && second_begin < first_end;
}

bool same_elements(const RawTensor& first, const RawTensor& second) {
  return first.data == second.data && first.dtype == second.dtype && first.shape == second.shape &&
         same_steps(first.shape, first.strides, second.strides);
}

}  // namespace tenslet::detail
