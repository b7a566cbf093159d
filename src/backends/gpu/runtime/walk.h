#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "tenslet/shape.h"

namespace tenslet::detail::gpu {

struct WalkAxis {
  std::int64_t extent = 1;
  /// For each operand, in elements.
  SmallVector<std::int64_t, 4> strides = {};
};

/// A loop nest whose points are numbered, so that a thread can find each operand's offset from a number. Unlike the
/// loop planner's, it has any count of operands.
struct Walk {
  /// No axes, and so one point.
  explicit Walk(std::size_t operands) : operand_count(operands) {}
  /// The row-major walk over a shape, without its axes of extent 1. Each operand has a stride for every axis.
  Walk(const Shape& shape, std::span<const Strides> strides);
  Walk(const Shape& shape, std::initializer_list<Strides> strides) : Walk(shape, std::span(strides)) {}

  /// Orders the axes by one operand's strides. This renumbers the points.
  Walk& sort_by(std::size_t operand);
  /// Merges neighbouring axes that one stride covers in every operand. The points keep their numbers.
  Walk& merge();
  /// Adds outer axes of extent 1. A kernel is compiled for each rank, so this lets small jobs share one.
  Walk& pad_to(std::size_t rank);

  std::int64_t count() const;

  std::size_t operand_count;
  /// From the innermost outward.
  SmallVector<WalkAxis, 6> axes;
};

}  // namespace tenslet::detail::gpu
