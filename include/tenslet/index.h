#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "tenslet/detail/small_vector.h"

namespace tenslet {

/// Python's `start:stop:step`. Negative bounds count from the end, and bounds out of range are clamped.
struct Slice {
  std::optional<std::int64_t> start = std::nullopt;
  std::optional<std::int64_t> stop = std::nullopt;
  std::int64_t step = 1;

  friend bool operator==(const Slice&, const Slice&) = default;
};

/// In an index, adds an axis of extent 1, as Python's `None` does.
struct NewAxis {
  friend bool operator==(NewAxis, NewAxis) = default;
};
inline constexpr NewAxis newaxis;

/// In an index, stands for all the axes that the other items leave out, as Python's `...` does.
struct Ellipsis {
  friend bool operator==(Ellipsis, Ellipsis) = default;
};
inline constexpr Ellipsis ellipsis;

/// One item of an index. An integer picks a position and drops the axis.
using IndexItem = std::variant<std::int64_t, Slice, NewAxis, Ellipsis>;

/// A multi-axis index: `{0, Slice{.step = -1}, newaxis}` is Python's `[0, ::-1, None]`.
using Index = detail::SmallVector<IndexItem, 3>;

}  // namespace tenslet
