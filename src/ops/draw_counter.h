#pragma once

#include <cstddef>

#include "base/fail.h"
#include "tenslet/op.h"

namespace tenslet::detail {

/// Checks the input that holds a generator's seed and draw; see RandomAttributes.
inline void check_counter(const ShapeContext& context, std::size_t input) {
  const TensorSpec& counter = context.input(input);
  if (counter.dtype != DType::uint64)
    fail<DTypeError>("{}: expected a counter of uint64, got {}", context.op(), counter.dtype);
  if (counter.shape != Shape{2})
    fail<ShapeError>("{}: expected a counter of shape [2], a seed and a draw, got {}", context.op(), counter.shape);
}

/// The same for an op whose inputs are `others` tensors, and then a counter or nothing.
inline void check_optional_counter(const ShapeContext& context, std::size_t others) {
  if (context.input_count() == others) return;
  if (context.input_count() != others + 1) {
    fail<ArgumentError>("{}: expected {} inputs, or one more with a counter, got {}", context.op(), others,
                        context.input_count());
  }
  check_counter(context, others);
}

}  // namespace tenslet::detail
