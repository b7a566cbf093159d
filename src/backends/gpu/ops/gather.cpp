// gather and check_range, and the check of an indexed write's indices.

#include "backends/gpu/ops/gather.h"

#include <cmath>
#include <numeric>

#include "backends/gpu/ops/map.h"
#include "backends/gpu/ops/points.h"
#include "base/dtype_dispatch.h"
#include "base/integer_math.h"
#include "layout/shape.h"

namespace tenslet::detail::gpu {
namespace {

/// The first and the last value that passes a check.
struct Bounds {
  Scalar least;
  Scalar greatest;
};

/// Declares what kernels/gather.cl checks: a tensor, read as the fault's dtype.
void add_check(Launch& launch, const DeviceOperand& checked, const Bounds& bounds, const Fault& fault) {
  Walk walk(checked.shape, {checked.strides});
  launch.input("checked", checked, fault.dtype).type("T", fault.dtype).fault(fault);
  launch.number("least", bounds.least, fault.dtype).number("greatest", bounds.greatest, fault.dtype);
  launch.walk("checked", share_rank(walk.merge()), {"checked_at"});
}

void add_index_check(Launch& launch, const DeviceOperand& indices, const IndexAttributes& attributes, std::size_t which,
                     std::int64_t extent) {
  const bool is_signed = indices.dtype != DType::uint64;
  // No uint64 is below 0, so an empty axis needs a range that is empty in another way.
  const Bounds bounds = is_signed ? Bounds{-extent, extent - 1} : extent > 0 ? Bounds{0, extent - 1} : Bounds{1, 0};
  add_check(launch, indices, bounds,
            {.message = bad_selection_message(attributes, which, "{}", "{}"),
             .dtype = is_signed ? DType::int64 : DType::uint64});
}

/// The integers that lie in a range when they are rounded to doubles. `T` is int64 or uint64.
template <class T>
Bounds integer_bounds(const CheckRangeAttributes& range) {
  // The value nearest to `outer` that passes a test, which `inner` does.
  const auto furthest = [](T inner, T outer, auto passes) {
    while (!passes(static_cast<double>(outer))) {
      const T middle = std::midpoint(inner, outer);
      if (middle == inner) return inner;
      (passes(static_cast<double>(middle)) ? inner : outer) = middle;
    }
    return outer;
  };
  constexpr T lowest = std::numeric_limits<T>::min();
  constexpr T highest = std::numeric_limits<T>::max();
  if (!(static_cast<double>(highest) >= range.low && static_cast<double>(lowest) <= range.high)) return {1, 0};
  return {furthest(highest, lowest, [&](double value) { return value >= range.low; }),
          furthest(lowest, highest, [&](double value) { return value <= range.high; })};
}

/// The same test as the range's, in the dtype.
Bounds bounds_in(DType dtype, const CheckRangeAttributes& range) {
  if (dtype == DType::int64) return integer_bounds<std::int64_t>(range);
  if (dtype == DType::uint64) return integer_bounds<std::uint64_t>(range);
  if (dtype == DType::float64) return {range.low, range.high};
  const auto low = Scalar(range.low).as<float>();
  const auto high = Scalar(range.high).as<float>();
  return {low < range.low ? std::nextafter(low, HUGE_VALF) : low,
          high > range.high ? std::nextafter(high, -HUGE_VALF) : high};
}

void check_range(const GpuCall& call) {
  const auto& range = call.attributes<CheckRangeAttributes>();
  const DeviceOperand& x = call.input();
  if (x.size() == 0) return fill(call.output(), true);
  const DType dtype = is_floating(x.dtype) || x.dtype == DType::uint64 ? computed_dtype(x.dtype) : DType::int64;
  constexpr std::int64_t repeat = 4;
  Launch launch(call.gpu(), "gather.cl", "check_range");
  add_check(launch, x, bounds_in(dtype, range), {range.error, range.message, dtype});
  launch.output("y", call.output()).constant("REPEAT", repeat).run_threads(divide_up(x.size(), repeat));
}

/// Reads `x` at each of the indices times `step`. `index_strides` go with the selection's axes.
void gather_by(const GpuCall& call, const Selection& selection, const DeviceOperand& x, const DeviceOperand& indices,
               const Strides& index_strides, std::int64_t extent, std::int64_t step) {
  const DeviceOperand& y = call.output();
  Walk walk(y.shape, {y.strides, selection.source_strides, index_strides});
  const std::int64_t pack = take_packs(walk.sort_by(0).merge(), 2, {&x, &y}, std::gcd(16 / itemsize(y.dtype), step));
  const std::int64_t repeat = repeat_for(walk);
  Launch launch(call.gpu(), "gather.cl", "gather");
  add_index_check(launch, indices, call.attributes<IndexAttributes>(), 0, extent);
  launch.input("x", as_bits(x)).output("y", as_bits(y)).index("step", step);
  launch.walk("points", walk, {"y_at", "x_at", "index_at"}).constant("PACK", pack).constant("REPEAT", repeat);
  launch.run_threads(divide_up(walk.count(), repeat));
}

void gather(const GpuCall& call) {
  const DeviceOperand& x = call.input();
  const Selection selection = select_layout(call, x, 1);
  if (call.input_count() == 2 && x.size() > 0) {
    const std::size_t axis = normalize_axis(call.op(), call.attributes<IndexAttributes>().axes[0], x.shape.size());
    const Strides strides = leading_strides(call.input(1), selection.index_rank, selection.shape.size());
    return gather_by(call, selection, x, call.input(1), strides, x.shape[axis], x.strides[axis]);
  }
  const Positions positions(call, x, 1, selection);
  // Every index into an empty source is a fault.
  if (x.size() == 0 || !positions.matrix) return fill(call.output(), 0);
  gather_by(call, selection, advanced(x, positions.origin), *positions.matrix, positions.strides, positions.count,
            positions.step);
}

}  // namespace

Positions::Positions(const GpuCall& call, const TensorSpec& source, std::size_t first_index,
                     const Selection& selection) {
  const auto& attributes = call.attributes<IndexAttributes>();
  const std::size_t rank = selection.shape.size();
  const std::size_t index_count = attributes.axes.size();
  const auto axis_of = [&](std::size_t which) {
    return normalize_axis(call.op(), attributes.axes[which], source.shape.size());
  };
  past_row_axis = attributes.position ? selection.index_rank : axis_of(0) + 1;
  first_row_axis = past_row_axis - (rank + index_count - source.shape.size());
  for (std::size_t which = 0; which < index_count; ++which) {
    if (call.input(first_index + which).size() == 0) return;
    step = std::gcd(step, source.strides[axis_of(which)]);
  }
  const auto scale_of = [&](std::size_t which) { return step == 0 ? 0 : source.strides[axis_of(which)] / step; };
  const auto reach_of = [&](std::size_t which) {
    return std::max<std::int64_t>(source.shape[axis_of(which)] - 1, 0) * scale_of(which);
  };
  for (std::size_t which = 0; which < index_count; ++which) count += std::abs(reach_of(which));

  Shape covered = selection.shape;
  strides.resize(rank);
  std::int64_t length = 1;
  for (std::size_t axis = past_row_axis; axis-- > first_row_axis; length *= covered[axis]) strides[axis] = length;
  std::int64_t size = length;
  for (std::size_t axis = rank; axis-- > 0;) {
    if (axis >= first_row_axis && axis < past_row_axis) continue;
    if (attributes.position || call.input(first_index).strides[axis] == 0) {
      covered[axis] = 1;
    } else {
      strides[axis] = std::exchange(size, size * covered[axis]);
    }
  }
  matrix.emplace(call.gpu(), position_dtype(count), Shape{size / length, length});

  for (std::size_t which = 0; which < index_count; ++which) {
    const DeviceOperand& indices = call.input(first_index + which);
    const std::int64_t lowest = std::min<std::int64_t>(reach_of(which), 0);
    origin += lowest * step;
    Walk walk(covered, {strides, leading_strides(indices, selection.index_rank, rank)});
    Launch launch(call.gpu(), "gather.cl", "locate");
    add_index_check(launch, indices, attributes, which, source.shape[axis_of(which)]);
    launch.output("y", *matrix).index("scale", scale_of(which)).index("lowest", lowest).index("is_first", which == 0);
    // This is passed only to make `index_t` wide enough.
    launch.index("position_count", std::max(count, source.shape[axis_of(which)]));
    launch.walk("points", share_rank(walk.sort_by(0).merge()), {"y_at", "index_at"}).run_threads(size);
  }
}

KernelRows gathering_kernels() {
  static constexpr std::array rows{KernelRow{"gather", gather}, KernelRow{"check_range", check_range}};
  return rows;
}

}  // namespace tenslet::detail::gpu
