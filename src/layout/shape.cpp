#include "layout/shape.h"

#include <algorithm>
#include <cstdlib>
#include <ostream>

#include "base/fail.h"

namespace tenslet {

Shape broadcast_shapes(const Shape& first, const Shape& second) {
  detail::checked_size("broadcast_shapes", first);
  detail::checked_size("broadcast_shapes", second);
  Shape result = first;
  if (!detail::broadcast_with(result, second)) {
    detail::fail<ShapeError>("broadcast_shapes: cannot broadcast {} with {}", first, second);
  }
  return result;
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const std::int64_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + "]";
}

}  // namespace tenslet

namespace tenslet::detail {

std::ostream& operator<<(std::ostream& stream, const Shape& shape) { return stream << to_string(shape); }

std::int64_t checked_size(std::string_view op, const Shape& shape) {
  if (shape.size() > max_rank) fail<ShapeError>("{}: expected at most {} axes, got {}", op, max_rank, shape.size());
  // An empty tensor's other extents must not overflow either, since they make its strides.
  std::int64_t product = 1;
  bool is_empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail<ShapeError>("{}: expected extents that are not negative, got shape {}", op, shape);
    is_empty = is_empty || extent == 0;
    if (__builtin_mul_overflow(product, std::max<std::int64_t>(extent, 1), &product) || product > largest_count) {
      fail<ShapeError>("{}: the size of shape {} overflows", op, shape);
    }
  }
  return is_empty ? 0 : product;
}

Shape resolve_shape(std::string_view op, const Shape& shape, const Shape& source, std::int64_t size) {
  Shape result = shape;
  std::int64_t* const unknown = std::find(result.begin(), result.end(), -1);
  if (unknown != result.end()) {
    *unknown = 1;
    if (std::any_of(result.begin(), result.end(), [](std::int64_t extent) { return extent < 0; })) {
      fail<ShapeError>("{}: expected at most one -1 and no other negative extent, got {}", op, shape);
    }
  }
  const std::int64_t known = checked_size(op, result);
  if (unknown == result.end()) {
    if (known == size) return result;
    fail<ShapeError>("{}: cannot arrange {} elements (shape {}) as {}, which has {}", op, size, source, shape, known);
  }
  if (known == 0) fail<ShapeError>("{}: the -1 in {} is ambiguous, since another extent is 0", op, shape);
  if (size % known != 0) {
    fail<ShapeError>("{}: cannot arrange {} elements (shape {}) as {}, which has a multiple of {}", op, size, source,
                     shape, known);
  }
  *unknown = size / known;
  return result;
}

Strides row_major_strides(const Shape& shape) {
  Strides strides = shape;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

Strides dense_strides(const Shape& shape, const Strides& order) {
  const auto is_free = [&](std::size_t axis) { return order[axis] == 0 || shape[axis] <= 1; };
  SmallVector<std::size_t, 6> sorted;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (is_free(axis)) continue;
    const std::size_t* position = sorted.end();
    while (position != sorted.begin() && std::abs(order[position[-1]]) < std::abs(order[axis])) --position;
    sorted.insert(position, axis);
  }

  Strides strides = shape;
  std::int64_t stride = 1;
  const std::size_t* next = sorted.end();
  for (std::size_t place = shape.size(); place-- > 0;) {
    const std::size_t axis = is_free(place) ? place : *--next;
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

bool same_steps(const Shape& shape, const Strides& first, const Strides& second) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && first[axis] != second[axis]) return false;
  }
  return true;
}

void throw_bad_axis(std::string_view op, std::int64_t axis, std::size_t rank) {
  if (rank == 0) fail<IndexError>("{}: axis {} is out of range for a tensor with no axes", op, axis);
  fail<IndexError>("{}: axis {} is out of range; expected one from -{} to {}", op, axis, rank, rank - 1);
}

void throw_bad_index(std::string_view op, std::int64_t index, std::size_t axis, std::int64_t extent) {
  fail<IndexError>("{}: index {} is out of range for axis {}, of extent {}", op, index, axis, extent);
}

AxisMask axis_mask(std::string_view op, const std::optional<Axes>& axes, std::size_t rank) {
  if (!axes) return {(std::uint64_t{1} << rank) - 1};
  AxisMask mask;
  for (const std::int64_t listed : *axes) {
    const std::size_t axis = normalize_axis(op, listed, rank);
    if (mask[axis]) fail<IndexError>("{}: axis {} is given twice in {}", op, axis, *axes);
    mask[axis] = true;
  }
  return mask;
}

std::int64_t masked_size(const Shape& shape, const AxisMask& mask) {
  std::int64_t size = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) size *= mask[axis] ? shape[axis] : 1;
  return size;
}

bool broadcast_with(Shape& shape, const Shape& other) {
  const bool other_is_longer = other.size() > shape.size();
  Shape result = other_is_longer ? other : shape;
  const Shape& shorter = other_is_longer ? shape : other;
  std::int64_t* extent = result.end() - shorter.size();
  for (const std::int64_t given : shorter) {
    if (*extent == 1) *extent = given;
    if (given != 1 && given != *extent) return false;
    ++extent;
  }
  shape = std::move(result);
  return true;
}

bool broadcasts_to(const Shape& shape, const Shape& target) {
  return shape.size() <= target.size() &&
         std::equal(shape.begin(), shape.end(), target.end() - shape.size(),
                    [](std::int64_t extent, std::int64_t wanted) { return extent == 1 || extent == wanted; });
}

}  // namespace tenslet::detail
