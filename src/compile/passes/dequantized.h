#pragma once

#include <optional>

#include "compile/graph.h"

namespace tenslet::detail::graph {

/// The operands of "dequantize", each broadcast to the shape of a view of its result.
struct Dequantized {
  Value integers;
  Value scale;
  Value zero_point;
};

/// Nothing unless the value is a view of a dequantized tensor, which strides can express for each operand.
std::optional<Dequantized> as_dequantized(Graph& graph, const Value& value);

/// A value without its axes from `first` on, if it is only broadcast along those.
std::optional<Value> leading_axes(Value value, std::size_t first);

}  // namespace tenslet::detail::graph
