#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "tenslet/kernel_call.h"
#include "tenslet/shape.h"

// src/layout is arithmetic on shapes and strides. It takes layouts and returns layouts or loop nests, without touching
// an element, so all ops and dtypes share it. view_algebra.h computes the layouts of views, overlap.h tests for
// aliasing, and loop.h plans the loops that kernels run.
//
// This file has the basics: sizes, strides, axes and broadcasting. `op` is the name that starts an error message.

namespace tenslet::detail {

/// The bound on element counts, strides and spans. It leaves room for a byte count, and for the sum of two.
inline constexpr std::int64_t largest_count = std::int64_t{1} << 58U;

/// One bit for each axis.
using AxisMask = std::bitset<max_rank>;

/// The number of elements. Throws ShapeError for a negative extent, too high a rank, or a size that overflows.
std::int64_t checked_size(std::string_view op, const Shape& shape);

/// Replaces an extent of -1 so that the shape has `size` elements; `source` is the shape that they come from.
Shape resolve_shape(std::string_view op, const Shape& shape, const Shape& source, std::int64_t size);

Strides row_major_strides(const Shape& shape);

/// Strides without gaps, with the axes in the same memory order as under the strides `order`. An axis with extent 1, or
/// with stride 0 in `order`, keeps its row-major place.
Strides dense_strides(const Shape& shape, const Strides& order);

inline bool is_row_major(const Shape& shape, const Strides& strides) {
  std::int64_t expected = 1;
  bool matches = true;
  for (std::size_t axis = shape.size(); axis-- > 0; expected *= shape[axis])
    matches &= shape[axis] == 1 || strides[axis] == expected;
  return matches || expected == 0;
}

/// Whether the strides agree on every axis that is longer than 1.
bool same_steps(const Shape& shape, const Strides& first, const Strides& second);

[[noreturn]] void throw_bad_axis(std::string_view op, std::int64_t axis, std::size_t rank);
[[noreturn]] void throw_bad_index(std::string_view op, std::int64_t index, std::size_t axis, std::int64_t extent);

/// The axis counted from the front. Throws IndexError if it is out of range.
inline std::size_t normalize_axis(std::string_view op, std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) throw_bad_axis(op, axis, rank);
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

/// The index counted from the front. Throws IndexError if it is out of range.
inline std::int64_t normalize_index(std::string_view op, std::int64_t index, std::size_t axis, std::int64_t extent) {
  if (index < -extent || index >= extent) throw_bad_index(op, index, axis, extent);
  return index < 0 ? index + extent : index;
}

/// The listed axes, or all if there is no list. Throws IndexError for one out of range or given twice.
AxisMask axis_mask(std::string_view op, const std::optional<Axes>& axes, std::size_t rank);

/// The product of the extents in the mask.
std::int64_t masked_size(const Shape& shape, const AxisMask& mask);

/// Broadcasts `shape` with `other` in place. Returns false, leaving it unchanged, if they do not fit.
bool broadcast_with(Shape& shape, const Shape& other);

/// Whether `shape` broadcasts to exactly `target`.
bool broadcasts_to(const Shape& shape, const Shape& target);

/// The stride of a broadcast tensor along `axis` of a result with `rank` axes.
inline std::int64_t broadcast_stride(const TensorSpec& tensor, std::size_t axis, std::size_t rank) {
  const std::size_t missing = rank - tensor.shape.size();
  return axis < missing || tensor.shape[axis - missing] == 1 ? 0 : tensor.strides[axis - missing];
}

}  // namespace tenslet::detail
