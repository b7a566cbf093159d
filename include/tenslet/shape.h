#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <string>
#include <utility>

#include "tenslet/detail/small_vector.h"

namespace tenslet {

/// The most axes that a tensor can have.
inline constexpr std::size_t max_rank = 32;

/// The extent of each axis. It behaves like a `std::vector<int64_t>` that allocates nothing up to rank 6.
/// `{6}` is one extent, and `{}` is the shape of a scalar.
using Shape = detail::SmallVector<std::int64_t, 6>;

/// The distance between neighbours along each axis, in elements. A stride may be negative or zero.
using Strides = Shape;

/// A list of axes. A negative axis counts from the last.
using Axes = Shape;

/// Stands for every axis of a tensor, whatever its rank.
inline constexpr std::nullopt_t all_axes = std::nullopt;

/// The axes that an op works along: `all_axes`, one axis, or a list such as `{0, 2}`. `{}` is the empty list.
class AxisSelection {
 public:
  AxisSelection(std::nullopt_t /*all*/) {}
  AxisSelection(std::integral auto axis) : axes_(Axes{static_cast<std::int64_t>(axis)}) {}
  AxisSelection(std::initializer_list<std::int64_t> axes) : axes_(Axes(axes)) {}
  AxisSelection(Axes axes) : axes_(std::move(axes)) {}

  /// The listed axes, or nothing for `all_axes`.
  const std::optional<Axes>& listed() const { return axes_; }

 private:
  std::optional<Axes> axes_;
};

/// The shape that two shapes broadcast to. Throws ShapeError if there is none.
Shape broadcast_shapes(const Shape& first, const Shape& second);

/// Writes a shape, strides or axes as "[2, 3]".
std::string to_string(const Shape& shape);

namespace detail {
std::ostream& operator<<(std::ostream& stream, const Shape& shape);
}  // namespace detail

}  // namespace tenslet
