#pragma once

#include <optional>

#include "compile/graph.h"

// What the passes that recognise patterns share. Patterns are of float32 or float64 arithmetic, which a fused op does
// at least as accurately.

namespace tenslet::detail::graph {

/// Whether a node computes in float32 or float64, from operands of that dtype.
bool is_plain_arithmetic(const Node& node);

/// The producer of a value, if it is such a node and has that op.
Node* arithmetic_producer(Graph& graph, const Value& value, const KnownOp& op);

/// Whether an elementwise node's input fills its buffer and has the output's memory layout, element for element.
bool is_aligned(const Graph& graph, const Node& node, const Value& input);

/// An operand of an elementwise node as a vector of `channels` elements, if it is broadcast along every other axis. The
/// channels are the output's innermost axis in memory.
std::optional<Value> channel_vector(const Node& node, const Value& operand, std::int64_t channels);

/// Whether two numbers agree as far as a constant that was printed and stored as a float can.
bool is_about(double value, double expected);

/// `x * scale + shift`.
struct Affine {
  Value x;
  double scale = 1;
  double shift = 0;
};

/// What one node does, if it adds, subtracts, multiplies or divides by a finite number, and keeps the shape.
std::optional<Affine> affine_step(Graph& graph, const Node& node);

/// Follows up to three such nodes back from the value, stopping early at `stop`, and composes them into one Affine.
Affine as_affine(Graph& graph, const Value& value, const Value* stop = nullptr);

}  // namespace tenslet::detail::graph
