#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "onnx/operator.h"

// Inputs that are checked as they are fetched. `name` is what the operator's specification calls one.

namespace tenslet::detail::onnx {

inline const Tensor& floating_input(const NodeCall& node, std::size_t index = 0) {
  const Tensor& input = node.input(index);
  if (!is_floating(input.dtype()))
    fail<DTypeError>("expected a real floating dtype for input {}, got {}", index, input.dtype());
  return input;
}

/// A floating input in the dtype that arithmetic on it happens in.
inline Tensor computed_input(const NodeCall& node, std::size_t index = 0) {
  const Tensor& input = floating_input(node, index);
  return input.astype(computed_dtype(input.dtype()));
}

inline void check_rank(std::string_view name, const Tensor& input, std::int64_t rank) {
  if (input.ndim() != rank) fail<ShapeError>("expected {} to have {} axes, got shape {}", name, rank, input.shape());
}

inline const Tensor& shaped_input(const NodeCall& node, std::size_t index, std::string_view name, const Shape& shape) {
  const Tensor& input = node.input(index);
  if (input.shape() != shape) fail<ShapeError>("expected {} to have shape {}, got {}", name, shape, input.shape());
  return input;
}

/// The only element of an integer input, which is at least `least`.
inline std::int64_t count_input(const NodeCall& node, std::size_t index, std::string_view name, std::int64_t least) {
  const Shape values = node.integers_input(index);
  if (values.size() != 1 || values[0] < least)
    fail<ArgumentError>("expected {} to be one integer of at least {}, got {}", name, least, values);
  return values[0];
}

/// An integer attribute from 1 to INT32_MAX.
inline std::int64_t count_attribute(const NodeCall& node, std::string_view name,
                                    std::optional<std::int64_t> fallback = std::nullopt) {
  const std::int64_t value = node.integer(name, fallback);
  if (value < 1 || value > INT32_MAX)
    fail<FormatError>("expected the attribute \"{}\" to be from 1 to {}, got {}", name, INT32_MAX, value);
  return value;
}

}  // namespace tenslet::detail::onnx
