#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include "tenslet/shape.h"

namespace tenslet::nn {

/// A size, step or width along the spatial axes: one integer for all of them, as in `3`, or one for each, as in `{3,
/// 1}`.
class Extents {
 public:
  Extents(std::integral auto value) : values_{static_cast<std::int64_t>(value)} {}
  Extents(std::initializer_list<std::int64_t> values) : values_(values) {}
  Extents(Shape values) : values_(std::move(values)) {}

  const Shape& values() const { return values_; }

 private:
  Shape values_;
};

}  // namespace tenslet::nn
